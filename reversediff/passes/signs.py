"""Which signs the elements of a value can have, whatever the inputs are."""

from collections.abc import Callable
from typing import TypeAlias

from reversediff.graph.nodes import Node
from reversediff.primitives.core import Primitive, by_primitive, compact

# A subset of {-1, 1}. Zero is always possible.
SignSet: TypeAlias = frozenset[int]

_EITHER, _POSITIVE = frozenset({-1, 1}), frozenset({1})

# A sum of squares is seen within a few steps, and a longer search would only recurse deeply.
_DEEPEST = 24


def _negated(x: SignSet) -> SignSet:
    return frozenset(-sign for sign in x)


def _product(x: SignSet, y: SignSet) -> SignSet:
    return frozenset(a * b for a in x for b in y)


def _any_of(*operands: SignSet) -> SignSet:
    return frozenset().union(*operands)


_RULES: dict[Primitive, Callable[..., SignSet]] = by_primitive(
    {
        **dict.fromkeys(("square", "absolute", "sqrt", "exp", "hypot"), lambda *_: _POSITIVE),
        **dict.fromkeys(("add", "pack", "sum", "ordered_sum", "max", "min"), _any_of),
        **dict.fromkeys(("window", "gather", "convert", "log1p", "expm1"), lambda x, *_: x),
        **dict.fromkeys(("multiply", "divide"), _product),
        "scatter_add": lambda base, positions, terms: base | terms,
        "valued": lambda x, value: x,
        "negative": _negated,
        "subtract": lambda x, y: x | _negated(y),
        "where": lambda condition, x, y: x | y,
        "maximum": lambda x, y: (x & y) | ((x | y) & _POSITIVE),
        "power": lambda x, y: _EITHER if -1 in x else _POSITIVE,
    }
)


class Signs:
    def __init__(self) -> None:
        self._known: dict[Node, SignSet] = {}

    def of(self, node: Node, depth: int = 0) -> SignSet:
        if node not in self._known:
            self._known[node] = self._found(node, depth)
        return self._known[node]

    def _found(self, node: Node, depth: int) -> SignSet:
        if node.is_constant:
            value = compact(node.params["value"])
            return frozenset(
                sign for sign, found in ((-1, value < 0), (1, value > 0)) if found.any()
            )
        rule = _RULES.get(node.primitive)
        # Integers wrap around.
        if rule is None or depth > _DEEPEST or node.dtype.kind != "f":
            return _EITHER
        if rule is _product and node.operands[0] is node.operands[1]:
            return _POSITIVE
        return rule(*(self.of(operand, depth + 1) for operand in node.operands))
