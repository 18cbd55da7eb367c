"""The stand-ins for `quad` and its kin."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy import integrate, special

from reversediff.functions.python.numbers import as_float
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import FLOAT, Value
from reversediff.recording.assumptions.calls import note_call
from reversediff.recording.interception.callees import intercepted
from reversediff.solvers.callbacks.callback import python_float
from reversediff.solvers.callbacks.function import Function
from reversediff.solvers.core import Failure, Origin
from reversediff.solvers.deferred import reported
from reversediff.solvers.jumps import Integrand
from reversediff.solvers.quadrature.integral import Integral, Tolerance
from reversediff.solvers.stand_ins import Attempt, Call, floats, stand_in, watchers
from reversediff.tracked.base import peek, record_outcome, snapshot
from reversediff.tracked.plain import as_guarded, mapped
from reversediff.tracked.real import as_python_number

_ESTIMATE = ["The error that {solver} estimates describes its steps, and has no derivative."]


def _has_converged(result: tuple[Any, ...]) -> bool:
    """`quad` adds a message if it has not."""
    is_finite = bool(np.isfinite(result[0]).all())
    return is_finite and len(result) == 3 and getattr(result[2], "success", True)


def _integral(origin: Origin, function: Function, edges: int, options: Hashable) -> Integral:
    solver, keywords = getattr(integrate, origin.solver), dict(options)  # type: ignore[call-overload]

    def as_written(f: Any, edges: Value) -> tuple[Value, Value]:
        a, *points, b = edges.tolist()
        result = solver(f, a, b, points=points or None, full_output=True, **keywords)
        if not _has_converged(result):
            raise Failure(getattr(result[-1], "message", result[-1]))
        return result[0], result[1]

    tolerance = Tolerance(*(keywords[name] for name in ("epsabs", "epsrel", "limit")))
    return Integral(origin, Integrand(function, 1), edges, tolerance, as_written)


def _integrated(call: Call, name: str, settings: Sequence[str]) -> tuple[Attempt, Value, Value]:
    f = call.callback(name, call.take_args(), arrange=python_float)
    options = tuple(
        (x, mapped(as_guarded, call[x])) for x in ("epsabs", "epsrel", "limit", *settings)
    )
    limits = call["a"], call["b"] = as_float(call["a"]), as_float(call["b"])
    attempt = call.attempt(_has_converged, full_output=True)
    if not f.is_recorded:
        f(np.float64(peek(limits[0])))  # The limits are equal, but may not stay so.
    points = [] if call["points"] is None else list(call["points"])
    edges = floats([limits[0], *points, limits[1]])
    function, captured = f.closure
    integral = call.shared(_integral, function, len(edges), options)
    value, error = attempt.result[:2]
    outcome = np.broadcast_to(FLOAT.type(value), function.spec.shape)[()], FLOAT.type(error)
    value, error = record_outcome(integral, [snapshot(edges), *captured], {}, outcome)
    return attempt, value, call.unfounded(error, [value], _ESTIMATE)


@stand_in("func")
def quad(call: Call) -> Any:
    call.refuse("weight", "complex_func")
    attempt, value, error = _integrated(call, "func", ())
    found = as_python_number(value.reshape(())), as_python_number(error)
    return (*found, reported(call, attempt, attempt.result[2])) if call["full_output"] else found


@stand_in("f")
def quad_vec(call: Call) -> Any:
    if call["workers"] != 1:
        call.cannot("workers= is not honoured")
    if callable(call["norm"]):
        call.cannot("a norm= of your own is not honoured")
    attempt, *found = _integrated(call, "f", ("norm", "quadrature"))
    if not call["full_output"]:
        return tuple(found)
    vars(report := attempt.result[2]).update(reported(call, attempt, vars(report)))
    return *found, report


def _called(function: Any, *args: Any) -> Any:
    for watcher in watchers():
        note_call(watcher, function, args, {})
    return intercepted(function)(*args)


@stand_in("func")
def fixed_quad(call: Call) -> Any:
    """Its points are fixed, so its own steps have the derivative."""
    (points, weights), a, b = special.roots_legendre(call["n"]), call["a"], call["b"]
    if np.isinf(a) or np.isinf(b):
        return call.solver(None, peek(a), peek(b))
    half = (b - a) / 2
    values = _called(call["func"], a + half * (points + 1), *call["args"])
    return half * np.sum(weights * as_array(values), axis=-1), None


def _nested(call: Call, *ranges: tuple[Any, Any]) -> tuple[Value, Value]:
    """The outermost range comes first. Its variable goes last to the integrand."""
    function, args = call["func"], tuple(call["args"])
    options = {name: call[name] for name in ("epsabs", "epsrel")}

    def over(*outer: Value) -> tuple[Value, Value]:
        a, b = (_called(end, *outer) if callable(end) else end for end in ranges[len(outer)])
        is_last = len(outer) + 1 == len(ranges)
        f, more = (function, (*outer[::-1], *args)) if is_last else (inner, outer)
        found: tuple[Value, Value] = quad(integrate.quad, f, a, b, more, **options)
        return found

    def inner(x: Value, *outer: Value) -> Value:
        return over(*outer, x)[0]

    return over()


@stand_in("func", "gfun", "hfun")
def dblquad(call: Call) -> Any:
    return _nested(call, (call["a"], call["b"]), (call["gfun"], call["hfun"]))


@stand_in("func", "gfun", "hfun", "qfun", "rfun")
def tplquad(call: Call) -> Any:
    ranges = ("a", "b"), ("gfun", "hfun"), ("qfun", "rfun")
    return _nested(call, *((call[low], call[high]) for low, high in ranges))
