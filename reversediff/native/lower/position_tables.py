"""Constant tables of positions, held as compactly as their structure allows."""

from functools import cached_property

import numpy as np

from reversediff.native.ir.block import broadcast_position
from reversediff.native.ir.expressions import Pool
from reversediff.native.ir.indices import Index, dot, unflatten
from reversediff.primitives.core import INDEX, Array


class PositionTable:
    """The positions of a gather or a scatter.

    Those of `matrix[rows]` are a table of row starts plus an even step along each row. Read
    that way the table is small, and a row is a run of memory that can be loaded as a vector.
    """

    def __init__(self, positions: Array, pool: Pool) -> None:
        self._positions = positions
        self._pool = pool
        self._steps = [0] * positions.ndim
        self._uneven: list[Array] = []
        rest = positions
        for axis in reversed(range(positions.ndim)):
            first = rest.take([0], axis)
            line = rest[tuple(slice(None if k == axis else 1) for k in range(rest.ndim))]
            offsets = line - line.flat[0]
            if line.size == 1 or not (rest == first + offsets).all():
                continue
            rest = first
            if (np.diff(offsets.ravel()) == offsets.flat[1]).all():
                self._steps[axis] = int(offsets.flat[1])
            else:
                self._uneven.append(offsets)
        self._uneven.append(rest)

    def read(self, position: Index) -> Index:
        if (at := unflatten(position, self._positions.shape)) is None:
            return self._whole.read(position)
        entries = [part.read(broadcast_position(at, part.shape)) for part in self._parts]
        return dot([*at, *entries], [*self._steps, *[1] * len(entries)])

    @cached_property
    def _parts(self) -> list["_Lookup"]:
        return [_Lookup(table, self._pool) for table in self._uneven]

    @cached_property
    def _whole(self) -> "_Lookup":
        return _Lookup(self._positions, self._pool)


class _Lookup:
    """A table counted from its least entry, so that gathers from several slices share it."""

    def __init__(self, table: Array, pool: Pool) -> None:
        self.shape = table.shape
        self._pool = pool
        self._least = Index(int(table.min()))
        dtype = np.int32 if np.ptp(table) < 2**31 else INDEX
        self._buffer = pool.constant_buffer(np.asarray(table - table.min(), dtype, order="C"))

    def read(self, position: Index) -> Index:
        return self._pool.load(self._buffer, position).cast(INDEX).as_index().plus(self._least)
