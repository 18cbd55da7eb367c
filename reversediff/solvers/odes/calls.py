"""The stand-ins for `solve_ivp` and `odeint`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate, sparse

from reversediff.functions.python.numbers import as_float
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import stop_gradient
from reversediff.solvers.callbacks.callback import Callback
from reversediff.solvers.callbacks.capture import Invocation
from reversediff.solvers.deferred import Steps, reported
from reversediff.solvers.odes.trajectories import DenseOutput, Trajectory
from reversediff.solvers.roots.search import searched
from reversediff.solvers.slopes import Slopes
from reversediff.solvers.stand_ins import Attempt, Call, floats, stand_in, watchers
from reversediff.tracked.array import as_twin
from reversediff.tracked.base import held_value, holds, peek
from reversediff.tracked.plain import mapped
from reversediff.tracked.real import as_python_number

_OF_THE_CALL = {"fun", "t_span", "y0", "method", "t_eval", "dense_output", "events", "vectorized"}
_OF_ODEINT = "ml", "mu", "tcrit", "h0", "hmin", "mxstep", "mxhnil", "mxordn", "mxords"
_ODEINT_TOLERANCE = 1.49012e-8

_BETWEEN = (
    "Without t_eval, the columns between the first and the last lie wherever {solver} has stepped.",
    "Those times move with the parameters, and have no derivative. Pass t_eval or dense_output.",
)


def _held(value: Any) -> Any:
    """A setting as a plain value, to which replays are held."""
    return mapped(lambda x: held_value(as_array(x)), value)


def _one_for_each(size: int, rates: Any) -> Value:
    rates = as_array(rates)
    return rates.reshape(-1) if rates.size == size else np.broadcast_to(rates, (size,))


def _is_finite(states: Any) -> bool:
    return bool(np.isfinite(states).all())


def _require_order(times: Sequence[Value], way: float, *, strictly: slice) -> None:
    """Guard what SciPy has checked: that the start and then the times do not turn back."""
    if contains_traced(times):
        gaps = way * np.diff(stop_gradient(np.concatenate([x.reshape(-1) for x in times])))
        holds(np.all(gaps >= 0) & np.all(gaps[strictly] > 0))


@stand_in("func", "Dfun")
def odeint(call: Call) -> Any:
    y0, times = call["y0"], call["t"] = floats(call["y0"]), floats(call["t"])
    order = 1 if call["tfirst"] else -1
    rates = call.callback(
        "func",
        call.take_args(),
        arrange=lambda t, y: (as_python_number(t), y)[::order],
        finish=lambda found: as_array(found).reshape(-1),
    )
    # The Jacobian only helps the method along, and we have our own.
    call["tfirst"], call["Dfun"] = True, None
    attempt = call.attempt(
        lambda result: (
            result[1]["message"].startswith(("Integration successful", "Nothing was"))
            and _is_finite(result[0])
        ),
        full_output=True,
    )
    states, report = attempt.result
    if not rates.is_recorded:
        rates(peek(times)[0], peek(y0).reshape(-1))
    options = {
        name: _held(call[name]) for name in _OF_ODEINT if call.arguments.get(name) is not None
    }
    rtol, atol = (_ODEINT_TOLERANCE if call[x] is None else call[x] for x in ("rtol", "atol"))
    method = None, _held(rtol), _held(call["hmax"]) or np.inf, options
    _require_order([times], np.copysign(1, peek(times)[-1] - peek(times)[0]), strictly=slice(0))
    trajectory = Trajectory(call, rates.closure, method, times[0], y0, atol)
    states = trajectory.states(times, times[-1], states, is_primal=True)
    return (states, reported(call, attempt, report)) if call["full_output"] else states


class _Event(Callback):
    def __init__(self, function: Any, args: Sequence[Any]) -> None:
        super().__init__(Invocation(function, args, finish=lambda x: as_array(x).reshape(())))
        for name in ("terminal", "direction"):
            for watcher in watchers():
                watcher.attribute_without_input(function, name)
            if (value := getattr(function, name, None)) is not None:
                self.attributes += ((name, _held(value)),)


def _prepare(call: Call) -> tuple[Callback, list[Callback]]:
    """Put callbacks and arrays in the place of the arguments of `solve_ivp`."""
    args = call.arguments.pop("args", None)
    args = () if args is None else tuple(args)
    call["t_span"], call["y0"] = tuple(map(as_float, call["t_span"])), floats(call["y0"])
    if call["t_eval"] is not None:
        call["t_eval"] = floats(call["t_eval"])
        if not call["t_eval"].size:
            call.cannot("t_eval= is empty")
    how: dict[str, Callable[..., Any]] = {"finish": partial(_one_for_each, call["y0"].size)}
    if call.arguments.pop("vectorized", False):
        how["arrange"] = lambda t, y: (t, y[:, None])
    rates = call.callback("fun", args, **how)
    if callable(call["jac"]) or contains_traced(call["jac"]):
        # It only helps the method along, and we have our own. SciPy needs no more than its pattern.
        del call.arguments["jac"]
        rates(np.float64(peek(call["t_span"][0])), peek(call["y0"]))
        slopes = Slopes(rates.closure.function.unguarded, 1)
        if slopes.is_sparse and call["method"] not in ("LSODA", integrate.LSODA):
            rows, columns, shape = slopes.pattern
            call["jac_sparsity"] = sparse.csc_array((np.ones(len(rows)), (rows, columns)), shape)
    if (events := call["events"]) is not None:
        call["events"] = [_Event(x, args) for x in ([events] if callable(events) else events)]
    return rates, call["events"] or []


def _method_of(call: Call) -> tuple[Any, ...]:
    solver = (
        getattr(integrate, call["method"]) if isinstance(call["method"], str) else call["method"]
    )
    options = {k: _held(x) for k, x in call.arguments.items() if k not in _OF_THE_CALL | {"atol"}}
    return solver, options.pop("rtol", 1e-3), options.pop("max_step", np.inf), options


@stand_in("fun", "events", "jac")
def solve_ivp(call: Call) -> Any:
    rates, events = _prepare(call)
    attempt = call.attempt(lambda result: result.success and _is_finite(result.y))
    plain, (t0, end), wanted = attempt.result, map(floats, call["t_span"]), call["t_eval"]
    if not rates.is_recorded:
        rates(peek(t0), peek(call["y0"]))
    way = 1 if peek(end) >= peek(t0) else -1
    _require_order([t0, *([] if wanted is None else [wanted]), end], way, strictly=slice(1, -1))
    atol = 1e-6 if call["atol"] is None else call["atol"]
    trajectory = Trajectory(call, rates.closure, _method_of(call), t0, call["y0"], atol)
    result = type(plain)(
        plain, **reported(call, attempt, {x: plain[x] for x in ("nfev", "njev", "nlu")})
    )
    if events:
        end, states = _with_events(call, attempt, trajectory, result, end)
    else:
        times, known = (end.reshape(1), plain.y.T[-1:]) if wanted is None else (wanted, plain.y.T)
        states = trajectory.states(times, end, known, is_primal=True)
    if wanted is None:
        result.t = _steps(call, attempt, plain.t, np.stack([t0, end]))
        result.y = _steps(call, attempt, plain.y, np.stack([trajectory.y0, states[-1]], axis=1))
    elif count := len(plain.t):
        result.t, result.y = wanted[:count].copy(), states.T
    if plain.sol is not None:
        result.sol = DenseOutput(plain.sol, trajectory, end)
    return result


def _steps(call: Call, attempt: Attempt, example: Value, ends: Value) -> Steps:
    def whole() -> Value:
        between = call.unfounded(example[..., 1:-1], attempt.operands, _BETWEEN)
        joined = np.concatenate([ends[..., :1], between, ends[..., 1:]], axis=-1)
        return as_twin(ends, joined)

    return Steps(example, ends, example.ndim - 1, whole)


def _with_outputs(result: Any) -> Any:
    return result.t_events, result.y_events, np.transpose(result.y), result.message


def _with_last(result: Any) -> Any:
    return result.t_events, result.y_events, result.y.T[-1:], result.message


def _with_events(
    call: Call, attempt: Attempt, trajectory: Trajectory, result: Any, end: Value
) -> tuple[Value, Value]:
    """Fill in the events. This gives the time at which the solve ended, and the states for `y`."""
    wanted, plain = call["t_eval"], attempt.result
    times, states, rows, _ = searched(
        call, attempt, _with_last if wanted is None else _with_outputs
    )
    for k, event in enumerate(call["events"]):
        if len(plain.t_events[k]):
            times[k] = trajectory.when(event.closure, times[k])
            states[k] = trajectory.around(times[k], states[k])
    result.t_events, result.y_events = times, states
    if plain.status == 1:
        # The event that ended it is the latest.
        lasts = np.stack([x[-1] for x in times if len(x)])
        end = lasts[np.argmax(stop_gradient(abs(lasts - trajectory.t0)))]
    if not len(rows):
        return end, rows
    return end, trajectory.around(end.reshape(1) if wanted is None else wanted[: len(rows)], rows)
