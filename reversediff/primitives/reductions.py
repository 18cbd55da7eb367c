"""Primitives that combine the elements along axes."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from reversediff.primitives.core import (
    FLOAT,
    INDEX,
    Array,
    DType,
    Primitive,
    Rule,
    Shape,
    Spec,
    Value,
)

# NumPy reduces a short last axis element by element, far slower than BLAS or `einsum` would.
_SHORT_AXIS = 32

# The longest vector of ones that is kept for such sums.
_MOST_ONES = 2**17

# A running sum of this many float32 terms can be wrong in its fifth digit.
MOST_SINGLE_TERMS = 1024

_PLAIN = (np.generic, np.ndarray)


class Reduction(Primitive):
    """Folds the sorted `axes` away with `ufunc`, keeping the dtype.

    Attributes:
        may_regroup: Whether an executor may fold parts first, and then their results.
    """

    def __init__(
        self,
        name: str,
        ufunc: np.ufunc,
        evaluate: Rule | None = None,
        *,
        may_regroup: bool = True,
        **options: Any,
    ) -> None:
        def infer(x: Spec, *, axes: Shape) -> Spec:
            return Spec(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)

        def reduce(x: Value, *, axes: Shape, out: Value = None) -> Value:
            return ufunc.reduce(x, axes, x.dtype, out)

        def batch(operands: Sequence[Value], batched: Sequence[bool], *, axes: Shape) -> Value:
            return self(operands[0], axes=tuple(axis + 1 for axis in axes))

        super().__init__(name, evaluate or reduce, infer, **options)
        self.ufunc = ufunc
        self.may_regroup = may_regroup
        self.batch = batch


@lru_cache(maxsize=16)
def _ones(length: int) -> Value:
    return np.ones(length)


def _has_short_rows(x: Array, axes: Shape) -> bool:
    return x.size > 1024 and len(axes) < x.ndim and x.shape[-1] <= _SHORT_AXIS and x.dtype == float


def summing(x: Array, axes: Shape, out: Array) -> Callable[[], Value]:
    """The quickest call that puts the sums of `x` in `out`."""
    if not _has_short_rows(x, axes):
        return partial(np.add.reduce, x, axes, x.dtype, out)
    before, after = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    is_block = axes[-1] - axes[0] + 1 == len(axes) and x.size <= _MOST_ONES * before * after
    if is_block and x.flags.c_contiguous and out.flags.c_contiguous:
        blocks = x.reshape(before, -1, after)
        ones = _ones(blocks.shape[1])
        if after == 1:
            return partial(np.matmul, blocks[..., 0], ones, out=out.reshape(before))
        return partial(np.matmul, ones, blocks, out=out.reshape(before, after))
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return partial(np.einsum, x, list(range(x.ndim)), kept, out=out)


def _sum(x: Value, *, axes: Shape, out: Value = None) -> Value:
    if not _has_short_rows(x, axes):
        return np.add.reduce(x, axes, x.dtype, out)
    if out is None:
        out = np.empty([n for axis, n in enumerate(x.shape) if axis not in axes])
    summing(x, axes, out)()
    return out


def is_summed_in_order(x: Array, axis: int) -> bool:
    """NumPy adds in pairs only along the axis that is innermost in memory."""
    return x.flags.c_contiguous and math.prod(x.shape[axis + 1 :]) > 1


def _ordered_sum(x: Value, *, axes: Shape) -> Value:
    (axis,) = axes
    if is_summed_in_order(x, axis):
        return np.add.reduce(x, axis, x.dtype)
    return np.add.accumulate(x, axis, x.dtype).take(-1, axis)


def _exact_sum(x: Value, *, axes: Shape) -> Value:
    (axis,) = axes
    rows = np.moveaxis(x, axis, -1)
    totals = list(map(math.fsum, rows.reshape(-1, rows.shape[-1]).tolist()))
    return np.reshape(totals, rows.shape[:-1])[()]


reduce_sum = Reduction("sum", np.add, _sum)
# Along one axis, which is not empty: term after term as a loop adds, and as `math.fsum` does.
ordered_sum = Reduction("ordered_sum", np.add, _ordered_sum, may_regroup=False)
exact_sum = Reduction(
    "exact_sum", np.add, _exact_sum, may_regroup=False, raises=(OverflowError, ValueError)
)
reduce_max = Reduction("max", np.maximum)
reduce_min = Reduction("min", np.minimum)


def keep_axes(reduced: Value, shape: Shape, axes: Shape) -> Value:
    """Give the result of a reduction the length-one axes that `keepdims` would."""
    return reduced.reshape(tuple(1 if axis in axes else n for axis, n in enumerate(shape)))


def stretched(value: Value, shape: Shape) -> Value:
    """`np.broadcast_to`, several times quicker for a single plain number."""
    if shape and isinstance(value, _PLAIN) and value.size == 1:
        return np.ndarray(shape, value.dtype, value.tobytes(), 0, (0,) * len(shape))
    return np.broadcast_to(value, shape)


def is_long_for(dtype: DType, terms: int) -> bool:
    """Whether so many terms of a derivative must be added up in double precision."""
    return terms > MOST_SINGLE_TERMS and dtype.kind == "f" and dtype.itemsize < FLOAT.itemsize


def careful_sum(value: Value, axes: Shape) -> Value:
    """A sum that keeps its digits. Along most axes, NumPy's is a plain running one."""
    if value.dtype is not FLOAT and is_long_for(
        value.dtype, math.prod(value.shape[k] for k in axes)
    ):
        return reduce_sum(value.astype(FLOAT), axes=axes).astype(value.dtype)
    return reduce_sum(value, axes=axes)


def sum_to(value: Value, shape: Shape) -> Value:
    """Undo the broadcasting of `shape` to the shape of `value`."""
    if value.shape == shape:
        return value
    if not shape:
        return careful_sum(value, tuple(range(value.ndim)))
    padded = (-1,) * (value.ndim - len(shape)) + shape
    axes = tuple(axis for axis, n in enumerate(value.shape) if n != padded[axis])
    total = careful_sum(value, axes)
    return total if total.shape == shape else total.reshape(shape)


@reduce_sum.define_jvp
@ordered_sum.define_jvp
@exact_sum.define_jvp
def _sum_jvp(tangents: Sequence[Value], *_: Any, axes: Shape) -> Value:
    return careful_sum(tangents[0], axes)


@reduce_sum.define_vjp
@ordered_sum.define_vjp
@exact_sum.define_vjp
def _sum_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, axes: Shape
) -> tuple[Value]:
    shape = operands[0].shape
    return (stretched(keep_axes(adjoint, shape, axes) if out.shape else adjoint, shape),)


@reduce_max.define_vjp
@reduce_min.define_vjp
def _extremum_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, axes: Shape
) -> tuple[Value]:
    """Ties share the adjoint evenly."""
    (x,) = operands
    # A NaN is what the reduction returns, yet it equals nothing.
    winners = (x == keep_axes(out, x.shape, axes)) | np.isnan(x)
    share = adjoint / reduce_sum(winners.astype(x.dtype), axes=axes)
    return (np.where(winners, keep_axes(share, x.shape, axes), 0),)


def _along_next_axis(primitive: Primitive) -> Primitive:
    def batch(operands: Sequence[Value], batched: Sequence[bool], *, axis: int) -> Value:
        return primitive(operands[0], axis=axis + 1)

    primitive.define_batch(batch)
    return primitive


class Accumulation(Primitive):
    """The running results of `ufunc` along `axis`, taken in order."""

    def __init__(self, name: str, ufunc: np.ufunc) -> None:
        def accumulate(x: Value, *, axis: int) -> Value:
            return ufunc.accumulate(x, axis, x.dtype)

        super().__init__(name, accumulate, lambda x, *, axis: x)
        self.ufunc = ufunc
        _along_next_axis(self)


cumsum = Accumulation("cumsum", np.add)


@cumsum.define_transpose
def _cumsum_transpose(adjoint: Value, *_: Any, axis: int) -> tuple[Value]:
    """Each element feeds every later total, so its adjoint is a sum from the far end."""
    if is_long_for(adjoint.dtype, adjoint.shape[axis]):
        adjoint = adjoint.astype(FLOAT)
    return (np.flip(cumsum(np.flip(adjoint, axis), axis=axis), axis),)


def _argsort(x: Value, *, axis: int) -> Value:
    return np.argsort(x, axis, kind="stable")


argsort = _along_next_axis(Primitive("argsort", _argsort, lambda x, *, axis: Spec(x.shape, INDEX)))
