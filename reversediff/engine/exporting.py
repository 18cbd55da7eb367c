"""A path's derivative, with the arguments that a C function has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.engine.frozen import require_current, with_constants
from reversediff.engine.path import Path, Product
from reversediff.engine.programs import Program, with_checksum_guarded
from reversediff.engine.sparse_blocks import sparse_blocks
from reversediff.engine.ties.guards import order_of
from reversediff.errors import ReverseDiffError
from reversediff.graph.nodes import Graph, Node, trace, unwrapped
from reversediff.loading import load_whole
from reversediff.portable.c_file import Interface, Parameter, c_file, require_identifier
from reversediff.portable.substitutes.table import without_libraries
from reversediff.primitives.core import FLOAT, INDEX, Array, Spec, Value, is_float
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import gather
from reversediff.printing.listing import numbered
from reversediff.tracked.base import peek


def as_c(path: Path, product: Product, name: str, function: str) -> str:
    """`function` is the name of the user's."""
    require_identifier(name)
    if path.writes is not None:
        raise ReverseDiffError("The function writes to an array in args, which C would not do.")
    if path.assumptions.arguments or not path.has_plain_args:
        raise ReverseDiffError(
            "C cannot be given the objects in args, such as tables or complex arrays.\n"
            "Pass plain arrays of real numbers, or close over the objects."
        )
    data = [np.array(x) for x in (*map(peek, path.params), *require_current(path))]
    program = with_constants(path, data).program(product)
    matrix = _Matrix(program, path.count, is_hessian=order_of(product) == 2)
    specs = [Spec(x.shape, FLOAT if is_float(x) else x.dtype) for x in program.graph.inputs]

    def exported(attempt: Graph) -> Graph:
        graph = with_checksum_guarded(without_libraries(attempt, 1), len(program.output_specs))

        def outputs(*inputs: Value) -> list[Value]:
            found = graph(*map(as_dtype, inputs, (x.dtype for x in graph.inputs)))
            return [as_dtype(found[0], FLOAT), matrix.entries(found)]

        return trace(outputs, specs)

    attempts = list(map(exported, program.attempts()))
    value, derivative = (node.spec for node in attempts[0].outputs)
    names = [*numbered("x", path.count), *numbered("arg", len(specs) - path.count)]
    outputs = Parameter("value", value, ""), Parameter("derivative", derivative, matrix.meaning)
    summary = f"The value and the {matrix.kind} of {function}"
    inputs = list(map(Parameter, names, specs, path.labels))
    return c_file(Interface(name, summary, inputs, outputs, matrix.pattern), attempts)


class _Matrix:
    """The blocks of a derivative as one matrix, in which the inputs are laid end to end."""

    def __init__(self, program: Program, count: int, *, is_hessian: bool) -> None:
        graph = program.graph
        value, *blocks = graph.outputs
        self._first = 1 + count * is_hessian
        widths = [node.size for node in graph.inputs[:count]]
        widths = [sum(widths)] if is_hessian else widths
        self._height = sum(widths) if is_hessian else value.size
        self._widths = widths
        self.kind = "Hessian" if is_hessian else "Jacobian" if value.shape else "gradient"
        self.meaning = "with the inputs laid end to end" * (count > 1)
        self.pattern: tuple[Array, Array] | None = None
        self._order: Array | None = None
        if program.is_sparse:
            whole = _numbered_entries(blocks[self._first - 1 :], widths)
            self.pattern, self._order = (whole.indptr, whole.indices), whole.data.astype(INDEX)
            self.meaning = f"the entries of a {self._height} by {sum(widths)} matrix, row by row"

    def entries(self, outputs: Sequence[Value]) -> Value:
        blocks = outputs[self._first :]
        if self._order is not None:
            joined = np.concatenate([as_dtype(data, FLOAT) for data in blocks[::3]])
            return gather(joined, self._order) if len(blocks) > 3 else joined
        if len(blocks) == 1:
            return as_dtype(blocks[0], FLOAT)
        rows = () if self.kind == "gradient" else (self._height,)
        pairs = zip(blocks, self._widths, strict=True)
        return np.concatenate([as_dtype(x, FLOAT).reshape(*rows, n) for x, n in pairs], -1)


def _numbered_entries(outputs: Sequence[Node], widths: Sequence[int]) -> Any:
    """Sparse blocks side by side, with each entry's place in their data for its value."""
    parts, start = list(map(unwrapped, outputs)), 0
    for k in range(0, len(parts), 3):
        parts[k] = np.arange(start, start := start + parts[k].size, dtype=float)
    return load_whole("scipy.sparse").hstack(sparse_blocks(parts, widths), format="csr")
