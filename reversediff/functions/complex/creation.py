"""Making complex arrays, and asking what they are."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from reversediff.functions.arguments import finite, ghost
from reversediff.functions.complex.values import (
    RULES,
    Complex,
    ComplexArray,
    as_value,
    for_complex,
    holding,
    is_complex,
    is_traced,
    joined,
    part_dtype,
    parts_of,
    untracked,
    whole_parts,
)
from reversediff.functions.numpy.joining import with_ndim
from reversediff.operands.coercion import contains_traced
from reversediff.operands.operand import as_order
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS
from reversediff.tracked.array import as_tracked_array
from reversediff.tracked.base import printed
from reversediff.tracked.plain import mapped, shown


@for_complex(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    value, order = as_value(object), as_order(order)
    dtype = value.dtype if dtype is None or np.dtype(dtype).hasobject else np.dtype(dtype)
    copy = {"ALWAYS": True, "NEVER": False}.get(copy.name) if hasattr(copy, "name") else copy
    if dtype.kind == "b":
        return np.array(value != 0, ndmin=ndmin)
    if dtype.kind != "c":
        discarding = "Casting complex values to real discards the imaginary part"
        warnings.warn(discarding, np.exceptions.ComplexWarning, stacklevel=2)
        return np.array(value.real, dtype, order=order, ndmin=ndmin)
    is_fit = isinstance(value, ComplexArray) and value.dtype == dtype
    if is_fit and order in ("C", "F"):
        is_fit = (value if order == "C" else value.T)._is_contiguous
    if is_fit and not copy:
        return with_ndim(value, ndmin)
    if copy is False:
        raise ValueError("unable to avoid a copy while creating an array as requested")
    parts = whole_parts(value, part_dtype(dtype))
    return ComplexArray(*(_own_array(part, order or "K", ndmin) for part in parts))


def _own_array(part: Value, order: Any, ndmin: int) -> Value:
    if is_traced(part):
        return IMPLEMENTATIONS[np.array](part, order=order, ndmin=ndmin)
    copy = np.array(part, order=order, ndmin=ndmin)
    return as_tracked_array(copy.T).T if copy.flags.fnc else as_tracked_array(copy)


@for_complex(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@for_complex(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    return finite(asarray(a, dtype, order))


RULES[np.ascontiguousarray] = lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1)
RULES[np.asfortranarray] = lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1)
RULES[np.copy] = lambda a, order="K", subok=False: array(a, order=order)
RULES[np.astype] = lambda x, dtype, /, *, copy=True: x.astype(dtype, copy=copy)
RULES[np.fromiter] = lambda iter, dtype, count=-1: array(
    iter[: count if count >= 0 else None], dtype
)


@for_complex(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    a = asarray(a).T if (order := as_order(order)) == "F" else asarray(a)
    return (a if a._is_contiguous else a.copy()).reshape(-1, order="C" if order == "F" else order)


@for_complex(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Any:
    fill = as_value(fill_value)
    if not contains_traced(fill) and is_complex(plain := np.full(shape, fill, dtype, order)):
        return untracked(plain)
    return array(np.broadcast_to(fill, shape), dtype, order=order)


@for_complex(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    a = as_value(a)
    dtype = np.dtype(a.dtype if dtype is None else dtype)
    if dtype.kind != "c":
        return np.full_like(a.real, as_value(fill_value).real, dtype, order, shape=shape)
    # The real rule knows which order in memory the result has.
    real = IMPLEMENTATIONS[np.full_like](a.real, 0, float, order, shape=shape)
    is_flipped = is_traced(real) and real.T._layout.is_contiguous and real.ndim > 1
    result = full(real.shape, fill_value, dtype, "F" if is_flipped else "C")
    if is_traced(real) and real._storage.has_unknown_order:
        for part in result._arrays():
            part._storage.keep_unknown_order()
    return result


def _filled_like(fill: int, a: Any, *args: Any, **options: Any) -> Any:
    return full_like(a, fill, *args, **options)


RULES[np.zeros_like] = RULES[np.empty_like] = partial(_filled_like, 0)
RULES[np.ones_like] = partial(_filled_like, 1)


def _converted(kind: type, x: Any) -> Any:
    result = array(x, kind)
    return result if result.ndim else result[()]


for _kind in (np.complex128, np.complex64):
    IMPLEMENTATIONS[_kind] = RULES[_kind] = partial(_converted, _kind)
for _real in (np.float64, np.float32):
    RULES[_real] = partial(_converted, _real)


def _answer_with(function: Any, stand_in: Callable[[Any], Any]) -> None:
    """Let NumPy answer, with something plain in the place of each traced value."""

    @for_complex(function)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return function(*mapped(stand_in, args), **mapped(stand_in, kwargs))


_OF_FORM: tuple[Any, ...] = (
    *(np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.common_type, np.can_cast, np.einsum_path),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
for _function in _OF_FORM:
    _answer_with(_function, lambda x: ghost(as_value(x)))


def _as_text(function: Callable[..., str]) -> None:
    @for_complex(function)
    def text(*args: Any, **kwargs: Any) -> str:
        z = as_value(args[0] if args else kwargs.pop("a" if "a" in kwargs else "arr"))
        return printed(z.imag, printed(z.real, function(np.asarray(shown(z)), *args[1:], **kwargs)))


for _function in (np.array2string, np.array_repr, np.array_str):
    _as_text(_function)


@for_complex(np.shares_memory, np.may_share_memory)
def shares_memory(a: Any, b: Any, /) -> bool:
    first, second = (x._arrays() if isinstance(x, Complex) else [x] for x in (a, b))
    return any(np.shares_memory(x, y) for x in first for y in second)


@for_complex(np.ndarray.view)
def view_as_complex(x: Value, dtype: Any) -> Any:
    """Pairs of neighbours in a real array."""
    if x.shape[-1] % 2 or x._layout.strides[-1] != 1:
        raise ValueError("to be seen as complex, a last axis must be contiguous and of even length")
    return holding(x[..., ::2], x[..., 1::2])


@for_complex(np.ndarray.astype)
def astype(x: Value, dtype: Any, order: str) -> Any:
    return array(x, dtype, order=order) if x.ndim else joined(parts_of(x, part_dtype(dtype)))
