"""Reordering a sum over data, so that the terms which share an index come together.

A gather or a scatter goes one lane at a time. Where its indices are known and often repeat, the
data can be sorted by them as the program is compiled, and cut into runs of one length:

    for i:                              for run:
        r = y[i] - a[group[i]]              for k: r = y[run, k] - a[group[run]]; sum += r
        da[group[i]] += r                   da[group[run]] += sum

The terms that fill no run are left to a second kernel, like the first.
Without this, the benchmark `multilevel` takes 2.6 times as long.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reversediff.native.ir.block import CACHED_ELEMENTS
from reversediff.native.ir.expressions import Expr, Load, Pool, Substitution, computed_atoms, walk
from reversediff.native.ir.indices import Axis, flatten
from reversediff.native.ir.statements import Kernel, Repeat, Statement, accesses
from reversediff.primitives.core import INDEX, Array

_FEWEST_ITERATIONS = 256
_RUN_LENGTHS = (4, 8, 16, 32, 64)

# In accesses that go by lane: reading one element, adding to one, and an operation on vectors.
_READING, _WRITING, _OPERATION = 1, 2.5, 0.1
_MOST_TIME = 0.7


def in_groups(statements: Sequence[Statement], pool: Pool) -> Iterator[Statement]:
    for statement in statements:
        if isinstance(statement, Repeat):
            yield replace(statement, body=list(in_groups(statement.body, pool)))
        elif isinstance(statement, Kernel) and (runs := _best_runs(statement)) is not None:
            rest = np.setdiff1d(np.arange(statement.axes[0].extent), runs, assume_unique=True)
            yield from (_reordered(statement, order, pool) for order in (runs, rest) if order.size)
        else:
            yield statement


def _entries(load: Load, axis: Axis) -> Array | None:
    """What a load gives in each iteration, if that is known."""
    buffer, position, _ = load
    if buffer.contents is None or not position.is_static or position.axes != {axis}:
        return None
    places = position.offset + position.terms[0][1] * np.arange(axis.extent)
    return np.asarray(buffer.contents.take(places))


def _best_runs(kernel: Kernel) -> Array | None:
    """The iterations that make up each run, if that is allowed and quicker."""
    if len(kernel.axes) != 1 or (axis := kernel.axes[0]).extent < _FEWEST_ITERATIONS:
        return None
    uses = accesses(kernel)
    read = {use.buffer for use in uses if use.mode == "read"}
    for store in kernel.stores:
        if store.buffer in read or not (store.combine or store.position.visits_each_once({axis})):
            return None
    # What each table's accesses cost by lane, and what those that are now in order would.
    by_table: dict[Expr, float] = {}
    added = others = 0.0
    for buffer, mode, position in uses:
        assert position is not None
        cost = _READING if mode == "read" else _WRITING
        leaves = [x for x in walk(computed_atoms(position)) if x.op == "load" and axis in x.axes]
        if len(leaves) == 1 and leaves[0].detail.buffer.contents is not None:
            by_table[leaves[0]] = by_table.get(leaves[0], 0) + cost
        elif leaves:
            others += cost
        elif axis in position.axes and (buffer.contents is None or position.axes != {axis}):
            added += cost
    if not by_table or (added and axis.extent > CACHED_ELEMENTS // 4):
        return None
    table = max(by_table, key=by_table.__getitem__)
    if (keys := _entries(table.detail, axis)) is None:
        return None
    counts = np.unique(keys, return_counts=True)[1]
    shares = {n: (counts // n + counts % n).sum() / axis.extent for n in _RUN_LENGTHS}
    length = min(shares, key=shares.__getitem__)
    old = sum(by_table.values()) + others + _OPERATION * len(walk(kernel.roots))
    if old + added - by_table[table] * (1 - shares[length]) > _MOST_TIME * old:
        return None
    ranks = np.arange(axis.extent) - np.repeat(np.cumsum(counts) - counts, counts)
    is_in_run = ranks < np.repeat(counts - counts % length, counts)
    return np.argsort(keys, kind="stable")[is_in_run].reshape(-1, length)


def _reordered(kernel: Kernel, order: Array, pool: Pool) -> Kernel:
    """A kernel of these iterations, with an axis for each of theirs."""
    (old,), axes = kernel.axes, list(map(Axis, order.shape))

    def table(entries: Array) -> Expr:
        entries = entries[order]
        if entries.ndim == 2 and entries.dtype.kind == "i" and (entries == entries[:, :1]).all():
            entries = np.ascontiguousarray(entries[:, 0])
        position = flatten([axis.index for axis in axes[: entries.ndim]], entries.shape)
        return pool.load(pool.constant_buffer(entries), position)

    def sorted_constant(load: Load) -> Expr | None:
        return None if (entries := _entries(load, old)) is None else table(entries)

    iteration = table(np.arange(old.extent, dtype=np.int32)).cast(INDEX).as_index()
    constants, others = Substitution(reroute=sorted_constant), Substitution({old: iteration})
    stores = [store.substituted(constants).substituted(others) for store in kernel.stores]
    return Kernel([axis for axis in axes if axis.extent > 1], stores)
