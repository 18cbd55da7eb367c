"""Padding an irregular recurrence with idle instructions, until it has a period.

A filter that skips its update wherever data are missing becomes one that always computes the
update, and then selects by a constant mask. Nothing that was recorded ever reads an idle result,
and a zero derivative cancels whatever that result was.

    as written                 as padded
    for y in data:             for t in range(n):
        s = a * s                  s = where(is_seen[t - 1], updated, decayed)
        if not isnan(y):           decayed = a * s
            s = s + y              updated = decayed + y[t]    # Idle where y is missing.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reversediff.primitives.core import BOOL, Array, Primitive, Spec
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.basic import cholesky, solve, solve_triangular
from reversediff.primitives.linalg.factorisations import completion, refuse_nonzero
from reversediff.primitives.linalg.matrix_functions import logm, sqrtm
from reversediff.rolling.instructions import Columns, Supply, Table
from reversediff.rolling.templates import fit_template
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind

# The most places that one operand may come from, and the furthest back that any may be.
_MOST_ORIGINS = 8
_LONGEST_LAG = 16
_MOST_GROWTH = 6

# These can raise, but not for an identity matrix, which is what they get while idle.
FACTORISATIONS = (solve, solve_triangular, cholesky, logm, sqrtm)


class _Irregular(Exception):
    """The operands of a recurrence follow no simple rule."""


class _Origin(NamedTuple):
    """A slot's result `lag` iterations back. If `is_held`, idle iterations are passed over."""

    slot: int
    lag: int
    element: int
    is_held: bool


class _Column(NamedTuple):
    """One slot of the padded loop: its instruction and its operands in each iteration."""

    kind: Kind
    site: Site
    numbers: Table
    operands: list[Table]


def padded(columns: Columns, stages: Mapping[range, int], tokens: Table) -> Columns | None:
    """The tape with as many of these stages padded as can be, or None if that is none.

    Args:
        stages: For each, how many instructions it would take unpadded.
        tokens: What tells the slots of an iteration apart.
    """
    supply, loops = _Supply(columns), {}
    for stage, left in stages.items():
        grid = fit_template(tokens[stage.start : stage.stop], left // 3)
        if grid is None or grid.size > _MOST_GROWTH * len(stage):
            continue
        count = supply.count
        try:
            loops[stage] = _Loop(columns, np.where(grid < 0, -1, grid + stage.start), supply).body
        except _Irregular:
            supply.count = count
    return _assembled(columns, loops, supply) if loops else None


class _Supply(Supply):
    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.true, self.false = self.leaf(np.True_), self.leaf(np.False_)


class _Loop:
    """Builds the `body` of one padded loop, from a grid of the instructions that really ran."""

    def __init__(self, columns: Columns, grid: Table, supply: _Supply) -> None:
        self.body: list[_Column] = []
        self._supply = supply
        self._is_real = grid >= 0
        self._first = int(grid[self._is_real][0])
        self._rows, self._slots = np.nonzero(self._is_real)
        self._latest = np.maximum.accumulate(np.where(grid.T >= 0, np.arange(len(grid)), -1), 1)
        self._numbers = grid.copy()
        self._numbers[~self._is_real] = supply.numbers(grid.size - len(self._rows))
        self._held: dict[int, Table] = defaultdict(lambda: supply.numbers(len(grid)))

        by_slot = []
        for slot, numbers in enumerate(grid.T):
            real = numbers[numbers >= 0]
            kind, site = columns.kinds[real[0]], columns.sites[real[0]]
            start, table = len(self.body), columns.operand_table(real, 1)
            self._add_slot(slot, kind, site, table)
            by_slot.append(self.body[start:])
        # Only now is it known which results must be held through their idle iterations.
        self.body = []
        for slot, part in enumerate(by_slot):
            self.body += part
            if slot in self._held:
                kind, site, numbers, _ = part[-1]
                before = self._shifted(self._held[slot] << ELEMENT_BITS, 1, kind.spec)
                choices = self._is_real[:, slot], numbers << ELEMENT_BITS, before
                self.body.append(self._where(self._held[slot], kind.spec, site, *choices))

    def _add_slot(self, slot: int, kind: Kind, site: Site, table: Table) -> None:
        is_real = self._is_real[:, slot]
        # An idle instruction could turn an index that was in range into one that is not.
        if type(kind.spec) is list or kind.spec.dtype.kind not in "fb":
            raise _Irregular
        pairs = zip(table.T, kind.operand_specs, strict=True)
        operands = [self._operand(slot, references, spec, site) for references, spec in pairs]
        if _may_raise(kind.primitive) and not is_real.all():
            if kind.primitive not in FACTORISATIONS:
                raise _Irregular
            spec = kind.operand_specs[0]
            identity = np.broadcast_to(np.eye(spec.shape[-1], dtype=spec.dtype), spec.shape)
            harmless = np.full(len(is_real), self._supply.leaf(identity))
            operands[0] = self._select(spec, site, is_real, operands[0], harmless)
        self.body.append(_Column(kind, site, self._numbers[:, slot], operands))

    def _operand(self, slot: int, references: Table, spec: Spec, site: Site) -> Table:
        """A regular operand that equals these references in the slot's real iterations."""
        rows, length = np.flatnonzero(self._is_real[:, slot]), len(self._is_real)
        is_outside = references >> ELEMENT_BITS < self._first
        options: list[tuple[Table, Table]] = []
        for origin, users in self._origins(slot, rows[~is_outside], references[~is_outside]):
            numbers = self._held[origin.slot] if origin.is_held else self._numbers[:, origin.slot]
            column = self._shifted((numbers << ELEMENT_BITS) + origin.element, origin.lag, spec)
            # What the first iterations read from before the loop is this origin's starting value.
            is_start = is_outside & (rows < origin.lag)
            column[rows[is_start]] = references[is_start]
            options.append((np.append(users, rows[is_start]), column))
            is_outside &= ~is_start
        if is_outside.any():
            column = np.full(length, references[is_outside][-1])
            column[rows[is_outside]] = references[is_outside]
            options.append((rows[is_outside], column))
        (_, chosen), *others = sorted(options, key=lambda option: -len(option[0]))
        for users, column in others:
            chosen = self._select(spec, site, np.isin(np.arange(length), users), column, chosen)
        return chosen

    def _origins(self, slot: int, rows: Table, references: Table) -> list[tuple[_Origin, Table]]:
        """Each place in the loop that an operand comes from, with the iterations that use it."""
        places = (references >> ELEMENT_BITS) - self._first
        slots, made = self._slots[places], self._rows[places]
        lags, least = rows - made, (slots >= slot).astype(np.int64)
        is_latest = self._latest[slots, rows - least] == made
        is_held = is_latest & np.isin(slots, slots[is_latest & (lags > least)])
        keys = np.stack([slots, np.where(is_held, least, lags), references & ELEMENT_MASK, is_held])
        distinct, which = np.unique(keys, axis=1, return_inverse=True)
        if distinct.shape[1] > _MOST_ORIGINS or (keys[1] > _LONGEST_LAG).any():
            raise _Irregular
        return [(_Origin(*key), rows[which == k]) for k, key in enumerate(distinct.T.tolist())]

    def _shifted(self, references: Table, lag: int, spec: Spec) -> Table:
        """The references of `lag` iterations back. Where there are none, a constant stands in."""
        if not lag:
            return references
        return np.append(np.full(lag, self._supply.leaf(np.ones(*spec)[()])), references[:-lag])

    def _select(self, spec: Spec, site: Site, mask: Array, first: Table, second: Table) -> Table:
        numbers = self._supply.numbers(len(mask))
        self.body.append(self._where(numbers, spec, site, mask, first, second))
        return numbers << ELEMENT_BITS

    def _where(
        self, numbers: Table, spec: Spec, site: Site, mask: Array, first: Table, second: Table
    ) -> _Column:
        kind = Kind(where, {}, [Spec((), BOOL), spec, spec], spec)
        flags = np.where(mask, self._supply.true, self._supply.false)
        return _Column(kind, site, numbers, [flags, first, second])


def _may_raise(primitive: Primitive) -> bool:
    """Besides those that declare `raises`, some refuse their input, and a user's ufunc may too."""
    refusing = *FACTORISATIONS, completion, refuse_nonzero
    return bool(primitive.raises) or primitive in refusing or not primitive.is_builtin


def _assembled(columns: Columns, loops: Mapping[range, list[_Column]], supply: _Supply) -> Columns:
    """The tape with each stage replaced by its loop."""
    kinds, sites = np.empty((2, supply.count), object)
    kinds[: len(columns)], sites[: len(columns)] = columns.kinds, columns.sites
    tokens = np.resize(columns.tokens, supply.count)
    every = [column for body in loops.values() for column in body]
    for token, (kind, site, numbers, _) in enumerate(every, tokens.max() + 1):
        kinds[numbers], sites[numbers], tokens[numbers] = kind, site, token
    references = np.resize(columns.references, sum(kind.arity for kind in kinds))
    grown = Columns(kinds.tolist(), sites.tolist(), references, columns.outputs, supply.leaves)
    for _, _, numbers, operands in every:
        for place, operand in enumerate(operands):
            references[grown.starts[numbers] + place] = operand

    parts, done = [], 0
    for stage, body in loops.items():
        parts += [np.arange(done, stage.start), np.stack([c.numbers for c in body], 1).ravel()]
        done = stage.stop
    order = np.concatenate([*parts, np.arange(done, len(columns))])
    result = grown.reordered(order)
    result.tokens = tokens[order]
    return result
