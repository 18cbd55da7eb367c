"""Following a NaN in a result back to the operation that made it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from reversediff.engine.inspection.sweeps import forward_nodes
from reversediff.engine.path import interpret
from reversediff.engine.singular.detection import nudged, without_guards
from reversediff.engine.singular.resolution import plainly, singular_nodes
from reversediff.graph.loops import LOOP, Loop
from reversediff.graph.nodes import Graph, Node, Visitor, building, throughout
from reversediff.primitives.core import Update, Value, interleaved, is_float
from reversediff.primitives.elementwise import Elementwise, where
from reversediff.primitives.movement import gather, pack, window
from reversediff.sites import Site

_NOBODY = np.iinfo(np.int64).max


@dataclass(frozen=True, repr=False)
class NanSource:
    """Where a NaN came from. It prints as a report.

    Attributes:
        site: The place in the source, or None if the NaN was in an input.
        operation: The primitive that made it, or "input" or "constant".
        sweep: "forward" if it is in the function's own values, and otherwise "reverse".
        infinity: If it was made from an infinity, where that came from.
    """

    site: Site | None
    operation: str
    sweep: str
    infinity: "NanSource | None" = None

    filename = property(lambda self: self.site and self.site.filename)
    lineno = property(lambda self: self.site and self.site.lineno)
    line = property(lambda self: self.site and self.site.line)

    def __repr__(self) -> str:
        cause = f"\n{self.infinity._report('the infinity behind it')}" if self.infinity else ""
        return self._report("the NaN") + cause

    def _report(self, what: str) -> str:
        if self.operation == "input":
            return f"An input holds {what}."
        if self.operation == "constant":
            return f"{self.site!r}\nA constant on this line holds {what}."
        whose = "This line" if self.sweep == "forward" else "The derivative of this line"
        return f"{self.site!r}\n{whose} makes {what}, in `{self.operation}`."


class _Blamed(NamedTuple):
    """A value, and for each element that is not finite, the number of the event to blame."""

    value: Value
    blame: Value


class _Search:
    def __init__(self, forward: set[Node], evaluate: Visitor) -> None:
        self.events: list[NanSource] = []
        self._forward, self._evaluate = forward, evaluate

    def new_blame(self, value: Value, source: NanSource) -> Value:
        if not is_float(value) or np.isfinite(value).all():
            return np.broadcast_to(_NOBODY, value.shape)
        self.events.append(source)
        return np.where(np.isfinite(value), _NOBODY, len(self.events) - 1)

    def run(self, graph: Graph, inputs: Sequence[_Blamed]) -> list[_Blamed]:
        def traced(value: Value, site: Site | None, sweep: str) -> _Blamed:
            if type(value) is _Blamed:
                return value
            return _Blamed(value, self.new_blame(value, NanSource(site, "constant", sweep)))

        def visit(node: Node, values: list[Value]) -> Value:
            sweep = "forward" if node in self._forward else "reverse"
            operands = [traced(value, node.site, sweep) for value in values]
            if node.primitive is LOOP:
                return self._loop(node.params["loop"], operands)
            result = self._evaluate(node, [x.value for x in operands])
            if node.has_several_results:
                return [_Blamed(x, self._blame(node, x, operands, sweep)) for x in result]
            return _Blamed(result, self._blame(node, result, operands, sweep))

        return [traced(output, None, "forward") for output in graph(*inputs, visit=visit)]

    def _loop(self, loop: Loop, operands: list[_Blamed]) -> list[_Blamed]:
        state, sequences, captured = loop.split_inputs(operands)
        results: list[list[_Blamed]] = [[]] * loop.length
        for t in loop.order:
            rows = [_Blamed(x.value[t], x.blame[t]) for x in sequences]
            outputs = self.run(loop.body, state + rows + captured)
            state, results[t] = loop.split_outputs(outputs)
        columns = zip(*results, strict=True)
        return state + [_Blamed(*map(np.array, zip(*rows, strict=True))) for rows in columns]

    def _blame(self, node: Node, result: Value, operands: list[_Blamed], sweep: str) -> Value:
        if not is_float(result) or np.isfinite(result).all():
            return np.broadcast_to(_NOBODY, result.shape)
        primitive = node.primitive
        if primitive in (window, gather, pack, where) or _only_moves(node):
            # These move elements as they are, so they can move the blame too.
            blames = [x.blame if is_float(x.value) else x.value for x in operands]
            return primitive.evaluate(*blames, **node.params)

        def earliest(test: np.ufunc) -> Value:
            blames = [np.where(test(x.value), x.blame, _NOBODY) for x in operands]
            if isinstance(primitive, Elementwise):
                return np.min(np.broadcast_arrays(*blames), axis=0)
            return np.array(min(blame.min(initial=_NOBODY) for blame in blames))

        infinities = earliest(np.isinf)
        blame: Value = np.where(np.isnan(result), earliest(np.isnan), infinities)
        blame = np.where(np.isfinite(result), _NOBODY, blame)
        for test in (np.isinf, np.isnan):
            if (is_new := test(result) & (blame == _NOBODY)).any():
                cause = np.where(is_new, infinities, _NOBODY).min()
                infinity = None if cause == _NOBODY else self.events[cause]
                self.events.append(NanSource(node.site, primitive.name, sweep, infinity))
                blame = np.where(is_new, len(self.events) - 1, blame)
        return blame


def _only_moves(node: Node) -> bool:
    return isinstance(node.primitive, Update) and not node.primitive.accumulates


def find_nan(
    graph: Graph, primal_outputs: int, inputs: Sequence[Value], count: int
) -> NanSource | None:
    """The earliest source of a NaN that reaches the outputs. One that is discarded is harmless.

    At a kink, such as that of `sqrt(x * x)`, this includes one that a convention has replaced.
    """
    found = _search(graph, primal_outputs, inputs, throughout(without_guards))
    if found is None and _is_kink(graph, inputs, [k < count for k in range(len(inputs))]):
        return _search(graph, primal_outputs, inputs, plainly)
    return found


def _is_kink(graph: Graph, inputs: Sequence[Value], moving: Sequence[bool]) -> bool:
    """Whether this is a pole whose two sides stay apart as they are approached."""
    if not singular_nodes(graph, inputs)[1]:
        return False
    pairs = list(compress(zip(inputs, nudged(inputs, moving), strict=True), moving))

    def at(share: float) -> Value:
        point = interleaved(moving, [x + share * (near - x) for x, near in pairs], inputs)
        return np.concatenate(interpret(graph, point), axis=None)

    wide, narrow = (np.abs(at(share) - at(-share)).sum() for share in (1, 0.01))
    return bool(narrow > wide / 2)


def _search(
    graph: Graph, primal_outputs: int, inputs: Sequence[Value], evaluate: Visitor
) -> NanSource | None:
    search = _Search(forward_nodes(graph, primal_outputs), evaluate)
    source = NanSource(None, "input", "forward")
    with building(None), np.errstate(all="ignore"):
        traced = [_Blamed(x, search.new_blame(x, source)) for x in inputs]
        outputs = search.run(graph, traced)
    blames = (np.where(np.isnan(x.value), x.blame, _NOBODY) for x in outputs)
    first = min(blame.min(initial=_NOBODY) for blame in blames)
    return None if first == _NOBODY else search.events[first]
