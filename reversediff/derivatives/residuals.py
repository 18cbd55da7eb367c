"""Choosing what a loop stores for its reverse sweep, and what the sweep computes again.

The reverse of `s = tanh(s * x[t])` multiplies by three values of the forward half:

    x[t]           a row of a sequence, which the reverse loop can read too
    s              carried, and so stored
    1 - tanh**2    stored, since tanh is costly

A value that is a cheap step or two from these, such as `2 * x[t]`, would be computed again.
"""

from collections.abc import Sequence

from reversediff.graph.nodes import Graph, Node, ancestors
from reversediff.primitives import ufuncs  # noqa: F401  (declares the primitives named here)
from reversediff.primitives.core import is_float, primitives_named
from reversediff.primitives.elementwise import silence
from reversediff.primitives.movement import window

_CHEAP = primitives_named(
    "add subtract multiply negative square absolute sign convert where window pack "
    "less less_equal greater greater_equal equal not_equal"
)

# A longer chain of cheap steps costs more than the load that it saves.
_LONGEST_CHAIN = 2


def choose_residuals(
    joint: Graph,
    adjoint_inputs: Sequence[Node],
    adjoint_outputs: Sequence[Node],
    rows: Sequence[Node],
    captured: Sequence[Node],
) -> tuple[list[Node], list[Node]]:
    """Split a body and its pullback, traced as one graph.

    Returns the nodes that each iteration must store, and the effects of the forward half.
    """

    def depending_on(inputs: set[Node]) -> set[Node]:
        reached = set(inputs)
        for node in joint.nodes:
            if any(operand in reached for operand in node.operands):
                reached.add(node)
        return reached

    backward = depending_on(set(adjoint_inputs))
    # The masks of `silence` are never stored, since an unchecked program has no use for them.
    masks = (node.operands[0] for node in joint.nodes if node.primitive is silence)
    backward.update(node for node in ancestors(masks, is_float) if not is_float(node))
    changing = depending_on(set(joint.inputs) - set(captured))
    at_hand = set(rows)
    saved: list[Node] = []

    def is_derivable(node: Node, steps: int) -> bool:
        pending = [(node, steps)]
        while pending:
            node, steps = pending.pop()
            if node in changing and node not in at_hand:
                steps -= node.primitive is not window
                if steps < 0 or node.primitive not in _CHEAP:
                    return False
                pending += [(operand, steps) for operand in node.operands]
        return True

    def provide(node: Node) -> None:
        if is_derivable(node, _LONGEST_CHAIN):
            return
        missing = {x for x in node.operands if not is_derivable(x, _LONGEST_CHAIN - 1)}
        # Store the source of a view or a broadcast: it is no larger, and may serve others too.
        if node.primitive in _CHEAP and len(missing) == 1:
            (source,) = missing
            is_view = node.primitive is window
            if source.size < node.size + is_view and source.dtype == node.dtype:
                node = source
        at_hand.add(node)
        saved.append(node)

    for node in ancestors(adjoint_outputs, lambda node: node not in backward):
        if node not in backward:
            provide(node)
    return saved, [effect for effect in joint.effects if effect not in backward]
