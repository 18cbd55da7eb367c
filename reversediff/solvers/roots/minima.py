"""The stand-ins for minimisers. A minimum is a root of the gradient, or lies on a bound."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from reversediff.derivatives import products
from reversediff.graph.nodes import Graph, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import FLOAT, Spec, Value
from reversediff.primitives.elementwise import stop_gradient, where
from reversediff.solvers.callbacks.function import Closure, Function
from reversediff.solvers.core import Origin
from reversediff.solvers.roots.implicit import Implicit, as_root, value_at
from reversediff.solvers.roots.search import searched, with_solution
from reversediff.solvers.slopes import Slopes
from reversediff.solvers.stand_ins import Call, floats, stand_in
from reversediff.tracked.base import snapshot

# Of the square of a residual, as `least_squares` defines them.
_LOSSES: dict[str, Callable[[Value], Value]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: where(z <= 1, z, 2 * np.sqrt(where(z <= 1, 1.0, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}

# The methods of `minimize` that leave bounds out, with a warning.
_UNBOUNDED = {"cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"}


def _cost(residuals: Value, loss: str, f_scale: Value) -> Value:
    return 0.5 * f_scale**2 * np.sum(_LOSSES[loss]((residuals / f_scale) ** 2))


def _of_minimum(origin: Origin, function: Function, loss: str | None, is_bounded: bool) -> Implicit:
    """After the callback's own, the operands are any scale for a loss, and then any bounds."""
    graph, count = function.unguarded, len(function.graph.inputs)

    def objective(*inputs: Value) -> list[Value]:
        (value,) = graph(*inputs[:count])
        return [np.sum(value) if loss is None else _cost(value, loss, inputs[count])]

    specs = graph.input_specs + [Spec((), FLOAT)] * (loss is not None)
    both = simplify(products.gradient(trace(objective, specs), 1))
    gradient = Graph(both.inputs, both.outputs[1:])
    return Implicit(origin, _within_bounds(gradient) if is_bounded else gradient)


def _within_bounds(gradient: Graph) -> Graph:
    """An unknown is held at a bound if Newton's step for it alone would go past that."""
    slopes = Slopes(gradient)

    def residual(*inputs: Value) -> list[Value]:
        *given, lower, upper = inputs
        x, slope = inputs[0].reshape(-1), np.reshape(gradient(*given)[0], -1)
        curvature = abs(slopes.diagonal(given))
        pull, above, below = map(stop_gradient, (slope, x - lower, upper - x))
        is_low = (pull > 0) & (pull >= above * stop_gradient(curvature)) | (above + below == 0)
        is_high = (pull < 0) & (-pull >= below * stop_gradient(curvature))
        return [where(is_low, x - lower, where(is_high, x - upper, slope))]

    ends = [Spec((slopes.size,), FLOAT)] * 2
    return simplify(trace(residual, gradient.input_specs + ends))


def as_minimum(
    call: Call, x: Value, closure: Closure, ends: Any, loss: str | None = None, f_scale: Any = 1.0
) -> Value:
    more = [] if loss is None else [floats(f_scale)]
    more += [np.broadcast_to(floats(end), (np.size(x),)) for end in ends or ()]
    closure = Closure(closure.function, [*closure.captured, *map(snapshot, more)])
    return as_root(call, x, closure, _of_minimum, loss, ends is not None)


def least_of_squares(call: Call, x: Value, residuals: Closure) -> Value:
    return as_minimum(call, x, residuals, None, "linear")


def _ends_of(bounds: Any) -> Any:
    """From pairs, in which None is an open end."""
    if bounds is None or isinstance(bounds, Bounds):
        return bounds and (bounds.lb, bounds.ub)
    lower = [-np.inf if low is None else low for low, _ in bounds]
    return lower, [np.inf if high is None else high for _, high in bounds]


def _has_converged(result: Any) -> bool:
    """Rounding often stops BFGS at the minimum itself. The rule tells whether it has."""
    return bool(result.success) or "precision loss" in str(result.get("message"))


def _minimised(call: Call, ends: Any) -> Any:
    if callable(call["method"]):
        call.cannot("a method= of your own is not honoured")
    f = call["fun"]
    result = searched(call, attempt := call.attempt(_has_converged))
    x = as_minimum(call, result.x, f.closure, ends)
    value = np.reshape(value_at(f.closure, x), np.shape(result.fun))
    return with_solution(call, attempt, result, {"x": x, "fun": value})


@stand_in("fun", "jac", "hess", "hessp")
def minimize(call: Call) -> Any:
    call.refuse("constraints", "callback")
    call.callback_with_jac("fun", args := call.take_args(), arrange=lambda x: (x.copy(),))
    for name in ("hess", "hessp"):
        if callable(call[name]):
            call.callback(name, args)
    if call["bounds"] is not None and not isinstance(call["bounds"], Bounds):
        call["bounds"] = [tuple(pair) for pair in call["bounds"]]
    is_free = str(call["method"]).lower() in _UNBOUNDED
    return _minimised(call, None if is_free else _ends_of(call["bounds"]))


@stand_in("fun")
def minimize_scalar(call: Call) -> Any:
    call.callback("fun", call.take_args())
    return _minimised(call, None if call["bounds"] is None else tuple(call["bounds"]))


@stand_in("fun", "jac", "kwargs")
def least_squares(call: Call) -> Any:
    call.refuse("callback", "workers")
    if callable(loss := call["loss"]):
        call.cannot("a loss= of your own is not honoured")
    args, kwargs = tuple(call.arguments.pop("args", ())), call.arguments.pop("kwargs", None) or {}
    f, bounds = call.callback_with_jac("fun", args, kwargs=kwargs), call.arguments.get("bounds")
    result = searched(call, attempt := call.attempt(_has_converged))
    ends = (bounds.lb, bounds.ub) if isinstance(bounds, Bounds) else bounds
    x = as_minimum(
        call, result.x, f.closure, None if ends is None else tuple(ends), loss, call["f_scale"]
    )
    residuals = np.reshape(value_at(f.closure, x), -1)
    known = {"x": x, "fun": residuals, "cost": _cost(residuals, loss, call["f_scale"])}
    return with_solution(call, attempt, result, known)
