"""A solved ODE on the tape, from which states are taken at any times."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from reversediff.derivatives.batch import batch
from reversediff.errors import MissingRuleError, at_user_line
from reversediff.graph.nodes import trace
from reversediff.primitives.core import FLOAT, Spec, Value
from reversediff.primitives.elementwise import stop_gradient
from reversediff.solvers import nests
from reversediff.solvers.callbacks.function import Closure, Function
from reversediff.solvers.core import Origin
from reversediff.solvers.jumps import Integrand
from reversediff.solvers.odes.flow import Flow
from reversediff.solvers.odes.methods import Method
from reversediff.solvers.odes.systems import System
from reversediff.solvers.roots.implicit import Implicit
from reversediff.solvers.stand_ins import Call, floats
from reversediff.tracked.base import current_tape, holds, peek, present, record_outcome, snapshot


def _system(origin: Origin, function: Function) -> System:
    return System(Integrand(function, 2))


def _method(origin: Origin, form: Hashable) -> Method:
    return Method(
        *nests.joined(form, lambda array: np.frombuffer(array[2], array[1]).reshape(array[0]))
    )


def _flow(origin: Origin, system: System, method: Method, count: int) -> Flow:
    return Flow(origin, system, method, count, is_primal=True)


def _of_event(origin: Origin, flow: Flow, event: Function, count: int) -> Implicit:
    """The operands are the times of the event, the flow's others, and the event's parameters."""
    time, state, *parameters = flow.system.integrand.graph.input_specs
    specs = [Spec((count,), FLOAT), time, state, state, *parameters]

    def residual(times: Value, t0: Value, *rest: Value) -> list[Value]:
        states = flow(t0, times[-1], times, *rest[: len(specs) - 2])
        inputs = [times, states, *rest[len(specs) - 2 :]]
        return batch(event.unguarded, inputs, [k < 2 for k in range(len(inputs))], count)

    return Implicit(origin, trace(residual, specs + event.graph.input_specs[2:]), is_exact=True)


class Trajectory:
    """An equation with its first state and its method.

    Args:
        method: The fields of a `Method`, with plain values.
    """

    def __init__(
        self, call: Call, rates: Closure, method: tuple[Any, ...], t0: Value, y0: Any, atol: Any
    ) -> None:
        def contents(x: Any) -> Hashable:
            return (x.shape, x.dtype, x.tobytes()) if type(x) is np.ndarray else None

        self._call, self.t0, self.y0 = call, floats(t0), floats(y0).reshape(-1).copy()
        self._system = call.shared(_system, rates.function)
        self._method = call.shared(_method, nests.split(method, contents, []))
        atol = np.broadcast_to(floats(atol), self.y0.shape)
        self._rest = [snapshot(self.y0), snapshot(atol.copy()), *rates.captured]

    def _flow(self, count: int) -> Flow:
        flow: Flow = self._call.shared(_flow, self._system, self._method, count)
        return flow

    def states(self, times: Value, end: Value, known: Value, *, is_primal: bool = False) -> Value:
        """A row for each time, of which SciPy has found the values."""
        flow = self._flow(len(times))
        operands = list(map(snapshot, (self.t0, end, times, *self._rest)))
        return record_outcome(
            flow if is_primal else flow.secondary, operands, {}, np.array(known, order="C")
        )

    def around(self, times: Value, found: Value) -> Value:
        """States that a replay finds by itself, with their derivative."""
        states = self.states(times, times[-1], peek(found))
        return found + (states - stop_gradient(states))

    def when(self, event: Closure, times: Value) -> Value:
        """The times at which an event was found, with their derivative."""
        flow = self._flow(len(times)).secondary
        implicit = self._call.shared(_of_event, flow, event.function, len(times))
        return implicit(times, self.t0, *map(present, (*self._rest, *event.captured)))


class DenseOutput:
    """Stands for an `OdeSolution`. Each call is a solve, unless nothing is being recorded."""

    def __init__(self, plain: Any, trajectory: Trajectory, end: Value) -> None:
        self._plain, self._trajectory, self._end = plain, trajectory, floats(end)
        self._tape, self._way = current_tape.get(), 1 if plain.ascending else -1
        self.t_min, self.t_max = (trajectory.t0, self._end)[:: self._way]

    def __call__(self, t: Any) -> Value:
        if self._tape is None or not self._tape.is_open:
            return self._plain(t)
        if (t := floats(t)).ndim > 1:
            return self._plain(peek(t))
        times, (low, high) = t.reshape(-1), map(stop_gradient, (self.t_min, self.t_max))
        held, slack = stop_gradient(times), 1e-12 * (abs(low) + abs(high))
        if not holds(np.all((held >= low - slack) & (held <= high + slack))):
            raise MissingRuleError(
                at_user_line("This extrapolates a solution beyond its interval, which has no rule.")
            )
        order = np.argsort(self._way * held)
        # Solved to the same end, it has the same steps at every call.
        states = self._trajectory.states(
            times := times[order], self._end, self._plain(peek(times)).T
        )
        return states[np.argsort(order)].T if t.ndim else states[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._tape is None or not self._tape.is_open:
            return getattr(object.__getattribute__(self, "_plain"), name)
        raise MissingRuleError(
            at_user_line(f"A solution's .{name} describes its steps, and has no rule.")
        )
