"""NumPy calls bound to their arrays, arranged so that their inner loops are long."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from reversediff.primitives.core import Array

Call: TypeAlias = Callable[[], object]

# In elements: an array worth several calls, and last axes too short for an inner loop.
_LARGE = 4096
_FEW_COLUMNS = 4
_SHORT_ROW = 32


def in_turn(*calls: Call) -> Call:
    def run() -> None:
        for call in calls:
            call()

    return run


def ufunc_call(ufunc: Any, out: Array, *operands: Array) -> Call:
    """`ufunc(*operands, out=out)`. An operand must be all of `out`, or apart from it."""
    if out.size < _LARGE or out.ndim < 2 or not 1 < out.shape[-1] <= _SHORT_ROW:
        return _bound(ufunc, out, *operands)
    arrays = [out, *(np.broadcast_to(x, out.shape) for x in operands)]
    # The arrays that hold NumPy's inner loop to a single row.
    awkward = [at for at, x in enumerate(arrays) if x.strides[-2] != x.strides[-1] * x.shape[-1]]
    # NumPy 2.4 negates the wrong elements if it reads every 16 or 64 bytes into a strided `out`.
    if awkward and out.shape[-1] <= _FEW_COLUMNS and ufunc is not np.negative:
        columns = zip(*(np.moveaxis(x, -1, 0) for x in arrays), strict=True)
        return in_turn(*(_bound(ufunc, *column) for column in columns))
    if len(awkward) == 1 and awkward[0] and not any(np.may_share_memory(x, out) for x in operands):
        x = arrays[awkward[0]]
        if x.dtype == out.dtype and x.strides[-1] == out.strides[-1] == x.itemsize:
            # Copied with each row as one item, it is soon laid out like the others.
            row = np.dtype((np.void, x.shape[-1] * x.itemsize))
            others = [out if other is x else other for other in arrays[1:]]
            spread = partial(np.copyto, out.view(row), x.view(row))
            return in_turn(spread, _bound(ufunc, out, *others))
    return _bound(ufunc, out, *operands)


def _bound(ufunc: Any, out: Array, *operands: Array) -> Call:
    # A keyword costs a dictionary at each call, but NumPy wants one for these two.
    if ufunc is np.maximum or ufunc is np.minimum:
        return partial(ufunc, *operands, out=out)
    return partial(ufunc, *operands, out)
