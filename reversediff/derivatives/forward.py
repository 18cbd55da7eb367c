"""Forward mode as a transform: each node is followed by the nodes of its tangent."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.reverse import linearise, passes_derivative
from reversediff.graph.loops import LOOP, Loop, scan, spread_through
from reversediff.graph.nodes import Graph, Node, builder, reapply, trace, unwrapped
from reversediff.primitives.core import Value, filled, is_float, spec_of


@dataclass(slots=True)
class _Dual:
    primal: Value
    tangent: Value


def _joined(primals: Sequence[Value], tangents: Sequence[Value]) -> list[Value]:
    return [
        x if t is None or not is_float(x) else _Dual(unwrapped(x), dense(t, spec_of(x)))
        for x, t in zip(primals, tangents, strict=True)
    ]


def _parted(values: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    primals = [x.primal if type(x) is _Dual else x for x in values]
    return primals, [x.tangent if type(x) is _Dual else None for x in values]


def push_forward(
    graph: Graph, inputs: Sequence[Value], tangents: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """Apply `graph`, and return its outputs with their tangents. None stands for zero."""
    return _parted(graph(*_joined(inputs, tangents), visit=_visit))


def _visit(node: Node, values: list[Value]) -> Value:
    operands, tangents = _parted(values)
    if all(tangent is None for tangent in tangents):
        return reapply(node, operands)
    if node.primitive is LOOP:
        return _push_through_loop(node.params["loop"], operands, tangents)
    out = reapply(node, operands)
    if not passes_derivative(node):
        return out
    if node.primitive.jvp is not None:
        tangent = node.primitive.jvp(tangents, out, operands, **node.params)
    else:
        tangent = _transpose_vjp(node, tangents, out, operands)
    return tuple(_joined(out, tangent)) if type(out) is tuple else _joined([out], [tangent])[0]


def _transpose_vjp(
    node: Node, tangents: Sequence[Value], out: Value, operands: Sequence[Value]
) -> Value:
    """A vjp is linear in the adjoint, so its own pullback is the jvp."""
    several = type(out) is tuple
    results = list(out) if several else [out]
    count, wanted = len(results), [tangent is not None for tangent in tangents]

    def pull(*values: Value) -> list[Value]:
        assert node.primitive.vjp is not None
        adjoints, outs, inputs = (
            list(values[:count]),
            values[count : 2 * count],
            values[2 * count :],
        )
        heads = (adjoints, outs) if several else (adjoints[0], outs[0])
        found = node.primitive.vjp(*heads, inputs, wanted, **node.params)
        return [dense(c, x.spec) for c, x in compress(zip(found, inputs, strict=True), wanted)]

    current = builder()
    known_effects = len(current.effects)
    # Any adjoint will do but zero, which a rule would take to mean that the result is unused.
    ones = [current.node(filled(result.shape, 1, result.dtype)) for result in results]
    inputs = [*ones, *results, *operands]
    rule = trace(pull, [spec_of(value) for value in inputs])
    active = [i < count and is_float(value) for i, value in enumerate(inputs)]
    _, pullback = linearise(rule, inputs, active)
    del current.effects[known_effects:]
    found = pullback(list(compress(tangents, wanted)))
    return found[:count] if several else found[0]


def _push_through_loop(
    loop: Loop, operands: Sequence[Value], tangents: Sequence[Value]
) -> tuple[Value, ...]:
    has_tangent = [tangent is not None for tangent in tangents]
    moving_in, moving_out = spread_through(loop, has_tangent, passes_derivative)
    moving_carried, moving_rows, _ = loop.split_inputs(moving_in)
    moving_stacks = loop.split_outputs(moving_out)[1]
    first, sequences, captured = loop.split_inputs(_joined(operands, tangents))

    def flatten(values: Sequence[Value], moving: Sequence[bool]) -> list[Value]:
        pairs = zip(*_parted(values), strict=True)
        return [*_parted(values)[0], *(dense(t, spec_of(x)) for x, t in compress(pairs, moving))]

    def unflatten(values: Sequence[Value], moving: Sequence[bool]) -> list[Value]:
        rest = iter(values[len(moving) :])
        return _joined(values[: len(moving)], [next(rest) if flag else None for flag in moving])

    def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        inputs = (*unflatten(carried, moving_carried), *unflatten(rows, moving_rows), *captured)
        new, results = loop.split_outputs(loop.body(*inputs, visit=_visit))
        return flatten(new, moving_carried), flatten(results, moving_stacks)

    flat = flatten(first, moving_carried), flatten(sequences, moving_rows)
    last, stacks = scan(step, *flat, loop.length, reverse=loop.reverse)
    return (*unflatten(last, moving_carried), *unflatten(stacks, moving_stacks))
