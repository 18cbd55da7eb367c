"""Python routines as primitives. They run on plain arrays, and so do their derivatives.

The derivative of a routine is another routine, found by recording it at each call.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from reversediff.api.extending.annotation import sealed
from reversediff.derivatives.eager.sweep import Sweep
from reversediff.primitives.core import (
    Primitive,
    Spec,
    Value,
    interleaved,
    is_float,
    spec_of,
    zeros_like,
)
from reversediff.recording.recorder import record_call

Values = Sequence[Value]
Flags = Sequence[bool]


class Routine:
    """A function from arrays to arrays. Its methods accept tracked arrays as well as plain ones.

    Attributes:
        key: Equal for routines that may stand in for each other.
        specs: Those of its results.
    """

    def __init__(self, name: str, key: Hashable, specs: Sequence[Spec]) -> None:
        self.name = name
        self.key = key, tuple(specs)
        self.specs = list(specs)
        self._hash = hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Routine) and other.key == self.key

    def run(self, operands: Values) -> Values:
        raise NotImplementedError

    def differentiated(self, flags: Flags, *, forward: bool) -> Flags:
        """Which of the flagged operands have a derivative to pass on."""
        return flags

    def pull(self, adjoints: Values, outs: Values, operands: Values, wanted: Flags) -> Values:
        """The adjoints of the wanted operands, given one for every result."""
        return _swept(
            lambda inputs: self.run(interleaved(wanted, inputs, operands)),
            list(compress(operands, wanted)),
            adjoints,
        )

    def push(self, tangents: Values, outs: Values, operands: Values, moving: Flags) -> Values:
        """The tangents of the float results, given those of the moving operands."""
        floats, zeros = [is_float(x) for x in outs], [zeros_like(x) for x in outs]
        # `pull` is linear in the adjoints, so any will do, and its transpose is what we need.
        return _swept(
            lambda adjoints: self.pull(
                interleaved(floats, adjoints, zeros), outs, operands, moving
            ),
            [zero + 1 for zero in compress(zeros, floats)],
            tangents,
        )


def _swept(function: Callable[[list[Value]], Values], inputs: Values, seeds: Values) -> Values:
    recording = record_call(function, inputs, [True] * len(inputs), keeps_values=True)
    sweep = Sweep(recording.tape, consume=True)
    for reference, seed in zip(recording.outputs, seeds, strict=True):
        sweep.seed(reference, seed)
    sweep.run()
    return [sweep.adjoint_of_input(reference) for reference in recording.inputs]


class _Derivative(Routine):
    """Takes the adjoints or tangents of another routine, then its results, then its operands."""

    def __init__(self, of: Routine, flags: Flags, specs: Sequence[Spec], *, forward: bool) -> None:
        name = f"{of.name}.{'jvp' if forward else 'vjp'}"
        super().__init__(name, (of, tuple(flags), forward), specs)
        self._rule, self._flags = of.push if forward else of.pull, flags
        self._count = len(of.specs)

    def run(self, operands: Values) -> Values:
        last = len(operands) - len(self._flags)
        first = last - self._count
        return self._rule(operands[:first], operands[first:last], operands[last:], self._flags)


def _evaluate(*operands: Value, routine: Routine) -> tuple[Value, ...]:
    with sealed():
        return tuple(np.array(result)[()] for result in routine.run(operands))


def _vjp(
    adjoints: Values, outs: Values, operands: Values, wanted: Flags, routine: Routine
) -> Values:
    wanted = routine.differentiated(wanted, forward=False)
    if not any(wanted):
        return [None] * len(operands)
    specs = [spec_of(x) for x in compress(operands, wanted)]
    seeds = [zeros_like(y) if a is None else a for a, y in zip(adjoints, outs, strict=True)]
    derivative = _Derivative(routine, wanted, specs, forward=False)
    return interleaved(
        wanted, opaque(derivative.name)(*seeds, *outs, *operands, routine=derivative)
    )


def _jvp(tangents: Values, outs: Values, operands: Values, routine: Routine) -> Values:
    moving = routine.differentiated([x is not None for x in tangents], forward=True)
    floats = [is_float(x) for x in outs]
    if not any(moving) or not any(floats):
        return [None] * len(outs)
    derivative = _Derivative(routine, moving, list(compress(routine.specs, floats)), forward=True)
    given = compress(tangents, moving)
    return interleaved(
        floats, opaque(derivative.name)(*given, *outs, *operands, routine=derivative)
    )


def _infer(*specs: Any, routine: Routine) -> list[Spec]:
    return routine.specs


@cache
def opaque(name: str, *, has_derivative: bool = True, may_be_caught: bool = False) -> Primitive:
    """The primitive that runs its `routine` parameter, and gives a tuple of results."""
    raises = (Exception,) if may_be_caught else ()
    # Passes know primitives by name, and the space keeps a user's `solve` apart from ours.
    primitive = Primitive(f"call {name}", _evaluate, _infer, raises=raises, builtin=False)
    if has_derivative:
        primitive.vjp, primitive.jvp = _vjp, _jvp
    return primitive
