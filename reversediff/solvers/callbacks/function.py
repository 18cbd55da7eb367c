"""A callback's graph, and the ways to run it."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reversediff.derivatives import products
from reversediff.engine.programs import Program, Tier
from reversediff.engine.singular.detection import without_guards
from reversediff.graph.checkpoints import without_markers
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, throughout
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Spec, Value
from reversediff.primitives.elementwise import convert
from reversediff.printing.source import as_function
from reversediff.replay.unrolled import as_unrolled
from reversediff.solvers.core import Solver, Values

if TYPE_CHECKING:
    from reversediff.native.executor import Native

# In microseconds: what SciPy spends around a call, and what a node takes in Python.
_CALL, _NODE = 10, 0.3


class Function:
    """A graph of what a solver passes it, and then of the values that it closes over."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @property
    def spec(self) -> Spec:
        spec: Spec = self.graph.outputs[0].spec
        return spec

    @cached_property
    def work(self) -> float:
        """The microseconds that an evaluation takes in Python."""
        return _CALL + sum((_NODE + x.primitive.work) * n for x, n in all_nodes(self.graph))

    @cached_property
    def unguarded(self) -> Graph:
        """For derivatives, which may stray a little from where the solver itself has been."""

        def visit(node: Node, operands: list[Value]) -> Value:
            if isinstance(node.primitive, Solver):
                return node.primitive.secondary(*operands)
            return without_guards(node, operands)

        return self.graph.rebuilt(throughout(visit))

    @cached_property
    def plain(self) -> Callable[..., tuple[Value, ...]]:
        graph = without_markers(self.graph)
        graph = graph if graph is self.graph else simplify(graph)
        general = cache(lambda: as_function(graph))
        return as_unrolled(graph, general) or general()

    @cached_property
    def native(self) -> "Native":
        executor: Native = Program(products.value, self.graph, 0, Tier.NATIVE).executor()[0]
        return executor

    @cached_property
    def _direct(self) -> Callable[..., float | None]:
        direct = self.native.direct(has_checksum=False)
        if direct is None:
            return lambda *_: None
        return direct.function([] if direct.gives_value else [0], [], None)

    def bound(self, captured: Values, natively: bool = False) -> Callable[..., Any]:
        """The first output as a function of the solver's own arguments. It gives new arrays."""
        run, result = self._bound(captured, natively), self.graph.outputs[0]
        # SciPy chooses its steps for differences by the precision of what it is given.
        is_single = result.primitive is convert and result.operands[0].dtype == np.float32
        return (lambda *own: np.float32(run(*own))) if is_single else run

    def _bound(self, captured: Values, natively: bool) -> Callable[..., Any]:
        shape = self.spec.shape

        def in_python(*own: Value) -> Value:
            result = self.plain(*[np.asarray(x, float)[()] for x in own], *captured)[0]
            return np.array(result) if shape else result

        if not natively or self.native.returns_to_python:
            return in_python
        direct, arrays = self._direct, [np.asarray(x, order="C") for x in captured]

        def scalar(*own: Value) -> Value:
            return in_python(*own) if (value := direct(*own, *arrays)) is None else value

        def array(*own: Value) -> Value:
            out = np.empty(shape)
            return in_python(*own) if direct(*own, *arrays, out) is None else out

        return array if shape else scalar


class Closure(NamedTuple):
    """A function, and the snapshots of what it closes over."""

    function: Function
    captured: Values
