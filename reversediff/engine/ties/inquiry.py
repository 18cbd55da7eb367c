"""Finding whether a recording's ties matter, and the recordings that hold on each side of them."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import count, repeat

import numpy as np

from reversediff.derivatives.eager.sweep import Sweep
from reversediff.engine.ties.function import Outside, Subject, last_branch
from reversediff.engine.ties.guards import Allowance
from reversediff.engine.ties.nudges import Nudge, anywhere, broken, changed
from reversediff.engine.ties.reruns import Point, Rerun, Step, Survey
from reversediff.engine.ties.sides import Side
from reversediff.errors import ReverseDiffError
from reversediff.primitives.core import BOOL, Value, is_float
from reversediff.primitives.elementwise import where
from reversediff.recording.recorder import Recording, record_call
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS

# How many times a nudge is turned away from an edge of the domain.
_MOST_TURNS = 12

# Shares that never repeat, by which a nudge is lengthened.
_UNUSED_SHARES = map(math.fmod, count(0.5**0.5, 0.5**0.5), repeat(1))


class Inquiry:
    """The ties of one recording, as they bear on its derivatives up to `order`.

    Attributes:
        met: The instructions that are at a tie.
        nudge: The step by which they are judged.
        has_called: Whether the function has since been called at another point.
    """

    def __init__(self, subject: Subject, recording: Recording, order: int) -> None:
        self.subject, self.order = subject, order
        self.rerun = rerun = Rerun(recording, len(subject.leaves))
        nothing = Survey({}, None, None)
        self.here = rerun.survey(rerun.point, only_met=True) if rerun.ties else nothing
        self.met = self.here.readings
        is_wide = bool(anywhere(x.near for x in self.met.values()))
        self.nudge = Nudge.generic(list(rerun.point.values()) if self.met else [], is_wide)
        self.has_called = False

    @property
    def has_ties(self) -> bool:
        return any(reading.order <= self.order for reading in self.met.values())

    def allowance(self) -> Allowance | None:
        """Why the ties leave the recording's own derivatives right, if they do."""
        there = self.survey(self.nudge).readings
        met = {n: x for n, x in self.met.items() if x.order <= self.order}
        if met.keys() <= there.keys():
            masks = {n: mask for n, x in met.items() if np.any(mask := broken(x, there[n]))}
            if not masks or self._have_converged(masks):
                return Allowance(self.nudge, is_one_sided=False)
        for nudge in (self.nudge, -self.nudge):
            there = there if nudge is self.nudge else self.survey(nudge).readings
            if all(n in there and not np.any(changed(x, there[n])) for n, x in self.met.items()):
                return Allowance(nudge, is_one_sided=True)
        return None

    def _have_converged(self, masks: dict[int, Value]) -> bool:
        """Whether these ties are all the ends of iterations, and no special cases.

        What a special case tests grows as the nudge does, or as its square. The last correction
        of an iteration is zero only to rounding, and grows far more steeply, if at all.
        """
        if any(np.any(mask & ~self.met[n].near) for n, mask in masks.items()):
            return False
        follow, tested = self.rerun.with_choices({}), {n: list[Value]() for n in masks}

        def visit(step: Step, operands: list[Value]) -> Value:
            if step.number in tested:
                tested[step.number].append(operands[0] - operands[1])
            return follow(step, operands)

        try:
            for share in (0, 0.25, 1):
                self.rerun.run(self.point_at(self.nudge.scaled(share)), visit)
        except (ReverseDiffError, ArithmeticError, ValueError, IndexError):
            return False
        steep = {n: 20 * abs(near - x) < abs(far - x) for n, (x, near, far) in tested.items()}
        return all(np.all(steep[n] | ~mask) for n, mask in masks.items())

    def point_at(self, nudge: Nudge) -> Point:
        point = self.rerun.point
        with np.errstate(all="ignore"):
            return dict(zip(point, nudge.applied(list(point.values())), strict=True))

    def survey(self, nudge: Nudge) -> Survey:
        return self.rerun.survey(self.point_at(nudge))

    def special_cases(self, *nudges: Nudge) -> list[Step]:
        """The conditions that every one of these nudges reverses, as it does `x == 0`."""
        surveys = [self.survey(nudge).readings for nudge in nudges]
        return [
            self.rerun.ties[n]
            for n, here in self.met.items()
            if here.choice.dtype == BOOL and here.order == 1 and all(n in x for x in surveys)
            if np.any(np.logical_and.reduce([changed(here, there[n]) for there in surveys]))
        ]

    def side(self, nudge: Nudge, tries: int = 3) -> Side | Outside:
        """The function is called only if it would take another path there."""
        point, rerun = self.point_at(nudge), self.rerun
        there = rerun.survey(point)
        if there.stray is not None:
            self.has_called = True
            if isinstance(found := self.subject.record_near(point), Outside):
                return found
            rerun, there = found, found.survey(point)
            if tries and rerun.survey(self.point_at(nudge.scaled(1.01))).stray is not None:
                # That point is a tie too, as it is for a cache that has been asked about it before.
                return self.side(nudge.scaled(1 + next(_UNUSED_SHARES)), tries - 1)
        site = None if rerun is self.rerun else last_branch(rerun.recording.tape)
        if there.results is None or there.results[0].shape != self.value.shape:
            return Outside(site)
        is_lost = np.isfinite(self.value) & ~np.isfinite(there.results[0])
        return Outside(site) if is_lost.any() else Side(rerun, nudge, there.readings)

    @cached_property
    def value(self) -> Value:
        assert self.here.results is not None
        return self.here.results[0]

    def turn_inwards(self, edge: Outside) -> Side | None:
        """Find a nudge that stays in the domain, where the generic one leaves it both ways.

        The inputs behind the check that failed are sent the other way, which serves for a mix of
        upper and lower bounds. If it fails again they are held still, as for a symmetric matrix.
        """
        for _ in range(_MOST_TURNS):
            blamed = self._inputs_behind(edge.site)
            if not anywhere(blamed):
                break
            pairs = zip(blamed, self.nudge.direction, strict=True)
            self.nudge = self.nudge.times(where(b, where(d > 0, -1, 0), 1) for b, d in pairs)
            if not isinstance(found := self.side(self.nudge), Outside):
                return found
            edge = found
        return None

    def _inputs_behind(self, site: Site | None) -> list[Value]:
        """Which numbers move the conditions that the nudge reverses, at a branch if it is known."""
        point = self.point_at(self.nudge)
        there, steps = self.rerun.survey(point).readings, {x.number for x in self._leading_to(site)}
        masks = {
            n: changed(here, there[n])
            for n, here in self.met.items()
            if n in there and n in steps and here.order == 1
        }
        follow, random = self.rerun.with_choices({}), np.random.default_rng(0)

        def run(leaves: list[Value]) -> list[Value]:
            totals: list[Value] = [np.float64(0)]

            def visit(step: Step, operands: list[Value]) -> Value:
                if (mask := masks.get(step.number)) is not None:
                    for x in filter(is_float, operands):
                        totals.append(np.sum(where(mask, x, 0) * random.uniform(1, 2, mask.shape)))
                return follow(step, operands)

            self.rerun.run(dict(zip(point, leaves, strict=True)), visit)
            return [sum(totals)]

        recording = record_call(run, list(point.values()), [True] * len(point), keeps_values=True)
        sweep = Sweep(recording.tape)
        sweep.seed(recording.outputs[0], np.float64(1))
        sweep.run()
        pairs = zip(recording.inputs, self.nudge.direction, strict=True)
        return [(sweep.adjoint_of_input(reference) != 0) & (d != 0) for reference, d in pairs]

    def _leading_to(self, site: Site | None) -> Iterator[Step]:
        """The steps that decide the branch at `site`, or all of them."""
        wanted: set[int] = set()
        for step in reversed(self.rerun.steps):
            is_there = site and (step.site.code, step.site.offset) == (site.code, site.offset)
            if site is None or step.number in wanted or (is_there and step.is_guard):
                wanted.update(reference >> ELEMENT_BITS for reference in step.references)
                yield step
