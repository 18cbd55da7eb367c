"""A graph compiled to one native call."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.graph.nodes import Graph, evaluate_into
from reversediff.native import entry_points
from reversediff.native.arena import plan_arena
from reversediff.native.forms import Callback
from reversediff.native.fusion import fuse
from reversediff.native.jit import MachineCode, vector_lanes
from reversediff.native.llvm_statements import Module, Status
from reversediff.native.llvm_threads import thread_count
from reversediff.native.lowering import lower
from reversediff.native.scheduling import schedule
from reversediff.primitives.core import FLOAT, Array, Spec
from reversediff.primitives.guards import GuardFailed

_CALL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_void_p, ctypes.c_int64)
# ctypes takes a tenth of a microsecond over each argument, and least over an address.
_DIRECT = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_void_p)
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))

# In the units of `nests`: some tens of microseconds. Shorter calls keep the GIL.
_LONG_CALL = 1e5


class Workspace:
    """An arena for one call at a time, with a spare word before it."""

    def __init__(self, size: int) -> None:
        self._memory = np.zeros(size + 128, np.uint8)
        self.address = (self._memory.ctypes.data + 64 + 63) // 64 * 64


class _Callbacks:
    """Evaluates the primitives that have no lowering. What they raise waits in `raised`."""

    def __init__(self) -> None:
        self.listed: Sequence[Callback] = ()
        self.raised = threading.local()

    def __call__(self, number: int, pointers: Any) -> bool:
        try:
            node = self.listed[number].node
            specs = [operand.spec for operand in node.operands]
            specs += node.spec if node.has_several_results else [node.spec]
            arrays = [_array_at(pointers[k], spec) for k, spec in enumerate(specs)]
            operands, outs = arrays[: len(node.operands)], arrays[len(node.operands) :]
            with np.errstate(all="ignore"):
                evaluate_into(outs, node, operands)
        except BaseException as error:
            self.raised.error = error
            return True
        return False


def _array_at(address: int, spec: Spec) -> Array:
    memory: Any = (ctypes.c_char * (spec.size * spec.dtype.itemsize)).from_address(address or 1)
    return np.ndarray(spec.shape, spec.dtype, memory)


class Native:
    """Machine code for a graph.

    Attributes:
        direct: For a function of one or two arrays whose output number `highest` is its last
            derivative, see `entry_points.direct`. Otherwise None.
        cost: An estimate of one call's work, in simple vector operations.
        returns_to_python: Whether any primitive had no lowering.
    """

    def __init__(self, graph: Graph, *, highest: int = 0) -> None:
        statements, failed, pool = lower(graph)
        statements, self.cost = schedule(fuse(statements, failed), pool, vector_lanes())
        arena = plan_arena(statements)
        self.bytes = arena.size
        self.specs = [node.spec for node in (*graph.inputs, *graph.outputs)]
        self.threads = thread_count()
        self._idle: list[Workspace] = []
        self._callbacks = _Callbacks()
        self._trampoline = _CALLBACK(self._callbacks)
        trampoline = ctypes.cast(self._trampoline, ctypes.c_void_p).value or 0
        module = Module(statements, failed, arena, trampoline)
        self._constants, self._callbacks.listed = module.constants, module.callbacks
        self.returns_to_python = bool(module.callbacks)

        entries = [entry_points.from_tuple(len(self.specs))]
        inputs, outputs = graph.input_specs, [node.spec for node in graph.outputs[: highest + 1]]
        has_direct = (
            highest > 0
            and len(inputs) <= 2
            and not module.callbacks
            and outputs[0].dtype == FLOAT
            and all(spec.shape and spec.size for spec in (*inputs, outputs[-1]))
        )
        if has_direct:
            self._own = [Workspace(arena.size), *(Workspace(8 * s.size) for s in outputs[:-1])]
            own, *scratch = (space.address for space in self._own)
            is_long = self.cost > _LONG_CALL
            entries.append(
                entry_points.direct(inputs, scratch, outputs[-1], own, self.threads, is_long)
            )
        self.code = MachineCode(module.text(*entries))
        self._call = _CALL(self.code.address_of("call"))
        self.direct: Callable[[int], float] | None = None
        if has_direct:
            self.direct = _DIRECT(self.code.address_of("direct"))
            # Whoever holds the function must hold what it runs on.
            self.direct.owners = self.code, self._own, self._constants  # type: ignore[attr-defined]

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fill `outputs`. Raises GuardFailed, or what a primitive raises, off the recorded path."""
        arrays = (*map(as_native_array, inputs), *outputs)
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self.bytes)
        status = self._call(arrays, space.address, self.threads)
        self._idle.append(space)
        if status == Status.LEFT_THE_PATH:
            raise GuardFailed
        if status:
            raise self._callbacks.raised.__dict__.pop("error")


def as_native_array(value: Any) -> Array:
    array = np.asarray(value, order="C")
    return array if array.flags.aligned else array.copy()
