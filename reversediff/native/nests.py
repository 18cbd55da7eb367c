"""Choosing how a kernel's loops are arranged, by a model of what each arrangement costs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from reversediff.native.block import CACHED_ELEMENTS
from reversediff.native.expressions import Buffer, Load, walk
from reversediff.native.forms import Kernel
from reversediff.native.indices import Axis, Index, iterations
from reversediff.native.staging import Staging, is_strided

# Costs, in units of one simple vector operation.
_OPERATION_COSTS = {"div": 10, "sqrt": 16, "elementary": 40, "constant": 0, "bitcast": 0}
_CALL = 60
_LANE_ACCESS = 1.5
_STAGED_ACCESS = 1.1
_SECOND_COPY = 2  # Of a large constant, which would push the first out of the cache.
_HORIZONTAL = 8
_ENTERING_A_LOOP = 6
_ADDITION_LATENCY = 10
_CACHE_MISS = 3
_FIRST_LEVEL_ELEMENTS = 4096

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


class Nest:
    """The choices for one kernel, on a processor whose vectors have `lanes` doubles."""

    def __init__(self, kernel: Kernel, lanes: int, *, is_short: bool) -> None:
        self._is_short = is_short
        self.kernel = kernel
        self.lanes = lanes
        self._axes = frozenset(kernel.axes)
        exprs = walk(kernel.roots)
        self._loads: list[Load] = [expr.detail for expr in exprs if expr.op == "load"]
        self.staging = Staging(kernel, self._loads)
        self._operations: Counter[frozenset[Axis]] = Counter()
        self._calls: Counter[frozenset[Axis]] = Counter()
        for expr in exprs:
            if expr.op == "call":
                self._calls[expr.axes & self._axes] += _CALL
            elif expr.op != "load":
                self._operations[expr.axes & self._axes] += _OPERATION_COSTS.get(expr.op, 1)

    def best(self) -> tuple[Arrangement, float]:
        """The cheapest arrangement, and its cost."""
        axes = self.kernel.axes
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
            yield plain._replace(vectors=min(whole, max(8 // len(held), 1)))
        vectors = whole if whole <= 3 else 2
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

        def runs(axes: frozenset[Axis], depth: int = 0) -> int:
            """How often something that depends on these axes is evaluated, once hoisted."""
            depth = max([depth, *(k + 1 for k, axis in enumerate(order) if axis in axes)])
            return math.prod(steps[k] if order[k] in axes else trips[k] for k in range(depth))

        def access(buffer: Buffer, position: Index, is_stageable: bool) -> float:
            is_by_lane = vector is not None and is_strided(position, vector)
            if is_by_lane and is_stageable:
                is_large = buffer.contents is not None and buffer.size > CACHED_ELEMENTS
                return _SECOND_COPY if is_large else _STAGED_ACCESS
            cost = _LANE_ACCESS * self.lanes if is_by_lane else 1
            jump = abs(position.stride(order[-1]) or 0)
            is_far = jump >= 8 and jump * order[-1].extent > _FIRST_LEVEL_ELEMENTS
            return cost + is_far * _CACHE_MISS * (self.lanes if is_by_lane else 1)

        total: float = _ENTERING_A_LOOP * math.prod(trips[:-1]) + math.prod(trips)
        total += sum(runs(axes) * cost for axes, cost in self._operations.items())
        total += sum(
            runs(axes) * cost * (self.lanes + 1 if vector in axes else 1)
            for axes, cost in self._calls.items()
        )
        for buffer, position, _ in self._loads:
            is_stageable = self.staging.can_load(buffer, position)
            total += runs(position.axes) * access(buffer, position, is_stageable)
        floor = 0.0
        for store in self.kernel.stores:
            buffer, position, value, combine = store
            is_stageable = self.staging.can_store(store)
            cost = access(buffer, position, is_stageable) * (2.5 if combine else 1.5)
            cost += _HORIZONTAL * (vector is not None and vector not in position.axes)
            is_held = combine is not None and order[-1] not in position.axes
            total += cost * runs(position.axes, len(order) - is_held)
            if combine and value.op != "mul":
                total += math.prod(steps)
            if is_held:
                floor = _ADDITION_LATENCY * math.prod(trips)
        return max(total, floor + total / 8)
