"""Searching an object of any kind for the values that it holds."""

import threading
from collections import deque
from collections.abc import Container, Iterator, ValuesView
from contextlib import suppress
from functools import partial
from types import (
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_EMPTY: frozenset[type] = frozenset({float, int, bool, str, type(None), np.float64})


def reachable(root: Any, kind: type[T]) -> Iterator[T]:
    """Each instance of `kind` in `root`, once, in the order in which they are held."""
    seen: dict[int, Any] = {}
    pending = [root]
    skipped = {empty for empty in _EMPTY if not issubclass(empty, kind)}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if issubclass(type(item), kind):
            yield item
        else:
            pending += reversed(held_by(item, skipped))


def held_by(item: Any, skipped: Container[type] = _EMPTY) -> list[Any]:
    """The objects in a container, a closure or attributes. Modules and classes are not entered."""
    if issubclass(type(item), type | ModuleType):
        return []
    parts = (*_contents(item), *attributes_of(item).values())
    return [part for part in parts if type(part) not in skipped]


def _contents(item: Any) -> Any:
    kind = type(item)
    if issubclass(kind, dict | MappingProxyType):  # Any other mapping keeps one in an attribute.
        return item.values()
    if issubclass(kind, list | tuple | set | frozenset | deque | ValuesView):
        return item
    if issubclass(kind, np.ndarray):
        return item.flat if item.dtype.kind == "O" else ()
    if kind is MethodType:
        return item.__self__, item.__func__
    if issubclass(kind, partial):
        return item.func, item.args, item.keywords
    if kind is FunctionType:
        return *(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__
    if kind is CellType:
        with suppress(ValueError):  # It is still empty.
            return (item.cell_contents,)
    return ()


def attributes_of(item: Any) -> dict[str, Any]:
    """What an object has in its slots and its `__dict__`."""
    found = {}
    for base in type(item).__mro__[::-1]:
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if type(member) is MemberDescriptorType:
                    with suppress(AttributeError):  # The slot is not set.
                        found[name] = member.__get__(item)
    if type(item).__dictoffset__ or type(item) is threading.local:
        found.update(getattr(item, "__dict__", ()))
    return found
