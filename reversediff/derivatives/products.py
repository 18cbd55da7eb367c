"""The derivatives that users ask for, each as a transform of a recorded graph.

In the graph given, the first `count` inputs are differentiated and the first output is the
function's value. The graph returned takes the same inputs, then any vectors that the product
needs. It gives the same outputs, then the derivatives.
"""

from collections.abc import Sequence

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.graph.nodes import Graph, trace
from reversediff.primitives.core import Value, filled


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
