"""Copies of arrays' contents, and telling whether an array still has them."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np

from reversediff.primitives.core import Array, Value
from reversediff.tape.numpy_state import address_of

# Up to this many elements are compared as bytes, and are not worth sharing.
_FEW = 64
_PIECE = 8192

# By where the original lay.
_copies: WeakValueDictionary[Hashable, Value] = WeakValueDictionary()


def lasting_copy(array: Value) -> Value:
    """A copy that must never be written to.

    Data that has not changed is copied once, however many constants and assumptions need it.
    """
    if array.size <= _FEW:
        return array.copy("K")
    key = address_of(array), array.shape, array.strides
    if (copy := _copies.get(key)) is None or not same_bits(array, copy):
        copy = _copies[key] = array.copy("K")
    return copy


def same_bits(a: Value, b: Value) -> bool:
    """Equality under which NaN equals itself and the two zeros differ."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.size <= _FEW or a.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")
    if not (a.flags.forc and a.strides == b.strides):
        return bool((a == b).all())
    # In pieces, which stay in the cache and need no array as long as these.
    a, b = a.ravel("K"), b.ravel("K")
    return all((a[i : i + _PIECE] == b[i : i + _PIECE]).all() for i in range(0, a.size, _PIECE))


def agree(a: Array, b: Array, digits: float, least_size: float = 0) -> bool:
    """Equality to this share of the digits, since a threaded BLAS need not repeat its rounding."""
    if a.shape != b.shape or same_bits(a, b):
        return bool(a.shape == b.shape)
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return bool(np.array_equal(a, b))
    tolerance = max(np.finfo(a.dtype).eps, np.finfo(b.dtype).eps) ** digits
    with np.errstate(all="ignore"):
        size = np.max(np.abs(b), initial=least_size, where=np.isfinite(b))
        return bool(np.allclose(a, b, rtol=0, atol=tolerance * size, equal_nan=True))
