"""Lowering views, gathers, joins and updates."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import TINY, Box, broadcast_position
from reversediff.native.ir.expressions import Buffer, Expr, combined
from reversediff.native.ir.indices import Axis, Index, dot, flatten, unflatten
from reversediff.native.ir.statements import Kernel, Repeat, Store
from reversediff.native.lower.arrays import Arrays
from reversediff.native.lower.position_tables import PositionTable
from reversediff.primitives.core import INDEX, PRIMITIVES, Array, Shape, Update
from reversediff.primitives.layout import Layout, c_strides
from reversediff.primitives.numpy_loops import ordered_scatter_add

# Each seam splits every kernel that reads the array, so it is charged for.
SEAM_COST = 3
_MOST_VIRTUAL_PARTS = 6
_MOST_CUT_AXES = 2
_GATHER_COST = 6
_TURNS = 4


def _scalar_index(arrays: Arrays, node: Node) -> Index:
    return arrays.element(node, Index()).as_index()


def _positions(arrays: Arrays, node: Node) -> Callable[[Index], Index]:
    """A reader of the positions in `node`."""
    if node.is_constant and node.size > TINY:
        return PositionTable(np.asarray(node.params["value"]), arrays.pool).read

    def whole(position: Index) -> Index:
        return arrays.element(node, position).as_index()

    if node.primitive is not PRIMITIVES["add"] or not arrays.costs.get(node):
        return whole
    if any(x.dtype != INDEX for x in node.operands):
        return whole
    terms = [(x.shape, _steps(x) or _positions(arrays, x)) for x in node.operands]

    def term_by_term(position: Index) -> Index:
        """In `matrix[rows]` a row is then a run of memory, though its start is not known."""
        if node in arrays.buffers or (at := unflatten(position, node.shape)) is None:
            return whole(position)
        return dot([read(broadcast_position(at, shape)) for shape, read in terms], (1, 1))

    return term_by_term


def _steps(node: Node) -> Callable[[Index], Index] | None:
    """A reader of positions that are known, and evenly spaced in their flat order."""
    if not node.is_constant or not (even := Layout.fitting(np.ravel(node.params["value"]))):
        return None
    return lambda position: dot([Index(even.offset), position], (1, *even.strides))


def lower_window(arrays: Arrays, node: Node) -> None:
    base, offset = node.operands
    layout = Layout(0, node.shape, node.params["strides"])
    is_contiguous = layout.is_contiguous
    if not offset.is_constant and arrays.costs.get(base):
        arrays.buffer_of(base)

    def recipe(position: Index) -> Expr | None:
        if not is_contiguous:
            if (at := unflatten(position, node.shape)) is None:
                return None
            position = dot(at, layout.strides)
        return arrays.element(base, position.plus(_scalar_index(arrays, offset)))

    arrays.define(node, recipe, arrays.costs.get(base, 0))


def lower_gather(arrays: Arrays, node: Node) -> None:
    base, positions = node.operands
    if arrays.costs.get(base):
        arrays.buffer_of(base)

    source_of = _positions(arrays, positions)

    def recipe(position: Index) -> Expr:
        return arrays.element(base, source_of(position))

    arrays.define(node, recipe, arrays.costs.get(positions, 0) + _GATHER_COST)


def lower_pack(arrays: Arrays, node: Node) -> None:
    parts = node.operands
    starts = list(itertools.accumulate((part.size for part in parts), initial=0))
    if len(parts) > _MOST_VIRTUAL_PARTS and node.size > TINY:
        buffer = arrays.new_buffer(node)
        for part, start in zip(parts, starts, strict=False):
            arrays.write(part, buffer, Index(start))
        return

    def recipe(position: Index) -> Expr | None:
        if (which := arrays.side_of_seams(node, position, starts[1:-1])) is None:
            return None
        return arrays.element(parts[which], position.plus(Index(-starts[which])))

    cost = max(arrays.costs.get(part, 0) for part in parts) + SEAM_COST * len(parts)
    arrays.define(node, recipe, cost)


def lower_update(arrays: Arrays, node: Node) -> None:
    _, where, values = node.operands
    assert isinstance(node.primitive, Update)
    combine = "add" if node.primitive.accumulates else None
    layout = Layout(0, values.shape, node.params["strides"]) if node.params else None
    if where.is_constant and node.size <= TINY:
        _update_scalars(arrays, node, combine, layout)
    elif (part := _box_of(node, layout)) and _is_cheaper_virtual(arrays, node):
        _update_box(arrays, node, combine, part)
    else:
        _update_in_place(arrays, node, combine, layout)


def _update_scalars(arrays: Arrays, node: Node, combine: str | None, layout: Layout | None) -> None:
    base, where, values = node.operands
    if values.size > 4 * TINY:
        _update_in_place(arrays, node, combine, layout)
        return
    positions = where.params["value"] + (layout.positions() if layout else 0)
    scalars = [arrays.element(base, Index(k)) for k in range(base.size)]
    for k, position in enumerate(positions.ravel().tolist()):
        value = arrays.element(values, Index(k))
        scalars[position] = combined(combine, scalars[position], value) if combine else value
    arrays.define(node, lambda position: scalars[position.offset])


def _is_cheaper_virtual(arrays: Arrays, node: Node) -> bool:
    """Whether rewriting the whole array, fused with its neighbours, beats updating a part."""
    base, _, values = node.operands
    if base not in arrays.buffers:
        return (
            arrays.costs.get(base, 0) < SEAM_COST * _MOST_VIRTUAL_PARTS
            or 4 * values.size > node.size
        )
    return 4 * values.size > node.size


class _Part(NamedTuple):
    """A window as ranges of the axes of its base, with the stride of the values along each."""

    shape: Shape
    box: Box
    strides: Shape


def _box_of(node: Node, layout: Layout | None) -> _Part | None:
    offset = node.operands[1]
    if layout is None or not offset.is_constant:
        return None
    start = int(offset.params["value"])
    if layout.is_contiguous:
        return _Part((node.size,), (range(start, start + layout.size),), (1,))
    lengths = {step: n for n, step in zip(layout.shape, layout.strides, strict=True) if n > 1}
    steps = [step for n, step in zip(node.shape, c_strides(node.shape), strict=True) if n > 1]
    if not set(lengths) <= set(steps):
        return None
    shape = tuple(n for n in node.shape if n > 1)
    corner = map(int, np.unravel_index(start, shape))
    box = tuple(range(k, k + lengths.get(step, 1)) for k, step in zip(corner, steps, strict=True))
    is_inside = all(part.stop <= n for part, n in zip(box, shape, strict=True))
    cuts = sum(len(part) < n for part, n in zip(box, shape, strict=True))
    own = zip(layout.shape, layout.strides, c_strides(layout.shape), strict=True)
    sources = {step: source for n, step, source in own if n > 1}
    part = _Part(shape, box, tuple(sources.get(step, 0) for step in steps))
    return part if is_inside and cuts <= _MOST_CUT_AXES else None


def _update_box(arrays: Arrays, node: Node, combine: str | None, part: _Part) -> None:
    (base, _, values), (shape, box, strides) = node.operands, part

    def recipe(position: Index) -> Expr | None:
        if (at := unflatten(position, shape)) is None:
            return None
        for index, span, length in zip(at, box, shape, strict=True):
            seams = (span.start, span.stop)
            if len(span) < length and (side := arrays.side_of_seams(node, index, seams)) != 1:
                return None if side is None else arrays.element(base, position)
        inside = [index.plus(Index(-span.start)) for index, span in zip(at, box, strict=True)]
        value = arrays.element(values, dot(inside, strides))
        return combined(combine, arrays.element(base, position), value) if combine else value

    cost = sum(arrays.costs.get(operand, 0) for operand in (base, values)) + SEAM_COST
    arrays.define(node, recipe, cost)


def _update_in_place(
    arrays: Arrays, node: Node, combine: str | None, layout: Layout | None
) -> None:
    base, where, values = node.operands
    if (buffer := None if base.is_constant else arrays.claim(base, node)) is None:
        arrays.write(base, buffer := arrays.new_buffer(node))
    arrays.buffers[node] = buffer
    if node.primitive is ordered_scatter_add:
        _add_in_order(arrays, buffer, where, values)
        return
    # The last of several writes to one place must win, so those go in order, on one axis.
    shape = values.shape if combine or layout else (values.size,)
    if not (combine or layout) and (values.ndim > 1 or not where.is_constant):
        arrays.buffer_of(values)
        arrays.buffer_of(where)

    if combine and not layout and where.is_constant and _has_long_runs(where.params["value"]):
        _add_by_turns(arrays, buffer, np.asarray(where.params["value"]), values)
        return
    target_of = _positions(arrays, where)

    def stores(at: list[Index]) -> list[Store]:
        source = flatten(at, shape)
        if layout:
            target = dot(at, layout.strides).plus(_scalar_index(arrays, where))
        else:
            target = target_of(source)
        return [Store(buffer, target, arrays.element(values, source), combine)]

    arrays.sweep(shape, stores)


def _add_in_order(arrays: Arrays, buffer: Buffer, positions: Node, values: Node) -> None:
    """A plain loop, since the scheduler may regroup what a kernel accumulates."""
    targets, terms = arrays.buffer_of(positions), arrays.buffer_of(values)
    pool, counter = arrays.pool, Axis(values.size)
    target, body = pool.load(targets, counter.index).as_index(), arrays.block.body()
    total = combined("add", pool.load(buffer, target), pool.load(terms, counter.index))
    body.append(Kernel([], [Store(buffer, target, total)]))
    arrays.block.append(Repeat(counter, body.statements))


def _has_long_runs(positions: Array) -> bool:
    """Whether these keep naming one place several times in a row, as sorted groups do."""
    is_crowded = positions.size > max(2 * _TURNS * (int(np.ptp(positions)) + 1), 16 * TINY)
    return bool(is_crowded and np.mean(positions[1:] == positions[:-1]) > 0.5)


def _add_by_turns(arrays: Arrays, buffer: Buffer, positions: Array, values: Node) -> None:
    """Scatter into several copies in turn, so that no addition waits for the one before.

    Without this, the benchmark `SortedGroups` takes 1.7 times as long.
    """
    least, span = int(positions.min()), int(np.ptp(positions)) + 1
    turns = (np.arange(len(positions)) % _TURNS).reshape(-1, *[1] * (positions.ndim - 1))
    table = PositionTable(positions - least + span * turns, arrays.pool)
    copies = Buffer(_TURNS * span, buffer.dtype)
    arrays.block.fill(copies, "add")

    def scatter(at: list[Index]) -> list[Store]:
        return [Store(copies, table.read(flatten(at, values.shape)), arrays.at(values, at), "add")]

    def add_up(at: list[Index]) -> list[Store]:
        part = arrays.pool.load(copies, dot(at, (span, 1)))
        return [Store(buffer, at[1].plus(Index(least)), part, "add")]

    arrays.sweep(values.shape, scatter)
    arrays.sweep((_TURNS, span), add_up)
