"""A graph compiled to one native call."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.errors import raise_if_from_signal
from reversediff.graph.nodes import Graph, evaluation, through_copies
from reversediff.native.direct_calls import DirectCall
from reversediff.native.host import vector_lanes
from reversediff.native.ir.statements import Callback
from reversediff.native.llvm import entry_points
from reversediff.native.llvm.jit import MachineCode
from reversediff.native.llvm.module import Module, Status
from reversediff.native.llvm.python_calls import without_gil
from reversediff.native.llvm.threads import thread_count
from reversediff.native.lower.lowering import lower
from reversediff.native.lower.powers import with_powers_shared
from reversediff.native.schedule.arena import Workspace, plan_arena
from reversediff.native.schedule.fusion import fuse
from reversediff.native.schedule.scheduling import schedule
from reversediff.primitives.core import Array, Spec
from reversediff.primitives.guards import GuardFailed

_CALL = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.py_object, ctypes.c_void_p, ctypes.c_int64)

# In the units of `nests`: some tens of microseconds. Shorter calls keep the GIL.
_LONG_CALL = 1e5


class _Callbacks:
    """Evaluates the primitives that have no lowering."""

    def __init__(self) -> None:
        self.listed: Sequence[Callback] = ()

    def __call__(self, number: int, table: int) -> Status:
        node, compiled = self.listed[number].node, self.listed[number].compiled
        specs = [operand.spec for operand in node.operands]
        specs += node.spec if node.has_several_results else [node.spec]
        pointers = (ctypes.c_void_p * len(specs)).from_address(table)
        arrays = [_array_at(pointers[k], spec) for k, spec in enumerate(specs)]
        operands, outs = arrays[: len(node.operands)], arrays[len(node.operands) :]
        try:
            with np.errstate(all="ignore"):
                if compiled:
                    through_copies(outs, node, operands, compiled.evaluate)
                else:
                    evaluation(outs, node, operands)()
        except node.primitive.raises as error:
            raise_if_from_signal(error)
            return Status.LEFT_THE_PATH
        return Status.DONE


def _array_at(address: int | None, spec: Spec) -> Array:
    memory: Any = (ctypes.c_char * (spec.size * spec.dtype.itemsize)).from_address(address or 1)
    return np.ndarray(spec.shape, spec.dtype, memory)


class Native:
    """Machine code for a graph.

    Attributes:
        cost: An estimate of one call's work, in simple vector operations.
        returns_to_python: Whether any primitive has neither a lowering nor machine code of its own.
    """

    def __init__(self, graph: Graph) -> None:
        statements, failed, pool = lower(with_powers_shared(graph))
        statements, self.cost = schedule(fuse(statements, failed), pool, vector_lanes())
        arena = plan_arena(statements)
        self.bytes = arena.size
        self.specs = [node.spec for node in (*graph.inputs, *graph.outputs)]
        self.threads = thread_count()
        self._idle: list[Workspace] = []
        self._callbacks = _Callbacks()
        module = Module(statements, failed, arena, self._callbacks)
        self._constants, self._callbacks.listed = module.constants, module.callbacks
        self.returns_to_python = any(x.compiled is None for x in module.callbacks)

        self._graph_inputs = len(graph.inputs)
        self._direct: DirectCall | None = None
        entries = (
            entry_points.from_tuple(len(self.specs)),
            without_gil("call", ["ptr", "ptr", "i64"]),
        )
        self.code = MachineCode(module.text(*entries))
        self._call = self.code.function("call_without_gil", _CALL)

    def direct(self, *, has_checksum: bool) -> DirectCall | None:
        """A quicker way to call it, unless it spends its time in Python anyway."""
        if self._direct is None and not self.returns_to_python:
            self._direct = DirectCall(
                self.code.address_of("core"),
                self.specs[: self._graph_inputs],
                self.specs[self._graph_inputs : len(self.specs) - has_checksum],
                has_checksum=has_checksum,
                arena_bytes=self.bytes,
                threads=self.threads,
                releases_gil=self.cost > _LONG_CALL,
                held=(self.code, self._constants, self._callbacks),
            )
        return self._direct

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fill `outputs`. Raises GuardFailed off the recorded path."""
        arrays = (*map(as_native_array, inputs), *outputs)
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self.bytes)
        try:
            status = self._call(arrays, space.address, self.threads)
        finally:
            self._idle.append(space)
        if status:
            raise GuardFailed


def as_native_array(value: Any) -> Array:
    array = np.asarray(value, order="C")
    return array if array.flags.aligned else array.copy()
