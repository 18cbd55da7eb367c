"""From a graph to statements, choosing which arrays to store and which to recompute."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from reversediff.graph.checkpoints import barrier
from reversediff.graph.loops import LOOP, Loop, all_nodes
from reversediff.graph.nodes import Graph, Node
from reversediff.native.ir.block import (
    CACHED_ELEMENTS,
    ON_THE_STACK,
    TINY,
    Block,
    broadcast_position,
)
from reversediff.native.ir.expressions import Buffer, Expr, Pool
from reversediff.native.ir.indices import Axis, Index, dot, unflatten
from reversediff.native.ir.statements import (
    Callback,
    Delivery,
    Kernel,
    Repeat,
    Statement,
    Store,
    nested,
)
from reversediff.native.ir.target import HOST, NeedsLibrary, Target
from reversediff.native.lower import (
    bands,
    decompositions,
    factorisations,
    fourier,
    matrix_products,
    movement,
    reductions,
    sorting,
)
from reversediff.native.lower.arrays import Arrays
from reversediff.native.lower.blas import uses_blas
from reversediff.native.lower.elementwise import cost_of, is_native, is_out_of_range, scalar_form
from reversediff.native.lower.numpy_loops import lower_by_numpy
from reversediff.native.lower.short_vectors import is_read_by_columns, short_vectors
from reversediff.primitives.core import BOOL, Primitive, Shape, pick
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.guards import checked_index, guard, vouched
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import (
    add_window,
    gather,
    pack,
    scatter,
    scatter_add,
    window,
    write_window,
)
from reversediff.primitives.numpy_loops import NumPyLoop, ordered_scatter_add
from reversediff.primitives.recurrence import recur
from reversediff.primitives.reductions import argsort

# What storing and reloading an element is worth in operations, for arrays of up to these sizes.
_STORE_COSTS = {CACHED_ELEMENTS: 12, 8 * CACHED_ELEMENTS: 24, math.inf: 48}
_LONGEST_RECIPE = 120


class Lowered(NamedTuple):
    """A program. Its arguments are the buffers with slots: the inputs, then the outputs."""

    statements: list[Statement]
    failed: Buffer
    pool: Pool


def lower(graph: Graph, target: Target = HOST) -> Lowered:
    block = Block(Pool(), Buffer(1, target.status_type), target)
    block.fill(block.failed, "add")
    arrays = Arrays(graph, block)
    for slot, node in enumerate(graph.inputs):
        arrays.buffers[node] = Buffer(node.size, node.dtype, slot=slot)
    _Lowering(arrays).run()
    results: list[Buffer] = []
    # Elsewhere, scratch memory is laid out otherwise than arguments, so the two cannot swap.
    loops = [] if target is HOST else [s for s in nested(block.statements) if type(s) is Repeat]
    swapped = [buffer for loop in loops for buffer in loop.swapped]
    for node in graph.outputs:
        buffer = arrays.buffers.get(node)
        is_taken = buffer in results or buffer in swapped
        if buffer is None or not buffer.is_scratch or node.size <= TINY or is_taken:
            block.pool.site = node.site
            arrays.write(node, buffer := Buffer(node.size, node.dtype))
        results.append(buffer)
    # A call that fails must leave the caller's arrays as they were.
    may_fail = graph.effects or any(node.primitive is vouched for node, _ in all_nodes(graph))
    outputs = results
    if may_fail and target.statuses is None:
        outputs = [Buffer(x.size, x.dtype) for x in results]
        block.append(Delivery(results, outputs, block.failed))
    for slot, output in enumerate(outputs, len(graph.inputs)):
        output.slot = slot
    return Lowered(block.statements, block.failed, block.pool)


class _Lowering:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.block = arrays.block
        self._results: dict[Node, Sequence[Buffer]] = {}
        self._factorisations = factorisations.Factorisations(arrays)
        self._outputs = set(arrays.graph.outputs)

    def run(self) -> None:
        for node in self.arrays.graph.nodes:
            self.block.pool.site = node.site
            try:
                self._lower(node)
            except NeedsLibrary as error:
                error.node = error.node or node
                raise
            if (cost := self.arrays.costs.get(node)) and self._is_worth_storing(node, cost):
                self.arrays.store_now(node)

    def _lower(self, node: Node) -> None:
        arrays, primitive = self.arrays, node.primitive
        if node.is_constant:
            arrays.borrow(node, *arrays.strided(node))
        elif primitive is pick:
            arrays.adopt(node, self._results[node.operands[0]][node.params["index"]])
        elif primitive is LOOP:
            self._lower_loop(node, node.params["loop"])
        elif decompositions.is_decomposition(node):
            self._results[node] = decompositions.lower_decomposition(arrays, node)
        elif node.has_several_results or not all(
            is_native(x.dtype) and (x.size or primitive is pack) for x in (node, *node.operands)
        ):
            self._call_back(node)
        elif primitive is barrier:
            _lower_elementwise(arrays, node, lambda x, after: x.apply("after", after))
            arrays.store_now(node)
        elif primitive is vouched:
            _fail_where(arrays, node.operands[1], operator.invert)
            _lower_elementwise(arrays, node, lambda x, is_sound: x)
        elif isinstance(primitive, NumPyLoop):
            lower_by_numpy(arrays, node, primitive.ufunc)
        elif isinstance(primitive, Elementwise) and (form := scalar_form(node, arrays.target)):
            _lower_elementwise(arrays, node, form)
        elif primitive in _LOWERINGS:
            _LOWERINGS[primitive](arrays, node)
        elif primitive in factorisations.LOWERINGS:
            factorisations.LOWERINGS[primitive](self._factorisations, node)
        elif primitive is recur:
            bands.lower_recurrence(arrays, node)
        elif bands.is_banded_solve(primitive):
            bands.lower_banded_solve(arrays, node)
        else:
            self._call_back(node)

    def _is_worth_storing(self, node: Node, cost: float) -> bool:
        vectors, users = self.arrays.vectors, self.arrays.graph.users[node]
        if node in vectors and any(x not in vectors or x.primitive is matmul for x in users):
            return True  # Or else it would be computed an element at a time.
        if node.primitive is window:
            return False
        limit = next(worth for size, worth in _STORE_COSTS.items() if node.size <= size)
        is_shared_output = node in self._outputs and bool(users)
        return cost > _LONGEST_RECIPE or is_shared_output or (self._reads(node) - 1) * cost > limit

    def _reads(self, node: Node) -> float:
        """How many times each element is read, on average."""
        total = float(node in self._outputs)
        for user in set(self.arrays.graph.users[node]):
            if user.primitive is window:
                total += self._reads(user) * user.size / node.size
            elif isinstance(user.primitive, Elementwise):
                total += user.size / node.size
            elif user.primitive is matmul and not uses_blas(user, self.block.target):
                total += user.size * user.operands[0].shape[-1] / node.size
            elif user.primitive in _LOWERINGS and user.primitive is not matmul:
                total += 1
            elif user.primitive in factorisations.LOWERINGS:
                total += max(user.size / node.size, 1)
            else:
                return math.inf
        return total

    def _call_back(self, node: Node) -> None:
        operands = [self.arrays.buffer_of(operand) for operand in node.operands]
        specs = node.spec if node.has_several_results else [node.spec]
        results = self._results[node] = [Buffer(spec.size, spec.dtype) for spec in specs]
        compiled = node.primitive.compiled()
        self.block.append(Callback(node, operands, results, self.block.failed, compiled))
        if not node.has_several_results:
            self.arrays.adopt(node, results[0])

    def _lower_loop(self, node: Node, loop: Loop) -> None:
        outer = self.arrays
        first, sequences, captured = loop.split_inputs(node.operands)
        carried_in, rows_in, captured_in = loop.split_inputs(loop.body.inputs)
        results = self._results[node] = [Buffer(spec.size, spec.dtype) for spec in node.spec]
        state, stacks = loop.split_outputs(results)
        for value, buffer in zip(first, state, strict=True):
            outer.write(value, buffer)
        counter = Axis(loop.length)
        time = counter.index
        time = dot([Index(loop.length - 1), time], (1, -1)) if loop.reverse else time

        vectors = short_vectors(loop)
        inner = Arrays(loop.body, self.block.body(), vectors)
        for inside, buffer in zip(carried_in, state, strict=True):
            inner.adopt(inside, buffer)
        for inside, value in zip(rows_in, sequences, strict=True):
            inner.borrow(inside, *outer.strided(value, time))
        for inside, value in zip(captured_in, captured, strict=True):
            by_columns = is_read_by_columns(inside, loop.body.users[inside], vectors)
            inner.borrow(inside, *(_by_columns if by_columns else Arrays.strided)(outer, value))
        _Lowering(inner).run()
        carried_out, rows_out = loop.split_outputs(loop.body.outputs)
        for row, stack in zip(rows_out, stacks, strict=True):
            inner.write(row, stack, dot([time], [row.size]))
        swaps = _advance(inner, carried_out, state)
        self.block.append(Repeat(counter, inner.block.statements, swaps=list(swaps.items())))
        if loop.length % 2:
            results[: len(state)] = [swaps.get(buffer, buffer) for buffer in state]


def _by_columns(arrays: Arrays, matrix: Node) -> tuple[Buffer, Index, Shape]:
    """A copy in which each column is contiguous, as `Arrays.strided` would give it."""
    buffer, strides = Buffer(matrix.size, matrix.dtype), (1, matrix.shape[0])
    arrays.sweep(matrix.shape, lambda at: [Store(buffer, dot(at, strides), arrays.at(matrix, at))])
    return buffer, Index(), strides


def _advance(
    arrays: Arrays, values: Sequence[Node], state: Sequence[Buffer]
) -> dict[Buffer, Buffer]:
    """Give the carried buffers their next values, reading every old one before any is lost.

    Returns those that are not copied into, each with the buffer that takes its place.
    """
    moves: list[tuple[Node, Buffer]] = []
    scalars: list[Store] = []
    for node, buffer in zip(values, state, strict=True):
        if arrays.buffers.get(node) is buffer:
            continue
        if arrays.is_tiny(node):
            positions = map(Index, range(node.size))
            scalars += [Store(buffer, at, arrays.element(node, at)) for at in positions]
        else:
            arrays.buffer_of(node)
            moves.append((node, buffer))
    for node, _ in moves:
        if arrays.buffers[node] in state:
            arrays.write(node, copy := Buffer(node.size, node.dtype))
            arrays.adopt(node, copy)
    arrays.block.append(Kernel((), scalars))
    swaps: dict[Buffer, Buffer] = {}
    for node, buffer in moves:
        fresh = arrays.buffers[node]
        is_own = fresh in arrays.writable and fresh not in swaps.values()
        # Fusion usually turns the copy of a plain map into an update in place.
        is_map = isinstance(node.primitive, Elementwise) and node not in arrays.pieced
        if is_own and not is_map and node.size > ON_THE_STACK:
            swaps[buffer] = fresh
        else:
            arrays.write(node, buffer)
    return swaps


def _lower_elementwise(arrays: Arrays, node: Node, form: Callable[..., Expr]) -> None:
    is_plain = all(x.size in (1, node.size) for x in node.operands)

    def recipe(position: Index) -> Expr | None:
        if is_plain:
            return form(
                *[arrays.element(x, position if x.size > 1 else Index()) for x in node.operands]
            )
        if (at := unflatten(position, node.shape)) is None:
            return None
        return form(*[arrays.element(x, broadcast_position(at, x.shape)) for x in node.operands])

    if node.primitive is checked_index:
        _fail_where(arrays, node.operands[0], partial(is_out_of_range, **node.params))
    cost = cost_of(node.primitive.name) + sum(arrays.costs.get(x, 0) for x in set(node.operands))
    arrays.define(node, recipe, cost)


def _fail_where(arrays: Arrays, node: Node, is_bad: Callable[[Expr], Expr]) -> None:
    arrays.sweep(node.shape, lambda at: [arrays.block.fail_if(is_bad(arrays.at(node, at)))])


def _lower_guard(arrays: Arrays, node: Node) -> None:
    _fail_where(arrays, node.operands[0], lambda x: ~x if node.params["expected"] else x)
    arrays.define(node, lambda _: arrays.pool.constant(True, BOOL))


_LOWERINGS: dict[Primitive, Callable[[Arrays, Node], None]] = {
    window: movement.lower_window,
    gather: movement.lower_gather,
    pack: movement.lower_pack,
    **dict.fromkeys((write_window, add_window, scatter, scatter_add), movement.lower_update),
    ordered_scatter_add: movement.lower_update,
    **reductions.LOWERINGS,
    **fourier.LOWERINGS,
    argsort: sorting.lower_argsort,
    guard: _lower_guard,
    matmul: matrix_products.lower_matmul,
}
