"""Where a derivative's time goes, by line of the user's source."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from reversediff.engine.inspection.sweeps import forward_nodes
from reversediff.graph.nodes import Graph
from reversediff.primitives.core import Value
from reversediff.replay.planner import Planner
from reversediff.replay.pool import Pool
from reversediff.replay.steps import LoopStep, Step, loop_call
from reversediff.sites import Site

# A quick program is run again, and each line's best time is kept.
_MOST_RUNS = 20
_SECONDS_TO_SPEND = 0.1


class Profile(tuple["Profile.Line", ...]):
    """Lines of source, the slowest first. It prints as a table."""

    class Line(NamedTuple):
        """The seconds that one line of source takes in each sweep."""

        filename: str
        lineno: int
        line: str
        forward: float
        reverse: float

        @property
        def total(self) -> float:
            return self.forward + self.reverse

    def __repr__(self) -> str:
        whole = sum(row.total for row in self) or 1
        rows = [
            f"{row.total / whole:>5.0%} {row.forward * 1e6:>12,.1f} {row.reverse * 1e6:>12,.1f}  "
            + f"{os.path.basename(row.filename)}:{row.lineno}: {row.line}".rstrip(": ")
            for row in self
        ]
        return "\n".join([f"share {'forward µs':>12} {'reverse µs':>12}  line", *rows])


def profile(graph: Graph, primal_outputs: int, inputs: Sequence[Value]) -> Profile:
    """Time each step of an uncompiled replay."""
    forward = forward_nodes(graph, primal_outputs)
    plan = Planner(graph, [np.array(x, order="C") for x in inputs], 0, Pool())
    seconds: dict[tuple[Site, bool], float] = defaultdict(float)

    def timed(step: Step | LoopStep, is_forward: bool) -> Callable[[], object]:
        if isinstance(step, LoopStep):
            return loop_call(step, [timed(inner, is_forward) for inner in step.body])
        if step.node is None or step.node.site is None:
            return step.run
        key, run = (step.node.site, is_forward), step.run

        def call() -> None:
            start = perf_counter()
            run()
            seconds[key] += perf_counter() - start

        return call

    calls = [timed(step, step.node in forward) for step in plan.steps]
    best: dict[tuple[Site, bool], float] = {}
    deadline = perf_counter() + _SECONDS_TO_SPEND
    with np.errstate(all="ignore"):
        for _ in range(_MOST_RUNS):
            seconds.clear()
            for call in calls:
                call()
            best = {key: min(time, best.get(key, time)) for key, time in seconds.items()}
            if perf_counter() > deadline:
                break
    lines: dict[tuple[str, int, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for (site, is_forward), time in best.items():
        lines[site.filename, site.lineno, site.line][not is_forward] += time
    rows = [Profile.Line(*place, *times) for place, times in lines.items()]
    return Profile(sorted(rows, key=lambda row: -row.total))
