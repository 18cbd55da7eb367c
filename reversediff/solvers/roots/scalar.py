"""The stand-ins for the root finders of one variable."""

import inspect
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import optimize

from reversediff.functions.python.numbers import as_float
from reversediff.loading import load_whole
from reversediff.primitives.core import FLOAT, Value
from reversediff.solvers import nests
from reversediff.solvers.callbacks.callback import Callback, python_float
from reversediff.solvers.callbacks.capture import Invocation
from reversediff.solvers.roots.implicit import as_root
from reversediff.solvers.roots.search import Search, searched
from reversediff.solvers.stand_ins import Call, stand_in
from reversediff.tracked.base import peek

# SciPy has these in C, where they pass their function a Python float.
_IN_C = "brentq", "brenth", "bisect", "ridder"
_DEFAULTS = {name: x.default for name, x in inspect.signature(optimize.brentq).parameters.items()}


class _Bracketing(Search):
    """The problem's numbers are the two ends and the two tolerances."""

    def routine(self) -> tuple[int, Value] | None:
        (function,) = self.functions
        options = nests.joined(self.problem.form, lambda kind: None)
        method = options.get("method", self.problem.solver.__name__)
        if function is None or function.spec != ((), FLOAT):
            return None
        kernel = load_whole("reversediff.solvers.kernels.bracketing")
        found: tuple[int, Value] | None = kernel.routine_for(
            function.native, method, options["maxiter"], len(self.specs)
        )
        return found


def _put_first(call: Call, **ends: Any) -> None:
    """Arrange the numbers as `_Bracketing` needs them."""
    xtol, rtol, maxiter = (
        _DEFAULTS[name] if call[name] is None else call[name]
        for name in ("xtol", "rtol", "maxiter")
    )
    first = ends | {"xtol": as_float(xtol), "rtol": as_float(rtol), "maxiter": int(maxiter)}
    call.arguments = first | call.arguments | first


def _with_report(call: Call, f: Callback, kind: type[Search] = Search) -> Any:
    """For the solvers that give a root, and a report on it if `full_output` is set."""
    attempt = call.attempt(_has_converged, full_output=True, disp=False)
    root, *report = searched(call, attempt, _root_and_report, kind)
    root = _as_root(call, root, f)
    if np.size(root) > 1:
        return type(attempt.result)(root, *report) if call["full_output"] else root
    report[0].root = root
    return (root, report[0]) if call["full_output"] else root


def _has_converged(result: Any) -> bool:
    """On an array, `newton` gives flags in place of a report."""
    return bool(np.all(getattr(result[1], "converged", result[1])))


def _root_and_report(result: Any) -> tuple[Any, ...]:
    return tuple(result)


def _as_root(call: Call, root: Value, f: Callback) -> Value:
    # The last step may land where the function has not been tried.
    f(np.reshape(peek(root), f.closure.function.graph.inputs[0].shape))
    return as_root(call, root, f.closure)


@stand_in("f")
def brentq(call: Call) -> Any:
    _put_first(call, a=as_float(call["a"]), b=as_float(call["b"]))
    return _with_report(
        call, call.callback("f", call.take_args(), arrange=python_float), _Bracketing
    )


brenth = bisect = ridder = brentq


@stand_in("f")
def toms748(call: Call) -> Any:
    return _with_report(call, call.callback("f", call.take_args()))


@stand_in("func", "fprime", "fprime2")
def newton(call: Call) -> Any:
    args = tuple(call.arguments.pop("args", ()))
    for name in ("fprime", "fprime2"):
        if call[name] is not None:
            call.callback(name, args)
    return _with_report(call, call.callback("func", args))


@stand_in("f", "fprime", "fprime2")
def root_scalar(call: Call) -> Any:
    args, function = call.take_args(), call["f"]
    method = (call["method"] or ("brentq" if call["bracket"] is not None else "")).lower()
    how: dict[str, Any] = {"arrange": python_float} if method in _IN_C else {}
    # In place of a function, True says that `f` gives that derivative as well.
    joint = max(k for k, x in enumerate((True, call["fprime"], call["fprime2"])) if x is True)
    for order, name in enumerate(("f", "fprime", "fprime2")):
        if joint and order <= joint:
            call[name] = Callback(Invocation(function, args, finish=itemgetter(order), **how))
        elif callable(call[name]):
            call.callback(name, args, **how)
    is_native = method in _IN_C and not (call["options"] or call["fprime"] or call["fprime2"])
    if is_native := is_native and np.shape(call["bracket"]) == (2,):
        call["method"] = method
        _put_first(call, bracket=[as_float(end) for end in call["bracket"]])
        call["x0"] = call["x1"] = None
    attempt = call.attempt(lambda result: result.converged)
    result = searched(call, attempt, kind=_Bracketing if is_native else Search)
    result.root = _as_root(call, result.root, call["f"])
    return result
