"""The least and the greatest value of each integer, which spare most indices their checks."""

import itertools
import operator
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.primitives.core import Primitive, Value, by_primitive, compact

Range: TypeAlias = tuple[int, int]


def _corners(compute: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    def bound(a: Range, b: Range) -> Range:
        values = list(itertools.starmap(compute, itertools.product(a, b)))
        return min(values), max(values)

    return bound


def _hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


ARITHMETIC = by_primitive(
    {
        "add": _corners(operator.add),
        "subtract": _corners(operator.sub),
        "multiply": _corners(operator.mul),
    }
)

_RULES: dict[Primitive, Callable[..., Range | None]] = ARITHMETIC | by_primitive(
    {
        "maximum": _corners(max),
        "minimum": _corners(min),
        "negative": lambda a: (-a[1], -a[0]),
        "absolute": lambda a: (max(a[0], -a[1], 0), max(a[1], -a[0])),
        "floor_divide": lambda a, b: _corners(operator.floordiv)(a, b) if b[0] > 0 else None,
        "remainder": lambda a, b: (0, b[1] - 1) if b[0] > 0 else None,
        "where": lambda _, a, b: _hull(a, b),
        "pack": _hull,
        **dict.fromkeys(("window", "gather", "convert"), lambda a, *_: a),
    }
)

# For two ranges: whether the comparison is sure to hold, and whether it is sure not to.
_COMPARISONS: dict[Primitive, Callable[[Range, Range], tuple[bool, bool]]] = by_primitive(
    {
        "less": lambda a, b: (a[1] < b[0], a[0] >= b[1]),
        "less_equal": lambda a, b: (a[1] <= b[0], a[0] > b[1]),
        "greater": lambda a, b: (a[0] > b[1], a[1] <= b[0]),
        "greater_equal": lambda a, b: (a[0] >= b[1], a[1] < b[0]),
        "equal": lambda a, b: (False, a[1] < b[0] or b[1] < a[0]),
        "not_equal": lambda a, b: (a[1] < b[0] or b[1] < a[0], False),
    }
)
_PICKING = by_primitive({"maximum": 1, "minimum": -1})


def is_integer(value: Value) -> bool:
    return type(value) is not tuple and value.dtype.kind in "iu"


class Ranges:
    def __init__(self) -> None:
        self._known: dict[Node, Range] = {}

    def of(self, value: Value) -> Range:
        if type(value) is not Node:
            core = compact(value)
            return (int(core.min()), int(core.max())) if core.size else (0, 0)
        if value not in self._known:
            self._known[value] = self._found(value)
        return self._known[value]

    def assume(self, node: Value, bounds: Range) -> None:
        """For what holds wherever no guard has failed. It does not make an index safe."""
        if type(node) is Node:
            self._known[node] = bounds

    def _found(self, node: Node) -> Range:
        if node.is_constant:
            return self.of(node.params["value"])
        if node.dtype == bool:
            return 0, 1
        widest = int(np.iinfo(node.dtype).min), int(np.iinfo(node.dtype).max)
        rule = _RULES.get(node.primitive)
        if rule is None or any(x.dtype.kind == "f" for x in node.operands):
            return widest
        found = rule(*map(self.of, node.operands))
        return found if found and widest[0] <= found[0] and found[1] <= widest[1] else widest

    def settled(self, primitive: Primitive, operands: list[Value]) -> Value:
        """The result of a comparison or an extreme of two numbers, if their ranges settle it."""
        is_pair = len(operands) == 2 and all(is_integer(x) and not x.shape for x in operands)
        if is_pair and primitive in _COMPARISONS:
            is_true, is_false = _COMPARISONS[primitive](*map(self.of, operands))
            return np.bool_(is_true) if is_true or is_false else None
        if is_pair and primitive in _PICKING and operands[0].dtype == operands[1].dtype:
            for low, high in (operands, operands[::-1]):
                if self.of(low)[1] <= self.of(high)[0]:
                    return high if _PICKING[primitive] > 0 else low
        return None
