"""What several values have in common, so that one variable can stand for any of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.primitives.core import FLOAT, INDEX, DType, Shape, Spec, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.recording.interception.python_numbers import EXACT_INTEGERS
from reversediff.recording.regions.ragged import Ragged
from reversediff.recording.regions.speculation import speculation
from reversediff.recording.structures.atoms import atom_key
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import Recorded, current_tape, snapshot
from reversediff.tracked.param import Param
from reversediff.tracked.real import (
    PYTHON_NUMBERS,
    TrackedReal,
    as_numpy,
    as_python_number,
    doubted,
    is_python,
    is_undecided,
    may_be_int,
)

# What a variable holds before it is assigned.
UNBOUND: Any = type("Unbound", (), {})()

ARRAYS = frozenset({np.ndarray, TrackedArray, Param})
_LONGEST_NEST = 256


class Mismatch(NoRegion):
    """A loop's first iteration is unlike its others, or a branch's arms give unlike values."""


class Form:
    def leaves(self, value: Any) -> list[Value]:
        """The numbers and arrays in a value of this form, each in the form's own dtype."""
        return []

    def build(self, leaves: Iterator[Value]) -> Any:
        """The value that is made of these snapshots."""
        raise NotImplementedError

    def shared(self, value: Any) -> Iterator[Any]:
        """The arrays and containers in a value, which can be changed through another name."""
        yield from ()


@dataclass(frozen=True, eq=False)
class Same(Form):
    value: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and is_same(self.value, other.value)

    def build(self, leaves: Iterator[Value]) -> Any:
        return self.value


@dataclass(frozen=True)
class Number(Form):
    """`types` are those that the plain function may hold."""

    dtype: DType
    types: frozenset[type]

    def leaves(self, value: Any) -> list[Value]:
        if type(value) is TrackedReal:
            return [as_dtype(as_numpy(value), self.dtype)]
        return [self.dtype.type(value)]

    def build(self, leaves: Iterator[Value]) -> Any:
        leaf, tape = snapshot(next(leaves)), speculation().tape
        leaf = leaf if isinstance(leaf, Recorded) else speculation().recorded(leaf)
        return self.typed(TrackedReal(tape, leaf.reference, leaf.primal))

    def typed(self, number: Value) -> Value:
        """One of NumPy's scalars, as the plain function would hold it."""
        if self.types.isdisjoint(PYTHON_NUMBERS):
            return number
        if len(self.types) == 1:
            return as_python_number(number)
        number = as_python_number(always_tracked(number))
        # Comparing it gives Python's truth values or NumPy's.
        number.tape.mixed_types |= self.types | (
            {bool, np.bool_} if self.types - PYTHON_NUMBERS else set()
        )
        return doubted(number) if int in self.types else number


def always_tracked(number: Value) -> Value:
    """A plain number could not refuse a use that depends on its type."""
    if type(number) is TrackedReal:
        return number
    tape = current_tape.get()
    assert tape is not None
    return TrackedReal(tape, tape.add_leaf(number), number)


@dataclass(frozen=True)
class Array(Form):
    spec: Spec

    def leaves(self, value: Any) -> list[Value]:
        return [value]

    def build(self, leaves: Iterator[Value]) -> Any:
        return as_tracked_array(speculation().recorded(next(leaves)))

    def shared(self, value: Any) -> Iterator[Any]:
        yield value


@dataclass(frozen=True)
class Stretch(Form):
    """Vectors of different lengths."""

    spec: Spec

    def leaves(self, value: Any) -> list[Value]:
        if type(value) is not Ragged:
            value = Ragged(value, np.int64(0), np.int64(len(value)))
        return [value.padded(self.spec.size), value.length]

    def build(self, leaves: Iterator[Value]) -> Any:
        base = Array(self.spec).build(leaves)
        base._is_writeable = False
        length = Number(INDEX, frozenset({np.int64})).build(leaves)
        return Ragged(base, np.int64(0), length, is_padded=True)

    def shared(self, value: Any) -> Iterator[Any]:
        yield value.base if type(value) is Ragged else value


@dataclass(frozen=True)
class Nest(Form):
    kind: type
    keys: Sequence[Any]
    parts: tuple[Form, ...]

    def leaves(self, value: Any) -> list[Value]:
        pairs = zip(self.keys, self.parts, strict=True)
        return [leaf for key, part in pairs for leaf in part.leaves(value[key])]

    def build(self, leaves: Iterator[Value]) -> Any:
        return rebuilt(self.kind, self.keys, [part.build(leaves) for part in self.parts])

    def shared(self, value: Any) -> Iterator[Any]:
        if self.kind in (list, dict):
            yield value
        for key, part in zip(self.keys, self.parts, strict=True):
            yield from part.shared(value[key])


def rebuilt(kind: type, keys: Sequence[Any], items: list[Any]) -> Any:
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return items if kind is list else tuple.__new__(kind, items)


def keys_of(value: Any) -> Sequence[Any] | None:
    """Those of a tuple, a named tuple, a list or a dict."""
    if (kind := type(value)) is dict:
        return tuple(value)
    is_named = issubclass(kind, tuple) and kind.__getitem__ is tuple.__getitem__
    is_named = is_named and hasattr(kind, "_fields") and not hasattr(value, "__dict__")
    return range(len(value)) if is_named or kind in (list, tuple) else None


def is_same(a: Any, b: Any) -> bool:
    return a is b or ((key := atom_key(a)) is not None and key == atom_key(b))


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "fiub"
    return type(value) in (TrackedReal, float, int, bool)


def form_of(values: Sequence[Any], *, stretches: bool = False, is_new: bool = False) -> Form:
    """The narrowest form of all these values.

    Args:
        stretches: Whether vectors may differ in length.
        is_new: Whether the values may differ from one iteration to the next, though they are one.
    """
    first = values[0]
    if all(is_same(first, x) for x in values) and (not is_new or _is_lasting(first)):
        return Same(first)
    if all(map(is_number, values)):
        return _number(values)
    if all(type(x) in ARRAYS or type(x) is Ragged for x in values):
        return _array(values, stretches)
    keys = keys_of(first)
    if keys is None or any(type(x) is not type(first) or keys_of(x) != keys for x in values):
        kinds = " or ".join(dict.fromkeys(map(_described, values)))
        raise Mismatch(f"leaves a variable that may be {kinds}")
    if len(keys) > _LONGEST_NEST:
        raise Mismatch("replaces a long list")
    columns = ([x[key] for x in values] for key in keys)
    parts = tuple(form_of(column, stretches=stretches, is_new=is_new) for column in columns)
    return Nest(type(first), keys, parts)


def _is_lasting(value: Any) -> bool:
    return value is UNBOUND or value is None or type(value) is str


def _described(value: Any) -> str:
    if value is UNBOUND or value is None:
        return "None" if value is None else "unassigned"
    if is_number(value) or type(value) in ARRAYS:
        return "a number" if is_number(value) else "an array"
    return repr(value) if type(value) is str else f"a {type(value).__name__}"


def _type_of(number: Any) -> type:
    if type(number) is not TrackedReal:
        return type(number)
    kind: type = number.dtype.type
    return type(kind(0).item()) if is_python(number) else kind


def _number(values: Sequence[Any]) -> Number:
    types = frozenset([*map(_type_of, values), *(int for x in values if may_be_int(x))])
    types |= {type(x.dtype.type(0).item()) for x in values if is_undecided(x)}
    dtypes = {np.dtype(kind) for kind in types}
    if any(type(x) is int and abs(x) >= EXACT_INTEGERS for x in values):
        raise Mismatch("holds a very large integer")
    if dtypes == {FLOAT, INDEX} and np.int64 not in types:
        return Number(FLOAT, types | {float})
    if len(dtypes) > 1:
        raise Mismatch(f"leaves a number that may be {' or '.join(sorted(map(str, dtypes)))}")
    return Number(dtypes.pop(), types)


def _array(values: Sequence[Any], stretches: bool) -> Form:
    shapes: set[Shape] = {(x.capacity,) if type(x) is Ragged else x.shape for x in values}
    dtype, *others = {x.dtype for x in values}
    is_ragged = any(type(x) is Ragged for x in values)
    if others or dtype.kind not in "fiub":
        raise Mismatch("leaves an array whose dtype varies")
    if len(shapes) == 1 and not is_ragged:
        return Array(Spec(shapes.pop(), dtype))
    if (stretches or is_ragged) and all(len(shape) == 1 and shape[0] for shape in shapes):
        return Stretch(Spec(max(shapes), dtype))
    raise Mismatch("leaves an array whose shape varies")
