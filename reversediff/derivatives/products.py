"""The derivatives that users ask for, each as a transform of a recorded graph.

In the graph given, the first `count` inputs are differentiated and the first output is the
function's value. The graph returned takes the same inputs, then any vectors that the product
needs. It gives the same outputs, then the derivatives.
"""

from collections.abc import Callable, Sequence

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.batch import batch
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.graph.loops import all_nodes, scan
from reversediff.graph.nodes import Graph, trace
from reversediff.primitives.core import Spec, Value, filled
from reversediff.primitives.elementwise import as_dtype

# Directions are swept together for as long as their intermediates stay under this many elements.
_SWEPT_AT_ONCE = 1 << 22


def _pulled_back(graph: Graph, count: int, inputs: Sequence[Value], seed: Value) -> list[Value]:
    active = [index < count for index in range(len(inputs))]
    others = len(graph.outputs) - 1
    outputs, pullback = linearise(graph, inputs, active, [True] + [False] * others)
    adjoints = pullback([seed] + [None] * others)
    return [*outputs, *(dense(adjoints[i], graph.inputs[i].spec) for i in range(count))]


def value(graph: Graph, count: int) -> Graph:
    return graph


def gradient(graph: Graph, count: int) -> Graph:
    result = graph.outputs[0]
    seed = filled(result.shape, 1, result.dtype)
    return trace(lambda *inputs: _pulled_back(graph, count, inputs, seed), graph.input_specs)


def vjp(graph: Graph, count: int) -> Graph:
    specs = [*graph.input_specs, graph.outputs[0].spec]
    return trace(lambda *inputs: _pulled_back(graph, count, inputs[:-1], inputs[-1]), specs)


def jvp(graph: Graph, count: int, of: slice = slice(1)) -> Graph:
    """Takes a tangent for each differentiated input, and gives those of the outputs `of`."""
    arity = len(graph.inputs)

    def push(*inputs: Value) -> list[Value]:
        tangents = [*inputs[arity:], *[None] * (arity - count)]
        outputs, found = push_forward(graph, inputs[:arity], tangents)
        return [
            *outputs,
            *(dense(t, node.spec) for t, node in zip(found[of], graph.outputs[of], strict=True)),
        ]

    return trace(push, [*graph.input_specs, *graph.input_specs[:count]])


def hvp(graph: Graph, count: int) -> Graph:
    """Gives the gradients, then their products with the tangents."""
    return jvp(gradient(graph, count), count, slice(len(graph.outputs), None))


def jacobian(graph: Graph, count: int, mode: str = "auto") -> Graph:
    """Gives one block for each differentiated input."""
    result, specs = graph.outputs[0].spec, graph.input_specs[:count]
    if mode == "auto":
        # A reverse sweep costs more than a forward one, since it must store and reload.
        mode = "forward" if sum(spec.size for spec in specs) <= 2 * result.size else "reverse"

    def blocks(*inputs: Value) -> list[Value]:
        if mode == "reverse":
            found = _every_direction(vjp(graph, count), inputs, [result], 0, count)
            shaped = [
                rows.reshape(result.shape + s.shape) for rows, s in zip(found, specs, strict=True)
            ]
        else:
            product = jvp(graph, count)
            columns = [_every_direction(product, inputs, specs, i, 1)[0] for i in range(count)]
            shaped = [_as_block(c, result, spec) for c, spec in zip(columns, specs, strict=True)]
        return [*graph(*inputs), *shaped]

    return trace(blocks, graph.input_specs)


def hessian(graph: Graph, count: int) -> Graph:
    """Gives the gradients, then the blocks row by row."""
    first, specs = gradient(graph, count), graph.input_specs[:count]
    product = jvp(first, count, slice(len(graph.outputs), None))

    def blocks(*inputs: Value) -> list[Value]:
        rows = [_every_direction(product, inputs, specs, i, count) for i in range(count)]
        flat = [
            [block.reshape(a.size, b.size) for block, b in zip(row, specs, strict=True)]
            for row, a in zip(rows, specs, strict=True)
        ]
        # The two halves agree only to rounding, and their mean is exactly symmetric.
        symmetric = [
            ((flat[i][j] + flat[j][i].T) * 0.5).reshape(a.shape + b.shape)
            for i, a in enumerate(specs)
            for j, b in enumerate(specs)
        ]
        return [*first(*inputs), *symmetric]

    return trace(blocks, graph.input_specs)


def _as_block(columns: Value, result: Spec, spec: Spec) -> Value:
    matrix = columns.reshape(spec.size, result.size).T
    return as_dtype(matrix.reshape(result.shape + spec.shape), spec.dtype)


def _every_direction(
    product: Graph, inputs: Sequence[Value], vectors: Sequence[Spec], moving: int, results: int
) -> list[Value]:
    """Stack a product's last `results` outputs over the unit vectors of one of its `vectors`."""
    spec = vectors[moving]

    def units(numbers: Value) -> list[Value]:
        rows = as_dtype(numbers[:, None] == np.arange(spec.size), spec.dtype)
        unit_vectors = rows.reshape(numbers.shape + spec.shape)
        return [unit_vectors if index == moving else None for index in range(len(vectors))]

    return sweep_directions(product, inputs, units, spec.size, results)


def sweep_directions(
    product: Graph,
    inputs: Sequence[Value],
    seeds: Callable[[Value], Sequence[Value]],
    directions: int,
    results: int,
) -> list[Value]:
    """Stack a product's last `results` outputs over many vectors, with one forward pass.

    `seeds` maps an array of direction numbers to stacked vectors, with None for zeros.
    """
    wanted = Graph(product.inputs, product.outputs[len(product.outputs) - results :])
    if not directions:
        return [np.zeros((0, *node.shape), node.dtype) for node in wanted.outputs]

    def sweep(numbers: Value) -> list[Value]:
        stacks = seeds(numbers)
        vectors = [
            dense(None, node.spec) if stack is None else stack
            for stack, node in zip(stacks, product.inputs[len(inputs) :], strict=True)
        ]
        flags = [False] * len(inputs) + [stack is not None for stack in stacks]
        return batch(wanted, [*inputs, *vectors], flags, numbers.shape[0])

    largest = max(
        (n.size for n, _ in all_nodes(wanted) if not n.has_several_results and not n.is_constant),
        default=1,
    )
    chunks = -(-directions // max(_SWEPT_AT_ONCE // max(largest, directions), 1))
    if chunks == 1:
        return sweep(np.arange(directions))
    width = -(-directions // chunks)
    numbers = np.minimum(np.arange(chunks * width), directions - 1).reshape(chunks, width)
    stacks = scan(lambda _, rows: ([], sweep(rows[0])), [], [numbers], chunks)[1]
    return [stack.reshape(chunks * width, *stack.shape[2:])[:directions] for stack in stacks]
