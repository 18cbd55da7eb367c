"""Handing runs of small steps, whole scalar loops and indexing over to the numba kernels."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from reversediff.primitives.core import FLOAT, Array
from reversediff.primitives.guards import GuardFailed
from reversediff.primitives.layout import Layout
from reversediff.primitives.numpy_loops import NumPyLoop, inner_loop
from reversediff.replay import kernels
from reversediff.replay.opcodes import Opcode
from reversediff.replay.steps import LoopStep, Step, copy_step, loop_call

# A larger step is faster as one NumPy call than as an instruction for each element.
_LARGEST_UNROLLED = 32
_CODES = {np.dtype(kind): code for kind, code in zip("dfq?", "dflb", strict=True)}


def with_kernels(steps: Sequence[Step | LoopStep]) -> list[Callable[[], object]]:
    calls: list[Callable[[], object]] = []
    for encodable, group in itertools.groupby(steps, lambda step: _opcode(step) is not None):
        if encodable:
            calls.append(_ScalarSteps([step for step in group if isinstance(step, Step)]))
        else:
            calls += [_indexing(s) if isinstance(s, Step) else _loop(s) for s in group]
    return calls


def _opcode(step: Step | LoopStep) -> int | None:
    if not isinstance(step, Step) or step.out is None:
        return None
    arrays = (*step.operands, step.out)
    if not all(0 < array.size <= _LARGEST_UNROLLED for array in arrays):
        return None
    codes = "".join(_CODES.get(array.dtype, "?") for array in arrays)
    return Opcode.__members__.get(f"{step.name}_{codes}")


class _ScalarSteps:
    """Steps as columns of scalar instructions. `moving` holds the strides of rows, by their id."""

    def __init__(
        self, steps: Sequence[Step], iterations: int = 1, moving: dict[int, int] | None = None
    ) -> None:
        # The columns hold bare addresses, so the arrays are kept alive here.
        self._steps = steps
        self._iterations = iterations
        opcodes, addresses, strides = [], [], []
        for step in steps:
            arrays = [step.out, *step.operands, step.operands[0], step.operands[0]][:4]
            columns = np.broadcast_arrays(*map(_addresses, arrays))
            addresses.append(np.stack(columns, axis=-1).reshape(-1, 4))
            if step.node is not None and isinstance(step.node.primitive, NumPyLoop):
                addresses[-1][:, 3] = _inner_loop(step.node.primitive).ctypes.data
            opcodes += [_opcode(step)] * len(addresses[-1])
            strides += [[(moving or {}).get(id(x), 0) for x in arrays[:2]]] * len(addresses[-1])
        self._columns = np.array(opcodes, np.int64), np.concatenate(addresses), np.array(strides)

    def __call__(self) -> None:
        if not kernels.run_scalars(*self._columns, self._iterations):
            raise GuardFailed


@cache
def _inner_loop(primitive: NumPyLoop) -> Array:
    return np.array(inner_loop(primitive.ufunc, FLOAT), np.int64)


def _addresses(array: Array | None) -> Array:
    assert array is not None
    return Layout(array.__array_interface__["data"][0], array.shape, array.strides).positions()


def _loop(loop: LoopStep) -> Callable[[], object]:
    moving: dict[int, int] = {}

    def first_row(sequence: Array) -> Array:
        row = sequence[loop.order[0], ...]
        moving[id(row)] = sequence.strides[0] * loop.order.step
        return row

    steps = [
        *(copy_step(buffer, first_row(sequence)) for buffer, sequence in loop.rows_in),
        *loop.body,
        *(copy_step(first_row(stack), buffer) for buffer, stack in loop.rows_out),
    ]
    scalar = [step for step in steps if isinstance(step, Step) and _opcode(step) is not None]
    if steps and len(scalar) == len(steps):
        return _ScalarSteps(scalar, len(loop.order), moving)
    return loop_call(loop, with_kernels(loop.body))


def _indexing(step: Step) -> Callable[[], object]:
    kernel = {"gather": kernels.gather, "scatter_add": kernels.scatter_add}.get(step.name)
    if kernel is None or step.out is None or step.out.dtype != np.float64:
        return step.run
    arrays = (step.out, *step.operands)
    if not all(array.flags.c_contiguous and array.flags.writeable for array in arrays):
        return step.run
    return partial(kernel, *(array.reshape(-1) for array in arrays))
