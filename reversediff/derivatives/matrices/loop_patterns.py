"""Following sets of inputs through a long loop of scalars, with each set as the bits of an int.

In `h = h * x[t]`, starting from a constant, `h` is 0b001, then 0b011, then 0b111: each step is the
union of its operands. A `where` whose mask is known takes only the arm that it selects.

This is some fifty times quicker than the general search. It takes no note of zero factors, so it
may find a wider pattern. Without it, the benchmark `SeparateRecurrences` takes 9 times as long.
"""

from collections.abc import Sequence

import numpy as np

from reversediff.derivatives.matrices.index_sets import IndexSets, Ints
from reversediff.derivatives.reverse import passes_derivative
from reversediff.graph.loops import Loop
from reversediff.graph.nodes import Node
from reversediff.primitives.core import Array
from reversediff.primitives.elementwise import Elementwise, where


def is_scalar_loop(loop: Loop) -> bool:
    def is_simple(node: Node) -> bool:
        if node.has_several_results or node.shape:
            return False
        is_leaf = node.is_constant or node in inputs
        return is_leaf or isinstance(node.primitive, Elementwise) or not passes_derivative(node)

    inputs = set(loop.body.inputs)
    return all(map(is_simple, (*inputs, *loop.body.nodes)))


def through_scalar_loop(
    loop: Loop, sets: Sequence[Ints], known: Sequence[Array | None], table: IndexSets
) -> list[Ints]:
    """The sets of a loop's results, given those of its operands and the values that are known."""
    body = loop.body
    slots = {node: slot for slot, node in enumerate((*body.inputs, *body.nodes))}
    rows = range(loop.carried, loop.carried + loop.sequences)
    masks = {body.inputs[k]: mask.tolist() for k in rows if (mask := known[k]) is not None}
    steps = []
    for node in body.nodes:
        if node.operands and passes_derivative(node):
            mask = masks.get(node.operands[0]) if node.primitive is where else None
            steps.append((slots[node], mask, [slots[operand] for operand in node.operands]))

    given = [table.as_bits(names) for names in sets]
    bits = [found[0] for found in given] + [0] * len(body.nodes)
    carried, stacked = loop.split_outputs([slots[node] for node in body.outputs])
    stacks = [[0] * loop.length for _ in stacked]
    for t in loop.order:
        for slot in rows:
            bits[slot] = given[slot][t]
        for slot, mask, sources in steps:
            if mask:
                bits[slot] = bits[sources[1 if mask[t] else 2]]
                continue
            union = 0
            for source in sources:
                union |= bits[source]
            bits[slot] = union
        for stack, slot in zip(stacks, stacked, strict=True):
            stack[t] = bits[slot]
        bits[: loop.carried] = [bits[slot] for slot in carried]
    last = [np.asarray(name) for name in table.from_bits(bits[: loop.carried])]
    return [*last, *map(table.from_bits, stacks)]
