"""Banded systems: the recurrence of a recursive filter, and LAPACK's solve."""

import math

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import TINY, broadcast_position
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.indices import Axis, Index, dot, flatten
from reversediff.native.ir.statements import Repeat, Store
from reversediff.native.lower.arrays import Arrays
from reversediff.native.lower.lapack import Lapack, Rows
from reversediff.native.symbols import fortran_integer
from reversediff.primitives.core import PRIMITIVES, Primitive


def lower_recurrence(arrays: Arrays, node: Node) -> None:
    """The results follow a run of zeros, and time is their first axis, so that rows vectorise."""
    (feedback, x), pool, (*others, length) = node.operands, arrays.pool, node.shape
    stack, order = tuple(others), feedback.shape[-1]
    weights, source, rows = arrays.buffer_of(feedback), arrays.buffer_of(x), math.prod(stack)
    history, total = Buffer((order + length) * rows, node.dtype), Buffer(rows, node.dtype)
    zero = pool.constant(0, node.dtype)
    arrays.block.sweep((order * rows,), lambda at: [Store(history, at[0], zero)])
    counter, body = Axis(length), arrays.block.body()
    now = counter.index

    def place(at: list[Index], time: Index) -> Index:
        return dot([Index(order), time, flatten(at, stack)], [rows, rows, 1])

    def given(at: list[Index]) -> Expr:
        return pool.load(source, broadcast_position([*at, now], x.shape))

    def term(at: list[Index], k: Index) -> Expr:
        earlier = pool.load(history, place(at, dot([now, k, Index(1)], [1, -1, -1])))
        return pool.load(weights, broadcast_position([*at, k], feedback.shape)) * earlier

    def step(at: list[Index]) -> list[Store]:
        value = given(at)
        # The latest result comes in last, since all else need not wait for it.
        for k in reversed(range(order)):
            value = value - term(at, Index(k))
        return [Store(history, place(at, now), value)]

    def finish(at: list[Index]) -> list[Store]:
        return [Store(history, place(at, now), given(at) - pool.load(total, flatten(at, stack)))]

    if order <= TINY:
        body.sweep(stack, step)
    else:
        body.fill(total, "add")
        body.sweep(
            (*stack, order),
            lambda at: [Store(total, flatten(at[:-1], stack), term(at[:-1], at[-1]), "add")],
        )
        body.sweep(stack, finish)
    arrays.block.append(Repeat(counter, body.statements))
    out = Buffer(node.size, node.dtype)
    arrays.sweep(
        node.shape,
        lambda at: [
            Store(out, flatten(at, node.shape), pool.load(history, place(at[:-1], at[-1])))
        ],
    )
    arrays.adopt(node, out)


def is_banded_solve(primitive: Primitive) -> bool:
    """That primitive exists only once SciPy's linear algebra has been loaded."""
    return primitive is PRIMITIVES.get("solve_banded")


def lower_banded_solve(arrays: Arrays, node: Node) -> None:
    (bands, b), below, lapack = node.operands, node.params["below"], Lapack(arrays)
    (count, size), width = bands.shape, b.shape[1]
    # Pivoting needs room for more diagonals above the others.
    height = count + below
    factors, pivots = Rows.new((), size * height, node.dtype), Rows.new((), size, fortran_integer())
    arrays.sweep(
        bands.shape,
        lambda at: [
            Store(factors.buffer, dot([Index(below), *at], [1, 1, height]), arrays.at(bands, at))
        ],
    )
    x = lapack.by_columns(b, ())
    arguments = [size, below, count - below - 1, width, factors, height, pivots, x, size]
    has_failed = lapack.call("gbsv", arguments, x, factors, pivots)
    arrays.sweep((), lambda _: [arrays.block.fail_if(lapack.read(has_failed, ()))])
    lapack.by_rows(node, x, lambda value, _: value)
