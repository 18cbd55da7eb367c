"""Reverse mode, forward mode and batching, and the dense and sparse matrices built on them."""
