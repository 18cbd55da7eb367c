"""Taking nested inputs apart into arrays, and putting results together in the same form."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reversediff.operands.coercion import as_operand
from reversediff.operands.wrappers import Wrapper, adapter_of
from reversediff.primitives.core import FLOAT, Traced, Value
from reversediff.recording.structures.fingerprints import fingerprint
from reversediff.tracked.real import TrackedReal, as_python_float

# Gives the array that an item stands for, or None if it is a container or a setting. Its second
# argument says whether the item is a named field.
LeafRule = Callable[[Any, bool], Value]


class Structure(NamedTuple):
    """The form of a nested value.

    Attributes:
        key: Equal for two values only if a recording made with one serves the other.
        build: Makes a value of this form from an iterator over its leaves.
        is_float: Whether it is a Python float, whose type and arithmetic it keeps.
    """

    key: Hashable
    build: Callable[[Iterator[Value]], Any]
    is_float: bool = False

    def filled_with(self, leaves: Sequence[Value]) -> Any:
        return self.filled_from(iter(leaves))

    def filled_from(self, supply: Iterator[Value]) -> Any:
        value = self.build(supply)
        is_double = type(value) is TrackedReal and value.dtype == FLOAT
        return as_python_float(value) if self.is_float and is_double else value


def flatten(value: Any, leaf_rule: LeafRule) -> tuple[list[Value], Structure]:
    leaves: list[Value] = []
    return leaves, _walk(value, leaf_rule, False, leaves)


def _walk(value: Any, leaf_rule: LeafRule, is_named: bool, leaves: list[Value]) -> Structure:
    if (leaf := leaf_rule(value, is_named)) is not None:
        leaves.append(leaf)
        if leaf_rule is input_leaf and (adapter := adapter_of(value)) is not None:
            labels, wrap = adapter.like(value)
            return Structure((leaf.shape, leaf.dtype, labels), lambda supply: wrap(next(supply)))
        is_float = type(value) is float or (type(value) is TrackedReal and value._is_python)
        return Structure((leaf.shape, leaf.dtype), next, is_float)
    if (container := _open(value)) is None:
        return Structure(fingerprint(value), lambda _: value)
    names, items, rebuild = container
    children = [_walk(item, leaf_rule, names is not None, leaves) for item in items]
    key: Any = type(value), names, *(child.key for child in children)
    if extras := _extra_attributes(value, names):
        key += (fingerprint(extras),)
    return Structure(key, lambda supply: rebuild([child.filled_from(supply) for child in children]))


def _extra_attributes(container: Any, names: Any) -> dict[str, Any]:
    """What a dataclass or a subclass of dict holds beside its items."""
    if not type(container).__dictoffset__ or adapter_of(container):
        return {}
    known = {*(names or ()), *_cached_in(container)}
    return {name: field for name, field in vars(container).items() if name not in known}


def _cached_in(container: Any) -> list[str]:
    kind = type(container)
    fields = vars(container) if kind.__dictoffset__ else ()
    return [name for name in fields if type(getattr(kind, name, None)) is cached_property]


def _open(value: Any) -> tuple[Any, Sequence[Any], Callable[[list[Any]], Any]] | None:
    """A container's field names (if it has any), its items, and how to make another."""
    kind = type(value)
    if kind in (list, tuple):
        return None, value, kind
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return kind._fields, value, kind._make
    if (adapter := adapter_of(value)) is not None:
        return adapter.open(value)
    if isinstance(value, dict):
        names, assign = tuple(value), kind.__setitem__
        items = list(value.values())
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        # Copying passes over `__post_init__`, whose checks a gradient need not meet.
        names, assign = tuple(f.name for f in dataclasses.fields(value)), object.__setattr__
        items = [getattr(value, name) for name in names]
    else:
        return None

    def rebuild(new_items: list[Any]) -> Any:
        result = copy.copy(value)
        for name in _cached_in(result):  # They were computed from the old items.
            del vars(result)[name]
        for name, item in zip(names, new_items, strict=True):
            assign(result, name, item)
        return result

    return names, items, rebuild


def _holds_only_numbers(value: Any) -> bool:
    if type(value) is list:
        return all(map(_holds_only_numbers, value))
    return isinstance(value, numbers.Number) or type(value) is TrackedReal


def input_leaf(value: Any, is_named: bool) -> Value:
    """What is differentiated: numbers, lists of them and arrays, all as floats."""
    if is_named and isinstance(value, int):
        return None
    if not (_holds_only_numbers(value) or isinstance(value, Traced) or hasattr(value, "__array__")):
        return None
    array = as_operand(value)
    if array is NotImplemented:
        raise TypeError(f"expected real numbers, got a {type(value).__name__}")
    array = FLOAT.type(array) if type(array) in (int, float) else array
    return array if array.dtype in (np.float32, np.float64) else array.astype(FLOAT)


def argument_leaf(value: Any, is_named: bool) -> Value:
    """What is read afresh at every replay without being differentiated."""
    if isinstance(value, float | np.floating):
        return np.asarray(value)[()]
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
    return as_operand(value) if is_numeric or isinstance(value, Traced) else None


def result_leaf(value: Any, is_named: bool) -> Value:
    """What a function returns that may depend on its inputs."""
    if isinstance(value, Wrapper) or (type(value) is np.ndarray and value.dtype.hasobject):
        return as_operand(value)
    return argument_leaf(value, is_named)
