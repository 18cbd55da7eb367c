"""Calls of a tape that no replay may serve, and the checking of replays against the function."""

import numpy as np

from reversediff.engine.calls import Call, as_graph
from reversediff.engine.eager import Vectors, evaluate_once
from reversediff.engine.paths import Outcome, Path, PathCache, Product
from reversediff.engine.policy import route_of
from reversediff.engine.programs import optimise
from reversediff.engine.purity import ADVICE, agree
from reversediff.errors import ImpureFunctionError, at_user_line
from reversediff.primitives.core import Value
from reversediff.tape.columns import Purpose
from reversediff.tracked.base import current_tape

# A function that cannot be replayed is worth a warning once it has been called this often.
_CALLS_WORTH_A_WARNING = 32


def evaluate_afresh(
    cache: PathCache, call: Call, product: Product, vectors: Vectors | None
) -> Outcome:
    """A product from a recording of its own, at the cost of a one-call derivative."""
    is_nested = call.is_tracked or current_tape.get() is not None
    if not is_nested:
        cache.check_sources(call)
    outputs, recording = evaluate_once(
        Call(call.x, call.args), cache.f, cache.rule, product, vectors
    )
    if not is_nested:
        cache.recordings += 1
        if cache.churn.is_unsettled:
            cache.churn.took(route_of(recording.tape))
        elif cache.recordings >= _CALLS_WORTH_A_WARNING and not cache.is_replaying:
            cache.warn_once(
                "obstacle",
                cache.obstacle or "NumPy is set to raise floating-point errors.",
                "That rules out replays, so each call of this tape is differentiated afresh.",
            )
    return Outcome(outputs, recording.form, None)


def verify_replay(cache: PathCache, path: Path, call: Call, replayed: Value) -> None:
    """Raise unless the plain function gives the value that `path` did."""
    plain = Call(call.x, call.args)
    copies = [leaf.copy() for leaf in plain.leaves]
    expected = np.asarray(cache.rule(plain.invoke(cache.f, copies))[0])
    if agree(replayed, expected):
        return
    if replayed.shape == expected.shape and _is_slight(replayed, expected):
        # Cancellation magnifies rounding. Two recordings of a pure function round alike.
        again = call.record(cache.f, cache.rule, keeps_values=False, purpose=Purpose.REPLAY)
        graph, inputs = as_graph(again)
        old = path.interpret(path.graph, path.inputs(call))[0]
        if agree(old, path.interpret(optimise(graph), inputs)[0]):
            return
    raise ImpureFunctionError(
        at_user_line(f"The function gives {expected} here, but its tape gives {replayed}.", ADVICE)
    )


def _is_slight(a: Value, b: Value) -> bool:
    tolerance = max(np.finfo(a.dtype).eps, np.finfo(b.dtype).eps) ** 0.25
    return bool(np.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True))
