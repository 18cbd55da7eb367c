"""The methods of the univariate distributions in `scipy.stats`.

Shifting, scaling and the support are handled here by selection, so they need no guards. A
distribution with no formulas of ours is tried with those that its class gives to SciPy, and failing
that with what its other methods imply. A frozen one needs nothing here, since interception follows
its methods to these.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
from scipy.stats import rv_continuous, rv_discrete

from reversediff.errors import LostDerivativeError, MissingRuleError
from reversediff.functions.arguments import as_doubles
from reversediff.functions.scipy import (
    distributions,  # noqa: F401  (declares their formulas)
    implied,
)
from reversediff.functions.scipy.formulas import FORMULAS, log_of_probability, log_of_tail
from reversediff.functions.scipy.rarer_distributions import PIECES
from reversediff.operands.coercion import as_array
from reversediff.primitives.composite import beyond_support, held
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements, unsupported
from reversediff.tracked.base import carries_derivative

Method = Callable[..., Value]

# What each cumulative method gives below the support, and above it.
_LIMITS = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}
# The private methods that only say whether their arguments are in range.
_TESTS = ("argcheck", "support_mask")
_TAILS = {"logcdf": ("cdf", "sf"), "logsf": ("sf", "cdf")}
# The methods that others imply. If all those beside one are SciPy's general ones, it is not tried.
_SOURCES = {
    **{name: (name,) for name in ("cdf", "ppf", *_TAILS)},
    "sf": ("sf", "cdf"),
    "isf": ("isf", "ppf"),
}


def _unless(condition: Value, fill: Value, value: Value) -> Value:
    """`value`, but `fill` where `condition` holds. It records nothing if that is never."""
    if not isinstance(condition, Traced) and not np.any(condition):
        shape = np.broadcast_shapes(np.shape(condition), value.shape)
        return value if shape == value.shape else np.broadcast_to(value, shape).copy()
    return where(as_array(condition), fill, value)


class _Parametrised:
    """A distribution with the parameters of one call."""

    def __init__(self, distribution: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if hasattr(distribution, "xk"):
            raise unsupported("rv_discrete", "the distribution is a table of values")
        self.distribution = distribution
        shapes, loc, scale = distribution._parse_args(*args, **kwargs)
        *self.shapes, self.loc, self.scale = (as_doubles(value) for value in (*shapes, loc, scale))
        self.low, self.high = self.formula("get_support")

    def own(self, name: str, *points: Value) -> Any:
        """Call one of the methods by which a subclass tells SciPy about its distribution."""
        arguments = (*points, *self.shapes)
        try:
            method = getattr(self.distribution, f"_{name}")
            return method(*(map(held, arguments) if name in _TESTS else arguments))
        except (
            LostDerivativeError,
            MissingRuleError,
            TypeError,
            AttributeError,
            IndexError,
        ) as error:
            if points and not points[0].shape:
                # SciPy always passes an array, which some methods rely on. A scalar is cheaper.
                shape = np.broadcast_shapes(*map(np.shape, arguments))
                return self.own(name, np.reshape(points[0], 1)).reshape(shape)[()]
            label = f"scipy.stats.{self.distribution.name}"
            raise unsupported(label, f"its _{name} cannot take tracked values") from error

    def formula(self, name: str, *points: Value) -> Value:
        if formula := FORMULAS.get(type(self.distribution), {}).get(name):
            return formula(*points, *self.shapes)
        if name in _SOURCES and all(map(self.inherits, _SOURCES[name])):
            return self._implied(name, *points)
        try:
            result = self.own(name, *points)
        except MissingRuleError:
            if name not in _SOURCES:
                raise
            return self._implied(name, *points)
        return as_array(result) if points else result

    def by_scipy(self, name: str, *points: Value) -> Value:
        base = rv_discrete if isinstance(self.distribution, rv_discrete) else rv_continuous
        method = MethodType(getattr(base, name), self.distribution)
        return implied.by_scipy(method, *points, *self.shapes)

    def _density(self, x: Value, *shapes: Value) -> Value:
        other = copy.copy(self)
        other.shapes = list(shapes)
        return other.formula("pmf" if isinstance(self.distribution, rv_discrete) else "pdf", x)

    def _implied(self, name: str, point: Value) -> Value:
        if name in _TAILS and isinstance(self.distribution, rv_discrete):
            # Between two counts a class's own tails need not add up to one.
            tail, other = (self.formula(x, point) for x in _TAILS[name])
            is_apart = abs(held(tail + other) - 1) > 1e-9
            return log_of_probability(tail, where(is_apart, 1 - tail, other))
        if name in _TAILS:
            return log_of_tail(*(partial(self.formula, tail) for tail in _TAILS[name]))(point)
        value, sign = self.by_scipy(name, point), 1 if name in ("cdf", "ppf") else -1
        if name in ("ppf", "isf"):
            tail = partial(self.formula, "cdf" if sign > 0 else "sf")
            return implied.quantile_from_tail(
                value, tail, lambda x: sign * self.formula("pdf", x), point
            )
        given = value, self._density, self._piece(point), point, self.shapes
        if isinstance(self.distribution, rv_discrete):
            return implied.tail_from_masses(*given, sign=sign)
        return implied.tail_from_density(*given, self._nearby(name, point), sign=sign)

    def _nearby(self, name: str, *points: Value) -> implied.Nearby | None:
        """It doubles the cost, so SciPy's own densities, which are known, go without."""
        is_known = type(self.distribution).__module__.startswith("scipy.")
        if is_known or not any(map(carries_derivative, self.shapes)):
            return None
        other = copy.copy(self)
        other.shapes = implied.nudged(self.shapes)
        piece = implied.Piece(*other.formula("get_support"))
        return implied.Nearby(other.by_scipy(name, *points), piece, other.shapes)

    def _piece(self, point: Value) -> implied.Piece:
        find = PIECES.get(type(self.distribution))
        return find(point, *self.shapes) if find else implied.Piece(self.low, self.high)

    def summary(self, name: str) -> Value:
        """The `mean`, `var` or `entropy`, with no shift or scale."""
        with suppress(MissingRuleError):
            if name != "entropy" and (moment := self.formula("stats")[name == "var"]) is not None:
                return moment
            if name == "entropy" and not self.inherits(name):
                return self.formula(name)
        value = self.by_scipy(name)
        if not any(map(carries_derivative, self.shapes)):
            return value
        if isinstance(self.distribution, rv_discrete):
            raise unsupported(f"scipy.stats.{self.distribution.name}", f"its {name} has no formula")
        median = self.by_scipy("median")
        given = value, self._density, self._piece(median), median, self.shapes
        return implied.summary_from_density(name, *given, self._nearby(name))

    def inherits(self, name: str) -> bool:
        """Whether a method is SciPy's general one, which only takes plain arrays."""
        method = getattr(type(self.distribution), f"_{name}")
        return any(
            method is getattr(base, f"_{name}", None) for base in (rv_continuous, rv_discrete)
        )

    def standardised(self, x: Any) -> Value:
        x = as_doubles(x)
        if _is_exactly(self.loc, 0) and _is_exactly(self.scale, 1):
            return x
        return (x - self.loc) / self.scale

    def or_nan(self, result: Value, x: Value = None) -> Value:
        """`result`, but NaN where a parameter is out of range or `x` is NaN."""
        valid = held(self.scale) > 0
        if self.inherits("argcheck"):
            for shape in self.shapes:
                valid = valid & (held(shape) > 0)
        else:
            valid = valid & self.formula("argcheck")
        invalid = _marked_beyond(~valid)
        return _unless(invalid if x is None else invalid | np.isnan(held(x)), np.nan, result)


def _is_exactly(value: Value, number: float) -> bool:
    return not isinstance(value, Traced) and not np.shape(value) and bool(value == number)


def _is_beyond(z: Value, edge: Value, compare: np.ufunc) -> Value:
    if _is_exactly(abs(held(edge)), np.inf):
        return np.False_
    return _marked_beyond(compare(held(z), held(edge)))


def _marked_beyond(is_beyond: Value) -> Value:
    if not isinstance(is_beyond, Traced):
        return is_beyond
    return beyond_support(where(is_beyond, 1.0, 0.0)) > 0


def _density(name: str, given: _Parametrised, x: Any) -> Value:
    x = as_doubles(x)
    z, is_log = given.standardised(x), name == "logpdf"
    result = given.formula(name, z)
    if not _is_exactly(given.scale, 1):
        result = result - np.log(given.scale) if is_log else result / given.scale
    if _is_exactly(given.low, -np.inf) and _is_exactly(given.high, np.inf):
        return given.or_nan(result)
    nothing = -np.inf if is_log else 0.0
    if not given.inherits("support_mask"):
        result = _on_edge(~given.own("support_mask", z), nothing, result, x, given.loc)
    outside = _is_beyond(z, given.low, np.less) | _is_beyond(z, given.high, np.greater)
    return given.or_nan(_unless(outside, nothing, result), z)


def _mass(name: str, given: _Parametrised, k: Any) -> Value:
    k = held(given.standardised(k))
    whole = np.floor(k)
    outside = (k < held(given.low)) | (k > held(given.high)) | (k != whole)
    result = _unless(outside, -np.inf if name == "logpmf" else 0.0, given.formula(name, whole))
    return given.or_nan(result, k)


def _on_edge(is_on: Value, limit: Value, result: Value, *sources: Value) -> Value:
    """`result`, but `limit` where a point `is_on` the edge of its range.

    If the point's `sources` can move it off, and the formula gives that limit too but for rounding,
    the formula's slope stays. It is the slope from inside.
    """
    if any(map(carries_derivative, sources)):
        error = held(result) - held(limit)
        limit = where(abs(error) < 1e-12, result - error, limit)
    return _unless(is_on, limit, result)


def _cumulative(name: str, given: _Parametrised, x: Any) -> Value:
    x = as_doubles(x)
    z, (below, above) = given.standardised(x), _LIMITS[name]
    at, low, high = held(z), held(given.low), held(given.high)
    if isinstance(given.distribution, rv_discrete):
        # SciPy leaves the rounding to each class, and some go without.
        count = np.floor(at) if name in FORMULAS.get(type(given.distribution), ()) else at
        result = _unless(at < low, below, given.formula(name, count))
        return given.or_nan(_unless(at >= high, above, result), z)
    result = given.formula(name, z)
    for edge, limit, beyond in (low, below, np.less), (high, above, np.greater):
        if _is_exactly(abs(edge), np.inf):
            result = _unless(at == edge, limit, result)
        else:
            sources = (x, given.loc) if _is_exactly(edge, 0) else (x, given.loc, given.scale)
            result = _on_edge(at == edge, limit, result, *sources)
            result = _unless(_is_beyond(at, edge, beyond), limit, result)
    return given.or_nan(result, z)


def _quantile(name: str, given: _Parametrised, q: Any) -> Value:
    q = as_doubles(q)
    first, last = (given.low, given.high) if name == "ppf" else (given.high, given.low)
    at = held(q)
    z = _on_edge(at == 0, first, _on_edge(at == 1, last, given.formula(name, q), q), q)
    return given.or_nan(_unless((at < 0) | (at > 1), np.nan, z) * given.scale + given.loc, q)


def _count_quantile(name: str, given: _Parametrised, q: Any) -> Value:
    return given.by_scipy(name, as_doubles(q)) + given.loc


def _summary(name: str) -> Method:
    """The stand-in for a method that takes only the parameters."""

    @np.errstate(all="ignore")
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Value:
        given = _Parametrised(self, args, kwargs)
        moment = given.summary("var" if name == "std" else name)
        if name == "entropy":
            result = moment + np.log(given.scale)
        elif name == "mean":
            result = given.loc + given.scale * moment
        else:
            result = given.scale * (given.scale * moment if name == "var" else np.sqrt(moment))
        return given.or_nan(as_array(result + np.zeros(given.loc.shape)))

    return method


def _method(compute: Method, name: str, point: str) -> Method:
    """The stand-in for a method whose first argument is called `point`."""

    # The formulas also run outside the support, where their results are not selected.
    @np.errstate(all="ignore")
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Value:
        if point in kwargs:
            args = kwargs.pop(point), *args
        if not args:
            raise TypeError(f"{name}() is missing its argument {point!r}")
        return compute(name, _Parametrised(self, args[1:], kwargs), args[0])

    return method


for _name in ("pdf", "logpdf"):
    implements(getattr(rv_continuous, _name))(_method(_density, _name, "x"))
for _name in ("pmf", "logpmf"):
    implements(getattr(rv_discrete, _name))(_method(_mass, _name, "k"))
for _name in _LIMITS:
    implements(getattr(rv_continuous, _name))(_method(_cumulative, _name, "x"))
    implements(getattr(rv_discrete, _name))(_method(_cumulative, _name, "k"))
for _name in ("ppf", "isf"):
    implements(getattr(rv_continuous, _name))(_method(_quantile, _name, "q"))
    implements(getattr(rv_discrete, _name))(_method(_count_quantile, _name, "q"))
for _name in ("mean", "var", "std", "entropy"):
    implements(getattr(rv_continuous, _name), getattr(rv_discrete, _name))(_summary(_name))


def _use_in_scipy(family: type, name: str, formula: Method) -> None:
    """Stand in for a private method, which SciPy calls from `nnlf` and from other distributions."""
    if own := vars(family).get(f"_{name}"):
        implements(own)(
            np.errstate(all="ignore")(lambda self, *args: formula(*map(as_doubles, args)))
        )


for _family, _formulas in FORMULAS.items():
    for _name in _formulas.keys() & {"logpdf", "logpmf"}:
        _use_in_scipy(_family, _name, _formulas[_name])
