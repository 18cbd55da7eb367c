"""The scalar arithmetic of a long tape, made linear so that a sweep need only multiply and add."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from reversediff.derivatives.adjoints import Adjoints
from reversediff.primitives.core import FLOAT, INDEX, Deposit, Spec, Value, spec_of
from reversediff.primitives.elementwise import Factors
from reversediff.primitives.movement import scatter_add
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind, Tape

# Up to this many elements of one array are handed over singly.
_FEW = 16

_SCALAR = Spec((), FLOAT)
_TINY = np.finfo(FLOAT).tiny


class ScalarChain:
    """The partials of a plain tape's scalar instructions, found with one NumPy call per Kind.

    An *edge* says that one adjoint, times a partial, adds to another. The adjoints are Python
    floats in `sums`: first one for each instruction, then one for each *exit*, which is an
    operand that the chain does not compute itself. For `a = x[0] * x[1]; b = sin(a)`, the exits
    are `x[0]` and `x[1]`, and the sweep goes through three edges:

        b -> a: cos(a)      a -> x[1]: x[0]      a -> x[0]: x[1]

    Attributes:
        covers: For each instruction, whether it is part of the chain.
    """

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        code_of = {kind: code for code, kind in enumerate(dict.fromkeys(tape.kinds))}
        codes = np.fromiter(map(code_of.__getitem__, tape.kinds), INDEX, len(tape))
        arities = np.array([kind.arity for kind in code_of])[codes]
        self._is_covered = np.array([_can_chain(kind) for kind in code_of])[codes]
        self._ends = np.cumsum(arities)

        # Leaves are numbered from -1 down, so they index these two from the end.
        values = np.fromiter(tape.values + tape.leaves[::-1], object)
        is_constant = np.arange(len(values)) >= len(tape)
        is_constant[list(tape.inputs)] = False

        # These three have an entry for each operand on the tape.
        self._references = np.array(tape.operands, INDEX)
        self._partials = np.zeros(len(tape.operands))
        self._is_edge = np.repeat(self._is_covered, arities)
        self._is_edge &= ~is_constant[self._references >> ELEMENT_BITS]
        for kind in filter(_can_chain, code_of):
            self._find_partials(kind, np.flatnonzero(codes == code_of[kind]), values)
        # A zero partial gives zero, even against an infinite or NaN adjoint.
        self._is_edge &= (self._partials != 0) & np.repeat(self._is_covered, arities)
        self.covers: list[bool] = self._is_covered.tolist()
        self._link(np.repeat(np.arange(len(tape)), arities))

    def _link(self, owners: Value) -> None:
        """Lay out the edges, last first, given the instruction that each operand belongs to."""
        slots = np.flatnonzero(self._is_edge)[::-1]
        references, first_exit = self._references[slots], len(self.covers)
        targets = references >> ELEMENT_BITS
        is_exit = (targets < 0) | ~self._is_covered[np.maximum(targets, 0)]
        exits, places = np.unique(references[is_exit], return_inverse=True)
        targets[is_exit] = first_exit + places
        self.sums: list[float] = [0.0] * (first_exit + len(exits))
        self._results = owners[slots]
        columns = self._results, targets, self._partials[slots]
        self._edges = zip(*(column.data for column in columns), strict=True)

        self._elements = exits & ELEMENT_MASK
        numbers, starts = np.unique(exits >> ELEMENT_BITS, return_index=True)
        bounds = [*starts.tolist(), len(exits)]
        self._exits = dict(zip(numbers.tolist(), map(slice, bounds, bounds[1:]), strict=True))

    def _find_partials(self, kind: Kind, numbers: Value, values: Value) -> None:
        primitive: Any = kind.primitive
        columns = [self._ends[numbers] - kind.arity + position for position in range(kind.arity)]
        if (partials := _constant_partials(primitive, kind.arity)) is None:
            operands = [_read(values, self._references[slots]) for slots in columns]
            partials = primitive.partials(*operands, values[numbers].astype(FLOAT))
        for slots, partial in zip(columns, _as_tuple(partials), strict=True):
            if callable(partial):
                partial = partial() if self._is_edge[slots].any() else None
            if type(partial) is Factors:
                # Where the factors cannot be one number, the instruction is left to the sweep.
                first, partial = partial.first, partial.first * partial.second
                is_lost = ~np.isfinite(partial) | ((abs(partial) < _TINY) & (first != 0))
                self._is_covered[numbers[is_lost]] = False
            if partial is None:
                self._is_edge[slots] = False
            else:
                self._partials[slots] = partial

    def others(self, adjoints: Adjoints) -> Iterator[tuple[int, int]]:
        """Sweep the chain, pausing at each other instruction once its adjoint is complete.

        Yields the instruction's number, and where its operands end.
        """
        numbers = np.flatnonzero(~self._is_covered)[::-1]
        counts = np.diff(np.searchsorted(-self._results, -numbers), prepend=0).tolist()
        ends = self._ends[numbers].tolist()
        for number, end, count in zip(numbers.tolist(), ends, counts, strict=True):
            if count:
                self._follow(count)
            if number in self._exits:
                self._hand_over(number, adjoints)
            yield number, end
        self._follow(None)
        for number in list(self._exits):
            self._hand_over(number, adjoints)

    def _follow(self, count: int | None) -> None:
        sums = self.sums
        for result, target, partial in islice(self._edges, count):
            # A zero adjoint gives zero, even against an infinite or NaN partial.
            if adjoint := sums[result]:
                sums[target] += adjoint * partial

    def _hand_over(self, number: int, adjoints: Adjoints) -> None:
        span, first = self._exits.pop(number), len(self.covers)
        elements, sums = self._elements[span], self.sums[first + span.start : first + span.stop]
        if len(sums) > _FEW:
            deposit = Deposit(scatter_add, (elements - 1, np.array(sums)), {})
            adjoints.add(number, deposit, spec_of(self._tape.value_of(number << ELEMENT_BITS)))
            return
        for element, total in zip(elements.tolist(), sums, strict=True):
            if total and element:
                adjoints.add_to_element(number, element - 1, np.float64(total))
            elif total:
                adjoints.add(number, np.float64(total), _SCALAR)


def _read(values: Value, references: Value) -> Value:
    """`Tape.value_of` for many references to scalars at once."""
    found, elements = values[references >> ELEMENT_BITS], references & ELEMENT_MASK
    chosen = np.flatnonzero(elements)
    found[chosen] = list(map(np.ndarray.item, found[chosen], (elements[chosen] - 1).tolist()))
    return found.astype(FLOAT)


def _can_chain(kind: Kind) -> bool:
    """Partials are found even where no adjoint arrives, and only NumPy's are sure not to raise."""
    return kind.is_scalar and kind.primitive.is_builtin and kind.primitive.library == "numpy"


def _as_tuple(partials: Any) -> tuple[Any, ...]:
    return partials if type(partials) is tuple else (partials,)


@cache
def _constant_partials(primitive: Any, arity: int) -> tuple[Any, ...] | None:
    """The partials, if they are the same for all operands, as those of a sum are."""
    partials = _as_tuple(primitive.partials(*[np.ones(1)] * (arity + 1)))
    return partials if all(type(partial) is int for partial in partials) else None
