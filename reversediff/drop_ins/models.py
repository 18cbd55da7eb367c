"""The user's functions, with their derivatives in the forms that SciPy's solvers take."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from reversediff.api.gradient_tape import GradientTape
from reversediff.api.matrix_tapes import HessianTape, JacobianTape
from reversediff.drop_ins.differences import (
    Box,
    Differences,
    VectorFunction,
    is_finite,
    unequal_shares,
)
from reversediff.engine.calls import Function, array_result
from reversediff.primitives.core import Array, Value
from reversediff.recording.interception.callees import intercepted

T = TypeVar("T")

# From this many unknowns a sparse factorisation beats a dense one.
LARGE_SYSTEM = 500

# A fall of the objective by less than this share of it may be rounding.
_ROUNDING = 1e-14

# How close to a bound counts as on it.
_NEAR = 1e-6


class NotDifferentiable(BaseException):
    """The function runs, but its derivative raised `error`. No solver may catch this."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def unbounded() -> Box:
    return -np.inf, np.inf


def _flat(function: Function, x: Value, args: Any, kwargs: Any) -> Value:
    return array_result(intercepted(function)(x, *args, **kwargs))[0].reshape(-1)


def _weighted(flat: Function, x: Value, weights: Value, *inputs: Any) -> Value:
    return np.sum(weights * flat(x, *inputs))


class Model:
    """`function(x, *args, **kwargs)`, with a flat result.

    Args:
        size: That of `x`.
        box: Gives the bounds on `x`. It is called only once SciPy has checked them.
        may_change: Whether `args` and `kwargs` may change during the solve.
    """

    def __init__(
        self,
        function: Function,
        size: int,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        box: Callable[[], Box] = unbounded,
        may_change: bool = False,
    ) -> None:
        self._function, self.size, self._box = function, size, box
        self._take(tuple(args), kwargs or {}, are_inputs=may_change)
        self._start: bytes | None = None

    def _take(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, are_inputs: bool) -> None:
        self._arguments = args, kwargs
        self._inputs = self._arguments if are_inputs else ()
        held = {} if are_inputs else {"args": args, "kwargs": kwargs}
        self._flat: Function = partial(_flat, self._function, **held)

    def run(self, x: Array) -> Any:
        """Call the function itself, as SciPy would."""
        return self._function(np.array(x), *self._arguments[0], **self._arguments[1])

    def _values(self, x: Array) -> Array:
        # A copy, since the function may return the same buffer each time.
        values: Array = np.ravel(self.run(x)) * 1.0
        return values

    def _exact(self, method: Callable[..., T], x: Array, *vectors: Array) -> T:
        """What a tape's method gives. If it raises, either the function does too, or we gave up."""
        try:
            return method(x, *vectors, *self._inputs)
        except Exception as error:
            failure = NotDifferentiable(error)
        self.run(x)
        raise failure

    def _made_finite(self, matrix: Any, f: VectorFunction, x: Array) -> Any:
        """The Jacobian of `f` in float64, with differences for any entries that are not finite."""
        matrix = matrix.astype(float, copy=False)
        if not is_finite(matrix):
            Differences(f, x, self._box()).make_finite(matrix)
        return matrix

    def _usable(self, matrix: Any, f: VectorFunction, x: Array) -> Any:
        """As `_made_finite`, and with differences for the columns that are zero at the start."""
        matrix = self._made_finite(matrix, f, x)
        if self._is_start(x) and (flat := abs(matrix).sum(axis=0) == 0).any():
            around = Differences(f, x, self._box())
            if around.change(flat).any():
                around.replace_columns(matrix, flat)
        return matrix

    def hides_slope_at(self, x: Array) -> bool:
        """Whether the function climbs by stairs too fine for a difference to notice."""
        if (matrix := self._slopes(x)) is None:
            return False
        return Differences(self._values, x, self._box()).show_a_hidden_slope(matrix)

    def is_rough_at(self, x: Array) -> bool:
        """Whether the slopes mislead here, because of stairs, a kink or a cusp.

        Cusps gather at bounds and at zero. For `sqrt(abs(x))` the slope at 0 is 0, by convention,
        so a solver that lands on it reports a minimum.
        """
        if (matrix := self._slopes(x)) is None:
            return False
        lower, upper = box = self._box()
        around = Differences(self._values, x, box)
        if self._has_other_slope(around, matrix):
            return True
        at_edge = (np.minimum(x - lower, upper - x) < _NEAR) | (abs(x) < _ROUNDING)
        if not at_edge.any():
            return False
        shares = at_edge * unequal_shares(self.size)
        predicted, found = matrix @ (shares * around.steps), around.change(shares)
        allowed = around.noise + np.minimum(abs(predicted), abs(found))
        return bool(np.any(self._shortfall(predicted, found) > allowed))

    def _has_other_slope(self, around: Differences, matrix: Any) -> bool:
        return around.excess(matrix, 1) is not None

    def _slopes(self, x: Array) -> Any:
        """The Jacobian as the solver had it from us, or None if it never asked."""
        raise NotImplementedError

    def _shortfall(self, predicted: Array, found: Array) -> Any:
        return abs(predicted - found)

    def _is_start(self, x: Array) -> bool:
        """Whether the solver has yet to move.

        A start is often a round number, and so a kink or a crest, as 0 is for `abs(x)` and `x**2`.
        An exact slope of zero would hold a variable there, where a difference would not.
        """
        point = np.asarray(x, float).tobytes()
        self._start = self._start or point
        return point == self._start


class Objective(Model):
    """A function with one result."""

    def value_and_gradient(self, x: Array, *_: Any) -> tuple[Any, Array]:
        value, gradient = self._exact(self._first.value_and_gradient, x)
        if not math.isfinite(value):
            # As its differences are. A constant's gradient of zero would pass for a minimum.
            return value, np.full(self.size, np.nan)
        row = self._made_finite(gradient[None], self._values, x)
        if self._is_start(x) and (flat := row[0] == 0).any():
            # Only a way downhill counts, so that a minimum keeps its exact gradient.
            around = Differences(self._values, x, self._box())
            if around.change(flat) < -_ROUNDING * abs(value):
                for index in np.flatnonzero(flat):
                    if (slope := around.column(index)[0]) * around.steps[index] < 0:
                        row[0, index] = slope
        return value, row[0]

    def gradient(self, x: Array) -> Array:
        return self.value_and_gradient(x)[1]

    def _slopes(self, x: Array) -> Any:
        return self.gradient(x)[None] if "_first" in vars(self) else None

    def _has_other_slope(self, around: Differences, matrix: Any) -> bool:
        # A kink that rises on both sides is a minimum all the same.
        for side in 1, -1:
            if (excess := around.excess(matrix, side)) is None or excess[0] < 0:
                return excess is not None
        return False

    def _shortfall(self, predicted: Array, found: Array) -> Any:
        # At a minimum the function does rise faster than its slope, unless that slope was a spike.
        return np.maximum(predicted - found, abs(predicted) - abs(found))

    def hessian(self, x: Array, *_: Any) -> Any:
        return self._usable(self._exact(self._second.hessian, x), self.gradient, x)

    def hessian_product(self, x: Array, p: Array, *_: Any) -> Array:
        product: Array = self._exact(self._second.hvp, x, p).astype(float, copy=False)
        is_flat = self._is_start(x) and not product.any()
        if is_flat or not is_finite(product):
            scale = np.abs(p).max() or 1.0
            unit = p / scale
            along = Differences(lambda s: self.gradient(x + s * unit), np.zeros(1), unbounded())
            product = np.where(is_flat | ~np.isfinite(product), scale * along.column(0), product)
        return product

    @cached_property
    def _first(self) -> GradientTape:
        return GradientTape(self._flat, (self.size,))

    @cached_property
    def _second(self) -> HessianTape:
        return HessianTape(self._flat, (self.size,))


class System(Model):
    """A function with many results: residuals, equations, constraints or rates.

    Attributes:
        is_sparse: Whether the Jacobian must be in sparse form.
        may_be_sparse: Given its shape, whether it is to be so if it has few enough non-zeros.
    """

    is_sparse = False
    may_be_sparse: Callable[[int, int], bool] | None = None
    _first: JacobianTape | None = None
    _second: HessianTape | None = None

    def jacobian(self, x: Array, /, *_: Any, **__: Any) -> Any:
        return self._usable(self._exact(self._jacobian, x), self._values, x)

    def weighted_hessian(self, x: Array, weights: Array) -> Any:
        """The Hessian of `weights @ f(x)`, which is sparse if it is large and that pays."""
        matrix = self._exact(self._hessian, x, weights)
        return self._made_finite(matrix, lambda y: self.jacobian(y).T @ weights, x)

    def _slopes(self, x: Array) -> Any:
        return None if self._first is None else self.jacobian(x)

    def _jacobian(self, x: Array, *inputs: Any) -> Any:
        # The form is settled here, so the function only runs at points that the solver visits.
        if self._first is None:
            self._first = JacobianTape(self._flat, (self.size,), sparse=self.is_sparse)
            if self.may_be_sparse and self.size >= LARGE_SYSTEM:
                height = self._first.value(x, *inputs).size
                if self.may_be_sparse(height, self.size):
                    self._first._prefer_sparse()
                self.is_sparse, self.may_be_sparse = self._first._sparse, None
        return self._first.jacobian(x, *inputs)

    def _hessian(self, x: Array, *inputs: Any) -> Any:
        if self._second is None:
            self._second = HessianTape(partial(_weighted, self._flat), (self.size,))
            if self.size >= LARGE_SYSTEM:
                self._second.value(x, *inputs)
                self._second._prefer_sparse()
        return self._second.hessian(x, *inputs)
