"""The stand-ins for `scipy.optimize.elementwise`, which solves a problem for each element."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from reversediff.operands.coercion import as_array
from reversediff.primitives.core import FLOAT, INDEX, Value
from reversediff.solvers.callbacks.callback import Callback
from reversediff.solvers.roots.implicit import as_root, value_at
from reversediff.solvers.roots.minima import as_minimum
from reversediff.solvers.roots.search import searched, with_solution
from reversediff.solvers.stand_ins import Attempt, Call, stand_in
from reversediff.tracked.base import peek

_OF_A_BRACKET = "xl0", "xm0", "xr0", "xmin", "xmax", "factor"


@cache
def _on_whole_arrays(solver: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy calls its function on the elements still unsolved, but a recording has one shape."""

    @wraps(solver)
    def solve(f: Callable[[Value], Value], start: Value, **options: Any) -> Any:
        point = np.array(start, float)

        def part(x: Value, places: Value) -> Value:
            xs, places = np.ravel(x), np.broadcast_to(places, np.shape(x)).astype(INDEX).ravel()
            values, pending = np.empty(xs.shape), np.arange(xs.size)
            # A search for a bracket tries two points for an element at once.
            while pending.size:
                now = pending[np.unique(places[pending], return_index=True)[1]]
                point.flat[places[now]] = xs[now]
                values[now] = np.broadcast_to(f(point.copy()[()]), point.shape).flat[places[now]]
                pending = np.setdiff1d(pending, now)
            return values.reshape(np.shape(x))

        first = options.pop(next(name for name in ("init", "xm0", "xl0") if name in options))
        result = solver(part, first, args=(np.arange(point.size).reshape(point.shape),), **options)
        return OptimizeResult({k: v for k, v in result.items() if not k.startswith("_")})

    return solve


def _search(call: Call, start: Any, *others: Any) -> tuple[Callback, Attempt, Any]:
    call.refuse("callback", "kwargs", "preserve_shape")
    args = [as_array(arg) for arg in call.take_args()]
    shape = np.broadcast_shapes(*(np.shape(x) for x in (start, *others, *args) if x is not None))
    if any(x.dtype.kind == "f" and x.dtype != FLOAT for x in (as_array(start), *args)):
        call.cannot("it is given floats of less than double precision")
    f = call.callback("f", [np.broadcast_to(arg, shape) if shape else arg for arg in args])
    call.solver, call["start"] = _on_whole_arrays(call.solver), np.broadcast_to(start, shape) * 1.0
    attempt = call.attempt(lambda result: bool(np.all(result.success)))
    return f, attempt, searched(call, attempt)


def _solved(call: Call, as_solution: Callable[..., Value]) -> Any:
    call["init"] = tuple(map(as_array, call["init"]))
    f, attempt, result = _search(call, *call["init"])
    # The last step may land where the function has not been tried.
    f(peek(result.x))
    x = as_solution(call, result.x, f.closure)
    return with_solution(call, attempt, result, {"x": x, "f_x": value_at(f.closure, x)})


@stand_in("f")
def find_root(call: Call) -> Any:
    return _solved(call, as_root)


@stand_in("f")
def find_minimum(call: Call) -> Any:
    return _solved(call, partial(as_minimum, ends=None))


@stand_in("f")
def bracket_root(call: Call) -> Any:
    """A bracket has no derivative, and the solver that starts from it needs none."""
    given = {k: as_array(v) for k in _OF_A_BRACKET if (v := call.arguments.get(k)) is not None}
    call.arguments |= given
    _, attempt, result = _search(call, given["xm0" if "xm0" in given else "xl0"], *given.values())
    return with_solution(call, attempt, result, {})


bracket_minimum = bracket_root
