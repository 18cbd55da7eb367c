"""Rewriting a product so that its derivatives stay a `Combination` while that is cheaper."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.graph.loops import spread
from reversediff.graph.nodes import INPUT, Graph, Node, reapply, trace
from reversediff.passes.preaccumulate.combinations import Combination, Term
from reversediff.passes.rewrites.core import MULTIPLY, apply, broadcast, reshaped, unbroadcast
from reversediff.primitives.core import PRIMITIVES, Primitive, Rule, Spec, Value, is_float
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import gather, scatter_add, window
from reversediff.primitives.reductions import reduce_sum

# Each term has code of its own, where the directions share theirs.
_MOST_TERMS = 6


def with_partials_combined(product: Graph, flags: Sequence[bool], directions: int) -> Graph:
    """An equal in exact arithmetic, for when the flagged inputs take many `directions` at once."""
    return trace(_Regrouping(product, flags, directions).run, product.input_specs)


class _Regrouping:
    def __init__(self, graph: Graph, flags: Sequence[bool], directions: int) -> None:
        self.graph = graph
        self.moving = spread(graph, flags)
        self.rules = {node: _rule_for(node, self.moving) for node in graph.nodes}
        self.most_terms = min(_MOST_TERMS, directions)
        self.outputs = set(graph.outputs)

    def run(self, *inputs: Value) -> list[Value]:
        return list(map(_computed, self.graph(*inputs, visit=self._visit)))

    def _visit(self, node: Node, values: list[Value]) -> Value:
        if (rule := self.rules[node]) is None:
            return reapply(node, list(map(_computed, values)))
        operands = [
            _as_operand(value, node) if operand in self.moving else value
            for operand, value in zip(node.operands, values, strict=True)
        ]
        result = Combination.joining(node.spec, rule(node, *operands))
        users = set(self.graph.users[node])
        is_needed_whole = node in self.outputs or not all(self.rules[user] for user in users)
        if len(result.terms) > (1 if is_needed_whole else self.most_terms):
            return result.computed()
        return _with_large_terms_merged(result) if len(users) > 1 else result


def _rule_for(node: Node, moving: set[Node]) -> Rule | None:
    """The rule for a node, if it is linear in the operands that move with the direction."""
    if node not in moving or node.primitive not in _RULES:
        return None
    if not is_float(node) or not all(x.size for x in (node, *node.operands)):
        return None
    if node.primitive is matmul and node.shape[-1 if node.operands[0] in moving else -2] > 1:
        is_column = node.operands[0] not in moving and node.ndim == 2 and node.shape[1] == 1
        return _product_with_moving_vector if is_column else None

    def plays(operand: Node, role: str) -> bool:
        if operand in moving:
            return role == "moving" and operand.dtype == node.dtype
        if role == "zero" and operand.is_constant:
            return not np.any(unbroadcast(operand.params["value"]))
        return role == "fixed" or (role == "constant" and operand.is_constant)

    rule, *cases = _RULES[node.primitive]
    return rule if any(all(map(plays, node.operands, roles.split())) for roles in cases) else None


def _as_operand(value: Value, user: Node) -> Combination:
    if type(value) is not Combination:
        return Combination.of(value)
    # Several terms are better added up before they are spread over a larger array.
    is_spread = len(value.terms) > 1 and user.size > 2 * value.spec.size
    return Combination.of(value.computed()) if is_spread else value


def _computed(value: Value) -> Value:
    return value.computed() if type(value) is Combination else value


def _with_large_terms_merged(whole: Combination) -> Combination:
    """Every user would pay again for each term whose source is as large as the result."""
    large = [term for term in whole.terms if 2 * term.source.size > whole.spec.size]
    if len(large) < 2:
        return whole
    small = [term for term in whole.terms if 2 * term.source.size <= whole.spec.size]
    merged = Combination.of(Combination(whole.spec, large).computed())
    return Combination(whole.spec, [*merged.terms, *small])


def _linear(node: Node, *operands: Value) -> list[Term]:
    """An elementwise node acts on the coefficients, one moving operand at a time."""
    zero = node.dtype.type(0)
    others = [zero if type(x) is Combination else x for x in operands]

    def on_coefficient(place: int, coefficient: Value) -> Value:
        return apply(node.primitive, *others[:place], coefficient, *others[place + 1 :])

    moving = [(place, x) for place, x in enumerate(operands) if type(x) is Combination]
    return [term for place, x in moving for term in x.scaled(partial(on_coefficient, place))]


def _move(node: Node, base: Combination, place: Value) -> list[Term]:
    return base.moved(lambda value: apply(node.primitive, value, place, **node.params))


def _sum(node: Node, x: Combination) -> list[Term]:
    return x.summed(node.params["axes"])


def _product_with_vector(node: Node, a: Any, b: Any) -> list[Term]:
    is_left = type(a) is Combination
    matrix, vector = (a, b) if is_left else (b, a)
    *stack, rows, columns = vector.shape
    factor = reshaped(vector, (*stack, columns, rows))
    spec = Spec(np.broadcast_shapes(matrix.spec.shape, factor.shape), node.dtype)
    products = Combination.joining(spec, matrix.scaled(partial(apply, MULTIPLY, factor)))
    axis = len(spec.shape) - (1 if is_left else 2)
    shape = spec.shape[:axis] + spec.shape[axis + 1 :]
    sums = Combination.joining(Spec(shape, node.dtype), products.summed((axis,)))
    return sums.moved(lambda value: reshaped(value, node.shape))


def _product_with_moving_vector(node: Node, matrix: Value, vector: Combination) -> list[Term]:
    """A matrix times the directions themselves is only its columns, so it takes the coefficient."""
    (source, positions, coefficient), *others = vector.terms
    if others or source.primitive is not INPUT or positions.shape != vector.spec.shape:
        return list(Combination.of(matmul(matrix, vector.computed())).terms)
    row = reshaped(broadcast(coefficient, positions.shape), positions.shape[::-1])
    product = matmul(apply(MULTIPLY, matrix, row), apply(gather, source, positions))
    return list(Combination.of(product).terms)


def _scatter_add(node: Node, base: Value, targets: Value, values: Combination) -> list[Term]:
    onto = base if type(base) is Combination else Combination(node.spec, [])
    terms, rest = values.scattered(targets, onto)
    if not rest.terms:
        return terms
    start = Combination.joining(node.spec, terms).computed() if terms else base
    return list(Combination.of(node.primitive(start, targets, rest.computed())).terms)


# For each primitive, its rule and the roles that its operands may have.
_RULES: dict[Primitive, tuple[Rule, *tuple[str, ...]]] = {
    PRIMITIVES["negative"]: (_linear, "moving"),
    PRIMITIVES["add"]: (_linear, "moving moving"),
    PRIMITIVES["subtract"]: (_linear, "moving moving"),
    MULTIPLY: (_linear, "moving fixed", "fixed moving"),
    PRIMITIVES["divide"]: (_linear, "moving fixed"),
    where: (_linear, "fixed moving moving", "fixed moving zero", "fixed zero moving"),
    window: (_move, "moving constant"),
    gather: (_move, "moving constant"),
    reduce_sum: (_sum, "moving"),
    matmul: (_product_with_vector, "moving fixed", "fixed moving"),
    scatter_add: (_scatter_add, "moving constant moving", "zero constant moving"),
}
