"""The interface of an ndarray, for values that are tracked or have only a shape."""
