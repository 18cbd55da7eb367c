"""Nodes, the values that have only a shape, and the building of graphs from them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from reversediff.operands.operand import Operand
from reversediff.primitives.bound_calls import Call
from reversediff.primitives.core import Array, Primitive, Rule, Spec, Value, compact, pick, spec_of
from reversediff.primitives.in_place import BINDERS, Borrow
from reversediff.sites import Site


def _never(*operands: Any, **params: Any) -> NoReturn:
    raise AssertionError("a leaf is given its value, not computed")


INPUT = Primitive("input", _never, _never, builtin=False)
CONSTANT = Primitive("constant", _never, _never, builtin=False)

# Constants up to this size are merged when equal, and larger ones when identical.
_SMALL_CONSTANT = 64

_serials = itertools.count()


class Node(Operand):
    """One application of a primitive. NumPy code that runs on nodes builds more of them.

    Attributes:
        spec: The result's Spec, or a list of them if results are taken from it with `pick`.
        depth: How many loops' variables it depends on, which places it in a loop's body.
        serial: Its place in the order of creation, which is an order of evaluation.
    """

    __slots__ = (
        *("primitive", "operands", "params", "spec", "shape", "dtype"),
        *("site", "depth", "serial", "__weakref__"),
    )
    __hash__ = object.__hash__

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple["Node", ...],
        params: dict[str, Any],
        spec: Any,
        site: Site | None = None,
        depth: int = 0,
    ) -> None:
        self.primitive = primitive
        self.operands = operands
        self.params = params
        self.spec = spec
        if type(spec) is not list:
            self.shape, self.dtype = spec
        self.site = site
        self.depth = depth
        self.serial = next(_serials)

    @property
    def is_constant(self) -> bool:
        return self.primitive is CONSTANT

    @property
    def has_several_results(self) -> bool:
        return type(self.spec) is list

    @property
    def subgraphs(self) -> Sequence[tuple["Graph", int]]:
        """The graphs that it runs, each with how many times."""
        primitive = self.primitive
        return primitive.subgraphs(**self.params) if isinstance(primitive, HigherOrder) else ()

    def _apply(
        self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        return builder().add(primitive, operands, params)

    __getitem__ = Operand._index

    def __bool__(self) -> NoReturn:
        raise TypeError("a derivative rule must not branch on a value; use np.where")

    def __repr__(self) -> str:
        return f"<{self.primitive} #{self.serial}: {self.spec}>"


def unwrapped(value: Value) -> Value:
    """The plain array of a constant node, or else `value` itself."""
    return value.params["value"] if type(value) is Node and value.primitive is CONSTANT else value


class Builder:
    """The state of one graph under construction. Equal nodes are made only once."""

    def __init__(self) -> None:
        self.site: Site | None = None
        self.depth = 0
        self.effects: list[Node] = []
        self._known: dict[Any, Node] = {}

    def node(self, value: Value) -> Node:
        if type(value) is Node:
            return value
        array = np.asarray(value)
        data = compact(array)
        contents = (data.shape, data.tobytes()) if data.size <= _SMALL_CONSTANT else id(value)
        key = array.shape, array.dtype, contents
        if (node := self._known.get(key)) is None:
            params = {"value": value if array.ndim else array[()]}
            node = self._known[key] = Node(CONSTANT, (), params, spec_of(array))
        return node

    def add(self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        """The result of a primitive: a node, or a tuple of them."""
        nodes = tuple([x if type(x) is Node else self.node(x) for x in operands])
        key = (primitive, *params.values(), *map(id, nodes))
        if (node := self._known.get(key)) is None:
            spec = primitive.infer(*[operand.spec for operand in nodes], **params)
            depth = max([operand.depth for operand in nodes])
            node = self._known[key] = Node(primitive, nodes, params, spec, self.site, depth)
            if may_fail(node):
                self.effects.append(node)
        if type(node.spec) is list:
            return tuple(self.add(pick, (node,), {"index": i}) for i in range(len(node.spec)))
        return node


def may_fail(node: Node) -> bool:
    """Whether a node must run even if nothing uses its result."""
    return bool(node.primitive.raises or [graph for graph, _ in node.subgraphs if graph.effects])


_builder: ContextVar[Builder | None] = ContextVar("builder", default=None)


def builder() -> Builder:
    current = _builder.get()
    assert current is not None, "nodes can be combined only while a graph is being built"
    return current


def is_building() -> bool:
    return _builder.get() is not None


@contextmanager
def building(current: Builder | None) -> Iterator[None]:
    token = _builder.set(current)
    try:
        yield
    finally:
        _builder.reset(token)


def placeholder(spec: Spec, depth: int = 0) -> Node:
    return Node(INPUT, (), {}, spec, None, depth)


def ancestors(roots: Iterable[Node], stop: Callable[[Node], bool]) -> list[Node]:
    """`roots` and what they are computed from, in order, going no further back than `stop`."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if not stop(node):
            for operand in node.operands:
                if operand not in seen:
                    seen.add(operand)
                    pending.append(operand)
    return sorted(seen, key=lambda node: node.serial)


# Computes a node's result from its operands' results.
Visitor = Callable[[Node, list[Value]], Value]


def reapply(node: Node, operands: list[Value]) -> Value:
    return node.primitive(*operands, **node.params)


class HigherOrder(Primitive):
    """A primitive that runs graphs, which its parameters hold.

    Attributes:
        run: `(operands, visit, **params)` computes the result, passing their nodes to `visit`.
        subgraphs: `(**params)` gives each graph, with how many times it runs.
    """

    def __init__(self, name: str, run: Rule, infer: Rule, subgraphs: Rule) -> None:
        super().__init__(name, self.__call__, infer, builtin=False)
        self.run = run
        self.subgraphs = subgraphs

    def __call__(self, *operands: Value, **params: Any) -> Value:
        # Running a graph again gives it nodes of its own, or unrolls it onto a tape.
        return self.run(operands, reapply, **params)


def throughout(visit: Visitor) -> Visitor:
    """A visitor that goes inside subgraphs, and passes every other node to `visit`."""

    def descend(node: Node, operands: list[Value]) -> Value:
        if isinstance(node.primitive, HigherOrder):
            return node.primitive.run(operands, descend, **node.params)
        return visit(node, operands)

    return descend


def evaluation(
    outs: Sequence[Array],
    node: Node,
    operands: Sequence[Array],
    borrow: Borrow = lambda spec: np.empty(*spec),
) -> Call:
    """A call that evaluates a node on an executor's arrays: in place, if it has a binder."""
    bind = BINDERS.get(node.primitive)
    in_place = bind(borrow, *outs, *operands, **node.params) if bind else None
    return in_place or partial(through_copies, outs, node, operands, node.primitive.evaluate)


def through_copies(
    outs: Sequence[Array], node: Node, operands: Sequence[Array], evaluate: Rule
) -> None:
    found = evaluate(*(x if x.ndim else x[()] for x in operands), **node.params)
    for out, result in zip(outs, found if node.has_several_results else (found,), strict=True):
        out[...] = result


class Graph:
    """Outputs as a function of inputs, along with the effects (guards) that must also run.

    An input may be any node: the graph ends there, whatever that node was computed from.
    """

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], effects: Sequence[Node] = ()
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.effects = tuple(effects)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node but the inputs, constants included, in an order of evaluation."""
        inputs = set(self.inputs)
        found = ancestors((*self.outputs, *self.effects), inputs.__contains__)
        return [node for node in found if node not in inputs]

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in (*self.inputs, *self.nodes)}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        return users

    @property
    def input_specs(self) -> list[Spec]:
        return [node.spec for node in self.inputs]

    def evaluate(self, inputs: Sequence[Value], visit: Visitor = reapply) -> dict[Node, Value]:
        """The value of every node. The inputs may be plain, tracked or nodes themselves."""
        values = dict(zip(self.inputs, map(unwrapped, inputs), strict=True))
        current = _builder.get() or Builder()
        outer_site = current.site
        for node in self.nodes:
            if node.primitive is CONSTANT:
                values[node] = node.params["value"]
            elif node.primitive is pick:
                values[node] = values[node.operands[0]][node.params["index"]]
            else:
                current.site = node.site or outer_site
                values[node] = visit(node, [values[operand] for operand in node.operands])
        current.site = outer_site
        return values

    def __call__(self, *inputs: Value, visit: Visitor = reapply) -> list[Value]:
        values = self.evaluate(inputs, visit)
        return [values[output] for output in self.outputs]

    def rebuilt(self, visit: Visitor) -> "Graph":
        """The graph of what `visit` makes of each node."""
        return trace(lambda *inputs: self(*inputs, visit=visit), self.input_specs)


def trace(function: Callable[..., Sequence[Value]], specs: Sequence[Spec]) -> Graph:
    """The graph of what `function` does to inputs with these Specs."""
    # Constants are folded as they meet, on paths that no input need ever take.
    with building(current := Builder()), np.errstate(all="ignore"):
        inputs = [placeholder(spec) for spec in specs]
        outputs = [current.node(output) for output in function(*inputs)]
    return Graph(inputs, outputs, current.effects)
