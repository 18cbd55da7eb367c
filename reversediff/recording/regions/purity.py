"""Which values and calls a region may touch: those that can change nothing and show nothing."""

import inspect
import math
from enum import Enum
from functools import cache
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.primitives.core import R
from reversediff.primitives.registry import find_implementation, public_name
from reversediff.recording.assumptions.sorts import Sort, sort_of
from reversediff.recording.interception.libraries import WRITERS
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.recording.regions.forms import ARRAYS, is_number, keys_of
from reversediff.recording.regions.ragged import Ragged

_TEXT = frozenset({str, bytes, type(None), type(...), range, complex})

_BUILTINS = frozenset(
    {abs, min, max, sum, len, float, int, bool, round, pow, divmod, any, all, sorted, tuple, list}
    | {slice, *filter(callable, vars(math).values())}
)
_CREATORS = frozenset[Any](
    {np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange, np.linspace}
    | {np.ndim, np.shape, np.size, np.isscalar}
).union((np.float64, np.float32, np.int64))

_OF_ARRAYS = frozenset({"shape", "ndim", "size", "dtype", "T", "mT", "real"})
_METHODS = """
    sum prod mean var std max min any all argmax argmin argsort cumsum cumprod dot trace diagonal
    clip round squeeze swapaxes repeat take copy reshape transpose ravel flatten astype item tolist
    """
ARRAY_METHODS = frozenset(_METHODS.split())
_DENSITIES = frozenset({"pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf"})
_OURS: set[Any] = set()
DIFFERENTIATING: set[Any] = set()
WRAPPING: set[Any] = set()
_PLAIN_MEMBERS = FunctionType, MemberDescriptorType, staticmethod, classmethod


def parts_if_inert(value: Any) -> Any:
    """What a value holds, if Python runs none of the user's code for the value itself."""
    kind = type(value)
    if kind in _TEXT or is_number(value) or isinstance(value, np.dtype):
        return ()
    if kind in ARRAYS and value.dtype.kind in "fiub":
        return ()
    if kind is slice:
        return value.start, value.stop, value.step
    if kind in (list, tuple, set, frozenset):
        return value
    if kind is dict:
        return (*value, *value.values())
    if keys_of(value) is not None and not _has_methods(kind):
        return value
    if isinstance(value, Enum) and not _has_methods(kind):
        return ()
    if isinstance(value, type) and (value in (float, int, bool) or issubclass(value, np.generic)):
        return ()
    raise NoRegion(f"computes with a {kind.__name__}")


def _has_methods(kind: type) -> bool:
    """Whether the user has given a class any special method."""
    return any(
        name.startswith("__") and is_users(member) and name not in ("__new__", "__repr__")
        for base in kind.__mro__
        for name, member in vars(base).items()
    )


def is_named_tuple(kind: Any) -> bool:
    is_tuple = isinstance(kind, type) and kind.__bases__ == (tuple,) and "_fields" in vars(kind)
    return is_tuple and not _has_methods(kind) and not hasattr(kind.__new__, "__wrapped__")


def is_distribution(value: Any) -> bool:
    """Whether it is one of SciPy's own families, such as `norm`."""
    return sort_of(value) is Sort.FIXED and type(value).__module__.startswith("scipy.stats.")


def harmless(function: R) -> R:
    """Declare that one of our public functions does nothing but compute."""
    _OURS.add(function)
    return function


def differentiating(function: R) -> R:
    """Declare that one does nothing but differentiate its first argument, by `one_product`.

    It must have `vetted` whatever it takes apart.
    """
    DIFFERENTIATING.add(function)
    return function


def wrapping(function: R) -> R:
    """Declare that one does nothing but make an object that holds its first argument."""
    WRAPPING.add(function)
    return function


def check_attribute(owner: Any, name: str) -> None:
    kind = type(owner)
    if kind in ARRAYS or kind is Ragged or is_number(owner):
        is_plain = name in _OF_ARRAYS or name in ARRAY_METHODS
    elif kind in (list, dict):
        is_plain = True
    elif kind is ModuleType:
        is_plain = name in vars(owner) or owner is np
    elif isinstance(owner, type):
        found = inspect.getattr_static(owner, name, None)
        is_plain = not _has_methods(kind) and (isinstance(found, Enum) or _is_plain(found))
    elif sort_of(owner) is Sort.INSTANCE or keys_of(owner) is not None:
        found = class_attribute(kind, name)
        is_there = found is not None or name in getattr(owner, "__dict__", ())
        is_field = name in getattr(kind, "_fields", ()) and keys_of(owner) is not None
        is_followed = type(found) is property and is_users(found.fget)
        is_plain = is_there and (is_field or is_followed or _is_plain(found))
        is_plain &= type(class_attribute(kind, "__getattribute__")) is not FunctionType
        is_plain &= not (is_followed and hasattr(kind, "__getattr__"))
    elif is_distribution(owner):
        is_plain = name in _DENSITIES
    else:
        is_plain = isinstance(owner, Enum) and name in ("value", "name")
    if not is_plain:
        raise NoRegion(f"reads .{name} of a {kind.__name__}")


def check_settable(owner: Any, name: str) -> None:
    kind = type(owner)
    found, setter = class_attribute(kind, name), class_attribute(kind, "__setattr__")
    is_plain = type(found) is MemberDescriptorType or not hasattr(type(found), "__set__")
    if sort_of(owner) is not Sort.INSTANCE or type(setter) is FunctionType or not is_plain:
        raise NoRegion(f"sets .{name} of a {kind.__name__}")


def _is_plain(member: Any) -> bool:
    return type(member) in _PLAIN_MEMBERS or not hasattr(type(member), "__get__")


def check_call(function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """For a builtin, a library's function or an array's method, whose arguments are inert."""
    if kwargs.get("out") is not None or any(name.startswith("overwrite") for name in kwargs):
        raise NoRegion("writes a result into an array")
    if type(function) is np.ufunc:
        is_pure = len(args) <= function.nin and find_implementation(function) is not None
        is_pure = is_pure and getattr(find_implementation(function), "library", True)
    elif function in _BUILTINS or function in _CREATORS or function in _OURS:
        is_pure = True
    elif is_distribution(getattr(function, "__self__", None)):
        is_pure = function.__name__ in _DENSITIES
    else:
        is_known = id(function) not in WRITERS and find_implementation(function) is not None
        is_known |= getattr(function, "__objclass__", None) is np.ndarray
        is_pure = is_known and len(args) <= _safe_arguments(function)
        is_pure &= function is not np.nan_to_num or kwargs.get("copy", True) is True
    if not is_pure:
        raise NoRegion(f"calls {public_name(function).removeprefix('builtins.')}")
    # NumPy warns of an empty mean, whatever it is told of floating-point errors.
    if function is not len and any(type(x) in ARRAYS and not x.size for x in args):
        raise NoRegion("passes an empty array")


@cache
def _safe_arguments(function: Any) -> float:
    """How many it can be given by position, before one that might have it write into another."""
    if getattr(function, "__objclass__", None) is np.ndarray:
        twin = getattr(np, function.__name__, None)
        return math.inf if twin in (None, np.reshape, np.transpose) else _safe_arguments(twin)
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        return 2 if function is not np.where else 3
    writing = (k for k, x in enumerate(names) if x in ("out", "copy") or x.startswith("overwrite"))
    return next(writing, math.inf)
