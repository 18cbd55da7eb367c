"""One function for the callbacks that differ only in their numbers.

A solver in a loop often gets a new closure at each turn. Its constants become inputs once they have
been seen to differ, so that the calls are alike, the loop rolls up and there is one to compile.
"""

from collections.abc import Callable, Hashable
from typing import TypeVar

from reversediff.engine.programs import optimise
from reversediff.graph.nodes import Graph
from reversediff.graph.signatures import signature
from reversediff.primitives.core import is_float
from reversediff.solvers.callbacks.function import Closure, Function
from reversediff.solvers.core import Values
from reversediff.tape.contents import same_bits
from reversediff.tracked.base import current_tape

T = TypeVar("T")


def shared(key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave the first time that this key came up in the outermost recording."""
    tape = current_tape.get()
    assert tape is not None
    while tape.outer is not None:
        tape = tape.outer
    if (key := (shared, key)) not in tape.memo:
        tape.memo[key] = make()
    found: T = tape.memo[key]
    return found


class _Family:
    def __init__(self, first: Values) -> None:
        self.first = first
        self.varying: frozenset[int] = frozenset()


def as_closure(graph: Graph, captured: Values) -> Closure:
    constants = [node for node in graph.nodes if node.is_constant and is_float(node)]
    values = [node.params["value"] for node in constants]
    family = shared(signature(graph, set(constants)), lambda: _Family(values))
    family.varying |= {k for k, x in enumerate(values) if not same_bits(x, family.first[k])}
    varying = sorted(family.varying)

    def general() -> Function:
        inputs = [*graph.inputs, *(constants[k] for k in varying)]
        return Function(optimise(Graph(inputs, graph.outputs, graph.effects)))

    function = shared((family, family.varying), general)
    return Closure(function, [*captured, *(values[k] for k in varying)])
