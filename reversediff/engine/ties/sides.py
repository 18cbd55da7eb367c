"""The derivatives that a function has as it comes up to a tie from one side."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reversediff.derivatives import products
from reversediff.engine.calls import as_graph
from reversediff.engine.programs import optimise
from reversediff.engine.ties.limits import Limit, finest_limits, tolerance
from reversediff.engine.ties.nudges import Nudge, Reading, scale_of
from reversediff.engine.ties.reruns import Point, Rerun, Step
from reversediff.errors import ReverseDiffError
from reversediff.graph.nodes import Graph, reapply, throughout
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Array, Value, is_float
from reversediff.primitives.elementwise import Elementwise, where
from reversediff.primitives.guards import guard
from reversediff.recording.recorder import record_call


class Term(NamedTuple):
    """One recording with its ties held, evaluated a little way off the point, in a weighted sum."""

    weight: float
    rerun: Rerun
    choices: dict[int, Value]
    offset: Point


class Approach(NamedTuple):
    """A recording with its ties held, as a probe's graph, and a line along which to sample it."""

    rerun: Rerun
    choices: dict[int, Value]
    graph: Graph
    line: Point

    def offset(self, step: float) -> Point:
        return {key: float(step) * direction for key, direction in self.line.items()}


class Slopes(NamedTuple):
    """What one side, or the mean of two, gives at the tie.

    Attributes:
        limits: The gradient, and for the second order a product of the Hessian, as `Probe` gives
            them. There are none if the value itself does not come up to the function's.
        gap: How far the value is from the function's, if it does not.
    """

    approaches: list[Approach]
    limits: list[Limit]
    gap: float = 0.0

    @property
    def doubt(self) -> float:
        return self.limits[-1].doubt if self.limits else np.inf

    @property
    def terms(self) -> list[Term]:
        """A sum that has these derivatives at the point."""
        return [
            Term(weight / len(self.approaches), x.rerun, x.choices, x.offset(step))
            for x in self.approaches
            for step, weight in self.limits[-1].weights.items()
        ]


class Probe:
    """Derivatives of a random sum of the results, which stand for all of them in comparisons."""

    def __init__(self, point: Point, value: Array, order: int) -> None:
        self.point, self.order = point, order
        random = np.random.default_rng(1)
        self.is_finite = np.isfinite(value)
        self.value = np.where(self.is_finite, value, 0)
        self.eps = max(float(np.finfo(x.dtype).eps) for x in (value, *point.values()))
        self._seed = np.asarray(random.uniform(1, 2, value.shape), value.dtype)
        self._vectors = [
            np.asarray(random.uniform(1, 2, x.shape), x.dtype)[()] for x in point.values()
        ]

    def graph(self, rerun: Rerun, choices: dict[int, Value]) -> Graph:
        def run(leaves: list[Value]) -> list[Value]:
            result = rerun.run(
                dict(zip(self.point, leaves, strict=True)), rerun.with_choices(choices)
            )[0]
            result = where(self.is_finite, result, 0)
            return [np.sum(result * self._seed), result]

        count = len(self.point)
        recording = record_call(run, list(self.point.values()), [True] * count, keeps_values=False)
        product = products.hvp if self.order > 1 else products.gradient
        return simplify(product(optimise(as_graph(recording)[0]), count))

    def sample(self, graph: Graph, offset: Point) -> list[Array]:
        """The value, then each order of derivative laid flat. NaN where a rule refuses."""
        inputs = [x + offset[key] if offset else x for key, x in self.point.items()]
        count = len(inputs)
        try:
            _, value, *found = graph(
                *inputs, *self._vectors[: count * (self.order - 1)], visit=_unguarded
            )
        except (ReverseDiffError, ArithmeticError, ValueError, IndexError):
            size = sum(x.size for x in inputs)
            return [self.value * np.nan, *[np.full(size, np.nan)] * self.order]
        orders = (found[start : start + count] for start in range(0, len(found), count))
        return [value, *(np.concatenate([np.ravel(x) for x in blocks]) for blocks in orders)]

    def exact(self, found: Sequence[Array]) -> list[Limit]:
        return [Limit(x, np.zeros(x.shape), 0.0, {0.0: 1.0}) for x in found[1:]]

    def limit(self, *approaches: Approach) -> Slopes:
        """The limit along one approach, or of the mean of two opposite ones."""

        def sample(step: float) -> list[Array]:
            samples = [self.sample(x.graph, x.offset(step)) for x in approaches]
            return [np.mean(blocks, 0) for blocks in zip(*samples, strict=True)]

        limits = finest_limits(sample, self.value, self.eps, len(approaches))
        return Slopes(list(approaches), limits[1:] if limits else [], 0.0 if limits else np.inf)

    def gap(self, value: Array) -> float:
        """How far `value` is from the function's, or 0 if they agree."""
        gaps = np.nan_to_num(np.abs(value - self.value), nan=np.inf, posinf=np.inf)
        allowed = tolerance(self.eps) * np.abs(self.value) + 100 * self.eps * np.max(
            np.abs(self.value), initial=0
        )
        return float(np.sum(gaps, where=gaps > allowed))


_unguarded = throughout(
    lambda node, operands: np.True_ if node.primitive is guard else reapply(node, operands)
)


@dataclass
class Side:
    """A recording that holds on one side of a point.

    Attributes:
        nudge: Leads to that side.
        readings: Its ties, as they were read there.
    """

    rerun: Rerun
    nudge: Nudge
    readings: dict[int, Reading]

    def slopes(self, probe: Probe, kinks: Collection[Hashable]) -> Slopes:
        """The derivatives from this side, but for the ties at `kinks`, which keep their rules."""
        choices, is_singular = self.choices(probe.point, kinks)
        graph = probe.graph(self.rerun, choices)
        found = probe.sample(graph, {})
        gap = probe.gap(found[0])
        # Within a tolerance of a singularity, a formula is finite but has lost its digits.
        if not (gap or is_singular or self.nudge.is_wide):
            return Slopes([Approach(self.rerun, choices, graph, {})], probe.exact(found))
        # Which scale suits the formula is not known: that of 1, or that of the numbers.
        has_small = any(np.any((x != 0) & (abs(x) < 1)) for x in probe.point.values())
        tried: list[Slopes] = []
        for least in (1.0, 0.0)[: 1 + has_small]:
            line = self.nudge.times(scale_of(x, least) for x in probe.point.values()).direction
            along = dict(zip(probe.point, line, strict=True))
            tried.append(probe.limit(Approach(self.rerun, choices, graph, along)))
        best = min(tried, key=lambda slopes: (slopes.gap, slopes.doubt))
        return best if best.limits else best._replace(gap=gap or np.inf)

    def choices(self, point: Point, kinks: Collection[Hashable]) -> tuple[dict[int, Value], bool]:
        """The piece for each tie, and whether a piece is singular at `point`, as `0 / 0` is."""
        rerun = self.rerun
        choices: dict[int, Value] = {}
        held = rerun.with_choices(choices)
        lost: dict[int, int] = {}
        singular: list[Step] = []

        def count_losses(step: Step, operands: list[Value]) -> Value:
            out = held(step, operands)
            lost[step.number] = _losses(step, operands, out)
            return out

        def choose(step: Step, operands: list[Value]) -> Value:
            out, tie = held(step, operands), step.kind.primitive.tie
            is_lost = _losses(step, operands, out) > lost[step.number]
            if tie and (there := self.readings.get(step.number)):
                here = rerun.read(step, operands, out)
                if place_of(step) in kinks:
                    choices[step.number], is_lost = here.choice, False
                else:
                    is_unknown = not all(np.isfinite(x).all() for x in operands) and bool(singular)
                    choices[step.number] = where(here.met | is_unknown, there.choice, here.choice)
                    is_lost |= not tie.choose and bool(np.any(here.met & ~there.met))
                out = held(step, operands)
            if is_lost:
                singular.append(step)
            return out

        try:
            rerun.run(
                dict(zip(point, self.nudge.applied(list(point.values())), strict=True)),
                count_losses,
            )
            rerun.run(point, choose)
        except (ReverseDiffError, ArithmeticError, ValueError, IndexError):
            return {number: there.choice for number, there in self.readings.items()} | choices, True
        return choices, bool(singular)


def place_of(step: Step) -> Hashable:
    """What the ties that are judged together share, in any recording."""
    return step.site.code, step.site.lineno, step.site.offset, step.kind.primitive


def _losses(step: Step, operands: list[Value], out: Value) -> int:
    """How many of a step's results and partial derivatives are not finite."""
    primitive, values = step.kind.primitive, list(out) if type(out) is tuple else [out]
    if isinstance(primitive, Elementwise) and primitive.vjp and is_float(out):
        ones = np.ones_like(out)[()]
        values += primitive.vjp(ones, out, operands, step.kind.are_floats, **step.kind.params)
    return sum(int(np.count_nonzero(~np.isfinite(x))) for x in values if x is not None)
