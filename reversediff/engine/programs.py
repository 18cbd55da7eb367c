"""One derivative of one recorded path, run by whichever executor has become worth its cost."""

import logging
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from reversediff.derivatives import products
from reversediff.derivatives.matrices.assembly import DenseMatrix, SparseMatrix
from reversediff.engine.late_guards import LateGuards, can_guard_late
from reversediff.engine.singular.detection import may_be_singular, watched, watching_masks
from reversediff.engine.singular.resolution import Derivative, Run, carefully
from reversediff.engine.singular.roots import with_roots_held
from reversediff.graph.checkpoints import without_markers
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, trace
from reversediff.loading import load_whole
from reversediff.passes.libm import with_libm_where_decisive
from reversediff.passes.preaccumulate.dense import preaccumulated
from reversediff.passes.rounding import with_rounding_chosen
from reversediff.passes.selection.rows import with_rows_selected_first
from reversediff.passes.selection.winners import unchecked_by_winners
from reversediff.passes.simplify import simplify
from reversediff.passes.unchecked import can_run_unchecked, has_checks, unchecked
from reversediff.passes.vectorise import vectorise
from reversediff.primitives.core import Array, Value
from reversediff.primitives.guards import guard
from reversediff.progress import stage
from reversediff.replay.executor import Replay

if TYPE_CHECKING:
    from reversediff.native.direct_calls import DirectCall

logger = logging.getLogger("reversediff")

# Costs in microseconds, as typical figures. They are counted rather than timed, so that a
# program behaves alike on every run.
_CALL = 40  # What an entry saves.
_STEP = 0.7
_ELEMENT = 0.001
_LOADING_NUMBA = 400_000
_LOADING_LLVM = 100_000
_COMPILING = 20_000
_COMPILING_A_NODE = 500
_COMPILING_A_SOLVER = 100_000

# After so many calls at ties, a program stops trying the winners of its extrema alone.
_MOST_TIES = 8

_COMPILER = "reversediff.native.executor"


class Tier(IntEnum):
    NUMPY = 0
    KERNELS = 1
    NATIVE = 2


Policy: TypeAlias = bool | str | Tier


class Executor(Protocol):
    bytes: int

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fill `outputs`, or raise and leave them as they were."""


def optimise(graph: Graph) -> Graph:
    """Prepare a freshly rolled graph for differentiation."""
    return with_rows_selected_first(simplify(vectorise(simplify(with_libm_where_decisive(graph)))))


_programs: "weakref.WeakSet[Program]" = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that was building a program is gone after a fork, and would never unlock it."""
    for program in _programs:
        program._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


class Program:
    """A graph and its executor.

    A program starts out unchecked (see that pass), with a checksum of its derivatives as a last
    output. The first NaN there makes it NaN-safe for good. Its checksum is then NaN only at a
    singular point. There, or at an infinite checksum, a call is answered by taking limits.

    An unchecked program may sweep only the winners of its extrema. Its checksum is then NaN at a
    tie too, so such a call is first tried again with the full sweep.

    Args:
        product: Makes its graph from `primal` and `count`.
        primal: The recorded graph. Its outputs come first here too.
        count: How many of its first inputs are differentiated.
        compile: True, False or "auto", or a Tier to stay on.

    Attributes:
        on_devices: Its executors there, each with the `care` that it was built with.
    """

    def __init__(
        self, product: Callable[[Graph, int], Graph], primal: Graph, count: int, compile: Policy
    ) -> None:
        graph = product(primal, count)
        self.graph = simplify(without_markers(graph))
        self._matrix = graph if isinstance(graph, DenseMatrix) else None
        self.is_sparse = isinstance(graph, SparseMatrix)
        self._cheaper: Graph | None = None
        self.output_specs = [node.spec for node in graph.outputs]
        self.tier = Tier.NATIVE if compile is True else Tier.NUMPY
        if isinstance(compile, Tier):
            self.tier = compile
        self.primal_outputs = len(primal.outputs)
        nodes = [(node, repeats) for node, repeats in all_nodes(self.graph) if not node.is_constant]
        is_derivative = len(graph.outputs) > len(primal.outputs) or has_checks(primal)
        self._has_poles = bool(count) and is_derivative and may_be_singular(self.graph)
        self._moving = [index < count for index in range(len(graph.inputs))]
        self._recipe = product, primal, count, compile
        self.is_unchecked = (self._has_poles or has_checks(self.graph)) and can_run_unchecked(
            self.graph, primal
        )
        self._structural: frozenset[Node] = frozenset()
        self._executor: tuple[Any, bool] | None = None
        # The full sweep, while the executor's is of winners alone. It is built at the first tie.
        self._full: Graph | Executor | None = None
        self._ties = 0
        self.on_devices: dict[Hashable, tuple[Hashable, Any]] = {}
        self._lock = threading.Lock()
        _programs.add(self)
        self._calls = 0

        overhead = _STEP * sum(repeats for _, repeats in nodes)
        sizes = sum(node.size * repeats for node, repeats in nodes if not node.has_several_results)
        # Each tier is bought once the calls so far would have paid for it.
        self._calls_before: dict[Tier, float] = {}
        if not isinstance(compile, Tier):
            self._calls_before[Tier.KERNELS] = _LOADING_NUMBA / max(overhead, _STEP)
        if compile == "auto":
            # Each solver is compiled apart, and needs numba.
            solvers = len({node.primitive for node, _ in nodes if node.primitive.work})
            cost = _COMPILING + _COMPILING_A_SOLVER * solvers + _COMPILING_A_NODE * len(nodes)
            cost += _LOADING_NUMBA * bool(solvers) + _LOADING_LLVM * (_COMPILER not in sys.modules)
            work = _ELEMENT * sizes + sum(node.primitive.work * repeats for node, repeats in nodes)
            self._calls_before[Tier.NATIVE] = cost / (_CALL + overhead + work)

    @property
    def bytes(self) -> int:
        executors = [*(self._executor or ())[:1], *(x for _, x in list(self.on_devices.values()))]
        return sum(int(executor.bytes) for executor in executors)

    @property
    def care(self) -> Hashable:
        """What `current_graph` depends on."""
        return self.is_unchecked, self._structural

    def current_graph(self) -> Graph:
        """With a checksum after its outputs, unless it needs none."""
        return self._unchecked_graph() if self.is_unchecked else self._safe_graph(self._structural)

    @cached_property
    def _derivative(self) -> Derivative:
        return derivative_of(*self._recipe)

    def executor(self) -> tuple[Any, bool]:
        """The executor, and whether it has a checksum for its last output."""
        if (current := self._executor) is None:
            with self._lock, stage("compiling" if self.tier is Tier.NATIVE else "planning"):
                current = self._executor = self._executor or self._build()
        return current

    def _build(self) -> tuple[Executor, bool]:
        self._full = None
        graph = self.current_graph()
        if self.is_unchecked and self._ties < _MOST_TIES and (narrow := self._narrow_graph()):
            self._full, graph = graph, narrow
        return self._executor_of(graph), len(graph.outputs) > len(self.output_specs)

    def _narrow_graph(self) -> Graph | None:
        graph = unchecked_by_winners(self._cheaper or self.graph, self.primal_outputs)
        return watching_masks(graph, self._moving) if graph and self._has_poles else graph

    def _run_in_full(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        with self._lock:
            if self._full is None:
                return
            full, self._ties = self._full, self._ties + 1
            executor = self._full = self._executor_of(full) if isinstance(full, Graph) else full
            if self._ties >= _MOST_TIES:
                self._executor, self._full = self._executor and (executor, True), None
        executor.run(inputs, outputs)

    def _executor_of(self, graph: Graph) -> Any:
        is_native = self.tier is Tier.NATIVE
        guards_late = is_native and self.is_sparse and can_guard_late(graph)
        graph = with_rounding_chosen(graph, self.primal_outputs, is_native=is_native)
        if not is_native:
            return Replay(graph, use_kernels=self.tier is Tier.KERNELS)
        load_whole(_COMPILER)
        from reversediff.native.executor import Native

        logger.debug("compiling a program of %d nodes", len(graph.nodes))
        return LateGuards(graph, Native) if guards_late else Native(graph)

    def _unchecked_graph(self) -> Graph:
        if (matrix := self._matrix) is not None:
            self._cheaper, self._matrix = preaccumulated(matrix), None
        graph = unchecked(self._cheaper or self.graph, self.primal_outputs)
        return watching_masks(graph, self._moving) if self._has_poles else graph

    def _safe_graph(self, structural: Collection[Node]) -> Graph:
        if not self._has_poles:
            return simplify(self.graph)
        graph = self._derivative.graph if structural else self.graph
        return simplify(watched(graph, self._moving, structural))

    def switch(self, tier: Tier | None = None, *, nan_safe: bool = False) -> None:
        with self._lock:
            if (tier or 0) > self.tier or (nan_safe and self.is_unchecked):
                self.tier = max(tier or self.tier, self.tier)
                self.is_unchecked &= not nan_safe
                self._executor = None

    def _count_calls(self, count: int) -> None:
        self._calls += count
        due = [tier for tier, calls in self._calls_before.items() if self._calls > calls]
        if due and max(due) > self.tier:
            self.switch(max(due))

    @property
    def direct(self) -> "DirectCall | None":
        """The quickest way in, if the executor has one."""
        if self.tier is not Tier.NATIVE:
            return None
        executor, has_checksum = self.executor()
        direct: DirectCall | None = executor.direct(has_checksum=has_checksum)
        return direct

    def run_rows(
        self, inputs: Sequence[Array], batched: Mapping[int, Array]
    ) -> tuple[list[Array], Array] | None:
        """Run with each row of the `batched` arrays in place of those inputs, if in native code.

        Returns the stacked outputs, and which rows are done. The others must be run one by one.
        """
        self._count_calls(len(batched[0]))
        if self.tier is not Tier.NATIVE:
            return None
        load_whole("reversediff.native.rows")
        from reversediff.native.rows import run_rows

        executor, has_checksum = self.executor()
        outputs, is_done = run_rows(executor, inputs, batched)
        return outputs, is_done & np.isfinite(outputs.pop()) if has_checksum else is_done

    def run(self, inputs: Sequence[Array], targets: Sequence[Array | None] = ()) -> list[Array]:
        """The outputs, of which the last are written to `targets` wherever one is given."""
        self._count_calls(1)
        executor, has_checksum = self.executor()
        padded = [*[None] * (len(self.output_specs) - len(targets)), *targets]
        outputs = [
            np.empty(*spec) if target is None else target
            for spec, target in zip(self.output_specs, padded, strict=True)
        ]
        if not has_checksum:
            executor.run(inputs, outputs)
            return outputs
        executor.run(inputs, [*outputs, checksum := np.empty(())])
        if math.isnan(checksum):
            self._run_in_full(inputs, [*outputs, checksum])
        if math.isfinite(checksum):
            return outputs
        if math.isnan(checksum):
            self.switch(nan_safe=True)
        elif not (self._has_poles and np.isfinite(outputs[0]).any()):
            return outputs
        if not self._has_poles:
            self.executor()[0].run(inputs, outputs)
            return outputs
        results, steep = self._derivative.evaluate(inputs)
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        if not (self.is_unchecked or self._structural.issuperset(steep)):
            with self._lock:
                self._structural, self._executor = self._structural.union(steep), None
        return outputs

    def attempts(self) -> list[Graph]:
        """For a caller that cannot switch: graphs to try until a checksum is finite, or absent."""
        if not self._has_poles:
            return [simplify(self.graph)]
        first = self._unchecked_graph() if self.is_unchecked else self._safe_graph(())
        return [first, self._safe_graph(self._derivative.graph.nodes)]

    def native_attempts(self) -> list[Executor]:
        """Each fails a guard to pass to the next. The last takes limits in Python, if need be."""
        self.switch(Tier.NATIVE)
        graphs = [with_checksum_guarded(x, len(self.output_specs)) for x in self.attempts()]

        def in_python(*inputs: Value) -> Sequence[Value]:
            self.graph(*inputs)
            results: Sequence[Value] = carefully(*inputs, derivative=self._derivative)
            return results

        graphs += [trace(in_python, self.graph.input_specs)] if self._has_poles else []
        return list(map(self._executor_of, graphs))


def with_checksum_guarded(graph: Graph, count: int) -> Graph:
    """With a guard in place of the checksum, if there is one after its `count` outputs."""
    if len(graph.outputs) == count:
        return graph

    def outputs(*inputs: Value) -> list[Value]:
        *results, checksum = graph(*inputs)
        guard(np.isfinite(checksum), expected=True)
        return results

    return trace(outputs, graph.input_specs)


def derivative_of(
    product: Callable[[Graph, int], Graph], primal: Graph, count: int, compile: Policy
) -> Derivative:
    """What evaluates a product of `primal` at a singular point."""
    graph = product(with_roots_held(primal), count)
    moving = [index < count for index in range(len(graph.inputs))]
    sure = 0 if has_checks(primal) else len(primal.outputs)
    # Singular points are rare, so code for them is compiled only once it has been needed often.
    return Derivative(graph, moving, sure, partial(_runner, "auto" if compile is True else compile))


def _runner(compile: Policy, graph: Graph) -> Run:
    return Program(products.value, graph, 0, compile).run
