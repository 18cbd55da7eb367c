"""Shortening the recurrences of a derivative, which are linear in what they carry.

Each operation of a small reverse loop waits for the one before. But a step is only a small matrix
and an offset, which can be found for all steps at once, in vectors:

    for t in reverse:                       A, b = ...                  # For all t.
        s, term = long_chain(s, rows[t])    for t in reverse: states[t] = s; s = A[t] @ s + b[t]
        total += term                       total += sum(long_chain(states, rows)[1])

Without this, the benchmark `lotka_volterra` takes 1.6 times as long.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.batch import batch
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.innermost import to_front
from reversediff.graph.loops import LOOP, Loop, all_nodes, scan, spread
from reversediff.graph.nodes import Graph, Node, reapply, trace
from reversediff.passes.vectorise import can_batch, terms_added
from reversediff.primitives.core import FLOAT, PRIMITIVES, Value, pick, zeros_like
from reversediff.primitives.elementwise import stop_gradient
from reversediff.primitives.movement import pack, window

_FEWEST_STEPS = 64
_LARGEST_STATE = 4
_LARGEST_STACK = 1 << 20

# In cycles: an operation that waits for the last, one that need not, and one lane of a vector.
_IN_TURN, _SIDE_BY_SIDE, _IN_A_VECTOR = 2.5, 0.4, 0.08
_MOST_TIME = 0.9

_FREE = {window, pack, pick, PRIMITIVES["negative"]}


def with_short_recurrences(graph: Graph, exact: set[Node], tidy: Callable[[Graph], Graph]) -> Graph:
    """The graph, but for the rounding of the nodes that are not `exact`, and for new NaNs.

    `tidy` simplifies a graph, and makes the products of the chain rule plain ones.
    """
    loops = {node: node.params["loop"] for node in graph.nodes if node.primitive is LOOP}
    plans = {
        node: plan
        for node, loop in loops.items()
        if _carries_adjoints(loop, exact) and (plan := _plan(loop, tidy))
    }

    def visit(node: Node, operands: list[Value]) -> Value:
        return plans[node](operands) if node in plans else reapply(node, operands)

    return tidy(graph.rebuilt(visit)) if plans else graph


def _carries_adjoints(loop: Loop, exact: set[Node]) -> bool:
    """A checkpoint's second copy of a loop is not `exact` either, but it runs forwards."""
    # A step's Jacobian would not show what passes through a `stop_gradient`.
    is_hiding = any(node.primitive is stop_gradient for node, _ in all_nodes(loop.body))
    return loop.reverse and not is_hiding and exact.isdisjoint(loop.body.inputs[: loop.carried])


def _plan(loop: Loop, tidy: Callable[[Graph], Graph]) -> Callable[..., Value] | None:
    body = loop.body
    totals = [i for i in range(loop.carried) if terms_added(body, i)]
    kept = [i for i in range(loop.carried) if i not in totals]
    size = sum(body.inputs[i].size for i in kept)
    sizes = [node.size for node, _ in all_nodes(body) if not node.has_several_results]
    is_fit = 0 < size <= _LARGEST_STATE and loop.length >= _FEWEST_STEPS and can_batch(body)
    if not is_fit or max(sizes, default=0) * loop.length > _LARGEST_STACK:
        return None
    if any(node.dtype != FLOAT for node in body.inputs[: loop.carried]):
        return None
    recurrence = Graph(body.inputs, [body.outputs[i] for i in kept])
    is_state = [i in kept for i in range(len(body.inputs))]
    in_turn, work = _cycles(recurrence, is_state)
    everything = _work(body)
    old = max(in_turn, _SIDE_BY_SIDE * everything)
    new = max(_IN_TURN * (1 + size.bit_length()), _SIDE_BY_SIDE * 3 * size * (size + 1))
    if new + _IN_A_VECTOR * ((size + 1) * work + everything) > _MOST_TIME * old:
        return None
    matrix = tidy(_columns(recurrence, kept))
    if not spread(matrix, is_state).isdisjoint(matrix.outputs):
        return None
    return lambda operands: _shortened(loop, operands, kept, recurrence, matrix)


def _operations(node: Node) -> int:
    if node.is_constant or node.has_several_results or node.primitive in _FREE:
        return 0
    return int(max(x.size for x in (node, *node.operands)))


def _work(graph: Graph) -> int:
    return sum(_operations(node) * repeats for node, repeats in all_nodes(graph))


def _cycles(graph: Graph, marked: Sequence[bool]) -> tuple[float, int]:
    """The time of the longest chain from the marked inputs, and the work that depends on them."""
    ready = {node: 0.0 for node, flag in zip(graph.inputs, marked, strict=True) if flag}
    work = 0
    for node in graph.nodes:
        if waits := [ready[x] for x in node.operands if x in ready]:
            ready[node] = max(waits) + _IN_TURN * bool(_operations(node))
            work += _operations(node)
            for inner, times in node.subgraphs:
                delay, more = _cycles(inner, [x in ready for x in node.operands])
                ready[node], work = ready[node] + times * delay, work + times * more
    return max(ready.get(node, 0.0) for node in graph.outputs), work


def _elements(values: Sequence[Value]) -> list[Value]:
    return [x[at] for x in values for at in np.ndindex(x.shape)]


def _columns(recurrence: Graph, kept: Sequence[int]) -> Graph:
    """The entries of a step's Jacobian, column by column."""

    def entries(*inputs: Value) -> list[Value]:
        found: list[Value] = []
        for i in kept:
            for unit in np.eye(inputs[i].size):
                seed = unit.reshape(inputs[i].shape)[()]
                seeds = [seed if k == i else None for k in range(len(inputs))]
                slopes = push_forward(recurrence, inputs, seeds)[1]
                found += _elements(list(map(dense, slopes, (x.spec for x in recurrence.outputs))))
        return found

    return trace(entries, recurrence.input_specs)


def _shortened(
    loop: Loop, operands: Sequence[Value], kept: Sequence[int], recurrence: Graph, matrix: Graph
) -> tuple[Value, ...]:
    first, sequences, captured = loop.split_inputs(operands)

    def for_all_steps(graph: Graph, states: dict[int, Value]) -> list[Value]:
        carried = [states[i] if i in states else zeros_like(x) for i, x in enumerate(first)]
        varies = [i in states for i in range(len(first))]
        varies += [True] * len(sequences) + [False] * len(captured)
        return batch(graph, [*carried, *sequences, *captured], varies, loop.length, innermost=True)

    def step(state: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        size = len(state)
        sums = [
            reduce(np.add, map(np.multiply, rows[size + k :: size], state), rows[k])
            for k in range(size)
        ]
        return sums, state

    def joined(elements: Sequence[Value], *length: int) -> dict[int, Value]:
        supply, found = iter(elements), {}
        for i in kept:
            parts = [next(supply) for _ in range(first[i].size)]
            found[i] = pack(*parts, shape=(*first[i].shape, *length))
        return found

    offsets = [x[:, *at] for x in for_all_steps(recurrence, {}) for at in np.ndindex(x.shape[1:])]
    # An entry may overflow where a small state would not. As a NaN, it has the loop run as it was.
    entries = [x + (x - x) for x in for_all_steps(matrix, {})]
    start, tables = _elements([first[i] for i in kept]), [*offsets, *entries]
    last, stacks = scan(step, start, tables, loop.length, reverse=loop.reverse)
    states = {i: to_front(x) for i, x in joined(stacks, loop.length).items()}
    terms, rows = loop.split_outputs(for_all_steps(loop.body, states))
    ends = joined(last)
    carried = [ends[i] if i in ends else x + terms[i].sum(axis=0) for i, x in enumerate(first)]
    return (*carried, *rows)
