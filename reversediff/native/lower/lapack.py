"""Calling LAPACK on each matrix of a stack, through copies that are stored by columns."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import broadcast_position
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.indices import Index, dot, flatten
from reversediff.native.ir.statements import Address, LibraryCall, Store
from reversediff.native.lower.arrays import Arrays
from reversediff.native.symbols import fortran_integer, linear_algebra_routine, routine_name
from reversediff.primitives.core import BOOL, INDEX, DType, Shape
from reversediff.primitives.layout import c_strides


class Rows(NamedTuple):
    """A stack with `length` elements for each member."""

    buffer: Buffer
    stack: Shape
    length: int

    @staticmethod
    def new(stack: Shape, length: int, dtype: DType) -> "Rows":
        return Rows(Buffer(math.prod(stack) * length, dtype), stack, length)

    def address(self, member: Sequence[Index], position: Index = Index()) -> Address:  # noqa: B008
        """`member` may index a larger stack, against which this one broadcasts."""
        start = broadcast_position(member, self.stack)
        return Address(self.buffer, dot([start, position], [self.length, 1]))


class Work(NamedTuple):
    """Working memory, as an argument. With no length, it is as long as the routine asks.

    It then stands for two arguments: the memory and its length.
    """

    dtype: DType
    length: int | None = None


class Factors(NamedTuple):
    """LU factors, as `getrf` leaves them. They serve a matrix and its transpose alike."""

    triangles: Rows
    pivots: Rows
    is_singular: Rows


class Lapack:
    """The calls of one block, in which each matrix is factorised only once."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._block, self._pool = arrays, arrays.block, arrays.pool
        self._factors: dict[Any, Factors] = {}
        self._orders: dict[Factors, Rows] = {}

    def read(self, rows: Rows, member: Sequence[Index], position: Index = Index()) -> Expr:  # noqa: B008
        return self._pool.load(*rows.address(member, position))

    def by_columns(
        self,
        node: Node,
        stack: Shape,
        dtype: DType | None = None,
        prepare: Callable[[Expr], Expr] = lambda x: x,
    ) -> Rows:
        (height, width), dtype = node.shape[-2:], node.dtype if dtype is None else dtype
        copy = Rows.new(stack, height * width, dtype)

        def stores(at: list[Index]) -> list[Store]:
            value = self._arrays.element(node, broadcast_position(at, node.shape)).cast(dtype)
            return [Store(*copy.address(at[:-2], dot(at[-2:], (1, height))), prepare(value))]

        self._arrays.sweep((*stack, height, width), stores)
        return copy

    def to_read(self, node: Node) -> tuple[Rows | Address, bool]:
        """Square matrices that LAPACK will not change, and whether it sees their transposes."""
        size, strides = node.shape[-1], self._arrays.strides_of(node)
        if strides not in ((size, 1), (1, size)):
            return self.by_columns(node, node.shape[:-2]), False
        buffer, start, strides = self._arrays.strided(node)
        return Address(buffer, start), strides[1] == 1

    def by_rows(self, node: Node, copy: Rows, finish: Callable[[Expr, list[Index]], Expr]) -> None:
        """Store `node`, from a copy by columns whose elements `finish` may change."""
        out = Buffer(node.size, node.dtype)

        def stores(at: list[Index]) -> list[Store]:
            value = self.read(copy, at[:-2], dot(at[-2:], (1, node.shape[-2])))
            return [Store(out, flatten(at, node.shape), finish(value, at))]

        self._arrays.sweep(node.shape, stores)
        self._arrays.adopt(node, out)

    def call(self, name: str, arguments: Sequence[Any], *written: Rows) -> Rows:
        """Call a routine for each member of the first stack written. Returns where it failed."""
        stack, dtype = written[0].stack, written[0].buffer.dtype
        info, has_failed = Rows.new((), 1, fortran_integer()), Rows.new(stack, 1, BOOL)
        routine = routine_name(name, dtype)
        arguments, work = _with_working_memory(routine, arguments)
        with self._block.for_each(stack) as member:
            listed = [x.address(member) if isinstance(x, Rows) else x for x in (*arguments, info)]
            buffers = [rows.buffer for rows in (*written, *work, info)]
            self._block.append(LibraryCall(routine, listed, buffers))
            flag = self.read(info, ()).ne(0)
            self._block.sweep((), lambda _: [Store(*has_failed.address(member), flag)])
        return has_failed

    def fail_where(self, has_failed: Rows) -> None:
        self._arrays.sweep(
            has_failed.stack, lambda at: [self._block.fail_if(self.read(has_failed, at))]
        )

    def factors(self, node: Node) -> tuple[Factors, bool]:
        """The factors of a node or of its transpose, and whether it is the latter."""
        base, start, strides = node, 0, c_strides(node.shape)
        if self._arrays.is_view(node):
            base, offset = node.operands
            start, strides = int(offset.params["value"]), node.params["strides"]
        stack, size = node.shape[:-2], node.shape[-1]
        # A broadcast axis, or one of length one, does not make another matrix.
        steps = [step * (n > 1) for n, step in zip(stack, strides, strict=False)]
        stack = tuple(n if step else 1 for n, step in zip(stack, steps, strict=True))
        own, swapped = (
            (base, start, stack, size, *steps, *last) for last in (strides[-2:], strides[:-3:-1])
        )
        if own not in self._factors and swapped not in self._factors:
            lu, pivots = self.by_columns(node, stack), Rows.new(stack, size, fortran_integer())
            is_singular = self.call("getrf", [size, size, lu, size, pivots], lu, pivots)
            self._factors[own] = Factors(lu, pivots, is_singular)
        return self._factors.get(own) or self._factors[swapped], own not in self._factors

    def row_order(self, factors: Factors) -> Callable[[Sequence[Index], int], Index]:
        """For a member of the stack and a row of its factors, the row that was moved there."""
        _, stack, size = factors.pivots
        if (order := self._orders.get(factors)) is None:
            dtype = factors.triangles.buffer.dtype
            order = self._orders[factors] = Rows.new(stack, size, dtype)
            counts = Rows(self._pool.constant_buffer(np.arange(size, dtype=dtype)), (), size)
            self._arrays.sweep(
                (*stack, size),
                lambda at: [Store(*order.address(at[:-1], at[-1]), self.read(counts, (), at[-1]))],
            )
            with self._block.for_each(stack) as at:
                arguments = [1, order.address(at), size, 1, size, factors.pivots.address(at), 1]
                call = LibraryCall(routine_name("laswp", dtype), arguments, [order.buffer])
                self._block.append(call)
        return lambda member, row: self.read(order, member, Index(row)).cast(INDEX).as_index()


def _with_working_memory(routine: str, arguments: Sequence[Any]) -> tuple[list[Any], list[Rows]]:
    """The arguments with memory in place of each Work, and that memory."""
    asked = iter(_lengths_asked(routine, arguments))
    listed: list[Any] = []
    memory: list[Rows] = []
    for x in arguments:
        if isinstance(x, Work):
            memory.append(rows := Rows.new((), x.length or next(asked), x.dtype))
            listed += [rows] if x.length else [rows, rows.length]
        else:
            listed.append(x)
    return listed, memory


def _lengths_asked(routine: str, arguments: Sequence[Any]) -> list[int]:
    """Given lengths of -1, a routine only writes the best ones at the start of its memory."""
    if not any(isinstance(x, Work) for x in arguments):
        return []
    integer, given, answers = fortran_integer(), [], []
    for x in arguments:
        if isinstance(x, Work) and not x.length:
            answers.append(np.zeros(1, x.dtype))
            given += [answers[-1], np.array(-1, integer)]
        elif isinstance(x, Rows | Work):
            given.append(np.zeros(1))
        else:
            given.append(np.array(x, integer if isinstance(x, int) else None))
    given.append(info := np.zeros((), integer))
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(given))
    prototype(linear_algebra_routine(routine))(*(x.ctypes.data for x in given))
    assert not info, f"{routine} refused argument {-info}"
    # Single precision may have rounded a long length down.
    return [int(float(x[0]) * (1 + 2.0**-22 * (x.dtype == np.float32))) for x in answers]
