"""Computing derivatives with ordinary products, which do not check for zero times infinity.

Where a zero does meet an infinity the product is NaN, and so is a checksum of the derivatives.
The caller then runs the NaN-safe graph instead. Most programs never do, and save a test for each
product. In the same way, the derivative of a determinant takes the matrix to be invertible.
"""

from functools import partial

import numpy as np

from reversediff.graph.checkpoints import barrier
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, trace
from reversediff.passes.factors import with_factors_outside
from reversediff.passes.linear_recurrences import with_short_recurrences
from reversediff.passes.rewrites.core import MULTIPLY, apply
from reversediff.passes.rounding import not_derivatives
from reversediff.passes.simplify import Substitutes, simplify
from reversediff.primitives.core import FLOAT, Value
from reversediff.primitives.elementwise import scale, silence
from reversediff.primitives.linalg.factorisations import refuse_nonzero
from reversediff.primitives.linalg.gaps import inverse_gap, inverse_or_nan
from reversediff.primitives.linalg.matrix_functions import cofactors, cofactors_by_inverse
from reversediff.primitives.movement import gather, scatter, window, write_window

# Each equals the NaN-safe primitive that it replaces, or else gives NaN.
UNCHECKED: Substitutes = {
    scale: partial(apply, MULTIPLY),
    silence: lambda used, value, witness: value,
    cofactors: cofactors_by_inverse,
    inverse_gap: inverse_or_nan,
}


def can_run_unchecked(graph: Graph, primal: Graph) -> bool:
    """Whether a derivative of `primal` would show every stray NaN in its checksum."""
    # A function that takes derivatives itself may branch on them, or return them.
    return not has_checks(primal) and all(_tolerates_nan(node) for node, _ in all_nodes(graph))


def unchecked(graph: Graph, primal_outputs: int) -> Graph:
    """The graph with plain products, and the checksum as a last output."""

    def with_checksum(*inputs: Value) -> list[Value]:
        outputs = graph(*inputs)
        parts = (part for x in outputs[primal_outputs:] for part in _computed_parts(x))
        totals = (np.sum(part).astype(FLOAT) for part in parts)
        return [*outputs, sum(totals, FLOAT.type(0))]

    plain = partial(simplify, substitutes=UNCHECKED)
    found = plain(trace(with_checksum, graph.input_specs))
    found = with_short_recurrences(found, not_derivatives(found, primal_outputs), plain)
    # The checksum must meet each element as it is delivered.
    checksum = set(found.nodes).difference(Graph(found.inputs, found.outputs[:-1]).nodes)
    return with_factors_outside(found, not_derivatives(found, primal_outputs) | checksum)


def has_checks(graph: Graph) -> bool:
    """Whether a graph holds products of the chain rule."""
    return any(node.primitive in UNCHECKED for node, _ in all_nodes(graph))


def _tolerates_nan(node: Node) -> bool:
    """The user's own rules must never be handed a NaN that the NaN-safe graph would not make."""
    primitive = node.primitive
    if primitive is refuse_nonzero:
        return False
    return primitive.is_builtin or node.is_constant or primitive is barrier or bool(node.subgraphs)


def _computed_parts(derivative: Value) -> list[Value]:
    """Where a matrix was unpacked from a compressed form, only that form can hold a NaN."""
    parts, rest = [], derivative
    while type(rest) is Node and rest.primitive in (scatter, write_window):
        rest, _, values = rest.operands
        parts.append(values)
    if type(rest) is not Node or not rest.is_constant:
        parts = [derivative]
    unpacked = sum(part.size for part in parts)
    sources = {x.operands[0] if _is_selection(x) else x for x in parts if type(x) is Node}
    return (
        sorted(sources, key=lambda node: node.serial)
        if sum(x.size for x in sources) < 2 * unpacked
        else parts
    )


def _is_selection(node: Node) -> bool:
    return node.primitive in (gather, window)
