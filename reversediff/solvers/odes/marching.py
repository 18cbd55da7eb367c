"""Solving forwards across the jumps of a system, and then its adjoint backwards."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reversediff.primitives.core import Array
from reversediff.solvers.core import Failure
from reversediff.solvers.jumps import MOST_CROSSINGS, TOO_MANY, Crossing, narrowed
from reversediff.solvers.odes.steppers import Equation, Leg, Outputs, Stepper
from reversediff.solvers.odes.systems import Backward

Start = Callable[[Equation], Stepper]

# Steps between returns to Python, and at first between checkpoints.
_LEG = 200


class Stop(NamedTuple):
    """A point from which the solution can be taken up again.

    Attributes:
        crossing: If it lies just past one, the two points that its jump was found from.
        leg: The steps that led here from the start, if they were kept.
    """

    t: float
    y: Array
    crossing: tuple[float, Array, float, Array] | None = None
    leg: Leg | None = None


def march(
    start: Start,
    equation: Equation,
    stop: Stop,
    end: float,
    outputs: Outputs,
    *,
    keeps: bool = False,
) -> Iterator[Stop]:
    """Fill in the outputs, with a stop at the start, after each leg and at the end.

    Args:
        keeps: Keep the first leg, which for a short solve is the only one.
    """
    stepper, way, crossings = start(equation), np.copysign(1, end - stop.t), 0
    breaks, is_new = list(equation.breaks)[::-1], True
    while True:
        yield stop
        outputs.deliver(lambda t: stop.y, stop.t, way)  # noqa: B023
        if stop.t == end:
            return
        if breaks and way * (stop.t - breaks[-1][0]) >= 0:
            after = max(stop.t, breaks.pop()[1], key=lambda t: way * t)
            stop, is_new, keeps = _past(equation, stop.t, stop.y, after, stop.y), True, False
            continue
        if is_new:
            stepper.start(stop.t, stop.y, breaks[-1][0] if breaks else end)
        leg = stepper.run(_LEG, outputs, keeps=keeps)
        stop, keeps = Stop(*stepper.point, leg=leg if keeps else None), False
        if is_new := leg.has_crossed:
            if (crossings := crossings + 1) > MOST_CROSSINGS:
                raise Failure(TOO_MANY)
            before, after = _crossing_in(leg, equation)
            outputs.deliver(leg.curve, before, way)
            beyond = stop.y if after == stop.t else leg.curve(after)
            stop = _past(equation, before, leg.curve(before), after, beyond)


def _crossing_in(leg: Leg, equation: Equation) -> Crossing:
    assert equation.system.integrand.pattern is not None
    pattern = equation.system.integrand.pattern.bound(equation.captured, equation.natively)
    first = pattern(leg.last, leg.curve(leg.last))
    return narrowed(lambda t: pattern(t, leg.curve(t)) != first, leg.last, leg.end)


def _past(equation: Equation, before: float, early: Array, after: float, late: Array) -> Stop:
    crossing, jump = (before, early, after, late), equation.system.integrand.jump
    return Stop(after, late + jump.bound(equation.captured)(*crossing) if jump else late, crossing)


def _checkpoints(stops: Iterator[Stop]) -> list[Stop]:
    """The ends, the crossings, and about the square root of the number of steps besides."""
    kept, spacing, last = [(0, next(stops))], 1, None
    for number, last in enumerate(stops, 1):
        if last.crossing or not number % spacing:
            kept.append((number, last))
        if number > _LEG * spacing**2:
            spacing *= 2
            kept = [(k, stop) for k, stop in kept if stop.crossing or not k % spacing]
    found = [stop for _, stop in kept]
    return found if last is None or found[-1] is last else [*found, last]


def pull_back(
    start: Start,
    forward: Equation,
    system: Backward,
    t0: float,
    times: Array,
    y0: Array,
    seeds: Array,
    scales: Array,
) -> Array:
    """The adjoints of the first state and of the parameters, given those of the outputs.

    Args:
        scales: The typical size of each element of the parameters.
    """
    size, none = len(y0), Outputs(times[:0], len(y0))
    watched = replace(forward, system=system.watched)
    stops = _checkpoints(march(start, watched, Stop(t0, y0), float(times[-1]), none, keeps=True))
    # An adjoint times the size of its variable is in the units of the result, for every variable.
    sizes = np.max([abs(stop.y) for stop in stops], axis=0) + forward.atol / forward.rtol
    sizes = np.where(sizes > 0, sizes, 1)
    atol = 1e-2 * forward.rtol * np.max(abs(seeds) * sizes) / np.concatenate([sizes, scales])
    again = cache(partial(start, replace(forward, system=system.unwatched)))
    back = start(replace(forward, system=system, atol=atol))
    adjoint, way, pending = np.zeros(system.size), np.copysign(1, times[-1] - t0), len(times)

    def take_seeds(since: float) -> None:
        nonlocal pending
        while pending and way * (times[pending - 1] - since) >= 0:
            pending -= 1
            adjoint[:size] += seeds[pending]

    for first, last in reversed(list(pairwise(stops))):
        end = last.crossing[0] if last.crossing else last.t
        if last.crossing and system.jump:
            take_seeds(np.nextafter(end, last.t))
            inputs = *last.crossing, *forward.captured, adjoint[:size]
            adjoint += system.jump.plain(*(np.asarray(x)[()] for x in inputs))[0]
        legs, t = ([last.leg], end) if last.leg else ([], first.t)
        while t != end:
            if not legs:
                again().start(first.t, first.y, end)
            legs.append(again().run(_LEG + _LEG // 8, none, keeps=True))
            t = legs[-1].end
        while legs:
            leg = legs.pop()
            while t != leg.start:
                take_seeds(t)
                is_cut = pending and way * (times[pending - 1] - leg.start) > 0
                target = times[pending - 1] if is_cut else leg.start
                back.start(t, adjoint, target, leg)
                while t != target:
                    t = back.run(16 * _LEG, none).end
                adjoint[:] = back.point[1]
    take_seeds(-way * np.inf)
    return adjoint
