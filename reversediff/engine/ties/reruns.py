"""Running a recording's instructions again at another point, or with its ties held to a side."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from reversediff.engine.ties.nudges import Reading, read
from reversediff.primitives.core import Value, pick
from reversediff.primitives.guards import GuardFailed, expect_error, guard
from reversediff.recording.recorder import Recording
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind
from reversediff.tracked.base import peek

# Values for a recording's inputs. Each is known by its position, or by its Param.
Point: TypeAlias = Mapping[Hashable, Value]


class Step(NamedTuple):
    number: int
    kind: Kind
    references: Sequence[int]
    site: Site

    def __call__(self, operands: Sequence[Value]) -> Value:
        return self.kind.primitive(*operands, **self.kind.params)

    @property
    def is_guard(self) -> bool:
        return self.kind.primitive in (guard, expect_error)


Visitor: TypeAlias = Callable[[Step, list[Value]], Value]


class Survey(NamedTuple):
    """The ties at one point, by instruction.

    Attributes:
        stray: The first guard or other step that would have sent the function another way.
        results: None if a step raised, so that the later ties went unread too.
    """

    readings: dict[int, Reading]
    stray: Step | None
    results: list[Value] | None


class Rerun:
    """The instructions of a recording that lead to its results or its guards.

    Args:
        count: How many of its inputs were passed by position.

    Attributes:
        inputs: The number of each input, by its key in a Point.
        ties: The steps that have a Tie and an operand with a derivative.
    """

    def __init__(self, recording: Recording, count: int) -> None:
        self.recording, tape = recording, recording.tape
        held = {param: recorded.reference for param, recorded in tape.params.items()}
        references = {**dict(enumerate(recording.inputs[:count])), **held}
        self.inputs = {key: reference >> ELEMENT_BITS for key, reference in references.items()}
        self.steps: list[Step] = []
        self.ties: dict[int, Step] = {}
        self._last_use = {reference >> ELEMENT_BITS: len(tape) for reference in recording.outputs}
        felt, branches = set(self._last_use), set[int]()
        for number, instruction in reversed(list(enumerate(tape.instructions()))):
            step = Step(number, *instruction)
            primitive = step.kind.primitive
            if number not in self._last_use and not step.is_guard:
                continue
            self.steps.append(step)
            sources = [reference >> ELEMENT_BITS for reference in step.references]
            for source in sources:
                self._last_use.setdefault(source, number)
            passes = primitive.vjp is not None or primitive is pick
            passes &= type(step.kind.spec) is list or step.kind.spec.dtype.kind == "f"
            if passes and number in felt:
                felt.update(sources)
            # A kink that only a comparison sees, as in `abs(step) < tolerance`, does no harm.
            is_felt = number in felt or not passes
            if step.is_guard:
                branches.update(sources)
            elif primitive.tie and primitive.tie.needs_branch:
                is_felt = number in branches
            if primitive.tie and is_felt and any(map(tape.carries_derivative, step.references)):
                self.ties[number] = step
        self.steps.reverse()

    @cached_property
    def point(self) -> dict[Hashable, Value]:
        """The plain values of the differentiated inputs."""
        tape = self.recording.tape
        return {key: peek(tape.leaves[~n]) for key, n in self.inputs.items() if tape.inputs[n]}

    def run(self, point: Point, visit: Visitor, *, is_plain: bool = True) -> list[Value]:
        """The results at `point`.

        Args:
            is_plain: Hide the other leaves from any recording around this one.
        """
        leaves, last_use = self.recording.tape.leaves, self._last_use
        values = {self.inputs[key]: x for key, x in point.items() if key in self.inputs}

        def value_of(reference: int) -> Value:
            number, element = reference >> ELEMENT_BITS, reference & ELEMENT_MASK
            if (value := values.get(number)) is None:
                value = peek(leaves[~number]) if is_plain else leaves[~number]
            return value.flat[element - 1] if element else value

        with np.errstate(all="ignore"):
            for step in self.steps:
                operands = [value_of(reference) for reference in step.references]
                values[step.number] = visit(step, operands)
                for reference in step.references:
                    if last_use[source := reference >> ELEMENT_BITS] == step.number:
                        values.pop(source, None)
            return [value_of(reference) for reference in self.recording.outputs]

    def read(self, step: Step, operands: Sequence[Value], out: Value) -> Reading:
        tie = step.kind.primitive.tie
        assert tie is not None
        moving = [self.recording.tape.carries_derivative(x) for x in step.references]
        return read(tie, operands, out, step.kind.params, moving)

    def survey(self, point: Point, *, only_met: bool = False) -> Survey:
        """With `only_met`, a long loop that meets no tie keeps no mask for each of its steps."""
        readings: dict[int, Reading] = {}
        strays: list[Step] = []

        def visit(step: Step, operands: list[Value]) -> Value:
            try:
                out = step(operands)
            except Exception:
                strays.append(step)
                if step.is_guard:
                    return np.True_
                raise GuardFailed from None
            if step.number in self.ties:
                reading = self.read(step, operands, out)
                if not only_met or np.any(reading.met):
                    readings[step.number] = reading
            return out

        try:
            results = self.run(point, visit)
        except GuardFailed:
            results = None
        return Survey(readings, strays[0] if strays else None, results)

    def with_choices(self, choices: Mapping[int, Value]) -> Visitor:
        """A visitor with no guards, for which these ties are on the chosen pieces everywhere."""

        def visit(step: Step, operands: list[Value]) -> Value:
            tie = step.kind.primitive.tie
            if step.number in choices and tie and tie.piece:
                return tie.piece(choices[step.number], *operands, **step.kind.params)
            return np.True_ if step.is_guard else step(operands)

        return visit


def may_be_tied(recording: Recording, order: int) -> bool:
    """A test that clears most recordings, from the values that they kept, at little cost."""
    tape, kinds = recording.tape, kinds_with_ties(recording, order)
    if any(kind.primitive.alarm and kind.primitive.alarm.order <= order for kind in kinds):
        return True
    found: dict[Kind, list[tuple[Sequence[int], Value]]]
    if not (found := {kind: [] for kind in kinds if kind.primitive.tie}):
        return False
    end, operands = 0, tape.operands
    for kind, out in zip(tape.kinds, tape.values, strict=True):
        end += kind.arity
        if kind in found:
            found[kind].append((operands[end - kind.arity : end], out))

    def has_tie(kind: Kind, steps: list[tuple[Sequence[int], Value]]) -> bool:
        try:
            rows = [[*map(tape.value_of, references), out] for references, out in steps]
        except AttributeError:  # An element of an array that was not kept.
            return True
        return bool(rows) and _has_tie(kind, rows)

    # The guard of `int(x)` is an equality too, but of a value with no derivative. Finding that out
    # takes a pass over the tape, and so comes second.
    return any(
        has_tie(kind, steps)
        and has_tie(kind, [step for step in steps if any(map(tape.carries_derivative, step[0]))])
        for kind, steps in found.items()
    )


def kinds_with_ties(recording: Recording, order: int) -> list[Kind]:
    ties = ((kind, kind.primitive.tie) for kind in set(recording.tape.kinds))
    return [
        kind
        for kind, tie in ties
        if kind.primitive.alarm or (tie and tie.order <= order and any(kind.are_floats))
    ]


def _has_tie(kind: Kind, rows: list[list[Value]]) -> bool:
    tie = kind.primitive.tie
    assert tie is not None
    types = {type(value) for row in rows for value in row}
    if type(None) in types:
        return True
    if all(issubclass(kind, np.generic) for kind in types):
        rows = [[np.array(column) for column in zip(*rows, strict=True)]]
    for row in rows:
        *operands, out = map(peek, row)
        if tie.meets(*operands, out, **kind.params).any():
            return True
        if tie.nears and any(tie.nears([x, not x], *operands).any() for x in (True, False)):
            return True
    return False
