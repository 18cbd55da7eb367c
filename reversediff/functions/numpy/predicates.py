"""Questions about arrays: their closeness, their types and their memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.functions.arguments import ghost, inexact
from reversediff.operands.coercion import (
    as_array,
    as_operand,
    checked_operand,
    contains_traced,
    has_own_ufuncs,
)
from reversediff.primitives.core import Value
from reversediff.primitives.registry import implements
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import guarded_value, peek, printed

implements(np.isposinf)(lambda x: as_array(x) == np.inf)
implements(np.isneginf)(lambda x: as_array(x) == -np.inf)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Value:
    a, b = checked_operand(a), b if type(b) in (int, float) else inexact(b)
    with np.errstate(invalid="ignore"):
        excess = np.maximum(
            abs(a - b) - (checked_operand(atol) + checked_operand(rtol) * abs(b)), 0
        )
        # Spelt as an exact zero against a tolerance, closeness is known for a tie.
        is_near = excess < np.finfo(excess.dtype).tiny
    is_close = (is_near & np.isfinite(b)) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    # NumPy returns Python's bool, on which `~` and `is` act differently from a tracked one.
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = (checked_operand(x) if has_own_ufuncs(x) else as_operand(x) for x in (a1, a2))
    if a is NotImplemented or b is NotImplemented or np.shape(a) != np.shape(b):
        return False
    return bool(np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b))


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> bool:
    try:
        pair = np.broadcast_arrays(as_array(a1), as_array(a2))
    except ValueError:
        return False
    return array_equal(pair[0], pair[1])


def _answer_with(function: Callable[..., Any], stand_in: Callable[[Value], Any]) -> None:
    """Let NumPy answer, with something plain in the place of each traced argument."""

    @implements(function)
    def answer(*args: Any, **kwargs: Any) -> Any:
        def plain(value: Any) -> Any:
            return stand_in(as_array(value)) if contains_traced(value) else value

        return function(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})


_OF_TYPES: tuple[Any, ...] = (
    *(np.iscomplexobj, np.isrealobj, np.iscomplex, np.isreal),
    *(np.result_type, np.common_type, np.can_cast, np.einsum_path),
)
for _function in _OF_TYPES:
    _answer_with(_function, ghost)


def _as_text(function: Callable[..., str]) -> None:
    @implements(function)
    def text(*args: Any, **kwargs: Any) -> str:
        a = as_array(args[0] if args else kwargs.pop("a" if "a" in kwargs else "arr"))
        return printed(a, function(np.asarray(peek(a)), *args[1:], **kwargs))


for _function in (np.array2string, np.array_repr, np.array_str):
    _as_text(_function)


@implements(np.shares_memory, np.may_share_memory)
def shares_memory(a: Any, b: Any, /) -> bool:
    def positions(array: TrackedArray) -> Value:
        shift = 0 if array._shift is None else guarded_value(array._shift)
        return array._layout.positions() + shift

    if type(a) is not TrackedArray or type(b) is not TrackedArray or a._storage is not b._storage:
        return False
    return bool(np.isin(positions(a), positions(b)).any())
