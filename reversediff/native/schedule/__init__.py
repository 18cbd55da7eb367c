"""Fusing kernels, arranging their loops and placing their buffers."""
