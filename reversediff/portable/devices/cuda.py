"""CUDA, through CuPy. Everything goes on its current stream."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np

from reversediff.errors import ReverseDiffError
from reversediff.portable.devices.device import GROUP, Block, Device, Function, require_unforked
from reversediff.portable.text.dialects import CUDA, CUDA_OPTIONS
from reversediff.primitives.core import Array, Spec, Value


class Driver(Device):
    dialect, lanes = CUDA, GROUP
    out_of_memory = (cupy.cuda.memory.OutOfMemoryError,)

    def __init__(self, number: int) -> None:
        self._number, facts = number, cupy.cuda.runtime.getDeviceProperties(number)
        self.name = facts["name"].decode()
        self.memory = self.largest_block = facts["totalGlobalMem"]
        self.work_items = facts["multiProcessorCount"] * facts["maxThreadsPerMultiProcessor"]

    @classmethod
    def default(cls) -> "Driver":
        require_unforked("CUDA")
        try:
            return _numbered(cupy.cuda.runtime.getDevice())
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise ReverseDiffError(
                f"No CUDA device was found: {error}\nThis needs an NVIDIA GPU and its driver."
            ) from None

    @classmethod
    def holding(cls, value: Any) -> "Driver | None":
        if not isinstance(value, cupy.ndarray):
            return None
        require_unforked("CUDA")
        return _numbered(value.device.id)

    def compile(self, text: str) -> Callable[[str], Function]:
        module = cupy.RawModule(code=text, options=CUDA_OPTIONS)

        def kernel(name: str) -> Function:
            with cupy.cuda.Device(self._number):
                return module.get_function(name)

        return kernel

    def launch(self, kernel: Function, groups: int, group: int, arguments: Sequence[Any]) -> None:
        with cupy.cuda.Device(self._number):
            kernel((groups,), (group,), tuple(arguments))

    def allocate(self, size: int) -> Block:
        with cupy.cuda.Device(self._number):
            return cupy.empty(size, np.uint8)

    def write(self, block: Block, offset: int, array: Value) -> None:
        with cupy.cuda.Device(self._number):
            part = _part(block, offset, Spec(array.shape, array.dtype))
            if isinstance(array, cupy.ndarray):
                part[...] = array
            else:
                part.set(array)

    def read(self, block: Block, offset: int, spec: Spec, *, stay: bool) -> Value:
        with cupy.cuda.Device(self._number):
            part = _part(block, offset, spec)
            return part.copy() if stay else part.get()

    def upload(self, array: Array) -> Value:
        with cupy.cuda.Device(self._number):
            return cupy.asarray(array)

    def download(self, array: Value) -> Array:
        return np.asarray(array.get())


def _part(block: Block, offset: int, spec: Spec) -> Value:
    end = offset + spec.size * spec.dtype.itemsize
    return block[offset:end].view(spec.dtype).reshape(spec.shape)


_numbered = cache(Driver)
