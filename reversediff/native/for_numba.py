"""Compiled gradients as a function that `numba.njit` code can call."""

import ctypes
import uuid
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from reversediff.errors import PathChangedError, ReverseDiffError
from reversediff.native.executor import Native
from reversediff.native.llvm.module import Status

_CORE = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class _Paths:
    """Programs to try in turn. They pickle as a name that only this process and its forks know."""

    def __init__(self, programs: Sequence[Native]) -> None:
        self._programs = programs
        self._name = uuid.uuid4().hex
        _in_use[self._name] = self

    def __reduce__(self) -> Any:
        return _paths_named, (self._name,)

    def run(self, arena: Any, table: Any) -> bool:
        """Whether any program held its path."""
        cores = (program.code.function("core", _CORE) for program in self._programs)
        return any(core(int(arena), int(table), 1) == Status.DONE for core in cores)

    def generate_run(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """`run`, as part of a function that numba is compiling."""
        word, pointer = ir.IntType(64), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.IntType(32), [pointer, pointer, word])
        arguments = [*(builder.inttoptr(address, pointer) for address in args), word(1)]
        done = builder.append_basic_block()
        with builder.goto_block(done):
            has_held = builder.phi(ir.IntType(1))
        for program in self._programs:
            # Numba keeps no function on disk that holds an address made in this way.
            core = context.add_dynamic_addr(builder, program.code.address_of("core"), "a tape")
            status = builder.call(builder.bitcast(core, kind.as_pointer()), arguments)
            with builder.if_then(
                builder.icmp_signed("==", status, status.type(Status.RAISED.value))
            ):
                _return_pending_error(context, builder)
            has_held.add_incoming(has_held.type(1), builder.block)
            is_done = builder.icmp_signed("==", status, status.type(Status.DONE.value))
            builder.cbranch(is_done, done, following := builder.append_basic_block())
            builder.position_at_end(following)
        has_held.add_incoming(has_held.type(0), builder.block)
        builder.branch(done)
        builder.position_at_end(done)
        return has_held


def _return_pending_error(context: Any, builder: Any) -> None:
    """Pass on what a callback raised. On numba's own threads Python has forgotten it by now."""
    python = context.get_python_api(builder)
    state = python.gil_ensure()
    error = python.err_occurred()
    python.gil_release(state)
    with builder.if_then(builder.icmp_unsigned("!=", error, error.type(None))):
        context.call_conv.return_exc(builder)
    context.call_conv.return_user_exc(builder, ReverseDiffError, ("a primitive raised an error",))


# Numba copies addresses into its callers and never frees their code, so these must stay too.
_in_use: dict[str, _Paths] = {}


def _paths_named(name: str) -> _Paths:
    if name not in _in_use:
        raise ReverseDiffError(
            "A tape's .native is machine code, which cannot leave its process. "
            "Send the tape instead, and take its .native there."
        )
    return _in_use[name]


_UNFIT_OUT = "expected out to be a writeable array of floats"


def _check_out(out: Any) -> None:
    if not (out.flags.writeable and out.dtype.kind == "f"):
        raise TypeError(_UNFIT_OUT)


@overload(_check_out)
def _check_type_of_out(out):  # type: ignore[no-untyped-def]
    if not (out.mutable and isinstance(out.dtype, numba.types.Float)):
        raise numba.TypingError(_UNFIT_OUT)
    return lambda out: None


def as_numba_function(programs: Sequence[Native]) -> Any:
    """`native(x, out)`, which gives the value and fills `out` by the first path that holds."""
    paths = _Paths(programs)

    def typed_run(typing_context: Any, arena: Any, table: Any) -> Any:
        return numba.boolean(numba.int64, numba.int64), paths.generate_run

    run = paths.run if numba.config.DISABLE_JIT else intrinsic(typed_run)
    (shape, dtype), size = programs[0].specs[0], programs[0].specs[0].size
    number, value_type = dtype.type, programs[0].specs[1].dtype.type
    wrong_shape = f"expected x and out of shape {shape}"
    # One allocation holds the table of arguments, the value, x, the gradient and the arena.
    length = size * dtype.itemsize
    start, middle, end = 32, 32 + length, 32 + 2 * length
    total = end + 64 + max(program.bytes for program in programs)

    def native(x: Any, out: Any) -> Any:
        _check_out(out)
        if x.shape != shape or out.shape != shape:
            raise ValueError(wrong_shape)
        memory = np.empty(total, np.uint8)
        base = np.int64(memory.ctypes.data)
        table = memory[:24].view(np.int64)
        table[0], table[1], table[2] = base + start, base + 24, base + middle
        point, gradient = memory[start:middle].view(number), memory[middle:end].view(number)
        for k, entry in enumerate(x.flat):
            point[k] = entry
        if not run((base + end + 63) // 64 * 64, base):
            raise PathChangedError(
                "x takes a path that was not recorded. Call the tape at such a point from Python, "
                "then take its .native again. At an exact tie, only the tape itself can answer."
            )
        for k in range(size):
            out.flat[k] = gradient[k]
        return memory[24:32].view(value_type)[0]

    return numba.njit(nogil=True)(native)
