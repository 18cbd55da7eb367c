"""A graph compiled to one native call."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.graph.nodes import Graph, evaluate_into
from reversediff.native.direct_calls import DirectCall
from reversediff.native.ir.statements import Callback
from reversediff.native.llvm import entry_points
from reversediff.native.llvm.jit import MachineCode, vector_lanes
from reversediff.native.llvm.module import Module, Status
from reversediff.native.llvm.threads import thread_count
from reversediff.native.lower.lowering import lower
from reversediff.native.lower.powers import with_powers_shared
from reversediff.native.schedule.arena import Workspace, plan_arena
from reversediff.native.schedule.fusion import fuse
from reversediff.native.schedule.scheduling import schedule
from reversediff.primitives.core import Array, Spec
from reversediff.primitives.guards import GuardFailed

_CALL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_void_p, ctypes.c_int64)
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))

# In the units of `nests`: some tens of microseconds. Shorter calls keep the GIL.
_LONG_CALL = 1e5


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
        direct: A quicker call, for a function of one or two arrays whose output number `highest`
            is its last derivative. Otherwise None.
        cost: An estimate of one call's work, in simple vector operations.
        returns_to_python: Whether any primitive had no lowering.
    """

    def __init__(self, graph: Graph, *, highest: int = 0) -> None:
        statements, failed, pool = lower(with_powers_shared(graph))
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
        self.direct: DirectCall | None = None
        if DirectCall.can_serve(inputs, outputs) and not module.callbacks:
            is_long = self.cost > _LONG_CALL
            self.direct = DirectCall(
                inputs, outputs, arena.size, self.threads, releases_gil=is_long
            )
            entries.append(self.direct.entry_point)
        self.code = MachineCode(module.text(*entries))
        self._call = _CALL(self.code.address_of("call"))
        if self.direct:
            self.direct.link(self.code, self._constants)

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
