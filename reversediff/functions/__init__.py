"""NumPy, SciPy and `math`, composed from primitives. Importing this registers them."""

from reversediff.functions import numpy, scipy, wrappers  # noqa: F401, I001
from reversediff.functions import complex  # noqa: F401  (lifts the real rules, so it comes last)
