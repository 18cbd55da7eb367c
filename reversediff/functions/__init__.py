"""NumPy, SciPy and `math`, composed from primitives. Importing this registers them."""

from reversediff.functions import numpy, scipy, wrappers  # noqa: F401
