"""The loop primitive: a body run a fixed number of times."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from reversediff.graph.nodes import (
    Graph,
    HigherOrder,
    Node,
    Visitor,
    ancestors,
    builder,
    is_building,
    placeholder,
    reapply,
)
from reversediff.primitives.core import Spec, Value, spec_of
from reversediff.primitives.movement import pack

T = TypeVar("T")

# Maps the carried values and this iteration's rows to new carried values and rows of results.
Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclass(frozen=True, eq=False)
class Loop:
    """The parameter of a loop node.

    The node's operands are the first carried values, then sequences with one row for each
    iteration, then the values that the body captures. Its results are the last carried values,
    then stacks with one row from each iteration. The body's inputs and outputs are in the same
    order. A `reverse` loop visits the rows from the last to the first.
    """

    body: Graph
    length: int
    carried: int
    sequences: int
    reverse: bool = False

    def split_inputs(self, items: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        middle = self.carried + self.sequences
        return list(items[: self.carried]), list(items[self.carried : middle]), list(items[middle:])

    def split_outputs(self, items: Sequence[T]) -> tuple[list[T], list[T]]:
        return list(items[: self.carried]), list(items[self.carried :])

    @property
    def order(self) -> range:
        return range(self.length)[:: -1 if self.reverse else 1]

    def run(self, operands: Sequence[Value], visit: Visitor = reapply) -> tuple[Value, ...]:
        first, sequences, captured = self.split_inputs(operands)

        def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            return self.split_outputs(self.body(*carried, *rows, *captured, visit=visit))

        last, stacks = scan(step, first, sequences, self.length, reverse=self.reverse)
        return (*last, *stacks)

    def __repr__(self) -> str:
        return f"{self.length} times" + " in reverse" * self.reverse


def _infer(*specs: Spec, loop: Loop) -> list[Spec]:
    carried, rows = loop.split_outputs(loop.body.outputs)
    stacks = [Spec((loop.length, *row.shape), row.dtype) for row in rows]
    return [*(node.spec for node in carried), *stacks]


LOOP = HigherOrder(
    "loop",
    lambda operands, visit, *, loop: loop.run(operands, visit),
    _infer,
    lambda *, loop: [(loop.body, loop.length)],
)


class LoopDraft:
    """A loop under construction. Its body may use any node from outside, which it captures."""

    def __init__(self, length: int, *, reverse: bool = False) -> None:
        self.length = length
        self.reverse = reverse
        self._builder = builder()
        self._builder.depth = self.depth = self._builder.depth + 1
        self._first_effect = len(self._builder.effects)
        self._carried: list[tuple[Node, Value]] = []
        self._rows: list[tuple[Node, Value]] = []

    def carry(self, first: Value) -> Node:
        self._carried.append((placeholder(spec_of(first), self.depth), first))
        return self._carried[-1][0]

    def row_of(self, sequence: Value) -> Node:
        spec = Spec(sequence.shape[1:], sequence.dtype)
        self._rows.append((placeholder(spec, self.depth), sequence))
        return self._rows[-1][0]

    @cached_property
    def counter(self) -> Node:
        """The number of the row."""
        return self.row_of(np.arange(self.length))

    def close(
        self, carried: Sequence[Value], rows: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        """Finish the loop, given the body's outputs. Returns the last values and the stacks."""
        current = self._builder
        current.depth -= 1
        recent = current.effects[self._first_effect :]
        effects = [node for node in recent if node.depth == self.depth]
        current.effects[self._first_effect :] = [n for n in recent if n.depth != self.depth]
        outputs = [current.node(value) for value in (*carried, *rows)]
        # What does not depend on the loop's variables stays outside, which hoists it.
        reached = ancestors((*outputs, *effects), lambda node: node.depth < self.depth)
        captured = [node for node in reached if node.depth < self.depth and not node.is_constant]
        pairs = [*self._carried, *self._rows, *zip(captured, captured, strict=True)]
        body = Graph([inside for inside, _ in pairs], outputs, effects)
        loop = Loop(body, self.length, len(self._carried), len(self._rows), self.reverse)
        if not outputs and not effects:
            return [], []
        operands = [outside for _, outside in pairs] or [np.False_]
        if not pairs:
            body.inputs = (placeholder(spec_of(np.False_)),)
        return loop.split_outputs(current.add(LOOP, operands, {"loop": loop}))


def scan(
    step: Step,
    first: Sequence[Value],
    sequences: Sequence[Value],
    length: int,
    *,
    reverse: bool = False,
) -> tuple[list[Value], list[Value]]:
    """Loop over `step`: as a node while a graph is being built, and at once otherwise."""
    if is_building():
        draft = LoopDraft(length, reverse=reverse)
        carried = [draft.carry(value) for value in first]
        return draft.close(*step(carried, [draft.row_of(sequence) for sequence in sequences]))
    state: Sequence[Value] = first
    results: list[Sequence[Value]] = [()] * length
    for t in range(length)[:: -1 if reverse else 1]:
        state, results[t] = step(list(state), [sequence[t] for sequence in sequences])
    stacks = [pack(*rows, shape=(length, *rows[0].shape)) for rows in zip(*results, strict=True)]
    return list(state), stacks


def all_nodes(graph: Graph, repeats: int = 1) -> Iterator[tuple[Node, int]]:
    """Every node at any depth, with how many times one run evaluates it."""
    for node in graph.nodes:
        yield node, repeats
        for subgraph, times in node.subgraphs:
            yield from all_nodes(subgraph, repeats * times)


def spread(
    graph: Graph, marked: Sequence[bool], passes: Callable[[Node], bool] = lambda node: True
) -> set[Node]:
    """The marked inputs, and the nodes that depend on them through nodes that `pass`."""
    reached = {node for node, flag in zip(graph.inputs, marked, strict=True) if flag}
    results: dict[Node, list[bool]] = {}
    for node in graph.nodes:
        flags = [operand in reached for operand in node.operands]
        if not any(flags):
            continue
        if node.primitive is LOOP:
            results[node] = spread_through(node.params["loop"], flags, passes)[1]
            reached.add(node)
        elif passes(node) and (
            node.operands[0] not in results or results[node.operands[0]][node.params["index"]]
        ):
            reached.add(node)
    return reached


def spread_through(
    loop: Loop, marked: Sequence[bool], passes: Callable[[Node], bool] = lambda node: True
) -> tuple[list[bool], list[bool]]:
    """Which of a body's inputs and outputs depend on the marked operands, in any iteration."""
    inputs = list(marked)
    while True:
        reached = spread(loop.body, inputs, passes)
        outputs = [node in reached for node in loop.body.outputs]
        carried = [a or b for a, b in zip(inputs[: loop.carried], outputs, strict=False)]
        if carried == inputs[: loop.carried]:
            return inputs, carried + outputs[loop.carried :]
        inputs[: loop.carried] = carried
