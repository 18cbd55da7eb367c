"""Fitting one loop body to iterations that differ, such as those of a loop with an `if`."""

import difflib
from collections.abc import Sequence

import numpy as np

from reversediff.rolling.instructions import Table

_MOST_VARIANTS = 32
_MOST_ANCHORS = 6

# Compiling one more slot takes about as long as running this many would, over a tape's life.
_SLOT_COST = 200


def fit_template(tokens: Table, most_slots: int) -> Table | None:
    """The positions of the tokens in a grid, with a row for each iteration and -1 for a gap.

    Read row by row they are in order, and each column, or *slot*, holds a single token.

        tokens  a b c a c a b c      slots  a  b  c
                                            0  1  2
                                            3 -1  4
                                            5  6  7
    """
    _, firsts, counts = np.unique(tokens, return_index=True, return_counts=True)
    # Iterations are cut at an anchor. Tokens that are equally common are likely to do as well.
    ranked = np.lexsort((firsts, -counts))
    anchors = firsts[ranked[np.diff(counts[ranked], prepend=0) != 0]][:_MOST_ANCHORS]
    grids = (_grid(tokens, tokens[anchor], most_slots) for anchor in anchors)
    fitting = [grid for grid in grids if grid is not None]
    return min(fitting, key=lambda grid: grid.size + _SLOT_COST * grid.shape[1], default=None)


def _grid(tokens: Table, anchor: int, most_slots: int) -> Table | None:
    starts = np.union1d(np.flatnonzero(tokens == anchor), [0])
    variants: dict[tuple[int, ...], list[int]] = {}
    for row, iteration in enumerate(np.split(tokens, starts[1:])):
        variants.setdefault(tuple(iteration.tolist()), []).append(row)
        if len(variants) > _MOST_VARIANTS or len(iteration) > most_slots:
            return None
    template: list[int] = []
    for variant in sorted(variants, key=len, reverse=True):
        template = _covering(template, variant)
    if len(template) > most_slots:
        return None
    grid = np.full((len(starts), len(template)), -1)
    for variant, rows in variants.items():
        grid[np.ix_(rows, _slots_of(variant, template))] = np.add.outer(
            starts[rows], range(len(variant))
        )
    # Variants take the first slot that fits, which may leave a later one empty.
    used: Table = grid[:, (grid >= 0).any(axis=0)]
    return used


def _covering(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """A short sequence that has both of these within it, in order."""
    merged: list[int] = []
    for tag, *ends in difflib.SequenceMatcher(None, first, second, autojunk=False).get_opcodes():
        merged += first[ends[0] : ends[1]]
        merged += second[ends[2] : ends[3]] if tag != "equal" else ()
    return merged


def _slots_of(variant: Sequence[int], template: list[int]) -> list[int]:
    slots = [-1]
    for token in variant:
        slots.append(template.index(token, slots[-1] + 1))
    return slots[1:]
