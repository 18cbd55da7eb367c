"""Applying a primitive in an arm that may be idle, so that an idle arm can do no harm."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.engine.regions.ranges import ARITHMETIC, Ranges, is_integer
from reversediff.engine.singular.detection import has_poles
from reversediff.graph.nodes import Node
from reversediff.primitives.core import BOOL, FLOAT, INDEX, PRIMITIVES, Primitive, Value, is_float
from reversediff.primitives.elementwise import Elementwise, where
from reversediff.primitives.guards import checked_index, guard
from reversediff.primitives.linalg.basic import log_abs_det
from reversediff.primitives.movement import window, write_window
from reversediff.recording.interception.python_numbers import EXACT_INTEGERS
from reversediff.rolling.padding import FACTORISATIONS

_ADD, _SUBTRACT, _DIVIDE = (PRIMITIVES[name] for name in ("add", "subtract", "divide"))
_AND, _OR, _ARCCOSH = (PRIMITIVES[name] for name in ("bitwise_and", "bitwise_or", "arccosh"))
_LONGEST_SUM = 8

# These can raise, or have a pole, but not at an identity matrix.
_SAFE_AT_IDENTITY = {*FACTORISATIONS, log_abs_det}


class Masking:
    """Builds nodes, where `active` says whether the plain function runs them.

    Args:
        fail: Is given a condition under which the region does not stand for the function.

    Attributes:
        constants: The values of those inputs that are the same in every replay.
        moving: The nodes that may have a derivative.
        unsafe: Those that may be infinite or NaN, each with the mask under which it was computed.
    """

    def __init__(self, fail: Callable[[Value], None]) -> None:
        self._fail = fail
        self.active: Value = np.True_
        self.ranges = Ranges()
        self.constants: dict[Node, Value] = {}
        self.moving: set[Node] = set()
        self.unsafe: dict[Node, Value] = {}

    def require(self, condition: Value) -> None:
        if type(condition) is Node or not condition.all():
            self._fail(both(self.active, ~condition))

    def apply(
        self, primitive: Primitive, operands: list[Value], params: dict[str, Any], example: Value
    ) -> Value:
        if primitive is guard:
            self.require(operands[0] if params["expected"] else ~operands[0])
            return np.True_
        if primitive is checked_index:
            return self._index(operands[0], **params)
        if (result := self.ranges.settled(primitive, operands)) is None:
            result = _simplified(primitive, operands, params)
        if result is None:
            result = primitive(*self._harmless(primitive, operands, example), **params)
            if primitive in ARITHMETIC and result.dtype == INDEX and not result.shape:
                self._check_size(primitive, operands, result)
        nodes = [x for x in operands if type(x) is Node]
        for part in result if type(result) is tuple else [result]:
            if type(part) is Node and is_float(part) and not any(part is x for x in nodes):
                self.moving.update([part] * (not self.moving.isdisjoint(nodes)))
                if not self.unsafe.keys().isdisjoint(nodes):
                    self.unsafe[part] = self.active if _is_arithmetic(primitive) else None
        return result

    def _index(self, index: Value, *, length: int) -> Value:
        """An index that is safe to use, even where it is wrong."""
        low, high = self.ranges.of(index)
        wrapped = (
            index
            if low >= 0
            else index + length
            if high < 0
            else where(index < 0, index + length, index)
        )
        fits = both(
            np.True_ if low >= -length else index >= -length,
            np.True_ if high < length else index < length,
        )
        self.require(fits)
        if not length:
            raise IndexError
        safe = wrapped if fits is np.True_ else where(fits, wrapped, INDEX.type(0))
        if safe is not index:
            self.ranges.assume(safe, (0, length - 1))
        return safe

    def _check_size(self, primitive: Primitive, operands: Sequence[Value], result: Value) -> None:
        """Python's integers would not overflow."""
        if not all(map(is_integer, operands)):
            return
        if max(map(abs, ARITHMETIC[primitive](*map(self.ranges.of, operands)))) >= EXACT_INTEGERS:
            self.require(abs(primitive(*(x.astype(FLOAT) for x in operands))) < EXACT_INTEGERS)

    def _harmless(self, primitive: Primitive, operands: list[Value], example: Value) -> list[Value]:
        """Operands that give no NaN, no pole and no tie while they are idle.

        None of those would be wrong, but each would send every replay a slower way.
        """
        if type(self.active) is Node and primitive in _SAFE_AT_IDENTITY:
            matrix, *others = operands
            identity = np.eye(*matrix.shape[-2:], dtype=matrix.dtype)
            return [where(self.active, matrix, identity), *others]
        if type(self.active) is not Node or not isinstance(primitive, Elementwise):
            return operands
        varying = [k for k, x in enumerate(operands) if type(x) is Node and not self._is_number(x)]
        fill, chosen = 0.5, []
        if primitive.tie and example.dtype == BOOL and len(operands) == 2:
            fill, chosen = np.nan, [k for k in varying if operands[k] in self.moving][:1]
        elif _is_arithmetic(primitive):
            fill = 2 if primitive is _ARCCOSH else fill
            is_sound = all(operands[k].depth == 0 for k in varying) and self.active.depth > 0
            is_steep = has_poles(primitive) and not (is_sound and np.isfinite(example).all())
            chosen = [
                k
                for k in varying
                if (is_steep and (k or primitive is not _DIVIDE))
                or self.unsafe.get(operands[k], self.active) is not self.active
            ]
        return [
            where(self.active, x, x.dtype.type(fill if is_float(x) else 1)) if k in chosen else x
            for k, x in enumerate(operands)
        ]

    def _is_number(self, node: Node) -> bool:
        return node in self.constants and not node.shape


def _is_arithmetic(primitive: Primitive) -> bool:
    return isinstance(primitive, Elementwise) and primitive.partials is not None


def both(a: Value, b: Value) -> Value:
    found = _simplified(_AND, [a, b], {})
    return a & b if found is None else found


def _simplified(primitive: Primitive, operands: list[Value], params: dict[str, Any]) -> Value:
    if primitive in (_AND, _OR) and all(x.dtype == BOOL for x in operands):
        for x, other in (operands, operands[::-1]):
            if type(x) is np.bool_ and (bool(x) == (primitive is _AND) or not other.shape):
                return other if bool(x) == (primitive is _AND) else x
    elif primitive is where:
        return _selected(*operands)
    elif (
        primitive in (window, write_window)
        and getattr(operands[0], "primitive", None) is write_window
    ):
        # What has just been written is read, or is written over.
        base, offset, values = operands[0].operands
        shape = params["shape"] if primitive is window else operands[2].shape
        is_there = offset is operands[1] and values.shape == shape
        if is_there and operands[0].params["strides"] == params["strides"]:
            return values if primitive is window else write_window(base, *operands[1:], **params)
    return None


def _selected(test: Value, yes: Value, no: Value) -> Value:
    """`where(c, t + a, t)` becomes `t + where(c, a, 0)`, so that a running total is still one."""
    if (yes.shape, yes.dtype) != (no.shape, no.dtype) or test.shape or test.dtype != BOOL:
        return None
    if type(test) is not Node or yes is no:
        return yes if yes is no or test else no
    mine, theirs = _partial_sums(yes), _partial_sums(no)
    if (start := next((x for x in mine if x in theirs), None)) is None or yes.dtype == BOOL:
        return None
    added, others = (
        list(sums)[: list(map(id, sums)).index(id(start))][::-1] for sums in (mine, theirs)
    )
    if [x.primitive for x in added] == [x.primitive for x in others]:
        steps = [
            (a.primitive, a.operands[1], b.operands[1]) for a, b in zip(added, others, strict=True)
        ]
    else:
        # Adding -0, or taking 0 away, changes no number.
        zero = {_ADD: -yes.dtype.type(0), _SUBTRACT: yes.dtype.type(0)}
        steps = [(x.primitive, x.operands[1], zero[x.primitive]) for x in added]
        steps += [(x.primitive, zero[x.primitive], x.operands[1]) for x in others]
    for primitive, a, b in steps:
        start = primitive(start, a if a is b else where(test, a, b))
    return start


def _partial_sums(value: Value) -> dict[Node, None]:
    """A node, what it was before its last term, and so on."""
    sums: dict[Node, None] = {}
    while type(value) is Node and not value.is_constant and len(sums) < _LONGEST_SUM:
        sums[value] = None
        if value.primitive not in (_ADD, _SUBTRACT) or value.operands[0].spec != value.spec:
            break
        if value.operands[1].dtype != value.dtype:
            break
        value = value.operands[0]
    return sums
