"""The derivatives of the logarithm of the gamma function."""

import math

from scipy import special

from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import Elementwise, elementwise
from reversediff.primitives.registry import unsupported


def _hurwitz_zeta(s: Value, q: Value) -> Value:
    return special.zeta(s, q)


def no_partial(function: str, argument: str) -> Value:
    """A partial derivative that is an error to ask for."""

    def refuse() -> Value:
        raise unsupported(function, f"there is no rule for its {argument}")

    return refuse


def resolve_floats(*dtypes: Value) -> Value:
    """The dtypes in which SciPy computes a function of two real numbers."""
    return special.beta.resolve_dtypes((*dtypes, None))


hurwitz_zeta = Elementwise(
    _hurwitz_zeta,
    lambda s, q, out: (no_partial("zeta", "exponent"), lambda: -s * hurwitz_zeta(s + 1, q)),
    resolve=resolve_floats,
)


def polygamma(order: int, x: Value) -> Value:
    if not order:
        return special.psi(x)
    return (-1.0) ** (order + 1) * math.factorial(order) * hurwitz_zeta(order + 1.0, x)


@elementwise(special.psi)
def psi_partial(x: Value, out: Value) -> Value:
    return hurwitz_zeta(2.0, x)
