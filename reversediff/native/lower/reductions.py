"""Lowering sums, extrema and running totals."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import TINY, Block
from reversediff.native.ir.expressions import Buffer, Expr, combined
from reversediff.native.ir.indices import Axis, Index, dot, flatten, unflatten
from reversediff.native.ir.statements import Repeat, Store
from reversediff.native.lower.arrays import Arrays
from reversediff.primitives.core import FLOAT, Primitive
from reversediff.primitives.layout import c_strides
from reversediff.primitives.reductions import (
    cumsum,
    ordered_sum,
    reduce_max,
    reduce_min,
    reduce_sum,
)


def _lower_reduction(combine: str, arrays: Arrays, node: Node) -> None:
    (x,), axes = node.operands, node.params["axes"]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    strides = c_strides(x.shape)

    def recipe(position: Index) -> Expr | None:
        if (at := unflatten(position, node.shape)) is None:
            return None
        start = dot(at, [strides[axis] for axis in kept])
        steps = np.ndindex(*(x.shape[axis] for axis in axes))
        offsets = (sum(k * strides[axis] for k, axis in zip(ks, axes, strict=True)) for ks in steps)
        terms = (arrays.element(x, start.plus(Index(offset))) for offset in offsets)
        return reduce(partial(combined, combine), terms)

    if (count := x.size // node.size) <= TINY:
        arrays.define(node, recipe, count * (1 + arrays.costs.get(x, 0)))
        return
    # A long running sum in single precision would lose digits that NumPy's pairwise one keeps.
    buffer = Buffer(node.size, FLOAT if node.dtype.kind == "f" and combine == "add" else node.dtype)
    arrays.block.fill(buffer, combine, node.shape)

    def stores(at: list[Index]) -> list[Store]:
        position = flatten([at[axis] for axis in kept], node.shape)
        return [Store(buffer, position, arrays.at(x, at).cast(buffer.dtype), combine)]

    arrays.sweep(x.shape, stores)
    if buffer.dtype == node.dtype:
        arrays.adopt(node, buffer)
    else:
        arrays.define(node, lambda position: arrays.pool.load(buffer, position).cast(node.dtype))


def _lower_short_cumsum(arrays: Arrays, node: Node) -> None:
    """One kernel over the other axes, with the running totals in registers."""
    (x,), axis, out = node.operands, node.params["axis"], Buffer(node.size, node.dtype)

    def stores(at: list[Index]) -> list[Store]:
        places = [[*at[:axis], Index(k), *at[axis:]] for k in range(node.shape[axis])]
        totals = accumulate((arrays.at(x, place) for place in places), partial(combined, "add"))
        pairs = zip(places, totals, strict=True)
        return [Store(out, flatten(place, node.shape), total) for place, total in pairs]

    arrays.sweep((*node.shape[:axis], *node.shape[axis + 1 :]), stores)
    arrays.adopt(node, out)


def _lower_cumsum(arrays: Arrays, node: Node) -> None:
    if node.shape[node.params["axis"]] <= TINY:
        _lower_short_cumsum(arrays, node)
        return
    _accumulate(arrays, node.operands[0], node.params["axis"], arrays.new_buffer(node))


def _lower_ordered_sum(arrays: Arrays, node: Node) -> None:
    (x,), (axis,) = node.operands, node.params["axes"]
    if x.shape[axis] <= TINY:
        _lower_reduction("add", arrays, node)
    else:
        arrays.adopt(node, _accumulate(arrays, x, axis))


def _accumulate(arrays: Arrays, x: Node, axis: int, out: Buffer | None = None) -> Buffer:
    """The totals along an axis, added in order. `out` gets each step on the way."""
    source, pool = arrays.buffer_of(x), arrays.pool
    others = (*x.shape[:axis], *x.shape[axis + 1 :])
    totals = Buffer(math.prod(others), x.dtype)
    arrays.block.fill(totals, "add")
    counter, body = Axis(x.shape[axis]), Block(pool, arrays.block.failed)
    step = counter.index

    def stores(at: list[Index]) -> list[Store]:
        here, position = flatten(at, others), flatten([*at[:axis], step, *at[axis:]], x.shape)
        total = combined("add", pool.load(totals, here), pool.load(source, position))
        return [Store(totals, here, total), *([Store(out, position, total)] if out else [])]

    body.sweep(others, stores)
    arrays.block.append(Repeat(counter, body.statements))
    return totals


LOWERINGS: dict[Primitive, Callable[[Arrays, Node], None]] = {
    reduce_sum: partial(_lower_reduction, "add"),
    reduce_max: partial(_lower_reduction, "max"),
    reduce_min: partial(_lower_reduction, "min"),
    ordered_sum: _lower_ordered_sum,
    cumsum: _lower_cumsum,
}
