"""Choosing how a kernel's loops are arranged, by a model of what each arrangement costs.

Each choice of the two innermost loops and of the vector axis is priced, and the cheaper ones are
priced again in tiles. For `c[i, j] += a[i, k] * b[k, j]`, with 1000 rows, 24 terms, 8 columns and
vectors of 4 doubles, this wins:

    for j, as 2 vectors:              the vector axis
        for i, 6 rows at a time:      the tiled axis
            for k:                    12 sums stay in registers
                2 loads of b and 6 of a feed 12 multiply-adds
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

from reversediff.native.host import vector_registers
from reversediff.native.ir.expressions import Buffer, Load, walk
from reversediff.native.ir.indices import Axis, Index, iterations, vector_ranges
from reversediff.native.ir.statements import Kernel
from reversediff.native.schedule.staging import ConstantCopies, Staging, is_strided
from reversediff.native.schedule.traffic import Arrangement, Traffic

# Costs, in units of one simple vector operation.
_OPERATION_COSTS = {"div": 10, "sqrt": 16, "elementary": 40, "constant": 0, "bitcast": 0}
_CALL = 60
_LANE_ACCESS = 1.5
_HORIZONTAL = 8
_ENTERING_A_LOOP = 6
_ADDITION_LATENCY = 10

# Taking two vectors at a time doubles the code, so it is for kernels of at most this much work.
_MOST_WIDENED_WORK, _MOST_WIDENED_SHORT_WORK = 1500, 20

# Tiling copies a kernel's body, so it is for light ones, and must gain this much.
_MOST_TILED_WORK = 12
_FEWEST_TILED_ITERATIONS = 400
_TILED_SHARE = 0.85

# The other vector registers are needed for operands.
_ACCUMULATORS = vector_registers() * 3 // 4
_WORK_HIDING_A_SPILL = 14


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
        self._traffic = Traffic(kernel, self._loads, self.staging, lanes)
        self._operations: Counter[frozenset[Axis]] = Counter()
        self._calls: Counter[frozenset[Axis]] = Counter()
        for expr in exprs:
            if expr.op == "call":
                self._calls[expr.axes & self._axes] += _CALL
            elif expr.op != "load":
                self._operations[expr.axes & self._axes] += _OPERATION_COSTS.get(expr.op, 1)

    def best(self) -> tuple[Arrangement, float]:
        """The cheapest arrangement, and its cost."""
        axes = self._traffic.outermost_first()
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
        most_work = _MOST_WIDENED_SHORT_WORK if self._is_short else _MOST_WIDENED_WORK
        is_crowded = 2 * held >= _ACCUMULATORS and work < _WORK_HIDING_A_SPILL * held
        if work > most_work or is_crowded or vector.extent <= self.lanes:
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
            return count * each + self._traffic.copying_cost(buffer, position, stride)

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
        return max(total, floor + total / 8) + self._traffic.misses(arrangement, trips)
