"""Noticing when what a function closes over has changed, so that its recording is out of date."""

import operator
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from reversediff.tape.columns import Tape
from reversediff.tape.hazards import random_states
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import Recorded
from reversediff.tracked.storage import Storage

# Each call pays for the watch, so it looks no further than this. The rest is taken to be constant.
_MOST_OBJECTS = 500
_LONGEST_CONTAINER = 256
_SMALL_ARRAY = 4096

_LIBRARIES = frozenset({"reversediff", "numpy", "scipy", "pandas", *sys.stdlib_module_names})
_RANDOM_MODULES = ("numpy.random", "random")
_ABSENT = object()


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


class Watch:
    """What can be reached from `roots` through closures, globals, containers and attributes.

    Args:
        largest: Compare the contents of plain arrays up to this size, as well as small ones.

    Attributes:
        arrays: The tracked arrays among it.
    """

    def __init__(self, *roots: Any, largest: int = 0) -> None:
        self._roots = roots
        self._largest = max(largest, _SMALL_ARRAY)
        self.arrays: list[TrackedArray] = []
        self._cells: list[tuple[CellType, Any]] = []
        self._names: list[tuple[dict[str, Any], str, Any]] = []
        self._checks: list[Callable[[], bool]] = []
        # Holding the objects keeps their ids from being reused.
        self._found: dict[int, Any] = {}
        pending = deque(roots)
        while pending and len(self._found) < _MOST_OBJECTS:
            value = pending.popleft()
            if id(value) not in self._found and not isinstance(value, float | int | str):
                self._found[id(value)] = value
                pending.extend(self._watch(value))

    @property
    def is_unchanged(self) -> bool:
        try:
            for cell, value in self._cells:
                if cell.cell_contents is not value:
                    return False
        except ValueError:  # The variable has been deleted.
            return False
        for namespace, name, value in self._names:
            if namespace.get(name, _ABSENT) is not value:
                return False
        return not self._checks or all(map(operator.call, self._checks))

    def renewed(self, largest: int = 0) -> "Watch":
        """A watch on the same things, as they are now."""
        return Watch(*self._roots, largest=max(largest, self._largest))

    def reaches(self, tape: Tape) -> bool:
        """Whether any of it holds a value of `tape`."""
        stored = [x for a in self.arrays for x in (a._storage.version, *a._storage.writes.values())]
        values = (*self._found.values(), *stored)
        return any(isinstance(x, Recorded) and x.tape is tape for x in values)

    def random_state(self) -> bytes:
        """Something that changes when a random number is drawn."""
        generators = [x for x in self._found.values() if _is_generator(x)]
        return pickle.dumps((generators, random_states()))

    def _watch(self, value: Any) -> Iterable[Any]:
        """Add the check for one object, and return what it refers to."""
        if type(value) is FunctionType:
            return self._watch_function(value)
        if type(value) is MethodType:
            return value.__func__, value.__self__
        if type(value) is partial:
            return value.func, value.args, value.keywords
        if type(value) is TrackedArray:
            return self._watch_tracked(value)
        if type(value) is np.ndarray and value.size <= self._largest:
            data = value.tobytes()
            self._checks.append(lambda: value.tobytes() == data)
            return value.flat if value.dtype.hasobject else ()
        if isinstance(value, list | dict | deque):
            return self._watch_container(value)
        if isinstance(value, tuple):
            return value[:_LONGEST_CONTAINER]
        if isinstance(value, ModuleType | Recorded):
            return ()
        if _is_library(type(value).__module__) and not isinstance(value, SimpleNamespace):
            return [getattr(value, name, None) for name in ("__wrapped__", "__self__")]
        methods = [x for kind in type(value).__mro__ for x in vars(kind).values() if callable(x)]
        return [getattr(value, "__dict__", None), *methods]

    def _watch_function(self, function: FunctionType) -> Iterator[Any]:
        namespace = function.__globals__
        for cell in function.__closure__ or ():
            yield (contents := contents_of(cell))
            if contents is _ABSENT:
                self._checks.append(partial(_is_empty, cell))
            else:
                self._cells.append((cell, contents))
        if not _is_library(namespace.get("__name__", "")):
            for name in namespace.keys() & _names(function.__code__):
                if not isinstance(value := namespace[name], ModuleType):
                    yield value
                    self._names.append((namespace, name, value))
        yield from (function.__defaults__, function.__kwdefaults__)

    def _watch_tracked(self, array: TrackedArray) -> Iterable[Any]:
        self.arrays.append(array)
        storage, largest = array._storage, self._largest
        state = _state_of(storage, largest)
        self._checks.append(lambda: _state_of(storage, largest) == state)
        return ()

    def _watch_container(self, container: Any) -> Iterable[Any]:
        length = len(container)
        if length > _LONGEST_CONTAINER:
            self._checks.append(lambda: len(container) == length)
            return ()
        view = container.values() if isinstance(container, dict) else container
        items = list(view)
        self._checks.append(lambda: _are(view, items))
        return items


def _is_empty(cell: CellType) -> bool:
    return contents_of(cell) is _ABSENT


def _state_of(storage: Storage, largest: int) -> tuple[Any, ...]:
    """The contents, told without holding a plain array, which would count as a view of it."""

    def token(value: Any) -> Any:
        if isinstance(value, Recorded):
            return value.tape.level, value.reference
        return value.size <= largest and value.tobytes()

    return token(storage.version), *storage.writes, *map(token, storage.writes.values())


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _is_generator(value: Any) -> bool:
    return type(value).__module__.startswith(_RANDOM_MODULES)


def _names(code: CodeType) -> set[str]:
    nested = (_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*nested)


def _are(current: Any, earlier: list[Any]) -> bool:
    return len(current) == len(earlier) and all(map(operator.is_, current, earlier))
