"""Products, solves and factorisations. Operands are matrices of one dtype, or stacks of them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from reversediff.loading import load_whole
from reversediff.primitives.core import (
    FLOAT,
    DType,
    Primitive,
    Rule,
    Shape,
    Spec,
    Traced,
    Value,
    align_batch_axes,
    compact,
)
from reversediff.primitives.elementwise import has_nan, scale, silence, where
from reversediff.primitives.reductions import (
    MOST_SINGLE_TERMS,
    is_long_for,
    keep_axes,
    reduce_max,
    reduce_sum,
    sum_to,
)


def stacked(primitive: Primitive) -> Primitive:
    """Declare that a primitive broadcasts over leading axes, which is all that batching needs."""

    def batch(operands: Sequence[Value], batched: Sequence[bool], **params: Any) -> Value:
        return primitive(*align_batch_axes(operands, batched), **params)

    primitive.define_batch(batch)
    return primitive


def _infer_product(a: Spec, b: Spec, **_: Any) -> Spec:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Spec((*stack, a.shape[-2], b.shape[-1]), a.dtype)


def _infer_scalar(a: Spec) -> Spec:
    return Spec(a.shape[:-2], a.dtype)


def _matmul(a: Value, b: Value, out: Value = None) -> Value:
    if a.shape[-1] == 1 == b.shape[-2]:
        return np.multiply(a, b, out=out)
    # NumPy would pass over BLAS for a broadcast matrix.
    a = np.ascontiguousarray(a) if 0 in a.strides[-2:] else a
    b = np.ascontiguousarray(b) if 0 in b.strides[-2:] else b
    return np.matmul(a, b, out=out)


matmul = Primitive("matmul", _matmul, _infer_product)


def _met_by(factor: Value, other: Value, axis: int) -> Value:
    """`factor`, made finite in the rows or columns that `other` multiplies only by zeros."""
    if not isinstance(factor, Traced) and np.isfinite(compact(factor)).all():
        return factor
    axes = (other.ndim + axis,)
    used = keep_axes(reduce_max(other != 0, axes=axes), other.shape, axes)
    if not isinstance(used, Traced) and used.all():
        return factor
    return silence(used.mT, factor, factor)


def _silenced(a: Value, b: Value) -> tuple[Value, Value]:
    """The factors of `a @ b`, where a column or row of zeros in either silences the other."""
    return _met_by(a, b, -1), _met_by(b, a, -2)


def unless_idle(result: Value, adjoint: Value, axes: Shape = (-2, -1)) -> Value:
    """`result`, made finite for each matrix (or column) whose adjoint is all zeros."""
    if not result.size or (not isinstance(result, Traced) and np.isfinite(result).all()):
        return result
    return silence(np.any(adjoint != 0, axes, keepdims=True), result, result)


def summed_product(a: Value, b: Value, shape: Shape) -> Value:
    """`sum_to(a @ b, shape)`, without forming a stack of products only to add them up."""
    if len(shape) == 2 and a.ndim > 2 and a.shape[:-2] == b.shape[:-2]:
        inner = math.prod(b.shape[:-1])
        return _long_product(a.mT.reshape(inner, shape[0]).mT, b.reshape(inner, shape[1]))
    return sum_to(_long_product(a, b), shape)


def _is_long(dtype: DType, inner: int) -> bool:
    """Whether a product is worth splitting, since in single precision even BLAS loses digits."""
    return is_long_for(dtype, inner // 8)


def _long_product(a: Value, b: Value) -> Value:
    """`a @ b`. If it is long, blocks of the inner axis are multiplied apart and then added up."""
    if not _is_long(a.dtype, inner := a.shape[-1]):
        return matmul(a, b)
    # The products of the blocks must not take more room than the factors do.
    length = max(MOST_SINGLE_TERMS, min(a.shape[-2], b.shape[-1], inner))
    whole = inner - inner % length

    def blocks(x: Value) -> Value:
        return x[..., :whole, :].reshape(*x.shape[:-2], whole // length, length, x.shape[-1])

    parts = matmul(blocks(a.mT).mT, blocks(b))
    total = reduce_sum(parts.astype(FLOAT), axes=(parts.ndim - 3,)).astype(a.dtype)
    return total + matmul(a[..., whole:], b[..., whole:, :]) if whole < inner else total


@matmul.define_vjp
def _matmul_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, Value]:
    a, b = operands
    if not out.size:
        return None, None
    is_plain = type(adjoint) is type(a) is type(b) is np.ndarray
    if is_plain and out.ndim == 2 and not _is_long(out.dtype, max(out.shape)):
        # Only a NaN could show that a zero met something infinite.
        by_a = _matmul(adjoint, b.T) if wanted[0] else None
        by_b = _matmul(a.T, adjoint) if wanted[1] else None
        if not (wanted[0] and has_nan(by_a)) and not (wanted[1] and has_nan(by_b)):
            return by_a, by_b
    return (
        summed_product(*_silenced(adjoint, b.mT), a.shape) if wanted[0] else None,
        summed_product(*_silenced(a.mT, adjoint), b.shape) if wanted[1] else None,
    )


@matmul.define_jvp
def _matmul_jvp(tangents: Sequence[Value], out: Value, operands: Sequence[Value]) -> Value:
    (a, b), (da, db) = operands, tangents
    if not a.size or not b.size:
        return None
    left = None if da is None else matmul(*_silenced(da, b))
    right = None if db is None else matmul(*_silenced(a, db))
    return right if left is None else left if right is None else left + right


@matmul.define_batch
def _matmul_batch(operands: Sequence[Value], batched: Sequence[bool]) -> Value:
    a, b = operands
    # Against one shared matrix, a batch is a single taller product.
    if not batched[1] and b.ndim == 2:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b).reshape(*a.shape[:-1], b.shape[-1])
    if not batched[0] and a.ndim == 2:
        return _matmul_batch((b.mT, a.mT), (True, False)).mT
    return matmul(*align_batch_axes(operands, batched))


def _solver(name: str, evaluate: Rule, *, can_raise: bool = True) -> Primitive:
    primitive = Primitive(name, evaluate, _infer_product, raises=(LinAlgError,) * can_raise)

    @primitive.define_batch
    def batch(operands: Sequence[Value], batched: Sequence[bool], **params: Any) -> Value:
        a, b = operands
        if batched[0] or a.ndim > 2 or b.ndim > 3:
            return primitive(*align_batch_axes(operands, batched), **params)
        # One shared matrix is factorised once, for all the right-hand sides.
        size, rows, columns = b.shape
        solved = primitive(a, b.transpose(1, 0, 2).reshape(rows, size * columns), **params)
        return solved.reshape(rows, size, columns).transpose(1, 0, 2)

    return primitive


def _solve_or_nan(a: Value, b: Value) -> Value:
    try:
        return np.linalg.solve(a, b)
    except LinAlgError:
        singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
        solved = np.linalg.solve(np.where(singular, np.eye(a.shape[-1], dtype=bool), a), b)
        return np.where(singular, np.nan, solved)


solve = _solver("solve", np.linalg.solve)
solve_or_nan = _solver("solve_or_nan", _solve_or_nan, can_raise=False)


def _solve_vjp(
    solver: Primitive, adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, Value]:
    a, b = operands
    pulled = unless_idle(solver(a.mT, adjoint), adjoint, (-2,))
    return _by_matrix(pulled, out, a) if wanted[0] else None, sum_to(pulled, b.shape)


solve.define_vjp(partial(_solve_vjp, solve))
solve_or_nan.define_vjp(partial(_solve_vjp, solve_or_nan))


def inverse_transpose(a: Value) -> Value:
    """NaN for a singular matrix."""
    return solve_or_nan(a.mT, np.eye(a.shape[-1], dtype=a.dtype))


def _by_matrix(pulled: Value, solution: Value, a: Value) -> Value:
    factors = _silenced(pulled, solution.mT) if pulled.size else (pulled, solution.mT)
    return -summed_product(*factors, a.shape)


def triangle(a: Value, *, lower: bool) -> Value:
    mask = np.tri(a.shape[-1], dtype=bool)
    return where(mask if lower else mask.T, a, 0)


def _solve_triangular(a: Value, b: Value, *, lower: bool) -> Value:
    if a.ndim > 2 or b.ndim > 2 or not b.size:
        return np.linalg.solve(triangle(a, lower=lower), b)
    return load_whole("scipy.linalg").solve_triangular(a, b, lower=lower, check_finite=False)


# Reads only one triangle of its first operand.
solve_triangular = _solver("solve_triangular", _solve_triangular)


@solve_triangular.define_vjp
def _solve_triangular_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, lower: bool
) -> tuple[Value, Value]:
    a, b = operands
    pulled = unless_idle(solve_triangular(a.mT, adjoint, lower=not lower), adjoint, (-2,))
    by_matrix = triangle(_by_matrix(pulled, out, a), lower=lower) if wanted[0] else None
    return by_matrix, sum_to(pulled, b.shape)


# The lower factor, from the lower triangle alone.
cholesky = stacked(Primitive("cholesky", np.linalg.cholesky, lambda a: a, raises=(LinAlgError,)))


@cholesky.define_vjp
def _cholesky_vjp(adjoint: Value, out: Value, *_: Any) -> tuple[Value]:
    """Murray (2016), with the result folded onto the triangle that is read."""
    size = out.shape[-1]
    halved_diagonal = (np.tri(size) - np.eye(size) / 2).astype(out.dtype)
    inner = halved_diagonal * matmul(out.mT, triangle(adjoint, lower=True))
    half = solve_triangular(out.mT, inner + inner.mT, lower=False)
    return (unless_idle(halved_diagonal * solve_triangular(out.mT, half.mT, lower=False), adjoint),)


det_sign = stacked(Primitive("det_sign", lambda a: np.linalg.slogdet(a).sign, _infer_scalar))
log_abs_det = stacked(
    Primitive("log_abs_det", lambda a: np.linalg.slogdet(a).logabsdet, _infer_scalar)
)


@log_abs_det.define_vjp
def _log_abs_det_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value]:
    # A singular matrix has no derivative here, but it raises nothing in `slogdet` either.
    return (scale(adjoint.reshape(*out.shape, 1, 1), inverse_transpose(*operands)),)
