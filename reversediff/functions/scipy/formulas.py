"""Declaring the formulas of a distribution, with no shift or scale, inside its support.

Each takes the point and then the shape parameters, in SciPy's order. Those that need no point take
the shapes alone, such as `stats`, which gives the mean and variance.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from reversediff.primitives.composite import held
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.special.families import BETA, GAMMA, STUDENT, Family
from reversediff.primitives.special.incomplete import log_far_tail

Formula = Callable[..., Value]

# For each class of distribution, its formulas under the names of SciPy's methods.
FORMULAS: dict[type, dict[str, Formula]] = {}


def _exp_of(formula: Formula) -> Formula:
    return lambda *values: np.exp(formula(*values))


def log_of_probability(p: Value, complement: Value) -> Value:
    # Near one, a probability has lost the digits that its complement keeps. The arm that is not
    # selected stays clear of its pole, which would otherwise be met throughout the tail.
    is_small = held(p) < 0.5
    return np.log(where(is_small, p, 1)) + np.log1p(-where(is_small, 0, complement))


def log_of_tail(tail: Formula, other: Formula) -> Formula:
    return lambda *values: log_of_probability(tail(*values), other(*values))


def from_log_tail(tail: str, logarithm: Formula) -> dict[str, Formula]:
    """Both tails, from the logarithm of one."""
    return {
        f"log{tail}": logarithm,
        tail: _exp_of(logarithm),
        "sf" if tail == "cdf" else "cdf": lambda *values: -np.expm1(logarithm(*values)),
    }


# The lower and the upper tail of each family.
_TAILS: dict[Family, tuple[Formula, Formula]] = {
    GAMMA: (lambda x, a: special.gammainc(a, x), lambda x, a: special.gammaincc(a, x)),
    BETA: (lambda x, a, b: special.betainc(a, b, x), lambda x, a, b: special.betaincc(a, b, x)),
    STUDENT: (lambda x, df: special.stdtr(df, x), lambda x, df: special.stdtr(df, -x)),
}


def from_family(
    family: Family, arguments: Formula = lambda *values: values, *, is_reversed: bool = False
) -> dict[str, Formula]:
    """Both tails, as those of a `family` at some `arguments`. A reversed cdf is its upper tail."""

    def formulas(name: str, side: int) -> dict[str, Formula]:
        tail, other = _TAILS[family][::-side]

        def logarithm(*values: Value) -> Value:
            values = arguments(*values)
            p = tail(*values)
            is_far, far = log_far_tail(family, side, p, *values)
            return far + log_of_probability(where(is_far, 1, p), where(is_far, 0, other(*values)))

        return {name: lambda *values: tail(*arguments(*values)), f"log{name}": logarithm}

    side = 1 if is_reversed else -1
    return formulas("cdf", side) | formulas("sf", -side)


def _with_first_mass(log_cdf: Formula, log_mass: Formula) -> Formula:
    """At a count of zero the two are equal, and the mass has no terms whose curvatures cancel."""

    def formula(k: Value, *shapes: Value) -> Value:
        result = log_cdf(k, *shapes)
        is_first = (k == 0) & (held(result) > -np.inf)
        return where(is_first, log_mass(np.float64(0), *shapes), result)

    return formula


def declare(distribution: Any, **formulas: Formula) -> None:
    """Register formulas, and those that follow from them."""
    density = "pdf" if isinstance(distribution, stats.rv_continuous) else "pmf"
    formulas.setdefault(density, _exp_of(formulas[f"log{density}"]))
    if "cdf" in formulas:
        formulas.setdefault("logcdf", log_of_tail(formulas["cdf"], formulas["sf"]))
        formulas.setdefault("logsf", log_of_tail(formulas["sf"], formulas["cdf"]))
        if density == "pmf" and distribution.a >= 0:
            formulas["logcdf"] = _with_first_mass(formulas["logcdf"], formulas["logpmf"])
    FORMULAS[type(distribution)] = formulas


def declare_symmetric(distribution: Any, **formulas: Formula) -> None:
    formulas["sf"] = lambda x, *shapes: formulas["cdf"](-x, *shapes)
    if "logcdf" in formulas:
        formulas["logsf"] = lambda x, *shapes: formulas["logcdf"](-x, *shapes)
    declare(distribution, **formulas)
