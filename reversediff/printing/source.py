"""Writing a graph as a Python function that calls NumPy."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reversediff.graph.loops import LOOP, Loop
from reversediff.graph.nodes import Graph, Node
from reversediff.primitives.core import Update, Value, pick
from reversediff.primitives.movement import (
    add_window,
    gather,
    pack,
    scatter_add,
    window,
    write_window,
)
from reversediff.printing import spelling
from reversediff.printing.listing import brief
from reversediff.printing.subscripts import flattened
from reversediff.sites import Site

# A value with one use is written where it is used, if it is no longer than this.
_LONGEST_INLINED = 48


class _Text(NamedTuple):
    """An expression. A `loose` one needs parentheses to be an operand."""

    code: str
    loose: bool = False

    @property
    def tight(self) -> str:
        return f"({self.code})" if self.loose else self.code


class _Writer:
    """The lines of one function, and the globals that they use.

    Args:
        standalone: Define those globals as source. Otherwise they are bound in `namespace`.
    """

    def __init__(self, *, standalone: bool) -> None:
        self.standalone = standalone
        self.lines: list[str] = []
        self.definitions: list[str] = []
        self.namespace: dict[str, Any] = {"np": np}
        self._numbers = itertools.count(1)
        self._constants: dict[Node, str] = {}
        self._depth = 1
        self._site: Site | None = None
        self._commented = ""

    def emit(self, line: str) -> None:
        indent, site = "    " * self._depth, self._site
        if self.standalone and site and (comment := brief(site)) != self._commented:
            self._commented = comment
            self.lines.append(f"{indent}# {comment}")
        self.lines.append(indent + line)

    def assign(self, code: str) -> _Text:
        name = f"v{next(self._numbers)}"
        self.emit(f"{name} = {code}")
        return _Text(name)

    def write(
        self, graph: Graph, inputs: Sequence[_Text], writable: Sequence[Node] = ()
    ) -> list[_Text]:
        """Emit a graph's statements, and return the expressions for its outputs."""
        texts: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
        outputs = set(graph.outputs)
        overwritten = _overwritten(graph, writable)
        for node in graph.nodes:
            operands = [texts[operand] for operand in node.operands]
            self._site = node.site or self._site
            if node.is_constant:
                texts[node] = self._constant(node)
            elif node.primitive is pick:
                texts[node] = operands[0][node.params["index"]]
            elif node.primitive is LOOP:
                texts[node] = self._loop(node, operands)
            elif isinstance(node.primitive, Update):
                texts[node] = self._update(node, operands, node.operands[0] in overwritten)
            elif node.has_several_results:
                texts[node] = [_Text(f"v{next(self._numbers)}") for _ in node.spec]
                self.emit(f"{_listed(texts[node])} = {self._expression(node, operands).code}")
            else:
                text, users = self._expression(node, operands), graph.users[node]
                if not users and node not in outputs:
                    self.emit(text.code)
                elif not overwritten.isdisjoint(node.operands):
                    is_view = node.primitive is window and node.shape
                    texts[node] = self.assign(f"{text.code}.copy()" if is_view else text.code)
                elif node not in outputs and _can_wait(node, users, text):
                    texts[node] = text
                else:
                    texts[node] = self.assign(text.code)
        return [texts[output] for output in graph.outputs]

    def _constant(self, node: Node) -> _Text:
        value = node.params["value"]
        if self.standalone and not node.shape:
            return _Text(spelling.spell_constant(value))
        if node not in self._constants:
            name = self._constants[node] = f"c{len(self._constants) + 1}"
            self.namespace[name] = value
            if self.standalone:
                self.definitions.append(f"{name} = {spelling.spell_constant(value)}")
        return _Text(self._constants[node])

    def _expression(self, node: Node, operands: list[_Text]) -> _Text:
        primitive = node.primitive
        if primitive is window:
            base, offset = node.operands[0], _offset(node, operands)
            if self.standalone or (isinstance(offset, int) and node.size):
                text = spelling.spell_window(operands[0].tight, base.shape, offset, **node.params)
                if self.standalone or "positions(" not in text:
                    return _Text(text)
        if self.standalone and isinstance(primitive.evaluate, np.ufunc):
            operands = [_bare(x, node) or t for x, t in zip(node.operands, operands, strict=True)]
        # On scalars `**` is the C library's, which the function may not have used.
        is_libm = node.site is None or node.site.uses_libm
        if primitive.evaluate is np.power and not node.shape and not is_libm:
            return _Text(f"np.power({operands[0].code}, {operands[1].code})")
        if symbol := spelling.OPERATORS.get(primitive):
            return _Text(f"{operands[0].tight} {symbol} {operands[1].tight}", loose=True)
        if primitive.evaluate is np.negative:
            return _Text(f"-{operands[0].tight}", loose=True)
        if primitive is pack:
            return _Text(spelling.spell_pack(node, [text.code for text in operands]))
        if self.standalone and (call := spelling.spell_call(node, [t.code for t in operands])):
            return _Text(call, loose=call == operands[0].code and operands[0].loose)
        return _Text(f"{self._evaluator(node)}({', '.join(text.code for text in operands)})")

    def _evaluator(self, node: Node) -> str:
        name = re.sub(r"\W", "_", f"{node.primitive.name}_{next(self._numbers)}")
        evaluate = node.primitive.evaluate
        self.namespace[name] = partial(evaluate, **node.params) if node.params else evaluate
        if self.standalone:
            spelling.live[node.serial] = node
            self.definitions.append(f"{name} = evaluator({node.serial})")
        return name

    def _update(self, node: Node, operands: list[_Text], in_place: bool) -> _Text:
        base, where, values = operands
        if not in_place:
            base = self.assign(f'np.array({base.code}, order="C")')
        if node.primitive in (write_window, add_window):
            shape, offset = node.operands[2].shape, _offset(node, operands)
            part = spelling.spell_window(base.code, node.shape, offset, shape, **node.params)
            target = part if part.endswith("]") else f"{part}[...]"
            self.emit(f"{target} {'+=' if node.primitive is add_window else '='} {values.code}")
        elif node.primitive is scatter_add:
            self.emit(f"np.add.at({flattened(base.code, node.shape)}, {where.code}, {values.code})")
        else:
            self.emit(f"{base.code}.put({where.code}, {values.code})")
        return base

    def _loop(self, node: Node, operands: list[_Text]) -> list[_Text]:
        loop: Loop = node.params["loop"]
        body = loop.body
        first, sequences, captured = loop.split_inputs(operands)
        # A carried array may be updated in place if each iteration hands on one of its own.
        writable = [
            old
            for old, new in zip(body.inputs, body.outputs[: loop.carried], strict=False)
            if isinstance(new.primitive, Update)
            and new not in set(body.inputs)
            and sum(new is output for output in body.outputs) == 1
            and not body.users[new]
        ]
        state = [
            self.assign(f'np.array({text.code}, order="C")' if old in set(writable) else text.code)
            for old, text in zip(body.inputs, first, strict=False)
        ]
        stacks = [
            self.assign(f"np.empty({spec.shape}, {spelling.spell_dtype(spec.dtype)})")
            for spec in node.spec[loop.carried :]
        ]
        counter = "t" if self._depth == 1 else f"t{self._depth}"
        order = f"reversed(range({loop.length}))" if loop.reverse else f"range({loop.length})"
        self.emit(f"for {counter} in {order}:")
        self._depth += 1
        start = len(self.lines)
        rows = [self.assign(f"{sequence.tight}[{counter}]") for sequence in sequences]
        carried, results = loop.split_outputs(self.write(body, state + rows + captured, writable))
        for stack, result in zip(stacks, results, strict=True):
            self.emit(f"{stack.code}[{counter}] = {result.code}")
        if moves := [(old, new) for old, new in zip(state, carried, strict=True) if old != new]:
            self.emit(" = ".join(", ".join(t.code for t in side) for side in zip(*moves)))  # noqa: B905
        if len(self.lines) == start:
            self.emit("pass")
        self._depth -= 1
        return [*state, *stacks]


def _listed(texts: Sequence[_Text]) -> str:
    return ", ".join(text.code for text in texts) if len(texts) > 1 else f"({texts[0].code},)"


def _offset(node: Node, operands: Sequence[_Text]) -> int | str:
    offset = node.operands[1]
    return int(offset.params["value"]) if offset.is_constant else operands[1].tight


def _bare(operand: Node, user: Node) -> _Text | None:
    """A constant as a plain literal, if another operand gives it the same dtype anyway."""
    others = [x.dtype for x in user.operands if not x.is_constant]
    if not operand.is_constant or operand.shape or operand.dtype not in others:
        return None
    code = spelling.spell_number(operand.params["value"].item())
    return _Text(code, loose=code.startswith("-"))


def _can_wait(node: Node, users: Sequence[Node], text: _Text) -> bool:
    """Whether an expression may be written inside its user's."""
    if len(users) != 1 or len(text.code) > _LONGEST_INLINED or node.primitive.raises:
        return False
    (user,) = users
    is_offset = user.primitive is window and user.operands[1] is node
    return not user.subgraphs and not is_offset


def _overwritten(graph: Graph, writable: Sequence[Node]) -> set[Node]:
    """The arrays that their last user, an update, may change in place."""
    owned = {node for node in graph.nodes if isinstance(node.primitive, Update)}.union(writable)
    found = set()
    for node in owned.difference(graph.outputs):
        if not graph.users[node]:
            continue
        *readers, last = graph.users[node]
        is_updated = isinstance(last.primitive, Update) and last.operands[0] is node
        # Any other reader might return its operand, or a view that we do not copy.
        if is_updated and all(
            x.primitive in (window, gather) or isinstance(x.primitive.evaluate, np.ufunc)
            for x in readers
        ):
            found.add(node)
    return found


def _helpers_called(lines: Sequence[str]) -> list[str]:
    code = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    return [text for name, text in spelling.HELPERS.items() if re.search(rf"\b{name}\(", code)]


def as_source(graph: Graph, name: str, parameters: Sequence[str], summary: str) -> str:
    """A module whose last definition is the graph, as a function called `name`."""
    writer = _Writer(standalone=True)
    for parameter, node in zip(parameters, graph.inputs, strict=True):
        writer.emit(f"{parameter} = np.asarray({parameter}, {spelling.spell_dtype(node.dtype)})")
    outputs = writer.write(graph, [_Text(parameter) for parameter in parameters])
    results = [
        text.code if node.shape else f"{spelling.spell_dtype(node.dtype)}({text.code})"
        for node, text in zip(graph.outputs, outputs, strict=True)
    ]
    imports = ["import numpy as np"]
    if any("scipy.special." in line for line in writer.lines):
        imports.append("import scipy.special")
    if any(" = evaluator(" in line for line in writer.definitions):
        imports.append(f"from {spelling.__name__} import evaluator")
    function = [
        '\n@np.errstate(all="ignore")',
        f"def {name}({', '.join(parameters)}):",
        f'    """{summary}"""',
        *writer.lines,
        f"    return {', '.join(results)}\n",
    ]
    parts = "\n".join(imports), "\n".join(writer.definitions), *_helpers_called(writer.lines)
    return "\n\n".join(part for part in (*parts, "\n".join(function)) if part)


def as_function(graph: Graph) -> Callable[..., tuple[Value, ...]]:
    """The graph as a function of plain arrays, several times quicker than interpreting it."""
    writer = _Writer(standalone=False)
    parameters = [f"x{index}" for index in range(len(graph.inputs))]
    outputs = writer.write(graph, [_Text(parameter) for parameter in parameters])
    results = [
        f"{text.code}, " if node.shape else f"{text.tight}[()], "
        for node, text in zip(graph.outputs, outputs, strict=True)
    ]
    lines = [
        f"def run({', '.join(parameters)}):",
        *writer.lines,
        f"    return ({''.join(results)})",
    ]
    # Frames are told from the user's own by their module's name.
    namespace = {**writer.namespace, "__name__": __name__}
    exec("\n".join([*_helpers_called(writer.lines), *lines]), namespace)
    run: Callable[..., tuple[Value, ...]] = namespace["run"]
    return run
