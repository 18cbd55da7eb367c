"""A derivative as one file of C99."""

import re
import sys
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph
from reversediff.native.ir.expressions import Buffer
from reversediff.native.schedule.arena import plan_arena
from reversediff.portable.statements import statements_of
from reversediff.portable.text.comments import block_comment, paragraph
from reversediff.portable.text.dialects import C
from reversediff.portable.text.helpers import Helpers
from reversediff.portable.text.memory import BOX, Memory
from reversediff.portable.text.printer import Printer
from reversediff.portable.text.spelling import literal
from reversediff.primitives.core import Array, Spec
from reversediff.primitives.guards import vouched
from reversediff.printing.listing import brief
from reversediff.sites import Site

_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto
    if inline int long register restrict return short signed sizeof static struct switch typedef
    union unsigned void volatile while alignas alignof asm bool constexpr false nullptr true typeof
    main abs labs exit free malloc memcmp memcpy memmove memset offsetof"""
_MATHS = """a?(cos|sin|tan)h? atan2 cbrt ceil copysign erfc? exp(2|10|m1)? fabs fdim floor fma fmax
    fmin fmod fpclassify frexp hypot ilogb ldexp [lt]?gamma log(2|10|1p|b)? l?l?r(int|ound) modf nan
    nearbyint next(after|toward) pow remainder remquo scalbl?n signbit sqrt trunc [jy][01n]
    is(finite|inf|nan|normal|unordered|(less|greater)(equal|greater)?)"""
_RESERVED = re.compile(
    f"{'|'.join(_KEYWORDS.split())}|({'|'.join(_MATHS.split())})[fl]?|.*_t|"
    r"NULL|NAN|INFINITY|math_errhandling|"
    r"(HUGE|FP|M|MATH|U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_\w+"
)

_WIDEST = 88

_SINGULAR = "x is a singular point, where only a limit gives the derivative"


class Parameter(NamedTuple):
    name: str
    spec: Spec
    meaning: str


class Interface(NamedTuple):
    """What the file offers.

    Attributes:
        summary: What the function computes.
        outputs: The value and the derivative.
        pattern: The `indptr` and the `indices` of a sparse derivative.
    """

    name: str
    summary: str
    inputs: Sequence[Parameter]
    outputs: Sequence[Parameter]
    pattern: tuple[Array, Array] | None

    @property
    def names(self) -> list[str]:
        return [x.name for x in (*self.inputs, *self.outputs)]

    def signature(self, name: str, qualifier: str = "") -> str:
        kinds = [f"const {C.type_of(x.spec.dtype, in_memory=True)}" for x in self.inputs]
        pairs = zip([*kinds, "double", "double", "double"], [*self.names, "work"], strict=True)
        listed = [f"{kind} *{qualifier}{x}" for kind, x in pairs]
        if len(whole := f"int {name}({', '.join(listed)})") <= _WIDEST:
            return whole
        return f"int {name}(" + ",".join(f"\n        {x}" for x in listed) + ")"


def require_identifier(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"expected name to be a string, got a {type(name).__name__}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or _RESERVED.fullmatch(name):
        raise ValueError(f"expected a name that C allows and does not use itself, got {name!r}")


def c_file(interface: Interface, attempts: Sequence[Graph]) -> str:
    """The attempts are `without_libraries`. One that fails at no line passes on to the next."""
    return _File(interface, attempts).text()


class _File:
    def __init__(self, interface: Interface, attempts: Sequence[Graph]) -> None:
        self._interface, self._helpers = interface, Helpers(C)
        self._tables: dict[tuple[str, bytes], tuple[str, Array]] = {}
        self._work_size = 1
        nodes = (node for graph in attempts for node, _ in all_nodes(graph))
        sites = [n.site for n in nodes if n.site and (n.primitive.raises or n.primitive is vouched)]
        # The greatest status is reported, and a later failure may only follow from an earlier one.
        self._lines = [_SINGULAR, *reversed(dict.fromkeys(map(brief, sites)))]
        numbers = {line: number for number, line in enumerate(self._lines, 1)}
        self._statuses: dict[Site | None, int] = {site: numbers[brief(site)] for site in sites}
        names = [f"{interface.name}_{kind}" for kind in ("quickly", "carefully")][-len(attempts) :]
        self._functions = {x: self._function(x, y) for x, y in zip(names, attempts, strict=True)}

    def text(self) -> str:
        name, tables = self._interface.name, dict(self._tables.values())
        if name in self._helpers.definitions or name in tables:
            raise ValueError(f"the name {name!r} is needed inside the file; choose another")
        parts = [
            self._heading(),
            C.preamble,
            *self._helpers.definitions.values(),
            *(_table("static const", *item) for item in tables.items()),
            *self._functions.values(),
        ]
        for part, numbers in zip(
            ("indptr", "indices"), self._interface.pattern or (), strict=False
        ):
            parts.append(_table("const", f"{name}_{part}", numbers.astype(np.int32)))
        parts.append(f"size_t {name}_work_size(void) {{\n    return {self._work_size};\n}}")
        return "\n\n".join([*parts, self._entry()]) + "\n"

    def _function(self, name: str, graph: Graph) -> str:
        statements, failed, _ = statements_of(graph, self._statuses)
        arena, speller = plan_arena(statements, item_size=BOX), self._helpers.speller
        self._work_size = max(self._work_size, arena.size // BOX)
        names: dict[Buffer, str] = {}

        def outside(buffer: Buffer) -> str:
            if buffer.slot is not None:
                return self._interface.names[buffer.slot]
            if buffer not in names:
                key, new = (buffer.dtype.str, buffer.contents.tobytes()), len(self._tables) + 1
                names[buffer] = self._tables.setdefault(key, (f"table{new}", buffer.contents))[0]
            return names[buffer]

        memory = Memory(C, speller, statements, arena.offsets, outside, len(graph.inputs))
        memory.name(failed, "status")
        printer = Printer(memory, speller)
        printer.block(statements)
        printer.emit(f"return {memory.read(failed, '0').code};")
        head = f"static {self._interface.signature(name, 'restrict ')} {{"
        return "\n".join([head, *printer.lines, "}"])

    def _entry(self) -> str:
        interface, (first, *others) = self._interface, self._functions
        arguments = ", ".join([*interface.names, "work"])
        lines = [f"int status = {first}({arguments});"]
        for other in others:
            lines += [
                "/* Only where a zero meets an infinity is more care needed. */",
                f"if (status == 1) status = {other}({arguments});",
            ]
        lines.append("if (status) {")
        for x in interface.outputs:
            lines.append(f"    for (int64_t i = 0; i < {x.spec.size}; i++) {x.name}[i] = NAN;")
        lines.append("}")
        body = textwrap.indent("\n".join([*lines, "return status;"]), "    ")
        return f"{interface.signature(interface.name)} {{\n{body}\n}}"

    def _heading(self) -> str:
        interface, name = self._interface, self._interface.name
        version = sys.modules["reversediff"].__version__
        rows = [
            *((x.name, "in", f"{list(x.spec.shape) or [1]}", x.meaning) for x in interface.inputs),
            *(
                (x.name, "out", f"{list(x.spec.shape) or [1]}", x.meaning)
                for x in interface.outputs
            ),
            ("work", "", f"[{self._work_size}]", f"scratch, of {name}_work_size() doubles"),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sparse = (
            f"Row i has its entries from {name}_indptr[i] up to {name}_indptr[i + 1], in the "
            f"columns that {name}_indices gives. Both hold int32_t, and count from 0."
        )
        return block_comment(
            [
                *paragraph(f"{interface.summary}. Written by reversediff {version}."),
                *f"{interface.signature(name)};".splitlines(),
                f"size_t {name}_work_size(void);",
                "",
                *("    " + "  ".join(map(str.ljust, row, widths)) for row in rows),
                "",
                *(paragraph(sparse) if interface.pattern else ()),
                *paragraph(
                    "Arrays are in row-major order, and no output may overlap another argument. "
                    "Threads may call it at once, each with its own work. All other data that the "
                    "Python function read is built in."
                ),
                *paragraph(
                    "The result is 0, or else a status, with NaN in both outputs. A status from 2 "
                    "up names a line that went another way than was recorded, was at a tie, or met "
                    "an index out of range, a matrix that is all but singular, or an argument "
                    "that this file's form of a function does not cover."
                ),
                *(f"{number:>5}  {line}" for number, line in enumerate(self._lines, 1)),
            ]
        )


def _table(qualifiers: str, name: str, contents: Array) -> str:
    numbers = [literal(x).code for x in contents.ravel()] or ["0"]
    width = max(96 // (max(map(len, numbers)) + 2), 1)
    rows = (", ".join(numbers[k : k + width]) for k in range(0, len(numbers), width))
    kind, listed = C.type_of(contents.dtype, in_memory=True), ",\n    ".join(rows)
    return f"{qualifiers} {kind} {name}[{len(numbers)}] = {{\n    {listed}\n}};"
