"""One call of a tape that runs on a device. What the device cannot finish is left to the CPU."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from reversediff.engine.programs import Program, with_checksum_guarded
from reversediff.errors import ReverseDiffError
from reversediff.loading import load_whole
from reversediff.portable.devices.device import Device
from reversediff.portable.devices.executors import OnePoint, Rows
from reversediff.portable.substitutes.table import without_libraries
from reversediff.primitives.core import Array, Value
from reversediff.progress import stage
from reversediff.recording.structures.trees import flatten

_PACKAGES = {"opencl": "pyopencl", "cuda": "CuPy"}


def driver_for(name: str) -> type[Device]:
    try:
        driver: type[Device] = load_whole(f"reversediff.portable.devices.{name}").Driver
    except ImportError as error:
        raise ReverseDiffError(
            f'device="{name}" needs {_PACKAGES[name]}, which could not be imported: {error}\n'
            f"Install it, as the extra [{name}] of reversediff does."
        ) from None
    return driver


class Offload:
    """Where a call runs, and which of its arrays are there already.

    Args:
        given: Any nest of the call's arguments.

    Attributes:
        arrays: Those in it that are on a device. The first decides which.
    """

    def __init__(self, name: str, given: Any) -> None:
        self._driver, self._given = driver_for(name), given
        holding = self._driver.holding
        self.arrays, self._structure = flatten(given, lambda x, _: x if holding(x) else None)
        self.device = (self.arrays and holding(self.arrays[0])) or self._driver.default()
        self._stand_ins: dict[int, tuple[Array, Value]] = {}

    def fetched(self) -> Any:
        """The arguments on the host. A write to a copy would be lost, so none is allowed."""
        if not self.arrays:
            return self._given
        copies = [(self._driver.holding(x) or self.device).download(x) for x in self.arrays]
        for copy in copies:
            copy.flags.writeable = False
        return self._structure.filled_with(copies)

    def returned(self, result: Any) -> Any:
        """With its arrays on the device, if any that were given are. Labelled ones cannot be."""
        arrays, structure = flatten(result, lambda x, _: x if type(x) is np.ndarray else None)
        if not self.arrays or not structure.is_plain:
            return result
        return structure.filled_with(self._handed_over(map(self.device.upload, arrays)))

    def stand_ins(self) -> Any:
        """The arguments with blank arrays, which serve only to find a path and its inputs."""
        blanks = [np.zeros(x.shape, x.dtype) for x in self.arrays]
        self._stand_ins = {id(x): (x, y) for x, y in zip(blanks, self.arrays, strict=True)}
        return self._structure.filled_with(blanks)

    def in_place(self, inputs: Sequence[Value]) -> list[Value] | None:
        """With the true arrays for their stand-ins. None unless each can be used as it is."""
        is_ready = all(
            self._driver.holding(x) is self.device and x.flags.c_contiguous for x in self.arrays
        )
        if not (is_ready and self._stand_ins.keys() <= set(map(id, inputs))):
            return None
        return [self._stand_ins.get(id(x), (x, x))[1] for x in inputs]

    def run(
        self, program: Program, inputs: Sequence[Value], *, stay: bool = False
    ) -> list[Value] | None:
        """The outputs, or None if a guard or the checksum fails."""
        executor: OnePoint = self._executor(program, None)
        outputs = executor.run(inputs, stay=stay)
        return self._handed_over(outputs) if outputs and stay else outputs

    def run_rows(
        self,
        program: Program,
        inputs: Sequence[Value],
        batched: Mapping[int, Value],
        *,
        stay: bool = False,
    ) -> tuple[list[Value], Array]:
        """As `Program.run_rows`."""
        executor: Rows = self._executor(program, frozenset(batched))
        outputs, is_done = executor.run(
            [batched.get(k, x) for k, x in enumerate(inputs)], stay=stay
        )
        return self._handed_over(outputs) if stay else outputs, is_done

    def _handed_over(self, arrays: Iterable[Value]) -> list[Value]:
        return [self.device.beside(x, self.arrays[0]) for x in arrays]

    def _executor(self, program: Program, batched: frozenset[int] | None) -> Any:
        """It is built again once a call on the CPU has shown the program to need more care."""
        device = self.device
        care, executor = program.on_devices.get((device, batched), (None, None))
        if care != program.care:
            with stage("compiling"):
                care, graph = program.care, program.current_graph()
                graph = without_libraries(graph, program.primal_outputs)
                graph = with_checksum_guarded(graph, len(program.output_specs))
                executor = Rows(graph, device, batched) if batched else OnePoint(graph, device)
            program.on_devices[device, batched] = care, executor
        return executor
