"""Batching: applying a graph to many values at once, along a new first axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from reversediff.graph.loops import LOOP, Loop, scan, spread_through
from reversediff.graph.nodes import Graph, Node, reapply, unwrapped
from reversediff.primitives.core import Value


@dataclass(slots=True)
class _Batch:
    rows: Value


def batch(graph: Graph, inputs: Sequence[Value], batched: Sequence[bool], size: int) -> list[Value]:
    """Apply `graph` to each of the `size` rows of the `batched` inputs, and stack the outputs.

    What does not depend on those inputs is computed once.
    """
    outputs = graph(*_marked(inputs, batched), visit=partial(_visit, size))
    return [_rows(output, size) for output in outputs]


def _marked(values: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    return [_Batch(unwrapped(x)) if flag else x for x, flag in zip(values, batched, strict=True)]


def _rows(value: Value, size: int) -> Value:
    return value.rows if type(value) is _Batch else np.broadcast_to(value, (size, *value.shape))


def _visit(size: int, node: Node, values: list[Value]) -> Value:
    batched = [type(value) is _Batch for value in values]
    if not any(batched):
        return reapply(node, values)
    if node.primitive is LOOP:
        return _batch_loop(node.params["loop"], values, batched, size)
    operands = [value.rows if type(value) is _Batch else value for value in values]
    if node.primitive.batch is not None:
        result = node.primitive.batch(operands, batched, **node.params)
    else:
        result = _row_by_row(node, operands, batched, size)
    return tuple(map(_Batch, result)) if node.has_several_results else _Batch(result)


def _row_by_row(node: Node, operands: list[Value], batched: list[bool], size: int) -> Value:
    def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], Sequence[Value]]:
        supply = iter(rows)
        row = [next(supply) if flag else x for x, flag in zip(operands, batched, strict=True)]
        result = reapply(node, row)
        return [], result if node.has_several_results else [result]

    stacks = scan(step, [], list(compress(operands, batched)), size)[1]
    return stacks if node.has_several_results else stacks[0]


def _batch_loop(
    loop: Loop, values: Sequence[Value], batched: Sequence[bool], size: int
) -> tuple[Value, ...]:
    flags_in, flags_out = spread_through(loop, batched)
    carried_flags, row_flags, _ = loop.split_inputs(flags_in)
    stack_flags = loop.split_outputs(flags_out)[1]
    first, sequences, captured = loop.split_inputs(values)

    def bare(items: Sequence[Value], flags: Sequence[bool]) -> list[Value]:
        return [_rows(x, size) if flag else x for x, flag in zip(items, flags, strict=True)]

    def swap_time_and_batch(items: Sequence[Value], flags: Sequence[bool]) -> list[Value]:
        return [np.swapaxes(x, 0, 1) if flag else x for x, flag in zip(items, flags, strict=True)]

    def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        inputs = (*_marked(carried, carried_flags), *_marked(rows, row_flags), *captured)
        new, results = loop.split_outputs(loop.body(*inputs, visit=partial(_visit, size)))
        return bare(new, carried_flags), bare(results, stack_flags)

    by_time = swap_time_and_batch(bare(sequences, row_flags), row_flags)
    last, stacks = scan(
        step, bare(first, carried_flags), by_time, loop.length, reverse=loop.reverse
    )
    by_batch = swap_time_and_batch(stacks, stack_flags)
    return (*_marked(last, carried_flags), *_marked(by_batch, stack_flags))
