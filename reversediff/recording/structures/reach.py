"""Searching an object of any kind for the values that it holds."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from contextlib import suppress
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def reachable(root: Any, kind: type[T]) -> Iterator[T]:
    """Each instance of `kind` in `root`, once, in the order in which they are held.

    The search enters containers, attributes and closures, but not modules or classes.
    """
    seen: dict[int, Any] = {}
    pending = [root]
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, kind):
            yield item
        elif not isinstance(item, type | ModuleType | str | float | int):
            pending += reversed([*_contents(item), *attributes_of(item)])


def _contents(item: Any) -> Iterable[Any]:
    if isinstance(item, Mapping):
        yield from item.values()
    elif isinstance(item, list | tuple | set | frozenset | deque | ValuesView):
        yield from item
    elif isinstance(item, np.ndarray) and item.dtype.hasobject:
        yield from item.flat
    elif isinstance(item, MethodType):
        yield from (item.__self__, item.__func__)
    elif isinstance(item, partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, FunctionType):
        for cell in item.__closure__ or ():
            with suppress(ValueError):  # The cell is still empty.
                yield cell.cell_contents
        yield from (item.__defaults__, item.__kwdefaults__)


def attributes_of(item: Any) -> Iterable[Any]:
    """The values in an object's slots and `__dict__`."""
    for base in type(item).__mro__[::-1]:
        if "__slots__" in vars(base):
            for member in vars(base).values():
                if type(member) is MemberDescriptorType:
                    with suppress(AttributeError):  # The slot is not set.
                        yield member.__get__(item)
    if type(item).__dictoffset__:
        yield from vars(item).values()
