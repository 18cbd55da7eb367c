"""SciPy's minimisers that have no stand-in, and whose steps cannot be differentiated.

They choose each step by comparing values. The derivative of the steps that one took is then not
that of the minimum which it found, and is often plain zero.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from reversediff.errors import LostDerivativeError, at_user_line
from reversediff.tracked.plain import has_derivative

Function = Callable[..., Any]

_NAMES = frozenset(
    {"golden", "brent", "fminbound", "fmin", "fmin_powell", "leastsq"}
    | {"brute", "basinhopping", "differential_evolution", "dual_annealing", "direct", "shgo"}
)


def is_search(function: Function) -> bool:
    return function.__name__ in _NAMES and str(function.__module__).startswith("scipy.optimize")


def call_search(
    call: Function, follow: Function, search: FunctionType, /, *args: Any, **kwargs: Any
) -> Any:
    """Run a search, unless what it minimises depends on the inputs."""

    def checked(objective: Function) -> Function:
        def evaluate(*given: Any) -> Any:
            if has_derivative(value := follow(objective)(*given)):
                raise LostDerivativeError(
                    at_user_line(
                        f"The steps of scipy.optimize.{search.__name__} do not give the derivative",
                        "of its result. Call minimize, minimize_scalar or least_squares instead.",
                        "To search globally, pass rd.value of the inputs, and then start one of",
                        "those from the point that is found.",
                    )
                )
            return value

        return evaluate

    kwargs |= {name: checked(kwargs[name]) for name in ("fun", "func") if name in kwargs}
    return call(search, *map(checked, args[:1]), *args[1:], **kwargs)
