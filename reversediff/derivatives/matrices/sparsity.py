"""Which entries of a Jacobian can be non-zero, found by running a graph on sets of inputs.

The pattern is structural, so it holds at every input that takes the graph's path. Only what is
fixed in the graph narrows it: constant indices, constant masks and constant zero factors.

    x                                    {0}     {1}     {2}     {3}
    p = x[1:] * x[:-1]                   {0, 1}  {1, 2}  {2, 3}
    where([True, False, True], p, x[0])  {0, 1}  {0}     {2, 3}

The last line is the pattern, a row for each element. With a mask that depended on `x`, each
element would have the union of both arms.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from reversediff.derivatives.matrices.index_sets import EMPTY, IndexSets, Ints
from reversediff.derivatives.matrices.loop_patterns import is_scalar_loop, through_scalar_loop
from reversediff.derivatives.reverse import passes_derivative
from reversediff.graph.checkpoints import barrier, marker
from reversediff.graph.loops import LOOP, Loop
from reversediff.graph.nodes import Graph, Node, building
from reversediff.primitives.core import INDEX, PRIMITIVES, Shape, Update, Value, compact
from reversediff.primitives.elementwise import Elementwise, scale, silence, where
from reversediff.primitives.guards import expect_error, guard
from reversediff.primitives.layout import Layout
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import add_window, gather, pack, scatter_add, window
from reversediff.primitives.reductions import Accumulation, Reduction

_PRODUCTS = (PRIMITIVES["multiply"], scale)

# These take stacks of matrices, and mix only what lies within one matrix.
_MATRIX_BY_MATRIX = frozenset(
    {"solve", "solve_or_nan", "solve_triangular", "pinv", "det", "log_abs_det", "cofactors"}
    | {"expm", "cholesky", "eigh", "svd", "qr"}
)


class Pattern(NamedTuple):
    """The places of a matrix's possible non-zeros."""

    rows: Ints
    columns: Ints
    shape: tuple[int, int]

    @property
    def transposed(self) -> "Pattern":
        return Pattern(self.columns, self.rows, (self.shape[1], self.shape[0]))

    def select(self, entries: Any) -> "Pattern":
        return Pattern(self.rows[entries], self.columns[entries], self.shape)

    def compressed(self) -> tuple[Value, Value]:
        """The `indices` and `indptr` of compressed rows, as narrow as SciPy's solvers want them."""
        dtype = np.int32 if max(self.rows.size, *self.shape) < 2**31 else np.int64
        starts = np.searchsorted(self.rows, np.arange(self.shape[0] + 1))
        return self.columns.astype(dtype), starts.astype(dtype)

    def symmetrised(self) -> "Pattern":
        size = max(self.shape[0], 1)
        places = np.sort(
            np.append(self.rows * size + self.columns, self.columns * size + self.rows)
        )
        rows, columns = np.divmod(places[np.diff(places, prepend=-1) > 0], size)
        return Pattern(rows, columns, self.shape)


@dataclass(slots=True)
class _Unknown:
    """A value that arrives at run time, with the set of inputs that each element varies with."""

    sets: Ints


class Search(NamedTuple):
    """How hard to look for a pattern.

    Attributes:
        budget: How many integers it may take.
        is_patient: Whether to go on through a loop that only finds the same sets again.
        is_coarse: Quick through loops of scalars, but suits only a small number of inputs.
    """

    budget: int
    is_patient: bool
    is_coarse: bool = False


def find_pattern(graph: Graph, count: int, outputs: Sequence[Node], search: Search) -> Pattern:
    """The pattern, row by row, of `outputs` laid end to end against the first `count` inputs.

    Raises:
        TooManyMembers: If it takes more than the budget to find.
    """
    width = sum(node.size for node in graph.inputs[:count])
    table = IndexSets(width, search.budget, is_patient=search.is_patient)
    tracer, inputs, first = _Tracer(table, search.is_coarse), [], 1
    for index, node in enumerate(graph.inputs):
        own = np.arange(first, first + node.size).reshape(node.shape)
        inputs.append(_Unknown(own if index < count else _nothing(node.shape)))
        first += node.size
    with building(None), np.errstate(all="ignore"):
        results = Graph(graph.inputs, outputs)(*inputs, visit=tracer.visit)
    names = np.concatenate([np.empty(0, INDEX), *map(_sets, results)], axis=None)
    return Pattern(*tracer.table.pairs(names), (names.size, width))


def _nothing(shape: Shape) -> Ints:
    return np.broadcast_to(np.int64(EMPTY), shape) if shape else np.array(EMPTY)


def _is_known(value: Value) -> bool:
    return type(value) is not _Unknown


def _sets(value: Value) -> Ints:
    return _nothing(value.shape) if _is_known(value) else value.sets


def _row(sequence: Value, t: int) -> Value:
    return sequence[t] if _is_known(sequence) else _Unknown(sequence.sets[t])


def _broadcast(value: Value, shape: Shape) -> Value:
    if _is_known(value):
        return np.broadcast_to(value, shape)
    return _Unknown(np.broadcast_to(value.sets, shape))


def _over(sets: Ints, shape: Shape) -> Ints:
    """Repeat a set for each leading index along the remaining axes."""
    return np.broadcast_to(sets.reshape(sets.shape + (1,) * (len(shape) - sets.ndim)), shape)


def _stacked(rows: Sequence[Value]) -> Value:
    if all(map(_is_known, rows)):
        return np.array(rows)
    return _Unknown(np.array([_sets(row) for row in rows]))


class _Tracer:
    """Evaluates nodes on plain values where it can, and on sets of inputs elsewhere."""

    def __init__(self, table: IndexSets, is_coarse: bool) -> None:
        self.table = table
        self.is_coarse = is_coarse

    def visit(self, node: Node, operands: list[Value]) -> Value:
        primitive = node.primitive
        if primitive is LOOP:
            return self._loop(node.params["loop"], operands)
        if primitive is marker:
            return tuple(operands[: len(node.spec)])
        if primitive is barrier:
            return operands[0]
        if primitive is silence:
            return _broadcast(operands[1], node.shape)
        is_ours = (primitive.is_builtin or primitive.library) and primitive not in (
            guard,
            expect_error,
        )
        if is_ours and all(map(_is_known, operands)):
            return primitive.evaluate(*operands, **node.params)
        if node.has_several_results:
            mixed = self._mixed(node, operands) if passes_derivative(node) else _nothing(())
            return tuple(
                _Unknown(_over(mixed, shape) if dtype.kind == "f" else _nothing(shape))
                for shape, dtype in node.spec
            )
        if not passes_derivative(node) or not node.size:
            return _Unknown(_nothing(node.shape))
        sets = self._through(node, operands)
        return _Unknown(sets if sets.shape == node.shape else np.broadcast_to(sets, node.shape))

    def _through(self, node: Node, operands: list[Value]) -> Value:
        primitive, sets = node.primitive, [_sets(operand) for operand in operands]
        if isinstance(primitive, Elementwise):
            return self._elementwise(primitive, operands)
        if isinstance(primitive, Reduction):
            return self._reduced(sets[0], node.params["axes"])
        if isinstance(primitive, Update):
            return self._updated(primitive, sets[0], operands[1], sets[2], node.params)
        if primitive in (window, gather) and _is_known(operands[1]):
            return primitive.evaluate(np.asarray(sets[0]), operands[1], **node.params)
        if primitive is pack:
            return pack.evaluate(*sets, **node.params)
        if isinstance(primitive, Accumulation):
            return self._accumulated(sets[0], node.params["axis"])
        if primitive is matmul:
            return self._product(operands[0], operands[1], node.shape)
        return _over(self._mixed(node, operands), node.shape)

    def _mixed(self, node: Node, operands: Sequence[Value]) -> Ints:
        """The one set that all of a result varies with, or one for each matrix of a stack."""
        if not node.primitive.is_builtin or node.primitive.name not in _MATRIX_BY_MATRIX:
            return self._everything(operands)
        each = [self._reduced(x, (x.ndim - 2, x.ndim - 1)) for x in map(_sets, operands)]
        return reduce(self.table.merge, each)

    def _loop(self, loop: Loop, operands: Sequence[Value]) -> tuple[Value, ...]:
        if self.is_coarse and is_scalar_loop(loop):
            known = [operand if _is_known(operand) else None for operand in operands]
            found = through_scalar_loop(loop, list(map(_sets, operands)), known, self.table)
            return tuple(map(_Unknown, found))
        state, sequences, captured = loop.split_inputs(operands)
        results: list[list[Value]] = [[]] * loop.length
        for t in loop.order:
            rows = [_row(sequence, t) for sequence in sequences]
            outputs = loop.body(*state, *rows, *captured, visit=self.visit)
            state, results[t] = loop.split_outputs(outputs)
        return (*state, *map(_stacked, zip(*results, strict=True)))

    def _elementwise(self, primitive: Elementwise, operands: Sequence[Value]) -> Ints:
        if primitive is where:
            condition, *operands = operands
            if _is_known(condition):
                return np.where(condition, *map(_sets, operands))
        unknown = [compact(operand.sets) for operand in operands if not _is_known(operand)]
        sets = reduce(self.table.merge, unknown) if unknown else _nothing(())
        if primitive in _PRODUCTS:
            for factor in filter(_is_known, operands):
                sets = sets * (factor != 0)
        return sets

    def _everything(self, operands: Sequence[Value]) -> Ints:
        names = np.concatenate([[EMPTY], *map(_sets, operands)], axis=None)
        return self._reduced(names, (0,))

    def _reduced(self, sets: Ints, axes: Shape) -> Ints:
        shape = [n for axis, n in enumerate(sets.shape) if axis not in axes]
        # A broadcast axis holds one set many times over.
        sets = compact(sets)
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(sets.shape))
        count = math.prod(kept)
        groups = np.broadcast_to(np.arange(count).reshape(kept), sets.shape)
        varies = sets != EMPTY
        found = self.table.collect(groups[varies], sets[varies], count)
        return np.broadcast_to(found.reshape(kept).squeeze(axes), shape)

    def _accumulated(self, sets: Ints, axis: int) -> Value:
        totals = list(accumulate(np.moveaxis(sets, axis, 0), self.table.merge))
        return np.stack(totals, axis)

    def _updated(
        self, update: Update, base: Ints, place: Value, values: Ints, params: dict[str, Any]
    ) -> Value:
        if not _is_known(place):
            return self.table.merge(base, self._everything([_Unknown(values)]))
        if update is add_window:
            layout = Layout(int(place), values.shape, params["strides"])
            place, update = layout.positions(), scatter_add
        if update is not scatter_add:
            return update.evaluate(base, place, values, **params)
        touched, groups = np.unique(place, return_inverse=True)
        result = np.array(base, order="C")
        if touched.size < place.size:
            place, values = (
                touched,
                self.table.collect(groups.ravel(), values.ravel(), touched.size),
            )
        result.put(place, self.table.merge(np.asarray(result.take(place)), values))
        return result

    def _product(self, a: Value, b: Value, shape: Shape) -> Ints:
        if _is_known(a) and not a.all():
            return self._fixed_product(a, b.sets, shape)
        if _is_known(b) and not b.all():
            return self._fixed_product(b.mT, a.sets.mT, (*shape[:-2], shape[-1], shape[-2])).mT
        left, right = _sets(a), _sets(b)
        rows, columns = (
            self._reduced(left, (left.ndim - 1,)),
            self._reduced(right, (right.ndim - 2,)),
        )
        return self.table.merge(np.expand_dims(rows, -1), np.expand_dims(columns, -2))

    def _fixed_product(self, matrix: Value, sets: Ints, shape: Shape) -> Ints:
        """A constant matrix with zeros in it, times a varying one."""
        stack, count = shape[:-2], math.prod(shape)
        *member, row, inner = np.nonzero(np.broadcast_to(matrix, stack + matrix.shape[-2:]))
        self.table.check(row.size * shape[-1])
        groups = np.arange(count).reshape(shape)[(*member, row)]
        names = np.broadcast_to(sets, stack + sets.shape[-2:])[(*member, inner)]
        return self.table.collect(groups.ravel(), names.ravel(), count).reshape(shape)
