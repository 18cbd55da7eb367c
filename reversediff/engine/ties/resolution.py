"""A recording whose derivatives are the function's, even where it met a tie.

    def box_cox(p):
        return log(y) if p == 0 else (y**p - 1) / p

At `p = 0` the recording is `log(y)`, whose slope is zero. A nudge breaks the tie, so the function
is recorded again on each side of it. Those recordings are run at 0 itself, or, since here that
gives `0 / 0`, extrapolated to it. They agree with each other and with the value, so the function
is smooth, and their mean is recorded in its place. Had they differed, the ties that make them
differ would have been true kinks, which keep the derivatives that their rules give.
"""

from collections.abc import Collection, Sequence

import numpy as np

from reversediff.engine.calls import as_graph
from reversediff.engine.singular.detection import has_singular_step
from reversediff.engine.ties.agreement import discord, is_disputed, without_kinks
from reversediff.engine.ties.enclosed import is_alarmed, judge_graph, opened
from reversediff.engine.ties.function import Outside, Subject
from reversediff.engine.ties.guards import Allowance, guarded
from reversediff.engine.ties.inquiry import Inquiry
from reversediff.engine.ties.limits import Limit, differ
from reversediff.engine.ties.missed_keys import check_missed_key
from reversediff.engine.ties.nudges import Nudge
from reversediff.engine.ties.reruns import Step, kinds_with_ties, may_be_tied
from reversediff.engine.ties.sides import Probe, Side, Slopes, Term, place_of
from reversediff.errors import LostDerivativeError
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import stop_gradient, where
from reversediff.recording.recorder import Nested, Recording
from reversediff.tape.columns import Purpose
from reversediff.tracked.base import current_tape, guarded_value


def judge_ties(subject: Subject, recording: Recording, order: int) -> tuple[bool, Allowance | None]:
    """Whether a tie keeps replays from serving a recording's own point, and what they may pass."""
    check_missed_key(subject, recording)
    if not may_be_tied(recording, order):
        return False, None
    if is_alarmed(recording, order):
        if not (verdict := judge_graph(recording, order))[0]:
            return verdict
        subject = opened(subject)
        recording = subject.record(keeps_values=False)
    inquiry = Inquiry(subject, recording, order)
    if not inquiry.has_ties:
        return False, None
    if (allowance := inquiry.allowance()) is None and _flanks(inquiry)[1]:
        allowance = inquiry.allowance()
    if inquiry.has_called:
        subject.call_near({})
    return allowance is None, allowance


def record_smoothly(subject: Subject, order: int, *, keeps_values: bool) -> Recording:
    """Record a call, so that its derivatives up to `order` are right even at a tie."""
    is_nested = order == 1 and current_tape.get() is not None
    recording = subject.record(keeps_values=keeps_values or is_nested)
    check_missed_key(subject, recording)
    if is_nested and has_singular_step(recording.tape):
        # The enclosing recording will see one instruction for all of this, and none of its ties.
        order = 2
    inquiry = _open_inquiry(subject, recording, order)
    if inquiry is None:
        return recording
    subject = inquiry.subject
    first, terms = inquiry, None
    if inquiry.survey(inquiry.nudge).stray is not None:
        # If the tie is with the last point in a cache, this evicts it.
        subject.call_near(inquiry.point_at(inquiry.nudge))
        recording = subject.record(keeps_values=keeps_values)
        inquiry = _open_inquiry(subject, recording, order)
    if inquiry is not None:
        try:
            with np.errstate(all="ignore"):
                terms = _resolve(inquiry, first)
        finally:
            if inquiry.has_called:
                subject.call_near({})
    if terms is None:
        return recording
    return _record_sum(first, terms, keeps_values)


def _open_inquiry(subject: Subject, recording: Recording, order: int) -> Inquiry | None:
    """None unless the recording is at a tie that may spoil its derivatives."""
    inquiry, allowance = None, None
    if may_be_tied(recording, order):
        is_tied, seen = True, recording
        if is_alarmed(recording, order):
            is_tied, allowance = judge_graph(recording, order)
            subject = opened(subject)
            seen = subject.record(keeps_values=False) if is_tied else seen
        if is_tied:
            inquiry = Inquiry(subject, seen, order)
            if not inquiry.has_ties or (allowance := inquiry.allowance()):
                inquiry = None
    if _is_inside_a_replay() and kinds_with_ties(recording, order):
        _guard_outer_tape(recording, order, allowance, is_tied=inquiry is not None)
    return inquiry


def _is_inside_a_replay() -> bool:
    tape = current_tape.get()
    while tape is not None and tape.purpose is not Purpose.REPLAY:
        tape = tape.outer
    return tape is not None


def _guard_outer_tape(
    recording: Recording, order: int, allowance: Allowance | None, *, is_tied: bool
) -> None:
    """Hold the replays of an enclosing tape to what was found here."""
    graph, inputs = as_graph(recording)
    inputs = [stop_gradient(x) for x in inputs]
    if is_tied:
        for x in inputs:
            guarded_value(x)
    elif any(isinstance(x, Traced) for x in inputs):
        with np.errstate(all="ignore"):
            guarded(graph, inputs, sum(recording.tape.inputs.values()), order, allowance)


def _flanks(inquiry: Inquiry) -> tuple[list[Side], bool]:
    """Those of two opposite sides that lie in the domain, and whether the nudge had to turn."""
    found = [inquiry.side(inquiry.nudge), inquiry.side(-inquiry.nudge)]
    if sides := [side for side in found if isinstance(side, Side)]:
        return sides, False
    assert isinstance(found[0], Outside)
    inside = inquiry.turn_inwards(found[0])
    return [inside] if inside else [], True


def _resolve(inquiry: Inquiry, first: Inquiry) -> list[Term] | None:
    """A sum that has the right derivatives, or None if the recording's own stand."""
    if inquiry.here.results is None or not np.isfinite(inquiry.value).any():
        return None
    flanks, has_turned = _flanks(inquiry)
    if not flanks or (has_turned and inquiry.allowance()):
        return None
    special = inquiry.special_cases(*(side.nudge for side in flanks))
    sides = [*flanks, *_other_sides(inquiry, flanks)]
    probe = Probe(inquiry.rerun.point, inquiry.value, inquiry.order)
    own = probe.exact(probe.sample(probe.graph(inquiry.rerun, {}), {}))
    slopes = [side.slopes(probe, ()) for side in sides]
    if special or is_disputed(own, slopes, probe.eps):
        slopes = without_kinks(sides, slopes, probe, set(map(place_of, special)))
    is_smooth, slopes = not any(discord(slopes, probe.eps)), slopes[: len(flanks)]
    if is_smooth:
        return _most_accurate(own, slopes, probe)
    if not special:
        return None
    if all(side.limits for side in slopes):
        return _at_a_kink(own, slopes, probe.eps, special[0])
    if probe.gap(np.where(probe.is_finite, first.value, 0)) and not first.nudge.is_wide:
        raise _ill_posed(special[0], "The function gives another value each time it is called")
    return None


def _most_accurate(own: list[Limit], slopes: list[Slopes], probe: Probe) -> list[Term] | None:
    best = min(slopes, key=lambda side: side.doubt)
    if not best.approaches[0].line:
        return best.terms
    if len(slopes) == 2:
        mean = probe.limit(*(side.approaches[0] for side in slopes))
        # An odd part cancels at once, and yet a further derivative needs it extrapolated.
        if mean.doubt < best.doubt and len(mean.terms) >= len(best.terms) - 2:
            best = mean
    is_wrong = any(
        differ(*pair, probe.eps, clearly=False).any() for pair in zip(own, best.limits, strict=True)
    )
    return best.terms if is_wrong else None


def _at_a_kink(own: list[Limit], slopes: list[Slopes], eps: float, case: Step) -> list[Term] | None:
    """A special case's slope stands if it lies between those of the sides, or else their mean."""
    for mine, *theirs in zip(own, *(side.limits for side in slopes), strict=True):
        values = np.array([limit.value for limit in theirs])
        if np.any(np.isnan(values) & np.isfinite(mine.value)):
            raise _ill_posed(case, "Its derivative has no finite limit here")
        nearest = np.clip(mine.value, values.min(0), values.max(0))
        if differ(mine, theirs[0]._replace(value=nearest), eps).any():
            terms = (term for side in slopes for term in side.terms)
            return [term._replace(weight=term.weight / len(slopes)) for term in terms]
        if differ(theirs[0], theirs[-1], eps).any():
            break
    return None


def _other_sides(inquiry: Inquiry, flanks: list[Side]) -> list[Side]:
    """Further sides that show up kinks, though they take no part in the answer."""
    side = flanks[0]
    others: list[Side | Outside] = []
    if len(flanks) == 1:
        # At an edge of the domain, the other ties still have two sides.
        mirrored = side.rerun.survey(inquiry.point_at(-side.nudge)).readings
        kept = {
            n: there._replace(
                choice=where(np.isnan(mirrored[n].choice), there.choice, mirrored[n].choice)
            )
            for n, there in side.readings.items()
            if n in mirrored
        }
        others.append(Side(side.rerun, side.nudge, side.readings | kept))
    if len(flanks) == 2 and (across := _alternating(side.nudge)):
        # Opposite sides agree about `abs(x * y)`.
        others.append(inquiry.side(across))
    return [other for other in others if isinstance(other, Side)]


def _alternating(nudge: Nudge) -> Nudge | None:
    ends = np.cumsum([d.size for d in nudge.direction])
    signs = np.split(1 - np.arange(ends[-1]) % 2 * 2, ends[:-1])
    pairs = zip(signs, nudge.direction, strict=True)
    return nudge.times(s.reshape(d.shape) for s, d in pairs) if ends[-1] > 1 else None


def _ill_posed(step: Step, reason: str) -> LostDerivativeError:
    return LostDerivativeError(
        f"{step.site!r}\nThis is a special case for the very point given, which would drop a "
        f"derivative.\n{reason}, so none can be found from the points nearby.\n"
        "Start a little way off, or write the special case so that it has the right slope and\n"
        "test stop_gradient(x)."
    )


def _record_sum(inquiry: Inquiry, terms: Collection[Term], keeps_values: bool) -> Recording:
    """Record the weighted sum of the terms, with the values of the inquiry's own recording."""
    rerun = inquiry.rerun
    keys = dict.fromkeys(key for x in (rerun, *(term.rerun for term in terms)) for key in x.inputs)

    def run(leaves: list[Value]) -> Sequence[Value]:
        point = {key: leaves[key] if type(key) is int else key.copy() for key in keys}
        parts = []
        for weight, side, choices, offset in terms:
            moved = point | {key: point[key] + step for key, step in offset.items()}
            parts.append(weight * side.run(moved, side.with_choices(choices), is_plain=False)[0])
        total, value = sum(parts[1:], parts[0]), inquiry.value
        with np.errstate(all="ignore"):
            results = [value + where(np.isfinite(value), total - stop_gradient(total), 0)]
        if len(rerun.recording.outputs) > 1:
            results += rerun.run(point, rerun.with_choices({}), is_plain=False)[1:]
        return Nested(results, rerun.recording.form)

    return inquiry.subject.record(run, keeps_values=keeps_values)
