"""What NumPy knows and is slow to tell: where an array lies, and how it treats float errors."""

import ctypes
from contextvars import Context, ContextVar, copy_context
from typing import Any

import numpy as np

from reversediff.primitives.core import Value

_ACTIVE = frozenset({"raise", "call", "log"})

_HEADER = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def address_of(array: Value) -> int:
    """Where an ndarray's first element lies, ten times sooner than `__array_interface__` says."""
    # NumPy's ABI puts the pointer straight after the object's header.
    return _word_at(id(array) + _HEADER).value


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
