"""Running a graph without compiling it."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from reversediff.graph.nodes import Graph
from reversediff.loading import load_whole
from reversediff.primitives.bound_calls import Call
from reversediff.primitives.core import Array
from reversediff.replay.planner import Planner
from reversediff.replay.pool import Pool
from reversediff.replay.steps import LoopStep, Step, as_calls

# A ufunc that broadcasts or casts allocates this many elements for each operand. NumPy's own
# figure makes that 64 kB, and is no quicker.
_UFUNC_BUFFER = 512


@cache
def _kernel_binder() -> Callable[[Sequence[Step | LoopStep]], list[Call]]:
    """What hands steps over to numba. They stay with NumPy if it is broken or switched off."""
    try:
        numba = load_whole("numba")
    except (ImportError, OSError):
        return as_calls
    if numba.config.DISABLE_JIT:
        return as_calls
    load_whole("reversediff.replay.encoding")
    from reversediff.replay.encoding import with_kernels

    return with_kernels


class _Workspace:
    """The buffers for one call at a time, with the steps bound to them."""

    def __init__(self, graph: Graph, use_kernels: bool) -> None:
        pool = Pool()
        self.inputs = [pool.take(spec) for spec in graph.input_specs]
        plan = Planner(graph, self.inputs, len(self.inputs), pool)
        self.outputs, self.bytes = plan.outputs, pool.bytes
        self.calls = (_kernel_binder() if use_kernels else as_calls)(plan.steps)


class Replay:
    """A graph as NumPy calls. With `use_kernels`, numba takes over scalar and indexing steps."""

    def __init__(self, graph: Graph, *, use_kernels: bool = False) -> None:
        self._graph = graph
        self._use_kernels = use_kernels
        self._idle = [_Workspace(graph, use_kernels)]
        self.bytes = self._idle[0].bytes

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fill `outputs`. Raises GuardFailed, or what a primitive raises, off the recorded path."""
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self._graph, self._use_kernels)
        try:
            for buffer, value in zip(space.inputs, inputs, strict=True):
                buffer[...] = value
            with np.errstate(all="ignore"):
                if self.bytes > 8 * _UFUNC_BUFFER:
                    np.setbufsize(_UFUNC_BUFFER)  # It ends with the `errstate`.
                for call in space.calls:
                    call()
            for out, buffer in zip(outputs, space.outputs, strict=True):
                out[...] = buffer
        finally:
            self._idle.append(space)
