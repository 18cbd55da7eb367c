"""Turning a tape into a graph, with its loops rolled up again.

Inside loops, one operand of the body stands for a *table* of references, with an axis for each
enclosing loop. `_Scope.fetch` turns such a table into a value: a node of this iteration, a value
carried from an earlier one, an invariant, or a row of a sequence gathered outside the loop.

    for t in range(n):      #0 = a * s0    #2 = a * #1    #4 = a * #3    ...
        s = a * s + y[t]    #1 = #0 + y0   #3 = #2 + y1   #5 = #4 + y2

    a  a  a     the same throughout              an invariant
    s0 #1 #3    made one iteration back          carried, starting as s0
    #0 #2 #4    made in the same iteration       a node of the body
    y0 y1 y2    different, but made beforehand   a row of the sequence y
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from reversediff.graph.loops import LoopDraft
from reversediff.graph.nodes import Graph, Node, builder, trace
from reversediff.primitives.core import Spec, Value, pick, spec_of, zeros_like
from reversediff.primitives.layout import Layout, c_strides
from reversediff.primitives.movement import gather, pack, view, window
from reversediff.rolling.instructions import Columns, Table
from reversediff.rolling.periods import Run, find_runs, rolled_length
from reversediff.rolling.regroup import regrouped
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Tape

# A `pack` of more parts than this is fetched as one table.
_FEW_PARTS = 16
_WORTH_REGROUPING = 400
_LARGEST_MERGED_CONSTANT = 64

# In elements: a sequence of constants that is worth keeping whole, even if its rows recur.
_LARGEST_REPEATED = 1 << 18


def reroll(tape: Tape, inputs: Sequence[int], outputs: Sequence[int]) -> Graph:
    """The graph that computes the `outputs` references from the `inputs` references."""
    numbers = [reference >> ELEMENT_BITS for reference in inputs]
    references, results = np.array(tape.operands, np.int64), np.array(outputs, np.int64)
    _merge_equal_constants(tape, references, set(numbers))
    columns, runs = _with_runs(Columns(tape.kinds, tape.sites, references, results, tape.leaves))
    last_users = np.full(len(columns), -1)
    sources = columns.references >> ELEMENT_BITS
    np.maximum.at(last_users, sources[sources >= 0], columns.users[sources >= 0])
    last_users[columns.outputs[columns.outputs >= 0] >> ELEMENT_BITS] = len(columns)

    def build(*values: Value) -> list[Value]:
        whole = _WholeTape(columns, last_users, dict(zip(numbers, values, strict=True)))
        top = _Scope(whole, None, np.array(0), len(columns))
        top.fill(runs)
        return [top.fetch_one(reference) for reference in columns.outputs.tolist()]

    return trace(build, [spec_of(tape.value_of(reference)) for reference in inputs])


def _with_runs(columns: Columns) -> tuple[Columns, list[Run]]:
    """The loops of the tape as it is, or of its regrouping if that rolls up much better."""
    runs = find_runs(columns, np.array(0), 0, len(columns))
    left = rolled_length(runs, len(columns))
    if left > _WORTH_REGROUPING and (found := regrouped(columns)) is not None:
        other, other_runs = found
        if 1.5 * rolled_length(other_runs, len(other)) < left:
            return found
    return columns, runs


def _merge_equal_constants(tape: Tape, references: Table, inputs: set[int]) -> None:
    """Make equal constants one reference, so that a table of them is seen to be invariant."""
    seen: dict[Any, int] = {}
    merged = []
    for index, value in enumerate(tape.leaves):
        key: Any
        if ~index in inputs or value.size > _LARGEST_MERGED_CONSTANT:
            key = index
        elif type(value) is np.float64 and value:
            key = (value,)
        else:
            key = (value.shape, value.dtype, value.tobytes())
        merged.append(seen.setdefault(key, ~index))
    leaves = references < 0
    numbers = np.array(merged, np.int64)[~(references[leaves] >> ELEMENT_BITS)]
    references[leaves] = (numbers << ELEMENT_BITS) | (references[leaves] & ELEMENT_MASK)


class _WholeTape(NamedTuple):
    """What all scopes share."""

    columns: Columns
    last_users: Table
    inputs: dict[int, Value]


class _Holder(NamedTuple):
    """A value that holds the results of the instructions at `positions`, stacked in that shape."""

    value: Value
    positions: Table


class _Scope:
    """The whole tape, or one loop's body.

    Attributes:
        bases: The first instruction of each iteration, with an axis for each enclosing loop.
    """

    def __init__(
        self, whole: _WholeTape, parent: "_Scope | None", bases: Table, period: int
    ) -> None:
        self.whole = whole
        self.parent = parent
        self.bases = bases
        self.period = period
        self.draft = LoopDraft(bases.shape[-1]) if parent else None
        self.holders: list[_Holder] = []
        self._holder_at = np.zeros(period, np.int64)
        self._row_at = np.zeros(period, np.int64)
        self._fetched: dict[Any, Value] = {}
        self._next_carried: list[Callable[[], Value]] = []

    def fill(self, runs: Sequence[Run]) -> None:
        """Build the nodes of one iteration."""
        columns = self.whole.columns
        first = int(self.bases.flat[0])
        starts = (columns.starts[first : first + self.period + 1] - columns.starts[first]).tolist()
        table = columns.operand_table(self.bases, self.period)
        # Most operands are the same instruction of the same iteration throughout.
        relative = (table - (self.bases[..., None] << ELEMENT_BITS)).reshape(self.bases.size, -1)
        is_simple = (relative == relative[0]).all(axis=0) & ((relative[0] >= 0) | (not self.parent))
        pairs = zip(relative[0].tolist(), is_simple.tolist(), strict=True)
        simple = [reference if flag else None for reference, flag in pairs]

        def operand(column: int, spec: Spec) -> Value:
            if (reference := simple[column]) is not None:
                return self.fetch_one(reference)
            return self.fetch(table[..., column], spec)

        loops = {run.start: run for run in runs}
        position = 0
        while position < self.period:
            if run := loops.get(position):
                self._roll(run)
                position = run.end
                continue
            kind, start = columns.kinds[first + position], starts[position]
            builder().site, specs = columns.sites[first + position], kind.operand_specs
            if kind.primitive is pack and kind.arity > _FEW_PARTS and len(set(specs)) == 1:
                parts = self.fetch(table[..., start : start + kind.arity], specs[0])
                value = parts.reshape(kind.spec.shape)
            else:
                operands = [operand(start + index, spec) for index, spec in enumerate(specs)]
                if kind.primitive is pick:
                    value = operands[0][kind.params["index"]]
                else:
                    value = kind.primitive(*operands, **kind.params)
            self._hold(value, np.array(position))
            position += 1

    def _hold(self, value: Value, positions: Table) -> None:
        self._holder_at[positions] = len(self.holders)
        if positions.ndim:
            self._row_at[positions] = np.arange(positions.size).reshape(positions.shape)
        self.holders.append(_Holder(value, positions))

    def _roll(self, run: Run) -> None:
        steps = run.start + run.period * np.arange(run.length)
        body = _Scope(self.whole, self, self.bases[..., None] + steps, run.period)
        assert body.draft is not None
        body.fill(run.inner)
        # Fetching a carried value's next version may carry another: that is how lags chain.
        carried = [fetch_next() for fetch_next in body._next_carried]
        body._next_carried.clear()  # As a cycle, it would keep the tape's constants alive.
        reaches_out = self.whole.last_users[body.bases[..., None] + np.arange(run.period)]
        reaches_out = reaches_out >= self.bases[..., None, None] + run.end
        needed = reaches_out.reshape(-1, run.length, run.period).any(axis=0)
        ever, before_last = needed.any(axis=0), needed[:-1].any(axis=0)
        stacked = [holder for holder in body.holders if before_last[holder.positions].any()]
        final = [
            holder
            for holder in body.holders
            if ever[holder.positions].any() and not before_last[holder.positions].any()
        ]
        slots = {id(value): slot for slot, value in enumerate(carried)}
        for holder in final:
            if id(holder.value) not in slots:
                body.draft.carry(zeros_like(holder.value))
                slots[id(holder.value)] = len(carried)
                carried.append(holder.value)
        last, stacks = body.draft.close(carried, [holder.value for holder in stacked])
        for holder in final:
            self._hold(last[slots[id(holder.value)]], steps[-1] + holder.positions)
        for holder, stack in zip(stacked, stacks, strict=True):
            self._hold(stack, np.add.outer(steps, holder.positions))

    def fetch_one(self, reference: int) -> Value:
        """The value of one reference, whose number counts from the start of this iteration."""
        number, element = reference >> ELEMENT_BITS, reference & ELEMENT_MASK
        if number < 0:
            if number not in self.whole.inputs:
                return self.whole.columns.leaf(reference)
            value, shape, row = self.whole.inputs[number], None, 0
        else:
            value, positions = self.holders[self._holder_at[number]]
            if not positions.ndim and not element:
                return value
            shape, row = value.shape[positions.ndim :], int(self._row_at[number])
        shape = value.shape if shape is None else shape
        start = row * math.prod(shape) + max(element - 1, 0)
        return view(value, Layout.contiguous(() if element else shape, start))

    def fetch(self, table: Table, spec: Spec) -> Value:
        """The values in a table. Axes beyond those of the loops lead the result's shape."""
        key = table.shape, table.tobytes()
        if key not in self._fetched:
            self._fetched[key] = self._fetch_by_group(table, spec)
        return self._fetched[key]

    def _fetch_by_group(self, table: Table, spec: Spec) -> Value:
        extra = table.shape[self.bases.ndim :]
        entries = table.reshape(*self.bases.shape, -1)
        groups = self._groups(entries)
        if (groups == groups[0]).all():
            return self._fetch_alike(table, spec, int(groups[0]))
        order = np.argsort(groups, kind="stable")
        parts = [
            self._fetch_alike(entries[..., members], spec, int(groups[members[0]]))
            for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        ]
        packed = pack(*parts, shape=(len(order), *spec.shape))
        return _select(packed, (np.argsort(order) * spec.size).reshape(extra), spec.shape)

    def _groups(self, entries: Table) -> Table:
        """Give one label to the entries that are fetched in the same way.

        Labels from 0 up are holders. Inside a loop, -1 is outside it and -1 - n is n iterations
        back. At the top, -1 is a constant and -1 + n is input number n.
        """
        numbers = entries.reshape(-1, entries.shape[-1])[-1] >> ELEMENT_BITS
        positions = numbers - self.bases.flat[-1]
        local = self._holder_at[np.maximum(positions, 0)] if self.period else positions
        if self.parent:
            lags = -(positions // self.period)
            others = np.where(lags < self.bases.shape[-1], -1 - lags, -1)
        else:
            others = np.where(np.isin(numbers, list(self.whole.inputs)), numbers - 1, -1)
        return np.where(positions >= 0, local, others)

    def _fetch_alike(self, table: Table, spec: Spec, group: int) -> Value:
        elements = np.maximum((table & ELEMENT_MASK) - 1, 0)
        if group >= 0:
            value, positions = self.holders[group]
            bases = self.bases.reshape(self.bases.shape + (1,) * (table.ndim - self.bases.ndim))
            rows = self._row_at[(table >> ELEMENT_BITS) - bases]
            return self._select(value, rows * (value.size // positions.size) + elements, spec)
        parent = self.parent
        if parent and group == -1:
            if (value := self._recurring_constant(table, spec)) is not None:
                return value
            return self._from_outside(table, lambda outer: parent.fetch(outer, spec))
        if parent:
            return self._carry(table, spec)
        if group < -1:
            return self._select(self.whole.inputs[group + 1], elements, spec)
        distinct, inverse = np.unique(table, return_inverse=True)
        constants = [self.whole.columns.leaf(reference) for reference in distinct.tolist()]
        return np.array(constants)[inverse.reshape(table.shape)] if table.ndim else constants[0]

    def _recurring_constant(self, table: Table, spec: Spec) -> Value | None:
        """Choose among a few large constants, if a sequence would repeat them many times."""
        if spec.size <= _LARGEST_MERGED_CONSTANT or table.size * spec.size <= _LARGEST_REPEATED:
            return None
        distinct, inverse = np.unique(table, return_inverse=True)
        numbers = (distinct >> ELEMENT_BITS).tolist()
        are_constants = numbers[-1] < 0 and self.whole.inputs.keys().isdisjoint(numbers)
        if not (are_constants and 1 < len(distinct) <= self.bases.shape[-1] // 4):
            return None
        constants = np.array([self.whole.columns.leaf(each) for each in distinct.tolist()])
        return self._select(constants, inverse.reshape(table.shape) * spec.size, spec)

    def _from_outside(self, table: Table, fetch_outer: Callable[[Table], Value]) -> Value:
        assert self.draft is not None
        axis = self.bases.ndim - 1
        first = table.take([0], axis)
        if (table == first).all():
            return fetch_outer(first.squeeze(axis))
        return self.draft.row_of(fetch_outer(table))

    def _carry(self, table: Table, spec: Spec) -> Node:
        assert self.parent is not None and self.draft is not None
        axis = self.bases.ndim - 1
        beyond = table.take([-1], axis) + (self.period << ELEMENT_BITS)
        following = np.concatenate([np.delete(table, 0, axis), beyond], axis)
        self._next_carried.append(lambda: self.fetch(following, spec))
        return self.draft.carry(self.parent.fetch(np.asarray(table.take(0, axis)), spec))

    def _integers(self, table: Table) -> Value:
        """This iteration's entry of a table of plain integers."""
        if self.parent is None:
            return table[()]
        key = "integers", table.shape, table.tobytes()
        if key not in self._fetched:
            self._fetched[key] = self._from_outside(table, self.parent._integers)
        return self._fetched[key]

    def _select(self, value: Value, starts: Table, spec: Spec) -> Value:
        """The pieces of `value` that begin at `starts`, a table."""
        starts = np.asarray(starts)
        extra = starts.shape[self.bases.ndim :]
        by_iteration = starts.reshape(self.bases.size, *extra)
        offsets = by_iteration.reshape(self.bases.size, -1)[:, 0]
        spread = by_iteration - offsets.reshape((-1,) + (1,) * len(extra))
        if (spread == spread[0]).all():
            offset = self._integers(offsets.reshape(self.bases.shape))
            return _select(value, np.asarray(spread[0]), spec.shape, offset)
        leading = self._integers(starts).reshape(extra + (1,) * len(spec.shape))
        return gather(value, leading + Layout.contiguous(spec.shape).positions())


def _select(value: Value, starts: Table, shape: tuple[int, ...], offset: Value = 0) -> Value:
    layout = Layout.fitting(starts)
    if layout is None:
        return gather(value, offset + np.add.outer(starts, Layout.contiguous(shape).positions()))
    whole_shape, strides = layout.shape + shape, layout.strides + c_strides(shape)
    if isinstance(offset, Node):
        return window(value, offset + layout.offset, shape=whole_shape, strides=strides)
    return view(value, Layout(int(offset) + layout.offset, whole_shape, strides))
