"""Sharing a kernel's iterations among work items, so that no two touch one element.

An axis along which every store moves on to fresh elements is shared as it is. Another is cut into
chunks, each of which accumulates into a copy of its own, and a second kernel adds the copies up:

    for i < 1000000:                      for c < 62500, in parallel:
        g[i] = 2 * x[i]       becomes         for s < 16:  i = 62500 * s + c
        total += x[i] ** 2                        g[i] = 2 * x[i];  copies[c] += x[i] ** 2
                                          for c < 62500:  total += copies[c]

That one is shared in the same way. The order of each sum is fixed, so results repeat.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reversediff.native.ir.expressions import Buffer, Pool, Substitution, identity_of
from reversediff.native.ir.indices import Axis, Index, dot, iterations
from reversediff.native.ir.statements import Access, Kernel, Store, accesses

# A kernel with fewer iterations is done sooner than another launch would start.
_FEWEST_ITERATIONS = 2048

# With so many work items, chunks are not worth their copies. And no more are made than the most.
_ENOUGH_ITEMS, _MOST_ITEMS = 1024, 65536

# The copies hold at most one element for this many iterations, so each stage is smaller.
_SHRINKAGE = 8


class Shared(NamedTuple):
    """A kernel, and the axes along which it has a work item for each iteration."""

    kernel: Kernel
    axes: Sequence[Axis]


def shared(kernel: Kernel, pool: Pool) -> Iterator[Shared]:
    """Kernels that do in turn what this one does."""
    if iterations(kernel.axes) < _FEWEST_ITERATIONS:
        yield Shared(kernel, ())
        return
    patches = _patches(kernel)
    apart = [axis for axis in kernel.axes if all(axis in patch.apart for patch in patches)]
    others = [axis for axis in kernel.axes if axis not in apart]
    counts = {axis: _chunks(kernel, axis, patches, iterations(apart)) for axis in others}
    if iterations(apart) >= _ENOUGH_ITEMS or max(counts.values(), default=0) < 2:
        yield Shared(kernel, apart)
    else:
        axis = max(counts, key=counts.__getitem__)
        copied = [patch for patch in patches if axis not in patch.apart]
        yield from _in_chunks(kernel, apart, axis, counts[axis], copied, pool)


class _Patch:
    """Accesses to a written buffer that may meet one another.

    Attributes:
        start, size: The elements that they may reach.
        apart: The axes along which different iterations reach different elements.
        combine: Their accumulation, if that is all that they do.
    """

    def __init__(self, uses: Sequence[Access], axes: frozenset[Axis]) -> None:
        self.buffer, modes = uses[0].buffer, {use.mode for use in uses}
        self.positions = [use.position for use in uses if use.position is not None]
        self.combine = modes.pop() if len(modes) == 1 and modes != {"set"} else None
        self.start, self.size, self.apart = Index(), self.buffer.size, set[Axis]()
        fixed = {tuple(t for t in p.terms if not t[0].axes & axes) for p in self.positions}
        moving = [
            p._replace(terms=tuple(t for t in p.terms if t[0].axes & axes)) for p in self.positions
        ]
        if len(fixed) == 1 and all(position.is_static for position in moving):
            lows, highs = zip(*(position.bounds() for position in moving), strict=True)
            self.start, self.size = Index(int(min(lows)), *fixed), int(max(highs) - min(lows)) + 1
            if len({position.terms for position in moving}) == 1:
                self.apart = _told_apart(moving[0].terms, [p.offset for p in moving])


def _told_apart(terms: Sequence[tuple[Axis, int]], offsets: Sequence[int]) -> set[Axis]:
    """The counters that a position gives away: each steps further than all lesser ones reach."""
    steps = [(abs(step), axis) for axis, step in terms]
    if spacing := math.gcd(*(offset - offsets[0] for offset in offsets)):
        steps.append((spacing, Axis((max(offsets) - min(offsets)) // spacing + 1)))
    found, reach = set(), sum(step * (axis.extent - 1) for step, axis in steps)
    for step, axis in sorted(steps, key=lambda pair: -pair[0]):
        reach -= step * (axis.extent - 1)
        if step <= reach:
            break
        found.add(axis)
    return found


def _patches(kernel: Kernel) -> list[_Patch]:
    def meet(a: Access, b: Access) -> bool:
        assert a.position is not None and b.position is not None
        return a.buffer is b.buffer and a.position.may_meet(b.position)

    written, groups = {store.buffer for store in kernel.stores}, list[list[Access]]()
    for use in dict.fromkeys(accesses(kernel)):
        if use.buffer in written:
            met = [group for group in groups if any(meet(use, other) for other in group)]
            groups = [group for group in groups if group not in met]
            groups.append([*(other for group in met for other in group), use])
    changed = (group for group in groups if any(use.mode != "read" for use in group))
    return [_Patch(group, frozenset(kernel.axes)) for group in changed]


def _chunks(kernel: Kernel, axis: Axis, patches: Sequence[_Patch], items: int) -> int:
    """A plain scatter allows none, since the last write to a place must win."""
    copied = [patch for patch in patches if axis not in patch.apart]
    if not all(patch.combine for patch in copied):
        return 0
    room = iterations(kernel.axes) // (_SHRINKAGE * sum(patch.size for patch in copied))
    return min(axis.extent, _MOST_ITEMS // items, room)


def _in_chunks(
    kernel: Kernel,
    apart: Sequence[Axis],
    axis: Axis,
    count: int,
    patches: Sequence[_Patch],
    pool: Pool,
) -> Iterator[Shared]:
    copies = {patch: Buffer(patch.size * count, patch.buffer.dtype) for patch in patches}

    def part(first: int, steps: int, chunks: int) -> Shared:
        step, chunk = Axis(steps), Axis(chunks)
        moved = Substitution({axis: dot([Index(first), step.index, chunk.index], [1, count, 1])})

        def rerouted(store: Store) -> Store:
            for patch, copy in copies.items():
                if store.buffer is patch.buffer and store.position in patch.positions:
                    place = dot([store.position, patch.start, chunk.index], [count, -count, 1])
                    return store._replace(buffer=copy, position=place)
            return store

        axes = [new for old in kernel.axes for new in ((step, chunk) if old is axis else [old])]
        stores = [rerouted(store).substituted(moved) for store in kernel.stores]
        axes = [each for each in axes if each.extent > 1 or each is chunk]
        return Shared(Kernel(axes, stores), [x for x in axes if x in apart or x is chunk])

    for patch, copy in copies.items():
        start = pool.constant(identity_of(patch.combine or "", copy.dtype), copy.dtype)
        every = Axis(copy.size)
        yield from shared(Kernel([every], [Store(copy, every.index, start)]), pool)
    steps, rest = divmod(axis.extent, count)
    yield part(0, steps, count)
    if rest:
        yield part(steps * count, 1, rest)
    for patch, copy in copies.items():
        element, chunk = Axis(patch.size), Axis(count)
        term = pool.load(copy, dot([element.index, chunk.index], [count, 1]))
        total = Store(patch.buffer, patch.start.plus(element.index), term, patch.combine)
        yield from shared(Kernel([*[element] * (patch.size > 1), chunk], [total]), pool)
