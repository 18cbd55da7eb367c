"""How primitives are computed straight into a buffer, where NumPy allows that.

A binder is `(borrow, out, *operands, **params)`. It returns the call that fills `out`, or None if
these arrays need the primitive's own `evaluate`. Any scratch space comes from `borrow`.
`out` is compact and apart from the operands, which are laid out as `LAYOUTS` asks.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.linalg import _umath_linalg

from reversediff.loading import load_whole
from reversediff.primitives.bound_calls import Call, in_turn, ufunc_call
from reversediff.primitives.core import BOOL, FLOAT, Array, Primitive, R, Spec
from reversediff.primitives.elementwise import has_nan, scale, silence, where
from reversediff.primitives.guards import checked_index
from reversediff.primitives.linalg import basic, matrix_functions
from reversediff.primitives.movement import gather, scatter, scatter_add
from reversediff.primitives.numpy_loops import sum_by_numpy
from reversediff.primitives.products import cumprod, product
from reversediff.primitives.reductions import (
    cumsum,
    is_summed_in_order,
    ordered_sum,
    reduce_max,
    reduce_min,
    reduce_sum,
    summing,
)

Borrow: TypeAlias = Callable[[Spec], Array]

BINDERS: dict[Primitive, Callable[..., Call | None]] = {}


def _binds(primitive: Primitive) -> Callable[[R], R]:
    def register(binder: R) -> R:
        BINDERS[primitive] = binder
        return binder

    return register


@_binds(where)
def _where(borrow: Borrow, out: Array, condition: Array, x: Array, y: Array) -> Call:
    def run() -> None:
        out[...] = y
        np.copyto(out, x, where=mask)

    if (mask := condition).dtype == BOOL:
        return run
    mask = borrow(Spec(condition.shape, BOOL))
    return in_turn(partial(np.not_equal, condition, 0, out=mask), run)


@_binds(scale)
def _scale(borrow: Borrow, out: Array, *factors: Array) -> Call:
    multiply, mask = ufunc_call(np.multiply, out, *factors), borrow(Spec(out.shape, BOOL))

    def run() -> None:
        multiply()
        if has_nan(out):
            for factor in factors:
                np.copyto(out, 0, where=np.equal(factor, 0, out=mask))

    return run


@_binds(silence)
def _silence(borrow: Borrow, out: Array, used: Array, x: Array, witness: Array) -> Call:
    kept = borrow(Spec(out.shape, BOOL))
    return in_turn(
        partial(np.isfinite, witness, out=kept),
        partial(np.logical_or, kept, used, out=kept),
        _where(borrow, out, kept, x, np.zeros((), out.dtype)),
    )


@_binds(checked_index)
def _checked_index(borrow: Borrow, out: Array, index: Array, *, length: int) -> Call:
    return partial(checked_index.evaluate, index, length=length, out=out)


@_binds(gather)
def _gather(borrow: Borrow, out: Array, base: Array, positions: Array) -> Call:
    # Positions are in range, and only a mode that cannot raise writes straight to `out`.
    return partial(base.take, positions, None, out, "clip")


@_binds(reduce_sum)
def _sum(borrow: Borrow, out: Array, x: Array, *, axes: tuple[int, ...]) -> Call:
    return summing(x, axes, out)


def _folding(ufunc: Any, borrow: Borrow, out: Array, x: Array, *, axes: tuple[int, ...]) -> Call:
    return partial(ufunc.reduce, x, axes, x.dtype, out)


def _running(ufunc: Any, borrow: Borrow, out: Array, x: Array, *, axis: int) -> Call:
    return partial(ufunc.accumulate, x, axis, x.dtype, out)


BINDERS |= {p: partial(_folding, p.ufunc) for p in (reduce_max, reduce_min, sum_by_numpy, product)}
BINDERS |= {p: partial(_running, p.ufunc) for p in (cumsum, cumprod)}


@_binds(ordered_sum)
def _ordered_sum(borrow: Borrow, out: Array, x: Array, *, axes: tuple[int]) -> Call:
    (axis,) = axes
    if is_summed_in_order(x, axis):
        return partial(np.add.reduce, x, axis, x.dtype, out)
    totals = borrow(Spec(x.shape, x.dtype))
    last = np.moveaxis(totals, axis, -1)[..., -1]
    return in_turn(_running(np.add, borrow, totals, x, axis=axis), partial(np.copyto, out, last))


@_binds(basic.matmul)
def _matmul(borrow: Borrow, out: Array, a: Array, b: Array) -> Call:
    return partial(np.matmul, a, b, out)


# `numpy.linalg` takes no `out`, but the ufuncs behind it do. They differ from it in keeping to
# single precision, and in giving NaN where it would raise.


def _or_evaluate(
    attempt: Call, primitive: Primitive, out: Array, *operands: Array, **params: Any
) -> Call | None:
    """`attempt`, leaving it to the primitive to say what a NaN in `out` stands for."""

    def run() -> None:
        attempt()
        if has_nan(out):
            out[...] = primitive.evaluate(*operands, **params)

    return run if out.dtype == FLOAT and out.size else None


def _solving(solver: Primitive, borrow: Borrow, out: Array, a: Array, b: Array) -> Call | None:
    return _or_evaluate(partial(_umath_linalg.solve, a, b, out), solver, out, a, b)


BINDERS.update({solver: partial(_solving, solver) for solver in (basic.solve, basic.solve_or_nan)})


@_binds(basic.solve_triangular)
def _solve_triangular(borrow: Borrow, out: Array, a: Array, b: Array, **params: Any) -> Call | None:
    if out.ndim > 2:
        square, mask = borrow(Spec(a.shape, a.dtype)), np.tri(a.shape[-1], dtype=bool)
        attempt = in_turn(
            _where(borrow, square, mask if params["lower"] else mask.T, a, np.zeros(())),
            partial(_umath_linalg.solve, square, b, out),
        )
    else:
        attempt = _substitution(out, a, b, **params)
    return _or_evaluate(attempt, basic.solve_triangular, out, a, b, **params)


def _substitution(out: Array, a: Array, b: Array, *, lower: bool) -> Call:
    dtrsm = load_whole("scipy.linalg.blas").dtrsm
    # BLAS sees a C-ordered array as its transpose, so it is asked for `out.T @ a.T = b.T`.
    is_fortran, diagonal = a.flags.f_contiguous, a.diagonal()
    options = {"side": 1, "lower": lower == is_fortran, "trans_a": is_fortran, "overwrite_b": True}
    solve = partial(dtrsm, 1.0, a if is_fortran else a.T, out.T, **options)

    def run() -> None:
        out[...] = b if np.count_nonzero(diagonal) == len(diagonal) else np.nan
        solve()

    return run


@_binds(basic.cholesky)
def _cholesky(borrow: Borrow, out: Array, a: Array) -> Call | None:
    return _or_evaluate(partial(_umath_linalg.cholesky_lo, a, out), basic.cholesky, out, a)


@_binds(basic.det_sign)
def _det_sign(borrow: Borrow, out: Array, a: Array) -> Call | None:
    other = borrow(Spec(out.shape, out.dtype))
    return partial(_umath_linalg.slogdet, a, out, other) if a.dtype == FLOAT else None


@_binds(basic.log_abs_det)
def _log_abs_det(borrow: Borrow, out: Array, a: Array) -> Call | None:
    other = borrow(Spec(out.shape, out.dtype))
    return partial(_umath_linalg.slogdet, a, other, out) if a.dtype == FLOAT else None


@_binds(matrix_functions.det)
def _det(borrow: Borrow, out: Array, a: Array) -> Call | None:
    return partial(_umath_linalg.det, a, out) if a.dtype == FLOAT else None


@_binds(matrix_functions.cofactors)
def _cofactors(borrow: Borrow, out: Array, a: Array, *directions: Array) -> Call | None:
    if directions or a.dtype != FLOAT or not a.size:
        return None
    determinant = borrow(Spec((*a.shape[:-2], 1, 1), FLOAT))

    def run() -> None:
        _umath_linalg.det(a, determinant[..., 0, 0])
        _umath_linalg.inv(a, out.mT)
        np.multiply(out, determinant, out=out)
        is_normal = np.abs(determinant, out=determinant).min() >= np.finfo(FLOAT).tiny
        if not (is_normal and np.isfinite(out.sum())):
            out[...] = matrix_functions.cofactors.evaluate(a)

    return run


def _is_compact(array: Array) -> bool:
    return array.flags.c_contiguous


def _is_compact_either_way(array: Array) -> bool:
    return array.flags.forc


def _suits_blas(a: Array) -> bool:
    """Whether each matrix has its rows, or else its columns, compact and in order."""
    (rows, columns), (down, across), item = a.shape[-2:], a.strides[-2:], a.itemsize
    by_rows = (columns == 1 or across == item) and (rows == 1 or down >= columns * item)
    return by_rows or ((rows == 1 or down == item) and (columns == 1 or across >= rows * item))


# How these need their operands laid out. Left to itself, NumPy would copy any other to a new array.
LAYOUTS: dict[Primitive, Sequence[Callable[[Array], bool]]] = {
    gather: [_is_compact, _is_compact],
    scatter: [_is_compact, _is_compact],
    scatter_add: [_is_compact, _is_compact],
    basic.matmul: [_suits_blas, _suits_blas],
    basic.solve_triangular: [_is_compact_either_way],
}
