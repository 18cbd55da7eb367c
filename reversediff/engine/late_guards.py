"""Native code that tests its guards after it has written its outputs.

To leave its outputs alone on failure, native code writes them elsewhere and copies them. A sparse
matrix always gets new arrays, so it needs no such care. Without this, the benchmark `ba_small`
takes 1.4 times as long.
"""

from collections.abc import Callable, Sequence

import numpy as np

from reversediff.graph.nodes import Graph, Node, reapply, trace
from reversediff.primitives.core import BOOL, Array, Value
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.guards import GuardFailed, guard


def can_guard_late(graph: Graph) -> bool:
    """Whether it has guards, and nothing that could go wrong after one has failed."""
    is_harmless = all(
        node.is_constant
        or node.primitive.is_builtin
        or (isinstance(node.primitive, Elementwise) and node.primitive.library)
        for node in graph.nodes
    )
    return is_harmless and {node.primitive for node in graph.effects} == {guard}


class LateGuards:
    """An executor that may spoil its outputs when it raises."""

    def __init__(self, graph: Graph, compiled: Callable[[Graph], Value]) -> None:
        self._native = compiled(_with_flag(graph))
        self.bytes: int = self._native.bytes

    def direct(self, *, has_checksum: bool) -> None:
        """An entry would not read the flag."""

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._native.run(inputs, [*outputs, has_failed := np.empty((), BOOL)])
        if has_failed:
            raise GuardFailed


def _with_flag(graph: Graph) -> Graph:
    """The graph without its guards, and with a last output that says whether any fails."""

    def outputs(*inputs: Value) -> list[Value]:
        has_failed: Value = np.False_

        def visit(node: Node, operands: list[Value]) -> Value:
            nonlocal has_failed
            if node.primitive is not guard:
                return reapply(node, operands)
            has_failed = has_failed | np.any(operands[0] != np.bool(node.params["expected"]))
            return np.True_

        results = graph(*inputs, visit=visit)
        return [*results, has_failed]

    return trace(outputs, graph.input_specs)
