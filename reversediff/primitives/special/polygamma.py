"""The derivatives of the logarithm of the gamma function. Importing this loads SciPy."""

import math

from scipy import special

from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import Elementwise, elementwise
from reversediff.primitives.registry import unsupported


def _hurwitz_zeta(s: Value, q: Value) -> Value:
    return special.zeta(s, q)


def no_partial(parameter: Value) -> Value:
    """The partial in a parameter that has no rule, which is an error to ask for.

    A sweep over plain values asks for every partial, even behind `stop_gradient`. It gets none,
    since a parameter that carries a derivative was refused when it was recorded.
    """

    def refuse() -> Value:
        raise unsupported("A special function", "only its last argument has a derivative rule")

    return refuse if isinstance(parameter, Traced) else None


def _resolve_floats(*dtypes: Value) -> Value:
    """The dtypes in which SciPy computes a function of two real numbers."""
    return special.beta.resolve_dtypes((*dtypes, None))


hurwitz_zeta: Elementwise = Elementwise(
    _hurwitz_zeta,
    lambda s, q, out: (no_partial(s), lambda: -s * hurwitz_zeta(s + 1, q)),
    resolve=_resolve_floats,
)


def polygamma(order: int, x: Value) -> Value:
    if not order:
        return special.psi(x)
    return (-1.0) ** (order + 1) * math.factorial(order) * hurwitz_zeta(order + 1.0, x)


@elementwise(special.psi)
def psi_partial(x: Value, out: Value) -> Value:
    return hurwitz_zeta(2.0, x)
