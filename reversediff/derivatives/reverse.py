"""Reverse mode as a transform: it writes the derivative as further nodes of a graph."""

from collections.abc import Callable, Sequence
from itertools import compress

from reversediff.bounds import longest_history
from reversediff.derivatives.adjoints import Adjoints, dense
from reversediff.derivatives.outer_products import with_products, without_products
from reversediff.derivatives.residuals import choose_residuals
from reversediff.graph.checkpoints import barrier, in_segments
from reversediff.graph.loops import LOOP, Loop, scan, spread, spread_through
from reversediff.graph.nodes import Graph, Node, ancestors, builder, reapply, trace
from reversediff.primitives.core import Value, is_float, pick, spec_of, zeros_like

# Maps the adjoints of the outputs to those of the inputs. None stands for zero on both sides.
Pullback = Callable[..., list[Value]]

# A shorter loop would save too little by recomputing.
_FEWEST_TO_SEGMENT = 16


def passes_derivative(node: Node) -> bool:
    if node.primitive is pick:
        return is_float(node)
    return node.primitive.vjp is not None and (node.has_several_results or is_float(node))


def linearise(
    graph: Graph,
    inputs: Sequence[Value],
    active: Sequence[bool],
    seeded: Sequence[bool] | None = None,
) -> tuple[list[Value], Pullback]:
    """Apply `graph` to `inputs`, and return its outputs with their pullback.

    The pullback visits only what lies between the `active` inputs and the `seeded` outputs.
    Its optional second argument holds adjoints for the inputs to start from.
    """
    varied = spread(graph, active, passes_derivative)
    targets = graph.outputs if seeded is None else compress(graph.outputs, seeded)
    ends = set(graph.inputs)
    between = varied.intersection(ancestors(targets, lambda n: n in ends or n not in varied))
    loop_pullbacks: dict[Node, Pullback] = {}

    def visit(node: Node, operands: list[Value]) -> Value:
        if node.primitive is not LOOP or node not in between:
            return reapply(node, operands)
        used = {user.params["index"] for user in graph.users[node] if user in between}
        results, loop_pullbacks[node] = _linearise_loop(
            node.params["loop"],
            operands,
            [operand in between for operand in node.operands],
            [index in used for index in range(len(node.spec))],
        )
        return results

    values = graph.evaluate(inputs, visit)

    def pullback(seeds: Sequence[Value], initial: Sequence[Value] = ()) -> list[Value]:
        adjoints, current = Adjoints(), builder()
        outer_site = current.site
        starts = (
            *zip(graph.inputs, initial, strict=False),
            *zip(graph.outputs, seeds, strict=True),
        )
        for node, seed in starts:
            if seed is not None and (node in between or node in ends):
                adjoints.add(node, seed, node.spec)
        for node in reversed(graph.nodes):
            if node not in adjoints:
                continue
            current.site = node.site or outer_site
            adjoint = adjoints.take(node, node.spec)
            if node.primitive is pick:
                (source,) = node.operands
                adjoints.add_to_result(source, node.params["index"], adjoint, len(source.spec))
                continue
            wanted = [operand in between for operand in node.operands]
            if node.primitive is LOOP:
                contributions = loop_pullbacks[node](adjoint)
            else:
                assert node.primitive.vjp is not None
                operands = [values[operand] for operand in node.operands]
                rule = node.primitive.vjp
                contributions = rule(adjoint, values[node], operands, wanted, **node.params)
            for operand, contribution, flag in zip(
                node.operands, contributions, wanted, strict=True
            ):
                if flag and contribution is not None:
                    adjoints.add(operand, contribution, operand.spec)
        current.site = outer_site
        return [adjoints.take(node, node.spec) for node in graph.inputs]

    return [values[output] for output in graph.outputs], pullback


def _needed_outputs(loop: Loop, varied: Sequence[bool], used: Sequence[bool]) -> list[bool]:
    """Which of a body's outputs receive an adjoint, in any iteration."""
    body, needed = loop.body, [a and b for a, b in zip(varied, used, strict=True)]
    while True:
        reached = set(ancestors(compress(body.outputs, needed), set(body.inputs).__contains__))
        carried = [
            needed[i] or (varied[i] and body.inputs[i] in reached) for i in range(loop.carried)
        ]
        if carried == needed[: loop.carried]:
            return needed
        needed[: loop.carried] = carried


def _linearise_loop(
    loop: Loop, operands: Sequence[Value], wanted: Sequence[bool], used: Sequence[bool]
) -> tuple[tuple[Value, ...], Pullback]:
    """Run a loop so that it stacks what its pullback, a loop the other way, will need.

    For `h = w * h + u[t]`, with `h` carried, `u` a sequence and `w` captured:

        forward     stack[t] = h;  h = w * h + u[t]
        backward    du[t] = dh;  dw += dh * stack[t];  dh = w * dh

    So the adjoint of a carried value is carried, that of a sequence is stacked, and that of a
    captured value is a total.
    """
    body = loop.body
    active, varied = spread_through(loop, wanted, passes_derivative)
    seeded = _needed_outputs(loop, varied, used)
    active[: loop.carried] = seeded[: loop.carried]

    # The reverse loop carries the adjoints of carried values, and totals for captured ones.
    carried_in, rows_in, captured_in = loop.split_inputs(range(len(body.inputs)))
    carried = [i for i in carried_in if active[i]]
    totals = [i for i in captured_in if active[i]]
    rows = [i for i in rows_in if active[i]]
    stacks = [i for i in range(loop.carried, len(body.outputs)) if seeded[i]]

    def both_ways(*values: Value) -> list[Value]:
        inputs, adjoints = values[: len(body.inputs)], iter(values[len(body.inputs) :])
        outputs, pull = linearise(body, inputs, active, seeded)
        seeds = {i: next(adjoints) for i in carried}
        initial = {i: next(adjoints) for i in totals}
        seeds |= {i: next(adjoints) for i in stacks}
        found = pull(
            [seeds.get(i) for i in range(len(outputs))],
            [initial.get(i) for i in range(len(inputs))],
        )
        return [*outputs, *(dense(found[i], inputs[i].spec) for i in (*carried, *totals, *rows))]

    adjoint_specs = [body.inputs[i].spec for i in (*carried, *totals)]
    adjoint_specs += [body.outputs[i].spec for i in stacks]
    joint = trace(both_ways, [*body.input_specs, *adjoint_specs])
    primal_in, adjoint_in = joint.inputs[: len(body.inputs)], joint.inputs[len(body.inputs) :]
    primal_out, adjoint_out = joint.outputs[: len(body.outputs)], joint.outputs[len(body.outputs) :]
    _, row_nodes, captured_nodes = loop.split_inputs(primal_in)
    saved, effects = choose_residuals(joint, adjoint_in, adjoint_out, row_nodes, captured_nodes)

    row_bytes = sum(node.size * node.dtype.itemsize for node in saved)
    if loop.length >= _FEWEST_TO_SEGMENT and loop.length * row_bytes > longest_history():
        segmented = in_segments(loop, [spec_of(operand) for operand in operands])
        outputs, pull = linearise(segmented, operands, wanted, used)
        return tuple(outputs), pull

    forward_body = Graph(primal_in, [*primal_out, *saved], effects)
    forward = Loop(forward_body, loop.length, loop.carried, loop.sequences, loop.reverse)
    everything = forward.run(operands)
    results, residuals = everything[: len(primal_out)], everything[len(primal_out) :]
    backward = Graph([*adjoint_in, *saved, *row_nodes, *captured_nodes], adjoint_out)

    # A checkpoint asks that nothing more be stacked.
    is_lean = any(node.primitive is barrier for node in joint.nodes)
    deferrable = [] if is_lean else range(len(carried), len(carried) + len(totals))

    def pullback(adjoints: Sequence[Value]) -> list[Value]:
        deferred: dict[int, slice] = {}

        def step(state: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
            found = backward(*state, *row, *captured)
            for k in deferrable:
                found[k], factors = without_products(found[k], loop.length)
                deferred[k] = slice(start := len(found) - len(state), start + len(factors))
                found += factors
            return found[: len(state)], found[len(state) :]

        def adjoint_of(index: int) -> Value:
            return zeros_like(results[index]) if adjoints[index] is None else adjoints[index]

        _, sequences, captured = loop.split_inputs(operands)
        first = [*map(adjoint_of, carried), *(zeros_like(operands[i]) for i in totals)]
        inputs = [*map(adjoint_of, stacks), *residuals, *sequences]
        last, stacked = scan(step, first, inputs, loop.length, reverse=not loop.reverse)
        for k, factors in deferred.items():
            last[k] = with_products(last[k], stacked[factors])
        found = dict(zip((*carried, *totals, *rows), (*last, *stacked[: len(rows)]), strict=True))
        return [found.get(i) for i in range(len(operands))]

    return results, pullback
