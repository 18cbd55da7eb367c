"""Piecewise polynomials: `PPoly`, and all that the cubic interpolators inherit from it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from reversediff.functions.arguments import as_doubles
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.crossings import crossings
from reversediff.functions.scipy.interpolate.objects import (
    Interpolant,
    at_axis,
    kept,
    linear_in,
    methods_of,
)
from reversediff.functions.scipy.tables import rows_at, segment_of, spread
from reversediff.primitives.composite import polynomial
from reversediff.primitives.core import Array, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements, missing_rule, public_name, unsupported


def within_period(x: Value, first: Value, last: Value) -> Value:
    return first + (x - first) % (last - first)


def over_periods(integral: Callable[..., Value], a: Value, b: Value, *ends: Value) -> Value:
    """The integral of a periodic function, given that between any two points of one period."""
    first, last = ends
    turns = (b - first) // (last - first) - (a - first) // (last - first)
    return turns * integral(*ends) + integral(within_period(a, *ends), within_period(b, *ends))


def _located(knots: Value, x: Value) -> tuple[Value, Value, Value]:
    """The piece of each point, its distance from that piece's start, and whether it is inside."""
    rising, along = (knots, x) if knots[-1] >= knots[0] else (-knots, -x)
    piece = segment_of(rising, along)
    return piece, x - rows_at(knots, piece), (along >= rising[0]) & (along <= rising[-1])


def _differentiated(c: Value, nu: int) -> list[Value]:
    """The coefficients of each piece's derivative, from the constant term up."""
    rows = [c[len(c) - 1 - power] for power in range(nu, len(c))]
    scaled = [row * math.perm(power + nu, nu) if nu else row for power, row in enumerate(rows)]
    return scaled or [np.zeros(c.shape[1:])]


def _integrated(c: Value) -> list[Value]:
    """Likewise of the integral from each piece's start, less the constant term."""
    return [row / (power + 1) for power, row in enumerate(_differentiated(c, 0))]


def _area(terms: list[Value], run: Value) -> Value:
    run = spread(run, terms[0].ndim - run.ndim)
    return run * polynomial(run, terms)


def _like(model: Any, rows: list[Value], extrapolate: Any) -> "Pieces":
    kind = model._plain_type() if isinstance(model, Interpolant) else type(model)
    return Pieces(kind, np.stack(rows[::-1]), model.x, extrapolate, model.axis)


@methods_of(interpolate.PPoly, "__call__", "integrate", "solve")
class Pieces(Interpolant):
    _FIELDS = "c", "x", "extrapolate", "axis"
    _VALUES = ("c",)

    def _built(self, *fields: Any) -> Any:
        kind: Any = self._plain_type()
        return kind.construct_fast(*fields)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Value:
        x, c, knots = as_doubles(x), as_doubles(self.c), as_doubles(self.x)
        require(operator.index(nu) >= 0, "the order of a derivative cannot be negative")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            x, extrapolate = within_period(x, knots[0], knots[-1]), False
        (piece, run, is_inside), extra = _located(knots, x), c.ndim - 2
        terms = [rows_at(row, piece) for row in _differentiated(c, nu)]
        values = polynomial(spread(run, extra), terms)
        if not extrapolate or len(terms) == 1:
            values = where(
                spread(~np.isnan(x) if extrapolate else is_inside, extra), values, np.nan
            )
        return at_axis(values, x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> "Pieces":
        if nu < 0:
            return self.antiderivative(-nu)
        return _like(self, _differentiated(self.c, nu), self.extrapolate)

    def antiderivative(self, nu: int = 1) -> "Pieces":
        if nu <= 0:
            return self.derivative(-nu)
        terms = _integrated(self.c)
        areas = _area(terms, np.diff(self.x))
        starts = np.concatenate([np.zeros((1, *areas.shape[1:])), np.cumsum(areas[:-1], axis=0)])
        once = _like(self, [starts, *terms], self.extrapolate != "periodic" and self.extrapolate)
        return once.antiderivative(nu - 1) if nu > 1 else once

    def solve(self, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Value:
        if self.c.ndim != 2:
            raise unsupported("scipy.interpolate.PPoly.solve", "it has more than one curve")
        level, extrapolate = as_doubles(y), self.extrapolate if extrapolate is None else extrapolate

        def find(x: Array, c: Array, y: Array) -> Array:
            places: Array = interpolate.PPoly(c, x).solve(y.item(), discontinuity, extrapolate)
            return places

        def curve(x: Value, nu: int) -> Value:
            return Pieces.__call__(self, x, nu, extrapolate=True) - (0 if nu else level)

        return crossings(find, (self.x, self.c, level), curve)

    def roots(self, discontinuity: bool = True, extrapolate: Any = None) -> Value:
        return self.solve(0.0, discontinuity, extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Value:
        knots, terms = as_doubles(self.x), _integrated(as_doubles(self.c))
        areas, numbers = _area(terms, np.diff(knots)), np.arange(len(knots) - 1)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate

        def part(x: Value) -> tuple[Value, Value]:
            piece, run, is_inside = _located(knots, x)
            area = _area([rows_at(row, piece) for row in terms], run)
            return numbers < piece, area if extrapolate else where(is_inside, area, np.nan)

        def integral(a: Value, b: Value) -> Value:
            (before_a, to_a), (before_b, to_b) = part(a), part(b)
            # Only the pieces between the two count, so that the others cost no digits.
            signed = where(spread(before_b, areas.ndim - 1), areas, -areas)
            between = where(spread(before_a != before_b, areas.ndim - 1), signed, 0)
            return np.sum(between, axis=0) + (to_b - to_a)

        a, b = as_doubles(a), as_doubles(b)
        if extrapolate == "periodic":
            return over_periods(integral, a, b, knots[0], knots[-1])
        return integral(a, b)


def as_extrapolation(extrapolate: Any, default: Any = True) -> Any:
    if extrapolate is None:
        return default
    return extrapolate if extrapolate == "periodic" else bool(extrapolate)


@linear_in(interpolate.PPoly, "c")
def ppoly(c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Pieces:
    c, x = as_doubles(c), as_doubles(x)
    require(0 <= axis < c.ndim - 1, f"coefficients of shape {c.shape} have no axis {axis + 1}")
    c = np.moveaxis(c, (axis, axis + 1), (0, 1))
    fits = x.shape == (c.shape[1] + 1,) and all(c.shape[:2])
    require(fits, f"breakpoints of shape {x.shape} do not match coefficients of shape {c.shape}")
    require(np.all(x[1:] >= x[:-1]) | np.all(x[1:] <= x[:-1]), "x must increase or decrease")
    return Pieces(interpolate.PPoly, kept(c), kept(x), as_extrapolation(extrapolate), axis)


@implements(interpolate.PPoly.construct_fast.__func__)
def construct_fast(cls: type, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Pieces:
    if not issubclass(cls, interpolate.PPoly) or not cls.__module__.startswith("scipy."):
        raise missing_rule(f"{public_name(cls)}.construct_fast")
    return Pieces(cls, as_doubles(c), as_doubles(x), as_extrapolation(extrapolate), axis)
