"""Lowering linear algebra: inline when tiny, as a kernel when small, and by BLAS or LAPACK."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native import tiny_linalg
from reversediff.native.arrays import Arrays
from reversediff.native.block import TINY, broadcast_position
from reversediff.native.expressions import Buffer, Expr
from reversediff.native.forms import Address, LibraryCall, Repeat, Store
from reversediff.native.indices import Axis, Index, dot, flatten, unflatten
from reversediff.native.tiny_linalg import Matrix
from reversediff.primitives.core import FLOAT, Shape
from reversediff.primitives.layout import Layout

_INT = np.dtype(np.int32)
_LARGEST_INLINE_MATRIX = 5

# BLAS first copies both factors into panels, which pays only if it then uses each many times.
_THINNEST_FOR_BLAS = 24
_LARGEST_OWN_PRODUCT = 1 << 17


def uses_blas(node: Node) -> bool:
    lengths = (*node.shape[-2:], node.operands[0].shape[-1])
    is_large = min(lengths) >= _THINNEST_FOR_BLAS and math.prod(lengths) > _LARGEST_OWN_PRODUCT
    return node.dtype.kind == "f" and is_large


def lower_matmul(arrays: Arrays, node: Node) -> None:
    a, b = node.operands
    inner = a.shape[-1]

    def term(at: Sequence[Index], k: Index) -> Expr:
        left = arrays.element(a, broadcast_position([*at[:-1], k], a.shape))
        return left * arrays.element(b, broadcast_position([*at[:-2], k, at[-1]], b.shape))

    def recipe(position: Index) -> Expr | None:
        if (at := unflatten(position, node.shape)) is None:
            return None
        return reduce(Expr.__add__, (term(at, Index(k)) for k in range(inner)))

    if uses_blas(node):
        _call_gemm(arrays, node)
    elif inner <= 4 or (inner <= TINY and node.size <= TINY):
        arrays.define(node, recipe, inner * (1 + sum(arrays.costs.get(x, 0) for x in (a, b))))
    else:
        buffer = Buffer(node.size, node.dtype)
        arrays.block.fill(buffer, "add")
        arrays.sweep(
            (*node.shape, inner),
            lambda at: [Store(buffer, flatten(at[:-1], node.shape), term(at[:-1], at[-1]), "add")],
        )
        arrays.adopt(node, buffer)


@contextmanager
def _for_each(arrays: Arrays, stack: Shape) -> Iterator[list[Index]]:
    """Repeat the statements appended inside, once for each matrix of a stack."""
    block, start = arrays.block, len(arrays.block.statements)
    counters = [Axis(length) if length > 1 else None for length in stack]
    yield [Index.of(counter) if counter else Index() for counter in counters]
    for counter in filter(None, reversed(counters)):
        block.statements[start:] = [Repeat(counter, block.statements[start:])]


def _as_blas_operand(arrays: Arrays, node: Node) -> tuple[Address, Layout]:
    """Where the matrices are held, looking through a slice or a transpose if BLAS can."""
    if arrays.is_strided(node):
        buffer, start, strides = arrays.strided(node)
        layout = Layout(0, node.shape, strides)
        if _leading_dimension(layout) or _leading_dimension(_swapped(layout)):
            return Address(buffer, start), layout
    return Address(arrays.buffer_of(node)), Layout.contiguous(node.shape)


def _swapped(layout: Layout) -> Layout:
    return layout.transposed([*range(len(layout.shape) - 2), -1, -2])


def _leading_dimension(layout: Layout) -> int | None:
    """The distance between rows, if the matrices are stored row by row."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    down = down if rows > 1 else columns
    return down if (across == 1 or columns == 1) and down >= columns else None


def _call_gemm(arrays: Arrays, node: Node) -> None:
    operands = [_as_blas_operand(arrays, operand) for operand in node.operands]
    (rows, columns), inner = node.shape[-2:], node.operands[0].shape[-1]
    out, number = arrays.new_buffer(node), node.dtype.type
    with _for_each(arrays, node.shape[:-2]) as at:
        flags, matrices = [], []
        # Read by columns, each matrix is its transpose, so BLAS is asked for b.T @ a.T.
        for (buffer, first), layout in reversed(operands):
            leading = _leading_dimension(layout)
            flags.append(b"N" if leading else b"T")
            strides = Layout(0, layout.shape[:-2], layout.strides[:-2]).broadcast(node.shape[:-2])
            start = dot(at, strides.strides).plus(first)
            matrices += [Address(buffer, start), leading or _leading_dimension(_swapped(layout))]
        result = Address(out, flatten([*at, Index(), Index()], node.shape))
        arguments = [*flags, columns, rows, inner, number(1), *matrices, number(0), result, columns]
        arrays.block.append(LibraryCall(_routine("gemm", node), arguments, [out]))


def _routine(name: str, node: Node) -> str:
    return ("d" if node.dtype == FLOAT else "s") + name


def lower_factorisation(arrays: Arrays, node: Node) -> None:
    """A solve, a Cholesky factor or a determinant, for each matrix of a stack."""
    name = node.primitive.name
    is_scalar = name in ("log_abs_det", "det_sign")
    stack = node.shape if is_scalar else node.shape[:-2]
    if all(math.prod(x.shape[-2:]) <= _LARGEST_INLINE_MATRIX**2 for x in node.operands):
        _inline(arrays, node, stack, getattr(tiny_linalg, name))
        return
    for operand in node.operands:
        arrays.buffer_of(operand)
    out = Buffer(node.size, node.dtype)
    with _for_each(arrays, stack) as at:
        _Lapack(arrays, node, at, out).lower()
    arrays.adopt(node, out)


def _inline(arrays: Arrays, node: Node, stack: Shape, algorithm: Callable[..., Any]) -> None:
    out = Buffer(node.size, node.dtype)

    def matrix(operand: Node, at: list[Index]) -> Matrix:
        rows, columns = (list(map(Index, range(length))) for length in operand.shape[-2:])
        return [
            [
                arrays.element(operand, broadcast_position([*at, i, j], operand.shape))
                for j in columns
            ]
            for i in rows
        ]

    def stores(at: list[Index]) -> Iterator[Store]:
        result, failure = algorithm(*(matrix(x, at) for x in node.operands), **node.params)
        entries = list(itertools.chain.from_iterable(result))
        start = dot([flatten(at, stack)], [len(entries)])
        yield from (Store(out, start.plus(Index(k)), entry) for k, entry in enumerate(entries))
        if failure is not None:
            yield arrays.block.fail_if(failure)

    arrays.sweep(stack, stores)
    arrays.adopt(node, out)


class _Lapack:
    """One call of LAPACK, on copies that are stored by columns."""

    def __init__(self, arrays: Arrays, node: Node, at: list[Index], out: Buffer) -> None:
        self.arrays, self.node, self.at, self.out = arrays, node, at, out
        self.size = node.operands[0].shape[-1]
        self.info, self.pivots = Buffer(1, _INT), Buffer(self.size, _INT)

    def lower(self) -> None:
        name, n = self.node.primitive.name, self.size
        copies = [self._by_columns(operand) for operand in self.node.operands]
        a, b, width = Address(copies[0]), Address(copies[-1]), self.node.operands[-1].shape[-1]
        if name == "solve":
            self._call("gesv", [n, width, a, n, Address(self.pivots), b, n], copies)
        elif name == "solve_triangular":
            side = b"L" if self.node.params["lower"] else b"U"
            self._call("trtrs", [side, b"N", b"N", n, width, a, n, b, n], copies)
        elif name == "cholesky":
            self._call("potrf", [b"L", n, a, n], copies)
        else:
            self._call("getrf", [n, n, a, n, Address(self.pivots)], copies)
            self._determinant(copies[0])
            return
        pool = self.arrays.pool
        self.arrays.sweep(
            (), lambda _: [self.arrays.block.fail_if(pool.load(self.info, Index()).ne(0))]
        )
        kept = Buffer(n * n, np.dtype(bool), np.tri(n, dtype=bool)) if name == "cholesky" else None

        def copy_back(at: list[Index]) -> list[Store]:
            value = pool.load(copies[-1], dot(at, (1, n)))
            value = pool.load(kept, dot(at, (n, 1))).select(value, 0) if kept else value
            return [Store(self.out, flatten([*self.at, *at], self.node.shape), value)]

        self.arrays.sweep((n, width), copy_back)

    def _by_columns(self, operand: Node) -> Buffer:
        copy = Buffer(math.prod(operand.shape[-2:]), operand.dtype)

        def stores(at: list[Index]) -> list[Store]:
            position = broadcast_position([*self.at, *at], operand.shape)
            value = self.arrays.pool.load(self.arrays.buffer_of(operand), position)
            return [Store(copy, dot(at, (1, self.size)), value)]

        self.arrays.sweep(operand.shape[-2:], stores)
        return copy

    def _call(self, name: str, arguments: list[Any], matrices: list[Buffer]) -> None:
        written = [*matrices, self.pivots, self.info]
        call = LibraryCall(_routine(name, self.node), [*arguments, Address(self.info)], written)
        self.arrays.block.append(call)

    def _determinant(self, factors: Buffer) -> None:
        arrays, n, dtype = self.arrays, self.size, self.node.dtype
        is_sign = self.node.primitive.name == "det_sign"
        rows = Buffer(n, _INT, np.arange(1, n + 1, dtype=_INT))
        total, zeros = Buffer(1, dtype), Buffer(1, np.dtype(bool))
        arrays.block.fill(total, "add")
        arrays.block.fill(zeros, "max")

        def add_up(at: list[Index]) -> list[Store]:
            pivot = arrays.pool.load(factors, dot(at, [n + 1]))
            is_swapped = arrays.pool.load(self.pivots, at[0]).ne(arrays.pool.load(rows, at[0]))
            term = (is_swapped ^ (pivot < 0)).cast(dtype) if is_sign else tiny_linalg.log_abs(pivot)
            return [Store(total, Index(), term, "add"), Store(zeros, Index(), pivot.eq(0), "max")]

        arrays.sweep((n,), add_up)
        value = arrays.pool.load(total, Index())
        if is_sign:
            is_even = (value * 0.5).apply("floor").eq(value * 0.5)
            value = arrays.pool.load(zeros, Index()).select(0, is_even.select(value.like(1), -1))
        arrays.sweep((), lambda _: [Store(self.out, flatten(self.at, self.node.shape), value)])
