"""The text of a device's kernels, and where they expect their arrays.

Each takes four blocks of memory, so that no limit on arguments binds:

    shared     the constants, and the inputs that all points share
    given      each other input, with a row for each of `count` points
    results    each output likewise, and last the status
    work       scratch memory
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from reversediff.graph.nodes import Graph
from reversediff.native.ir.expressions import Buffer
from reversediff.native.ir.indices import Index, iterations
from reversediff.native.ir.statements import Kernel, Repeat, Statement, Store, accesses
from reversediff.native.schedule.arena import plan_arena
from reversediff.portable.devices.launches import Launch, as_statements, launches, steps_of
from reversediff.portable.statements import statements_of
from reversediff.portable.text.dialects import Dialect
from reversediff.portable.text.helpers import Helpers
from reversediff.portable.text.memory import BOX, Memory
from reversediff.portable.text.printer import Printer
from reversediff.primitives.core import INDEX, Array, Spec


class Code:
    """What the two kinds of program have in common.

    Attributes:
        specs: Of the inputs, the outputs and the status, by slot.
        places: For each slot, its block and its offset. With rows, that is to be times `count`.
        constants: Each with its offset in `shared`.
        sizes: The bytes of each block: in all, for each point, or for each work item.
    """

    def __init__(self, graph: Graph, dialect: Dialect, batched: Collection[int] = ()) -> None:
        self._dialect, self._helpers, self.inputs = dialect, Helpers(dialect), len(graph.inputs)
        self._statements, failed, self._pool = statements_of(graph)
        self.specs = [*graph.input_specs, *(x.spec for x in graph.outputs), Spec((), failed.dtype)]
        status = Buffer(1, failed.dtype, slot=len(self.specs) - 1)
        # A new version, since no value that was loaded earlier will do.
        flag = self._pool.load(failed, Index(), failed.version + 1)
        self._statements.append(Kernel((), [Store(status, Index(), flag)]))
        self.sizes = Counter[str]()
        self.places = [
            self._reserve(
                "results" if k >= self.inputs else "given" if k in batched else "shared", x
            )
            for k, x in enumerate(self.specs)
        ]
        self.constants: list[tuple[int, Array]] = []
        self._tables: dict[Buffer, int] = {}
        self._offsets: dict[Buffer, int] = {}
        self._kernels: list[str] = []

    def text(self) -> str:
        parts = self._dialect.preamble, *self._helpers.definitions.values(), *self._kernels
        return "\n\n".join(parts) + "\n"

    def _reserve(self, block: str, spec: Spec) -> tuple[str, int]:
        offset = self.sizes[block]
        self.sizes[block] += -(-spec.size * spec.dtype.itemsize // BOX) * BOX
        return block, offset

    def _plan(self, statements: Sequence[Statement], off_stack: Collection[Buffer] = ()) -> None:
        self.sizes["work"], self._offsets = plan_arena(statements, off_stack, BOX)

    def _pointer(self, buffer: Buffer) -> tuple[str, str]:
        """The name of an argument or a constant, and its declaration."""
        if buffer.slot is not None:
            name, (block, offset) = f"p{buffer.slot}", self.places[buffer.slot]
        else:
            if buffer not in self._tables:
                spec = Spec((buffer.size,), buffer.dtype)
                self._tables[buffer] = self._reserve("shared", spec)[1]
                self.constants.append((self._tables[buffer], buffer.contents))
            name, block, offset = f"table{self._tables[buffer]}", "shared", self._tables[buffer]
        kind = self._dialect.type_of(buffer.dtype, in_memory=True)
        kind = f"{self._dialect.memory}{'const ' * (block != 'results')}{kind} *"
        start = f"{offset})" if block == "shared" else f"{offset} * count) + {buffer.size} * row"
        return name, f"{kind}const {name} = ({kind})({block} + {start};"

    def _body(
        self, statements: Sequence[Statement], write: Callable[[Printer], None], lanes: int = 1
    ) -> list[str]:
        pointers: dict[str, str] = {}

        def outside(buffer: Buffer) -> str:
            name, pointers[name] = self._pointer(buffer)
            return name

        speller = self._helpers.speller
        memory = Memory(
            self._dialect, speller, statements, self._offsets, outside, self.inputs, lanes
        )
        write(printer := Printer(memory, speller))
        return [*(f"    {line}" for line in pointers.values()), *printer.lines]

    def _function(self, head: str, numbers: Sequence[str], lines: Sequence[str]) -> None:
        dialect = self._dialect
        kinds = {"shared": "const char", "given": "const char", "results": "char", "work": "double"}
        blocks = [f"{dialect.memory}{kind} *{dialect.restrict} {x}" for x, kind in kinds.items()]
        listed = ",\n        ".join([*blocks, *(f"{self._integer} {x}" for x in numbers)])
        self._kernels.append("\n".join([f"{head}(\n        {listed}) {{", *lines, "}"]))

    def _callee(self, name: str, numbers: Sequence[str], lines: Sequence[str]) -> None:
        has_loops = any(line.lstrip().startswith("for ") for line in lines)
        opening = (has_loops and self._dialect.looping) or self._dialect.helper
        self._function(f"{opening} void {name}", numbers, lines)

    @property
    def _integer(self) -> str:
        return self._dialect.type_of(INDEX)


class RowsCode(Code):
    """The kernel `rows`, in which each work item runs the whole program for `each` points."""

    def __init__(self, graph: Graph, dialect: Dialect, batched: Collection[int]) -> None:
        super().__init__(graph, dialect, batched)
        self._plan(self._statements)

    def write(self, lanes: int) -> None:
        """So many work items at a time interleave their scratch memory, and their points."""
        dialect, statements, integer = self._dialect, self._statements, self._integer
        body = self._body(statements, lambda printer: printer.block(statements), lanes)
        self._callee("point", ["count", "row"], body)
        stride = self.sizes["work"] // BOX * lanes
        lines = [
            f"const {integer} item = {dialect.work_item};",
            f"const {integer} group = item / {lanes}, lane = item % {lanes};",
            f"{dialect.memory}double *own = work + group * {stride} + lane;",
            f"for ({integer} k = 0; k < each; k++) {{",
            f"    const {integer} row = (group * each + k) * {lanes} + lane;",
            "    if (row < count) point(shared, given, results, own, count, row);",
            "}",
        ]
        self._function(
            f"{dialect.kernel} void rows", ["count", "each"], [f"    {x}" for x in lines]
        )


class PointCode(Code):
    """A kernel for each launch, which takes the counters of the host's loops too.

    Attributes:
        names: Of those kernels.
    """

    def __init__(self, graph: Graph, dialect: Dialect) -> None:
        super().__init__(graph, dialect)
        self.steps = steps_of(self._statements, self._pool)
        listed = list(launches(self.steps))
        uses = Counter[Buffer]()
        for launch, _ in listed:
            buffers = {use.buffer for statement in launch.body for use in accesses(statement)}
            uses.update(dict.fromkeys(buffers, 2 if launch.axes else 1))
        self._plan(as_statements(self.steps), [buffer for buffer, n in uses.items() if n > 1])
        self.names = {launch: f"launch{number}" for number, (launch, _) in enumerate(listed)}
        for launch, loops in listed:
            self._write(launch, loops)

    def _write(self, launch: Launch, loops: Sequence[Repeat]) -> None:
        counters = [f"step{depth}" for depth in range(len(loops))]

        def write(printer: Printer, depth: int = 0) -> None:
            if depth < len(loops):
                printer.fix(loops[depth].counter, counters[depth])
                with printer.stepping(loops[depth]):
                    write(printer, depth + 1)
            elif not launch.axes:
                printer.block(launch.body)
            else:
                (kernel,) = launch.body
                assert isinstance(kernel, Kernel)
                for k, axis in enumerate(launch.axes):
                    within = f" % {axis.extent}" * bool(k)
                    printer.fix(axis, f"item / {iterations(launch.axes[k + 1 :])}{within}")
                printer.kernel(kernel, [axis for axis in kernel.axes if axis not in launch.axes])

        dialect, name, numbers = self._dialect, self.names[launch], ["count", "row", "item"]
        self._callee(f"in_{name}", [*numbers, *counters], self._body(launch.body, write))
        arguments = ", ".join(["shared, given, results, work, 1, 0, item", *counters])
        lines = [
            f"    const {self._integer} item = {dialect.work_item};",
            f"    if (item < {iterations(launch.axes)}) in_{name}({arguments});",
        ]
        self._function(f"{dialect.kernel} void {name}", counters, lines)
