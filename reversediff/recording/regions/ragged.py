"""Slices whose ends vary, such as `times[:i]`.

One of a fixed length is an ordinary view at a varying offset. One that grows or shrinks is
*ragged*, and is computed at its greatest length. The rest repeats its first element, so that it
meets no pole or overflow that the plain function does not:

    times[:3] of 5      t0 t1 t2 t0 t0
    exp(-that)          e0 e1 e2 e0 e0
    sum(that)           e0 + e1 + e2 + 0 + 0
"""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.operands.coercion import as_array
from reversediff.operands.indexing import View
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.guards import checked_index
from reversediff.recording.interception.integers import among_integers
from reversediff.recording.interception.python_numbers import adapted
from reversediff.recording.regions.speculation import speculation
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK
from reversediff.tracked.array import TrackedArray, view_of_plain
from reversediff.tracked.base import Recorded, holds, peek, snapshot
from reversediff.tracked.real import TrackedReal, as_numpy, as_python_number, fits


@dataclass(eq=False)
class Ragged:
    """`length` elements of the vector `base`, from `start` on."""

    base: Value
    start: Value
    length: Value
    is_padded: bool = False

    ndim = 1

    @property
    def capacity(self) -> int:
        return len(self.base) - (0 if is_varying(self.start) else int(self.start))

    @property
    def dtype(self) -> Any:
        return self.base.dtype

    @property
    def size(self) -> Value:
        return as_python_number(self.length)

    @property
    def shape(self) -> tuple[Value]:
        return (self.size,)

    def padded(self, capacity: int | None = None) -> Value:
        steps = np.arange(self.capacity if capacity is None else capacity)
        if is_varying(self.start) or len(steps) > self.capacity:
            values = self.base[np.minimum(self.start + steps, len(self.base) - 1)]
        else:
            values = self.base[self.start : self.start + len(steps)]
            if self.is_padded:
                return values
        return where(steps < self.length, values, values[0])

    def filled(self, rest: Any) -> Value:
        return where(np.arange(self.capacity) < self.length, self.padded(), rest)

    def item(self, key: Any) -> Value:
        if type(key) is slice:
            return _stretch(self.base, key, self.start, self.length)
        return self.base[self.position(key)]

    def position(self, key: Any) -> Value:
        if np.ndim(key) or as_array(key).dtype.kind != "i":
            raise NoRegion("takes more than a number as the index of a slice whose length varies")
        key = as_numpy(key)
        require((key >= -self.length) & (key < self.length))
        return self.start + _from_the_front(key, self.length)

    def written(self, values: Any) -> Value:
        """What `base` holds once these values have been assigned."""
        steps = np.arange(len(self.base)) - self.start
        if type(values) is Ragged:
            require(values.length == self.length)
            values = values.padded()[np.clip(steps, 0, values.capacity - 1)]
        elif np.ndim(values):
            raise NoRegion("assigns an array to a slice whose length varies")
        is_inside = (steps >= 0) & (steps < self.length)
        return where(is_inside, as_stored(values, self.dtype), self.base)


def is_varying(value: Any) -> bool:
    return type(value) is TrackedReal


def require(condition: Value) -> None:
    if not holds(condition):
        raise NoRegion("is not in range, or has the wrong length")


def as_stored(values: Any, dtype: np.dtype[Any]) -> Value:
    """As an array would hold them. An integer array raises for a number that it cannot."""
    values = as_array(values)
    require(fits(values, dtype))
    return as_dtype(values, dtype)


def as_indexable(array: Value) -> Value:
    """A view that takes a tracked index."""
    if type(array) is np.ndarray and (array := view_of_plain(array)) is None:
        raise NoRegion("indexes an array whose memory is not one block")
    return array


def has_varying_slice(key: Any) -> bool:
    return any(
        type(item) is slice and any(map(is_varying, (item.start, item.stop, item.step)))
        for item in (key if type(key) is tuple else (key,))
    )


def sliced(array: Value, key: Any) -> Value:
    """`array[key]`, where the end of some slice in `key` varies."""
    items = list(key if type(key) is tuple else (key,))
    if not all(type(item) in (int, slice, TrackedReal, np.int64) for item in items):
        raise NoRegion("mixes a slice whose ends vary with another kind of index")
    varying = {axis: item for axis, item in enumerate(items) if has_varying_slice(item)}
    view = as_indexable(array)[
        tuple(slice(None) if k in varying else x for k, x in enumerate(items))
    ]
    for axis, item in varying.items():
        if (width := _width(item)) is not None:
            view = _window(view, sum(type(x) is slice for x in items[:axis]), item.start, width)
        elif view.ndim == 1:
            return _stretch(view, item, np.int64(0), np.int64(len(view)))
        else:
            raise NoRegion("takes a slice of a matrix, and its length varies")
    return view


def _window(array: TrackedArray, axis: int, start: Value, width: int) -> Value:
    layout, start = array._layout, as_dtype(as_array(as_numpy(start)), INDEX)
    require((start >= 0) & (width <= layout.shape[axis]))
    shift = checked_index(start, length=layout.shape[axis] - width + 1) * layout.strides[axis]
    return array._viewed(View(layout.sliced([*[slice(None)] * axis, slice(width)]), shift))


def _width(item: slice) -> int | None:
    """The length of a slice, if it is the same wherever the slice lies."""
    if item.step is not None or not (is_varying(item.start) and is_varying(item.stop)):
        return None
    terms = _terms(snapshot(item.stop).reference)
    terms.subtract(_terms(snapshot(item.start).reference))
    width = terms.pop(None, 0)
    return width if width > 0 and not any(terms.values()) else None


def _terms(reference: int) -> Counter[int | None]:
    """An integer as multiples of other references, and under None a constant."""
    region = speculation()
    tape, number = region.tape, reference >> ELEMENT_BITS
    if number < 0 and not region.is_inside(reference) and number not in tape.inputs:
        return Counter({None: int(tape.value_of(reference))})
    is_step = number >= region.start.tape.instructions
    name = tape.kinds[number].primitive.name if is_step else None
    if name not in ("add", "subtract", "multiply") or reference & ELEMENT_MASK:
        return Counter({reference: 1})
    end = len(tape.operands) - sum(kind.arity for kind in tape.kinds[number + 1 :])
    a, b = map(_terms, tape.operands[end - 2 : end])
    if name != "multiply":
        a.update(b) if name == "add" else a.subtract(b)
        return a
    a, b = (b, a) if a.keys() == {None} else (a, b)
    return Counter({k: n * b[None] for k, n in a.items()} if b.keys() == {None} else {reference: 1})


def _from_the_front(index: Value, length: Value) -> Value:
    if is_varying(index):
        return where(index < 0, index + length, index)
    return index + length if index < 0 else index


def _stretch(base: Value, item: slice, start: Value, length: Value) -> Ragged:
    """A slice of the `length` elements of `base` from `start` on."""
    if is_varying(item.step) or item.step not in (None, 1, -1) or not len(base):
        raise NoRegion("takes a slice whose length varies, with a step")
    ends = [None if x is None else as_array(as_numpy(x)) for x in (item.start, item.stop)]
    if any(x is not None and (x.dtype.kind != "i" or x.ndim) for x in ends):
        raise TypeError("slice indices must be integers")
    ends = [None if x is None else _from_the_front(as_dtype(x, INDEX), length) for x in ends]
    if item.step == -1:
        base, start = base[::-1], len(base) - start - length
        ends = [None if x is None else length - 1 - x for x in ends]
    low, high = (
        default if x is None else np.minimum(np.maximum(x, 0), length)
        for x, default in zip(ends, (np.int64(0), length), strict=True)
    )
    # An end that is fixed and lies past the length gives nothing, wherever it is taken to lie.
    low = low if ends[0] is None or is_varying(ends[0]) else np.maximum(ends[0], 0)
    first = start + low
    if not is_varying(first):
        first = np.minimum(first, len(base) - 1)
    return Ragged(base, first, np.maximum(high - low, 0))


def elementwise(function: Callable[..., Value], *operands: Any) -> Ragged:
    first, *others = stretches = [x for x in operands if type(x) is Ragged]
    for other in others:
        require(other.length == first.length)
    if any(type(x) is not Ragged and np.ndim(x) for x in operands):
        raise NoRegion("combines an array with a slice whose length varies")
    capacity = min(x.capacity for x in stretches)
    values = [x.padded(capacity) if type(x) is Ragged else x for x in operands]
    return Ragged(
        function(*adapted(among_integers(tuple(values)))), np.int64(0), first.length, is_padded=True
    )


def _sum(x: Ragged) -> Value:
    return np.sum(x.filled(x.dtype.type(0)))


def _of_some(function: Callable[[Value], Value]) -> Callable[[Ragged], Value]:
    def reduce(x: Ragged) -> Value:
        require(x.length > 0)
        return function(x)

    return reduce


def _extreme(function: Callable[[Value], Value]) -> Callable[[Ragged], Value]:
    def reduce(x: Ragged) -> Value:
        is_float = x.dtype.kind == "f"
        # A float's copies of its first element would tie with it.
        worst = (-np.inf if function is np.max else np.inf) if is_float else x.padded()[0]
        return function(x.filled(worst))

    return _of_some(reduce)


def _builtin_sum(x: Ragged) -> Value:
    return as_dtype(np.cumsum(x.filled(x.dtype.type(0)))[-1], np.result_type(x.dtype, 0))


def dot(a: Any, b: Any) -> Value:
    if type(a) is not Ragged or type(b) is not Ragged:
        raise NoRegion("multiplies an array by a slice whose length varies")
    products = elementwise(operator.mul, a, b)
    return as_dtype(_sum(products), products.dtype)


def _cumsum(x: Ragged) -> Ragged:
    return Ragged(np.cumsum(x.filled(x.dtype.type(0))), np.int64(0), x.length)


def _norm(x: Ragged) -> Value:
    return np.linalg.norm(x.filled(x.dtype.type(0)))


def _copy(x: Ragged) -> Ragged:
    return Ragged(x.padded().copy(), np.int64(0), x.length, is_padded=True)


# What can be done with a ragged slice, beside ufuncs and operators.
FUNCTIONS: dict[Any, Callable[..., Value]] = {
    len: lambda x: x.size,
    abs: partial(elementwise, abs),
    sum: _of_some(_builtin_sum),
    np.sum: _sum,
    np.prod: lambda x: np.prod(x.filled(x.dtype.type(1))),
    np.mean: _of_some(lambda x: _sum(x) / x.length.astype(np.result_type(x.dtype, 1.0))),
    np.max: _extreme(np.max),
    np.min: _extreme(np.min),
    np.any: lambda x: np.any(x.filled(x.dtype.type(0))),
    np.all: lambda x: np.all(x.filled(x.dtype.type(1))),
    np.dot: dot,
    np.matmul: dot,
    np.cumsum: _cumsum,
    np.copy: _copy,
    np.flip: lambda x: x.item(slice(None, None, -1)),
    np.diff: lambda x: elementwise(operator.sub, x.item(slice(1, None)), x.item(slice(-1))),
    np.linalg.norm: _norm,
    np.where: partial(elementwise, np.where),
    np.clip: partial(elementwise, np.clip),
}


def settled(x: Ragged) -> Value:
    """An ordinary view, once its ends are known."""
    start, length = (
        int(end if isinstance(end, Recorded) else peek(end)) for end in (x.start, x.length)
    )
    return x.base[start : start + length]
