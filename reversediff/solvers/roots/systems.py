"""The stand-ins for the solvers of systems of equations."""

from typing import Any

import numpy as np

from reversediff.graph.nodes import trace
from reversediff.solvers.callbacks.function import Function
from reversediff.solvers.core import Origin
from reversediff.solvers.roots.implicit import Implicit, as_root, value_at
from reversediff.solvers.roots.minima import least_of_squares
from reversediff.solvers.roots.search import searched, with_solution
from reversediff.solvers.stand_ins import Call, stand_in


@stand_in("func", "fprime")
def fsolve(call: Call) -> Any:
    args = call.take_args()
    if call["fprime"] is not None:
        call.callback("fprime", args)
    f = call.callback("func", args)
    attempt = call.attempt(lambda result: result[2] == 1, full_output=True)
    if not call["full_output"]:
        return as_root(call, searched(call, attempt, _root_and_status)[0], f.closure)
    x, report, *status = searched(call, attempt)
    x = as_root(call, x, f.closure)
    residuals = np.reshape(value_at(f.closure, x), -1)
    return x, with_solution(call, attempt, report, {"fvec": residuals}), *status


def _root_and_status(result: Any) -> Any:
    return result[0], str(result[2])


@stand_in("fun", "jac")
def root(call: Call) -> Any:
    call.refuse("callback")
    f = call.callback_with_jac("fun", call.take_args())
    result = searched(call, attempt := call.attempt(lambda result: result.success))
    # This method minimises the squares, and so may end where they are not zero.
    is_fit = str(call["method"]).lower() == "lm"
    x = (
        least_of_squares(call, result.x, f.closure)
        if is_fit
        else as_root(call, result.x, f.closure)
    )
    residuals = np.reshape(value_at(f.closure, x), np.shape(result.fun))
    return with_solution(call, attempt, result, {"x": x, "fun": residuals})


def _of_fixed_point(origin: Origin, function: Function) -> Implicit:
    graph = function.unguarded
    return Implicit(origin, trace(lambda x, *rest: [graph(x, *rest)[0] - x], graph.input_specs))


@stand_in("func")
def fixed_point(call: Call) -> Any:
    f = call.callback("func", tuple(call.arguments.pop("args", ())))
    return as_root(call, searched(call, call.attempt(lambda _: True)), f.closure, _of_fixed_point)
