"""Lowering solves, determinants and Cholesky factors, for each matrix of a stack.

Tiny matrices are factorised inline, and others by LAPACK. Small ones still substitute inline,
if there are enough right-hand sides to vectorise across and to repay the longer code.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import broadcast_position
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.indices import Index, dot, flatten
from reversediff.native.ir.statements import Store
from reversediff.native.lower import tiny_linalg
from reversediff.native.lower.arrays import Arrays
from reversediff.native.lower.lapack import Lapack, Rows
from reversediff.native.lower.tiny_linalg import Matrix
from reversediff.native.maths import elementary
from reversediff.primitives.core import BOOL, Primitive, by_primitive
from reversediff.primitives.numpy_loops import require_regular

LARGEST_INLINE_FACTORS = 5
_LARGEST_INLINE_SUBSTITUTION = 20

# For a member of the stack and a right-hand side: the unknowns with their rows, and if it failed.
_Solver = Callable[[list[Index], Index], tuple[Sequence[tuple[Index, Expr]], Expr]]


class Factorisations:
    """The factorisations of one block."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._block, self._lapack = arrays, arrays.block, Lapack(arrays)

    def _entry(self, node: Node, *at: Index) -> Expr:
        return self._arrays.element(node, broadcast_position(at, node.shape))

    def _matrix(self, node: Node, member: Sequence[Index]) -> Matrix:
        indices = list(map(Index, range(node.shape[-1])))
        return [[self._entry(node, *member, i, j) for j in indices] for i in indices]

    def require_regular(self, node: Node) -> None:
        """Fail for a matrix so near to singular that NumPy's own rounding must decide."""
        (a,), block, read = node.operands, self._block, self._lapack.read
        if (n := a.shape[-1]) <= LARGEST_INLINE_FACTORS:
            self._arrays.sweep(
                a.shape[:-2],
                lambda at: [block.fail_if(tiny_linalg.may_be_singular(self._matrix(a, at)))],
            )
            return
        lu = self._lapack.factors(a)[0].triangles
        above = Rows(self._arrays.pool.constant_buffer(np.tri(n, k=-1, dtype=bool)), (), n * n)
        sizes = Rows.new(lu.stack, n, a.dtype)
        block.fill(sizes.buffer, "add")

        def add_up(at: list[Index]) -> list[Store]:
            member, place = at[:-2], dot(at[-2:], (n, 1))
            size = read(above, (), place).select(abs(read(lu, member, place)), 0)
            return [Store(*sizes.address(member, at[-2]), size, "add")]

        def check(at: list[Index]) -> list[Store]:
            pivot, size = read(lu, at[:-1], dot(at[-1:], [n + 1])), read(sizes, at[:-1], at[-1])
            return [block.fail_if(tiny_linalg.is_cancelled(pivot, size))]

        self._arrays.sweep((*lu.stack, n, n), add_up)
        self._arrays.sweep((*lu.stack, n), check)

    def solve(self, node: Node) -> None:
        size, columns = node.shape[-2], node.size // node.shape[-2]
        if size <= LARGEST_INLINE_FACTORS:
            self._solve_inline(node, self._whole_solver(node))
        elif size > _LARGEST_INLINE_SUBSTITUTION or columns < size**2 / 2:
            self._solve_by_lapack(node)
        elif node.primitive.name == "solve_triangular":
            self._solve_inline(node, self._whole_solver(node))
        else:
            self._solve_inline(node, self._substituting_solver(node))

    def _solve_inline(self, node: Node, solver: _Solver) -> None:
        out = Buffer(node.size, node.dtype)

        def stores(at: list[Index]) -> Iterator[Store]:
            unknowns, has_failed = solver(at[:-1], at[-1])
            for row, value in unknowns:
                position = flatten([*at[:-1], row, at[-1]], node.shape)
                yield Store(out, position, _unless_failed(node, value, has_failed))
            if node.primitive.raises:
                yield self._block.fail_if(has_failed)

        self._arrays.sweep((*node.shape[:-2], node.shape[-1]), stores)
        self._arrays.adopt(node, out)

    def _whole_solver(self, node: Node) -> _Solver:
        a, b = node.operands
        algorithm = tiny_linalg.solve_triangular if node.params else tiny_linalg.solve
        rows = list(map(Index, range(a.shape[-1])))

        def solver(member: list[Index], column: Index) -> tuple[list[tuple[Index, Expr]], Expr]:
            known = [self._entry(b, *member, row, column) for row in rows]
            found, has_failed = algorithm(self._matrix(a, member), known, **node.params)
            return list(zip(rows, found, strict=True)), has_failed

        return solver

    def _substituting_solver(self, node: Node) -> _Solver:
        (a, b), size, read = node.operands, node.shape[-2], self._lapack.read
        factors, is_transposed = self._lapack.factors(a)
        moved_to = self._lapack.row_order(factors)
        self._arrays.buffer_of(b)

        def solver(member: list[Index], column: Index) -> tuple[list[tuple[Index, Expr]], Expr]:
            straight = list(map(Index, range(size)))
            pivoted = [moved_to(member, row) for row in range(size)]
            down, across = (size, 1) if is_transposed else (1, size)
            both = [
                [read(factors.triangles, member, dot([i, j], [down, across])) for j in straight]
                for i in straight
            ]
            sources, targets = (straight, pivoted) if is_transposed else (pivoted, straight)
            found = [self._entry(b, *member, row, column) for row in sources]
            # LAPACK leaves out the ones on the diagonal of its lower factor.
            found = tiny_linalg.substituted(both, found, lower=True, is_unit=not is_transposed)
            found = tiny_linalg.substituted(both, found, lower=False, is_unit=is_transposed)
            return list(zip(targets, found, strict=True)), read(factors.is_singular, member)

        return solver

    def _solve_by_lapack(self, node: Node) -> None:
        (a, b), (n, width), lapack = node.operands, node.shape[-2:], self._lapack
        x = lapack.by_columns(b, node.shape[:-2])
        if node.params:
            matrix, is_transposed = lapack.to_read(a)
            side = b"L" if node.params["lower"] != is_transposed else b"U"
            way = b"T" if is_transposed else b"N"
            has_failed = lapack.call("trtrs", [side, way, b"N", n, width, matrix, n, x, n], x)
        else:
            (lu, pivots, has_failed), is_transposed = lapack.factors(a)
            way = b"T" if is_transposed else b"N"
            lapack.call("getrs", [way, n, width, lu, n, pivots, x, n], x)

        def finish(value: Expr, at: list[Index]) -> Expr:
            return _unless_failed(node, value, lapack.read(has_failed, at[:-2]))

        lapack.by_rows(node, x, finish)
        if node.primitive.raises:
            lapack.fail_where(has_failed)

    def cholesky(self, node: Node) -> None:
        (a,), stack, n = node.operands, node.shape[:-2], node.shape[-1]
        if n > LARGEST_INLINE_FACTORS:
            lapack, factor = self._lapack, self._lapack.by_columns(a, stack)
            lapack.fail_where(lapack.call("potrf", [b"L", n, factor, n], factor))

            def check(at: list[Index]) -> list[Store]:
                root = lapack.read(factor, at[:-1], dot(at[-1:], [n + 1]))
                whole = self._entry(a, *at, at[-1])
                return [self._block.fail_if(tiny_linalg.is_cancelled(root * root, whole))]

            self._arrays.sweep((*stack, n), check)
            kept = Rows(self._arrays.pool.constant_buffer(np.tri(n, dtype=bool)), (), n * n)
            lapack.by_rows(
                node, factor, lambda v, at: lapack.read(kept, (), dot(at[-2:], (n, 1))).select(v, 0)
            )
            return
        out = Buffer(node.size, node.dtype)

        def stores(member: list[Index]) -> Iterator[Store]:
            found, has_failed = tiny_linalg.cholesky(self._matrix(a, member))
            for i, j in np.ndindex(n, n):
                yield Store(out, flatten([*member, Index(i), Index(j)], node.shape), found[i][j])
            yield self._block.fail_if(has_failed)

        self._arrays.sweep(stack, stores)
        self._arrays.adopt(node, out)

    def determinant(self, node: Node) -> None:
        """A determinant, its sign or the logarithm of its size. NumPy too goes by way of those."""
        (a,), out = node.operands, Buffer(node.size, node.dtype)
        is_inline = a.shape[-1] <= LARGEST_INLINE_FACTORS
        parts_of = None if is_inline else self._determinant_parts(a)

        def stores(member: list[Index]) -> list[Store]:
            sign, logarithm = (
                parts_of(member) if parts_of else tiny_linalg.slogdet(self._matrix(a, member))
            )
            results = {"det_sign": sign, "log_abs_det": logarithm}
            value = results.get(node.primitive.name) or sign * elementary("exp", logarithm)
            return [Store(out, flatten(member, node.shape), value)]

        self._arrays.sweep(node.shape, stores)
        self._arrays.adopt(node, out)

    def _determinant_parts(self, a: Node) -> Callable[[list[Index]], tuple[Expr, Expr]]:
        ((lu, pivots, is_singular), _), read = self._lapack.factors(a), self._lapack.read
        size, dtype = pivots.length, pivots.buffer.dtype
        unmoved = Rows(
            self._arrays.pool.constant_buffer(np.arange(1, size + 1, dtype=dtype)), (), size
        )
        flips, logarithm = Rows.new(lu.stack, 1, dtype), Rows.new(lu.stack, 1, a.dtype)
        self._block.fill(flips.buffer, "add")
        self._block.fill(logarithm.buffer, "add")

        def add_up(at: list[Index]) -> list[Store]:
            *member, k = at
            pivot = read(lu, member, dot([k], [size + 1]))
            is_swapped = read(pivots, member, k).ne(read(unmoved, (), k))
            return [
                Store(*flips.address(member), (is_swapped ^ (pivot < 0)).cast(dtype), "add"),
                Store(*logarithm.address(member), tiny_linalg.log_abs(pivot), "add"),
            ]

        self._arrays.sweep((*lu.stack, size), add_up)

        def parts(member: list[Index]) -> tuple[Expr, Expr]:
            total, is_odd = read(logarithm, member), (read(flips, member) & 1).cast(BOOL)
            return read(is_singular, member).select(0, is_odd.select(total.like(-1), 1)), total

        return parts


def _unless_failed(node: Node, value: Expr, has_failed: Expr) -> Expr:
    """NaN where a solve fails, unless that raises instead."""
    return value if node.primitive.raises else has_failed.select(np.nan, value)


LOWERINGS: dict[Primitive, Callable[[Factorisations, Node], None]] = by_primitive(
    {
        **dict.fromkeys(("solve", "solve_or_nan", "solve_triangular"), Factorisations.solve),
        **dict.fromkeys(("det", "det_sign", "log_abs_det"), Factorisations.determinant),
        "cholesky": Factorisations.cholesky,
    }
)
LOWERINGS[require_regular] = Factorisations.require_regular
