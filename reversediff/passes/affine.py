"""Offsets in a loop's body as multiples of its counter, plus terms that do not change."""

from collections.abc import Mapping
from typing import NamedTuple

from reversediff.graph.nodes import Node
from reversediff.primitives.core import INDEX, PRIMITIVES

_ADD, _SUBTRACT, _MULTIPLY, _NEGATIVE = map(
    PRIMITIVES.get, ("add", "subtract", "multiply", "negative")
)


class Affine(NamedTuple):
    """`constant + step * counter`, plus multiples of some nodes."""

    constant: int
    step: int = 0
    terms: frozenset[tuple[Node, int]] = frozenset()

    @property
    def is_constant(self) -> bool:
        return not self.step and not self.terms

    def times(self, factor: int) -> "Affine":
        terms = frozenset((node, n * factor) for node, n in self.terms if factor)
        return Affine(self.constant * factor, self.step * factor, terms)

    def plus(self, other: "Affine") -> "Affine":
        terms = dict(self.terms)
        for node, n in other.terms:
            terms[node] = terms.get(node, 0) + n
        rest = frozenset(term for term in terms.items() if term[1])
        return Affine(self.constant + other.constant, self.step + other.step, rest)


class AffineForms:
    """Those of one graph's nodes.

    Args:
        given: The forms of some of its inputs.
        varying: The nodes that differ between iterations. Any other can be a term.
    """

    def __init__(self, given: Mapping[Node, Affine | None], varying: set[Node]) -> None:
        self._known = dict(given)
        self._varying = varying

    def of(self, node: Node) -> Affine | None:
        if node not in self._known:
            is_integer = not node.has_several_results and node.spec == ((), INDEX)
            found = self._found(node) if is_integer else None
            is_term = is_integer and found is None and node not in self._varying
            self._known[node] = Affine(0, 0, frozenset({(node, 1)})) if is_term else found
        return self._known[node]

    def _found(self, node: Node) -> Affine | None:
        primitive = node.primitive
        if node.is_constant:
            return Affine(int(node.params["value"]))
        if primitive not in (_ADD, _SUBTRACT, _MULTIPLY, _NEGATIVE):
            return None
        if (a := self.of(node.operands[0])) is None or (b := self.of(node.operands[-1])) is None:
            return None
        if primitive is _MULTIPLY:
            a, b = (b, a) if a.is_constant else (a, b)
            return a.times(b.constant) if b.is_constant else None
        return (
            a.times(-1)
            if primitive is _NEGATIVE
            else a.plus(b if primitive is _ADD else b.times(-1))
        )
