"""From the instructions that a region left on the tape to a graph, with its loops and masks."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from reversediff.engine.regions.derivatives import cut_out, derived, made_from
from reversediff.engine.regions.masking import Masking, both
from reversediff.engine.regions.notes import DELICATE, Failure, Overflow, Trips, Whole
from reversediff.engine.regions.ranges import is_integer
from reversediff.errors import NoRegion
from reversediff.graph.loops import LoopDraft
from reversediff.graph.nodes import Builder, Graph, Node, building, placeholder
from reversediff.passes.indexing import with_rows
from reversediff.primitives.core import BOOL, FLOAT, INDEX, Value, is_float, pick, spec_of
from reversediff.primitives.elementwise import stop_gradient, where
from reversediff.primitives.guards import guard
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import view
from reversediff.recording.regions.conditions import Condition, Decision, as_mask
from reversediff.recording.regions.speculation import (
    Closing,
    Event,
    Finish,
    LoopSpan,
    Opening,
    Refusal,
    Speculation,
    Switch,
)
from reversediff.recording.regions.tracing import Trace
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK
from reversediff.tracked.base import peek

# A carried integer is taken to stay below the first, if it cannot drift by more than the second.
_LARGEST_CARRIED, _MOST_DRIFT = 2**51, 2**45

# A difference this small, an iteration ago, shows a loop to be converging.
_CONVERGING = 1e-3

# In bytes of results. The idle time of a lighter arm is not worth counting.
_COSTLY_ARM = 4096


class Built(NamedTuple):
    """A graph, whose outputs are the wanted values and then one for each note.

    Attributes:
        operands: For its inputs. Constants are among them, so that more calls share one graph.
    """

    graph: Graph
    operands: list[Value]
    notes: list[Hashable]


class _Around(NamedTuple):
    """How things stood when a differentiated function began: counts of values and of effects."""

    opening: Opening
    active: Value
    notes: dict[Hashable, Value]
    values: int
    effects: int


def build(trace: Trace, *, is_trial: bool) -> Built:
    """A trial has notes in place of guards, so it runs to its end and shows what went wrong."""
    region, numbers = trace.region, trace.results.numbers
    with building(current := Builder()), np.errstate(all="ignore"):
        translator = _Translator(region, current, is_trial, trace.has_ties or not trace.loops)
        translator.run(region.events, region.start.tape.instructions, len(region.tape))
        outputs = [*(translator.values[number] for number in numbers), *translator.notes.values()]
        graph = Graph(translator.inputs, list(map(current.node, outputs)), current.effects)
    return Built(with_rows(graph), translator.operands, list(translator.notes))


class _Translator:
    def __init__(self, region: Speculation, builder: Builder, is_trial: bool, nudges: bool) -> None:
        self._nudges = nudges
        self._region, self._builder, self._is_trial = region, builder, is_trial
        self._tape, (self._first, start, _) = region.tape, region.start.tape
        arities = (kind.arity for kind in self._tape.kinds[self._first :])
        self._starts = list(accumulate(arities, initial=start))
        self._masking = Masking(self._fail)
        self._outside: dict[int, Value] = {}
        self._exit_tests: dict[int, tuple[LoopDraft, list[Value]]] = {}
        self._around: list[_Around] = []
        self.values: dict[int, Value] = {}
        self.inputs: list[Node] = []
        self.operands: list[Value] = []
        self.notes: dict[Hashable, Value] = {}

    def run(self, events: Sequence[Event], position: int, end: int) -> None:
        for event in events:
            self._instructions(range(position, event.position))
            position = event.position
            if type(event) is Switch:
                self._masking.active = self._mask(event.active)
                self._note(Whole.DECISIONS, self._masking.active)
            elif type(event) is Refusal:
                self._builder.site = event.reason.site
                self._fail(self._mask(event.active), *event.reason.args)
            elif type(event) is Finish:
                self._builder.site = event.span.site
                self._check(Overflow(event.span), self._mask(event.unfinished))
            elif type(event) is LoopSpan:
                self._loop(event)
                position = event.end
            elif type(event) is Opening:
                self._open(event)
            elif type(event) is Closing:
                self._close(event)
        self._instructions(range(position, end))

    def _instructions(self, numbers: range) -> None:
        for number in numbers:
            self._instruction(number)
        size = sum(self._tape.kinds[number].bytes for number in numbers)
        if size >= _COSTLY_ARM and type(active := self._masking.active) is Node:
            self._note(Whole.IDLE_BYTES, where(active, FLOAT.type(0), FLOAT.type(size)))

    def _references(self, number: int) -> Sequence[int]:
        start, end = self._starts[number - self._first : number - self._first + 2]
        return self._tape.operands[start:end]

    def _instruction(self, number: int) -> None:
        tape, kind = self._tape, self._tape.kinds[number]
        self._builder.site = tape.sites[number]
        operands = list(map(self._value, self._references(number)))
        if kind.primitive is pick:
            self.values[number] = operands[0][kind.params["index"]]
        elif number in self._exit_tests and self._may_be_tolerance(operands):
            self.values[number] = self._exit_test(number, *operands)
        else:
            example = tape.values[number]
            self.values[number] = self._masking.apply(
                kind.primitive, operands, kind.params, example
            )

    def _value(self, reference: int) -> Value:
        if not self._region.is_inside(reference):
            if reference not in self._outside:
                self._outside[reference] = self._input(reference)
            return self._outside[reference]
        whole, element = self.values.get(reference >> ELEMENT_BITS), reference & ELEMENT_MASK
        if whole is None:
            raise NoRegion("uses a value that is left over from a derivative", self._builder.site)
        if not element:
            return whole
        part = view(whole, Layout(element - 1, (), ()))
        if type(whole) is Node and whole in self._masking.moving:
            self._masking.moving.add(part)
        return part

    def _input(self, reference: int) -> Value:
        tape, masking, number = self._tape, self._masking, reference >> ELEMENT_BITS
        is_constant = number < 0 and number not in tape.inputs
        operand = tape.value_of(reference) if is_constant else self._region.outside[reference]
        if is_constant and not is_float(operand) and not operand.shape:
            return operand
        self.inputs.append(node := placeholder(spec_of(plain := peek(operand))))
        self.operands.append(operand)
        if is_constant:
            masking.constants[node] = plain
        if is_constant and is_integer(node):
            masking.ranges.assume(node, masking.ranges.of(plain))
        if is_float(node) and not np.isfinite(plain).all():
            masking.unsafe[node] = None
        if tape.carries_derivative(reference):
            masking.moving.add(node)
        return node

    def _mask(self, condition: Condition) -> Value:
        if not isinstance(condition, Decision):
            return np.bool_(condition)
        return as_mask(condition, lambda test: self._value(test.reference))

    def _fail(self, is_wrong: Value, reason: str = "goes another way, or fails") -> None:
        assert self._builder.site is not None
        self._check(Failure(self._builder.site, reason), is_wrong)

    def _check(self, key: Hashable, is_wrong: Value) -> None:
        if type(is_wrong) is not Node and not is_wrong.any():
            return
        if self._is_trial:
            self._note(key, np.any(is_wrong) if is_wrong.shape else is_wrong)
        else:
            guard(is_wrong, expected=False)

    def _note(self, key: Hashable, value: Value) -> None:
        if self._is_trial and (key is not Whole.DECISIONS or type(value) is Node):
            self.notes[key] = _fold(key)(self.notes[key], value) if key in self.notes else value

    # Derivatives.

    def _open(self, opening: Opening) -> None:
        counts = len(self.values), len(self._builder.effects)
        self._around.append(_Around(opening, self._masking.active, self.notes, *counts))
        self.notes = {}
        for variable in opening.variables:
            self._define(variable, placeholder(spec_of(variable), self._builder.depth))

    def _close(self, closing: Closing) -> None:
        around, current, masking = self._around.pop(), self._builder, self._masking
        variables, point, results, vectors = (
            [self._value(x.reference) for x in values]
            for values in (
                around.opening.variables,
                around.opening.point,
                closing.results,
                closing.vectors,
            )
        )
        inner, self.notes, masking.active = self.notes, around.notes, around.active
        outputs = list(map(current.node, (*results, *inner.values())))
        effects = current.effects[around.effects :]
        made = {k: x for k, x in list(self.values.items())[around.values :] if type(x) is Node}
        own = made_from(variables, [*outputs, *effects, *made.values()])
        # As with a tape that has ended, whatever the function has left behind is of no more use.
        self.values = {k: x for k, x in self.values.items() if made.get(k) not in own}
        current.effects[around.effects :] = [x for x in effects if x not in own]
        function = cut_out(variables, outputs, [x for x in effects if x in own], own)

        found = derived(function, closing.product, point, vectors, nudges=self._nudges)
        given = [*found.outputs[: len(results)], *found.derivatives]
        for variable, node in zip(closing.outputs, given, strict=True):
            self.values[variable.reference >> ELEMENT_BITS] = node
        masking.moving.update(filter(is_float, given))
        for key, value in zip(inner, found.outputs[len(results) :], strict=True):
            self._note(key, value)
        self._fail(both(masking.active, found.is_delicate), DELICATE)

    # Loops.

    def _loop(self, span: LoopSpan) -> None:
        masking, active, notes = self._masking, self._masking.active, self.notes
        self._builder.site = span.site
        # In an idle arm, a loop that can end early has ended already.
        firsts = [
            active if following is span.going_on else self._value(first.reference)
            for _, first, following, _ in span.carried
        ]
        for first in filter(_is_count, firsts):
            self._keep_small(first)
        gaps: list[Value] = []
        draft, self.notes = LoopDraft(span.length), {}
        self._define(span.counter, draft.counter)
        masking.ranges.assume(draft.counter, (0, span.length - 1))
        for (variable, *_), first in zip(span.carried, firsts, strict=True):
            self._define(variable, draft.carry(first))
        if span.going_on is not None:
            self._exit_tests |= dict.fromkeys(self._tests_behind(span), (draft, gaps))
        self.run(span.events, span.position, span.end)

        self._builder.site, masking.active = span.site, self._mask(span.running)
        following = [self._value(value.reference) for _, _, value, _ in span.carried]
        for value in filter(_is_count, following):
            drift = max(map(abs, masking.ranges.of(value))) - _LARGEST_CARRIED
            if drift * span.length > _MOST_DRIFT:
                self._keep_small(value)
        rows = [self._value(row.reference) for row, _ in span.stacked]
        inner, self.notes = self.notes, notes
        is_counted = self._is_trial and masking.active is not active
        rows += [*inner.values(), *[masking.active] * is_counted]
        last, stacks = draft.close([*following, *gaps], rows)

        masking.active = active
        for (*_, result), value in zip(span.carried, last, strict=False):
            self._define(result, value)
        for (_, result), stack in zip(span.stacked, stacks, strict=False):
            self._define(result, stack.reshape(result.shape))
        for key, stack in zip(inner, stacks[len(span.stacked) :], strict=False):
            self._note(key, _fold(key).reduce(stack))
        if is_counted:
            self._note(Trips(span), np.sum(stacks[-1].astype(INDEX)))

    def _define(self, variable: Value, node: Node) -> None:
        self.values[variable.reference >> ELEMENT_BITS] = node
        if is_float(node):
            self._masking.moving.add(node)
        elif _is_count(node):
            self._masking.ranges.assume(node, (-_LARGEST_CARRIED, _LARGEST_CARRIED))

    def _keep_small(self, count: Value) -> None:
        if max(map(abs, self._masking.ranges.of(count))) > _LARGEST_CARRIED:
            self._masking.require(both(count <= _LARGEST_CARRIED, count >= -_LARGEST_CARRIED))

    def _tests_behind(self, span: LoopSpan) -> set[int]:
        """The comparisons of floats that decide whether a loop goes on."""
        found, pending = set(), [span.going_on.reference >> ELEMENT_BITS]
        inner = [range(x.position, x.end) for x in span.events if type(x) is LoopSpan]
        while pending:
            number = pending.pop()
            if number in found or number < span.position or any(number in x for x in inner):
                continue
            if self._tape.kinds[number].spec == ((), BOOL):
                found.add(number)
                pending += [reference >> ELEMENT_BITS for reference in self._references(number)]
        kinds = self._tape.kinds
        return {
            n
            for n in found
            if (tie := kinds[n].primitive.tie) and tie.nears and all(kinds[n].are_floats)
        }

    def _may_be_tolerance(self, operands: Sequence[Value]) -> bool:
        bounds = [self._masking.constants[x] for x in operands if x in self._masking.constants]
        return all(0 < abs(bound) < _CONVERGING for bound in bounds)

    def _exit_test(self, number: int, a: Value, b: Value) -> Value:
        """A last correction that rounds to zero is no special case, though it looks like one.

        So once the two sides have come close, their comparison is hidden from the search for ties.
        """
        masking, compare = self._masking, self._tape.kinds[number].primitive
        draft, gaps = self._exit_tests[number]
        bare, gap = (stop_gradient(a), stop_gradient(b)), draft.carry(FLOAT.type(np.inf))
        gaps.append(abs(bare[0] - bare[1]).astype(FLOAT))
        active = masking.active
        masking.active = is_heeded = both(active, ~(gap < _CONVERGING) | (bare[0] == bare[1]))
        heeded = masking.apply(compare, [a, b], {}, np.True_)
        masking.active = active
        return where(is_heeded, heeded, compare(*bare))


def _fold(note: Hashable) -> np.ufunc:
    return np.add if note is Whole.IDLE_BYTES else np.maximum


def _is_count(value: Value) -> bool:
    return bool(value.dtype == INDEX and not value.shape)
