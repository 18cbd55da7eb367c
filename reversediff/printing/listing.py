"""Showing a graph to a person: as a listing, and as a drawing for Graphviz."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from reversediff.graph.loops import LOOP, Loop
from reversediff.graph.nodes import Graph, Node
from reversediff.primitives.core import Value, pick
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import window
from reversediff.printing.subscripts import spell_view
from reversediff.sites import Site

_MOST_OPERANDS = 8


def brief(site: Site) -> str:
    """A site with its file's name in place of the whole path."""
    return f"{os.path.basename(site.filename)}:{site.lineno}: {site.line}".rstrip(": ")


def numbered(name: str, count: int) -> list[str]:
    """Names for so many parameters of one kind."""
    return [name] if count == 1 else [f"{name}{index}" for index in range(count)]


def _constant(node: Node) -> str:
    return f"<{node.spec}>" if node.shape else f"{node.params['value'].item()!r}"


def _view(node: Node, base: str) -> str | None:
    if node.primitive is not window or not node.operands[1].is_constant:
        return None
    offset: Value = node.operands[1].params["value"]
    return spell_view(base, node.operands[0].shape, Layout(int(offset), **node.params))


def _operation(node: Node, operands: Sequence[str]) -> str:
    if view := _view(node, operands[0]):
        return view
    if len(operands) > _MOST_OPERANDS:
        operands = [*operands[:_MOST_OPERANDS], f"... {len(operands) - _MOST_OPERANDS} more"]
    settings = [
        f"{name}={value}"
        for name, value in node.params.items()
        if isinstance(value, int | float | str | tuple) and name != "shape"
    ]
    return f"{node.primitive.name}({', '.join([*operands, *settings])})"


class _Listing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names = (f"v{number}" for number in itertools.count(1))
        self._heading = ""

    def add(self, graph: Graph, inputs: Sequence[str], indent: str) -> list[str]:
        names: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            operands = [names[operand] for operand in node.operands]
            if node.is_constant:
                names[node] = _constant(node)
            elif node.primitive is pick:
                names[node] = operands[0][node.params["index"]]
            elif node.primitive is LOOP:
                names[node] = self._add_loop(node.params["loop"], operands, indent)
            else:
                names[node] = self._add_node(node, operands, indent, graph)
        return [names[output] for output in graph.outputs]

    def _add_node(self, node: Node, operands: list[str], indent: str, graph: Graph) -> Any:
        if node.site and brief(node.site) != self._heading:
            self._heading = brief(node.site)
            self.lines.append(f"{indent}# {self._heading}")
        if not graph.users[node] and node not in set(graph.outputs):
            self.lines.append(indent + _operation(node, operands))
            return None
        specs = node.spec if node.has_several_results else [node.spec]
        names = [next(self._names) for _ in specs]
        results = ", ".join(f"{name}: {spec}" for name, spec in zip(names, specs, strict=True))
        self.lines.append(f"{indent}{results} = {_operation(node, operands)}")
        return names if node.has_several_results else names[0]

    def _add_loop(self, loop: Loop, operands: list[str], indent: str) -> list[str]:
        first, sequences, captured = loop.split_inputs(operands)
        state, inner = [next(self._names) for _ in first], indent + "    "
        self.lines += [f"{indent}{name} = {x}" for name, x in zip(state, first, strict=True)]
        self.lines.append(f"{indent}repeat {loop}:")
        self._heading = ""
        rows = [f"{sequence}[t]" for sequence in sequences]
        carried, results = loop.split_outputs(self.add(loop.body, state + rows + captured, inner))
        stacks = [next(self._names) for _ in results]
        self.lines += [f"{inner}{name}[t] = {x}" for name, x in zip(stacks, results, strict=True)]
        if state:
            self.lines.append(f"{inner}{', '.join(state)} = {', '.join(carried)}")
        self._heading = ""
        return [*state, *stacks]


def as_listing(graph: Graph, parameters: Sequence[str]) -> list[str]:
    """One line for each operation, under the line of source that it came from."""
    listing = _Listing()
    outputs = listing.add(graph, parameters, "")
    inputs = [f"{name}: {node.spec}" for name, node in zip(parameters, graph.inputs, strict=True)]
    return [*inputs, *listing.lines, f"return {', '.join(outputs)}"]


def _label(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return 'label="' + "\\n".join(escaped) + '"'


class _Drawing:
    def __init__(self) -> None:
        self.vertices: list[str] = []
        # Graphviz would pull both ends of an edge into the cluster that declares it.
        self.edges: list[str] = []
        self._numbers: Iterator[int] = itertools.count(1)

    def vertex(self, shape: str, lines: Sequence[str], sources: Sequence[str] = ()) -> str:
        name = f"n{next(self._numbers)}"
        self.vertices.append(f"{name} [shape={shape}, {_label(*lines)}];")
        self.edges += [f"{source} -> {name};" for source in sources]
        return name

    def add(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        names: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))

        def name_of(node: Node) -> Any:
            return names[node] if node in names else self.vertex("plaintext", [_constant(node)])

        for node in graph.nodes:
            if node.primitive is pick:
                source = names[node.operands[0]]
                names[node] = source[node.params["index"]] if type(source) is list else source
            elif node.primitive is LOOP:
                names[node] = self._add_loop(node.params["loop"], list(map(name_of, node.operands)))
            elif not node.is_constant:
                view = _view(node, "")
                specs = node.spec if node.has_several_results else [node.spec]
                lines = [view or node.primitive.name, ", ".join(map(str, specs))]
                lines += [brief(node.site)] if node.site else []
                sources = list(map(name_of, node.operands[:1] if view else node.operands))
                names[node] = self.vertex("box", lines, sources)
        return list(map(name_of, graph.outputs))

    def _add_loop(self, loop: Loop, operands: list[str]) -> list[str]:
        first, sequences, captured = loop.split_inputs(operands)
        self.vertices.append(
            f"subgraph cluster{next(self._numbers)} {{ {_label(f'repeat {loop}')};"
        )
        state = [self.vertex("ellipse", ["carried"], [source]) for source in first]
        rows = [self.vertex("ellipse", ["row"], [source]) for source in sequences]
        outputs = self.add(loop.body, state + rows + captured)
        self.vertices.append("}")
        for new, old in zip(outputs, state, strict=False):
            self.edges.append(f"{new} -> {old} [style=dashed, constraint=false];")
        return outputs


def as_dot(graph: Graph, parameters: Sequence[str]) -> str:
    """The graph in Graphviz's language. A loop is a cluster, with dashed edges to go round."""
    drawing = _Drawing()
    pairs = zip(parameters, graph.inputs, strict=True)
    inputs = [drawing.vertex("ellipse", [name, str(node.spec)]) for name, node in pairs]
    for output in drawing.add(graph, inputs):
        drawing.vertex("ellipse", ["result"], [output])
    return "\n    ".join(["digraph tape {", *drawing.vertices, *drawing.edges]) + "\n}\n"
