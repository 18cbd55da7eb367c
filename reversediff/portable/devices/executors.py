"""A graph on a device: at one point with its large kernels in parallel, or at many points."""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from reversediff.errors import TapeLimitError
from reversediff.graph.nodes import Graph
from reversediff.native.ir.indices import iterations
from reversediff.portable.devices.code import Code, PointCode, RowsCode
from reversediff.portable.devices.device import GROUP, Block, Device
from reversediff.portable.devices.launches import Launch, Step
from reversediff.primitives.core import Array, Spec, Value
from reversediff.tape.contents import same_bits

_BLOCKS = "shared", "given", "results", "work"

# A batch's scratch memory takes no more than this share of the device's, if it can help it.
_SHARE_FOR_WORK = 0.25


class _Memory:
    """A program's blocks, which serve one call at a time and stay between calls."""

    def __init__(self, code: Code, device: Device) -> None:
        self._code, self._device, self._lock = code, device, threading.Lock()
        self._blocks: dict[str, tuple[Block, int]] = {}
        self._uploaded: dict[int, Array] = {}
        self._has_constants = False

    @property
    def bytes(self) -> int:
        return sum(size for _, size in list(self._blocks.values()))

    @contextmanager
    def holding(self, inputs: Sequence[Value], count: int, items: int) -> Iterator[list[Block]]:
        """With these inputs in place, and room for so many points and work items."""
        device, code = self._device, self._code
        factors = zip(_BLOCKS, (1, count, count, items), strict=True)
        sizes = {block: max(code.sizes[block] * factor, 1) for block, factor in factors}
        if max(sizes.values()) > device.largest_block or sum(sizes.values()) > device.memory:
            raise _too_little(device, sizes.values())
        with self._lock:
            try:
                blocks = [self._block(*item) for item in sizes.items()]
                self._put(inputs, count)
                yield blocks
            except device.out_of_memory:
                self._blocks, self._uploaded, self._has_constants = {}, {}, False
                raise _too_little(device, sizes.values()) from None

    def _block(self, name: str, size: int) -> Block:
        if self._blocks.get(name, (None, 0))[1] < size:
            self._blocks.pop(name, None)
            self._blocks[name] = self._device.allocate(size), size
        return self._blocks[name][0]

    def _put(self, inputs: Sequence[Value], count: int) -> None:
        for offset, contents in () if self._has_constants else self._code.constants:
            self._device.write(self._blocks["shared"][0], offset, contents)
        self._has_constants = True
        for slot, (x, (block, offset)) in enumerate(zip(inputs, self._code.places, strict=False)):
            is_on_host = isinstance(x, np.ndarray | np.generic | float)
            array = np.asarray(x, order="C") if is_on_host else x
            last = self._uploaded.pop(slot, None)
            is_there = is_on_host and last is not None and same_bits(array, last)
            if array.size and not is_there:
                start = offset if block == "shared" else offset * count
                self._device.write(self._blocks[block][0], start, array)
            if is_on_host and block == "shared":
                self._uploaded[slot] = last if is_there and last is not None else array.copy()

    def status(self, rows: tuple[int, ...]) -> Array:
        return np.asarray(self._result(len(self._code.specs) - 1, rows, stay=False))

    def outputs(self, rows: tuple[int, ...], *, stay: bool) -> list[Value]:
        slots = range(self._code.inputs, len(self._code.specs) - 1)
        return [self._result(slot, rows, stay=stay) for slot in slots]

    def _result(self, slot: int, rows: tuple[int, ...], *, stay: bool) -> Value:
        """Single numbers never stay."""
        (shape, dtype), offset = self._code.specs[slot], self._code.places[slot][1]
        spec, start = Spec((*rows, *shape), dtype), offset * (rows[0] if rows else 1)
        block = self._blocks["results"][0]
        return self._device.read(block, start, spec, stay=stay and bool(spec.shape))


def _too_little(device: Device, sizes: Collection[int]) -> TapeLimitError:
    return TapeLimitError(
        f"This call needs {sum(sizes):,} bytes on {device.name}, {max(sizes):,} of them in one "
        f"block, which is more than it can give. It has {device.memory:,} in all.\n"
        "Pass fewer points at a time, or wrap the function's steps in reversediff.checkpoint."
    )


class OnePoint:
    def __init__(self, graph: Graph, device: Device) -> None:
        code = PointCode(graph, device.dialect)
        self._device, self._steps, self._memory = device, code.steps, _Memory(code, device)
        kernel = device.compile(code.text())
        self._kernels = {launch: kernel(name) for launch, name in code.names.items()}

    @property
    def bytes(self) -> int:
        return self._memory.bytes

    def run(self, inputs: Sequence[Value], *, stay: bool) -> list[Value] | None:
        """The outputs, or None if a guard fails."""
        with self._memory.holding(inputs, 1, 1) as blocks:
            self._launch(self._steps, blocks)
            # Reading the status waits for the copies, which the next call must not overtake.
            outputs = self._memory.outputs((), stay=stay)
            return None if self._memory.status(()) else outputs

    def _launch(self, steps: Sequence[Step], arguments: Sequence[Value]) -> None:
        for step in steps:
            if isinstance(step, Launch):
                group = GROUP if step.axes else 1
                groups = -(-iterations(step.axes) // group)
                self._device.launch(self._kernels[step], groups, group, arguments)
            else:
                for number in np.arange(step.repeat.counter.extent, dtype=np.int64):
                    self._launch(step.steps, [*arguments, number])


class Rows:
    def __init__(self, graph: Graph, device: Device, batched: Collection[int]) -> None:
        code = RowsCode(graph, device.dialect, batched)
        room = min(device.largest_block, int(device.memory * _SHARE_FOR_WORK))
        most_items = min(device.work_items, room // max(code.sizes["work"], 1))
        self._lanes = device.lanes if most_items >= device.lanes else 1
        self._most_groups = max(most_items // self._lanes, 1)
        code.write(self._lanes)
        self._device, self._memory, self._batched = device, _Memory(code, device), min(batched)
        self._kernel = device.compile(code.text())("rows")

    @property
    def bytes(self) -> int:
        return self._memory.bytes

    def run(self, inputs: Sequence[Value], *, stay: bool) -> tuple[list[Value], Array]:
        """The stacked outputs, and which rows passed their guards."""
        count, lanes = inputs[self._batched].shape[0], self._lanes
        each = -(-count // (self._most_groups * lanes))
        groups = -(-count // (each * lanes))
        with self._memory.holding(inputs, count, groups * lanes) as blocks:
            arguments = [*blocks, np.int64(count), np.int64(each)]
            self._device.launch(self._kernel, groups, lanes, arguments)
            return self._memory.outputs((count,), stay=stay), self._memory.status((count,)) == 0
