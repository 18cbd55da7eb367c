"""Keys for arguments that are not arrays, which change whenever what they hold does."""

import copyreg
import hashlib
import io
import numbers
import pickle
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.structures.reach import attributes_of
from reversediff.tracked.param import Param


def fingerprint(value: Any) -> Any:
    """A key that changes when a setting does, even if it was changed in place."""
    if value is None or isinstance(value, str | bytes | numbers.Integral | np.bool_):
        return type(value), value
    if isinstance(value, type | FunctionType | ModuleType | Param):
        return _Identity(value)
    try:
        reader = _Reader(contents := io.BytesIO(), 4)
        reader.dump(value)
        return type(value), hashlib.blake2b(contents.getbuffer()).digest(), *reader.identities
    except Exception:  # Pickling runs the object's own code, which may raise anything.
        return object()  # It equals nothing, so every call records again.


class _Reader(pickle.Pickler):
    """Writes out all that an object holds, to be compared and never loaded.

    Attributes:
        identities: What it found that is not known by its contents. Replays read a Param afresh.
    """

    identities: tuple["_Identity", ...] = ()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            is_local = "<" in value.__qualname__
            return self._by_identity(value) if is_local or _is_users(value) else NotImplemented
        if isinstance(value, ModuleType | Param):
            return self._by_identity(value)
        if type(value) in copyreg.dispatch_table:
            return NotImplemented
        # First, since looking gives some objects a `__dict__`, which then shows in their pickles.
        attributes = list(attributes_of(value))
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            return *self._by_identity(value), attributes
        if type(reduced) is not tuple or not _is_users(type(value)):
            return reduced
        # A class may leave out of its pickles what the function goes on to read.
        return *reduced[:2], (reduced[2:3], attributes), *reduced[3:5]

    def _by_identity(self, value: Any) -> tuple[Any, ...]:
        self.identities += (_Identity(value),)
        return tuple, ()


def _is_users(definition: Any) -> bool:
    return home_of(definition.__module__) is Home.USER


class _Identity:
    """Compares by identity, and keeps the object alive so that its id stays its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value
