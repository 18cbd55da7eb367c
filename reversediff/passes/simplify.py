"""Rebuilding a graph through the rewrites, which also folds, merges, hoists and prunes loops."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np

from reversediff.graph.loops import LOOP, Loop, scan
from reversediff.graph.nodes import Graph, Node, ancestors, trace
from reversediff.passes.rewrites import (
    local,  # noqa: F401
    matrix_products,  # noqa: F401
)
from reversediff.passes.rewrites.core import apply, broadcast, reshaped, unbroadcast
from reversediff.primitives.core import Primitive, Value, interleaved

Substitutes: TypeAlias = Mapping[Primitive, Callable[..., Value]]


def simplify(graph: Graph, substitutes: Substitutes | None = None) -> Graph:
    """An equal graph that is cheaper to run, with some primitives replaced by `substitutes`."""
    return trace(lambda *inputs: _simplified(graph, inputs, substitutes or {}), graph.input_specs)


def _simplified(graph: Graph, inputs: Sequence[Value], substitutes: Substitutes) -> list[Value]:
    def visit(node: Node, operands: list[Value]) -> Value:
        if node.primitive is LOOP:
            used = {user.params["index"] for user in graph.users[node]}
            return _pruned_loop(node.params["loop"], operands, used, substitutes)
        if substitute := substitutes.get(node.primitive):
            return broadcast(substitute(*operands), node.shape)
        if not node.has_several_results and not node.size and not node.primitive.raises:
            return np.zeros(*node.spec)
        return apply(node.primitive, *operands, **node.params)

    return graph(*inputs, visit=visit)


def _pruned_loop(
    loop: Loop, operands: Sequence[Value], used: set[int], substitutes: Substitutes
) -> tuple[Value, ...]:
    """The loop without the results and carried values that nothing needs."""
    body = loop.body
    live = [index in used for index in range(len(body.outputs))]
    while True:
        kept = Graph(body.inputs, list(compress(body.outputs, live)), body.effects)
        reached = set(ancestors((*kept.outputs, *kept.effects), set(body.inputs).__contains__))
        carried = [live[i] or body.inputs[i] in reached for i in range(loop.carried)]
        if carried == live[: loop.carried]:
            break
        live[: loop.carried] = carried
    first, sequences, captured = loop.split_inputs(operands)
    row_nodes = loop.split_inputs(body.inputs)[1]
    fixed = [_uniform_row(sequence) for sequence in sequences]
    varying = [n in reached and row is None for n, row in zip(row_nodes, fixed, strict=True)]

    def step(state: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        inputs = [
            *interleaved(carried, state),
            *interleaved(varying, rows, fixed),
            *captured,
        ]
        outputs = _simplified(kept, inputs, substitutes)
        return outputs[: len(state)], outputs[len(state) :]

    arguments = list(compress(first, carried)), list(compress(sequences, varying))
    last, stacks = scan(step, *arguments, loop.length, reverse=loop.reverse)
    return tuple(interleaved(live, [*last, *stacks]))


def _uniform_row(sequence: Value) -> Value:
    """The row that a sequence repeats, if it is known to."""
    core = unbroadcast(sequence)
    if core.ndim == sequence.ndim and core.shape[0] > 1:
        return None
    return broadcast(reshaped(core, core.shape[core.ndim == sequence.ndim :]), sequence.shape[1:])
