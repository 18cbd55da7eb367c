"""A sparse Jacobian whose rows each read a few inputs, written straight into compressed rows.

It needs no search for the pattern, no colours and no unpacking. Without it, the benchmark
`ba_small` takes four times as long.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reversediff.derivatives.matrices.index_sets import Ints
from reversediff.derivatives.matrices.local_partials import (
    LocalPartials,
    Partial,
    Partials,
    Unlike,
    Unsuited,
    has_local_rule,
)
from reversediff.derivatives.reverse import passes_derivative
from reversediff.graph.loops import spread
from reversediff.graph.nodes import Graph, Node, ancestors, trace
from reversediff.primitives.core import Traced, Value, filled
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import gather, pack, scatter, write_window

# Each group of rows that are alike has code of its own, so they must be few and large.
_MOST_GROUPS, _FEWEST_ROWS_EACH = 32, 100

# For each element of the graph, no more work is done than this many coloured sweeps would do.
_MOST_SWEEPS = 12

# Fewer entries than this are not worth a strided copy of their own.
_SHORTEST_STRIPE = 256


class _Entries(NamedTuple):
    """Some rows' entries for one input: a partial for each slot, with a row of columns and ranks.

    A rank is the place of an entry among those of its row.
    """

    rows: Ints
    partials: list[Partial]
    columns: Ints
    ranks: Ints


def by_row_blocks(graph: Graph, count: int) -> Graph | None:
    """What `Jacobian.sparse` gives, if the graph suits this way."""
    y, inputs = graph.outputs[0], graph.inputs[:count]
    if y.size < _FEWEST_ROWS_EACH:
        return None
    varied = spread(graph, [k < count for k in range(len(graph.inputs))], passes_derivative)
    moving = {x for x in ancestors([y], lambda x: x not in varied) if x in varied}
    if not all(map(has_local_rule, moving.difference(inputs))):
        return None
    budget = _MOST_SWEEPS * sum(x.size for x in moving)

    def outputs(*given: Value) -> list[Value]:
        values = graph.evaluate(given)
        partials = LocalPartials(values, set(inputs), moving, budget)
        groups = _groups(partials, y, inputs)
        found = [values[node] for node in graph.outputs]
        for k, x in enumerate(inputs):
            found += _compressed_rows([group[k] for group in groups], y.size, x)
        return found

    try:
        return trace(outputs, graph.input_specs)
    except Unsuited:
        return None


def _groups(partials: LocalPartials, y: Node, inputs: tuple[Node, ...]) -> list[list[_Entries]]:
    """Divide the rows until those in each group are alike, and give its entries for each input."""
    most = min(_MOST_GROUPS, y.size // _FEWEST_ROWS_EACH)
    pending, done = [np.arange(y.size)], list[list[_Entries]]()
    while pending:
        rows = _folded(pending.pop())
        try:
            found = partials.of(y, partials.places(rows))
            done.append([_entries(rows, found, x) for x in inputs])
        except Unlike as unlike:
            labels = np.broadcast_to(unlike.labels, rows.shape)
            kinds = np.flatnonzero(np.bincount(labels.ravel()))
            if not 1 < len(kinds) <= most - len(pending) - len(done):
                raise Unsuited from None
            pending += [rows[labels == kind] for kind in kinds[::-1]]
    return done


def _folded(rows: Ints) -> Ints:
    """Rows that are a box in a grid get its shape, so that windows reach what they read."""
    shape, starts = list[int](), rows
    while (breaks := np.flatnonzero(np.diff(starts, 2))).size:
        if starts.size % (run := int(breaks[0]) + 2):
            return rows
        shape.insert(0, run)
        starts = starts[::run]
    box = rows.reshape(starts.size, *shape)
    return box if Layout.fitting(box) else rows


def _entries(rows: Ints, found: Partials, x: Node) -> _Entries:
    slots = [(at.positions, own) for (source, at), own in found.items() if source is x]
    columns = np.empty((len(slots), *rows.shape), np.int64)
    for k, (positions, own) in enumerate(slots):
        # Absent entries come last, each with a column of its own.
        columns[k] = np.where(own.present, positions, x.size + k)
    flat = columns.reshape(len(slots), rows.size)
    order = np.argsort(flat[:, :1], axis=0)
    if (np.diff(flat[order[:, 0]], axis=0) <= 0).any():
        order = np.argsort(flat, axis=0)
        ties = np.argwhere(np.diff(np.take_along_axis(flat, order, 0), axis=0) == 0)
        if ties.size:
            # To add the two slots only now would regroup the chain rule, and might lose digits.
            rank, row = ties[0]
            first, second = (slots[k][0] for k in order[rank : rank + 2, row])
            raise Unlike(first == second)
    ranks = np.broadcast_to(np.argsort(order, axis=0), flat.shape).reshape(columns.shape)
    return _Entries(rows, [own for _, own in slots], columns, ranks)


def _compressed_rows(groups: list[_Entries], height: int, x: Node) -> Iterator[Value]:
    starts = np.zeros(height + 1, np.int64)
    for rows, _, columns, _ in groups:
        starts[rows + 1] = np.count_nonzero(columns < x.size, axis=0)
    starts = np.cumsum(starts)
    dtype = np.int32 if max(int(starts[-1]), height, x.size) < 2**31 else np.int64
    indices, parts = np.empty(starts[-1], dtype), list[tuple[Ints, Value]]()
    for group in groups:
        firsts = starts[group.rows]
        for (value, present), columns, ranks in zip(*group[1:], strict=True):
            targets, value = firsts + ranks, as_dtype(value, x.dtype)
            if not present.all():
                kept = np.flatnonzero(np.broadcast_to(present, targets.shape))
                value = gather(np.broadcast_to(value, targets.shape), kept)
                targets, columns = targets.take(kept), columns.take(kept)
            indices[targets] = columns
            parts.append((targets, value))
    yield _data(parts, indices.size, x)
    yield indices
    yield starts.astype(dtype)


def _data(parts: list[tuple[Ints, Value]], size: int, x: Node) -> Value:
    """An array with each value at its targets."""
    data = filled((size,), 0, x.dtype)
    if fixed := [part for part in parts if not isinstance(part[1], Traced)]:
        data = np.zeros(size, x.dtype)
        for targets, value in fixed:
            data[targets] = value
    uneven: list[tuple[Ints, Value]] = []
    for targets, value in parts:
        spelt_out = np.broadcast_to(value, targets.shape)
        if isinstance(value, Traced):
            if targets.size >= _SHORTEST_STRIPE and (layout := Layout.fitting(targets)):
                data = write_window(
                    data, np.int64(layout.offset), spelt_out, strides=layout.strides
                )
            else:
                uneven.append((targets, spelt_out))
    if uneven:
        targets = np.concatenate([part[0] for part in uneven], axis=None)
        data = scatter(data, targets, pack(*(part[1] for part in uneven), shape=targets.shape))
    return data
