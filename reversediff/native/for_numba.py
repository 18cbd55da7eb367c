"""Compiled gradients as a function that `numba.njit` code can call."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from reversediff.errors import PathChangedError
from reversediff.native.executor import Native

# Numba copies addresses into its callers and never frees their code, so these must stay too.
_in_use: list[Native] = []


def _call_core(typing_context: Any, core: Any, arena: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, pointer = ir.IntType(64), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.IntType(32), [pointer, pointer, word])
        pointers = [builder.inttoptr(address, pointer) for address in args[1:]]
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [*pointers, word(1)])

    return numba.int32(numba.int64, numba.int64, numba.int64), generate


call_core = intrinsic(_call_core)


def as_numba_function(paths: Sequence[Native]) -> Any:
    """`native(x, out)`, which gives the value and fills `out` by the first path that holds."""
    _in_use.extend(paths)
    cores = tuple(path.code.address_of("core") for path in paths)
    shape, dtype = paths[0].specs[0]
    size, number, value_type = paths[0].specs[0].size, dtype.type, paths[0].specs[1].dtype.type
    wrong_shape = f"expected x and out of shape {shape}"
    # One allocation holds the table of arguments, the value, x, the gradient and the arena.
    length = size * dtype.itemsize
    start, middle, end = 32, 32 + length, 32 + 2 * length
    total = end + 64 + max(path.bytes for path in paths)

    def native(x: Any, out: Any) -> Any:
        if x.shape != shape or out.shape != shape:
            raise ValueError(wrong_shape)
        memory = np.empty(total, np.uint8)
        base = np.int64(memory.ctypes.data)
        table = memory[:24].view(np.int64)
        table[0], table[1], table[2] = base + start, base + 24, base + middle
        point, gradient = memory[start:middle].view(number), memory[middle:end].view(number)
        for k, entry in enumerate(x.flat):
            point[k] = entry
        for core in cores:
            if call_core(core, (base + end + 63) // 64 * 64, base) == 0:
                for k in range(size):
                    out.flat[k] = gradient[k]
                return memory[24:32].view(value_type)[0]
        raise PathChangedError(
            "x takes a path that was not recorded. Call the tape at such a point from Python, "
            "then take its .native again."
        )

    return numba.njit(nogil=True)(native)
