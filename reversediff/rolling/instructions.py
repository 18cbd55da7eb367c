"""A finished tape as arrays, in which whole loops can be examined at once."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from reversediff.primitives.core import Value, pick
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind

Table: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]


class Columns:
    """Instructions as arrays.

    Attributes:
        references: Every instruction's operands, end to end.
        outputs: The references of the results.
        tokens: For each instruction, a number for what it does and where it was written.
        starts: Where each instruction's operands begin in `references`.
        users: For each entry of `references`, the instruction that it belongs to.
    """

    def __init__(
        self,
        kinds: Sequence[Kind],
        sites: Sequence[Site],
        references: Table,
        outputs: Table,
        leaves: Sequence[Value],
    ) -> None:
        self.leaves = leaves
        self.kinds, self.sites, self.references, self.outputs = kinds, sites, references, outputs
        kind_ids = np.fromiter(map(id, kinds), np.int64, len(kinds))
        site_ids = np.fromiter(map(id, sites), np.int64, len(kinds))
        _, firsts, numbers = np.unique(kind_ids, return_index=True, return_inverse=True)
        distinct = [kinds[first] for first in firsts]
        self.kind_numbers = numbers
        self.tokens = numbers + len(distinct) * np.unique(site_ids, return_inverse=True)[1]
        self.is_pick = np.array([kind.primitive is pick for kind in distinct], bool)[numbers]
        self.is_graph = np.array([kind.primitive.is_graph for kind in distinct], bool)[numbers]
        sizes = [0 if type(kind.spec) is list else kind.spec.size for kind in distinct]
        self.sizes = np.array(sizes, np.int64)[numbers]
        arities = np.array([kind.arity for kind in distinct], np.int64)[numbers]
        self.starts: Table = np.concatenate([[0], np.cumsum(arities)])
        self.users: Table = np.repeat(np.arange(len(kinds)), arities)

    def __len__(self) -> int:
        return len(self.kinds)

    def reordered(self, order: Table) -> "Columns":
        """Columns whose instruction `i` is this one's `order[i]`. Any left out must be unused."""
        places = np.full(len(self), -1)
        places[order] = np.arange(len(order))

        def renumbered(references: Table) -> Table:
            numbers = np.maximum(references >> ELEMENT_BITS, 0)
            moves = (places[numbers] - numbers) << ELEMENT_BITS
            return np.where(references >= 0, references + moves, references)

        users = places[self.users]
        references = self.references[np.argsort(users, kind="stable")[np.sum(users < 0) :]]
        kinds, sites = [self.kinds[i] for i in order], [self.sites[i] for i in order]
        return Columns(kinds, sites, renumbered(references), renumbered(self.outputs), self.leaves)

    def operand_table(self, bases: Table, count: int) -> Table:
        """The operands of the `count` instructions from each base, along a new last axis."""
        first = bases.flat[0]
        width = self.starts[first + count] - self.starts[first]
        return self.references[self.starts[bases][..., None] + np.arange(width)]

    def leaf(self, reference: int) -> Value:
        value, element = self.leaves[~(reference >> ELEMENT_BITS)], reference & ELEMENT_MASK
        return value.flat[element - 1] if element else value


class Supply:
    """Numbers for new instructions, and references for new constants."""

    def __init__(self, columns: Columns) -> None:
        self.count = len(columns)
        self.leaves = list(columns.leaves)

    def numbers(self, count: int) -> Table:
        self.count += count
        return np.arange(self.count - count, self.count)

    def leaf(self, value: Value) -> int:
        self.leaves.append(value)
        return -len(self.leaves) << ELEMENT_BITS
