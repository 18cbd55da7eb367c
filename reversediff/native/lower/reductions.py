"""Lowering sums, products, extrema and running totals."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import accumulate, pairwise
from operator import add

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import SHORT_AXIS, TINY
from reversediff.native.ir.expressions import Buffer, Expr, combined
from reversediff.native.ir.indices import Axis, Index, dot, flatten, unflatten
from reversediff.native.ir.statements import Address, Kernel, Repeat, Store
from reversediff.native.lower.arrays import Arrays
from reversediff.native.lower.numpy_loops import call_loop
from reversediff.primitives.core import FLOAT, Primitive
from reversediff.primitives.layout import c_strides
from reversediff.primitives.movement import pack
from reversediff.primitives.numpy_loops import sum_by_numpy
from reversediff.primitives.products import cumprod, product
from reversediff.primitives.reductions import (
    cumsum,
    exact_sum,
    ordered_sum,
    reduce_max,
    reduce_min,
    reduce_sum,
)

# NumPy adds fewer terms than this in order.
_FEWEST_PAIRED = 8

# Up to this many it keeps eight running totals. Such a sum is written out, if it is light.
_MOST_PAIRED_INLINE, _MOST_PAIRED_WORK = 128, 400

_MOST_UNROLLED_WORK = 800

# A running total of rows stays in a register for this many steps, if each is light.
_STEPS_AT_ONCE, _MOST_LIGHT_WORK = 8, 6


def _define_folded(arrays: Arrays, node: Node, fold: Callable[[list[Expr]], Expr]) -> None:
    """Make each result one expression of all its terms."""
    (x,), axes = node.operands, node.params["axes"]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    strides = c_strides(x.shape)

    def recipe(position: Index) -> Expr | None:
        return None if (at := unflatten(position, node.shape)) is None else folded(at)

    def folded(at: list[Index]) -> Expr:
        start = dot(at, [strides[axis] for axis in kept])
        steps = np.ndindex(*(x.shape[axis] for axis in axes))
        offsets = (sum(k * strides[axis] for k, axis in zip(ks, axes, strict=True)) for ks in steps)
        return fold([arrays.element(x, start.plus(Index(offset))) for offset in offsets])

    cost = x.size // node.size * (1 + arrays.costs.get(x, 0))
    if _has_few_rivals(arrays, node) and TINY < cost <= _MOST_UNROLLED_WORK / node.shape[-1]:
        _store_by_columns(arrays, node, folded)
    else:
        arrays.define(node, recipe, cost)


def _has_few_rivals(arrays: Arrays, node: Node) -> bool:
    """Whether it has many short rows, and the least or the greatest of each is wanted."""
    if node.ndim < 2 or not SHORT_AXIS < node.shape[-1] <= TINY < node.size // node.shape[-1]:
        return False
    return any(
        user.primitive in (reduce_max, reduce_min) and user.params["axes"] == (node.ndim - 1,)
        for user in arrays.graph.users[node]
    )


def _store_by_columns(arrays: Arrays, node: Node, element: Callable[[list[Index]], Expr]) -> None:
    """One kernel over the rows, which can fuse with the search for each row's winner.

    Without this, `kmeans` with ten centres takes 1.35 times as long.
    """
    *rows, length = node.shape
    buffer, strides = Buffer(node.size, node.dtype), (*c_strides((*rows,)), node.size // length)

    def stores(at: list[Index]) -> list[Store]:
        places = ([*at, Index(k)] for k in range(length))
        return [Store(buffer, dot(place, strides), element(place)) for place in places]

    arrays.sweep((*rows,), stores)
    arrays.borrow(node, buffer, Index(), strides)


def _lower_reduction(combine: str, arrays: Arrays, node: Node) -> None:
    (x,), axes = node.operands, node.params["axes"]
    if x.size // node.size <= TINY:
        _define_folded(arrays, node, partial(reduce, partial(combined, combine)))
        return
    kept = [axis for axis in range(x.ndim) if axis not in axes]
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


def _lower_short_accumulation(combine: str, arrays: Arrays, node: Node) -> None:
    """One kernel over the other axes, with the running totals in registers."""
    (x,), axis, out = node.operands, node.params["axis"], Buffer(node.size, node.dtype)

    def stores(at: list[Index]) -> list[Store]:
        places = [[*at[:axis], Index(k), *at[axis:]] for k in range(node.shape[axis])]
        totals = accumulate((arrays.at(x, place) for place in places), partial(combined, combine))
        pairs = zip(places, totals, strict=True)
        return [Store(out, flatten(place, node.shape), total) for place, total in pairs]

    arrays.sweep((*node.shape[:axis], *node.shape[axis + 1 :]), stores)
    arrays.adopt(node, out)


def _lower_accumulation(combine: str, arrays: Arrays, node: Node) -> None:
    if node.shape[node.params["axis"]] <= TINY:
        _lower_short_accumulation(combine, arrays, node)
        return
    _accumulate(combine, arrays, node.operands[0], node.params["axis"], arrays.new_buffer(node))


def _lower_in_order(combine: str, arrays: Arrays, node: Node) -> None:
    (x,), (axis,) = node.operands, node.params["axes"]
    if x.shape[axis] <= TINY:
        _lower_reduction(combine, arrays, node)
    else:
        arrays.adopt(node, _accumulate(combine, arrays, x, axis))


def _lower_sum_by_numpy(arrays: Arrays, node: Node) -> None:
    """NumPy's loop adds up each run of the last axes in pairs, and the runs are added in order."""
    (x,), axes = node.operands, node.params["axes"]
    kept = [axis for axis, n in enumerate(x.shape) if axis not in axes and n > 1]
    outer = x.shape[: kept[-1] + 1] if kept else ()
    run, count = math.prod(x.shape[len(outer) :]), x.size // node.size
    if count < _FEWEST_PAIRED and run in (1, count):
        _lower_reduction("add", arrays, node)
        return
    if run == 1 and len(axes) == 1:
        _lower_in_order("add", arrays, node)
        return
    is_light = count * (1 + arrays.costs.get(x, 0)) <= _MOST_PAIRED_WORK
    if run == count <= _MOST_PAIRED_INLINE and node.size > TINY and is_light:
        _define_folded(arrays, node, _paired)
        return
    source, out = arrays.buffer_of(x), arrays.new_buffer(node)
    arrays.block.fill(out, "add")
    with arrays.block.for_each(outer) as at:
        total = Address(out, flatten([at[axis] for axis in kept], tuple(outer[k] for k in kept)))
        terms = Address(source, dot([flatten(at, outer)], [run]))
        call_loop(arrays, np.add, [total, terms, total], [0, 1, 0], run)


def _paired(terms: list[Expr]) -> Expr:
    """A short sum in NumPy's order. A call for each makes `kmeans` several times as slow."""
    whole = len(terms) - len(terms) % _FEWEST_PAIRED
    totals = [reduce(add, terms[k:whole:_FEWEST_PAIRED]) for k in range(_FEWEST_PAIRED)]
    while len(totals) > 1:
        totals = list(map(add, totals[::2], totals[1::2]))
    return reduce(add, terms[whole:], totals[0])


def _two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error, by Knuth's method."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _lower_exact_sum(arrays: Arrays, node: Node) -> None:
    """A sum in twice the precision. If that leaves its rounding in doubt, the run fails.

    For 1e20 + 1 - 1e20 + 2, `high` ends as 2, `low` as the 1 that it dropped, and `lost` as 0.
    """
    (x,), (axis,), pool = node.operands, node.params["axes"], arrays.pool
    source, sums = arrays.buffer_of(x), [Buffer(node.size, FLOAT) for _ in range(4)]
    for buffer in sums:
        arrays.block.fill(buffer, "add")
    counter, body = Axis(x.shape[axis]), arrays.block.body()

    def add_term(at: list[Index]) -> list[Store]:
        here = flatten(at, node.shape)
        high, low, lost, infinite = (pool.load(buffer, here) for buffer in sums)
        term = pool.load(source, flatten([*at[:axis], counter.index, *at[axis:]], x.shape))
        is_finite = abs(term) < np.inf
        high, error = _two_sum(high, is_finite.select(term, 0))
        low, error = _two_sum(low, error)
        values = high, low, lost + abs(error), infinite + is_finite.select(0, term)
        return [Store(buffer, here, value) for buffer, value in zip(sums, values, strict=True)]

    def finish(at: list[Index]) -> list[Store]:
        here = flatten(at, node.shape)
        high, low, lost, infinite = (pool.load(buffer, here) for buffer in sums)
        total, error = _two_sum(high, low)
        # Too little was lost to reach halfway to either neighbour of the total.
        doubt = (abs(error) + lost * 2) * (1 + 2.0**-50)
        is_sure = lost.eq(0) | ((total + doubt).eq(total) & (total - doubt).eq(total))
        is_sure &= (abs(total) < np.inf) & infinite.eq(infinite)
        return [Store(out, here, total + infinite), arrays.block.fail_if(~is_sure)]

    body.sweep(node.shape, add_term)
    arrays.block.append(Repeat(counter, body.statements))
    out = arrays.new_buffer(node)
    arrays.sweep(node.shape, finish)


def _accumulate(
    combine: str, arrays: Arrays, x: Node, axis: int, out: Buffer | None = None
) -> Buffer:
    """The totals along an axis, taken in order. `out` gets each step on the way."""
    others, block = (*x.shape[:axis], *x.shape[axis + 1 :]), arrays.block
    is_wide = axis < x.ndim - 1 and x.shape[-1] > TINY
    source = None if is_wide else arrays.buffer_of(x)
    totals = Buffer(math.prod(others), x.dtype)
    block.fill(totals, combine)

    def stores(steps: list[Index], at: list[Index]) -> list[Store]:
        here, found = flatten(at, others), []
        total = arrays.pool.load(totals, here)
        for step in steps:
            position = flatten([*at[:axis], step, *at[axis:]], x.shape)
            term = arrays.pool.load(source, position) if source else arrays.element(x, position)
            total = combined(combine, total, term)
            found += [Store(out, position, total)] if out else []
        return [Store(totals, here, total), *found]

    for passes in _passes(arrays, x, axis) if is_wide else [range(x.shape[axis])]:
        counter, start = Axis(len(passes)), len(block.statements)
        first = dot([Index(passes.start), counter.index], (1, passes.step))
        arrays.sweep(others, partial(stores, [first.plus(Index(k)) for k in range(passes.step)]))
        # Whatever had to be stored for those kernels stays before the loop.
        fresh = block.statements[start:]
        body = [s for s in fresh if isinstance(s, Kernel) and s.stores[0].buffer is totals]
        block.statements[start:] = [*(s for s in fresh if s not in body), Repeat(counter, [*body])]
    return totals


def _passes(arrays: Arrays, x: Node, axis: int) -> Iterator[range]:
    """Loops along an axis that stay within the parts of a join, and take several light steps.

    The terms need then never be stored. Without this, `PowerSeries` takes three times as long.
    """
    row, cost, seams = math.prod(x.shape[axis + 1 :]), arrays.costs.get(x, 0), [x.shape[axis]]
    if x.primitive is pack and cost and not axis:
        seams = [end // row for end in accumulate(part.size for part in x.operands)]
        cost = max(arrays.costs.get(part, 0) for part in x.operands)
    at_once = _STEPS_AT_ONCE if cost <= _MOST_LIGHT_WORK else 1
    for start, stop in pairwise([0, *seams]):
        rest = (stop - start) % at_once
        loops = range(start, stop - rest, at_once), range(stop - rest, stop, rest or 1)
        yield from filter(None, loops)


LOWERINGS: dict[Primitive, Callable[[Arrays, Node], None]] = {
    reduce_sum: partial(_lower_reduction, "add"),
    reduce_max: partial(_lower_reduction, "max"),
    reduce_min: partial(_lower_reduction, "min"),
    ordered_sum: partial(_lower_in_order, "add"),
    product: partial(_lower_in_order, "mul"),
    exact_sum: _lower_exact_sum,
    sum_by_numpy: _lower_sum_by_numpy,
    cumsum: partial(_lower_accumulation, "add"),
    cumprod: partial(_lower_accumulation, "mul"),
}
