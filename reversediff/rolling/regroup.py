"""Reordering an irregular tape so that like instructions stand together.

A loop that branches on its data has no period. Yet most of its instructions do not depend on
their own earlier iterations, so all those from one place in the source can run as one loop.
What remains is the recurrences, each in a stage of its own.

    for t, y in enumerate(data):
        total += log(x[t]) if y > 0 else exp(x[t])

    as recorded   log + exp + exp + log + log +
    regrouped     log log log | exp exp | + + + + +

Each of these three stages has a period of one. Only the last is a recurrence.
"""

import itertools
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from reversediff.loading import load_whole
from reversediff.rolling.instructions import Columns, Table
from reversediff.rolling.padding import padded
from reversediff.rolling.periods import Run, find_runs, rolled_length
from reversediff.rolling.totals import with_totals_scattered
from reversediff.tape.columns import ELEMENT_BITS

# Regrouping keeps the values of every iteration alive at once.
_LARGEST_TOTAL = 1 << 24

# A stage is padded if more instructions than this are left of it once its loops are rolled up.
_WORTH_PADDING = 150


def regrouped(columns: Columns) -> tuple[Columns, list[Run]] | None:
    """An equal tape in another order, and its loops, if the order is free."""
    # The user's own primitives must run in order, each behind the guards that came before it.
    is_free = all(kind.primitive.batch is not None for kind in set(columns.kinds))
    if not is_free or columns.sizes.sum() > _LARGEST_TOTAL:
        return None
    stages = _stages(columns)
    chains = _chains(columns, stages)
    if (shorter := with_totals_scattered(columns, stages, chains)) is not None:
        columns, stages = shorter, _stages(shorter)
        chains = _chains(columns, stages)
    order = np.lexsort((chains, stages))
    result, stages = columns.reordered(order), stages[order]
    by_site = result.tokens
    # Within one stage the site no longer matters: `s += a` and `s += b` are one running total.
    result.tokens = stages * (result.kind_numbers.max() + 1) + result.kind_numbers
    runs = find_runs(result, np.array(0), 0, len(result))

    def left_of(stage: range) -> int:
        return rolled_length([run for run in runs if run.start in stage], len(stage))

    bounds = np.flatnonzero(np.diff(stages, prepend=-1, append=-1)).tolist()
    long = (range(*ends) for ends in itertools.pairwise(bounds) if np.ptp(ends) > _WORTH_PADDING)
    irregular = {stage: left for stage in long if (left := left_of(stage)) > _WORTH_PADDING}
    if (regular := padded(result, irregular, by_site)) is None:
        return result, runs
    return regular, find_runs(regular, np.array(0), 0, len(regular))


def _stages(columns: Columns) -> Table:
    """For each instruction, a rank that its operands do not exceed.

    Tokens that feed each other in a cycle form a recurrence, and share a rank.
    """
    distinct, tokens = np.unique(columns.tokens, return_inverse=True)
    sources, users = _edges(columns)
    feeds = _matrix(tokens[sources], tokens[users], len(distinct))
    cycles = _components(feeds, "strong")
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(cycles.max() + 1), ()))
    for earlier, later in zip(*(cycles[ends].tolist() for ends in feeds.nonzero()), strict=True):
        if earlier != later:
            sorter.add(later, earlier)
    stages: Table = np.argsort(list(sorter.static_order()))[cycles[tokens]]
    return stages


def _chains(columns: Columns, stages: Table) -> Table:
    """Labels that separate a stage's independent recurrences, as in `q[choice] += ...`."""
    sources, users = _edges(columns)
    is_within = stages[sources] == stages[users]
    return _components(_matrix(sources[is_within], users[is_within], len(columns)), "weak")


def _edges(columns: Columns) -> tuple[Table, Table]:
    """Each instruction that is an operand, and its user."""
    sources = columns.references >> ELEMENT_BITS
    return sources[sources >= 0], columns.users[sources >= 0]


def _matrix(sources: Table, users: Table, size: int) -> Any:
    coo_array = load_whole("scipy.sparse").coo_array
    return coo_array((np.ones(len(sources), bool), (sources, users)), shape=(size, size)).tocsr()


def _components(matrix: Any, connection: str) -> Table:
    connected_components = load_whole("scipy.sparse.csgraph").connected_components
    labels: Table = connected_components(matrix, connection=connection)[1]
    return labels
