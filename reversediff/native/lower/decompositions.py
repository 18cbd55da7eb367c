"""Lowering `eigh`, `svd` and `qr`, for each matrix of a stack.

The signs of vectors depend on the routine, its options and its precision. So each is called just
as NumPy or SciPy calls it. `numpy.linalg` works in double precision, whatever it is given.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.loading import load_whole
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.indices import Index, dot, flatten
from reversediff.native.ir.statements import Store
from reversediff.native.lower.arrays import Arrays
from reversediff.native.lower.elementwise import is_native
from reversediff.native.lower.lapack import Lapack, Rows, Work
from reversediff.native.symbols import fortran_integer
from reversediff.primitives.core import FLOAT, DType, Primitive, Spec
from reversediff.primitives.linalg.factorisations import eigh, qr, svd


def is_decomposition(node: Node) -> bool:
    """Whether `lower_decomposition` can take it."""
    if node.primitive not in _LOWERINGS:
        return False
    (a,) = node.operands
    return bool(a.size) and is_native(a.dtype) and _has_numpys_signs()


def lower_decomposition(arrays: Arrays, node: Node) -> list[Buffer]:
    """The buffers that hold its results."""
    return _LOWERINGS[node.primitive](_Decomposition(arrays, node))


@cache
def _has_numpys_signs() -> bool:
    """NumPy may be built on another LAPACK than SciPy, and releases differ in their signs."""
    linalg, a = load_whole("scipy.linalg"), np.random.default_rng(0).normal(size=(12, 12))
    pairs = [
        (np.linalg.eigh(a)[1], linalg.eigh(a, driver="evd")[1]),
        (np.linalg.svd(a)[0], linalg.svd(a)[0]),
        (np.linalg.qr(a)[0], linalg.qr(a)[0]),
    ]
    return all(np.allclose(first, second) for first, second in pairs)


class _Decomposition:
    def __init__(self, arrays: Arrays, node: Node) -> None:
        self._arrays, self._lapack, self._node = arrays, Lapack(arrays), node
        (self._a,) = node.operands
        self._stack = self._a.shape[:-2]
        self._dtype = self._a.dtype if node.params.get("driver") else FLOAT

    def eigh(self) -> list[Buffer]:
        params, n = self._node.params, self._a.shape[-1]
        driver, side = params.get("driver") or "evd", b"L" if params["lower"] else b"U"
        if driver in ("ev", "evd"):
            vectors, values = self._finite_copy(), self._new(n)
            work = [Work(self._dtype), *[Work(fortran_integer())] * (driver == "evd")]
            arguments = [b"V", side, n, vectors, n, values, *work]
            self._lapack.fail_where(self._lapack.call("sy" + driver, arguments, vectors, values))
        else:
            values, vectors = self._some_eigenvectors(driver, side, None)
        if subset := params.get("subset"):
            (first, last), chosen = subset, self._some_eigenvectors(driver, side, subset)[1]

            def replace(at: list[Index]) -> list[Store]:
                place = vectors.address(at[:-1], at[-1].plus(Index(first * n)))
                return [Store(*place, self._lapack.read(chosen, at[:-1], at[-1]))]

            self._arrays.sweep((*self._stack, (last + 1 - first) * n), replace)
        return self._results(values, vectors)

    def _some_eigenvectors(
        self, driver: str, side: bytes, subset: tuple[int, int] | None
    ) -> tuple[Rows, Rows]:
        """Values and vectors, from one of the two drivers that can leave some out."""
        n, lapack, integer = self._a.shape[-1], self._lapack, fortran_integer()
        (first, last), zero = subset or (0, n - 1), self._dtype.type(0)
        a, values, vectors = self._finite_copy(), self._new(n), self._new(n * n)
        found, spare = self._new(1, integer), Rows.new((), 2 * n, integer)
        arguments: list[object] = [b"V", b"I" if subset else b"A", side, n, a, n, zero, zero]
        arguments += [first + 1, last + 1, zero, found, values, vectors, n]
        if driver == "evr":
            arguments += [spare, Work(self._dtype), Work(integer)]
        else:
            arguments += [Work(self._dtype), Work(integer, 5 * n), spare]
        lapack.fail_where(lapack.call("sy" + driver, arguments, a, values, vectors, found, spare))
        self._arrays.sweep(
            self._stack,
            lambda at: [self._arrays.block.fail_if(lapack.read(found, at).ne(last + 1 - first))],
        )
        return values, vectors

    def svd(self) -> list[Buffer]:
        (m, n), k = self._a.shape[-2:], min(self._a.shape[-2:])
        a, u, s, vh = self._finite_copy(), self._new(m * k), self._new(k), self._new(k * n)
        work = Work(self._dtype), Work(fortran_integer(), 8 * k)
        arguments = [b"S", m, n, a, m, s, u, m, vh, k, *work]
        self._lapack.fail_where(self._lapack.call("gesdd", arguments, a, u, s, vh))
        return self._results(u, s, vh)

    def qr(self) -> list[Buffer]:
        """Nothing here iterates or fails, so NaN may pass through as it does in NumPy."""
        (m, n), lapack = self._a.shape[-2:], self._lapack
        q = lapack.by_columns(self._a, self._stack, self._dtype)
        scales, r = self._new(n), self._new(n * n)
        lapack.call("geqrf", [m, n, q, m, scales, Work(self._dtype)], q, scales)
        kept = Rows(self._arrays.pool.constant_buffer(np.tri(n, dtype=bool)), (), n * n)

        def keep_triangle(at: list[Index]) -> list[Store]:
            member, place = at[:-2], dot(at[-2:], (n, 1))
            entry = lapack.read(q, member, dot(at[-2:], (m, 1)))
            return [Store(*r.address(member, place), lapack.read(kept, (), place).select(entry, 0))]

        self._arrays.sweep((*self._stack, n, n), keep_triangle)
        lapack.call("orgqr", [m, n, n, q, m, scales, Work(self._dtype)], q)
        return self._results(q, r)

    def _new(self, length: int, dtype: DType | None = None) -> Rows:
        return Rows.new(self._stack, length, self._dtype if dtype is None else dtype)

    def _finite_copy(self) -> Rows:
        """Anything else fails a guard. LAPACK gets a zero instead, since it might never return."""
        a, arrays = self._a, self._arrays

        def is_finite(x: Expr) -> Expr:
            return abs(x) < np.inf

        arrays.sweep(a.shape, lambda at: [arrays.block.fail_if(~is_finite(arrays.at(a, at)))])
        return self._lapack.by_columns(
            a, self._stack, self._dtype, lambda x: is_finite(x).select(x, 0)
        )

    def _results(self, *found: Rows) -> list[Buffer]:
        return [self._by_rows(*each) for each in zip(found, self._node.spec, strict=True)]

    def _by_rows(self, columns: Rows, spec: Spec) -> Buffer:
        out, depth = Buffer(spec.size, spec.dtype), len(self._stack)
        strides = (1, spec.shape[depth])[: len(spec.shape) - depth]

        def stores(at: list[Index]) -> list[Store]:
            value = self._lapack.read(columns, at[:depth], dot(at[depth:], strides))
            return [Store(out, flatten(at, spec.shape), value.cast(spec.dtype))]

        self._arrays.sweep(spec.shape, stores)
        return out


_LOWERINGS: dict[Primitive, Callable[[_Decomposition], list[Buffer]]] = {
    eigh: _Decomposition.eigh,
    svd: _Decomposition.svd,
    qr: _Decomposition.qr,
}
