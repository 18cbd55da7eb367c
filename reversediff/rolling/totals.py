"""Turning many running totals of an irregular tape into one scatter.

The rows of a triangular loop, or the bins of `force[i] += term`, each add up a different number of
terms. No loop fits them, but a scatter does, and it adds up each total in the same order.

    force[0] += a
    force[1] += b      becomes      scatter_add(zeros(2), [0, 1, 0], pack(a, b, c))
    force[0] += c

The totals' starting values are terms too. Whatever read a finished total reads its element.
"""

import numpy as np

from reversediff.primitives.core import FLOAT, INDEX, PRIMITIVES, Spec, filled
from reversediff.primitives.movement import gather, pack, scatter_add
from reversediff.rolling.instructions import Columns, Supply, Table
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS, Kind

_FEWEST_TERMS = 24

_ADD, _SUBTRACT = PRIMITIVES["add"], PRIMITIVES["subtract"]


def with_totals_scattered(columns: Columns, stages: Table, chains: Table) -> Columns | None:
    """The tape without its stages of running totals, or None if it has none.

    What replaces them comes last, so the result must still be put in order.

    Args:
        stages: For each instruction, the recurrence that it belongs to.
        chains: For each instruction, a label shared by all that it is linked to in its stage.
    """
    is_inner = _is_inner(columns, stages)
    totals = _stages_of_totals(columns, stages, chains, is_inner)
    if not totals:
        return None
    additions, results = _Additions(columns), np.arange(len(columns)) << ELEMENT_BITS
    for stage in totals:
        members = np.flatnonzero(stages == stage)
        bins = np.unique(chains[members], return_inverse=True)[1]
        first_element = additions.scatter(members, bins, is_inner) + 1
        results[members] = first_element + bins
    kept = np.flatnonzero(~np.isin(stages, totals))
    grown = additions.appended(results)
    return grown.reordered(np.append(kept, np.arange(len(columns), len(grown))))


def _is_inner(columns: Columns, stages: Table) -> Table:
    """For each operand, whether it was made in the stage of its user."""
    sources = columns.references >> ELEMENT_BITS
    is_inner: Table = (sources >= 0) & (stages[np.maximum(sources, 0)] == stages[columns.users])
    return is_inner


def _is_subtracted(columns: Columns, places: Table) -> Table:
    users = columns.users[places]
    subtracts = np.array([columns.kinds[user].primitive is _SUBTRACT for user in users], bool)
    is_subtracted: Table = subtracts & (places > columns.starts[users])
    return is_subtracted


def _stages_of_totals(columns: Columns, stages: Table, chains: Table, is_inner: Table) -> list[int]:
    """The stages that only add up several totals, none of which is read before it is done."""
    sums = {
        kind
        for kind in set(columns.kinds)
        if kind.is_scalar and kind.primitive in (_ADD, _SUBTRACT)
    }
    is_fit = np.fromiter(map(sums.__contains__, columns.kinds), bool, len(columns))
    sources = np.append(columns.references, columns.outputs) >> ELEMENT_BITS
    uses = np.bincount(sources[sources >= 0], minlength=len(columns))
    links = np.flatnonzero(is_inner & is_fit[columns.users])
    is_fit[sources[links]] &= (uses[sources[links]] == 1) & ~_is_subtracted(columns, links)
    linked, counts = np.unique(stages[sources[links]], return_counts=True)
    candidates = np.setdiff1d(linked[counts >= _FEWEST_TERMS], stages[~is_fit])
    return [stage for stage in candidates.tolist() if np.ptp(chains[stages == stage])]


def _by_origin(columns: Columns, places: Table) -> list[Table]:
    """Indices of the operands with one sign and one place in the source, in order of appearance."""
    sources = columns.references[places] >> ELEMENT_BITS
    origins = np.where(sources < 0, -1, columns.tokens[np.maximum(sources, 0)])
    groups = 2 * origins + _is_subtracted(columns, places)
    order = np.argsort(groups, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return sorted(parts, key=lambda part: part[0])


def _by_turns(bins: Table) -> Table:
    """An order that takes the first term of every bin, then the second, and so on.

    No addition then waits for the one before, so an executor has no cause to split a bin.
    """
    by_bin = np.argsort(bins, kind="stable")
    ranks = np.arange(len(bins)) - np.searchsorted(bins[by_bin], bins[by_bin])
    turns: Table = by_bin[np.argsort(ranks, kind="stable")]
    return turns


class _Additions(Supply):
    """New instructions and constants for a tape."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.columns = columns
        self.kinds: list[Kind] = []
        self.sites: list[Site] = []
        self.operands: list[Table] = []

    def scatter(self, members: Table, bins: Table, is_inner: Table) -> int:
        """The reference of an array with the total of each bin of these instructions."""
        columns, site = self.columns, self.columns.sites[members[0]]
        places = np.add.outer(columns.starts[members], (0, 1)).ravel()
        is_term = ~is_inner[places]
        places, bins = places[is_term], bins.repeat(2)[is_term]
        spec = Spec((int(bins.max()) + 1,), FLOAT)
        row, indices = Spec(bins.shape, FLOAT), Spec(bins.shape, INDEX)
        # Terms from one place in the source are collected together, since a loop can make those.
        parts = _by_origin(columns, places)
        kind = Kind(pack, {"shape": row.shape}, [Spec(part.shape, FLOAT) for part in parts], row)
        values = self._add(kind, site, [self._row(places[part], site) for part in parts])
        turns = _by_turns(bins)
        order = self.leaf(np.argsort(np.concatenate(parts))[turns])
        values = self._add(Kind(gather, {}, [row, indices], row), site, [values, order])
        kind = Kind(scatter_add, {}, [spec, indices, row], spec)
        zeros = self.leaf(filled(spec.shape, 0, FLOAT))
        return self._add(kind, site, [zeros, self.leaf(bins[turns]), values])

    def _row(self, places: Table, site: Site) -> int:
        """The reference of an array of these operands, with their common sign."""
        row, scalars = Spec(places.shape, FLOAT), [Spec((), FLOAT)] * len(places)
        kind = Kind(pack, {"shape": row.shape}, scalars, row)
        values = self._add(kind, site, self.columns.references[places])
        if _is_subtracted(self.columns, places[:1])[0]:
            return self._add(Kind(PRIMITIVES["negative"], {}, [row], row), site, [values])
        return values

    def appended(self, results: Table) -> Columns:
        """The whole tape, in which each instruction's users read its entry of `results`."""
        columns = self.columns
        is_moved = results != np.arange(len(columns)) << ELEMENT_BITS

        def redirected(references: Table) -> Table:
            numbers = references >> ELEMENT_BITS
            is_old = (numbers >= 0) & (numbers < len(columns))
            numbers = np.where(is_old, numbers, 0)
            return np.where(is_old & is_moved[numbers], results[numbers], references)

        references = redirected(np.concatenate([columns.references, *self.operands]))
        kinds, sites = [*columns.kinds, *self.kinds], [*columns.sites, *self.sites]
        return Columns(kinds, sites, references, redirected(columns.outputs), self.leaves)

    def _add(self, kind: Kind, site: Site, operands: Table | list[int]) -> int:
        self.kinds.append(kind)
        self.sites.append(site)
        self.operands.append(np.asarray(operands))
        return int(self.numbers(1)[0]) << ELEMENT_BITS
