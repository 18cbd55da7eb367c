"""What a kernel's loops cost in moving memory, in the units of `nests`."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from reversediff.native.host import cached_doubles
from reversediff.native.ir.block import CACHED_ELEMENTS
from reversediff.native.ir.expressions import Buffer, Load
from reversediff.native.ir.indices import Axis, Index, iterations
from reversediff.native.ir.statements import Kernel
from reversediff.native.schedule.staging import Staging

# The elements in a line, and in the first level of the cache with some room to spare.
_LINE, _FIRST_LEVEL = 8, cached_doubles(1) * 3 // 4

# Costs for one element: fetching it into each cache, transposing it, and keeping a second copy.
_FETCHING = {_FIRST_LEVEL: 0.3, CACHED_ELEMENTS * 3 // 4: 0.6}
_TRANSPOSING = 2
_SECOND_COPY = 0.4

# The cost of a vector that was not prefetched, and how many streams the prefetcher can follow.
_UNFORESEEN, _STREAMS_FOLLOWED = 3, 24


class Arrangement(NamedTuple):
    """The loops from the outermost in, of which two may take several steps at a time.

    Attributes:
        vectors: How many vectors wide a step of `vector_axis` is.
        copies: How many steps of `tiled_axis` share one pass of the innermost loop.
    """

    order: tuple[Axis, ...]
    vector_axis: Axis | None
    vectors: int = 1
    tiled_axis: Axis | None = None
    copies: int = 1


class _Stream(NamedTuple):
    """The accesses to one buffer that move alike, with their axes from the least stride up."""

    strides: tuple[tuple[Axis, int], ...]
    can_stage: bool

    def is_staged(self, vector: Axis | None) -> bool:
        return self.can_stage and any(axis is vector and step > 1 for axis, step in self.strides)

    def leaps(self, innermost: Axis, vector: Axis | None) -> bool:
        """Whether each step lands further away than the processor can learn to fetch ahead."""
        jump = dict(self.strides).get(innermost, 0)
        if jump and vector is not None and self.is_staged(vector):
            jump = 1 if innermost is vector else vector.extent
        is_spread = jump * innermost.extent > _FIRST_LEVEL
        return jump > 4 * _LINE and innermost.extent > _STREAMS_FOLLOWED and is_spread

    def footprint(self, spans: Mapping[Axis, int], vector: Axis | None) -> int:
        """How many elements it brings into a cache, if each axis takes so many steps."""
        run = runs = 1
        is_staged = self.is_staged(vector)
        for axis, stride in self.strides:
            if is_staged:
                run *= spans.get(axis, 1)
            elif stride <= max(run, _LINE):
                run += stride * (spans.get(axis, 1) - 1)
            else:
                runs *= spans.get(axis, 1)
        return runs * (run + _LINE)


class Traffic:
    """The loads and stores of one kernel."""

    def __init__(self, kernel: Kernel, loads: Sequence[Load], staging: Staging, lanes: int) -> None:
        self._axes, self._staging, self._lanes = kernel.axes, staging, lanes
        touched = [(b, at, staging.can_load(b, at)) for b, at, _ in loads]
        touched += [(s.buffer, s.position, staging.can_store(s)) for s in kernel.stores]
        streams = {(b, at.terms): (at, flag) for b, at, flag in touched if at.axes & {*self._axes}}
        self._streams = [_Stream(self._strides(at), flag) for at, flag in streams.values()]

    def _strides(self, position: Index) -> tuple[tuple[Axis, int], ...]:
        # A gather is taken to stay nearby.
        own = (axis for axis in self._axes if axis in position.axes)
        return tuple(sorted(((a, abs(position.stride(a) or 1)) for a in own), key=itemgetter(1)))

    def outermost_first(self) -> list[Axis]:
        reach: Counter[Axis] = Counter()
        for stream in self._streams:
            reach.update(dict(stream.strides))
        return sorted(self._axes, key=lambda axis: -reach[axis])

    def copying_cost(self, buffer: Buffer, position: Index, staged_stride: int | None) -> float:
        size, is_staged = iterations(position.axes & {*self._axes}), staged_stride is not None
        is_small = size <= _FIRST_LEVEL
        if buffer.contents is None:
            return is_staged * size * (_TRANSPOSING if is_small else 3 * _TRANSPOSING)
        # A constant is copied only once, but a second layout takes up room in the cache.
        if not is_small and self._staging.adds_a_layout(buffer, staged_stride):
            return size * _SECOND_COPY
        return is_staged * size * 0.1 * _SECOND_COPY

    def misses(self, arrangement: Arrangement, trips: Sequence[int]) -> float:
        """The cost of filling each cache again whenever the inner loops have overflowed it."""
        order, vector = arrangement[:2]
        if iterations(order) * len(self._streams) <= _FIRST_LEVEL:
            return 0
        footprints = []
        for depth in range(len(order) + 1):
            spans = {axis: axis.extent for axis in order[depth:]}
            spans.setdefault(arrangement.tiled_axis or order[0], arrangement.copies)
            if vector is not None:
                spans[vector] = max(spans.get(vector, 1), arrangement.vectors * self._lanes)
            footprints.append(sum(stream.footprint(spans, vector) for stream in self._streams))
        total = 0.0
        for capacity, cost in _FETCHING.items():
            fitting = next((k for k, size in enumerate(footprints) if size <= capacity), len(order))
            # Elements that the previous iteration of the next loop out also used are cached.
            depth = max(fitting - 1, 0)
            total += cost * footprints[depth] * math.prod(trips[:depth]) * (fitting > 0)
        far = sum(stream.leaps(order[-1], vector) for stream in self._streams)
        return total + far * _UNFORESEEN * math.prod(trips) * arrangement.vectors
