"""The Dormand-Prince pair of orders 5 and 4, which takes the steps that SciPy's "RK45" would."""

import ctypes
from typing import Any

import numba
import numpy as np
from scipy.integrate import RK45

from reversediff.native.executor import Native
from reversediff.primitives.core import Array
from reversediff.solvers.kernels.calling import (
    CALLBACK,
    DECLINED,
    DONE,
    TABLE,
    address_of,
    caller,
    context_for,
    floats,
    inlined,
    kernel,
    new_frame,
    part,
    pointer,
    run,
    words,
)

# All that a solve consists of. Arrays are given by their addresses.
RUN = np.dtype(
    CALLBACK
    + [(name, np.float64) for name in ("rtol", "max_step", "longest_share", "t", "step", "end")]
    + [
        (name, np.int64)
        for name in ("leg", "operands", "size", "coupled", "y", "atol", "may_be_stiff")
    ]
    # The times at which the state is wanted, and where it goes.
    + [(name, np.int64) for name in ("times", "outputs", "count", "delivered")]
    # How many steps to take, and where to keep the last one's polynomial, or else each one's.
    + [(name, np.int64) for name in ("budget", "taken", "has_crossed", "keeps", "knots", "curve")]
    # The steps of an earlier run, whose state is the first thing that the callback closes over.
    + [(name, np.int64) for name in ("track_knots", "track_curve", "track_steps", "track_size")]
)

# A step's polynomial, in the share of the step that has passed, has this many coefficients.
TERMS = 5

_STAGES = np.zeros((7, 7))
_STAGES[:6, :5], _STAGES[6, :6] = RK45.A, RK45.B
_NODES, _ERRORS, _DENSE = np.append(RK45.C, 1), np.array(RK45.E), np.array(RK45.P.T, order="C")

# The rows of the working array, after one of rates for each stage.
_NEW, _SUM, _ROWS = 7, 8, 9

# Hairer's test: so many steps at the edge of stability mean stiffness, if many more are to come.
_EDGE, _STIFF_STEPS, _STEPS_TO_COME = 3.25, 15, 300


@inlined
def _combine(out: Any, base: Any, share: Any, h: Any, weights: Any, count: Any, work: Any) -> None:
    """`out = share * base + h * weights @ work`, in passes that vectorise."""
    for i in range(len(out)):
        out[i] = share * base[i] + h * weights[0] * work[0, i]
    for stage in range(1, count):
        weight = h * weights[stage]
        if weight:
            for i in range(len(out)):
                out[i] += weight * work[stage, i]


@part
def _interpolate(out: Any, terms: Any, x: Any) -> None:
    for i in range(len(out)):
        high = terms[2, i] + x * (terms[3, i] + x * terms[4, i])
        out[i] = terms[0, i] + x * (terms[1, i] + x * high)


@part
def _follow_track(state: Any, t: Any, out: Any) -> None:
    knots, low, high = floats(state.track_knots, state.track_steps + 1), 0, state.track_steps
    while high - low > 1:
        middle = (low + high) // 2
        is_past = (t - knots[middle]) * (knots[-1] - knots[0]) >= 0
        low, high = (middle, high) if is_past else (low, middle)
    terms = floats(state.track_curve, (state.track_steps, TERMS, state.track_size))[low]
    _interpolate(out, terms, (t - knots[low]) / (knots[high] - knots[low]))


@inlined
def _rates(state: Any, frame: Any, scalars: Any, t: Any, y: Any, out: Any) -> Any:
    """`scalars` holds the time and the pattern, and then the state on the track."""
    if state.track_steps:
        _follow_track(state, t, scalars[2:])
    scalars[0] = t
    frame[TABLE + 1], frame[TABLE + 2 + state.captured] = address_of(y), address_of(out)
    return run(frame)


@part
def _norm(state: Any, x: Any, y: Any, other: Any) -> Any:
    atol, total = floats(state.atol, state.size), 0.0
    for i in range(state.size):
        total += (x[i] / (atol[i] + state.rtol * max(abs(y[i]), abs(other[i])))) ** 2
    return np.sqrt(total / state.size)


@part
def _first_step(state: Any, frame: Any, scalars: Any, y: Any, work: Any) -> Any:
    """By the rule of Hairer, Nørsett and Wanner."""
    span, size, speed = state.end - state.t, _norm(state, y, y, y), _norm(state, work[0], y, y)
    trial = min(1e-6 if min(size, speed) < 1e-5 else 0.01 * size / speed, abs(span))
    _combine(work[_NEW], y, 1.0, np.copysign(trial, span), _NODES[-1:], 1, work)
    outcome = _rates(state, frame, scalars, state.t + np.copysign(trial, span), work[_NEW], work[1])
    for i in range(state.size):
        work[1, i] -= work[0, i]
    fastest = max(speed, _norm(state, work[1], y, y) / trial)
    guess = max(1e-6, trial * 1e-3) if fastest <= 1e-15 else (0.01 / fastest) ** 0.2
    state.step = min(100 * trial, guess, abs(span))
    return outcome


@part
def _try_step(state: Any, frame: Any, scalars: Any, y: Any, work: Any, h: Any) -> Any:
    """Fill in the stages. The state at the last but one is left in `_SUM`."""
    for stage in range(1, len(_NODES)):
        point = work[_NEW] if stage == len(_NODES) - 1 else work[_SUM, : state.coupled]
        _combine(point, y, 1.0, h, _STAGES[stage], stage, work)
        outcome = _rates(state, frame, scalars, state.t + _NODES[stage] * h, point, work[stage])
        if outcome != DONE:
            return outcome
    return DONE


@part
def _is_at_edge(work: Any, h: Any, size: Any) -> Any:
    change, distance = 0.0, 0.0
    for i in range(size):
        change += (work[6, i] - work[5, i]) ** 2
        distance += (work[_NEW, i] - work[_SUM, i]) ** 2
    return h * h * change > _EDGE**2 * distance


@part
def _keep(state: Any, y: Any, work: Any, end: Any) -> Any:
    """Store a step's polynomial, and give it."""
    place = state.taken if state.keeps else 0
    knots = floats(state.knots, place + 2)
    knots[place], knots[place + 1] = state.t, end
    terms = floats(state.curve, (place + 1, TERMS, state.size))[place]
    for i in range(state.size):
        terms[0, i] = y[i]
    for power in range(1, TERMS):
        _combine(terms[power], y, 0.0, end - state.t, _DENSE[power - 1], len(_NODES), work)
    return terms


@part
def _advance(state: Any, own_frame: Any, own_scalars: Any, own_work: Any) -> Any:
    """Go to the end, use up the budget, or stop after a step in which the pattern has changed."""
    # Views of memory that numba does not own are made without counting references.
    frame, work = (
        words(address_of(own_frame), len(own_frame)),
        floats(address_of(own_work), own_work.shape),
    )
    scalars = floats(address_of(own_scalars), len(own_scalars))
    y, times = floats(state.y, state.size), floats(state.times, state.count)
    outputs, way = floats(state.outputs, (state.count, state.size)), np.sign(state.end - state.t)
    frame[TABLE], frame[TABLE + 3 + state.captured] = address_of(scalars), address_of(scalars) + 8
    if state.track_steps:
        frame[TABLE + 2] = address_of(scalars) + 16
    state.taken, state.has_crossed, scalars[1] = 0, False, 0.0
    outcome = _rates(state, frame, scalars, state.t, y, work[0])
    pattern, stiff_steps, may_grow = scalars[1], 0, True
    if outcome == DONE and not state.step:
        outcome = _first_step(state, frame, scalars, y, work)
    while outcome == DONE and state.t != state.end and state.taken < state.budget:
        least = 10 * abs(np.nextafter(state.t, way * np.inf) - state.t)
        state.step = max(min(state.step, state.max_step), least) if may_grow else state.step
        if not state.step >= least:
            return DECLINED
        end = state.end if state.step > abs(state.end - state.t) else state.t + way * state.step
        h = end - state.t
        outcome = _try_step(state, frame, scalars, y, work, h)
        if outcome != DONE:
            return outcome
        is_stiff = state.may_be_stiff and _is_at_edge(work, h, state.coupled)
        _combine(work[_SUM], y, 0.0, h, _ERRORS, len(_NODES), work)
        error = _norm(state, work[_SUM], y, work[_NEW])
        if not np.isfinite(error):
            return DECLINED
        factor = min(max(0.9 * error**-0.2, 0.2), 10.0 if may_grow else 1.0)
        # A step that was cut short at the end says nothing against the longer one.
        state.step = max(abs(h) * factor, state.step * (end == state.end and error < 1))
        may_grow = error < 1
        if not may_grow:
            continue
        stiff_steps += is_stiff
        if stiff_steps > _STIFF_STEPS and abs(state.end - end) > _STEPS_TO_COME * abs(h):
            return DECLINED
        state.has_crossed = scalars[1] != pattern
        is_due = state.delivered < state.count and way * (times[state.delivered] - end) <= 0
        if state.keeps or state.has_crossed or is_due:
            terms = _keep(state, y, work, end)
            while state.delivered < state.count and not state.has_crossed:
                x = (times[state.delivered] - state.t) / h
                if x > 1:
                    break
                _interpolate(outputs[state.delivered], terms, max(x, 0.0))
                state.delivered += 1
        for i in range(state.size):
            y[i], work[0, i] = work[_NEW, i], work[6, i]
        state.t, state.taken = end, state.taken + 1
        if state.has_crossed:
            break
    return outcome


@kernel("int32(int64)")
def _leg(address: Any) -> Any:
    state = numba.carray(pointer(address), 1, RUN)[0]
    frame, scalars = new_frame(state, 2, state.operands), np.empty(2 + state.track_size)
    return _advance(state, frame, scalars, np.empty((_ROWS, state.size)))


_call_leg = caller(numba.int32, numba.int64)
_from_python = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_int64)(_leg) if _leg else None


@part
def _solve(states: Any, table: Any, memory: Any) -> Any:
    state = states[0]
    state.t, state.end = floats(table[0], 1)[0], floats(table[1], 1)[0]
    state.times, state.atol, state.operands = table[2], table[4], address_of(table) + 40
    state.max_step = min(state.max_step, state.longest_share * abs(state.end - state.t))
    state.outputs, state.knots = table[-1], address_of(memory)
    state.y, state.curve = state.knots + 16, state.knots + 16 + 8 * state.size
    for i in range(state.size):
        memory[2 + i] = floats(table[3], state.size)[i]
    outcome = DECLINED if state.t == state.end else _call_leg(state.leg, (address_of(states),))
    is_whole = state.t == state.end and state.delivered == state.count and not state.has_crossed
    return outcome if outcome != DONE or is_whole else DECLINED


@kernel()
def routine(address: Any, operands: Any) -> Any:
    """A whole solve, as `Flow` takes its operands. It declines at a crossing."""
    states = numba.carray(pointer(address), 1, RUN).copy()
    memory = np.empty(2 + (1 + TERMS) * states[0].size)
    return _solve(states, words(operands, states[0].captured + 6), memory)


def new_run(callback: Native, outputs: int, **fields: Any) -> Array:
    """The callback gives the rates, and perhaps a pattern."""
    return context_for(callback, 2, outputs, RUN, leg=_leg or 0, **fields)


def advance(address: int) -> bool:
    """Take some steps of a run, and say whether that has gone well."""
    return _from_python is not None and bool(_from_python(address) == DONE)
