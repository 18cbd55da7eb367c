"""SciPy's older solvers, with a result like that of the others.

Each result also holds what the solver `returned` for the call, and any `warning` that it owes.
"""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import OptimizeResult

from reversediff.engine.calls import Function
from reversediff.errors import warn_at_user_line


def _in_full(solver: Function) -> Callable[[Function], Function]:
    """The decorated function takes the solver's full output, and the arguments of the call."""
    signature = inspect.signature(solver)

    def decorate(report: Function) -> Function:
        @wraps(solver)
        def solve(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            is_full, call.arguments["full_output"] = call.arguments.get("full_output"), True
            full = solver(*call.args, **call.kwargs)
            result = report(full, call.arguments)
            return OptimizeResult(result, returned=full, warning=None) if is_full else result

        return solve

    return decorate


@_in_full(scipy.optimize.curve_fit)
def of_curve_fit(full: Any, call: Any) -> Any:
    """It raises where the others would fail."""
    # A robust loss is not reported, and of two fits that cannot be compared SciPy's is taken.
    is_linear = call.get("kwargs", {}).get("loss", "linear") == "linear"
    cost = np.sum(full[2]["fvec"] ** 2) if is_linear else math.nan
    return OptimizeResult(x=full[0], success=True, cost=cost, returned=full[:2], warning=None)


@_in_full(scipy.optimize.fsolve)
def of_fsolve(full: Any, call: Any) -> Any:
    x, details, status, message = full
    return _of_minpack(x, details, message, status, x, success=status == 1)


@_in_full(scipy.optimize.leastsq)
def of_leastsq(full: Any, call: Any) -> Any:
    x, _, details, message, status = full
    return _of_minpack(x, details, message, status, (x, status), success=1 <= status <= 4)


def _of_minpack(x: Any, details: Any, message: str, status: int, short: Any, success: bool) -> Any:
    result = OptimizeResult(x=x, success=success, message=message, returned=short)
    warning = None if success else RuntimeWarning(message) if status else TypeError(message)
    return OptimizeResult(result, cost=np.sum(details["fvec"] ** 2), warning=warning)


def as_returned(result: Any) -> Any:
    if isinstance(result.warning, Warning):
        warn_at_user_line(result.warning)
    elif result.warning is not None:
        raise result.warning
    return result.returned
