"""Arranging each kernel's loops: their order, the one to vectorise, and the layouts to suit it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reversediff.native.expressions import Buffer, Expr, Load, Pool, Substitution, identity_of, walk
from reversediff.native.forms import Kernel, Statement, Store
from reversediff.native.indices import Axis, Index, flatten
from reversediff.primitives.layout import Layout

# Costs, in units of one simple vector operation.
_OPERATION_COSTS = {"div": 10, "sqrt": 12, "elementary": 40, "constant": 0, "bitcast": 0}
_CALL = 60
_LANE_ACCESS = 1.5
_HORIZONTAL = 8
_ENTERING_A_LOOP = 6
_ADDITION_LATENCY = 8
_CACHE_MISS = 3
_FIRST_LEVEL_ELEMENTS = 4096

# A strided operand is copied into a better layout if the kernel reads it this many times over.
_WORTH_STAGING = 6

# In a kernel of fewer iterations, compile time counts for more than the last bit of speed.
SHORT_KERNEL = 100


class Arrangement(NamedTuple):
    cost: float
    order: tuple[Axis, ...]
    vector_axis: Axis | None


def _size(axes: Sequence[Axis] | frozenset[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


class Nest:
    """The choices for one kernel, on a processor whose vectors have `lanes` doubles."""

    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self.kernel = kernel
        self.lanes = lanes
        self._axes = frozenset(kernel.axes)
        self._written = {store.buffer for store in kernel.stores}
        exprs = walk(kernel.roots)
        self._loads: list[Load] = [expr.detail for expr in exprs if expr.op == "load"]
        self._read = {load.buffer for load in self._loads}
        self._operations: Counter[frozenset[Axis]] = Counter()
        self._calls: Counter[frozenset[Axis]] = Counter()
        for expr in exprs:
            if expr.op == "call":
                self._calls[expr.axes & self._axes] += _CALL
            elif expr.op != "load":
                self._operations[expr.axes & self._axes] += _OPERATION_COSTS.get(expr.op, 1)

    def best(self) -> Arrangement:
        axes = self.kernel.axes
        orders = [
            (*(axis for axis in axes if axis not in inner), *inner)
            for inner in itertools.permutations(axes, min(len(axes), 2))
        ]
        options = itertools.product(orders, [*axes, None])
        arrangements = (Arrangement(self._cost(*option), *option) for option in options)
        return min(arrangements, key=lambda arrangement: arrangement.cost)

    def _can_stage(self, buffer: Buffer, position: Index, *, is_store: bool = False) -> bool:
        if not position.is_static or buffer in (self._read if is_store else self._written):
            return False
        if buffer.contents is not None:
            return position.axes <= self._axes and _size(position.axes) <= 2 * buffer.size
        return _size(position.axes & self._axes) * _WORTH_STAGING <= _size(self._axes)

    def _cost(self, order: tuple[Axis, ...], vector: Axis | None) -> float:
        trips = [math.ceil(a.extent / self.lanes) if a is vector else a.extent for a in order]

        def runs(axes: frozenset[Axis]) -> int:
            """How often something that depends on these axes is evaluated, once hoisted."""
            depth = max((k + 1 for k, axis in enumerate(order) if axis in axes), default=0)
            return math.prod(trips[:depth])

        def access(buffer: Buffer, position: Index, is_stageable: bool) -> float:
            is_strided = vector is not None and position.stride(vector) not in (-1, 0, 1)
            if is_strided and is_stageable:
                return 1
            cost = _LANE_ACCESS * self.lanes if is_strided else 1
            jump = position.stride(order[-1]) or 0
            is_far = abs(jump) >= 8 and abs(jump) * order[-1].extent > _FIRST_LEVEL_ELEMENTS
            return cost + is_far * _CACHE_MISS * (self.lanes if is_strided else 1)

        total: float = _ENTERING_A_LOOP * math.prod(trips[:-1]) + math.prod(trips)
        total += sum(runs(axes) * cost for axes, cost in self._operations.items())
        total += sum(
            runs(axes) * cost * (self.lanes + 1 if vector in axes else 1)
            for axes, cost in self._calls.items()
        )
        for buffer, position, _ in self._loads:
            total += runs(position.axes) * access(
                buffer, position, self._can_stage(buffer, position)
            )
        floor = 0.0
        for buffer, position, _, combine in self.kernel.stores:
            is_stageable = combine is not None and self._can_stage(buffer, position, is_store=True)
            cost = access(buffer, position, is_stageable) * (2.5 if combine else 1.5)
            cost += _HORIZONTAL * (vector is not None and vector not in position.axes)
            if combine and order[-1] not in position.axes:
                total += math.prod(trips) + cost * math.prod(trips[:-1])
                floor = _ADDITION_LATENCY * math.prod(trips) / (1 if vector is None else 2)
            else:
                total += cost * math.prod(trips)
        return max(total, floor + total / 8)

    def arranged(self, arrangement: Arrangement, pool: Pool) -> Iterator[Statement]:
        """The kernel as arranged, between any copies that change its operands' layouts."""
        _, order, vector = arrangement
        if vector is None:
            yield Kernel(order, self.kernel.stores)
            return
        before: list[Kernel] = []
        after: list[Kernel] = []

        def staged(position: Index, buffer: Buffer) -> tuple[list[Axis], Buffer, Index]:
            axes = [axis for axis in order if axis in position.axes and axis is not vector]
            axes.append(vector)
            index = flatten([Index.of(axis) for axis in axes], tuple(a.extent for a in axes))
            return axes, Buffer(_size(axes), buffer.dtype), index

        def is_strided(position: Index) -> bool:
            return position.stride(vector) not in (-1, 0, 1)

        def reroute(load: Load) -> Expr | None:
            buffer, position, _ = load
            if not is_strided(position) or not self._can_stage(buffer, position):
                return None
            axes, copy, index = staged(position, buffer)
            if buffer.contents is None:
                before.append(Kernel(axes, [Store(copy, index, pool.load(*load))]))
            else:
                steps = tuple(position.stride(axis) or 0 for axis in axes)
                layout = Layout(position.offset, tuple(axis.extent for axis in axes), steps)
                copy = pool.constant_buffer(np.take(buffer.contents, layout.positions()))
            return pool.load(copy, index)

        substitution, stores = Substitution(reroute=reroute), []
        for store in self.kernel.stores:
            buffer, position, value, combine = store = store.substituted(substitution)
            if (
                combine
                and is_strided(position)
                and self._can_stage(buffer, position, is_store=True)
            ):
                axes, copy, index = staged(position, buffer)
                start = value.like(identity_of(combine, value.dtype))
                before.append(Kernel(axes, [Store(copy, index, start)], vector, self.lanes))
                after.append(Kernel(axes, [store._replace(value=pool.load(copy, index))]))
                store = Store(copy, index, value, combine)
            stores.append(store)
        yield from (*before, Kernel(order, stores, vector, self._width(vector)), *after)

    def _width(self, vector: Axis) -> int:
        """Several vectors at a time hide latency, while there are registers for them."""
        work = sum(cost for axes, cost in self._operations.items() if vector in axes)
        held = sum(store.combine is not None for store in self.kernel.stores)
        is_short = _size(self._axes) < SHORT_KERNEL and work > 20
        if is_short or any(vector in axes for axes in self._calls) or held > 5 or work > 240:
            return self.lanes
        is_light_sum = held and held + work <= 4 and vector.extent >= 32 * self.lanes
        return self.lanes * (4 if is_light_sum else 2)
