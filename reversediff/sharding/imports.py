"""The state that a pickle leaves behind, because it names a module and the reader imports it."""

import hashlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from reversediff.recording.assumptions import Snapshot
from reversediff.sites import NUMERICAL_PACKAGES
from reversediff.tracked.param import Param

_LIBRARIES = {*sys.stdlib_module_names, *NUMERICAL_PACKAGES, "reversediff", "numba", "distributed"}

# A module's name, a name in it, and a hash of the value.
Digest = tuple[str, str, bytes]
UNKNOWN = b""

GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def module_of(item: Any) -> ModuleType | None:
    """Where a module, class or function is defined, unless that is in a library."""
    if isinstance(item, ModuleType):
        name = item.__name__
    elif _is_users_function(item):
        name = item.__globals__["__name__"]
    elif isinstance(item, type) or _wrapped_by(item) is not None:
        name = item.__module__ or ""
    else:
        return None
    return None if name.partition(".")[0] in _LIBRARIES else sys.modules.get(name)


def _is_users_function(item: Any) -> bool:
    name = item.__globals__.get("__name__") if isinstance(item, FunctionType) else None
    return name is not None and name.partition(".")[0] not in _LIBRARIES


def _wrapped_by(item: Any) -> Any:
    return getattr(item, "__dict__", {}).get("__wrapped__") if callable(item) else None


class Imports:
    """What some modules, classes and functions lead to in this process.

    Two processes that agree on `digests` have `found` the same things in the same order.

    Args:
        names: The attributes that the code which uses them mentions. Only those are looked at.

    Attributes:
        names: Those, and the ones that the code which was found mentions.
        digests: One for each value that is reached. They leave out what Params and generators hold.
        found: The Params, generators, modules, classes and functions in those values.
    """

    def __init__(self, roots: Iterable[Any], names: Iterable[str]) -> None:
        self.digests: list[Digest] = []
        self.names = {*names}
        self._slots: dict[tuple[str, str], tuple[Any, str, Any]] = {}
        self._found = {id(root): root for root in roots}
        done: set[tuple[int, str]] = set()
        # New code mentions new names, which may be those of something that was looked at before.
        before = None
        while before != (before := (len(self._found), len(self.names))):
            for owner in list(self._found.values()):
                for module, name, value in self._parts(owner):
                    if (key := (id(owner), name)) not in done:
                        done.add(key)
                        self.digests.append((module, name, self._digest(value)))
        self.found = list(self._found.values())

    def watch(self, *others: Any) -> Callable[[], bool]:
        """A test of whether these variables, and all that `others` lead to, are as they are now."""
        # A snapshot alone would not look inside an installed package.
        slots = list(self._slots.values())
        contents = Snapshot(*others, *(value for _, _, value in slots)).assumptions
        return lambda: all(x.get(name) is value for x, name, value in slots) and contents.holds()

    def _parts(self, owner: Any) -> Iterator[tuple[str, str, Any]]:
        if _is_users_function(owner):
            module, names = owner.__globals__["__name__"], _names_in(owner.__code__)
            self.names |= names
            cells = [_contents(cell) for cell in owner.__closure__ or ()]
            held = cells, owner.__defaults__, owner.__kwdefaults__, vars(owner)
            yield module, f"{owner.__qualname__}.__code__", owner.__code__
            yield module, f"{owner.__qualname__}()", held
            yield from self._entries(module, "", owner.__globals__, names)
        elif isinstance(owner, ModuleType):
            yield from self._entries(owner.__name__, "", vars(owner), self.names)
        elif isinstance(owner, type):
            methods = {name for name, value in vars(owner).items() if _is_operator(name, value)}
            prefix = f"{owner.__qualname__}."
            yield owner.__module__, f"{prefix}__bases__", owner.__bases__
            yield from self._entries(owner.__module__, prefix, vars(owner), self.names | methods)
        elif (function := _wrapped_by(owner)) is not None:
            yield owner.__module__, f"{getattr(owner, '__qualname__', '')}()", function

    def _entries(
        self, module: str, prefix: str, table: Any, names: set[str]
    ) -> Iterator[tuple[str, str, Any]]:
        folders = PurePath(getattr(sys.modules.get(module), "__file__", None) or "").parts
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(folders)
        for name in sorted(filter(str.isidentifier, names & table.keys())):
            # An installed package keeps caches and registries under private names.
            if callable(table[name]) or not name.startswith("_" if is_installed else "__"):
                self._slots[module, prefix + name] = table, name, table[name]
                yield module, prefix + name, table[name]

    def _digest(self, value: Any) -> bytes:
        # pytest rewrites the asserts of a module in its own process alone.
        if isinstance(value, CodeType) and "@pytest_ar" in _names_in(value):
            return UNKNOWN
        digest = hashlib.sha256()
        _Describer(SimpleNamespace(write=digest.update), self._described).dump(value)
        return digest.digest()

    def _described(self, item: Any) -> Any:
        """What stands for `item` in a digest, or None if its pickle does."""
        if isinstance(item, str):
            # A pickle would tell whether equal strings are one object.
            return item.encode(errors="replace") + b"."
        if isinstance(item, CodeType):
            return [item.co_code, item.co_names, item.co_consts]
        if isinstance(item, set | frozenset):
            # Each process has its own order.
            members = sorted(item, key=Imports([], [])._digest)
            return [self._digest(member) for member in members]
        if isinstance(item, (Param, *GENERATORS)) or module_of(item):
            self._found.setdefault(id(item), item)
            return [item.shape, item.dtype.str] if isinstance(item, Param) else _label(item)
        return _label(item) if isinstance(item, FunctionType | type | ModuleType) else None


class _Describer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, described: Any) -> None:
        self.persistent_id = described
        super().__init__(file)

    def reducer_override(self, item: Any) -> Any:
        if type(item) in self.dispatch_table:
            return NotImplemented
        with suppress(Exception):
            return item.__reduce_ex__(4)
        # A lock or a connection, of which each process has its own.
        return type(item), ()


def _label(item: Any) -> str:
    return getattr(item, "__qualname__", getattr(item, "__name__", type(item).__name__))


def _is_operator(name: str, value: Any) -> bool:
    """Whether this is a method that Python calls though no code mentions it."""
    return name.startswith("__") and isinstance(value, FunctionType)


def _contents(cell: Any) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return None


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
