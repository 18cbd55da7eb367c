"""Functions of float64 as plain arithmetic, so that they vectorise.

Each reduces its argument to a short interval and sums a series there, until the next term is
below 1e-17. NaN, infinities and subnormals come out as they do from NumPy and SciPy.
"""

from collections.abc import Callable

from reversediff.native.ir.expressions import Expr
from reversediff.native.maths import exponentials, faddeeva, gamma, gaussian, trigonometry
from reversediff.primitives.core import FLOAT


def _named(module: object, names: str) -> dict[str, Callable[..., Expr]]:
    return {name: getattr(module, name) for name in names.split()}


# These are as quick as the C library even for one number, and the others only for vectors.
QUICK = _named(exponentials, "exp expm1 log log1p tanh logaddexp expit")
QUICK |= _named(trigonometry, "sin cos")
DEFINITIONS = QUICK | _named(exponentials, "power log_of_base exp2 log2 log10 sinh cosh")
DEFINITIONS |= _named(gamma, "gammaln psi trigamma")
DEFINITIONS |= _named(gaussian, "erf erfc erfcx ndtr log_ndtr")
DEFINITIONS |= faddeeva.PARTS


def elementary(name: str, x: Expr, *others: Expr) -> Expr:
    """One of the DEFINITIONS, as a call. Only kernels that run long expand it in place."""
    doubles = (other.cast(FLOAT) for other in others)
    return x.cast(FLOAT).apply("elementary", *doubles, detail=name).cast(x.dtype)


def expanded(expr: Expr) -> Expr:
    return DEFINITIONS[expr.detail](*expr.args) if expr.op == "elementary" else expr
