"""Comparing the sides of a tie: where they agree the function is smooth, and elsewhere kinked."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from reversediff.engine.ties.limits import Limit, differ
from reversediff.engine.ties.nudges import changed
from reversediff.engine.ties.sides import Probe, Side, Slopes, place_of

# Stands for a difference that is not finite, so that two of them still outweigh one.
_HUGE = 1e100


def discord(slopes: Sequence[Slopes], eps: float) -> tuple[float, ...]:
    """How far the sides are from agreeing: in value, and then in each order of derivative."""
    gaps = [sum(min(side.gap, _HUGE) for side in slopes)]
    for limits in zip(*(side.limits for side in slopes if side.limits), strict=True):
        parts = [np.abs(x.value - limits[0].value)[differ(x, limits[0], eps)] for x in limits]
        gaps.append(float(np.nan_to_num(np.concatenate(parts), nan=_HUGE, posinf=_HUGE).sum()))
    return tuple(gaps)


def is_disputed(own: Sequence[Limit], slopes: Sequence[Slopes], eps: float) -> bool:
    """Whether the sides may agree on a number that the recording's own rules give otherwise."""
    found = [side.limits for side in slopes if side.limits]
    if len(found) < len(slopes):
        return True
    for mine, theirs in zip(own, zip(*found, strict=True), strict=True):
        is_split = np.logical_or.reduce([differ(theirs[0], x, eps) for x in theirs])
        if np.any(differ(theirs[0], mine, eps) & ~is_split):
            return True
    return False


def without_kinks(
    sides: Sequence[Side], slopes: list[Slopes], probe: Probe, special: Collection[Hashable]
) -> list[Slopes]:
    """Give ties back to their rules, a place in the source at a time, while that helps.

    In `sign(x) * abs(x) + abs(y)` at the origin, the sides give (1, 1) and (1, -1). Giving back
    the last `abs` makes them agree on (1, 0). Giving back either of the others would not.

    Args:
        special: The places of special cases, which are given back only if the value jumps.
    """
    places = dict.fromkeys(
        place_of(side.rerun.ties[number])
        for side in sides
        for number, here in side.rerun.survey(probe.point).readings.items()
        if number in side.readings and np.any(changed(here, side.readings[number]))
    )
    kinks: set[Hashable] = set()
    while any(gaps := discord(slopes, probe.eps)):
        trials = {
            place: [side.slopes(probe, kinks | {place}) for side in sides]
            for place in places
            if place not in kinks and (gaps[0] or place not in special)
        }
        scores = {place: discord(trial, probe.eps) for place, trial in trials.items()}
        best = min(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best] >= gaps:
            break
        kinks.add(best)
        slopes = trials[best]
    return slopes
