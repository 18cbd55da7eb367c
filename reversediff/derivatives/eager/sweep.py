"""The reverse sweep of a fresh tape, on the values it recorded. One-call gradients use this."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from operator import attrgetter
from typing import Any

import numpy as np
from numpy import float64

from reversediff.derivatives.adjoints import Adjoints, dense
from reversediff.derivatives.eager.scalar_chain import ScalarChain
from reversediff.primitives.core import PRIMITIVES, Spec, Traced, Value, pick, spec_of
from reversediff.primitives.elementwise import Factors
from reversediff.primitives.movement import window, write_window
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind, Tape

_ADD = PRIMITIVES["add"]

# With fewer scalar instructions than this, setting up a chain costs more than it saves.
_WORTH_CHAINING = 200


class Sweep:
    """One pass from seeded results back to the inputs.

    Args:
        consume: Drop each value once it is passed, which leaves the tape unfit for another sweep.
        found: If given, receives the adjoint of every instruction, by number.
    """

    def __init__(
        self, tape: Tape, *, consume: bool = False, found: dict[int, Value] | None = None
    ) -> None:
        self.tape = tape
        self.adjoints = Adjoints()
        self._consume = consume
        self._found = found
        self._chain: ScalarChain | None = None

    def seed(self, reference: int, adjoint: Value) -> None:
        self._contribute(reference, adjoint, spec_of(self.tape.value_of(reference)))

    def adjoint_of_input(self, reference: int) -> Value:
        """An input's adjoint as an array of its own, after `run`."""
        number, spec = reference >> ELEMENT_BITS, spec_of(self.tape.value_of(reference))
        is_owned = number in self.adjoints.owned
        adjoint = self.adjoints.take(number, spec)
        if adjoint is None:
            return np.zeros(*spec)[()]
        return adjoint if is_owned else adjoint.copy()

    def run(self) -> None:
        tape, whole, elements = self.tape, self.adjoints.whole, self.adjoints.elements
        kinds, operands, values = tape.kinds, tape.operands, tape.values
        may_hurry, consume = self._found is None, self._consume
        with np.errstate(all="ignore"):
            for number, end in self._instructions():
                if number in whole or number in elements:
                    kind = kinds[number]
                    is_scalar = may_hurry and kind.is_scalar
                    if is_scalar and type(values[number]) is float64 is type(whole.get(number)):
                        self._scalar_step(number, kind, operands[end - kind.arity : end])
                    else:
                        self._step(number, kind, operands[end - kind.arity : end])
                if consume:
                    values[number] = None

    def _instructions(self) -> Iterator[tuple[int, int]]:
        """The number of each instruction that needs a step, and where its operands end."""
        kinds, adjoints = self.tape.kinds, self.adjoints
        if not self._is_worth_chaining():
            ends = list(accumulate(map(attrgetter("arity"), kinds)))
            return zip(range(len(kinds) - 1, -1, -1), reversed(ends), strict=True)
        self._chain = chain = ScalarChain(self.tape)
        seeds: dict[Any, Value] = adjoints.whole
        for number in [number for number in seeds if number >= 0 and chain.covers[number]]:
            chain.sums[number] = float(seeds.pop(number))
        return chain.others(adjoints)

    def _is_worth_chaining(self) -> bool:
        tape, adjoints = self.tape, self.adjoints
        if self._found is not None or len(tape.kinds) < _WORTH_CHAINING:
            return False
        scalars = filter(attrgetter("is_scalar"), tape.kinds)
        if len(list(islice(scalars, _WORTH_CHAINING))) < _WORTH_CHAINING:
            return False
        seeds = [seed for held in adjoints.elements.values() for seed in held.values()]
        types = set(map(type, [*tape.leaves, *adjoints.whole.values(), *seeds]))
        return not any(issubclass(kind, Traced) for kind in types)

    def _scalar_step(self, number: int, kind: Kind, references: Sequence[int]) -> None:
        """`_step` for one plain float64, without the cost of broadcasting and dispatch.

        Without this, the benchmark `ShortScalarLoop` takes 1.5 times as long.
        """
        tape, whole = self.tape, self.adjoints.whole
        if number in self.adjoints.elements:
            self._step(number, kind, references)
            return
        adjoint = whole.pop(number)
        if not adjoint:
            return
        if adjoint - adjoint:  # Infinite or NaN, which a zero partial may cancel.
            whole[number] = adjoint
            self._step(number, kind, references)
            return
        primitive: Any = kind.primitive
        partials: Any = (1, 1)
        if primitive is not _ADD:
            partials = primitive.partials(*map(tape.value_of, references), tape.values[number])
            if len(references) == 1 and type(partials) is not tuple:
                partials = (partials,)
        for reference, partial in zip(references, partials):  # noqa: B905  (the hottest loop)
            source = reference >> ELEMENT_BITS
            if source < 0 and source not in tape.inputs:
                continue
            if (partial := partial() if callable(partial) else partial) is None:
                continue
            if type(partial) is Factors:
                term = (term := adjoint * partial.first) and term * partial.second
            else:
                term = adjoint * partial
            if element := reference & ELEMENT_MASK:
                self.adjoints.add_to_element(source, element - 1, term)
            elif self._chain is not None:
                self._contribute(reference, term, kind.spec)
            elif source in whole:
                whole[source] = whole[source] + term
            else:
                whole[source] = term

    def _step(self, number: int, kind: Kind, references: Sequence[int]) -> None:
        tape, adjoints, primitive = self.tape, self.adjoints, kind.primitive
        is_owned = number in adjoints.owned
        if is_owned or number in adjoints.elements:
            adjoint = adjoints.take(number, kind.spec)
        else:
            adjoint = adjoints.whole.pop(number)
        if self._found is not None:
            self._found[number], is_owned = adjoint, False
        if primitive is pick:
            source, count = references[0] >> ELEMENT_BITS, len(kind.operand_specs[0])
            adjoints.add_to_result(source, kind.params["index"], adjoint, count)
            return
        if primitive.vjp is None:
            return
        values, operands, wanted = tape.values, [], list(kind.are_floats)
        for position, reference in enumerate(references):
            if (source := reference >> ELEMENT_BITS) >= 0:
                value = values[source]
            else:
                value = tape.leaves[~source]
                if source not in tape.inputs:
                    wanted[position] = False
            element = reference & ELEMENT_MASK
            operands.append(value.flat[element - 1] if element else value)
        if True not in wanted:
            return
        if primitive is write_window and is_owned and isinstance(operands[1], np.generic):
            self._overwrite_step(adjoint, kind, references, operands, wanted)
            return
        contributions = primitive.vjp(adjoint, values[number], operands, wanted, **kind.params)
        for position, reference in enumerate(references):
            if wanted[position] and (contribution := contributions[position]) is not None:
                self._contribute(reference, contribution, kind.operand_specs[position])

    def _overwrite_step(
        self,
        adjoint: Value,
        kind: Kind,
        references: Sequence[int],
        operands: Sequence[Value],
        wanted: Sequence[bool],
    ) -> None:
        """Clear the window in place, or filling an array row by row would take quadratic time."""
        part = window(adjoint, operands[1], shape=operands[2].shape, **kind.params).copy()
        write_window.in_place(adjoint, operands[1], np.zeros_like(part), **kind.params)
        base = references[0] >> ELEMENT_BITS
        if wanted[0]:
            is_first = base not in self.adjoints.whole
            self._contribute(references[0], adjoint, kind.spec)
            if is_first and base in self.adjoints.whole:
                self.adjoints.owned.add(base)
        if wanted[2]:
            self._contribute(references[2], part, kind.operand_specs[2])

    def _contribute(self, reference: int, contribution: Value, spec: Spec) -> None:
        number, element, chain = reference >> ELEMENT_BITS, reference & ELEMENT_MASK, self._chain
        if element:
            self.adjoints.add_to_element(number, element - 1, dense(contribution, spec))
        elif chain is not None and number >= 0 and chain.covers[number]:
            chain.sums[number] += float(dense(contribution, spec))
        else:
            self.adjoints.add(number, contribution, spec)
