"""How each node of a graph is held while the graph is lowered.

A node is *stored* in a buffer, or *virtual*: a recipe for the expression of any one element.
Reading a virtual node inlines its recipe, which is how maps, views and broadcasts fuse with
whatever consumes them. A tiny node is a list of expressions, and so lives in registers.
"""

import math
from collections.abc import Callable, Iterable, Sequence, Set

import numpy as np

from reversediff.graph.nodes import Graph, Node
from reversediff.native.ir.block import TINY, Block, Box, Split
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.indices import Axis, Index, dot, flatten, unflatten
from reversediff.native.ir.statements import Store
from reversediff.native.lower.blas import uses_blas
from reversediff.primitives.core import Array, Shape, compact
from reversediff.primitives.layout import Layout, c_strides
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import window
from reversediff.primitives.reductions import reduce_sum

# Gives the element at a flat position, or None if the node must first be stored.
Recipe = Callable[[Index], Expr | None]

# Each recipe that is inlined in another takes up to a dozen of Python's frames.
_DEEPEST_RECIPE = 48

_FEWEST_TRANSPOSED = 4096


class Arrays:
    """The nodes of one graph, with the block that their kernels go into.

    Attributes:
        vectors: The nodes that are held as large ones are, though they are small enough to be tiny.
        buffers: The stored nodes.
        costs: For a virtual node, the operations that reading one element inlines.
        writable: The buffers that this block may overwrite once their node is dead.
        pieced: The stored nodes that took several kernels to write.
    """

    def __init__(self, graph: Graph, block: Block, vectors: Set[Node] = frozenset()) -> None:
        self.graph = graph
        self.vectors = vectors
        self.block = block
        self.pool = block.pool
        self.target = block.target
        self.buffers: dict[Node, Buffer] = {}
        self.costs: dict[Node, float] = {}
        self.writable: set[Buffer] = set()
        self.pieced: set[Node] = set()
        self._recipes: dict[Node, Recipe] = {}
        self._depths: dict[Node, int] = {}
        self._scalars: dict[Node, list[Expr]] = {}
        self._seams: dict[Node, list[int]] = {}
        self._inlined: set[Node] = set()
        self._being_stored: set[Node] = set()
        self._known: dict[tuple[Node, Index], Expr] = {}
        self._borrowed: dict[Node, tuple[Buffer, Index, Shape]] = {}
        self._inputs, self._outputs = set(graph.inputs), set(graph.outputs)
        self._is_in_kernel = False

    def is_tiny(self, node: Node) -> bool:
        return node.size <= TINY and node not in self.vectors

    def define(self, node: Node, recipe: Recipe, cost: float = 0) -> None:
        """Make a node virtual, or take it apart if it is tiny."""
        self._inlined.add(node)
        if not self.is_tiny(node):
            self._recipes[node], self.costs[node] = recipe, cost
            # A view of a buffer no longer reads its operands.
            sources = () if node in self._borrowed else node.operands
            inlined = (self._depths.get(x, 0) for x in sources if x not in self.buffers)
            self._depths[node] = 1 + max(inlined, default=0)
            if self._depths[node] > _DEEPEST_RECIPE:
                self.store_now(node)
        else:
            self._scalars[node] = [_sure(recipe(Index(k))) for k in range(node.size)]

    def adopt(self, node: Node, buffer: Buffer) -> Buffer:
        """Note that `buffer` holds the node, and nothing else."""
        self.buffers[node] = buffer
        self.writable.add(buffer)
        return buffer

    def new_buffer(self, node: Node) -> Buffer:
        return self.adopt(node, Buffer(node.size, node.dtype))

    def strides_of(self, node: Node) -> Shape:
        """The strides that `strided` would give, without storing anything."""
        if node in self._borrowed and node not in self.buffers:
            return self._borrowed[node][2]
        return node.params["strides"] if self.is_view(node) else c_strides(node.shape)

    def is_view(self, node: Node) -> bool:
        """Whether a node is a window that can still be read through, rather than from a copy."""
        is_window = node.primitive is window and node not in self._inputs
        return is_window and node not in self.buffers and node.operands[1].is_constant

    def strided(self, node: Node, row: Index | None = None) -> tuple[Buffer, Index, Shape]:
        """A buffer that holds a node, or one row of it, with where it starts and its strides."""
        if node in self._borrowed and node not in self.buffers:
            buffer, start, strides = self._borrowed[node]
        elif self.is_view(node):
            base, offset = node.operands
            buffer, start = self.buffer_of(base), Index(int(offset.params["value"]))
            strides = node.params["strides"]
        elif node.is_constant and node not in self.buffers:
            contents, layout = _as_stored(np.asarray(node.params["value"]))
            buffer, start = self.pool.constant_buffer(contents), Index(layout.offset)
            strides = layout.strides
        else:
            buffer, start, strides = self.buffer_of(node), Index(), c_strides(node.shape)
        if row is None:
            return buffer, start, strides
        return buffer, dot([start, row], [1, strides[0]]), strides[1:]

    def borrow(self, node: Node, buffer: Buffer, start: Index, strides: Shape) -> None:
        """Make a node a read-only view of a buffer."""
        is_contiguous = Layout(0, node.shape, strides).is_contiguous
        if is_contiguous and start == Index() and buffer.size == node.size:
            self.buffers[node] = buffer
            return

        def recipe(position: Index) -> Expr | None:
            if not is_contiguous:
                at = unflatten(position, node.shape) if any(strides) else [Index()] * node.ndim
                if at is None:
                    return None
                position = dot(at, strides)
            return self.pool.load(buffer, start.plus(position))

        self._borrowed[node] = buffer, start, strides
        self.define(node, recipe)

    def element(self, node: Node, position: Index) -> Expr:
        if node not in self.buffers and (scalars := self._scalars.get(node)) and not position.terms:
            scalar = scalars[position.offset]
            # A kernel sees only loads, so that scalar work is never repeated inside one.
            if not self._is_in_kernel or scalar.op == "constant":
                return scalar
        elif node not in self.buffers and node in self._recipes:
            key = node, position
            if expr := self._known.get(key) or self._by_recipe(node, position):
                if position.terms:
                    self._known[key] = expr
                return expr
        buffer = self.buffer_of(node)
        if len(position.terms) == 1 and position.terms[0][1] == 1 and node in self._seams:
            # Split this kernel where its producer was split, so that they can fuse.
            self.side_of_seams(node, position, self._seams[node])
        return self.pool.load(buffer, position)

    def _by_recipe(self, node: Node, position: Index) -> Expr | None:
        reader, self.pool.site = self.pool.site, node.site
        try:
            return self._recipes[node](position)
        finally:
            self.pool.site = reader

    def at(self, node: Node, index: Sequence[Index]) -> Expr:
        return self.element(node, flatten(index, node.shape))

    def buffer_of(self, node: Node) -> Buffer:
        """The node's buffer, storing it now if it is virtual."""
        if node not in self.buffers and node.is_constant and _is_spelt_out(node):
            contents = np.asarray(node.params["value"], order="C")
            self.buffers[node] = self.pool.constant_buffer(contents)
        if node not in self.buffers:
            self._being_stored.add(node)
            pieces = self.write(node, buffer := Buffer(node.size, node.dtype))
            self._being_stored.remove(node)
            self.adopt(node, buffer)
            self.costs.pop(node, None)
            if len(pieces) > 1:
                self.pieced.add(node)
            if len(pieces) > 1 and node.ndim == 1:
                self._seams[node] = sorted(box[0].start for box in pieces)[1:]
        return self.buffers[node]

    def store_now(self, node: Node) -> None:
        """Store a node that nothing has read yet."""
        if node in self.buffers or (order := self._order_wanted(node)) is None:
            self.buffer_of(node)
        else:
            self._store_transposed(node, order)
        self._inlined.discard(node)

    def _order_wanted(self, node: Node) -> list[int] | None:
        """The order of axes in which the first reader takes a large node, if all transpose it.

        Storing it so spares each of them a copy, which halves the time of GradBench's gmm.
        """
        users = self.graph.users[node]
        if node.size < _FEWEST_TRANSPOSED or not users or node in self._outputs:
            return None
        if not all(self.is_view(user) and self._is_read_by_kernels(user) for user in users):
            return None
        orders = [Layout(0, x.shape, x.params["strides"]).order_in(node.shape) for x in users]
        return None if None in orders or orders[0] == list(range(node.ndim)) else orders[0]

    def _is_read_by_kernels(self, node: Node) -> bool:
        """A library would need a copy in C order."""
        users = self.graph.users[node]
        return all(
            not uses_blas(x, self.target) if x.primitive is matmul else x.primitive is reduce_sum
            for x in users
        )

    def _store_transposed(self, node: Node, order: Sequence[int]) -> None:
        buffer, shape = Buffer(node.size, node.dtype), tuple(node.shape[k] for k in order)
        places = np.argsort(order).tolist()

        def copy(at: list[Index]) -> list[Store]:
            return [Store(buffer, flatten(at, shape), self.at(node, [at[k] for k in places]))]

        self.sweep(shape, copy)
        if node not in self.buffers:
            self._known = {key: expr for key, expr in self._known.items() if key[0] is not node}
            self.borrow(node, buffer, Index(), Layout.contiguous(shape).transposed(places).strides)

    def write(self, node: Node, buffer: Buffer, start: Index = Index()) -> list[Box]:  # noqa: B008
        def copy(at: list[Index]) -> list[Store]:
            position = flatten(at, node.shape)
            return [Store(buffer, start.plus(position), self.element(node, position))]

        return self.sweep(node.shape, copy, node.ndim if node in self.vectors else 0)

    def sweep(
        self, shape: Shape, stores_at: Callable[[list[Index]], Iterable[Store]], rolled: int = 0
    ) -> list[Box]:
        def mend(node: Node) -> bool:
            if node in self._being_stored:
                return False
            self.buffer_of(node)
            self._seams.pop(node, None)
            return True

        has_loops = math.prod(shape) > TINY or math.prod(shape[:rolled]) > 1
        was_in_kernel, self._is_in_kernel = self._is_in_kernel, has_loops
        pieces = self.block.sweep(shape, stores_at, mend, rolled)
        self._is_in_kernel = was_in_kernel
        return pieces

    def side_of_seams(self, node: Node, position: Index, seams: Sequence[int]) -> int | None:
        """How many of the sorted `seams` lie at or before `position`.

        If that varies, this asks for the kernel to be cut, or gives None if no cut would help.
        """
        if not position.is_static:
            return None
        low, high = position.bounds()
        crossed = [seam for seam in seams if low < seam <= high]
        if not crossed:
            return sum(seam <= low for seam in seams)
        axis: Axis
        axis, step = max(position.terms, key=lambda term: abs(term[1]))
        spread = high - low - abs(step) * (axis.extent - 1)
        if spread >= abs(step):
            return None
        # A seam inside a row cuts that row off, and the next attempt cuts within it.
        count = max(int(crossed[0] - low + abs(step) - 1 - spread) // abs(step), 1)
        raise Split(node, axis, count if step > 0 else axis.extent - count)

    def claim(self, base: Node, user: Node) -> Buffer | None:
        """The buffer of `base`, if `user` may overwrite it.

        Whatever has inlined a read of it, and is still wanted, gets stored first.
        """
        if base in self._outputs or self._is_read_after(base, user):
            return None
        if sum(operand is base for operand in user.operands) > 1:
            return None
        buffer = self.buffer_of(base)
        if buffer not in self.writable:
            return None
        readers, pending = set(), [base]
        while pending:
            for reader in self.graph.users[pending.pop()]:
                if reader in self._inlined and reader not in readers:
                    readers.add(reader)
                    pending.append(reader)
        for reader in sorted(readers, key=lambda node: node.serial):
            is_operand = any(operand is reader for operand in user.operands)
            if is_operand or reader in self._outputs or self._is_read_after(reader, user):
                self.buffer_of(reader)
        self._known.clear()
        return buffer

    def _is_read_after(self, node: Node, moment: Node) -> bool:
        users = self.graph.users[node]
        return bool(users) and users[-1].serial > moment.serial


def _as_stored(constant: Array) -> tuple[Array, Layout]:
    """The numbers to keep of a constant, and the view of them that it is."""
    core = compact(constant)
    if _is_toeplitz(core):
        diagonals = np.concatenate([core[:0:-1, 0], core[0]])
        return diagonals, Layout(len(core) - 1, core.shape, (-1, 1))
    # Keeping the order that it has in memory lets a matrix serve as its own transpose.
    order = sorted(range(core.ndim), key=lambda axis: -abs(core.strides[axis]))
    contents = np.asarray(core.transpose(order), order="C")
    layout = Layout.contiguous(contents.shape).transposed(np.argsort(order).tolist())
    return contents, layout.broadcast(constant.shape)


def _is_toeplitz(core: Array) -> bool:
    """Whether each of a few long rows is the last one shifted, as the seeds of a band are.

    Without this, the benchmark `BandedHessian` takes 1.25 times as long.
    """
    is_thin = core.ndim == 2 and 1 < len(core) <= TINY < core.shape[1]
    return is_thin and core[1:, 1:].tobytes() == core[:-1, :-1].tobytes()


def _is_spelt_out(constant: Node) -> bool:
    """Whether no axis is broadcast, so that a copy in another order would be no larger."""
    return bool(compact(np.asarray(constant.params["value"])).size == constant.size)


def _sure(expr: Expr | None) -> Expr:
    assert expr is not None, "every recipe can give the element at a constant position"
    return expr
