"""What a function does, beside its arithmetic, that a replay would not do again."""

import copy
import pickle
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from reversediff.primitives.core import Shape, Value
from reversediff.sites import Site, user_site

# Found by name, so that neither module need be imported for the sake of the question.
_GENERATORS = frozenset({"Generator", "RandomState", "Random"})
_RANDOM_MODULES = ("numpy.random", "random")

# What every function that np.errstate decorates runs.
_UNDER_ERRSTATE = np.errstate()(len).__code__


class Source(NamedTuple):
    """Where a constant was copied from. It does not keep a temporary array alive."""

    owner: weakref.ref[Any]
    offset: int
    strides: Shape
    copy: Value

    def now(self) -> Value:
        """What that memory holds now, or None if it has been freed."""
        if (owner := self.owner()) is None:
            return None
        shape, dtype = self.copy.shape, self.copy.dtype
        return np.ndarray(shape, dtype, owner.ravel("K"), self.offset, self.strides)


class Hazards:
    """What was noticed during one recording.

    Attributes:
        drawing: A line that drew random numbers.
        raising: A line that ran while NumPy was set to raise floating-point errors.
        hides_branches: Whether a called graph branched, which its one instruction does not show.
        sources: For each piece of memory that a constant came from, its first copy.
    """

    def __init__(self) -> None:
        self.drawing: Site | None = None
        self.raising: Site | None = None
        self.hides_branches = False
        self.sources: dict[Hashable, Source] = {}
        self._starts: dict[int, tuple[weakref.ref[Any], int]] = {}

    def note_source(self, array: Value, copy: Value) -> None:
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if not owner.flags.forc or not array.size:
            return
        offset = 0 if owner is array else _address(array) - self._start_of(owner)
        key = id(owner), offset, array.shape, array.strides, array.dtype
        known = self.sources.get(key)
        if known is None or known.owner() is not owner:
            self.sources[key] = Source(weakref.ref(owner), offset, array.strides, copy)

    def _start_of(self, owner: Value) -> int:
        """An address is slow to find, and a loop reads row after row of the same few arrays."""
        known = self._starts.get(id(owner))
        if known is None or known[0]() is not owner:
            known = self._starts[id(owner)] = weakref.ref(owner), _address(owner)
        return known[1]

    def lasting_sources(self, but: Iterable[Value]) -> dict[Hashable, Source]:
        """The sources that outlive the recording, `but` for arrays that are meant to change."""
        passed_over = {id(None), *map(id, but)}
        return {key: s for key, s in self.sources.items() if id(s.owner()) not in passed_over}

    def watching(self, callee: Any) -> Any:
        """`callee`, or a stand-in for it, having noted any hazard in the call about to be made."""
        if callee is np.errstate or callee is np.seterr:
            return partial(self._set_errors, callee)
        if type(callee) is FunctionType and callee.__code__ is _UNDER_ERRSTATE:
            if any(_would_raise(cell.cell_contents) for cell in callee.__closure__ or ()):
                self.raising = user_site()
        elif self.drawing is None and (owner := getattr(callee, "__self__", None)) is not None:
            self.drawing = user_site() if _is_generator(type(owner)) else None
        return callee

    def _set_errors(self, setter: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if "raise" in (*args, *kwargs.values()):
            self.raising = user_site()
        return setter(*args, **kwargs)


def _address(array: Value) -> int:
    return int(array.__array_interface__["data"][0])


def _would_raise(state: Any) -> bool:
    if not isinstance(state, np.errstate):
        return False
    with copy.copy(state):
        return raises_float_errors()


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
    """Whether NumPy is set to raise FloatingPointError here."""
    return error_settings(None) is not None and "raise" in np.geterr().values()


def _find_error_settings() -> ContextVar[Any]:
    with np.errstate(all="ignore"):
        (variable,) = copy_context()
    return variable


# NumPy keeps its settings for floating-point errors in a context variable. This gives an object
# that stays the same until they change, or its argument if they were never set, and does so many
# times faster than np.geterr.
error_settings = Context().run(_find_error_settings).get
