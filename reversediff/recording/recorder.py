"""One run of the user's function, on a tape of its own."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import reversediff.functions  # noqa: F401  (registers what tracked values can do)
from reversediff.errors import TapeLimitError, at_user_line
from reversediff.graph.nodes import building
from reversediff.primitives.core import Value
from reversediff.recording.leftovers import tidied
from reversediff.tape.columns import ELEMENT_BITS, Purpose, Tape
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import Recorded, current_tape, present, snapshot

# With fewer recordings than this in progress, a RecursionError is the function's own doing.
_DEEP = 10


class Nested(list[Value]):
    """Results that were taken out of a nested value, with what it takes to put them back."""

    def __init__(self, results: Sequence[Value], form: Any) -> None:
        super().__init__(results)
        self.form = form


class Recording(NamedTuple):
    """A finished tape, with references to its inputs and results.

    Attributes:
        inputs: The leaves that the function was given, then the inputs made while it ran.
        captured: The constants that an enclosing recording tracks.
        form: How the results were nested, if they came as `Nested`.
    """

    tape: Tape
    inputs: list[int]
    outputs: list[int]
    captured: list[int]
    form: Any = None

    @property
    def results(self) -> list[Value]:
        """The results' values, if the tape kept them."""
        return [self.tape.value_of(reference) for reference in self.outputs]


def track_input(tape: Tape, value: Value, *, differentiated: bool = True) -> Value:
    """A tracked, private, C-ordered copy of `value`."""
    is_array = isinstance(value, np.ndarray | TrackedArray)
    contents = snapshot(value)
    if isinstance(contents, Recorded):
        primal = present(contents)
    else:
        primal = np.array(contents, order="C")[()]
    recorded = Recorded(tape, tape.add_input(primal, differentiated=differentiated), primal)
    return as_tracked_array(recorded) if is_array else present(recorded)


def record_call(
    run: Callable[[list[Any]], Sequence[Value]],
    leaves: Sequence[Value],
    differentiated: Sequence[bool],
    *,
    keeps_values: bool,
    purpose: Purpose = Purpose.ONE_CALL,
    watchers: tuple[Any, ...] = (),
) -> Recording:
    """Record `run`, which takes the tracked leaves and returns a list of arrays or scalars."""
    outer = current_tape.get()
    tape = Tape(keeps_values=keeps_values, purpose=purpose, outer=outer)
    tape.watchers = watchers or tape.watchers
    pairs = zip(leaves, differentiated, strict=True)
    tracked = [track_input(tape, leaf, differentiated=flag) for leaf, flag in pairs]
    token = current_tape.set(tape)
    try:
        with building(None), tidied(tape):
            results = run(tracked)
            outputs = [_reference_on(tape, snapshot(result)) for result in results]
    except RecursionError as error:
        if (depth := 1 + _depth_of(outer)) < _DEEP:
            raise
        raise TapeLimitError(
            at_user_line(
                f"Derivatives, subtapes and checkpoints are nested {depth} deep here, and Python's",
                f"limit of {sys.getrecursionlimit():,} frames allows no more.",
                "Nest fewer, or raise the limit: sys.setrecursionlimit(...).",
            )
        ) from error
    finally:
        current_tape.reset(token)
        tape.watchers = ()
    inputs = [number << ELEMENT_BITS for number in tape.inputs]
    form = results.form if type(results) is Nested else None
    return Recording(tape, inputs, outputs, tape.captured, form)


def _depth_of(tape: Tape | None) -> int:
    depth = 0
    while tape is not None:
        tape, depth = tape.outer, depth + 1
    return depth


def _reference_on(tape: Tape, result: Value) -> int:
    if not isinstance(result, Recorded):
        return tape.add_constant(result)
    return result.reference if result.tape is tape else tape.add_captured(present(result))
