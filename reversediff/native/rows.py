"""Running a compiled program at many points, on all cores."""

import ctypes
import itertools
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from reversediff.loading import Job
from reversediff.native.executor import Native, as_native_array
from reversediff.native.llvm.jit import MachineCode
from reversediff.native.llvm.module import Status
from reversediff.native.llvm.python_calls import without_gil
from reversediff.native.schedule.arena import Workspace
from reversediff.primitives.core import Array

# In the units of `nests`: a few times what it takes Python to start a thread.
_WORTH_A_THREAD = 1e6

# Calls `core` for each of `count` rows, moving every pointer in the table on by its stride.
# It stops at an exception.
_EACH_ROW = f"""
define i32 @rows(ptr %core, ptr %arena, ptr %table, ptr %strides, i64 %width,
                  ptr %statuses, i64 %count) nounwind {{
entry:
  br label %row
row:
  %i = phi i64 [0, %entry], [%next_i, %moved]
  %status = call i32 %core(ptr %arena, ptr %table, i64 1)
  %status.at = getelementptr i32, ptr %statuses, i64 %i
  store i32 %status, ptr %status.at
  %has_raised = icmp eq i32 %status, {Status.RAISED}
  br i1 %has_raised, label %done, label %move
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
  ret i32 %status
}}
"""


@cache
def _each_row() -> Any:
    parameters = ["ptr", "ptr", "ptr", "ptr", "i64", "ptr", "i64"]
    code = MachineCode(_EACH_ROW + without_gil("rows", parameters))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 7)
    return code.function("rows_without_gil", prototype)


def run_rows(
    program: Native, shared: Sequence[Array], batched: Mapping[int, Array]
) -> tuple[list[Array], Array]:
    """The stacked outputs for each row of the `batched` inputs, and which rows held their path."""
    count = len(batched[0])
    inputs = [as_native_array(batched.get(k, x)) for k, x in enumerate(shared)]
    outputs = [np.empty((count, *s.shape), s.dtype) for s in program.specs[len(inputs) :]]
    strides = np.array([spec.size * spec.dtype.itemsize for spec in program.specs], np.int64)
    strides[[k for k in range(len(inputs)) if k not in batched]] = 0
    statuses = np.empty(count, np.int32)
    each_row, core = _each_row(), program.code.address_of("core")

    def run(first: int, end: int) -> None:
        # Each thread holds the arrays, since it outlasts a caller that is interrupted.
        starts = np.array([x.ctypes.data for x in (*inputs, *outputs)], np.int64)
        space, table = Workspace(program.bytes), starts + first * strides
        pointers = table.ctypes.data, strides.ctypes.data, len(table)
        each_row(core, space.address, *pointers, statuses[first:].ctypes.data, end - first)

    threads = int(max(min(program.threads, count, count * program.cost // _WORTH_A_THREAD), 1))
    own, *others = itertools.pairwise(count * k // threads for k in range(threads + 1))
    jobs = [Job(partial(run, *share)) for share in others]
    run(*own)
    for job in jobs:
        job.result()
    # Given an enum, NumPy would run its Python code and drop any Ctrl-C that struck there.
    return outputs, statuses == int(Status.DONE)
