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
from typing import Any, TypeVar

import numpy as np
from scipy.integrate import BDF, DOP853, LSODA, RK23, RK45, ODEintWarning, Radau, odeint

from reversediff.primitives.core import Array
from reversediff.primitives.guards import GuardFailed
from reversediff.solvers.core import Failure, Values
from reversediff.solvers.odes.steppers import Equation, NativeStepper, SciPyStepper, Stepper
from reversediff.solvers.odes.systems import System

T = TypeVar("T")

# Sensitivities are solved at least this tightly, and so is whatever stands in for another method.
_LOOSEST_RTOL, _TIGHTEST_RTOL = 1e-6, 100 * np.finfo(float).eps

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

    def for_derivatives(self, *, tightened: bool) -> "Method":
        rtol = self.tight_rtol if tightened else max(float(np.min(self.rtol)), _TIGHTEST_RTOL)
        kept = {name: x for name, x in self.options.items() if name == "tcrit"}
        return replace(self, rtol=rtol, options=kept, is_as_written=False)

    @property
    def tight_rtol(self) -> float:
        return float(np.clip(np.min(self.rtol), _TIGHTEST_RTOL, _LOOSEST_RTOL))

    @property
    def tightening(self) -> float:
        """The factor on `atol` that goes with `tight_rtol`."""
        return min(1.0, _LOOSEST_RTOL / max(float(np.min(self.rtol)), _TIGHTEST_RTOL))

    def may_be_replaced(self, system: System) -> bool:
        """Whether a solver meets a short pulse is down to its very steps."""
        return not self.is_as_written or not system.integrand.has_steps_in_time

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

    def equation(self, system: System, captured: Values, atol: Array, natively: bool) -> Equation:
        return Equation(system, captured, self.rtol, atol, self.max_step, natively)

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

    def by_odeint(
        self, equation: Equation, t0: float, end: float, times: Array, y0: Array
    ) -> Array:
        system, captured, natively = equation.system, equation.captured, equation.natively
        options = {"rtol": self.rtol, "atol": equation.atol}
        if self.solver is None and self.is_as_written:
            options |= self.options
        else:
            options |= {"tcrit": self.options.get("tcrit", [end]), "mxstep": _MOST_STEPS}
            options |= {"rtol": self.tight_rtol, **_jacobian(system, captured, natively)}
        options["hmax"] = self.max_step if np.isfinite(self.max_step) else 0
        rates = system.integrand.function.bound(captured, natively)
        with _lsoda, warnings.catch_warnings(action="error", category=ODEintWarning):
            try:
                states: Array = odeint(
                    rates, y0, np.hstack([t0, times, end]), tfirst=True, **options
                )[1:-1]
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
