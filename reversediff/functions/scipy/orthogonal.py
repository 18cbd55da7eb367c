"""The classical orthogonal polynomials of `scipy.special`, by their recurrences."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from reversediff.functions.arguments import as_doubles, known
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements, unsupported
from reversediff.tracked.base import carries_derivative

# From a degree `k`, the parameters and the point: what multiplies the polynomials of degree `k`
# and `k - 1` to give the next.
Recurrence = Callable[..., tuple[Value, Value]]


def _jacobi(k: int, a: Value, b: Value, x: Value) -> tuple[Value, Value]:
    if not k:
        return ((a + b + 2) * x + a - b) / 2, 0
    s = 2 * k + a + b
    divisor = 2 * (k + 1) * (k + a + b + 1) * s
    own = (s + 1) * (s * (s + 2) * x + (a - b) * (a + b))
    return own / divisor, -2 * (k + a) * (k + b) * (s + 2) / divisor


def _gegenbauer(k: int, a: Value, x: Value) -> tuple[Value, Value]:
    return 2 * (k + a) / (k + 1) * x, (1 - k - 2 * a) / (k + 1)


def _laguerre(k: int, a: Value, x: Value) -> tuple[Value, Value]:
    return (2 * k + 1 + a - x) / (k + 1), -(k + a) / (k + 1)


_RECURRENCES: dict[str, Recurrence] = {
    "jacobi": _jacobi,
    "gegenbauer": _gegenbauer,
    "genlaguerre": _laguerre,
    "laguerre": lambda k, x: _laguerre(k, 0, x),
    "legendre": lambda k, x: _gegenbauer(k, 0.5, x),
    "sh_legendre": lambda k, x: _gegenbauer(k, 0.5, 2 * x - 1),
    "chebyt": lambda k, x: (2 * x if k else x, -1),
    "chebyu": lambda k, x: (2 * x, -1),
    "hermite": lambda k, x: (2 * x, -2 * k),
    "hermitenorm": lambda k, x: (x, -k),
}


def _polynomial(ufunc: np.ufunc, recurrence: Recurrence) -> Rule:
    def evaluate(n: Any, *operands: Any) -> Value:
        if carries_derivative(n) or np.any((degrees := known(n)) % 1) or np.any(degrees < 0):
            raise unsupported(ufunc.__name__, "the degree must be a fixed whole number from 0 up")
        kinds = (type(x) if type(x) in (int, float) else x.dtype for x in (n, *operands))
        dtype = ufunc.resolve_dtypes((*kinds, None))[-1]
        values = [as_doubles(x) for x in operands]
        before: Value = 0
        current = np.float64(1)
        result = np.ones(np.broadcast_shapes(degrees.shape, *(x.shape for x in values)))[()]
        for k in range(int(np.max(degrees, initial=0))):
            own, lower = recurrence(k, *values)
            before, current = current, own * current + lower * before if k else own
            if np.any(degrees == k + 1):
                result = where(degrees == k + 1, current, result)
        if recurrence in (_gegenbauer, _laguerre):
            least = -0.5 if recurrence is _gegenbauer else -1
            if np.any(values[0] <= least):
                raise unsupported(ufunc.__name__, f"alpha must exceed {least}")
        return as_dtype(result, dtype)

    return evaluate


for _name, _recurrence in _RECURRENCES.items():
    _ufunc = getattr(special, f"eval_{_name}")
    implements(_ufunc)(_polynomial(_ufunc, _recurrence))
