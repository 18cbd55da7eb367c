"""The recordings of one function: a path for each way that its branches have gone."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from reversediff.api.calls import Call, Function, ResultRule, as_graph
from reversediff.api.programs import Policy, Program, logger, optimise
from reversediff.bounds import current_limits
from reversediff.derivatives import products
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, reapply
from reversediff.primitives.core import Value
from reversediff.primitives.guards import GuardFailed, expect_error, guard
from reversediff.replay.steps import Array

# One of `derivatives.products`. Programs are kept under it, so it must not be made anew.
Product: TypeAlias = Callable[[Graph, int], Graph]

# Given the path, which knows the result's shape, these give a product's vectors and its targets.
Extras: TypeAlias = Callable[["Path"], tuple[Sequence[Value], Sequence[Array | None]]]


@dataclass(eq=False)
class Path:
    """One recording, as a graph whose guards say where it holds.

    Attributes:
        key: The signature of the calls that it may serve.
        count: How many of the graph's inputs are differentiated.
    """

    key: Hashable
    graph: Graph
    count: int
    instructions: int
    compile: Policy
    programs: dict[Product, Program] = field(default_factory=dict)

    @cached_property
    def exits(self) -> tuple[type[BaseException], ...]:
        """What its primitives raise at a point where the function might go another way."""
        return tuple(
            {error for node, _ in all_nodes(self.graph) for error in node.primitive.raises}
        )

    def program(self, product: Product) -> Program:
        if (program := self.programs.get(product)) is None:
            derivative = product(self.graph, self.count)
            program = Program(derivative, len(self.graph.outputs), self.compile)
            program = self.programs.setdefault(product, program)
        return program


class PathCache:
    """Finds the recorded path that a call takes, or records it. Most recently used first."""

    def __init__(self, f: Function, rule: ResultRule, compile: Policy) -> None:
        self.f = f
        self.rule = rule
        self.compile = compile
        self.paths: tuple[Path, ...] = ()
        self.recordings = 0
        self._lock = threading.Lock()

    def with_compile(self, compile: Policy) -> "PathCache":
        """A cache with the same recordings and programs of its own."""
        twin = PathCache(self.f, self.rule, compile)
        twin.recordings = self.recordings
        twin.paths = tuple(replace(path, compile=compile, programs={}) for path in self.paths)
        return twin

    def record(self, call: Call) -> Path:
        recording = call.record(self.f, self.rule, keeps_values=False)
        graph = optimise(as_graph(recording)[0])
        path = Path(call.key, graph, call.count, len(recording.tape), self.compile)
        self.recordings += 1
        logger.debug("recorded %d instructions of %r", path.instructions, self.f)
        self._put_first(path)
        return path

    def run(self, call: Call, product: Product, extras: Extras) -> list[Array]:
        key = call.key
        for path in self.paths:
            if path.key == key and (outputs := _attempt(path, call, product, extras)) is not None:
                self._put_first(path)
                return outputs
        # If `f` would raise here, it does so now.
        path = self.record(call)
        if (outputs := _attempt(path, call, product, extras)) is not None:
            return outputs
        # A replay may round differently, which matters at the very edge of a branch.
        inputs = [*call.leaves, *extras(path)[0]]
        with np.errstate(all="ignore"):
            results = path.program(product).graph(*inputs, visit=without_guards)
        return [np.array(result, order="C") for result in results]

    def _put_first(self, path: Path) -> None:
        if not self.paths or self.paths[0] is not path:
            with self._lock:
                others = [other for other in self.paths if other is not path]
                self.paths = (path, *others)[: current_limits().paths]


def _attempt(path: Path, call: Call, product: Product, extras: Extras) -> list[Array] | None:
    try:
        vectors, targets = extras(path)
    except ValueError:
        # The result's shape may be this path's alone. If the path holds, the mistake is real.
        if _attempt(path, call, products.value, lambda _: ((), ())) is None:
            return None
        raise
    try:
        return path.program(product).run([*call.leaves, *vectors], targets)
    except (GuardFailed, *path.exits):
        return None


def without_guards(node: Node, operands: list[Value]) -> Any:
    """Evaluate a node of a path that is known to hold."""
    if "loop" in node.params:
        return node.params["loop"].run(operands, without_guards)
    return np.True_ if node.primitive in (guard, expect_error) else reapply(node, operands)
