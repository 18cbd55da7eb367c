"""Finding the loops that Python unrolled onto a tape.

Each instruction becomes a token for what it does and where it was written. A loop is a stretch
of tokens with a period, in which every operand either comes from before the loop or lies a fixed
distance behind its user.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from reversediff.rolling.instructions import Columns, Table
from reversediff.tape.columns import ELEMENT_BITS

_FEWEST_ITERATIONS = 3
_FEWEST_INSTRUCTIONS = 24
_CANDIDATE_PERIODS = 8
_NEGLIGIBLE_CARRY = 16

# An operand from further back than this many iterations would need too many carried values.
_LONGEST_LAG = 32


class Run(NamedTuple):
    """A loop as it lies on a tape. `start` counts from the start of any enclosing iteration."""

    start: int
    period: int
    length: int
    inner: list["Run"]

    @property
    def end(self) -> int:
        return self.start + self.period * self.length


def rolled_length(runs: Sequence[Run], length: int) -> int:
    """How many instructions are left of `length` once the runs in them are rolled up."""
    return length + sum(rolled_length(r.inner, r.period) - (r.end - r.start) for r in runs)


def find_runs(columns: Columns, bases: Table, start: int, end: int) -> list[Run]:
    """The loops between `start` and `end` of the iterations that begin at `bases`."""
    found: list[Run] = []
    pending = [(start, end)]
    while pending:
        start, end = pending.pop()
        runs = _outermost_runs(columns, bases, start, end)
        for run in runs:
            iterations = bases[..., None] + run.start + run.period * np.arange(run.length)
            found.append(run._replace(inner=find_runs(columns, iterations, 0, run.period)))
        if runs:
            starts, ends = [run.end for run in runs], [run.start for run in runs]
            pending += zip([start, *starts], [*ends, end], strict=True)
    return sorted(found)


def _outermost_runs(columns: Columns, bases: Table, start: int, end: int) -> list[Run]:
    first = int(bases.flat[0])
    if end - start < (fewest := _fewest_instructions(columns, first + start, first + end)):
        return []
    tokens = columns.tokens[first + start : first + end]
    options = [
        list(_periodic_stretches(tokens, period, start, fewest)) for period in _periods(tokens)
    ]
    spans = [max((run.end - run.start for run in runs), default=0) for runs in options]
    # Among periods that span about as much, the shortest is the true one.
    longest = max(spans, default=0)
    ranks = [(-min(span, 0.7 * longest), index) for index, span in enumerate(spans) if span]
    for _, index in sorted(ranks):
        # A neighbouring loop whose period divides this one is left for a later round.
        own = [
            run for run in options[index] if not _repeats_itself(tokens[run.start - start :], run)
        ]
        checked = (_regular_part(columns, bases, run) for run in own or options[index])
        if runs := [_best_rotation(columns, bases, run) for run in checked if run]:
            return runs
    return []


def _fewest_instructions(columns: Columns, start: int, end: int) -> int:
    """In a loop worth rolling. One that calls a whole graph stands for many."""
    return _FEWEST_ITERATIONS if columns.is_graph[start:end].any() else _FEWEST_INSTRUCTIONS


def _repeats_itself(tokens: Table, run: Run) -> bool:
    """Whether the first period of these tokens is several copies of a shorter one."""
    body = tokens[: run.period]
    shifts = np.flatnonzero(body == body[0])[1:]
    return any((body[k:] == body[:-k]).all() for k in shifts[run.period % shifts == 0])


def _gaps(tokens: Table) -> Table:
    """For each token, the distance to its next occurrence, or 0."""
    order = np.argsort(tokens, kind="stable")
    gaps = np.zeros_like(tokens)
    gaps[order[:-1]] = np.where(np.diff(tokens[order]) == 0, np.diff(order), 0)
    return gaps


def _periods(tokens: Table) -> list[int]:
    """Likely lengths of a loop's body, shortest first. The caller verifies each.

    A token used once per iteration recurs at the period. One used twice, in an inner loop or a
    helper, does not, but the pair of it and its gap does:

        tokens         a a b b a a b b a ...
        gaps           1 3 1 3 1 3 1 3 1
        gaps of pairs  4 4 4 4 4 4 4 4 4
    """
    gaps = _gaps(tokens)
    candidates = []
    for distances in (gaps, _gaps(tokens * (gaps.max() + 1) + gaps)):
        periods, counts = np.unique(distances[distances > 0], return_counts=True)
        plausible = (counts >= _FEWEST_ITERATIONS - 2) & (periods * _FEWEST_ITERATIONS <= len(gaps))
        periods, counts = periods[plausible], counts[plausible]
        for weight in (counts, counts * periods):
            candidates += periods[np.argsort(-weight)[: _CANDIDATE_PERIODS // 2]].tolist()
    return sorted(set(candidates))


def _true_stretches(flags: Any) -> Table:
    """The start and end of each stretch of true flags, as rows."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _periodic_stretches(tokens: Table, period: int, offset: int, fewest: int) -> Iterator[Run]:
    stretches = _true_stretches(tokens[period:] == tokens[:-period])
    shortest = max(fewest, _FEWEST_ITERATIONS * period) - period
    free = 0
    for start, end in stretches[stretches[:, 1] - stretches[:, 0] >= shortest].tolist():
        start = max(start, free)
        run = Run(start + offset, period, (end - start) // period + 1, [])
        if _is_worth_rolling(run, fewest):
            free = run.end - offset
            yield run


def _is_worth_rolling(run: Run, fewest: int) -> bool:
    return run.length >= _FEWEST_ITERATIONS and run.end - run.start >= fewest


def _regular_part(columns: Columns, bases: Table, run: Run, attempts: int = 4) -> Run | None:
    """The longest part of a periodic stretch whose operands are regular too."""
    base = int(bases.flat[0])
    fewest = _fewest_instructions(columns, base + run.start, base + run.end)
    if not attempts or not _is_worth_rolling(run, fewest):
        return None
    starts = bases.reshape(-1, 1) + run.start
    steps = run.period * np.arange(run.length)
    sources = (columns.operand_table(starts + steps, run.period) >> ELEMENT_BITS) - starts[
        ..., None
    ]
    first = int(starts[0, 0])
    users = columns.users[columns.starts[first] :][: sources.shape[-1]]
    middle = run.length // 2
    is_inside = sources[0, middle] >= 0
    lags = middle - sources[0, middle] // run.period
    if (columns.is_pick[users] & ((lags != 0) | ~is_inside)).any():
        return _regular_part(columns, bases, _shifted(run, 1), attempts - 1)
    if (is_inside & (lags > _LONGEST_LAG)).any():
        # A sweep over a grid, repeated, looks like one long loop. Its lags reveal the outer one.
        lag = int(np.median(lags[is_inside & (lags > _LONGEST_LAG)]))
        longer = Run(run.start, run.period * lag, run.length // lag, [])
        return _regular_part(columns, bases, longer, attempts - 1)
    expected = np.where(is_inside, sources[0, middle] + (steps - steps[middle])[:, None], -1)
    regular = np.where(expected >= 0, sources == expected, sources < 0).all(axis=(0, 2))
    if regular.all():
        return run
    stretches = _true_stretches(regular).tolist() or [[0, 0]]
    begin, end = max(stretches, key=lambda stretch: stretch[1] - stretch[0])
    part = Run(run.start + begin * run.period, run.period, end - begin, [])
    # If little fits, later iterations may all be reading a value that the first one made.
    retry = part if 2 * part.length > run.length else _shifted(run, run.period)
    return _regular_part(columns, bases, retry, attempts - 1)


def _best_rotation(columns: Columns, bases: Table, run: Run) -> Run:
    """Start the loop where the least must be carried from one iteration to the next.

    A first iteration often differs in its opening steps, so the period is found mid-body.
    """
    first = int(bases.flat[0]) + run.end - run.period
    columns_used = slice(columns.starts[first], columns.starts[first + run.period])
    sources, users = columns.references[columns_used] >> ELEMENT_BITS, columns.users[columns_used]
    is_inside = sources >= int(bases.flat[0]) + run.start
    sources, users = sources[is_inside], users[is_inside]
    reach = np.zeros(run.period, np.int64)
    np.maximum.at(reach, (sources - first) % run.period, np.minimum(users - sources, run.period))
    # A value is live from just after it is made up to its last use, around the end of the body.
    changes = np.zeros(2 * run.period + 1, np.int64)
    births, sizes = np.arange(run.period) + 1, columns.sizes[first : first + run.period]
    np.add.at(changes, births, sizes)
    np.subtract.at(changes, births + reach, sizes)
    live = np.cumsum(changes)[:-1].reshape(2, -1).sum(axis=0)
    best = int(np.argmin(np.where(columns.is_pick[first : first + run.period], live.max(), live)))
    if live[0] - live[best] <= _NEGLIGIBLE_CARRY:
        return run
    return _regular_part(columns, bases, _shifted(run, best), attempts=1) or run


def _shifted(run: Run, count: int) -> Run:
    return run._replace(start=run.start + count, length=run.length - 1)
