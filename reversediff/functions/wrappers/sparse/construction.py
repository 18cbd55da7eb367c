"""Making a sparse matrix of tracked numbers, or of other matrices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from reversediff.functions.wrappers.sparse.matrix import Sparse, Storing, counted, is_sparse, moved
from reversediff.operands.coercion import as_array
from reversediff.primitives.registry import IMPLEMENTATIONS, implements
from reversediff.tracked.plain import as_guarded, mapped


def _typed(matrix: Any, dtype: Any) -> Any:
    return matrix if dtype is None else matrix.astype(dtype, copy=False)


def _construct(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Any:
    shape, name = mapped(as_guarded, shape), kind.__name__[:3]
    if type(arg1) is not tuple:
        return _typed(moved(partial(kind, shape=shape, copy=copy), arg1), dtype)
    data, places = arg1[0], mapped(as_guarded, arg1[1:])
    if name not in ("csr", "csc", "coo"):
        return _typed(moved(lambda x: kind((x, *places), shape), data), dtype)
    # One place may be given several entries, which must keep their own numbers.
    entries = as_array(data).copy() if copy else as_array(data)
    first = kind if len(places) == 2 else getattr(sparse, f"coo{kind.__name__[3:]}")
    layout = first((np.arange(1.0, entries.size + 1).reshape(entries.shape), *places), shape)
    matrix = Sparse(first, counted(layout), entries[: layout.data.size], Storing.ALWAYS)
    return _typed(matrix.asformat(name), dtype)


for _name in ("csr", "csc", "coo", "dia", "lil", "dok", "bsr"):
    for _kind in (getattr(sparse, f"{_name}_array"), getattr(sparse, f"{_name}_matrix")):
        IMPLEMENTATIONS[_kind] = partial(_construct, _kind)


def _from_parts(
    function: Callable[..., Any], parts: Sequence[Any], *args: Any, **kwargs: Any
) -> Any:
    """For a function of a list of matrices or vectors, or of a grid of them with gaps."""
    args, kwargs = mapped(as_guarded, (args, kwargs))
    dtype, flat = kwargs.pop("dtype", None), list[Any]()

    def places(part: Any, depth: int) -> Any:
        if depth:
            return [places(x, depth - 1) for x in part]
        flat.append(part)
        return None if part is None else len(flat) - 1

    def filled(place: Any, numbered: Sequence[Any]) -> Any:
        if type(place) is list:
            return [filled(x, numbered) for x in place]
        return None if place is None else numbered[sum(x is not None for x in flat[:place])]

    nest = places(parts, 2 if function in _OF_GRIDS else 1)
    given = [x for x in flat if x is not None]
    return _typed(moved(lambda *x: function(filled(nest, x), *args, **kwargs), *given), dtype)


def _from_one(function: Callable[..., Any], values: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = mapped(as_guarded, (args, kwargs))
    dtype = kwargs.pop("dtype", None)
    return _typed(moved(lambda x: function(x, *args, **kwargs), values), dtype)


def _from_diagonals(function: Callable[..., Any], diagonals: Any, *args: Any, **kwargs: Any) -> Any:
    is_several = type(diagonals) in (list, tuple) and any(np.ndim(x) for x in diagonals)
    if is_several:
        return _from_parts(
            function, [np.atleast_1d(as_array(x)) for x in diagonals], *args, **kwargs
        )
    return _from_one(function, diagonals, *args, **kwargs)


_OF_GRIDS = sparse.bmat, sparse.block_array

for _function in (sparse.hstack, sparse.vstack, sparse.block_diag, *_OF_GRIDS):
    IMPLEMENTATIONS[_function] = partial(_from_parts, _function)
for _function in (sparse.tril, sparse.triu, sparse.spdiags):
    IMPLEMENTATIONS[_function] = partial(_from_one, _function)
for _function in (sparse.diags, sparse.diags_array):
    IMPLEMENTATIONS[_function] = partial(_from_diagonals, _function)

implements(sparse.issparse)(is_sparse)
