"""What a function does, beside its arithmetic, that a replay would not do again."""

import ctypes
import pickle
import sys
import weakref
from collections.abc import Hashable, Iterable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reversediff.primitives.core import Shape, Value
from reversediff.sites import Site, user_site

# Found by name, so that neither module need be imported for the sake of the question.
_GENERATORS = frozenset({"Generator", "RandomState", "Random"})
_RANDOM_MODULES = ("numpy.random", "random")

_ACTIVE = frozenset({"raise", "call", "log"})

_HEADER = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


class Source(NamedTuple):
    """Where a constant was copied from. It does not keep a temporary array alive."""

    owner: weakref.ref[Any]
    address: int
    strides: Shape
    copy: Value

    def now(self) -> Value:
        """What that memory holds now, or None if it has been freed or cannot be read back."""
        if (owner := self.owner()) is None or not owner.flags.forc or not self.copy.size:
            return None
        shape, dtype, offset = self.copy.shape, self.copy.dtype, self.address - address_of(owner)
        return np.ndarray(shape, dtype, owner.ravel("K"), offset, self.strides)


# A loop may read a new row at every step, and this skips the constructor's Python code.
_new_source = partial(tuple.__new__, Source)


class Hazards:
    """What was noticed during one recording.

    Attributes:
        drawing: A line that drew random numbers.
        raising: A line that ran while floating-point errors or warnings could steer the function.
        hides_branches: Whether a called graph branched, which its one instruction does not show.
        sources: For each piece of memory that a constant came from, its first copy.
    """

    def __init__(self) -> None:
        self.drawing: Site | None = None
        self.raising: Site | None = None
        self.hides_branches = False
        self.sources: dict[Hashable, Source] = {}

    def note_source(self, array: Value, copy: Value) -> None:
        owner = array
        while (base := owner.base) is not None and isinstance(base, np.ndarray):
            owner = base
        address, strides = address_of(array), array.strides
        key = id(owner), address, array.shape, strides, array.dtype
        known = self.sources.get(key)
        if known is None or known.owner() is not owner:
            self.sources[key] = _new_source((weakref.ref(owner), address, strides, copy))

    def lasting_sources(self, but: Iterable[Value]) -> dict[Hashable, Source]:
        """The sources that outlive the recording, `but` for arrays that are meant to change."""
        passed_over = {id(None), *map(id, but)}
        return {key: s for key, s in self.sources.items() if id(s.owner()) not in passed_over}

    def note_call(self, callee: Any) -> None:
        if self.drawing is None and (owner := getattr(callee, "__self__", None)) is not None:
            self.drawing = user_site() if _is_generator(type(owner)) else None


def address_of(array: Value) -> int:
    """Where an ndarray's first element lies, ten times sooner than `__array_interface__` says."""
    # NumPy's ABI puts the pointer straight after the object's header.
    return _word_at(id(array) + _HEADER).value


def _is_generator(kind: type) -> bool:
    return any(
        base.__name__ in _GENERATORS and base.__module__.startswith(_RANDOM_MODULES)
        for base in kind.__mro__
    )


def random_states() -> dict[str, Any]:
    """The states of the global generators, which code that is not followed may draw from."""
    states = {}
    if module := sys.modules.get("random"):
        states["random"] = module.getstate()
    if module := sys.modules.get("numpy.random"):
        states["numpy.random"] = pickle.dumps(module.get_state(legacy=False))
    return states


def raises_float_errors() -> bool:
    """Whether NumPy is set to raise FloatingPointError here, or to call the user's handler."""
    return error_settings(None) is not None and not _ACTIVE.isdisjoint(np.geterr().values())


def _find_error_settings() -> ContextVar[Any]:
    with np.errstate(all="ignore"):
        (variable,) = copy_context()
    return variable


# NumPy keeps its settings for floating-point errors in a context variable. This gives an object
# that stays the same until they change, or its argument if they were never set, and does so many
# times faster than np.geterr.
error_settings = Context().run(_find_error_settings).get
