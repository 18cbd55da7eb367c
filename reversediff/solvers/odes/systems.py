"""Right-hand sides: the user's, and those that give its derivatives."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.batch import batch
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.matrices.sparsity import Pattern
from reversediff.derivatives.reverse import linearise
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import FLOAT, Array, Spec, Value, interleaved, spec_of
from reversediff.solvers.callbacks.function import Function
from reversediff.solvers.core import Flags, Origin, Solver, Values, joined
from reversediff.solvers.jumps import Crossing, Integrand, crossings
from reversediff.solvers.slopes import Slopes

# LSODA factorises a band, so it is no use for a sparse matrix with a wider one.
_WIDEST_BAND = 400

# A pulse is found between so many times, unless one condition both starts and ends it.
_SCANNED = 257


class System:
    """`y' = f(t, y, *parameters)`.

    The state of a derived system is several copies of that of its `base`, end to end, and each
    obeys much the same equation. So for the Newton steps of an implicit method, a block of the
    base's Jacobian for each copy will do.

    Attributes:
        coupled: How many of the state's first elements the rates depend on.
    """

    def __init__(self, integrand: Integrand, base: "System | None" = None) -> None:
        self.integrand, self.base = integrand, base or self
        self.size: int = integrand.graph.inputs[1].size
        self.coupled = self.size
        self._breaks: tuple[Any, list[Crossing]] = None, []

    @cached_property
    def is_autonomous(self) -> bool:
        graph = self.base.integrand.graph
        return not graph.users[graph.inputs[0]]

    def breaks(
        self, t0: float, end: float, y0: Array, captured: Values, natively: bool
    ) -> list[Crossing]:
        """Where the rates have a step or a kink in time.

        A parameter may act only between two of those, where a solver that saw nothing change in
        the state would take one long step.
        """
        if (timetable := self.base.integrand.timetable) is None:
            return []
        graph, y0 = timetable.graph, y0[: self.base.size]
        inputs = list(zip(graph.inputs[1:], (y0, *captured), strict=False))
        key = t0, end, *(x.tobytes() for node, x in inputs if graph.users[node])
        if (known := self.base._breaks)[0] != key:
            side = timetable.bound([x for _, x in inputs], natively)
            known = self.base._breaks = (
                key,
                crossings(side, np.linspace(t0, end, _SCANNED).tolist()),
            )
        return known[1]

    @cached_property
    def slopes(self) -> Slopes:
        return Slopes(self.integrand.graph, 1)

    @cached_property
    def _entries(self) -> Function:
        return Function(self.slopes.entries)

    @cached_property
    def pattern(self) -> Pattern:
        """That of the matrix which stands for the Jacobian."""
        rows, columns, (size, _) = self.base.slopes.pattern
        starts = np.arange(0, self.size, size)[:, None]
        return Pattern((starts + rows).ravel(), (starts + columns).ravel(), (self.size, self.size))

    @cached_property
    def bands(self) -> tuple[int, int]:
        """How far that reaches below the diagonal, and above."""
        offsets = self.pattern.rows - self.pattern.columns
        return int(offsets.max(initial=0)), -int(offsets.min(initial=0))

    @cached_property
    def suits_lsoda(self) -> bool:
        """It cannot be entered again from its own callback."""
        is_nested = any(isinstance(x.primitive, Solver) for x, _ in all_nodes(self.integrand.graph))
        return not is_nested and (sum(self.bands) <= _WIDEST_BAND or not self.base.slopes.is_sparse)

    def entries(self, captured: Values, natively: bool) -> Callable[..., Array]:
        """From the time and the state, those of that matrix."""
        base = self.base
        block = base._entries.bound(captured[: len(base.integrand.graph.inputs) - 2], natively)
        copies = self.pattern.rows.size // max(base.pattern.rows.size, 1)

        def entries(t: float, y: Array) -> Array:
            found = block(t, y[: base.size])
            found[~np.isfinite(found)] = 0
            return np.concatenate([found] * copies)

        return entries

    def matrix(self, entries: Array) -> Any:
        matrix = sparse.csc_array((entries, self.pattern[:2]), self.pattern.shape)
        return matrix if self.base.slopes.is_sparse or self.size > 100 else matrix.toarray()

    def with_tangents(self, moving: Flags, count: int, origin: Origin) -> "System":
        """The state and then so many tangents of it, for as many of each flagged parameter.

        Those follow the parameters, each with the directions along its first axis.
        """
        time, _, *parameters = self.integrand.graph.input_specs
        directions = [Spec((count, *x.shape), x.dtype) for x in compress(parameters, moving)]

        def derive(graph: Graph, fixed: Values, state: Values, given: Values) -> Value:
            rows = state[0].reshape(1 + count, self.size)
            inputs, tangents = (
                [*fixed, rows[0], *given[: len(moving)]],
                [rows[1:], *given[len(moving) :]],
            )

            def push(*x: Value) -> list[Value]:
                seeds = interleaved([*[False] * len(fixed), True, *moving], x[len(inputs) :])
                (value,), (change,) = push_forward(graph, x[: len(inputs)], seeds)
                return [value, dense(change, spec_of(value))]

            specs = [*graph.input_specs, *(Spec(x.shape[1:], x.dtype) for x in tangents)]
            flags = [False] * len(inputs) + [True] * len(tangents)
            values, changes = batch(
                simplify(trace(push, specs)), [*inputs, *tangents], flags, count
            )
            return np.concatenate([values[0], changes.reshape(-1)])

        specs = [time, Spec(((1 + count) * self.size,), FLOAT), *parameters, *directions]
        return System(self.integrand.derived(moving, origin, specs, derive), self.base)


class Backward(System):
    """The adjoint of a system's state, and then those of its flagged parameters.

    Its first parameter is the state of that system, and the rest are that system's.

    Attributes:
        watched: The system itself, made to stop wherever the adjoint may jump.
        unwatched: The system, made to stop nowhere.
        jump: Of a crossing, as `Integrand.jump` takes it, and the adjoint after: what this gains.
    """

    def __init__(self, forward: System, moving: Flags, origin: Origin) -> None:
        time, state, *parameters = forward.integrand.graph.input_specs
        size = forward.size + sum(x.size for x in compress(parameters, moving))

        def pulled(graph: Graph, fixed: Values, state: Values, given: Values) -> Value:
            inputs, active = [*fixed, *state, *given[:-1]], [*[False] * len(fixed), True, *moving]
            found = linearise(graph, inputs, active)[1]([given[-1]])
            parts = (
                dense(g, spec_of(x)) for g, x in compress(zip(found, inputs, strict=True), active)
            )
            return joined(list(parts))

        def rates(t: Value, adjoint: Value, y: Value, *given: Value) -> list[Value]:
            return [pulled(forward.integrand.graph, [t], [y], [*given, -adjoint[: forward.size]])]

        graph = trace(rates, [time, Spec((size,), FLOAT), state, *parameters])
        super().__init__(Integrand(Function(simplify(graph)), 2), forward.base)
        self._forward, self.coupled = forward, forward.size
        watched, self.jump = forward.integrand.with_jumps_pulled(moving, origin, pulled)
        self.watched = System(watched, forward.base)
        self.unwatched = System(replace(watched, pattern=None), forward.base)

    @cached_property
    def pattern(self) -> Pattern:
        rows, columns, _ = self._forward.pattern
        return Pattern(columns, rows, (self.size, self.size))

    def entries(self, captured: Values, natively: bool) -> Callable[..., Array]:
        """These take the state on the track after the adjoint."""
        forward = self._forward.entries(captured, natively)
        return lambda t, adjoint, y: -forward(t, y)
