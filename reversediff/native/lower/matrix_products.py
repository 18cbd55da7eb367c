"""Lowering matrix products: inline when tiny, as a kernel when thin, and otherwise by BLAS."""

from collections.abc import Sequence
from functools import reduce

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import SHORT_AXIS, TINY, broadcast_position
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.indices import Index, dot, flatten, unflatten
from reversediff.native.ir.statements import Address, LibraryCall, Store
from reversediff.native.lower.arrays import Arrays
from reversediff.native.lower.blas import uses_blas
from reversediff.native.symbols import routine_name
from reversediff.primitives.layout import Layout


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

    if uses_blas(node, arrays.target):
        _call_gemm(arrays, node)
    elif inner <= 4 or (inner <= TINY and node.size <= TINY):
        arrays.define(node, recipe, inner * (1 + sum(arrays.costs.get(x, 0) for x in (a, b))))
    else:
        buffer = Buffer(node.size, node.dtype)
        arrays.block.fill(buffer, "add", node.shape)
        # With its axes in the matrix's own order, `x @ A` can share a pass with `A @ y`.
        place = node.ndim - 2 if _sums_across_rows(arrays, node) else node.ndim

        def stores(index: list[Index]) -> list[Store]:
            at = [*index[:place], *index[place + 1 :]]
            return [Store(buffer, flatten(at, node.shape), term(at, index[place]), "add")]

        # Unrolling a stack would take the registers that each of its products can use better.
        stack = node.ndim - 2 if min(node.shape[-2:]) > SHORT_AXIS else 0
        arrays.sweep((*node.shape[:place], inner, *node.shape[place:]), stores, stack)
        arrays.adopt(node, buffer)


def _sums_across_rows(arrays: Arrays, node: Node) -> bool:
    """Whether the larger factor is summed along the axis of its longer stride."""
    a, b = node.operands
    matrix = a if a.size > b.size else b
    down, across = arrays.strides_of(matrix)[-2:]
    return (abs(down) > abs(across)) == (matrix is b)


def _as_blas_operand(arrays: Arrays, node: Node) -> tuple[Address, Layout]:
    """Where the matrices are held, looking through a slice or a transpose if BLAS can."""
    layout = Layout(0, node.shape, arrays.strides_of(node))
    if _leading_dimension(layout) or _leading_dimension(_swapped(layout)):
        return Address(*arrays.strided(node)[:2]), layout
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
    with arrays.block.for_each(node.shape[:-2]) as at:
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
        arrays.block.append(LibraryCall(routine_name("gemm", node.dtype), arguments, [out]))
