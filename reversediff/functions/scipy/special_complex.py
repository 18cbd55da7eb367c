"""The functions of `scipy.special` that take or give complex numbers."""

import math
from typing import Any

import numpy as np
from scipy import special

from reversediff.functions.arguments import as_doubles
from reversediff.functions.complex.values import (
    as_value,
    for_complex,
    is_python_number,
    joined,
    parts_of,
)
from reversediff.primitives.complex.analytic import sqrt
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.composite import held
from reversediff.primitives.core import FLOAT, Rule, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import implements, unsupported
from reversediff.primitives.special import analytic
from reversediff.primitives.special.bessel import NEIGHBOURS
from reversediff.tracked.base import carries_derivative


def _fixed(name: str, parameter: Any) -> Value:
    if (value := as_value(parameter)).dtype.kind == "c" or carries_derivative(value):
        raise unsupported(name, "with complex numbers, only the point has a derivative rule")
    return as_doubles(value)


def _rule(name: str) -> Rule:
    @np.errstate(all="ignore")
    def rule(*operands: Any) -> Any:
        *parameters, z = operands
        result = analytic.FUNCTIONS[name](
            *(_fixed(name, x) for x in parameters), parts_of(z, FLOAT)
        )
        # SciPy says in which precision it would answer.
        examples = (x if type(x) in (int, float) else as_value(x).dtype.type(1) for x in parameters)
        point = 1j if is_python_number(z) else as_value(z).dtype.type(1)
        return joined(result.map(as_dtype, getattr(special, name)(*examples, point).real.dtype))

    return rule


for _name in analytic.FUNCTIONS:
    _ufunc = getattr(special, _name)
    for_complex(_ufunc)(_rule(_name))
    if _name in ("wofz", "hankel1", "hankel2"):
        implements(_ufunc)(_rule(_name))


@implements(special.lambertw)
@for_complex(special.lambertw)
@np.errstate(all="ignore")
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    k, tol = (_fixed("lambertw", x) for x in (k, tol))
    return joined(analytic.lambertw(k, tol, parts_of(z, FLOAT)))


def _spherical(kind: str, below: int, above: int) -> Rule:
    """From the cylindrical function of half an order more."""

    def of_order(n: Value, z: Pair) -> Pair:
        cylindrical = analytic.FUNCTIONS[f"{kind}v"](n + 0.5, z)
        return (cylindrical / sqrt(z)).scaled(math.sqrt(math.pi / 2))

    @np.errstate(all="ignore")
    def rule(n: Any, z: Any, derivative: bool = False) -> Any:
        name = f"spherical_{kind}n"
        n, z = np.trunc(_fixed(name, n)), parts_of(z, FLOAT)
        if np.any((n < 0) | ((held(z.im) == 0) & (held(z.re) <= 0))):
            raise unsupported(name, "a negative order, or a complex point on the cut from 0 down")
        if not derivative:
            return joined(of_order(n, z))
        lower, upper = of_order(n - 1, z).scaled(below * n), of_order(n + 1, z)
        return joined((lower + upper.scaled(above * (n + 1))).scaled(1 / (2 * n + 1)))

    return rule


for _kind in "jyik":
    _function = getattr(special, f"spherical_{_kind}n")
    for_complex(_function)(_spherical(_kind, *NEIGHBOURS[f"{_kind}v"][:2]))
