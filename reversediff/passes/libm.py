"""Giving a step the last bit that `math` gives, where the function called that and not NumPy.

Those bits are slow, since they come one number at a time. But libraries agree on a result's
sign, so the guard against a zero divisor in `y / (2 * math.gamma(a))` needs the bits of `a` alone.
"""

from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import INPUT, Graph, Node, reapply, throughout
from reversediff.passes.rounding import COMPARISONS, Flow, is_exact_power, is_step
from reversediff.primitives.core import FLOAT, Value, is_float, pick, primitives_named
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.libm import LIBM, valued
from reversediff.primitives.python_maths import Asked, as_lgamma

# The signs of their operands settle that of the result.
_KEEPING_SIGNS = {INPUT, pick} | primitives_named(
    "multiply divide negative absolute square sqrt where window gather stop_gradient"
)


def with_libm_where_decisive(graph: Graph) -> Graph:
    """For a function's own graph, before NumPy's loops have folded any of its constants."""
    if not any(_is_from_math(node) for node, _ in all_nodes(graph)):
        return graph
    chosen = set(filter(_is_from_math, _decisive(graph)))

    def visit(node: Node, operands: list[Value]) -> Value:
        if node not in chosen:
            return reapply(node, operands)
        if type(node.primitive) is Asked:
            return valued(operands[0], node.primitive.bits(*operands))
        bits = LIBM[node.primitive](*(as_dtype(x, FLOAT) for x in operands))
        return valued(reapply(node, operands), bits)

    return graph.rebuilt(throughout(visit)) if chosen else graph


def _is_from_math(node: Node) -> bool:
    is_meant = node.primitive in LIBM and node.site is not None and node.site.uses_libm
    is_inexact = is_meant and node.dtype == FLOAT and not is_exact_power(node)
    return is_inexact or type(node.primitive) is Asked


def _decisive(graph: Graph) -> set[Node]:
    flow, given = Flow(graph), set(graph.inputs)

    def is_zero(node: Node) -> bool:
        sources = flow.upstream([node], stop=lambda x: x.primitive is not INPUT)
        others = (x for x in sources if x.primitive is not INPUT or x in given)
        return all(x.is_constant and not x.params["value"].any() for x in others)

    signs: list[Node] = []
    bits: list[Node] = []
    for step in filter(is_step, flow.nodes):
        asks_sign = step.primitive in COMPARISONS and any(map(is_zero, step.operands))
        (signs if asks_sign else bits).extend(step.operands)
    for node in flow.upstream(signs, stop=lambda x: x.primitive not in _KEEPING_SIGNS):
        # Beside its roots, the two `lgamma`s may differ in sign.
        if _is_from_math(node) and node.primitive is not as_lgamma:
            bits += node.operands[type(node.primitive) is Asked :]
        elif node.primitive not in _KEEPING_SIGNS and (node.has_several_results or is_float(node)):
            bits.append(node)
    return flow.bits_behind(bits)
