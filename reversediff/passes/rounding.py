"""Choosing where a program may round otherwise than the plain function.

Quicker arithmetic moves a result by a rounding or so. That is harmless until the result meets a
step: a comparison, a `floor`, an index. `floor(0.1 ** -2)` is 99, but `floor((1 / 0.1) ** 2)` is
100. So whatever feeds one of the function's steps is *decisive*, and is computed as NumPy does it,
or as the C library does where the function used that.
A running total, in a loop or in bins, keeps its order unless its terms have one sign and so
cannot cancel.

This comes after differentiation, since the quick form of a value may have a worse derivative.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from reversediff.graph.loops import LOOP, all_nodes
from reversediff.graph.nodes import Graph, Node, throughout
from reversediff.passes.rewrites.core import MULTIPLY, apply
from reversediff.passes.rewrites.matrix_products import is_sum_of_product, sum_of_product
from reversediff.passes.signs import Signs
from reversediff.primitives.composite import roughly
from reversediff.primitives.core import (
    BOOL,
    FLOAT,
    PRIMITIVES,
    Rule,
    Value,
    is_float,
    pick,
    primitives_named,
)
from reversediff.primitives.elementwise import Elementwise, as_dtype, convert, scale, where
from reversediff.primitives.libm import valued
from reversediff.primitives.linalg.basic import (
    cholesky,
    det_sign,
    log_abs_det,
    matmul,
    solve,
    solve_or_nan,
)
from reversediff.primitives.linalg.matrix_functions import det
from reversediff.primitives.movement import scatter_add
from reversediff.primitives.numpy_loops import (
    by_numpy,
    inner_loop,
    ordered_scatter_add,
    require_regular,
    sum_by_numpy,
)
from reversediff.primitives.reductions import ordered_sum, reduce_sum

_POWER = PRIMITIVES["power"]
_LARGEST_EXPANDED_POWER = 17

# A count this small is exact in any order, even in single precision.
_MOST_COUNTED = 2**24

COMPARISONS = primitives_named("less less_equal greater greater_equal equal not_equal")
_JUMPS = primitives_named(
    "floor ceil trunc rint sign floor_divide remainder fmod heaviside copysign"
)
_CORRECTLY_ROUNDED = _JUMPS | primitives_named(
    "add subtract multiply divide negative square sqrt reciprocal absolute "
    "maximum minimum fmax fmin"
)
_FACTORISING = {solve, solve_or_nan, cholesky, det, det_sign, log_abs_det}
_BLIND_TO_ROUNDING = primitives_named("isnan isinf isfinite")


class Flow:
    """Which values each node of a graph is computed from, into loops and around them."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = [node for node, _ in all_nodes(graph)]
        self._sources: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            if node.primitive is LOOP:
                loop = node.params["loop"]
                entering = zip(loop.body.inputs, node.operands, strict=True)
                carried = zip(loop.body.inputs[: loop.carried], loop.body.outputs, strict=False)
                for inside, source in (*entering, *carried):
                    self._sources[inside].append(source)
            elif node.primitive is pick and node.operands[0].primitive is LOOP:
                body = node.operands[0].params["loop"].body
                self._sources[node].append(body.outputs[node.params["index"]])
            else:
                self._sources[node] += node.operands[node.primitive is valued :]

    def upstream(
        self, roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False
    ) -> set[Node]:
        """`roots` and all that flows into them, going no further back than `stop`."""
        seen = set(roots)
        pending = list(seen)
        while pending:
            if not stop(node := pending.pop()):
                fresh = set(self._sources[node]) - seen
                seen |= fresh
                pending += fresh
        return seen

    def bits_behind(self, roots: Iterable[Node]) -> set[Node]:
        """The nodes that must have their last bits right, if the `roots` are to."""
        # A matrix product has no one way to round, so nothing is gained by care before it.
        return self.upstream(roots, stop=lambda node: node.primitive in (matmul, roughly))


def is_step(node: Node) -> bool:
    """Whether the last bit of an operand can change the result by more than a rounding."""
    if node.has_several_results or node.primitive is pick or node.primitive in _BLIND_TO_ROUNDING:
        return False
    return node.primitive in _JUMPS or (not is_float(node) and any(map(is_float, node.operands)))


def is_exact(node: Node) -> bool:
    """Whether each element has the same bits however and wherever it is computed."""
    primitive = node.primitive
    is_listed = primitive in _CORRECTLY_ROUNDED or primitive in (convert, scale, where)
    return isinstance(primitive, Elementwise) and (is_listed or not is_float(node))


def not_derivatives(graph: Graph, primal_outputs: int) -> set[Node]:
    """The nodes that lead to the function's own outputs, to a guard or to any step."""
    flow = Flow(graph)
    judges = (node for node in flow.nodes if node.primitive.raises or is_step(node))
    return flow.upstream([*graph.outputs[:primal_outputs], *judges])


def _decisive(flow: Flow, primal: set[Node]) -> set[Node]:
    steps = list(filter(is_step, flow.nodes))
    # The steps that rules add need not match anything, but a checkpoint's second copy must.
    own = {(node.primitive, node.site) for node in steps if node in primal}
    return flow.bits_behind(node for node in steps if (node.primitive, node.site) in own)


def _sums_to_take_first(flow: Flow, primal: set[Node]) -> set[Node]:
    """The sums of matrix products that rules add. A checkpoint's second copy is not one."""
    sums = (node for node in flow.nodes if node.primitive is reduce_sum)
    found = [node for node in sums if is_sum_of_product(node.operands[0], node.params["axes"])]
    own = {node.site for node in found if node in primal}
    return {node for node in found if node.site not in own}


def with_rounding_chosen(graph: Graph, primal_outputs: int, *, is_native: bool) -> Graph:
    """The graph as it is to run. Its first outputs are those of the function itself."""
    flow, signs = Flow(graph), Signs()
    effects = [node for node in flow.nodes if node.primitive.raises]
    primal = flow.upstream([*graph.outputs[:primal_outputs], *effects])
    decisive = _decisive(flow, primal)
    changes: dict[Node, Rule] = dict.fromkeys(
        _sums_to_take_first(flow, primal) - decisive, sum_of_product
    )
    for node in flow.nodes:
        if node.primitive in (roughly, valued):
            change: Rule | None = node.primitive.evaluate
        elif is_native and node.primitive in _FACTORISING:
            change = _factorising(node, node in decisive)
        elif is_native and node.primitive is scatter_add and (node in primal or node in decisive):
            is_free = node not in decisive and _is_stable(node, signs)
            change = None if is_free or not _may_repeat(node.operands[1]) else ordered_scatter_add
        else:
            change = _as_in_numpy(node) if node in decisive else _quicker(node, signs)
        if change is not None:
            changes[node] = change
    if not changes:
        return graph

    def visit(node: Node, operands: list[Value]) -> Value:
        return changes.get(node, node.primitive)(*operands, **node.params)

    return graph.rebuilt(throughout(visit))


def _is_stable(total: Node, signs: Signs) -> bool:
    """Whether the order of its terms can change a total by no more than a few roundings."""
    # In single precision, even terms of one sign can vanish into a long total.
    return not is_float(total) or (total.dtype == FLOAT and len(signs.of(total)) <= 1)


def _may_repeat(positions: Node) -> bool:
    return not positions.is_constant or np.unique(positions.params["value"]).size < positions.size


def _quicker(node: Node, signs: Signs) -> Rule | None:
    if node.primitive is ordered_sum:
        return reduce_sum if _is_stable(node, signs) else None
    return _expanded_power if _small_exponent(node) else None


def _as_in_numpy(node: Node) -> Rule | None:
    """What computes a node to NumPy's last bit, unless every executor does that already."""
    primitive, ufunc = node.primitive, node.primitive.evaluate
    if node.has_several_results or node.dtype not in (np.float32, FLOAT):
        return None
    if primitive is reduce_sum:
        terms = node.operands[0]
        is_count = terms.primitive is convert and terms.operands[0].dtype == BOOL
        return None if is_count and terms.size <= _MOST_COUNTED else sum_by_numpy
    if is_exact_power(node):
        return _expanded_power
    is_inexact = primitive.is_builtin and primitive not in _CORRECTLY_ROUNDED
    if not (is_inexact and isinstance(ufunc, np.ufunc) and inner_loop(ufunc, node.dtype)):
        return None
    stand_in = by_numpy(ufunc)
    return lambda *operands: stand_in(*(as_dtype(x, node.dtype) for x in operands))


def _factorising(node: Node, is_decisive: bool) -> Rule | None:
    """Native code factorises in its own way, so it must not be the judge of what is singular."""
    primitive = node.primitive
    is_checked = primitive in (solve, log_abs_det) or (is_decisive and primitive is not cholesky)

    def factorise(*operands: Value) -> Value:
        # `numpy.linalg` works in double precision, whatever it is given.
        a, *others = (as_dtype(x, FLOAT) for x in operands)
        if is_checked and a.size:
            require_regular(a)
        return as_dtype(primitive(a, *others), node.dtype)

    return factorise if is_checked or node.dtype != FLOAT else None


def _small_exponent(node: Node) -> float | None:
    """The exponent of a power, if it is a known whole or half number of a modest size."""
    if node.primitive is not _POWER or not is_float(node):
        return None
    exponent = node.operands[1]
    if not exponent.is_constant or exponent.shape:
        return None
    value = float(exponent.params["value"])
    return value if abs(value) <= _LARGEST_EXPANDED_POWER and not 2 * value % 1 else None


def is_exact_power(node: Node) -> bool:
    """Whether it is a root or a reciprocal, which has the same bits from any library."""
    return _small_exponent(node) in (0.5, -1)


def _expanded_power(x: Value, exponent: Value) -> Value:
    """A whole or half power by squaring. No step leaves the range unless the result does."""
    x = as_dtype(x, np.result_type(x.dtype, exponent.dtype))
    factor, result = 1 / x if exponent < 0 else x, x.dtype.type(1)
    for bit in bin(int(abs(float(exponent))))[2:]:
        result = np.square(result)
        result = apply(MULTIPLY, result, factor) if bit == "1" else result
    if not exponent % 1:
        return result
    # The root of -0 is -0, whose reciprocal has the wrong sign.
    return abs(result / np.sqrt(x)) if exponent < 0 else apply(MULTIPLY, result, np.sqrt(x))
