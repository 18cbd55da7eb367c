"""NumPy, SciPy and `math`, composed from primitives. Importing this registers them."""

from reversediff.functions import numpy, scipy  # noqa: F401
