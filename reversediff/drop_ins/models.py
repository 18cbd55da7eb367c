"""The user's functions, with their derivatives in the forms that SciPy's solvers take."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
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
from reversediff.drop_ins.shelf import Loan, borrow, origin_of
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


def _flat(function: Function, before: int, count: int, /, *values: Any, **keywords: Any) -> Value:
    """The values are `count` that are held, then `x`, then any `args` and `kwargs` that are not.

    The function takes `x` after the first `before` of them.
    """
    x, *inputs = values[count:]
    args, kwargs = inputs or (values[before:count], {})
    result = intercepted(function)(*values[:before], x, *args, **keywords | kwargs)
    return array_result(result)[0].reshape(-1)


def _weighted(function: Function, before: int, count: int, /, *values: Any, **kw: Any) -> Value:
    """As `_flat`, with weights after `x`."""
    x, weights, *inputs = values[count:]
    return np.sum(weights * _flat(function, before, count, *values[:count], x, *inputs, **kw))


def _empty_columns(matrix: Any) -> Array | None:
    """A mask, if there are any. A glance at one row of a dense matrix mostly shows that not."""
    is_dense = type(matrix) is np.ndarray and matrix.size
    if is_dense and np.count_nonzero(matrix[len(matrix) // 3]) == matrix.shape[1]:
        return None
    empty: Array = abs(matrix).sum(axis=0) == 0
    return empty if empty.any() else None


class Model:
    """`function(x, *args, **kwargs)`, with a flat result.

    Args:
        size: That of `x`.
        box: Gives the bounds on `x`. It is called only once SciPy has checked them.
        may_change: Whether `args` and `kwargs` may change during the solve.
        subject: The user's own function, if `function` only passes the call on to it.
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
        subject: Function | None = None,
    ) -> None:
        self._function, self.size, self._box = function, size, box
        self._origin = origin_of(subject or function)
        self._loans: dict[Hashable, Loan] = {}
        self._take(tuple(args), kwargs or {}, are_inputs=may_change)
        self._start: bytes | None = None

    def _take(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, are_inputs: bool) -> None:
        self._arguments = args, kwargs
        self._inputs = self._arguments if are_inputs else ()

    def _loan(
        self, kind: Any, outer: Function = _flat, *, is_kept: bool = True, **how: Any
    ) -> Loan:
        """A tape of `outer`, which may have served earlier solves."""
        if (loan := self._loans.get((kind, outer))) is None:
            key = self._origin, kind, outer, self.size, bool(self._inputs), *how.values()
            make = partial(kind, x=(self.size,), **how)
            loan = self._loans[kind, outer] = borrow(key if is_kept else None, make)
            loan.aim(self._call(outer))
        return loan

    def _call(self, outer: Function = _flat, args: Any = None) -> partial[Any]:
        """Each argument stands by itself, so that only those which change become inputs."""
        function: Any = self._function
        first, keywords = tuple[Any, ...](), dict[str, Any]()
        if type(function) is partial:
            function, first, keywords = function.func, function.args, function.keywords
        own, kwargs = ((), {}) if self._inputs else self._arguments
        held = *first, *(args or own)
        return partial(outer, function, len(first), len(held), *held, **{**keywords, **kwargs})

    def give_back(self) -> None:
        """At the end of the solve."""
        while self._loans:
            self._loans.popitem()[1].give_back()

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
        if self._is_start(x) and (flat := _empty_columns(matrix)) is not None:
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
        lower, upper = box = self._box()
        at_edge = (np.minimum(x - lower, upper - x) < _NEAR) | (abs(x) < _ROUNDING)
        is_inside = not np.count_nonzero(at_edge)
        is_smooth = all(loan.is_smooth for loan in self._loans.values())
        if (is_inside and is_smooth) or (matrix := self._slopes(x)) is None:
            return False
        around = Differences(self._values, x, box)
        if self._has_other_slope(around, matrix):
            return True
        if is_inside:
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
        value, gradient = self._exact(self._loan(GradientTape).tape.value_and_gradient, x)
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

    def gradient(self, x: Array, *_: Any) -> Array:
        return self.value_and_gradient(x)[1]

    def _slopes(self, x: Array) -> Any:
        return self.gradient(x)[None] if (GradientTape, _flat) in self._loans else None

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
        return self._usable(self._exact(self._loan(HessianTape).tape.hessian, x), self.gradient, x)

    def hessian_product(self, x: Array, p: Array, *_: Any) -> Array:
        tape = self._loan(HessianTape).tape
        product: Array = self._exact(tape.hvp, x, p).astype(float, copy=False)
        is_flat = self._is_start(x) and not product.any()
        if is_flat or not is_finite(product):
            scale = np.abs(p).max() or 1.0
            unit = p / scale
            along = Differences(lambda s: self.gradient(x + s * unit), np.zeros(1), unbounded())
            product = np.where(is_flat | ~np.isfinite(product), scale * along.column(0), product)
        return product


class System(Model):
    """A function with many results: residuals, equations, constraints or rates.

    Attributes:
        is_sparse: Whether the Jacobian must be in sparse form.
        may_be_sparse: Given its shape, whether it is to be so if it has few enough non-zeros.
    """

    is_sparse = False
    may_be_sparse: Callable[[int, int], bool] | None = None
    _first: JacobianTape | None = None

    def jacobian(self, x: Array, /, *_: Any, **__: Any) -> Any:
        return self._usable(self._exact(self._jacobian, x), self._values, x)

    def weighted_hessian(self, x: Array, weights: Array) -> Any:
        """The Hessian of `weights @ f(x)`, which is sparse if it is large and that pays."""
        matrix = self._exact(self._hessian, x, weights)
        return self._made_finite(matrix, lambda y: self.jacobian(y).T @ weights, x)

    def _slopes(self, x: Array) -> Any:
        return None if self._first is None else self.jacobian(x)

    def give_back(self) -> None:
        self._first = None
        super().give_back()

    def _jacobian(self, x: Array, *inputs: Any) -> Any:
        # The form is settled here, so the function only runs at points that the solver visits.
        if (tape := self._first) is None:
            is_open = self.may_be_sparse is not None and self.size >= LARGE_SYSTEM
            loan = self._loan(JacobianTape, is_kept=not is_open, sparse=self.is_sparse)
            tape = self._first = loan.tape
            if self.may_be_sparse and is_open:
                if self.may_be_sparse(tape.value(x, *inputs).size, self.size):
                    tape._prefer_sparse()
                self.is_sparse, self.may_be_sparse = tape._sparse, None
        return tape.jacobian(x, *inputs)

    def _hessian(self, x: Array, *inputs: Any) -> Any:
        is_large, is_new = self.size >= LARGE_SYSTEM, (HessianTape, _weighted) not in self._loans
        tape = self._loan(HessianTape, _weighted, is_kept=not is_large).tape
        if is_large and is_new:
            tape.value(x, *inputs)
            tape._prefer_sparse()
        return tape.hessian(x, *inputs)
