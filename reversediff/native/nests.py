"""Choosing how a kernel's loops are arranged, by a model of what each arrangement costs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from reversediff.native.block import CACHED_ELEMENTS
from reversediff.native.expressions import Buffer, Load, walk
from reversediff.native.forms import Kernel
from reversediff.native.indices import Axis, Index, iterations, vector_ranges
from reversediff.native.staging import ConstantCopies, Staging, is_strided

# Costs, in units of one simple vector operation.
_OPERATION_COSTS = {"div": 10, "sqrt": 16, "elementary": 40, "constant": 0, "bitcast": 0}
_CALL = 60
_LANE_ACCESS = 1.5
_HORIZONTAL = 8
_ENTERING_A_LOOP = 6
_ADDITION_LATENCY = 10

# For each element: to transpose it, to keep a constant twice, and to fetch it into each cache.
_TRANSPOSING = 2
_SECOND_COPY = 0.4
_CACHES = ((3072, 0.3), (CACHED_ELEMENTS * 3 // 4, 0.6))
_LINE = 8

# For a vector that was not fetched ahead, as happens beyond so many separate runs.
_UNFORESEEN, _STREAMS_FOLLOWED = 3, 24

# Tiling copies a kernel's body, so it is for light ones, and must gain this much.
_MOST_TILED_WORK = 12
_FEWEST_TILED_ITERATIONS = 400
_TILED_SHARE = 0.85

# Of sixteen vector registers, the rest are needed for operands.
_ACCUMULATORS = 12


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
        is_spread = jump * innermost.extent > _CACHES[0][0]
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


class Nest:
    """The choices for one kernel, on a processor whose vectors have `lanes` doubles."""

    def __init__(
        self, kernel: Kernel, lanes: int, copies: ConstantCopies, *, is_short: bool
    ) -> None:
        self._is_short = is_short
        self.kernel = kernel
        self.lanes = lanes
        self._axes = frozenset(kernel.axes)
        exprs = walk(kernel.roots)
        self._loads: list[Load] = [expr.detail for expr in exprs if expr.op == "load"]
        self.staging = Staging(kernel, self._loads, copies)
        touched = [(b, at, self.staging.can_load(b, at)) for b, at, _ in self._loads]
        touched += [(s.buffer, s.position, self.staging.can_store(s)) for s in kernel.stores]
        streams = {(b, at.terms): (at, flag) for b, at, flag in touched if at.axes & self._axes}
        self._streams = [_Stream(self._strides(at), flag) for at, flag in streams.values()]
        self._operations: Counter[frozenset[Axis]] = Counter()
        self._calls: Counter[frozenset[Axis]] = Counter()
        for expr in exprs:
            if expr.op == "call":
                self._calls[expr.axes & self._axes] += _CALL
            elif expr.op != "load":
                self._operations[expr.axes & self._axes] += _OPERATION_COSTS.get(expr.op, 1)

    def _strides(self, position: Index) -> tuple[tuple[Axis, int], ...]:
        # A gather is taken to stay nearby.
        own = (axis for axis in self.kernel.axes if axis in position.axes)
        return tuple(sorted(((a, abs(position.stride(a) or 1)) for a in own), key=itemgetter(1)))

    def best(self) -> tuple[Arrangement, float]:
        """The cheapest arrangement, and its cost."""
        reach: Counter[Axis] = Counter()
        for stream in self._streams:
            reach.update(dict(stream.strides))
        axes = sorted(self.kernel.axes, key=lambda axis: -reach[axis])
        plain = [
            Arrangement(
                (*(a for a in axes if a not in inner), *inner), vector, self._vectors(vector)
            )
            for inner in itertools.permutations(axes, min(len(axes), 2))
            for vector in (*axes, None)
        ]
        costs = {arrangement: self._cost(arrangement) for arrangement in plain}
        plain.sort(key=costs.__getitem__)
        best, least = plain[0], costs[plain[0]]
        hurdle = _TILED_SHARE * least
        for arrangement in itertools.takewhile(lambda a: costs[a] < 3 * costs[plain[0]], plain):
            for tiled in self._tilings(arrangement):
                if (cost := self._cost(tiled)) < min(least, hurdle):
                    best, least = tiled, cost
        return best, least

    def _work(self, axis: Axis) -> int:
        return sum(cost for axes, cost in self._operations.items() if axis in axes)

    def _vectors(self, vector: Axis | None) -> int:
        """Several vectors at a time hide latency, while there are registers for them."""
        if vector is None or any(vector in axes for axes in self._calls):
            return 1
        work = self._work(vector)
        held = sum(store.combine is not None for store in self.kernel.stores)
        if (self._is_short and work > 20) or held > 5 or work > 600 or vector.extent <= self.lanes:
            return 1
        is_light_sum = held and held + work <= 4 and vector.extent >= 32 * self.lanes
        return 4 if is_light_sum else 2

    def _tilings(self, plain: Arrangement) -> Iterator[Arrangement]:
        """Ways to reuse what an accumulation loads, as a good matrix product does."""
        order, vector, stores = plain.order, plain.vector_axis, self.kernel.stores
        is_light = vector and not self._calls and self._work(order[-1]) <= _MOST_TILED_WORK
        if not is_light or iterations(order) < _FEWEST_TILED_ITERATIONS:
            return
        assert vector is not None
        held = [s.position for s in stores if s.combine and order[-1] not in s.position.axes]
        whole = math.ceil(vector.extent / self.lanes)
        if held and vector is not order[-1]:
            yield from (plain._replace(vectors=n) for n in (4, 8) if n <= min(whole, 8 / len(held)))
        vectors = min(whole, 2)
        touched = [x.position.axes for x in self._loads] + [x.position.axes for x in stores]
        for axis in order[:-1]:
            is_shared = any(order[-1] in axes and axis not in axes for axes in touched)
            if axis is not vector and is_shared and any(store.combine for store in stores):
                growing = sum(axis in position.axes for position in held)
                most = min(_ACCUMULATORS // (vectors * growing), 6) if growing else 4
                # Tiles of about one size leave the smallest remainder.
                copies = math.ceil(axis.extent / math.ceil(axis.extent / max(most, 1)))
                yield Arrangement(order, vector, vectors, axis, copies)

    def _cost(self, arrangement: Arrangement) -> float:
        order, vector = arrangement[:2]
        at_once = {vector: arrangement.vectors, arrangement.tiled_axis: arrangement.copies}
        steps = [math.ceil(a.extent / self.lanes) if a is vector else a.extent for a in order]
        trips = [math.ceil(n / at_once.get(a, 1)) for a, n in zip(order, steps, strict=True)]
        if vector is not None and vector is not order[-1]:
            width = arrangement.vectors * self.lanes
            loops = vector_ranges(vector.extent, width, is_innermost=False)
            trips[order.index(vector)] = sum(map(len, loops))
            steps[order.index(vector)] = sum(len(x) * math.ceil(x.step / self.lanes) for x in loops)

        def runs(axes: frozenset[Axis], depth: int = 0) -> int:
            """How often something that depends on these axes is evaluated, once hoisted."""
            depth = max([depth, *(k + 1 for k, axis in enumerate(order) if axis in axes)])
            return math.prod(steps[k] if order[k] in axes else trips[k] for k in range(depth))

        def access(buffer: Buffer, position: Index, can_stage: bool, count: int) -> float:
            """What `count` accesses cost, with the copy that may make them cheaper."""
            is_by_lane = vector is not None and is_strided(position, vector)
            stride = position.stride(vector) if vector and is_by_lane and can_stage else None
            each = _LANE_ACCESS * self.lanes if is_by_lane and not can_stage else 1
            return count * each + self._copying_cost(buffer, position, stride)

        total: float = _ENTERING_A_LOOP * math.prod(trips[:-1]) + math.prod(trips)
        total += sum(runs(axes) * cost for axes, cost in self._operations.items())
        total += sum(
            runs(axes) * cost * (self.lanes + 1 if vector in axes else 1)
            for axes, cost in self._calls.items()
        )
        for buffer, position, _ in self._loads:
            is_stageable = self.staging.can_load(buffer, position)
            total += access(buffer, position, is_stageable, runs(position.axes))
        floor = 0.0
        for store in self.kernel.stores:
            buffer, position, value, combine = store
            is_held = combine is not None and order[-1] not in position.axes
            count = runs(position.axes, len(order) - is_held)
            cost = access(buffer, position, self.staging.can_store(store), count)
            total += cost * (2.5 if combine else 1.5)
            total += _HORIZONTAL * count * (vector is not None and vector not in position.axes)
            if combine and value.op != "mul":
                total += math.prod(steps)
            if is_held:
                floor = _ADDITION_LATENCY * math.prod(trips)
        return max(total, floor + total / 8) + self._misses(arrangement, trips)

    def _copying_cost(self, buffer: Buffer, position: Index, staged_stride: int | None) -> float:
        size, is_staged = iterations(position.axes & self._axes), staged_stride is not None
        is_small = size <= _CACHES[0][0]
        if buffer.contents is None:
            return is_staged * size * (_TRANSPOSING if is_small else 3 * _TRANSPOSING)
        # A constant is copied only once, but a second layout takes up room in the cache.
        if not is_small and self.staging.adds_a_layout(buffer, staged_stride):
            return size * _SECOND_COPY
        return is_staged * size * 0.1 * _SECOND_COPY

    def _misses(self, arrangement: Arrangement, trips: Sequence[int]) -> float:
        """The cost of filling each cache again whenever the inner loops have overflowed it."""
        order, vector = arrangement[:2]
        if iterations(order) * len(self._streams) <= _CACHES[0][0]:
            return 0
        footprints = []
        for depth in range(len(order) + 1):
            spans = {axis: axis.extent for axis in order[depth:]}
            spans.setdefault(arrangement.tiled_axis or order[0], arrangement.copies)
            if vector is not None:
                spans[vector] = max(spans.get(vector, 1), arrangement.vectors * self.lanes)
            footprints.append(sum(stream.footprint(spans, vector) for stream in self._streams))
        total = 0.0
        for capacity, cost in _CACHES:
            fitting = next((k for k, size in enumerate(footprints) if size <= capacity), len(order))
            # What one pass of the next loop out shares with the pass before is still there.
            depth = max(fitting - 1, 0)
            total += cost * footprints[depth] * math.prod(trips[:depth]) * (fitting > 0)
        far = sum(stream.leaps(order[-1], vector) for stream in self._streams)
        return total + far * _UNFORESEEN * math.prod(trips) * arrangement.vectors
