"""What is integrated, and how its integral jumps where a parameter moves a step in it.

If `f` goes from `f⁻` to `f⁺` at the time `τ`, then a derivative of its integral gains
`(f⁻ - f⁺) dτ` there, which no derivative of `f` shows. So a differentiated integrand has jumps of
its own, and their derivatives are found in the same way.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.forward import push_forward
from reversediff.graph.nodes import Graph, trace
from reversediff.passes.simplify import simplify
from reversediff.passes.unchecked import has_checks
from reversediff.primitives.core import FLOAT, Spec, Value, is_float, spec_of
from reversediff.primitives.elementwise import as_dtype, stop_gradient, where
from reversediff.primitives.guards import vouched
from reversediff.solvers.callbacks.function import Function
from reversediff.solvers.core import Failure, Flags, Origin, Values
from reversediff.solvers.switches import fingerprint, gauges, steps_of, with_choices_exposed

MOST_CROSSINGS = 100_000
TOO_MANY = f"The function switches from one formula to another over {MOST_CROSSINGS:,} times."

# The times just before one and just after.
Crossing = tuple[float, float]

# How closely a crossing is bracketed, relative to its time, and a relative change that is no jump.
_WIDTH, _NO_JUMP = 1e-11, 1e-8

_AMBIGUOUS = (
    "The function given to {solver} jumps where its derivative cannot be followed: two of its",
    "conditions change at the same instant, or the solution touches or slides along one of them.",
    "Smooth that jump, or end the solve there and start another.",
)


@dataclass(eq=False)
class Integrand:
    """A function of a point and of parameters. A point is a time, or a time and a state.

    Attributes:
        own: How many inputs make a point.
        pattern: Of the same inputs: a number that changes wherever a jump may be due.
        jump: Of the points just before and after that, and the parameters: what the integral gains.
        is_derived: Whether it holds a derivative.
    """

    function: Function
    own: int
    pattern: Function | None = None
    jump: Function | None = None
    is_derived: bool = False

    @property
    def graph(self) -> Graph:
        return self.function.unguarded

    @cached_property
    def watched(self) -> Function:
        """The function, with any pattern as a second output."""
        if (pattern := self.pattern) is None:
            return self.function
        both = trace(lambda *x: [*self.graph(*x), *pattern.graph(*x)], self.graph.input_specs)
        return Function(both)

    @cached_property
    def exposed(self) -> Graph:
        return with_choices_exposed(self.graph)

    @cached_property
    def timetable(self) -> Function | None:
        """Of the same inputs: a number that changes at each step or kink in the time alone."""
        graph = self.exposed
        in_time, in_state = (
            steps_of(graph, [k in places for k in range(len(graph.inputs))], with_kinks=True)
            for places in (range(1), range(1, self.own))
        )
        if not (steps := in_time - in_state):
            return None
        sides, owners = gauges(graph, steps)
        counted = [True] * len(owners)
        return Function(
            simplify(trace(lambda *x: [fingerprint(sides(*x)[0], counted)], graph.input_specs))
        )

    def derived(
        self, moving: Flags, origin: Origin, specs: list[Spec], derive: Callable[..., Value]
    ) -> "Integrand":
        """The integrand of a derivative by the flagged parameters.

        Args:
            specs: Those of its inputs. It takes our parameters, and may take more after them.
            derive: `(graph, fixed, state, parameters)` gives its value from a graph of ours, which
                takes the `fixed` inputs, then any state, and then our parameters.
        """
        own, count = self.own, len(self.graph.inputs) - self.own
        function = trace(lambda t, *x: [derive(self.graph, [t], x[: own - 1], x[own - 1 :])], specs)
        result = Integrand(Function(simplify(function)), own, is_derived=True)
        crossing = _Crossing(self, moving, origin)
        if not crossing.is_possible:
            return result

        def ours(point: Values) -> list[Value]:
            """Our own state comes first in that of a derivative."""
            return [point[0], *(z[: self.graph.inputs[1].size] for z in point[1:])]

        def pattern(*x: Value) -> list[Value]:
            return [crossing.pattern([*ours(x[:own]), *x[own : own + count]])]

        def jump(*x: Value) -> list[Value]:
            before, after, parameters = x[:own], x[own : 2 * own], x[2 * own :]
            fixed = [*ours(before), *ours(after), *parameters[:count]]
            return [derive(crossing.gain, fixed, before[1:], parameters)]

        result.pattern = Function(simplify(trace(pattern, specs)))
        result.jump = Function(simplify(trace(jump, specs[:own] + specs)))
        return result

    def with_jumps_pulled(
        self, moving: Flags, origin: Origin, pull: Callable[..., Value]
    ) -> tuple["Integrand", Function | None]:
        """For an adjoint: this with the pattern of a derivative, and the adjoint's own jump.

        `pull` is as `derive` above, with the adjoint of the state for one more parameter.
        """
        crossing, specs = _Crossing(self, moving, origin), self.graph.input_specs
        if not crossing.is_possible:
            return self, None
        pattern = Function(simplify(trace(lambda *x: [crossing.pattern(x)], specs)))
        jump = trace(
            lambda *x: [pull(crossing.gain, x[:-1], x[1:2], x[4:])], specs[:2] + specs + specs[1:2]
        )
        return replace(self, pattern=pattern), Function(simplify(jump))


class _Crossing:
    """The steps of an integrand, as they move with its state and with the flagged parameters."""

    def __init__(self, integrand: Integrand, moving: Flags, origin: Origin) -> None:
        self._integrand, self._moving, self._origin = integrand, moving, origin
        graph, own = integrand.exposed, integrand.own
        kinks = integrand.is_derived or has_checks(graph)
        steps = steps_of(graph, [k < own for k in range(len(graph.inputs))], with_kinks=kinks)
        self._mobile = steps & steps_of(
            graph, [False, *[True] * (own - 1), *moving], with_kinks=kinks
        )
        self.is_possible = bool(self._mobile or integrand.jump)
        if self.is_possible:
            self._gauges, self._owners = gauges(graph, steps)

    def pattern(self, inputs: Values) -> Value:
        own = fingerprint(self._gauges(*inputs)[0], [x in self._mobile for x in self._owners])
        earlier = self._integrand.pattern.graph(*inputs)[0] if self._integrand.pattern else 0.0
        return own + earlier

    @cached_property
    def gain(self) -> Graph:
        """The jump, right to first order around a crossing.

        It takes the crossing (two points and the parameters), and then the state before it and the
        parameters once more. Its derivative by those last is that of the integral's jump.
        """
        specs, own = self._integrand.graph.input_specs, self._integrand.own
        return trace(self._gain, specs[:own] + specs + specs[1:])

    def _gain(self, *inputs: Value) -> list[Value]:
        graph, own, jump = self._integrand.graph, self._integrand.own, self._integrand.jump
        end = own + len(graph.inputs)
        before, after = inputs[:own], inputs[own : 2 * own]
        fixed, live = inputs[2 * own : end], inputs[end:]
        landed = [after[0], *(z + jump.graph(*inputs[:end])[0] if jump else z for z in after[1:])]
        sides = [[*before, *fixed], [*landed, *fixed]]
        early, late = (graph(*side)[0] for side in sides)
        weights = self._weights(sides, early, late)
        moved = self._gauges(before[0], *live)[1] - self._gauges(*sides[0])[1]
        delay = -np.sum(where(weights != 0, moved, 0) * weights)
        gain = (early - late) * delay
        if jump is None:
            return [gain]
        shifts = [delay, *(z - z0 + early * delay for z, z0 in zip(live, before[1:], strict=False))]
        points = [
            x + shift for point in (before, after) for x, shift in zip(point, shifts, strict=True)
        ]
        return [gain + jump.graph(*points, *live[own - 1 :])[0]]

    def _change(self, inputs: Values, tangents: Values) -> Value:
        padded = [*tangents, *[None] * (len(inputs) - len(tangents))]
        (_, levels), (_, change) = push_forward(self._gauges, inputs, padded)
        return dense(change, spec_of(levels))

    def _weights(self, sides: Sequence[Values], early: Value, late: Value) -> Value:
        """What turns changes in the levels into a change in the time of the crossing."""
        own, one = self._integrand.own, np.float64(1)
        (flags, levels), (later_flags, later_levels) = (self._gauges(*side) for side in sides)
        speed = self._change(sides[0], [one, early][:own])
        held, times = stop_gradient(speed), [stop_gradient(side[0]) for side in sides]
        width = abs(times[1] - times[0]) + _WIDTH * abs(times[0])
        has_flipped = stop_gradient(flags) != stop_gradient(later_flags)
        # A step that only follows another has a jump in its level too.
        is_cause = has_flipped & (
            abs(stop_gradient(later_levels - levels)) <= 1e4 * abs(held) * width
        )
        is_cause &= held != 0
        count = np.sum(as_dtype(is_cause, FLOAT))
        weights = where(is_cause, 1 / where(is_cause, speed * count, 1.0), 0)

        pushes = stop_gradient(self._change(sides[0], self._probe(sides[0])))
        mean = np.sum(where(is_cause, pushes, 0) * stop_gradient(weights))
        is_alike = abs(pushes - mean * held) <= 1e-6 * abs(mean * held)
        goes_on = stop_gradient(self._change(sides[1], [one, late][:own])) * held >= 0
        is_clear = (count > 0) & np.all(~is_cause | (is_alike & goes_on))
        early, late = stop_gradient(early), stop_gradient(late)
        is_smooth = np.all(abs(early - late) <= _NO_JUMP * np.max(abs(early) + abs(late)))
        is_sound = is_clear | is_smooth | ~np.any(has_flipped)
        return vouched(weights, is_sound, message=self._origin.says(*_AMBIGUOUS))

    def _probe(self, inputs: Values) -> list[Value]:
        """Tangents in a direction that is nothing special."""
        rng = np.random.default_rng(0)
        flags = [False, *[True] * (self._integrand.own - 1), *self._moving]
        return [
            rng.uniform(1, 2, x.shape).astype(x.dtype)[()] if flag and is_float(x) else None
            for x, flag in zip(inputs, flags, strict=True)
        ]


def narrowed(is_past: Callable[[float], bool], before: float, after: float) -> Crossing:
    """Two times, close together, between which `is_past` becomes true."""
    width = _WIDTH * 1e-3 * abs(after - before)
    while abs(after - before) > max(width, _WIDTH * abs(before)):
        middle = (before + after) / 2
        before, after = (before, middle) if is_past(middle) else (middle, after)
    return before, after


def crossings(pattern: Callable[[float], float], points: Iterable[float]) -> list[Crossing]:
    """Wherever the pattern is found to change, going through these points."""
    found: list[Crossing] = []
    for start, end in pairwise(points):
        while (before := pattern(start)) != pattern(end):
            found.append(narrowed(lambda x: pattern(x) != before, start, end))
            start = found[-1][1]
            if len(found) > MOST_CROSSINGS:
                raise Failure(TOO_MANY)
    return found
