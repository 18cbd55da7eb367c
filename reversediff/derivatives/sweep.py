"""The reverse sweep of a fresh tape, on the values it recorded. One-call gradients use this."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float64

from reversediff.derivatives.adjoints import Adjoints, dense
from reversediff.primitives.core import PRIMITIVES, Spec, Value, pick, spec_of
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.movement import window, write_window
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind, Tape

_ADD = PRIMITIVES["add"]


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
        is_scalar: dict[Kind, bool] = {}
        end = len(operands)
        with np.errstate(all="ignore"):
            for number in range(len(kinds) - 1, -1, -1):
                kind = kinds[number]
                start = end - kind.arity
                if number in whole or number in elements:
                    if (scalar := is_scalar.get(kind)) is None:
                        scalar = is_scalar[kind] = self._found is None and _is_scalar(kind)
                    if scalar and type(values[number]) is float64 is type(whole.get(number)):
                        self._scalar_step(number, kind, operands[start:end])
                    else:
                        self._step(number, kind, operands[start:end])
                if self._consume:
                    values[number] = None
                end = start

    def _scalar_step(self, number: int, kind: Kind, references: Sequence[int]) -> None:
        """`_step` for one plain float64, without the cost of broadcasting and dispatch."""
        tape, whole = self.tape, self.adjoints.whole
        if number in self.adjoints.elements:
            self._step(number, kind, references)
            return
        adjoint = whole.pop(number)
        if not adjoint:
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
            if element := reference & ELEMENT_MASK:
                self.adjoints.add_to_element(source, element - 1, adjoint * partial)
            elif source in whole:
                whole[source] = whole[source] + adjoint * partial
            else:
                whole[source] = adjoint * partial

    def _step(self, number: int, kind: Kind, references: Sequence[int]) -> None:
        tape, primitive = self.tape, kind.primitive
        is_owned = number in self.adjoints.owned
        adjoint = self.adjoints.take(number, kind.spec)
        if self._found is not None:
            self._found[number], is_owned = adjoint, False
        if primitive is pick:
            source, count = references[0] >> ELEMENT_BITS, len(kind.operand_specs[0])
            self.adjoints.add_to_result(source, kind.params["index"], adjoint, count)
            return
        wanted = [
            spec.dtype.kind == "f" and (reference >= 0 or reference >> ELEMENT_BITS in tape.inputs)
            for reference, spec in zip(references, kind.operand_specs, strict=True)
        ]
        if primitive.vjp is None or not any(wanted):
            return
        operands = list(map(tape.value_of, references))
        if primitive is write_window and is_owned and isinstance(operands[1], np.generic):
            self._overwrite_step(adjoint, kind, references, operands, wanted)
            return
        contributions = primitive.vjp(adjoint, tape.values[number], operands, wanted, **kind.params)
        for entry in zip(references, contributions, kind.operand_specs, wanted, strict=True):
            if entry[1] is not None and entry[3]:
                self._contribute(*entry[:3])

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
        number, element = reference >> ELEMENT_BITS, reference & ELEMENT_MASK
        if element:
            self.adjoints.add_to_element(number, element - 1, dense(contribution, spec))
        else:
            self.adjoints.add(number, contribution, spec)


def _is_scalar(kind: Kind) -> bool:
    primitive = kind.primitive
    return (
        isinstance(primitive, Elementwise)
        and primitive.partials is not None
        and not primitive.chains
        and all(spec == ((), float64) for spec in kind.operand_specs)
    )
