"""The derivative of a root of `r(x, p) = 0`, which solves `∂r/∂x dx = -∂r/∂p dp`."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.engine.extending.called_graph import CalledGraph
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph
from reversediff.primitives.core import Value, spec_of
from reversediff.primitives.elementwise import stop_gradient
from reversediff.primitives.guards import vouched
from reversediff.solvers.callbacks.function import Closure, Function
from reversediff.solvers.callbacks.sharing import shared
from reversediff.solvers.core import Flags, Origin, Solver, Values
from reversediff.solvers.slopes import Slopes
from reversediff.solvers.stand_ins import Call, floats
from reversediff.solvers.switches import gauges, steps_of, with_choices_exposed
from reversediff.tracked.base import present
from reversediff.tracked.real import as_python_number, is_python

# Of a Newton step from the solver's result: how long it may be, and what share of that the next
# may be. Both are relative to the root. A step under the noise passes anyway.
_NEAR, _CONTRACTION = 1e-2, 0.25
_NOISE, _SOLVERS_NOISE, _ROUNDING = 1e-6, 1e-3, 1e-12

# By what share the slope may change over that step.
_BEND = 0.05

_NOT_A_ROOT = (
    "The result of {solver} has no derivative that can be trusted. Newton's method does not",
    "converge from it: it lies at a jump or a kink, the solution is not isolated, or the solver",
    "stopped far from it. Tighten the tolerance, or rescale the problem.",
)


class Matrix(Protocol):
    """The Jacobian of a residual by its first input, at the given inputs."""

    def solve(self, inputs: Values, vector: Value, *, transposed: bool = False) -> Value: ...


class Implicit(Solver):
    """Passes on its first operand, which is a root of `residual(x, *others)`.

    A solver stops within its tolerance, and may take a jump for a root. So unless the root
    `is_exact`, the rule is applied one Newton step further on, and only if those steps converge.
    """

    is_marker = True

    def __init__(
        self,
        origin: Origin,
        residual: Graph,
        *,
        is_exact: bool = False,
        matrix: Matrix | None = None,
    ) -> None:
        super().__init__(origin._replace(work=0), residual.inputs[0].spec)
        self._residual, self._is_exact, self._given_matrix = residual, is_exact, matrix

    @cached_property
    def _matrix(self) -> Matrix:
        return self._given_matrix or Slopes(self._residual)

    @cached_property
    def _sides(self) -> Graph | None:
        graph = with_choices_exposed(self._residual)
        steps = steps_of(graph, [not k for k in range(len(graph.inputs))], with_kinks=True)
        return gauges(graph, steps)[0] if steps else None

    @cached_property
    def _exact(self) -> "Implicit":
        return Implicit(self.origin, self._residual, is_exact=True, matrix=self._matrix)

    def solve(self, operands: Values, natively: bool) -> Value:
        return operands[0]

    def push(self, tangents: Values, out: Value, operands: Values) -> Value:
        inputs, is_sound = self._at_root(out, operands)
        (residual,), (change,) = push_forward(self._residual, inputs, [None, *tangents[1:]])
        x, is_solved = self._solved(inputs, -dense(change, spec_of(residual)), transposed=False)
        return self._vouched(x.reshape(out.shape), is_sound & is_solved)

    def pull(self, adjoint: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        inputs, is_sound = self._at_root(out, operands)
        (residual,), pullback = linearise(self._residual, inputs, [False, *wanted[1:]])
        x, is_solved = self._solved(inputs, -adjoint, transposed=True)
        found = zip(pullback([x.reshape(np.shape(residual))]), operands, wanted, strict=True)
        # A parameter that the residual only compares with has no slope, but may move a jump.
        return [
            self._vouched(dense(g, spec_of(operand)), is_sound & is_solved) if flag else None
            for g, operand, flag in found
        ]

    def _at_root(self, out: Value, operands: Values) -> tuple[Values, Value]:
        """The residual's inputs there, and whether it is one."""
        found, *others = operands
        if self._is_exact:
            return [out, *others], np.True_
        step = stop_gradient(self._newton_step(operands))
        inputs = [self._exact(found - step.reshape(found.shape), *others), *others]
        return inputs, self._converges(found, step, inputs)

    def _solved(self, inputs: Values, vector: Value, *, transposed: bool) -> tuple[Value, Value]:
        x = self._matrix.solve(inputs, vector := np.reshape(vector, -1), transposed=transposed)
        return x, np.all(np.isfinite(x)) | ~np.all(np.isfinite(vector))

    def _vouched(self, derivative: Value, is_sound: Value) -> Value:
        return vouched(derivative, is_sound, message=self.origin.says(*_NOT_A_ROOT))

    def _newton_step(self, inputs: Values) -> Value:
        return self._matrix.solve(inputs, np.reshape(self._residual(*inputs)[0], -1))

    def _converges(self, found: Value, step: Value, inputs: Values) -> Value:
        x, following = stop_gradient(found).reshape(-1), stop_gradient(self._newton_step(inputs))
        size = abs(x) + 1e-3 * np.max(abs(x)) + 1e-4

        def length(vector: Value) -> Value:
            return np.max(abs(stop_gradient(vector)) / size)

        has_solvers = any(node.primitive.is_approximate for node, _ in all_nodes(self._residual))
        is_sound = np.all(abs(step) <= _NEAR * np.maximum(abs(x), 1))
        noise = _SOLVERS_NOISE if has_solvers else _NOISE
        is_sound &= length(following) <= _CONTRACTION * length(step) + noise
        # These hold at any scale: the slope hardly changes, and no step is jumped to and fro.
        residual = np.reshape(self._residual(found, *inputs[1:])[0], -1)
        change = self._matrix.solve(inputs, residual) - step
        is_sound &= length(change) <= _BEND * length(step) + _ROUNDING
        if sides := self._sides:
            beyond = inputs[0] - following.reshape(found.shape)
            here, there = (
                stop_gradient(sides(point, *inputs[1:])[0]) for point in (inputs[0], beyond)
            )
            is_sound &= ~np.any(abs(here - there) > 0) | (length(following) <= _ROUNDING)
        if x.size == 1:
            return is_sound
        # Rounding keeps a singular matrix from looking it, but not from losing a vector.
        probe = size * (1.5 + np.cos(np.arange(x.size)))
        tangents = [probe.reshape(inputs[0].shape), *[None] * (len(inputs) - 1)]
        if (image := push_forward(self._residual, inputs, tangents)[1][0]) is None:
            return np.False_
        back = self._matrix.solve(inputs, image.reshape(-1))
        return is_sound & np.all(abs(stop_gradient(back) - probe) <= _NEAR * size)


def _of_function(origin: Origin, function: Function) -> Implicit:
    return Implicit(origin, function.unguarded)


def as_root(
    call: Call,
    x: Value,
    closure: Closure,
    make: Callable[..., Implicit] = _of_function,
    *key: object,
) -> Value:
    """`x`, with the derivative of a root. `make(origin, function, *key)` says of what."""
    function, captured = closure
    implicit = call.shared(make, function, *key)
    point = floats(x).reshape(function.graph.inputs[0].shape)
    root = implicit(point, *map(present, captured)).reshape(np.shape(x))
    return as_python_number(root) if is_python(x) else root


def value_at(closure: Closure, x: Value) -> Value:
    """A callback at a tracked point, as one instruction."""
    function, captured = closure
    called = shared((value_at, function), lambda: CalledGraph("callback", function.unguarded))
    return called(np.reshape(x, function.graph.inputs[0].shape), *map(present, captured))
