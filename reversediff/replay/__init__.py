"""The uncompiled executor: NumPy calls on buffers allocated once, and a few numba kernels."""
