"""Running one of SciPy's solvers with our derivatives, and without them where they do not serve."""

import functools
import importlib
import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reversediff.drop_ins.models import Model, NotDifferentiable
from reversediff.drop_ins.reports import as_returned
from reversediff.engine.calls import Function
from reversediff.errors import ReverseDiffError, warn_user
from reversediff.loading import load_whole
from reversediff.primitives.registry import solver_module
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.interception.searches import is_search
from reversediff.sites import user_frame
from reversediff.tracked.base import current_tape

# The arguments that the caller gave to a solver, by name. Defaults are absent.
Arguments: TypeAlias = dict[str, Any]

# With more unknowns, a second attempt by differences could take hours.
_MOST_RETRIED = 1000

# A failure is better than a success only if its cost is lower by more than this share.
_CLEARLY = 1e-6

# The options that choose a step for differences, and those that set a budget.
_STEPS = "eps", "epsfcn", "diff_step", "finite_diff_rel_step"
_BUDGETS = "maxiter", "maxfun", "maxfev", "max_nfev"


class Plan(NamedTuple):
    """What is left to know of a call once its derivatives have been filled in.

    Attributes:
        size: How many unknowns there are.
        models: The user's functions. They run last at the solution, so that their state is of it.
        cost: Of two results, the better has less. Without it, a success is never doubted.
        is_optional: Whether SciPy can make the call without our derivatives.
        is_solved: Whether a result that reports failure is a solution all the same.
        is_stalled: Whether one that reports success is none.
    """

    size: int
    models: Sequence[Model] = ()
    cost: Callable[[Any], float] | None = None
    is_optional: bool = True
    is_solved: Callable[[Any], bool] = lambda result: False
    is_stalled: Callable[[Any], bool] = lambda result: False


def drop_in(
    solver: Function,
    *,
    reporting: Function | None = None,
    when_recorded: Callable[[Arguments], None] = lambda call: None,
    shortcut: Function = lambda *args, **kwargs: None,
) -> Callable[[Callable[[Arguments], Plan | None]], Function]:
    """Make a function that is called as `solver` is, and lets the decorated one edit the call.

    That must replace arguments rather than change them. It returns None to leave the call to SciPy.

    Args:
        reporting: The solver as it is in `reports`, if its own result says too little.
        when_recorded: Edits the call instead, where its own result is being differentiated.
        shortcut: Is tried first, and gives what the caller gets or else None.
    """
    signature = inspect.signature(solver)

    def decorate(complete: Callable[[Arguments], Plan | None]) -> Function:
        @functools.wraps(complete, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def solve(*args: Any, **kwargs: Any) -> Any:
            if current_tape.get() is None:
                found = shortcut(*args, **kwargs)
                return plainly(*args, **kwargs) if found is None else found
            if (module := solver_module(solver)) is None:
                return (intercepted(solver) if is_search(solver) else plainly)(*args, **kwargs)
            stand_in = getattr(load_whole(module), solver.__name__)
            return stand_in.run(solver, plainly, args, kwargs, when_recorded)

        def plainly(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs)
            for name in given.arguments.keys() & {"bounds", "constraints"}:
                if isinstance(given.arguments[name], Iterator):
                    given.arguments[name] = list(given.arguments[name])
            completed = inspect.BoundArguments(signature, given.arguments.copy())
            if (plan := complete(completed.arguments)) is None:
                return solver(*given.args, **given.kwargs)
            try:
                result = _solved(reporting or solver, completed, given, plan)
            finally:
                for model in plan.models:
                    model.give_back()
            # A method of the user's own may return anything.
            x = np.asarray(getattr(result, "x", None))
            for model in plan.models:
                if x.shape == (model.size,):
                    model.run(x)
            return result if reporting is None else as_returned(result)

        solve.__signature__ = signature  # type: ignore[attr-defined]
        return solve

    return decorate


def _solved(
    solver: Function, completed: inspect.BoundArguments, given: inspect.BoundArguments, plan: Plan
) -> Any:
    """The result with exact derivatives, or else that of the call as it was given."""

    def deserves_retry(message: object, *, has_failed: bool = True) -> bool:
        # Differences step over kinks and singular points at which exact derivatives stop a solver.
        is_spent = re.search("max|limit", str(message), re.I) and _has(given.arguments, _BUDGETS)
        is_stopped = (is_spent and has_failed) or "StopIteration" in str(message)
        return plan.is_optional and not is_stopped

    def is_doubtful(result: Any) -> bool:
        if not isinstance(result, dict):
            return False
        if not deserves_retry(result.get("message"), has_failed=not result.get("success", True)):
            return False
        if plan.size > _MOST_RETRIED:
            return plan.cost is not None and any(m.hides_slope_at(result["x"]) for m in plan.models)
        if not result.get("success", True):
            return not plan.is_solved(result)
        if plan.cost is None:
            return False
        return plan.is_stalled(result) or any(m.is_rough_at(result["x"]) for m in plan.models)

    try:
        if not is_doubtful(result := solver(*completed.args, **completed.kwargs)):
            return result
    except NotDifferentiable as failure:
        if not plan.is_optional:
            raise failure.error from failure.error.__cause__
        warn_user(
            "SciPy will use its own finite differences, since this cannot be differentiated:",
            _explained(failure.error),
        )
    except (ValueError, RuntimeError) as error:
        if _users_line(error) or plan.size > _MOST_RETRIED or not deserves_retry(error):
            raise
    else:
        with suppress(ValueError, ArithmeticError):
            if _is_better(second := solver(*given.args, **given.kwargs), result, plan):
                return second
        return result
    return solver(*given.args, **given.kwargs)


def _is_better(second: Any, first: Any, plan: Plan) -> bool:
    if plan.cost is None:
        return bool(second.success)
    new, old = plan.cost(second), plan.cost(first)
    if second.success:
        return not (first.success and new >= old)
    return new < old - _CLEARLY * (1 + abs(old))


def _users_line(error: Exception) -> str | None:
    """The innermost line of the user's code that an error has passed through."""
    for frame, lineno in reversed(list(traceback.walk_tb(error.__traceback__))):
        if user_frame(frame) is frame:
            return f"{frame.f_code.co_filename}:{lineno}"
    return None


def _explained(error: Exception) -> str:
    if isinstance(error, ReverseDiffError):
        return str(error)
    return ": ".join(filter(None, (_users_line(error), type(error).__name__, str(error))))


def _has(call: Mapping[str, Any], names: tuple[str, ...]) -> bool:
    """Whether any of these options is given, in whichever place the solver takes them."""
    places = call, call.get("options") or {}, call.get("kwargs") or {}
    return any(place.get(name) is not None for place in places for name in names)


def chooses_step(options: Mapping[str, Any] | None) -> bool:
    """A step asks for differences: one wide enough sees past rounding and noise in the function."""
    return any((options or {}).get(name) is not None for name in _STEPS)


def rest_of(module: ModuleType, name: str) -> Any:
    """A public name of SciPy's module, or a public module inside it."""
    if not name.startswith("_"):
        with suppress(AttributeError):
            return getattr(module, name)
        with suppress(ModuleNotFoundError):
            return importlib.import_module(f"{module.__name__}.{name}")
    raise AttributeError(f"module {module.__name__!r} has no public attribute {name!r}")
