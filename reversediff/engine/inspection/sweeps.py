"""Telling the two sweeps of a derivative's graph apart."""

from collections.abc import Sequence

from reversediff.graph.loops import LOOP
from reversediff.graph.nodes import Graph, Node, ancestors


def forward_nodes(graph: Graph, primal_outputs: int) -> set[Node]:
    """The nodes that the function's own value and guards need, inside loops too."""
    return _needed(graph, graph.outputs[:primal_outputs])


def _needed(graph: Graph, outputs: Sequence[Node]) -> set[Node]:
    roots = *outputs, *(x for x in graph.effects if not graph.users[x])
    nodes = set(ancestors(roots, set(graph.inputs).__contains__))
    for node in [node for node in nodes if node.primitive is LOOP]:
        # A forward loop also stacks partial derivatives, which only the reverse one reads.
        loop = node.params["loop"]
        picked = [user.params["index"] for user in graph.users[node] if user in nodes]
        nodes |= _needed(loop.body, [loop.body.outputs[i] for i in (*range(loop.carried), *picked)])
    return nodes
