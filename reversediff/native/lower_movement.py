"""Lowering views, gathers, joins and updates."""

import itertools
from collections.abc import Callable

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.arrays import Arrays
from reversediff.native.block import TINY
from reversediff.native.expressions import Expr, combined
from reversediff.native.forms import Store
from reversediff.native.indices import Index, dot, flatten, unflatten
from reversediff.primitives.core import INDEX
from reversediff.primitives.layout import Layout

# Every seam multiplies the kernels of whatever reads the array, so they are made to count.
SEAM_COST = 3
_MOST_VIRTUAL_PARTS = 6
_GATHER_COST = 6


def _scalar_index(arrays: Arrays, node: Node) -> Index:
    return arrays.element(node, Index()).as_index()


def _positions(arrays: Arrays, node: Node) -> Callable[[Index], Index]:
    """A reader of the positions in `node`.

    A constant table is stored narrow and counted from its least entry, so that gathers from
    several slices of one array read a single table.
    """
    if node.is_constant and node.size > TINY:
        table = np.asarray(node.params["value"])
        least = int(table.min())
        if table.max() - least < 2**31:
            buffer = arrays.pool.constant_buffer(np.asarray(table - least, np.int32, order="C"))
            return lambda at: arrays.pool.load(buffer, at).cast(INDEX).as_index().plus(Index(least))
    return lambda at: arrays.element(node, at).as_index()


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
    combine = "add" if "add" in node.primitive.name else None
    layout = Layout(0, values.shape, node.params["strides"]) if node.params else None
    if where.is_constant and node.size <= TINY:
        _update_scalars(arrays, node, combine, layout)
    elif (
        where.is_constant and layout and layout.is_contiguous and _is_cheaper_virtual(arrays, node)
    ):
        _update_range(arrays, node, combine)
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


def _update_range(arrays: Arrays, node: Node, combine: str | None) -> None:
    base, offset, values = node.operands
    start = int(offset.params["value"])

    def recipe(position: Index) -> Expr | None:
        side = arrays.side_of_seams(node, position, (start, start + values.size))
        if side != 1:
            return None if side is None else arrays.element(base, position)
        value = arrays.element(values, position.plus(Index(-start)))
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
    # The last of several writes to one place must win, so those go in order, on one axis.
    shape = values.shape if combine or layout else (values.size,)
    if not (combine or layout):
        arrays.buffer_of(values)
        arrays.buffer_of(where)

    target_of = _positions(arrays, where)

    def stores(at: list[Index]) -> list[Store]:
        source = flatten(at, shape)
        if layout:
            target = dot(at, layout.strides).plus(_scalar_index(arrays, where))
        else:
            target = target_of(source)
        return [Store(buffer, target, arrays.element(values, source), combine)]

    arrays.sweep(shape, stores)
