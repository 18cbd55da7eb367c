"""Two ways to take the steps of an ODE: SciPy's solvers, and our kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.integrate import BDF, LSODA, OdeSolution, Radau

from reversediff.loading import load_whole
from reversediff.primitives.core import Array
from reversediff.solvers.core import Failure, Values
from reversediff.solvers.jumps import Crossing
from reversediff.solvers.odes.systems import System

Curve = Callable[[Any], Array]


@dataclass
class Equation:
    """A system with values for its parameters, and the tolerance of its solution.

    Attributes:
        breaks: Where no step may cross.
    """

    system: System
    captured: Values
    rtol: Any
    atol: Array
    max_step: float
    natively: bool
    breaks: Sequence[Crossing] = ()


class Outputs:
    """The states at some times, which are delivered in order."""

    def __init__(self, times: Array, size: int) -> None:
        self.times, self.states = np.ascontiguousarray(times), np.empty((len(times), size))
        self.delivered = 0

    def due(self, until: float, way: float) -> slice:
        end = int(np.searchsorted(way * self.times, way * until, "right"))
        return slice(self.delivered, max(end, self.delivered))

    def deliver(self, curve: Curve, until: float, way: float) -> None:
        due = self.due(until, way)
        for k in range(due.start, due.stop):
            self.states[k] = curve(self.times[k])
        self.delivered = due.stop


class Leg(NamedTuple):
    """Some steps: all of those of one `run` if it keeps them, and otherwise the last.

    Attributes:
        last: The time at which the last began.
        has_crossed: Whether the pattern changed in the last. No outputs are delivered from that.
        pieces: The kernel's knots and polynomials.
    """

    start: float
    last: float
    end: float
    curve: Curve
    has_crossed: bool
    pieces: tuple[Array, Array] | None = None


class Stepper(Protocol):
    """One solve, which may be set to go on from another point."""

    def start(self, t: float, y: Array, end: float, track: Leg | None = None) -> None:
        """`track` gives the equation one more parameter, ahead of its others."""

    def run(self, steps: int, outputs: Outputs, *, keeps: bool = False) -> Leg:
        """Stop at the end, after so many steps, or at a crossing."""

    @property
    def point(self) -> tuple[float, Array]:
        """The time and the state."""


class SciPyStepper:
    def __init__(self, method: type, options: dict[str, Any], equation: Equation) -> None:
        self._method, self._options, self._equation = method, options, equation
        self._solver: Any = None
        system, captured, natively = equation.system, equation.captured, equation.natively
        self._rates = system.integrand.function.bound(captured, natively)
        pattern = system.integrand.pattern
        self._pattern = pattern.bound(captured, natively) if pattern else lambda t, y: 0

    def start(self, t: float, y: Array, end: float, track: Leg | None = None) -> None:
        equation, options, system = self._equation, dict(self._options), self._equation.system

        def on_track(function: Callable[..., Array]) -> Callable[..., Array]:
            return function if track is None else lambda t, y: function(t, y, track.curve(t))

        # The user's own solve estimates its Jacobian, as the plain function's would.
        is_ours = equation.natively or system is not system.base
        if is_ours and self._method in (BDF, Radau):
            entries = on_track(system.entries(equation.captured, equation.natively))
            options |= {"jac": lambda t, y: system.matrix(entries(t, y)), "jac_sparsity": None}
        elif system is not system.base and self._method is LSODA and sum(system.bands) < len(y) - 1:
            options |= dict(zip(("lband", "uband"), system.bands, strict=True))
        tolerance = {"rtol": equation.rtol, "atol": equation.atol, "max_step": equation.max_step}
        self._solver = self._method(on_track(self._rates), t, y.copy(), end, **tolerance, **options)

    @property
    def point(self) -> tuple[float, Array]:
        return self._solver.t, self._solver.y

    def run(self, steps: int, outputs: Outputs, *, keeps: bool = False) -> Leg:
        solver, pattern = self._solver, self._pattern(*self.point)
        knots, curves, has_crossed = [solver.t], list[Curve](), False
        while steps and solver.status == "running" and not has_crossed:
            message, steps = solver.step(), steps - 1
            if solver.status == "failed" or not np.isfinite(solver.y).all():
                raise Failure(message or "The solution is not finite.")
            has_crossed = self._pattern(*self.point) != pattern
            due = outputs.due(solver.t, solver.direction)
            if keeps or has_crossed or due.start < due.stop:
                knots, curves = (knots, curves) if keeps else ([solver.t_old], [])
                knots.append(solver.t)
                curves.append(solver.dense_output())
            if due.start < due.stop and not has_crossed:
                outputs.states[due], outputs.delivered = curves[-1](outputs.times[due]).T, due.stop
        curve = OdeSolution(knots, curves) if len(curves) > 1 else curves[0] if curves else _absent
        return Leg(knots[0], solver.t_old, solver.t, curve, has_crossed)


def _absent(t: float) -> Array:
    raise AssertionError("the last step was not kept")


class NativeStepper:
    """The kernel's.

    Args:
        may_be_stiff: Give up on a stiff problem, since an implicit method comes next.
    """

    def __init__(self, equation: Equation, *, may_be_stiff: bool, first_step: float = 0) -> None:
        system = equation.system
        self._record = run_of(system, equation.rtol, equation.max_step, may_be_stiff, first_step)
        self._state, self._address = self._record[0], self._record.ctypes.data
        self._held = [np.asarray(x, order="C") for x in (equation.atol, *equation.captured)]
        # The first place is for a track.
        self._table = np.array([x.ctypes.data for x in self._held])
        self._y, self._last_step = np.empty(system.size), self._room(1, system.size)
        self._inputs: dict[str, Array] = {}
        self._point_to(y=self._y, atol=self._held[0], operands=self._table[1:])

    @staticmethod
    def _room(steps: int, size: int) -> tuple[Array, Array]:
        return np.zeros(steps + 1), np.empty((steps, kernel().TERMS, size))

    def _point_to(self, **arrays: Array) -> None:
        """Asking for an address takes as long as a step, so it is done once for each array."""
        for name, array in arrays.items():
            if self._inputs.get(name) is not array:
                self._inputs[name], self._state[name] = array, array.ctypes.data

    def start(self, t: float, y: Array, end: float, track: Leg | None = None) -> None:
        self._y[:], self._state["t"], self._state["end"] = y, t, end
        if track is not None and track.pieces is not None:
            knots, curve = track.pieces
            self._point_to(operands=self._table, track_knots=knots, track_curve=curve)
            self._state["track_steps"], _, self._state["track_size"] = curve.shape

    @property
    def point(self) -> tuple[float, Array]:
        return float(self._state["t"]), self._y.copy()

    def run(self, steps: int, outputs: Outputs, *, keeps: bool = False) -> Leg:
        state, (knots, curve) = (
            self._state,
            self._room(steps, len(self._y)) if keeps else self._last_step,
        )
        self._point_to(times=outputs.times, outputs=outputs.states, knots=knots, curve=curve)
        state["count"], state["delivered"] = len(outputs.times), outputs.delivered
        state["budget"], state["keeps"] = steps, keeps
        if not kernel().advance(self._address):
            raise Failure("The steps have become too small, or the solution is not finite.")
        outputs.delivered, kept = int(state["delivered"]), int(state["taken"]) if keeps else 1
        last, end = float(knots[kept - 1]), float(state["t"])

        def in_last(t: float) -> Array:
            powers = ((t - last) / (end - last)) ** np.arange(curve.shape[1])
            return np.asarray(powers @ curve[kept - 1])

        pieces = knots[: kept + 1], curve[:kept]
        return Leg(float(knots[0]), last, end, in_last, bool(state["has_crossed"]), pieces)


def run_of(
    system: System, rtol: float, max_step: float, may_be_stiff: bool, first_step: float
) -> Array:
    """The kernel's record, with what is the same for every solve."""
    fields = {"rtol": rtol, "max_step": max_step, "may_be_stiff": may_be_stiff, "step": first_step}
    fields |= {"size": system.size, "coupled": system.coupled}
    watched = system.integrand.watched
    record: Array = kernel().new_run(watched.native, len(watched.graph.outputs), **fields)
    return record


@cache
def kernel() -> Any:
    return load_whole("reversediff.solvers.kernels.dormand_prince")
