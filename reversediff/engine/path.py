"""One recording of a function, and the conditions under which it stands for the function."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import le
from typing import Any, TypeAlias

import numpy as np

from reversediff.engine.calls import Call
from reversediff.engine.programs import Policy, Program
from reversediff.engine.singular.detection import without_guards
from reversediff.engine.ties.guards import Allowance, order_of, with_tie_guards
from reversediff.engine.writes import Writes
from reversediff.errors import raise_if_from_signal
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, reapply, throughout
from reversediff.primitives.core import Array, Value
from reversediff.primitives.guards import GuardFailed
from reversediff.progress import stage
from reversediff.recording.assumptions import Assumptions, Footprint
from reversediff.sites import Site
from reversediff.tracked.base import peek
from reversediff.tracked.param import Param

# From `derivatives.products` or `matrices`. A path keeps programs under it, so a tape must pass
# the same object at every call.
Product: TypeAlias = Callable[[Graph, int], Graph]


@dataclass(eq=False)
class Path:
    """A graph that stands for the function while its assumptions and its guards hold.

    Its inputs are a call's leaves, the Params, and then the data that the assumptions find.

    Attributes:
        key: The signature of the calls that it may serve.
        floats: Which leaves of the recorded call were Python floats.
        count: How many of the graph's inputs are differentiated.
        form: How the function's results were nested, if they were.
        writes: What the function leaves in the arrays of `args`, if it writes to any.
        has_python_numbers: As for its tape.
        allowance: The ties that its replays may pass, if it was recorded at harmless ones.
        unrolled: What kept loops and branches from being regions.
        labels, has_plain_args: As for its call.
        example: A call that takes it, if recording that again might merge its branches.
        entries: The generated functions that lead into its programs, by the form of call.
    """

    key: Hashable
    floats: Sequence[bool]
    graph: Graph
    count: int
    instructions: int
    compile: Policy
    form: Any
    assumptions: Assumptions
    footprint: Footprint
    params: Sequence[Param]
    writes: Writes | None
    has_python_numbers: bool
    allowance: Allowance | None
    unrolled: tuple[str, ...]
    labels: Sequence[str]
    has_plain_args: bool
    example: Call | None
    programs: dict[Product, Program] = field(default_factory=dict, init=False)
    entries: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @cached_property
    def exits(self) -> tuple[type[BaseException], ...]:
        """What its programs raise at a point where the function might go another way."""
        raised = {error for node, _ in all_nodes(self.graph) for error in node.primitive.raises}
        return GuardFailed, *raised

    @property
    def bytes(self) -> int:
        """Its programs' working memory, and its example."""
        kept = sum(leaf.nbytes for leaf in self.example.leaves) if self.example else 0
        return kept + sum(program.bytes for program in list(self.programs.values()))

    def inputs(self, call: Call) -> list[Value] | None:
        """The graph's inputs for this call, or None if the path does not stand for it."""
        if self.key != call.key or not self._takes_floats(call.floats):
            return None
        if (found := self.assumptions.read(call.objects)) is None:
            return None
        inputs = [*call.leaves, *map(peek, self.params), *found]
        return inputs if self.writes is None or self.writes.suits(inputs) else None

    def _takes_floats(self, floats: Sequence[bool]) -> bool:
        """A NumPy float may take the place of a Python float, as it does after a first update.

        They act alike so long as they meet only NumPy's values, and no narrower float.
        """
        if floats == self.floats:
            return True
        return all(map(le, floats, self.floats)) and self._is_wide and not self.has_python_numbers

    @cached_property
    def _is_wide(self) -> bool:
        nodes = (node for node, _ in all_nodes(self.graph) if not node.has_several_results)
        return all(node.dtype.kind != "f" or node.dtype.itemsize >= 8 for node in nodes)

    def program(self, product: Product) -> Program:
        if (program := self.programs.get(product)) is None:
            with stage("differentiating"):
                graph = with_tie_guards(self.graph, self.count, order_of(product), self.allowance)
                program = Program(product, graph, self.count, self.compile)
            program = self.programs.setdefault(product, program)
        return program

    def replay(
        self, product: Product, inputs: Sequence[Value], targets: Sequence[Array | None] = ()
    ) -> list[Array] | None:
        """A product's outputs, or None if these inputs take another path."""
        program = self.program(product)
        try:
            return program.run(inputs, targets)
        except self.exits as error:
            raise_if_from_signal(error)
            return None

    def fork(self, inputs: Sequence[Value]) -> Site | None:
        """The line at which these inputs leave the path, if they do."""
        sites: list[Site | None] = [None]

        @throughout
        def visit(node: Node, operands: list[Value]) -> Any:
            sites[0] = node.site
            return reapply(node, operands)

        try:
            with np.errstate(all="ignore"):
                self.graph(*inputs, visit=visit)
        except self.exits as error:
            raise_if_from_signal(error)
            return sites[0]
        return None


def interpret(graph: Graph, inputs: Sequence[Value]) -> list[Array]:
    """Run a path's graph, or a product of it, where the path is known to hold."""
    with np.errstate(all="ignore"):
        return [np.array(x, order="C") for x in graph(*inputs, visit=throughout(without_guards))]
