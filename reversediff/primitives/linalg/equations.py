"""Matrix equations. The rule of each solves the adjoint equation, which is Sylvester's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from reversediff.loading import load_whole
from reversediff.primitives.core import Primitive, Spec, Value
from reversediff.primitives.guards import vouched
from reversediff.primitives.linalg.basic import matmul, solve_or_nan, stacked, unless_idle
from reversediff.primitives.reductions import sum_to

_UNSOLVED = (
    "SciPy's result does not solve this Riccati equation, so it has no derivative that the equation"
    " implies. Pass balanced=False."
)


def _infer_sylvester(*specs: Spec) -> Spec:
    stack = np.broadcast_shapes(*(spec.shape[:-2] for spec in specs))
    return Spec(stack + specs[-1].shape[-2:], specs[-1].dtype)


def _sylvester(*operands: Value) -> Value:
    solve = load_whole("scipy.linalg").solve_sylvester
    shape, dtype = _infer_sylvester(*operands)
    result = np.full(shape, np.nan, dtype)
    stacks = [np.broadcast_to(x, shape[:-2] + x.shape[-2:]) for x in operands]
    for index in np.ndindex(shape[:-2]) if result.size else ():
        a, b, q = (x[index] for x in stacks)
        if np.isfinite(a).all() and np.isfinite(b).all():
            result[index] = solve(a, b, q)
    return result


# The `x` for which `a @ x + x @ b` is `q`.
sylvester = stacked(Primitive("sylvester", _sylvester, _infer_sylvester))


@sylvester.define_vjp
def _sylvester_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, ...]:
    a, b, q = operands
    pulled = unless_idle(sylvester(a.mT, b.mT, adjoint), adjoint)
    return (
        -sum_to(matmul(pulled, out.mT), a.shape) if wanted[0] else None,
        -sum_to(matmul(out.mT, pulled), b.shape) if wanted[1] else None,
        sum_to(pulled, q.shape),
    )


def lyapunov(u: Value, v: Value, q: Value) -> Value:
    """The `x` for which `u @ x @ v.T + v @ x @ u.T` is `q`."""
    a = solve_or_nan(v, u)
    return sylvester(a, a.mT, solve_or_nan(v, solve_or_nan(v, q).mT).mT)


def _riccati(*operands: Value, is_discrete: bool, is_general: bool, balanced: bool) -> Value:
    name = "solve_discrete_are" if is_discrete else "solve_continuous_are"
    given = operands if is_general else operands[:4]
    solution = getattr(load_whole("scipy.linalg"), name)(*given, balanced=balanced)
    return solution.astype(operands[0].dtype, copy=False)


# SciPy's solution from `(a, b, q, r, e, s)`. Unless it `is_general`, `e` is one and `s` is zero.
riccati = Primitive("riccati", _riccati, lambda a, *_, **__: a, raises=(LinAlgError, ValueError))


@riccati.define_vjp
def _riccati_vjp(
    adjoint: Value,
    x: Value,
    operands: Sequence[Value],
    wanted: Sequence[bool],
    *,
    is_discrete: bool,
    is_general: bool,
    **_: Any,
) -> tuple[Value, ...]:
    """The equation is stationary in the optimal gain, so that can be held fixed."""
    a, b, q, r, e, s = operands
    reach = matmul(b.mT, x)
    if is_discrete:
        gain = solve_or_nan(r + matmul(reach, b), matmul(reach, a) + s.mT)
    else:
        gain = solve_or_nan(r, matmul(reach, e) + s.mT)
    closed = a - matmul(b, gain)
    pencil = ((closed - e) / 2, closed + e) if is_discrete else (closed, e)
    by_q = unless_idle(lyapunov(*pencil, (adjoint + adjoint.mT) / -2), adjoint)
    if is_general:
        # Balancing with an `e` that is not diagonal makes SciPy return something else.
        u, v = pencil
        half = matmul(matmul(u.mT, x), v) - matmul(s, gain)
        terms = half, half.mT, q, matmul(matmul(gain.mT, r), gain)
        size = np.max(abs(q)) + np.max(abs(x)) * np.max(abs(u)) * np.max(abs(v))
        is_solved = ~(np.max(abs(sum(terms))) > 1e-7 * size)
        by_q = vouched(by_q, is_solved, message=_UNSOLVED)
    through_closed, through_e = (2 * matmul(matmul(x, m), by_q) for m in (closed, e))
    by_a, by_e = (through_closed, -through_e) if is_discrete else (through_e, through_closed)
    spread = matmul(by_q, gain.mT)
    return by_a, -matmul(by_a, gain.mT), by_q, matmul(gain, spread), by_e, -2 * spread


def _nearest_orthogonal(a: Value, *, is_proper: bool) -> Value:
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, _, vh = np.linalg.svd(np.where(finite, a, 0))
    if is_proper:
        u[..., -1] *= np.sign(np.linalg.det(u @ vh))[..., None]
    return np.where(finite, u @ vh, np.nan)


# The orthogonal factor of a square matrix, or the nearest rotation if it `is_proper`. Unlike the
# singular vectors that it is made of, it is smooth where singular values meet.
nearest_orthogonal = stacked(Primitive("nearest_orthogonal", _nearest_orthogonal, lambda a, **_: a))


@nearest_orthogonal.define_vjp
def _nearest_orthogonal_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], *_: Any, **__: Any
) -> tuple[Value]:
    stretch, turn = matmul(out.mT, operands[0]), matmul(out.mT, adjoint)
    turn = turn - turn.mT
    if out.shape[-1] == 3:
        # In terms of the axis of the turn, the equation is regular for a matrix of rank two.
        size = np.sum(np.diagonal(stretch, 0, -2, -1), -1, keepdims=True)[..., None]
        axis = turn[..., [2, 0, 1], [1, 2, 0]][..., None]
        axis = solve_or_nan(size * np.eye(3, dtype=out.dtype) - stretch, axis)[..., 0]
        signs = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], out.dtype)
        spin = signs * axis[..., np.array([[0, 2, 1], [2, 0, 0], [1, 0, 0]])]
    else:
        spin = sylvester(stretch, stretch, turn)
    return (unless_idle(matmul(out, spin), adjoint),)
