"""SciPy's own bracketing methods, through the C interface that it offers to Cython."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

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
    kernel,
    new_frame,
    part,
    pointer,
    run,
    words,
)

_CONTEXT = np.dtype(
    CALLBACK + [(name, np.int64) for name in ("method", "function", "maxiter", "results")]
)
_STATE = np.dtype(
    [("frame", np.int64), ("outcome", np.int64), ("x", np.float64), ("value", np.float64)]
    # The rest is SciPy's report.
    + [(name, np.int32) for name in ("calls", "iterations", "error")]
    + [("root", np.float64)],
    align=True,
)
_X, _VALUE, _REPORT = (_STATE.fields[name][1] for name in ("x", "value", "calls"))  # type: ignore[index]
_LEAST_RTOL = 4 * np.finfo(float).eps

_WORD, _FLOAT = types.int64, types.float64
_call_method = caller(_FLOAT, _WORD, _FLOAT, _FLOAT, _WORD, _FLOAT, _FLOAT, types.int32, _WORD)


@kernel("float64(float64, int64)")
def _function(x: Any, address: Any) -> Any:
    """A zero ends the search at once."""
    state = numba.carray(pointer(address), 1, _STATE)[0]
    state.x = x
    if state.outcome == DONE:
        state.outcome = run(words(state.frame, TABLE))
    if state.outcome == DONE and np.isnan(state.value):
        state.outcome = DECLINED
    return state.value if state.outcome == DONE else 0.0


@part
def _search(context: Any, table: Any, frame: Any, states: Any) -> Any:
    a, b = floats(table[0], 1)[0], floats(table[1], 1)[0]
    xtol, rtol = floats(table[2], 1)[0], floats(table[3], 1)[0]
    if not (xtol > 0 and rtol >= _LEAST_RTOL):
        return DECLINED
    state, at = states[0], address_of(states)
    state.frame, state.outcome = address_of(frame), DONE
    frame[TABLE], frame[TABLE + 1 + context.captured] = at + _X, at + _VALUE
    arguments = context.function, a, b, at, xtol, rtol, np.int32(context.maxiter), at + _REPORT
    root = _call_method(context.method, arguments)
    if state.outcome != DONE or state.error:
        return DECLINED if state.outcome == DONE else state.outcome
    for address in table[4 + context.captured : -2]:
        floats(address, 1)[0] = root
    words(table[-2], 1)[0], words(table[-1], 1)[0] = state.iterations, state.calls
    return DONE


@kernel()
def _routine(address: Any, operands: Any) -> Any:
    """The results are the root, once or twice, and the counts of iterations and of calls."""
    context = numba.carray(pointer(address), 1, _CONTEXT)[0]
    table = words(operands, 4 + context.captured + context.results)
    return _search(context, table, new_frame(context, 1, operands + 32), np.zeros(1, _STATE))


def routine_for(
    callback: Native, method: str, maxiter: int, results: int
) -> tuple[int, Array] | None:
    if _routine is None:
        return None
    address = get_cython_function_address("scipy.optimize.cython_optimize._zeros", method)
    fields = {"method": address, "function": _function, "maxiter": maxiter, "results": results}
    return _routine, context_for(callback, 1, 1, _CONTEXT, **fields)
