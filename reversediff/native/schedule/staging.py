"""Copying a kernel's strided operands into a layout that its vector axis runs straight through."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reversediff.native.ir.expressions import Buffer, Expr, Load, Pool, Substitution, identity_of
from reversediff.native.ir.indices import Axis, Index, flatten, iterations
from reversediff.native.ir.statements import Kernel, Store
from reversediff.primitives.layout import Layout

# A copy made at run time pays if the kernel uses it this many times over.
_WORTH_STAGING = 6


def is_strided(position: Index, vector: Axis) -> bool:
    return position.stride(vector) not in (-1, 0, 1)


class ConstantCopies:
    """The rearranged constants of one program.

    Attributes:
        layouts: For each constant, the strides that were staged, and None if it is read as is.
    """

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.layouts: dict[Buffer, set[int | None]] = defaultdict(set)
        self._made: dict[tuple[Buffer, Layout], Buffer] = {}

    def rearranged(self, buffer: Buffer, layout: Layout) -> Buffer:
        if (key := (buffer, layout)) not in self._made:
            self._made[key] = self.pool.constant_buffer(
                np.take(buffer.contents, layout.positions())
            )
        return self._made[key]


class Staging:
    """What may be staged for a kernel with these loads."""

    def __init__(self, kernel: Kernel, loads: Sequence[Load], copies: ConstantCopies) -> None:
        self._copies = copies
        self._axes = frozenset(kernel.axes)
        self._written = {store.buffer for store in kernel.stores}
        self._read = {load.buffer for load in loads}

    def can_load(self, buffer: Buffer, position: Index) -> bool:
        if buffer.contents is None:
            return buffer not in self._written and self._is_reused(position)
        is_own = position.is_static and position.axes <= self._axes
        return is_own and iterations(position.axes) <= 2 * buffer.size

    def can_store(self, store: Store) -> bool:
        is_total = store.combine is not None and store.buffer not in self._read
        return is_total and self._is_reused(store.position)

    def _is_reused(self, position: Index) -> bool:
        touched = iterations(position.axes & self._axes)
        return position.is_static and touched * _WORTH_STAGING <= iterations(self._axes)

    def adds_a_layout(self, buffer: Buffer, stride: int | None) -> bool:
        """Whether earlier kernels have read this constant, but only in other layouts."""
        return bool(known := self._copies.layouts[buffer]) and stride not in known

    def apply(self, kernel: Kernel, lanes: int) -> tuple[list[Kernel], Kernel, list[Kernel]]:
        """The kernel, once its loops are arranged, between the copies that it needs."""
        vector, pool = kernel.vector_axis, self._copies.pool
        if vector is None:
            return [], kernel, []
        before: list[Kernel] = []
        after: list[Kernel] = []

        def staged(position: Index, buffer: Buffer) -> tuple[list[Axis], Buffer, Index]:
            axes = [axis for axis in kernel.axes if axis in position.axes and axis is not vector]
            axes.append(vector)
            index = flatten([Index.of(axis) for axis in axes], tuple(a.extent for a in axes))
            return axes, Buffer(iterations(axes), buffer.dtype), index

        def reroute(load: Load) -> Expr | None:
            buffer, position, _ = load
            is_staged = is_strided(position, vector) and self.can_load(buffer, position)
            if buffer.contents is not None:
                self._copies.layouts[buffer].add(position.stride(vector) if is_staged else None)
            if not is_staged:
                return None
            axes, copy, index = staged(position, buffer)
            if buffer.contents is None:
                before.append(Kernel(axes, [Store(copy, index, pool.load(*load))]))
            else:
                steps = tuple(position.stride(axis) or 0 for axis in axes)
                layout = Layout(position.offset, tuple(axis.extent for axis in axes), steps)
                copy = self._copies.rearranged(buffer, layout)
            return pool.load(copy, index)

        substitution, stores = Substitution(reroute=reroute), []
        for store in kernel.stores:
            buffer, position, value, combine = store = store.substituted(substitution)
            if combine and is_strided(position, vector) and self.can_store(store):
                axes, copy, index = staged(position, buffer)
                start = value.like(identity_of(combine, value.dtype))
                before.append(Kernel(axes, [Store(copy, index, start)], vector, lanes))
                after.append(Kernel(axes, [store._replace(value=pool.load(copy, index))]))
                store = Store(copy, index, value, combine)
            stores.append(store)
        return before, replace(kernel, stores=stores), after
