"""Complex numbers, as a wrapper around two real tracked values.

Real code that meets anything complex raises `MeetsComplex`, and the call then starts again here.
"""

from reversediff.functions.complex import (  # noqa: F401
    adapter,
    creation,
    fourier,
    lifting,
    linalg,
    pointwise,
    python,
    reductions,
)
