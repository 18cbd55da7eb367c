"""Telling the two sweeps of a derivative's graph apart."""

from reversediff.graph.nodes import Graph, Node, ancestors


def forward_nodes(graph: Graph, primal_outputs: int) -> set[Node]:
    """The nodes that the function's own value and guards need. A loop counts as a whole."""
    roots = *graph.outputs[:primal_outputs], *(x for x in graph.effects if not graph.users[x])
    return set(ancestors(roots, set(graph.inputs).__contains__))
