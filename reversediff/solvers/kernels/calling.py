"""Calling a compiled callback from a kernel.

Kernels are C functions of two addresses, and know all else by addresses too. So one that numba has
cached on disk serves every callback.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from reversediff.native.executor import Native
from reversediff.primitives.core import Array, Outcome, Rule

DECLINED, DONE, RAISED = int(Outcome.DECLINED), int(Outcome.DONE), int(Outcome.RAISED)

# The fields with which every context starts: the callback's code, how many bytes it works in, and
# how many values it closes over.
CALLBACK = [("core", np.int64), ("arena", np.int64), ("captured", np.int64)]

# For the parts of a kernel. Numba optimises each again in its callers, so few are inlined.
_PART = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
part: Callable[[Rule], Rule] = numba.njit(**_PART)
inlined: Callable[[Rule], Rule] = numba.njit(**_PART, forceinline=True)


def kernel(signature: str = "int32(int64, int64)") -> Callable[[Callable[..., Any]], int | None]:
    """Gives the address of the decorated function, or None if numba has been switched off."""

    def decorate(function: Callable[..., Any]) -> int | None:
        if numba.config.DISABLE_JIT:
            return None
        compiled = None
        # The cache may be damaged, or there may be no folder that can be written.
        with suppress(Exception):
            compiled = numba.cfunc(signature, cache=True, error_model="numpy")(function)
        _compiled.append(compiled or numba.cfunc(signature, error_model="numpy")(function))
        address: int = _compiled[-1].address
        return address

    return decorate


_compiled: list[Any] = []


def context_for(
    callback: Native, own: int, outputs: int, kind: np.dtype[Any], **fields: Any
) -> Array:
    """One record, for a callback that has so many arguments from the solver, and outputs."""
    context = np.zeros(1, kind)
    context["core"], context["arena"] = callback.code.address_of("core"), callback.bytes
    context["captured"] = len(callback.specs) - own - outputs
    for name, value in fields.items():
        context[name] = value
    return context


def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], ir.IntType(8).as_pointer())

    return types.voidptr(types.int64), generate


pointer = intrinsic(_pointer)


def caller(result: Any, *parameters: Any) -> Any:
    """`call(address, arguments)`, for the C functions of this type."""

    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            returned, *taken = map(context.get_value_type, (result, *parameters))
            function = builder.inttoptr(args[0], ir.FunctionType(returned, taken).as_pointer())
            values = [builder.extract_value(args[1], k) for k in range(len(taken))]
            return builder.call(function, values)

        return result(types.int64, types.Tuple(parameters)), generate

    return intrinsic(call)


_call_core = caller(types.int32, types.int64, types.int64, types.int64)


@inlined
def words(address: Any, count: Any) -> Any:
    return numba.carray(pointer(address), count, np.int64)


@inlined
def floats(address: Any, shape: Any) -> Any:
    return numba.carray(pointer(address), shape, np.float64)


@inlined
def address_of(array: Any) -> Any:
    return np.int64(array.ctypes.data)


# A frame is the callback's code, its arena, and from here on the table of its arguments.
TABLE = 2


@part
def new_frame(context: Any, own: Any, captured: Any) -> Any:
    """`captured` is the address of the pointers to those values. Two outputs may follow them."""
    length = TABLE + own + context.captured + 2
    frame = np.empty(length + context.arena // 8 + 9, np.int64)
    frame[0], frame[1] = context.core, (address_of(frame) + 8 * length + 63) // 64 * 64
    for k in range(context.captured):
        frame[TABLE + own + k] = words(captured, context.captured)[k]
    return frame


@inlined
def run(frame: Any) -> Any:
    """Call the callback. It declines where it leaves its path."""
    status = _call_core(frame[0], (frame[1], address_of(frame) + 8 * TABLE, np.int64(1)))
    return DONE if status == 0 else RAISED if status < 0 else DECLINED
