"""Batching: applying a graph to many values at once, along a new first axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from reversediff.derivatives.innermost import to_back, to_front, with_batch_last
from reversediff.graph.loops import LOOP, Loop, scan, spread_through
from reversediff.graph.nodes import Graph, Node, reapply, unwrapped
from reversediff.primitives.core import Traced, Value, filled, interleaved
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import write_window


def batch(
    graph: Graph,
    inputs: Sequence[Value],
    batched: Sequence[bool],
    size: int,
    *,
    innermost: bool = False,
    are_directions: bool = False,
) -> list[Value]:
    """Apply `graph` to each of the `size` rows of the `batched` inputs, and stack the outputs.

    What does not depend on those inputs is computed once. With `innermost`, the values in
    between have the new axis last, which suits a graph whose own last axes are short. If the rows
    `are_directions`, their zeros may cancel whatever they multiply.
    """
    batcher = _Batcher(size, innermost, are_directions)
    held = [
        to_back(x) if flag and innermost else x for x, flag in zip(inputs, batched, strict=True)
    ]
    outputs = map(batcher.rows, graph(*_marked(held, batched), visit=batcher.visit))
    return [to_front(x) if innermost else x for x in outputs]


@dataclass(slots=True)
class _Batch:
    rows: Value


def _marked(values: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    return [_Batch(unwrapped(x)) if flag else x for x, flag in zip(values, batched, strict=True)]


@dataclass
class _Batcher:
    size: int
    innermost: bool
    are_directions: bool

    def rows(self, value: Value) -> Value:
        if type(value) is _Batch:
            return value.rows
        repeated = np.broadcast_to(value, (self.size, *value.shape))
        return to_back(repeated) if self.innermost else repeated

    def visit(self, node: Node, values: list[Value]) -> Value:
        batched = [type(value) is _Batch for value in values]
        if not any(batched):
            return reapply(node, values)
        if node.primitive is LOOP:
            return self._loop(node.params["loop"], values, batched)
        operands = [value.rows if type(value) is _Batch else value for value in values]
        may_pick = self.are_directions and node.primitive is matmul and batched == [False, True]
        if may_pick and (columns := self._columns_picked(*operands)) is not None:
            return _Batch(columns)
        if not self.innermost:
            return _batches(node, self._with_batch_first(node, operands, batched))
        if (result := with_batch_last(node, operands, batched, self.size)) is None:
            moved = [to_front(x) if flag else x for x, flag in zip(operands, batched, strict=True)]
            found = self._with_batch_first(node, moved, batched)
            result = tuple(map(to_back, found)) if node.has_several_results else to_back(found)
        return _batches(node, result)

    def _columns_picked(self, matrix: Value, vectors: Value) -> Value:
        """The products without arithmetic, if the vectors are a stretch of an identity matrix.

        Without this, the Hessian of `spectrum` in benchmarks/further takes 1.5 times as long.
        """
        if isinstance(vectors, Traced) or (matrix.ndim, vectors.ndim) != (2, 3):
            return None
        rows, (height, width) = to_front(vectors) if self.innermost else vectors, matrix.shape
        first = int(np.argmax(rows[:, 0, 0])) if rows.size else self.size
        identity = np.eye(self.size, width, -first)[..., None]
        if first + width > self.size or not np.array_equal(rows, identity):
            return None
        shape, start, strides = (self.size, height, 1), first * height, (1, height)
        if self.innermost:
            shape, start, strides = (height, 1, self.size), first, (self.size, 1)
        return write_window(
            filled(shape, 0, matrix.dtype), np.int64(start), matrix, strides=strides
        )

    def _with_batch_first(self, node: Node, operands: list[Value], batched: list[bool]) -> Value:
        if node.primitive.batch is not None:
            return node.primitive.batch(operands, batched, **node.params)

        def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], Sequence[Value]]:
            result = reapply(node, interleaved(batched, rows, operands))
            return [], result if node.has_several_results else [result]

        stacks = scan(step, [], list(compress(operands, batched)), self.size)[1]
        return stacks if node.has_several_results else stacks[0]

    def _loop(self, loop: Loop, values: list[Value], batched: list[bool]) -> tuple[Value, ...]:
        flags_in, flags_out = spread_through(loop, batched)
        carried_flags, row_flags, _ = loop.split_inputs(flags_in)
        stack_flags = loop.split_outputs(flags_out)[1]
        first, sequences, captured = loop.split_inputs(values)

        def bare(items: Sequence[Value], flags: Sequence[bool]) -> list[Value]:
            return [self.rows(x) if flag else x for x, flag in zip(items, flags, strict=True)]

        def swap_time_and_batch(items: Sequence[Value], flags: Sequence[bool]) -> list[Value]:
            pairs = zip(items, flags, strict=True)
            return [np.swapaxes(x, 0, 1) if flag and not self.innermost else x for x, flag in pairs]

        def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            inputs = (*_marked(carried, carried_flags), *_marked(rows, row_flags), *captured)
            new, results = loop.split_outputs(loop.body(*inputs, visit=self.visit))
            return bare(new, carried_flags), bare(results, stack_flags)

        by_time = swap_time_and_batch(bare(sequences, row_flags), row_flags)
        last, stacks = scan(
            step, bare(first, carried_flags), by_time, loop.length, reverse=loop.reverse
        )
        by_batch = swap_time_and_batch(stacks, stack_flags)
        return (*_marked(last, carried_flags), *_marked(by_batch, stack_flags))


def _batches(node: Node, result: Value) -> Value:
    return tuple(map(_Batch, result)) if node.has_several_results else _Batch(result)
