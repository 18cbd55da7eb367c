"""OpenCL, through pyopencl."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import array as cl_array

from reversediff.errors import ReverseDiffError
from reversediff.portable.devices.device import GROUP, Block, Device, Function, require_unforked
from reversediff.portable.text.dialects import OPENCL, OPENCL_ON_CPU
from reversediff.primitives.core import Array, Spec, Value

# How many work items each compute unit should have. On a processor, each takes a run of points.
_PER_CORE, _PER_GPU_UNIT = 8, 2048


class Driver(Device):
    out_of_memory = (cl.MemoryError,)

    def __init__(self, queue: Any) -> None:
        self.queue, device = queue, queue.device
        self.name = device.name.strip()
        if not device.double_fp_config:
            raise ReverseDiffError(
                f"The OpenCL device {self.name!r} has no float64, which a tape needs.\n"
                "Choose another with the environment variable PYOPENCL_CTX."
            )
        is_cpu = bool(device.type & cl.device_type.CPU)
        self.dialect, self.lanes = (OPENCL_ON_CPU, 1) if is_cpu else (OPENCL, GROUP)
        self.work_items = device.max_compute_units * (_PER_CORE if is_cpu else _PER_GPU_UNIT)
        self.memory, self.largest_block = device.global_mem_size, device.max_mem_alloc_size

    @classmethod
    def default(cls) -> "Driver":
        require_unforked("OpenCL")
        return _driver((context := _default_context()), context.devices[0])

    @classmethod
    def holding(cls, value: Any) -> "Driver | None":
        if not isinstance(value, cl_array.Array):
            return None
        require_unforked("OpenCL")
        context, queue = value.context, value.queue
        return _driver(context, context.devices[0] if queue is None else queue.device)

    def compile(self, text: str) -> Callable[[str], Function]:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self.queue.context, text).build(["-w"])
        except cl.RuntimeError as error:
            raise ReverseDiffError(
                f"The OpenCL driver for {self.name} could not compile this tape. If it does not "
                f"know the processor, install a newer one. It said:\n{error}"
            ) from None
        return partial(cl.Kernel, program)

    def launch(self, kernel: Function, groups: int, group: int, arguments: Sequence[Any]) -> None:
        kernel.set_args(*arguments)
        cl.enqueue_nd_range_kernel(self.queue, kernel, (groups * group,), (group,))

    def allocate(self, size: int) -> Block:
        return cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size)

    def write(self, block: Block, offset: int, array: Value) -> None:
        if isinstance(array, np.ndarray):
            cl.enqueue_copy(self.queue, block, array.reshape(-1), dst_offset=offset)
            return
        _wait_for(array)
        places = {"src_offset": array.offset, "dst_offset": offset, "byte_count": array.nbytes}
        cl.enqueue_copy(self.queue, block, array.base_data, **places)

    def read(self, block: Block, offset: int, spec: Spec, *, stay: bool) -> Value:
        array = cl_array.empty(self.queue, *spec) if stay else np.empty(*spec)
        if stay and spec.size:
            places = {"src_offset": offset, "byte_count": array.nbytes}
            cl.enqueue_copy(self.queue, array.data, block, **places).wait()
        elif spec.size:
            cl.enqueue_copy(self.queue, array.reshape(-1), block, src_offset=offset)
        return array

    def upload(self, array: Array) -> Value:
        return cl_array.to_device(self.queue, np.asarray(array, order="C"))

    def download(self, array: Value) -> Array:
        if not array.flags.forc:
            raise ValueError("expected a contiguous pyopencl array, since it can copy no other")
        _wait_for(array)
        return np.asarray(array.get(self.queue))

    def beside(self, array: Value, given: Value) -> Value:
        return array.with_queue(given.queue) if isinstance(array, cl_array.Array) else array


def _wait_for(array: Any) -> None:
    """The user's queue may still be filling it."""
    if array.queue is not None:
        array.queue.finish()
    array.finish()


@lru_cache(maxsize=8)
def _driver(context: Any, device: Any) -> Driver:
    return Driver(cl.CommandQueue(context, device))


@cache
def _default_context() -> Any:
    """As PYOPENCL_CTX says, or else on a GPU with float64 if there is one."""
    try:
        if "PYOPENCL_CTX" in os.environ:
            return cl.create_some_context(interactive=False)
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except (cl.Error, RuntimeError) as error:
        raise _no_device(f": {error}") from None
    if not devices:
        raise _no_device("")

    def merit(device: Any) -> tuple[bool, bool]:
        return bool(device.double_fp_config), not device.type & cl.device_type.CPU

    return cl.Context([max(devices, key=merit)])


def _no_device(reason: str) -> ReverseDiffError:
    return ReverseDiffError(
        f"No OpenCL device was found{reason}\n"
        "Install your GPU's OpenCL driver, or PoCL to run on the processor."
    )
