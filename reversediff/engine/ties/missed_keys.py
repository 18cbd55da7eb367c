"""Checking that a lookup by `tobytes()`, whose hit a recording passed over, was only a cache."""

import numpy as np

from reversediff.engine.calls import as_graph
from reversediff.engine.singular.detection import without_guards
from reversediff.engine.ties.function import Outside, Subject
from reversediff.engine.ties.reruns import Point
from reversediff.errors import LostDerivativeError
from reversediff.graph.nodes import throughout
from reversediff.primitives.core import Array, Value
from reversediff.recording.recorder import Recording
from reversediff.tape.contents import agree
from reversediff.tracked.base import peek

# How many times the rounding that is seen nearby a cached value may be off by.
_MARGIN = 32


def check_missed_key(subject: Subject, recording: Recording) -> None:
    """The plain function, which finds the key, must give the same value to rounding."""
    if (message := recording.tape.missed_key) is None or not recording.outputs:
        return
    graph, inputs = as_graph(recording)
    with np.errstate(all="ignore"):
        value = graph(*map(peek, inputs), visit=throughout(without_guards))[0]
        plain = subject.call_near({})
        if plain is not None and agree(np.asarray(plain), value, 0.75):
            return
        # Cancellation magnifies rounding. A jump would too, but on one side alone.
        noise = min(_noise(subject, value, side) for side in (1, -1))
        if not _gap(plain, value) <= _MARGIN * noise:
            raise LostDerivativeError(message)


def _noise(subject: Subject, value: Array, side: int) -> float:
    """How far off the plain function is a few floats away, where it finds no key."""

    def point(steps: int) -> Point:
        leaves = map(peek, subject.leaves[: subject.count])
        return {k: x + side * steps * abs(np.spacing(x)) for k, x in enumerate(leaves)}

    near = subject.record_near(point(1))
    if isinstance(near, Outside) or near.recording.tape.missed_key is not None:
        return 0
    gaps = [_gap(subject.call_near(point(steps)), value) for steps in (2, 3, 5)]
    return max((gap for gap in gaps if gap < np.inf), default=0)


def _gap(plain: Value, value: Array) -> float:
    if plain is None or np.shape(plain) != value.shape:
        return np.inf
    return float(np.max(abs(np.subtract(plain, value, dtype=float)), initial=0))
