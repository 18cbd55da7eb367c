"""Tracking by hand: a tape that the user records onto, replays and sweeps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from reversediff.derivatives.eager.sweep import Sweep
from reversediff.engine.calls import fitted
from reversediff.engine.eager import adjoints_by_graph
from reversediff.engine.singular.detection import has_singular_step
from reversediff.errors import PathChangedError, ReverseDiffError
from reversediff.operands.coercion import as_array
from reversediff.pickles import Fields, read_state, state_of
from reversediff.primitives.core import Value, spec_of
from reversediff.primitives.guards import GuardFailed
from reversediff.recording.recorder import Recording, track_input
from reversediff.recording.structures.leaves import input_leaf
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Tape
from reversediff.tracked.base import Recorded, Tracked, snapshot


class Instruction(NamedTuple):
    """One recorded operation, and the place in the source that asked for it."""

    name: str
    site: Site


class InstructionTape(Tape):
    """Operations on tracked values, in the order they ran."""

    def __init__(self) -> None:
        super().__init__()
        self._adjoints: dict[int, Value] = {}

    def __iter__(self) -> Iterator[Instruction]:
        return (Instruction(kind.primitive.name, site) for kind, _, site in self.instructions())

    def __str__(self) -> str:
        return "\n".join(f"{i:>4}  {name:<12} {site!r}" for i, (name, site) in enumerate(self))

    def forward_pass(self, *inputs: Any) -> None:
        """Run the tape again, with a new value for each tracked input, in the order tracked.

        Raises:
            PathChangedError: If a branch would go the other way. The old values then stay.
        """
        if len(inputs) != len(self.inputs):
            raise ValueError(f"expected {len(self.inputs)} input(s), got {len(inputs)}")
        old = self.leaves, self.values
        leaves = list(self.leaves)
        for number, new in zip(self.inputs, inputs, strict=True):
            leaves[~number] = np.array(fitted(new, spec_of(leaves[~number]), "an input"))[()]
        self.leaves, self.values = leaves, []
        try:
            for kind, references, site in self.instructions():
                try:
                    operands = map(self.value_of, references)
                    self.values.append(kind.primitive.evaluate(*operands, **kind.params))
                except GuardFailed:
                    raise PathChangedError(
                        f"{site!r}\nThis goes another way at the new input. Record the tape again,"
                        "\nor use a GradientTape, which does so by itself."
                    ) from None
        except BaseException:
            self.leaves, self.values = old
            raise
        self.is_replayed, self.writer = True, None
        self._adjoints = {}

    def reverse_pass(self, result: Any, seed: Any = 1) -> None:
        """Set every value's `deriv` to the derivative of `sum(seed * result)` by that value."""
        recorded = snapshot(result)
        if not isinstance(recorded, Recorded) or recorded.tape is not self:
            raise ReverseDiffError("expected a value that was recorded on this tape")
        found: dict[int, Value] = {}
        sweep = Sweep(self, found=found)
        adjoint = np.broadcast_to(as_array(seed), recorded.shape).astype(recorded.dtype)
        sweep.seed(recorded.reference, adjoint[()])
        sweep.run()
        inputs = {n: sweep.adjoint_of_input(n << ELEMENT_BITS) for n in self.inputs}
        if has_singular_step(self):
            references = [n << ELEMENT_BITS for n in self.inputs]
            recording = Recording(self, references, [recorded.reference], self.captured)
            inputs = dict(zip(inputs, adjoints_by_graph(recording, adjoint[()]), strict=True))
        self._adjoints = found | inputs

    def __getstate__(self) -> Fields:
        if len(self):
            raise TypeError("cannot pickle an InstructionTape's instructions; use a GradientTape")
        return state_of({"inputs": [self.leaves[~number] for number in self.inputs]}, {})

    def __setstate__(self, state: Fields) -> None:
        InstructionTape.__init__(self)
        for x in read_state(state)[0]["inputs"]:
            self.add_input(x)

    def _derivative_of(self, reference: int) -> Value:
        adjoint = self._adjoints.get(reference >> ELEMENT_BITS)
        if adjoint is None:
            return np.zeros_like(self.value_of(reference))[()]
        element = reference & ELEMENT_MASK
        return adjoint.flat[element - 1] if element else adjoint.copy()


def track(x: Any, tape: InstructionTape) -> Any:
    """A tracked copy of a number or an array, as a new input of `tape`."""
    if not isinstance(tape, InstructionTape):
        raise TypeError(f"expected an InstructionTape, got a {type(tape).__name__}")
    if (leaf := input_leaf(x, False)) is None:
        raise TypeError(f"expected a number or an array to track, got a {type(x).__name__}")
    return track_input(tape, leaf)


def is_tracked(x: Any) -> bool:
    """Whether `x` is a TrackedReal or a TrackedArray that records its operations."""
    return isinstance(x, Tracked) and not getattr(x, "_is_untracked", False)


def value(x: Any) -> Any:
    """The plain value of `x`. Inside a reusable tape, another value there records again."""
    return x.value if isinstance(x, Tracked) else x
