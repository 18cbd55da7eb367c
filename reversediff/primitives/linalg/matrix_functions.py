"""The determinant, differentiable at singular matrices too, and analytic functions of matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.loading import load_whole
from reversediff.primitives.core import Primitive, Spec, Value
from reversediff.primitives.elementwise import scale, stop_gradient, where
from reversediff.primitives.linalg.basic import inverse_transpose, matmul, stacked, unless_idle
from reversediff.primitives.reductions import sum_to
from reversediff.primitives.registry import unsupported

det = stacked(Primitive("det", np.linalg.det, lambda a: Spec(a.shape[:-2], a.dtype)))


@det.define_vjp
def _det_vjp(adjoint: Value, out: Value, operands: Sequence[Value], *_: Any) -> tuple[Value]:
    (a,) = operands
    slopes = _minors_of_three(a) if a.shape[-1] == 3 else cofactors(a)
    return (scale(adjoint.reshape(*out.shape, 1, 1), slopes),)


def _minors_of_three(a: Value) -> Value:
    """Taking the other rows and columns in cyclic order gives each minor its sign."""
    second, third = np.array([1, 2, 0]), np.array([2, 0, 1])
    top, bottom = second[:, None], third[:, None]
    return a[..., top, second] * a[..., bottom, third] - a[..., top, third] * a[..., bottom, second]


def _products_of_others(values: Value) -> Value:
    """For each element along the last axis, the product of the rest, found without dividing."""
    ones = np.ones_like(values[..., :1])
    before = np.cumprod(np.concatenate([ones, values[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([ones, values[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _cofactors_by_svd(a: Value, *directions: Value) -> Value:
    u, s, vh = np.linalg.svd(a)
    size = s.shape[-1]
    if len(directions) > 1:
        # Along a line the result is a polynomial, whose slope the roots of unity give exactly.
        # The radius only affects rounding.
        *others, last = directions
        radius = np.maximum(s[..., max(size - 2 - len(others), 0)], 1e-3 * s[..., 0]) / size
        radius = np.where(radius > 0, radius, 1)[..., None, None]
        length = np.linalg.norm(last, axis=(-2, -1), keepdims=True)
        radius = radius / np.where(length > 0, length, 1)
        steps = (radius * np.exp(2j * np.pi * k / size) for k in range(size))
        return sum(_cofactors_by_svd(a + step * last, *others) / step for step in steps) / size
    identity = np.eye(size, dtype=bool)
    if directions:
        turned = u.conj().mT @ directions[0] @ vh.conj().mT
        minors = _products_of_others(np.where(identity, 1, s[..., None, :])) * ~identity
        core = identity * (minors @ turned.diagonal(0, -2, -1)[..., None]) - minors * turned.mT
    else:
        core = identity * _products_of_others(s)[..., None]
    sign = np.linalg.slogdet(u @ vh).sign[..., None, None]
    return sign * (u.conj() @ core @ vh.conj())


def _cofactors(a: Value, *directions: Value) -> Value:
    if not directions:
        # However ill-conditioned the matrix, the errors of these two factors cancel.
        determinant = np.linalg.det(a)[..., None, None]
        if (abs(determinant) >= np.finfo(a.dtype).tiny).all():
            result = determinant * np.linalg.inv(a).mT
            if np.isfinite(result).all():
                return result
    finite = np.isfinite(sum(directions, a)).all(axis=(-2, -1), keepdims=True)
    result = _cofactors_by_svd(*(np.where(np.isfinite(x), x, 0) for x in (a, *directions)))
    return np.where(finite, result if np.iscomplexobj(a) else result.real, np.nan).astype(a.dtype)


def _infer_cofactors(*specs: Spec) -> Spec:
    return Spec(np.broadcast_shapes(*(spec.shape for spec in specs)), specs[0].dtype)


# The gradient of the determinant of the first operand, differentiated along each of the others.
cofactors = stacked(Primitive("cofactors", _cofactors, _infer_cofactors))


@cofactors.define_vjp
def _cofactors_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> list[Value]:
    """Derivatives commute, so the adjoint is one more direction, or takes the place of one."""
    a, *directions = operands
    kept = [directions, *(directions[:k] + directions[k + 1 :] for k in range(len(directions)))]
    return [
        sum_to(cofactors(a, *others, adjoint), operand.shape) if flag else None
        for operand, others, flag in zip(operands, kept, wanted, strict=True)
    ]


def cofactors_by_inverse(a: Value, *directions: Value) -> Value:
    """`cofactors` by way of the inverse, with NaN wherever that could not be trusted."""
    if len(directions) > 1:
        return cofactors(a, *directions)
    inverse, size = inverse_transpose(a), det(a).reshape(*a.shape[:-2], 1, 1)
    # The two may come from different factorisations, so their product errs in proportion to the
    # condition number. With a direction, the two terms below cancel to that degree as well.
    limits = np.finfo(a.dtype)
    largest = [np.max(abs(x), (-2, -1), keepdims=True) for x in (a, inverse)]
    is_tame = largest[0] * largest[1] < limits.eps ** (-1 / 4 if directions else -1 / 3)
    result = where(is_tame & (abs(size) >= limits.tiny), size, np.nan) * inverse
    for direction in directions:
        growth = np.sum(inverse * direction, (-2, -1), keepdims=True)
        result = growth * result - matmul(matmul(result, direction.mT), inverse)
    return where(np.isfinite(result), result, np.nan)


def _for_each_matrix(function: Any, stack: Value) -> Value:
    return np.reshape([function(a) for a in stack.reshape(-1, *stack.shape[-2:])], stack.shape)


def _matrix_function(name: str) -> Primitive:
    """The primitive for one of the analytic functions of a matrix in `scipy.linalg`."""

    def evaluate(a: Value) -> Value:
        # Some of these would raise for a NaN that is only passing through a derivative.
        finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
        stack = np.where(finite, a, np.eye(a.shape[-1], dtype=bool))
        function = getattr(load_whole("scipy.linalg"), name)
        # Before SciPy 1.16, only expm takes a stack.
        is_one_call = name == "expm" or a.ndim == 2 or not a.size
        result = (function if is_one_call else partial(_for_each_matrix, function))(stack)
        if np.iscomplexobj(result):
            raise unsupported(name, "its result is complex")
        return np.where(finite, result, np.nan).astype(a.dtype, copy=False)

    def along(a: Value, direction: Value) -> Value:
        """The derivative is a corner of the function of `[[a, direction], [0, a]]`."""
        size = a.shape[-1]
        # A large direction would cost squarings or roots, and with them accuracy.
        largest = stop_gradient(np.max(abs(direction), axis=(-2, -1), keepdims=True))
        largest = where(largest > 0, largest, 1)
        top = np.concatenate([a, direction / largest], axis=-1)
        bottom = np.concatenate([np.zeros(a.shape, a.dtype), a], axis=-1)
        return largest * primitive(np.concatenate([top, bottom], axis=-2))[..., :size, size:]

    primitive = stacked(Primitive(name, evaluate, lambda a: a))
    primitive.define_vjp(
        lambda adjoint, out, a, _: (unless_idle(along(a[0].mT, adjoint), adjoint),)
    )
    primitive.define_jvp(lambda tangents, out, operands: along(*operands, *tangents))
    return primitive


expm, logm, sqrtm = map(_matrix_function, ("expm", "logm", "sqrtm"))
