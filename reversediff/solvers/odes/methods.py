"""Which integrator takes an equation, and how tightly.

Outside native code, the user's own solve is SciPy's, as written. In native code, and for
derivatives, a quicker integrator may stand in. If that fails the next is tried, and the user's
own comes last.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy.integrate import BDF, DOP853, LSODA, RK23, RK45, ODEintWarning, Radau, odeint

from reversediff.primitives.core import Array
from reversediff.primitives.guards import GuardFailed
from reversediff.solvers.core import Failure, Values
from reversediff.solvers.odes.steppers import (
    Equation,
    NativeStepper,
    Outputs,
    SciPyStepper,
    Stepper,
)
from reversediff.solvers.odes.systems import System

T = TypeVar("T")

# Sensitivities are solved at least this tightly, and so is whatever stands in for another method.
_LOOSEST_RTOL, _TIGHTEST_RTOL = 1e-6, 100 * np.finfo(float).eps

_FEWEST_STEPS = 20

# Steps between two outputs, in place of `odeint`'s 500.
_MOST_STEPS = 1_000_000

# Before SciPy 1.15, LSODA keeps its state in globals.
_lsoda = threading.RLock()


@dataclass(frozen=True, eq=False)
class Method:
    """How the user asked for an ODE to be solved.

    Attributes:
        solver: One of SciPy's classes, or None for `odeint`.
        options: The rest of its own.
        is_as_written: False if the equation is not the user's, so that their options mean nothing.
    """

    solver: Any
    rtol: Any
    max_step: float
    options: dict[str, Any]
    is_as_written: bool = True

    @property
    def is_explicit(self) -> bool:
        return self.solver in (RK23, RK45, DOP853)

    def for_derivatives(self, loosest: float = _LOOSEST_RTOL) -> "Method":
        rtol = float(np.clip(np.min(self.rtol), _TIGHTEST_RTOL, loosest))
        return replace(self, rtol=rtol, options={}, is_as_written=False)

    @property
    def tight_rtol(self) -> float:
        return float(np.clip(np.min(self.rtol), _TIGHTEST_RTOL, _LOOSEST_RTOL))

    def tightening(self, rtol: float) -> float:
        """The factor on `atol` that goes with a tighter `rtol`."""
        return rtol / max(float(np.min(self.rtol)), rtol)

    def may_be_replaced(self, system: System) -> bool:
        """Whether a solver meets a short pulse is down to its very steps."""
        return not self.is_as_written or not system.integrand.timetable

    def kernel_settings(self, system: System) -> tuple[float, float, bool, float] | None:
        """`run_of`'s, if the kernel may take this system."""
        if self.solver is RK45 and np.ndim(self.rtol) == 0:
            first_step = self.options.get("first_step") or 0
            return max(self.rtol, _TIGHTEST_RTOL), self.max_step, False, first_step
        if (
            self.solver in (BDF, Radau)
            or "tcrit" in self.options
            or not self.may_be_replaced(system)
        ):
            return None
        rtol = self.tight_rtol if self.is_as_written else self.rtol
        return rtol, self.max_step, not self.is_explicit, 0

    def equation(self, system: System, operands: Values, natively: bool) -> Equation:
        t0, end, _, y0, atol, *captured = operands
        if self.is_as_written:
            return Equation(system, captured, self.rtol, atol, self.max_step, natively)
        longest = min(
            self.max_step, self.longest_share(system) * abs(end - t0) if end != t0 else np.inf
        )
        breaks = system.breaks(float(t0), float(end), y0, captured, natively)
        return Equation(system, captured, self.rtol, atol, longest, natively, breaks)

    def longest_share(self, system: System) -> float:
        """Of the interval, for one step. A derivative may have a bump that the state lacks."""
        return np.inf if self.is_as_written or system.is_autonomous else 1 / _FEWEST_STEPS

    def steppers(self, system: System, natively: bool) -> Iterator[Callable[[Equation], Stepper]]:
        if natively and (settings := self.kernel_settings(system)):
            rtol, _, may_be_stiff, first_step = settings
            yield lambda equation: NativeStepper(
                replace(equation, rtol=rtol), may_be_stiff=may_be_stiff, first_step=first_step
            )
        if self.is_as_written and self.solver is not None:
            yield partial(SciPyStepper, self.solver, self.options)
        elif self.is_explicit:
            yield partial(SciPyStepper, DOP853 if self.solver is DOP853 else RK45, {})
        elif not self.is_as_written:
            if self.solver not in (BDF, Radau) and system.suits_lsoda:
                yield partial(SciPyStepper, LSODA, {})
            yield partial(SciPyStepper, Radau if self.solver is Radau else BDF, {})

    def wants_odeint(self, system: System, natively: bool) -> bool:
        if self.solver is None and self.is_as_written:
            return True
        is_free = (natively or not self.is_as_written) and self.may_be_replaced(system)
        return is_free and not (self.is_explicit or system.integrand.pattern) and system.suits_lsoda

    def by_odeint(self, equation: Equation, t0: float, end: float, times: Array, y: Array) -> Array:
        system, captured, natively = equation.system, equation.captured, equation.natively
        longest = equation.max_step if np.isfinite(equation.max_step) else 0
        options = {"rtol": self.rtol, "atol": equation.atol, "hmax": longest, "tfirst": True}
        is_own = self.solver is None and self.is_as_written
        if not is_own:
            options |= {"rtol": self.tight_rtol, "mxstep": _MOST_STEPS}
            options |= _jacobian(system, captured, natively)
        rates, outputs = system.integrand.function.bound(captured, natively), Outputs(times, len(y))
        way = np.copysign(1, end - t0)
        for (_, start), (stop, _) in pairwise([(t0, t0), *equation.breaks, (end, end)]):
            due = outputs.due(stop, way)
            inside = np.clip(times[due], min(start, stop), max(start, stop))
            options |= self.options if is_own else {"tcrit": [stop]}
            states = _odeint(rates, y, np.hstack([start, inside, stop]), options)
            outputs.states[due], outputs.delivered, y = states[1:-1], due.stop, states[-1]
        return outputs.states


def _odeint(rates: Callable[..., Array], y0: Array, times: Array, options: dict[str, Any]) -> Array:
    if abs(times[-1] - times[0]) <= _TIGHTEST_RTOL * abs(times[0]):
        return np.tile(y0, (len(times), 1))
    with _lsoda, warnings.catch_warnings(action="error", category=ODEintWarning):
        try:
            states: Array = odeint(rates, y0, times, **options)
        except ODEintWarning as warning:
            raise Failure(str(warning).partition(" Run with")[0]) from None
    if not np.isfinite(states).all():
        raise Failure("The solution is not finite.")
    return states


def _jacobian(system: System, captured: Values, natively: bool) -> dict[str, Any]:
    """The options by which `odeint` takes one."""
    (rows, columns, shape), (lower, upper) = system.pattern, system.bands
    entries, bands = system.entries(captured, natively), {}
    if lower + upper + 1 < system.size:
        rows, shape, bands = (
            rows - columns + upper,
            (lower + upper + 1, system.size),
            {"ml": lower, "mu": upper},
        )

    def jacobian(t: float, y: Array) -> Array:
        matrix = np.zeros(shape)
        matrix[rows, columns] = entries(t, y)
        return matrix

    return {"Dfun": jacobian, **bands}


def first_to_succeed(attempts: Iterator[Callable[[], T]]) -> T:
    failure: Exception = Failure("No method suits it.")
    for attempt in attempts:
        try:
            return attempt()
        except (Failure, GuardFailed) as error:
            failure = error
    raise failure
