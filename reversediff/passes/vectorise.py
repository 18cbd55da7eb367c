"""Moving work out of loops, leaving only the recurrence.

What does not depend on a carried value becomes array operations before the loop. What no
carried value depends on, running totals included, becomes array operations after it. A loop of
independent iterations disappears altogether.

    for t in range(n):                   pushes = exp(data)
        h = a * h + exp(data[t])    ->   for t in range(n): hs[t] = h = a * h + pushes[t]
        total += log(h)                  total += sum(log(hs))
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reversediff.derivatives.batch import batch
from reversediff.graph.loops import LOOP, Loop, all_nodes, scan
from reversediff.graph.nodes import Graph, Node, ancestors, reapply
from reversediff.primitives.core import PRIMITIVES, Shape, Value, pick
from reversediff.primitives.movement import pack
from reversediff.primitives.reductions import ordered_sum

_ADD, _SUBTRACT = PRIMITIVES["add"], PRIMITIVES["subtract"]

# Beside a recurrence, larger values gain nothing from being stacked.
_LARGEST_ROW = 128
_LARGEST_STACK = 1 << 22


def vectorise(graph: Graph) -> Graph:
    if not any(node.primitive is LOOP for node in graph.nodes):
        return graph
    return graph.rebuilt(_visit)


def _visit(node: Node, operands: list[Value]) -> Value:
    if node.primitive is not LOOP:
        return reapply(node, operands)
    loop: Loop = node.params["loop"]
    loop = replace(loop, body=vectorise(loop.body))
    totals = {i: terms for i in range(loop.carried) if (terms := terms_added(loop.body, i))}
    return _split(loop, operands, totals) if _can_split(loop, totals) else loop.run(operands)


class _Term(NamedTuple):
    """What an iteration adds to a total: one value, or the rows that an inner loop made."""

    node: Node
    is_subtracted: bool = False
    has_rows: bool = False

    def rows(self, stack: Value, shape: Shape) -> Value:
        """From its values in all iterations, a row of what each adds to a total of this shape."""
        length, *own = stack.shape
        if not self.has_rows:
            padded = stack.reshape(length, *[1] * (len(shape) - len(own)), *own)
            stack = np.broadcast_to(padded, (length, *shape))
        return (-stack if self.is_subtracted else stack).reshape(length, -1)


def terms_added(body: Graph, index: int) -> list[_Term]:
    """If a carried value is only a running total, its terms in order."""
    terms = []
    total = body.inputs[index]
    if not total.size:
        return []
    while total is not body.outputs[index]:
        users = body.users[total]
        if len(users) != 1 or any(total is output for output in body.outputs):
            return []
        (user,) = users
        if (inner := _inner_total(body, user, total)) is not None:
            terms.append(_Term(user.operands[1], has_rows=True))
            total = inner
            continue
        if user.primitive not in (_ADD, _SUBTRACT) or user.spec != total.spec:
            return []
        subtracts, is_left = user.primitive is _SUBTRACT, user.operands[0] is total
        term = user.operands[is_left]
        if (subtracts and not is_left) or term.dtype != total.dtype or term.dtype == bool:
            return []
        terms.append(_Term(term, subtracts))
        total = user
    is_private = not body.users[total] and sum(total is output for output in body.outputs) == 1
    return terms if is_private else []


def _inner_total(body: Graph, rows: Node, total: Node) -> Node | None:
    """The sum of `rows`, if that is all they are for and they are as `_added_up` packs them."""
    if rows.primitive is not pack or len(rows.operands) != 2 or rows.operands[0] is not total:
        return None
    users = body.users[rows]
    if len(users) != 1 or any(rows is output for output in body.outputs):
        return None
    is_sum = users[0].primitive is ordered_sum and users[0].params["axes"] == (0,)
    return users[0] if is_sum and users[0].spec == total.spec else None


def _added_up(first: Value, parts: Sequence[Value]) -> Value:
    """A running total, given the rows of each term.

    The order is the loop's. Summing each term alone would lose `t += big + x; t -= big`.
    """
    terms = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    count = terms.size // first.size
    if isinstance(first, Node) or first.any():
        return ordered_sum(pack(first, terms, shape=(1 + count, *first.shape)), axes=(0,))
    return ordered_sum(terms.reshape(count, *first.shape), axes=(0,))


def can_batch(body: Graph) -> bool:
    """The user's own primitives must run in order, each behind the guards that came before it."""
    primitives = {node.primitive for node, _ in all_nodes(body) if not node.is_constant}
    return all(primitive.batch is not None for primitive in primitives - {LOOP, pick})


def _can_split(loop: Loop, totals: dict[int, list[_Term]]) -> bool:
    if not can_batch(loop.body):
        return False
    nodes = [node for node, _ in all_nodes(loop.body) if not node.is_constant]
    largest = max((n.size for n in nodes if not n.has_several_results), default=0)
    has_recurrence = len(totals) < loop.carried
    return largest * loop.length <= _LARGEST_STACK and not (
        has_recurrence and largest > _LARGEST_ROW
    )


def _split(
    loop: Loop, operands: Sequence[Value], totals: dict[int, list[_Term]]
) -> tuple[Value, ...]:
    body = loop.body
    first, sequences, captured = loop.split_inputs(operands)
    _, rows_in, captured_in = loop.split_inputs(body.inputs)
    kept = [i for i in range(loop.carried) if i not in totals]
    state_in, state_out = [body.inputs[i] for i in kept], [body.outputs[i] for i in kept]
    terms = [term.node for added in totals.values() for term in added]
    wanted = [*body.outputs[loop.carried :], *terms]

    feeds_state = set(ancestors(state_out, set(body.inputs).__contains__))
    inside, varying = set(state_in), set(rows_in)
    for node in body.nodes:
        if any(x in inside for x in node.operands) and (
            node in feeds_state or _is_pick(node, inside)
        ):
            inside.add(node)
        elif any(x in varying for x in node.operands):
            varying.add(node)
    inner_effects = [effect for effect in body.effects if effect in inside]
    outer_effects = [effect for effect in body.effects if effect not in inside]

    def frontier(roots: Sequence[Node], stops: set[Node]) -> list[Node]:
        ends = stops.union(body.inputs)
        return [node for node in ancestors(roots, ends.__contains__) if node in stops]

    def for_all_rows(graph: Graph, stacks: Sequence[Value]) -> list[Value]:
        inputs = [*stacks, *sequences, *captured]
        return batch(
            graph,
            inputs,
            [i < len(inputs) - len(captured) for i in range(len(inputs))],
            loop.length,
        )

    stored = frontier([*wanted, *outer_effects], inside)
    fed = frontier([*state_out, *stored, *inner_effects], varying - inside)
    recurrence = Graph([*state_in, *fed, *captured_in], [*state_out, *stored], inner_effects)

    def step(state: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        outputs = recurrence(*state, *rows, *captured)
        return outputs[: len(kept)], outputs[len(kept) :]

    before = for_all_rows(Graph([*rows_in, *captured_in], fed), [])
    last, stacks = scan(step, [first[i] for i in kept], before, loop.length, reverse=loop.reverse)
    after = for_all_rows(Graph([*stored, *rows_in, *captured_in], wanted, outer_effects), stacks)

    results = dict(zip(kept, last, strict=True))
    stacked_terms = iter(after[len(wanted) - len(terms) :])
    for index, added in totals.items():
        pairs = zip(added, stacked_terms, strict=False)
        parts = [term.rows(stack, first[index].shape) for term, stack in pairs]
        results[index] = _added_up(first[index], parts)
    return (*(results[i] for i in range(loop.carried)), *after[: len(wanted) - len(terms)])


def _is_pick(node: Node, inside: set[Node]) -> bool:
    return node.primitive is pick and node.operands[0] in inside
