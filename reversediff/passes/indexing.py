"""Turning a loop's reads and writes at its counter into rows, which later passes can vectorise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reversediff.graph.loops import LOOP, Loop, LoopDraft
from reversediff.graph.nodes import Graph, Node, reapply, unwrapped
from reversediff.passes.affine import Affine, AffineForms
from reversediff.passes.forwarding import Addition, Source, additions, sources, updates_of
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import (
    pack,
    scatter_add,
    take_positions,
    window,
    write_window,
)

# In elements. More terms than this are added as they come, rather than stacked.
_MOST_TERMS = 1 << 22


def with_rows(graph: Graph, given: Sequence[Affine | None] = ()) -> Graph:
    """An equal graph. `given` has the forms of its last inputs, in the graph around it."""
    if not any(node.primitive is LOOP for node in graph.nodes):
        return graph
    forms = AffineForms(dict(zip(graph.inputs[::-1], given[::-1], strict=False)), set())

    def visit(node: Node, operands: list[Value]) -> Value:
        # A reverse loop is from a derivative, of a loop that has been through here.
        if node.primitive is not LOOP or node.params["loop"].reverse:
            return reapply(node, operands)
        loop: Loop = node.params["loop"]
        captured = list(map(forms.of, loop.split_inputs(node.operands)[2]))
        return _Rewrite(
            replace(loop, body=with_rows(loop.body, captured)), operands, captured
        ).run()

    return graph.rebuilt(visit)


def _as_counter(sequence: Value) -> Affine | None:
    is_table = isinstance(sequence, np.ndarray) and sequence.dtype == INDEX and sequence.ndim == 1
    layout = Layout.fitting(sequence) if is_table else None
    return None if layout is None else Affine(layout.offset, layout.strides[0])


class _Rewrite:
    def __init__(self, loop: Loop, operands: Sequence[Value], captured: Sequence[Any]) -> None:
        self.loop, body = loop, loop.body
        self.first, self.sequences, self.captured = loop.split_inputs(operands)
        carried, rows, _ = loop.split_inputs(body.inputs)
        self.varying = {*carried, *rows}
        for node in body.nodes:
            if not self.varying.isdisjoint(node.operands):
                self.varying.add(node)
        given = [*[None] * len(carried), *map(_as_counter, self.sequences), *captured]
        self.forms = AffineForms(dict(zip(body.inputs, given, strict=True)), self.varying)

        self.forwarded: dict[int, list[Node]] = {}
        self.added: dict[int, list[Addition]] = {}
        self.sources: dict[Node, list[Source]] = {}
        for index in range(loop.carried):
            if (updates := updates_of(body, index)) is None:
                continue
            size = loop.length * sum(update.operands[2].size for update in updates)
            if (found := sources(body, updates, self.forms, loop.length)) is not None:
                self.forwarded[index] = updates
                self.sources |= found
            elif size <= _MOST_TERMS and (terms := additions(body, updates)):
                self.added[index] = terms
        self.dropped = {x for updates in self.forwarded.values() for x in updates}
        self.dropped |= {x.update for terms in self.added.values() for x in terms}

    def run(self) -> tuple[Value, ...]:
        loop = self.loop
        self.draft = draft = LoopDraft(loop.length)
        self.written: dict[Node, Value] = {}
        kept = [k for k in range(loop.carried) if k not in self.forwarded and k not in self.added]
        state = [draft.carry(x) if k in kept else x for k, x in enumerate(self.first)]
        # What the carried values after those become: another, or some elements of a write.
        self.lagged: list[Value] = []
        inputs = [*state, *map(draft.row_of, self.sequences), *self.captured]
        values = loop.body.evaluate(inputs, self._visit)
        carried, rows = loop.split_outputs([values[node] for node in loop.body.outputs])
        carried = [carried[k] for k in kept] + [
            self._part(x) if type(x) is Source else x for x in self.lagged
        ]

        writes = [update for updates in self.forwarded.values() for update in updates]
        slots = {x: self._slot_for(x, carried, rows) for x in writes}
        starts = {k: len(rows) + 2 * n for n, k in enumerate(self.added)}
        for terms in self.added.values():
            rows += _terms(terms, values)
        last, stacks = draft.close(carried, rows)

        results = dict(zip(kept, last, strict=False))
        for k, start in starts.items():
            results[k] = scatter_add(self.first[k], *stacks[start : start + 2])
        for k, updates in self.forwarded.items():
            results[k] = self.first[k]
            for update in updates:
                step, strides = self._step(update), update.params["strides"]
                value = (stacks if step else last)[slots[update]]
                strides = (step, *strides) if step else strides
                results[k] = write_window(
                    results[k], self._offset(update, 0), value, strides=strides
                )
        own = len(loop.body.outputs) - loop.carried
        return (*(results[k] for k in range(loop.carried)), *stacks[:own])

    def _slot_for(self, update: Node, carried: list[Value], rows: list[Value]) -> int:
        """Where the loop gives what a write leaves behind: all its values, or only the last."""
        value = self.written[update]
        if self._step(update):
            rows.append(value)
            return len(rows) - 1
        if not any(value is x for x in carried):
            self.draft.carry(np.zeros(value.shape, value.dtype)[()])
            carried.append(value)
        return next(k for k, x in enumerate(carried) if x is value)

    def _step(self, node: Node) -> int:
        form = self.forms.of(node.operands[1])
        return 0 if form is None else form.step

    def _offset(self, node: Node, iteration: int) -> Value:
        rows = [x[iteration] if isinstance(x, np.ndarray) else None for x in self.sequences]
        offset = Graph(self.loop.body.inputs, [node.operands[1]])
        return offset(*[None] * self.loop.carried, *rows, *self.captured)[0]

    def _visit(self, node: Node, operands: list[Value]) -> Value:
        if node in self.dropped:
            self.written[node] = operands[2]
            return operands[0]
        if node in self.sources:
            return self._forward(node, operands[0])
        if node.primitive is window and node.operands[0] not in self.varying:
            return self._row(node, operands[0]) if self._step(node) else reapply(node, operands)
        return reapply(node, operands)

    def _row(self, read: Node, base: Value) -> Value:
        shape, strides, step = read.shape, read.params["strides"], self._step(read)
        if not step:
            return window(base, self._offset(read, 0), **read.params)
        shape, strides = (self.loop.length, *shape), (step, *strides)
        return self.draft.row_of(window(base, self._offset(read, 0), shape=shape, strides=strides))

    def _forward(self, read: Node, first: Value) -> Value:
        found = self.sources[read]
        shape = read.shape if len(found) == 1 else (-1,)
        found = [
            x._replace(members=x.members.reshape(shape), indices=x.indices.reshape(shape))
            for x in found
        ]
        parts = [self._from(source, read, first) for source in found]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate([source.members for source in found]))
        return take_positions(pack(*parts, shape=(read.size,)), order.reshape(read.shape))

    def _from(self, source: Source, read: Node, first: Value) -> Value:
        if source.write is None:
            return take_positions(self._row(read, first), source.members)
        if not source.lag:
            return self._part(source)
        early = (window(first, self._offset(read, t), **read.params) for t in range(source.lag))
        now, *later = [self.draft.carry(take_positions(x, source.members)) for x in early]
        self.lagged += [*later, source]
        return now

    def _part(self, source: Source) -> Value:
        assert source.write is not None
        return take_positions(self.written[source.write], source.indices)


def _terms(terms: Sequence[Addition], values: dict[Node, Value]) -> list[Value]:
    """The positions that one iteration adds to, and what it adds, in order."""
    positions, added = [], []
    for update, term, is_negated in terms:
        place, shape = values[update.operands[1]], update.operands[2].shape
        if "strides" in update.params and shape:
            place = place + Layout(0, shape, update.params["strides"]).positions()
        value = np.broadcast_to(unwrapped(values[term]), shape)
        positions.append(place)
        added.append(-value if is_negated else value)
    count = sum(x.size for x in positions)
    return [pack(*positions, shape=(count,)), pack(*added, shape=(count,))]
