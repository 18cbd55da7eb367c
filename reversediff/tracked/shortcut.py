"""Short cuts through `record`, for small arrays, where finding the way costs more than NumPy.

Each serves operands that are plain constants or un-nested values of one tape, and a primitive
with no error for a guard to note. It gives the result as the user should see it, or declines
with None, having recorded no instruction. `caller` is best the user's own frame, and `face` is
`TrackedArray`, which is built on this module.
"""

from math import isfinite
from threading import get_ident
from types import FrameType
from typing import Any

from numpy import add, float64, ndarray

from reversediff.primitives.core import FLOAT, Primitive, Value
from reversediff.primitives.reductions import reduce_sum
from reversediff.tape.columns import ELEMENT_BITS, Kind, Tape
from reversediff.tracked.base import Recorded, sealed_level
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.storage import Storage, whole_layout
from reversediff.tracked.views import ArrayView

_PLAIN = frozenset({ndarray, float64})
_ALL_AXES = [{"axes": tuple(range(ndim))} for ndim in range(65)]
_new = object.__new__

# NumPy adds fewer terms than this in order, so Python's floats give the same bits, and sooner.
_FEW_TERMS = 8

# Results this small go uncounted. The limit on instructions bounds what they hold.
_NEGLIGIBLE_BYTES = 512


def whole_contents(array: Any) -> Recorded | None:
    """A tracked array's snapshot, if the short cuts serve it and it needs no instruction."""
    storage = array._storage
    version: Recorded = storage.version
    if storage.writes:
        return None
    if version is not array._whole:
        if type(version) is not Recorded or type(version.primal) is not ndarray:
            return None
        if array._shift is not None or array._layout is not whole_layout(version.primal.shape):
            return None
        array._whole, storage._is_private = version, False
    tape = version.tape
    return version if tape.writer == get_ident() and tape.level >= sealed_level.get() else None


def view_contents(array: Any) -> Recorded | None:
    """`whole_contents` for any view, at the price of the instruction that reads it."""
    if (whole := whole_contents(array)) is not None:
        return whole
    storage = array._storage
    version = storage.version
    if type(version) is not Recorded or type(version.primal) is not ndarray or storage.writes:
        return None
    if version.tape.writer != get_ident() or array._shift is not None or not array._layout.shape:
        return None
    contents: Recorded = storage.read(array._layout)
    return contents


def record_unary(
    face: type[ArrayView], primitive: Primitive, whole: Recorded, caller: FrameType
) -> Value:
    """Apply a ufunc to what `whole_contents` gave."""
    tape, x = whole.tape, whole.primal
    result = primitive.evaluate(x)
    kind = tape.known_kinds.get((primitive, (x.shape, x.dtype)))
    kind = kind or tape.kind_of(primitive, {}, (x,), result)
    return _new_result(face, tape, kind, [whole.reference], result, caller)


def record_binary(
    face: type[ArrayView],
    primitive: Primitive,
    whole: Recorded,
    other: Any,
    is_reflected: bool,
    caller: FrameType,
) -> Value:
    """Apply a ufunc to what `whole_contents` gave, and a snapshot or a number."""
    tape, x, other_type = whole.tape, whole.primal, type(other)
    if other_type is Recorded or other_type is TrackedReal:
        y, reference = other.primal, other.reference
        if other.tape is not tape or type(y) not in _PLAIN:
            return None
    elif other_type is ndarray and other.dtype is FLOAT:
        y, reference = other, tape.add_constant(other)
    elif other_type is float64 or ((other_type is float or other_type is int) and x.dtype is FLOAT):
        y, reference = float64(other), tape.add_number(other)
    else:
        return None
    references = [whole.reference, reference]
    if is_reflected:
        x, y = y, x
        references.reverse()
    result = primitive.evaluate(x, y)
    kind = tape.known_kinds.get((primitive, (x.shape, x.dtype), (y.shape, y.dtype)))
    kind = kind or tape.kind_of(primitive, {}, (x, y), result)
    return _new_result(face, tape, kind, references, result, caller)


def record_total(array: Any, caller: FrameType) -> Value:
    """Sum all of a tracked array."""
    if (whole := whole_contents(array)) is None:
        return None
    tape, x = whole.tape, whole.primal
    if x.dtype is not FLOAT or not (shape := x.shape):
        return None
    result, params = _total(x), _ALL_AXES[len(shape)]
    kind = tape.known_kinds.get((reduce_sum, params["axes"], (shape, FLOAT)))
    kind = kind or tape.kind_of(reduce_sum, params, (x,), result)
    return _new_result(type(array), tape, kind, [whole.reference], result, caller)


def _total(x: Value) -> Value:
    if x.size < _FEW_TERMS and x.ndim == 1:
        total = 0.0
        for term in x.tolist():
            total += term
        if isfinite(total):  # Otherwise NumPy may have a warning to give.
            return float64(total)
    return add.reduce(x, None)


def _new_result(
    face: type[ArrayView],
    tape: Tape,
    kind: Kind,
    references: list[int],
    primal: Value,
    caller: FrameType,
) -> Value:
    """`Tape.append` and `present` for a plain result. Further calls would double its cost."""
    kinds, shape = tape.kinds, primal.shape
    if (number := len(kinds)) >= tape.limit:
        raise tape.too_long()
    if kind.bytes > _NEGLIGIBLE_BYTES:
        tape.count_result(kind)
    site = tape.recent_sites.get(caller.f_lasti)
    if site is None or site.code is not caller.f_code:
        site = tape.site_at(caller)
    kinds.append(kind)
    tape.sites.append(site)
    tape.values.append(primal if tape.keeps_values else None)
    tape.operands.fromlist(references)
    if not shape:
        scalar = _new(TrackedReal)
        scalar.tape, scalar.reference, scalar.primal = tape, number << ELEMENT_BITS, primal
        scalar.origin, scalar._is_python = None, False
        return scalar
    version, storage, array = _new(Recorded), _new(Storage), _new(face)
    version.tape, version.reference, version.primal = tape, number << ELEMENT_BITS, primal
    storage.version, storage.size, storage.dtype = version, primal.size, primal.dtype
    storage.writes, storage._is_private = {}, False
    array._storage, array._layout, array._whole = storage, whole_layout(shape), version
    array._shift, array._is_writeable = None, True
    return array
