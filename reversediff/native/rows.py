"""Running a compiled program at many points, on all cores."""

import ctypes
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from reversediff.native.executor import Native, as_native_array
from reversediff.native.llvm.jit import MachineCode
from reversediff.native.schedule.arena import Workspace
from reversediff.primitives.core import Array

# In the units of `nests`: a few times what it takes Python to start a thread.
_WORTH_A_THREAD = 1e6

# Calls `core` for each of `count` rows, moving every pointer in the table on by its stride.
_EACH_ROW = """
define void @rows(ptr %core, ptr %arena, ptr %table, ptr %strides, i64 %width,
                  ptr %statuses, i64 %count) nounwind {
entry:
  br label %row
row:
  %i = phi i64 [0, %entry], [%next_i, %moved]
  %status = call i32 %core(ptr %arena, ptr %table, i64 1)
  %status.at = getelementptr i32, ptr %statuses, i64 %i
  store i32 %status, ptr %status.at
  br label %move
move:
  %k = phi i64 [0, %row], [%next_k, %move]
  %pointer.at = getelementptr i64, ptr %table, i64 %k
  %stride.at = getelementptr i64, ptr %strides, i64 %k
  %pointer = load i64, ptr %pointer.at
  %stride = load i64, ptr %stride.at
  %further = add i64 %pointer, %stride
  store i64 %further, ptr %pointer.at
  %next_k = add i64 %k, 1
  %has_pointers = icmp slt i64 %next_k, %width
  br i1 %has_pointers, label %move, label %moved
moved:
  %next_i = add i64 %i, 1
  %has_rows = icmp slt i64 %next_i, %count
  br i1 %has_rows, label %row, label %done
done:
  ret void
}
"""


@cache
def _each_row() -> tuple[Any, MachineCode]:
    code = MachineCode(_EACH_ROW)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(code.address_of("rows")), code


def run_rows(
    program: Native, batched: Sequence[Array], shared: Sequence[Array]
) -> tuple[list[Array], Array]:
    """The stacked outputs for each row of the `batched` inputs, and which rows held their path."""
    count = len(batched[0])
    inputs = [as_native_array(x) for x in (*batched, *shared)]
    outputs = [np.empty((count, *s.shape), s.dtype) for s in program.specs[len(inputs) :]]
    starts = np.array([x.ctypes.data for x in (*inputs, *outputs)], np.int64)
    strides = np.array([spec.size * spec.dtype.itemsize for spec in program.specs], np.int64)
    strides[len(batched) : len(inputs)] = 0
    statuses = np.empty(count, np.int32)
    each_row, core = _each_row()[0], program.code.address_of("core")

    def run(first: int, end: int) -> None:
        space, table = Workspace(program.bytes), starts + first * strides
        pointers = table.ctypes.data, strides.ctypes.data, len(table)
        each_row(core, space.address, *pointers, statuses[first:].ctypes.data, end - first)

    threads = int(max(min(program.threads, count, count * program.cost // _WORTH_A_THREAD), 1))
    own, *others = itertools.pairwise(count * k // threads for k in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        pending = [pool.submit(run, *share) for share in others]
        run(*own)
    for future in pending:
        future.result()
    return outputs, statuses == 0
