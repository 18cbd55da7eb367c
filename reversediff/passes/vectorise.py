"""Moving work out of loops, leaving only the recurrence.

What does not depend on a carried value becomes array operations before the loop. What no
carried value depends on, running totals included, becomes array operations after it. A loop of
independent iterations disappears altogether.
"""

from collections.abc import Sequence

from reversediff.derivatives.batch import batch
from reversediff.graph.loops import LOOP, Loop, all_nodes, scan
from reversediff.graph.nodes import Graph, Node, ancestors, reapply, trace
from reversediff.primitives.core import Value, pick
from reversediff.primitives.reductions import reduce_sum

# Beside a recurrence, larger values gain nothing from being stacked.
_LARGEST_ROW = 128
_LARGEST_STACK = 1 << 22


def vectorise(graph: Graph) -> Graph:
    if not any(node.primitive is LOOP for node in graph.nodes):
        return graph
    return trace(lambda *inputs: graph(*inputs, visit=_visit), graph.input_specs)


def _visit(node: Node, operands: list[Value]) -> Value:
    if node.primitive is not LOOP:
        return reapply(node, operands)
    loop: Loop = node.params["loop"]
    loop = Loop(vectorise(loop.body), loop.length, loop.carried, loop.sequences, loop.reverse)
    totals = {i: terms for i in range(loop.carried) if (terms := _terms_added(loop.body, i))}
    return _split(loop, operands, totals) if _can_split(loop, totals) else loop.run(operands)


def _terms_added(body: Graph, index: int) -> list[tuple[bool, Node]]:
    """If a carried value is only a running total, each term and whether it is subtracted."""
    terms = []
    total = body.inputs[index]
    while total is not body.outputs[index]:
        users = body.users[total]
        if len(users) != 1 or any(total is output for output in body.outputs):
            return []
        (user,) = users
        if user.primitive.name not in ("add", "subtract") or user.spec != total.spec:
            return []
        subtracts, is_left = user.primitive.name == "subtract", user.operands[0] is total
        term = user.operands[is_left]
        if (subtracts and not is_left) or term.dtype != total.dtype or term.dtype == bool:
            return []
        terms.append((subtracts, term))
        total = user
    is_private = not body.users[total] and sum(total is output for output in body.outputs) == 1
    return terms if is_private else []


def _can_split(loop: Loop, totals: dict[int, list[tuple[bool, Node]]]) -> bool:
    nodes = [node for node, _ in all_nodes(loop.body) if not node.is_constant]
    # The user's own primitives must run in order, each behind the guards that came before it.
    if any(n.primitive.batch is None and n.primitive not in (LOOP, pick) for n in nodes):
        return False
    largest = max((n.size for n in nodes if not n.has_several_results), default=0)
    has_recurrence = len(totals) < loop.carried
    return largest * loop.length <= _LARGEST_STACK and not (
        has_recurrence and largest > _LARGEST_ROW
    )


def _split(
    loop: Loop, operands: Sequence[Value], totals: dict[int, list[tuple[bool, Node]]]
) -> tuple[Value, ...]:
    body = loop.body
    first, sequences, captured = loop.split_inputs(operands)
    _, rows_in, captured_in = loop.split_inputs(body.inputs)
    kept = [i for i in range(loop.carried) if i not in totals]
    state_in, state_out = [body.inputs[i] for i in kept], [body.outputs[i] for i in kept]
    terms = [term for added in totals.values() for _, term in added]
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
        results[index] = first[index]
        for subtracts, _ in added:
            amount = reduce_sum(next(stacked_terms), axes=(0,))
            results[index] = results[index] - amount if subtracts else results[index] + amount
    return (*(results[i] for i in range(loop.carried)), *after[: len(wanted) - len(terms)])


def _is_pick(node: Node, inside: set[Node]) -> bool:
    return node.primitive is pick and node.operands[0] in inside
