"""Cheaper forms of matrix products whose factors are broadcast or stacked."""

from collections.abc import Sequence

import numpy as np

from reversediff.graph.nodes import Node, unwrapped
from reversediff.passes.rewrites.core import (
    MULTIPLY,
    apply,
    broadcast,
    layout_of,
    reshaped,
    rewrites,
    unbroadcast,
    viewed,
)
from reversediff.primitives.core import FLOAT, PRIMITIVES, Shape, Value, spec_of
from reversediff.primitives.layout import Layout
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.reductions import careful_sum, reduce_sum

_NEGATIVE = PRIMITIVES["negative"]

# Smaller products are unrolled, and cheap as they are.
_FEWEST_SUMMED, _SHORTEST_SUMMED = 4096, 5


@rewrites("matmul")
def _matmul(a: Value, b: Value) -> Value:
    shape, inner = matmul.infer(spec_of(a), spec_of(b)).shape, a.shape[-1]
    if inner <= 1:
        return apply(MULTIPLY, a, b) if inner else np.zeros(shape, a.dtype)
    # A factor that repeats its rows or columns needs only a smaller product.
    left, right = (reshaped(core, core.shape or (1, 1)) for core in map(unbroadcast, (a, b)))
    if left.size == a.size and right.size == b.size:
        if _is_stacked_inside(a, b):
            return _product_across_stack(a, b)
        if _is_stacked_inside(b, a):
            return _transposed(_product_across_stack(_transposed(b), _transposed(a)))
        # One matrix against a stack of vectors is a single product.
        if b.ndim > 2 and b.shape[-1] == 1 and a.size == a.shape[-2] * inner:
            rows, matrix = reshaped(b, (b.size // inner, inner)), reshaped(a, a.shape[-2:]).mT
            return reshaped(apply(matmul, rows, matrix), shape)
        if _meets_many_vectors(a, b):
            return reshaped(_products_with_vectors_as_rows(a, b), shape)
        if a.ndim > 2 and b.size == inner * b.shape[-1] and not _is_strided(a):
            rows, matrix = reshaped(a, (a.size // inner, inner)), reshaped(b, b.shape[-2:])
            return reshaped(apply(matmul, rows, matrix), shape)
        return None
    if left.shape[-1] == right.shape[-2] == 1:
        return broadcast(left * right * inner, shape)
    if left.shape[-1] == 1:
        return broadcast(left * careful_sum(right, (right.ndim - 2,))[..., None, :], shape)
    if right.shape[-2] == 1:
        return broadcast(careful_sum(left, (left.ndim - 1,))[..., None] * right, shape)
    return broadcast(apply(matmul, left, right), shape)


def is_sum_of_product(x: Value, axes: Shape) -> bool:
    """Whether these axes include the rows or columns of a large product, transposed or negated."""
    if type(x) is not Node or x.size < _FEWEST_SUMMED or x.dtype != FLOAT:
        return False
    if x.primitive is _NEGATIVE:
        return is_sum_of_product(x.operands[0], axes)
    product, layout = layout_of(x) or (x, Layout.contiguous(x.shape))
    if type(product) is not Node or product.primitive is not matmul:
        return False
    order = layout.order_in(product.shape)
    if order is None or min(product.shape[-2:]) < _SHORTEST_SUMMED:
        return False
    return any(order[axis] >= x.ndim - 2 for axis in axes)


def sum_of_product(x: Value, *, axes: Shape) -> Value:
    """A sum, by way of a thinner product if there is one.

    In the reverse of GradBench's gmm, that spares one product in three. It is not for the function
    itself, whose product may take exact differences of large numbers, or make a NaN.
    """
    if not is_sum_of_product(x, axes):
        return reduce_sum(x, axes=axes)
    if x.primitive is _NEGATIVE:
        return -sum_of_product(x.operands[0], axes=axes)
    product, layout = layout_of(x) or (x, Layout.contiguous(x.shape))
    order = layout.order_in(product.shape)
    assert order is not None
    (a, b), summed = map(unwrapped, product.operands), {order[axis] - x.ndim for axis in axes}
    a = careful_sum(a, (a.ndim - 2,))[..., None, :] if -2 in summed else a
    b = careful_sum(b, (b.ndim - 1,))[..., None] if -1 in summed else b
    return apply(reduce_sum, _permuted(apply(matmul, a, b), order), axes=axes)


def _is_strided(value: Value) -> bool:
    found = layout_of(value)
    return found is not None and not found[1].is_contiguous


def _permuted(value: Value, axes: Sequence[int]) -> Value:
    return viewed(value, Layout.contiguous(value.shape).transposed(axes))


def _transposed(value: Value) -> Value:
    return _permuted(value, [*range(value.ndim - 2), -1, -2])


def _is_stacked_inside(a: Value, other: Value) -> bool:
    """Whether the first axis of `a` is a stack that is innermost in memory, and its alone."""

    def is_inside(x: Value) -> bool:
        if x.ndim <= 2:
            return False
        if isinstance(x, np.ndarray):
            return x.strides[0] == x.itemsize
        found = layout_of(x)
        return found is not None and found[1].strides[0] == 1

    is_shared = other.ndim > a.ndim or (other.ndim == a.ndim and other.shape[0] > 1)
    return is_inside(a) and not is_shared and not is_inside(other)


def _product_across_stack(a: Value, b: Value) -> Value:
    """`a @ b`, as `b.T` times matrices whose columns run along the stack of `a`."""
    *stack, inner, columns = b.shape[b.ndim == a.ndim :]
    shared = reshaped(_transposed(b), (*stack, 1, columns, inner))
    product = apply(matmul, shared, _permuted(a, [*range(1, a.ndim), 0]))
    return _permuted(product, [-1, *range(product.ndim - 1)])


def _meets_many_vectors(a: Value, b: Value) -> bool:
    """Whether each matrix in the stack `a` meets all the vectors along the first axis of `b`."""
    stack = b.shape[1:-2]
    is_shared = a.shape[:-2] in (stack, (1, *stack))
    return bool(stack) and is_shared and b.shape[0] > 1 and b.shape[-1] == 1


def _products_with_vectors_as_rows(a: Value, b: Value) -> Value:
    rows = _permuted(reshaped(b, b.shape[:-1]), [*range(1, b.ndim - 2), 0, -1])
    product = apply(matmul, rows, _transposed(reshaped(a, a.shape[1 - b.ndim :])))
    return _permuted(product, [-2, *range(product.ndim - 2), -1])
