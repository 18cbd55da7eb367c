"""NumPy, SciPy and `math`, composed from primitives. Importing this registers them."""

from reversediff.functions import creation, linalg, products, reductions, scipy, shaping, ufuncs

__all__ = ["creation", "linalg", "products", "reductions", "scipy", "shaping", "ufuncs"]
