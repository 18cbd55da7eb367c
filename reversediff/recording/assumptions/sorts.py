"""The sorts of object that a function can read, each of which is assumed in its own way."""

import dis
import io
import logging
import operator
import sys
import threading
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from reversediff.operands.wrappers import OPERATORS, Wrapper
from reversediff.primitives.registry import IMPLEMENTATIONS
from reversediff.recording.interception.following import Home, home_of, is_jitted
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.sites import is_installed
from reversediff.tracked.base import Tracked
from reversediff.tracked.param import Param


class Sort(Enum):
    FUNCTION = auto()
    NAMESPACE = auto()  # A module or a class.
    INSTANCE = auto()  # An object that is only its attributes, which hooks see being read.
    METHOD = auto()
    ARRAY = auto()
    SEQUENCE = auto()
    DICT = auto()
    TRACKED = auto()
    GENERATOR = auto()  # Of random numbers.
    OURS = auto()
    FIXED = auto()  # It holds nothing that a result depends on.
    OPAQUE = auto()  # Any other object. Code without hooks reads it, so all of it counts.


# These are known by their identity, and the others by their type and contents. So is a function
# that `is_known_by_parts`.
IDENTIFIED = frozenset({Sort.FUNCTION, Sort.NAMESPACE, Sort.TRACKED, Sort.OURS, Sort.FIXED})
CONTAINERS = frozenset({Sort.SEQUENCE, Sort.DICT, Sort.OPAQUE})

_EXACT: dict[type, Sort] = {
    FunctionType: Sort.FUNCTION,
    np.ndarray: Sort.ARRAY,
    list: Sort.SEQUENCE,
    tuple: Sort.SEQUENCE,
    dict: Sort.DICT,
    SimpleNamespace: Sort.INSTANCE,
    threading.local: Sort.INSTANCE,
    **dict.fromkeys((MethodType, BuiltinMethodType, MethodWrapperType), Sort.METHOD),
    **dict.fromkeys((object, CellType, CodeType, np.ufunc, property), Sort.FIXED),
    **dict.fromkeys((type(threading.Lock()), type(threading.RLock())), Sort.FIXED),
    **dict.fromkeys((classmethod, staticmethod, cached_property, MemberDescriptorType), Sort.FIXED),
    **dict.fromkeys((GetSetDescriptorType, type(NotImplemented)), Sort.FIXED),
}
_FIXED = Param, Enum, logging.Logger, logging.LoggerAdapter, io.IOBase

# Known by name, so that nothing need be imported for the sake of the question.
_GENERATORS = frozenset({"Generator", "RandomState", "Random", "BitGenerator"})
_FAMILIES = frozenset({"rv_generic", "multi_rv_generic"})
PINT_REGISTRY = "pint.GenericPlainRegistry"
# A unit never changes, though it fills caches, as does the registry that defines pint's.
_UNITS = frozenset({"astropy.UnitBase", PINT_REGISTRY})
_COMPILED = frozenset({"numba", "ctypes", "_ctypes", "cffi", "_cffi_backend", "typing"})

# The special methods that Python or NumPy may call with no hook to see it.
IMPLICIT_METHODS = frozenset(
    f"__{name}__"
    for name in (
        *(prefix + name for name in OPERATORS.keys() - {"eq", "ne"} for prefix in ("", "r", "i")),
        *("neg", "pos", "abs", "invert", "round", "bool", "int", "float", "index", "len"),
        *("iter", "next", "reversed", "contains", "getitem", "missing", "delitem"),
        *("enter", "exit", "get", "set", "array", "array_ufunc", "array_function"),
        *("array_interface", "buffer"),
    )
)

# Code that has an object may run these without naming them. In watched code, hooks see that.
UNNAMED_METHODS = tuple(
    f"__{name}__"
    for name in ("call", "getattr", "getattribute", "setattr", "setitem", "eq", "hash", "str")
)
CONSTRUCTORS = "__new__", "__init__"
SPECIAL_METHODS = IMPLICIT_METHODS.union(UNNAMED_METHODS, CONSTRUCTORS)

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

_sorts: "WeakKeyDictionary[type, Sort]" = WeakKeyDictionary()


def sort_of(value: Any) -> Sort:
    kind = type(value)
    if (sort := _EXACT.get(kind) or _sorts.get(kind)) is None:
        sort = _sorts[kind] = _sort_of_instances(kind)
    is_function = kind is BuiltinMethodType and isinstance(value.__self__, ModuleType | None)
    return Sort.FIXED if is_function else sort


def _sort_of_instances(kind: type) -> Sort:
    package = str(kind.__module__).partition(".")[0]
    names = {base.__name__ for base in kind.__mro__ if home_of(base.__module__) is not Home.USER}
    is_callable = class_attribute(kind, "__call__") is not None
    if issubclass(kind, type | ModuleType):
        return Sort.NAMESPACE
    if issubclass(kind, _FIXED) or (names & _FAMILIES and package == "scipy"):
        return Sort.FIXED
    if _UNITS & names_of_bases(kind):
        return Sort.FIXED
    if "SuperLU" in names:  # Factors cannot be changed.
        return Sort.FIXED
    if issubclass(kind, Tracked | Wrapper):
        return Sort.TRACKED
    if any(base.__module__.partition(".")[0] == "reversediff" for base in kind.__mro__):
        return Sort.OURS
    if names & _GENERATORS and not hasattr(kind, "__next__"):
        return Sort.GENERATOR
    if is_callable and kind not in (
        operator.attrgetter,
        operator.itemgetter,
        operator.methodcaller,
    ):
        # A compiled routine has no state that we could read, unless it is a partial.
        is_routine = not is_python_class(kind) and not hasattr(kind, "keywords")
        if is_routine or package in _COMPILED:
            return Sort.FIXED
    is_followed = home_of(kind.__module__) is Home.USER or package == "argparse"
    return Sort.INSTANCE if is_followed and is_only_attributes(kind) else Sort.OPAQUE


def names_of_bases(kind: type) -> set[str]:
    return {f"{str(x.__module__).partition('.')[0]}.{x.__name__}" for x in kind.__mro__}


def jitted_names(jitted: Any, seen: set[int]) -> Iterator[set[str]]:
    """Those in a function that numba compiles, and in the others that it calls."""
    seen.add(id(jitted))
    yield (names := names_in(jitted.py_func.__code__))
    for value in map(jitted.py_func.__globals__.get, names):
        if is_jitted(value) and id(value) not in seen:
            yield from jitted_names(value, seen)


def is_python_class(kind: type) -> bool:
    is_mutable = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    is_compiled = type(vars(kind).get("__new__")) is BuiltinMethodType
    return is_mutable and not is_compiled


def is_only_attributes(kind: type) -> bool:
    return all(map(is_python_class, kind.__mro__[:-1]))


def is_editable(definition: Any) -> bool:
    """Whether a function, class or module is the user's own, and not of an installed package."""
    if type(definition) is FunctionType:
        return is_users(definition) and not is_installed(definition.__code__.co_filename)
    name = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__
    source = getattr(sys.modules.get(name), "__file__", None)
    # `python -m` runs an installed file as __main__, in which a notebook then defines things.
    return name == "__main__" or (home_of(name) is Home.USER and not is_installed(source or ""))


def is_known_by_parts(function: FunctionType) -> bool:
    """Whether another with the same code may stand for it, if all that it reads is the same."""
    is_made_anew = is_editable(function) or (is_users(function) and bool(function.__closure__))
    return is_made_anew and function not in IMPLEMENTATIONS


def is_of_a_module(variables: dict[str, Any]) -> bool:
    """A function that was pickled by value has globals of its own."""
    return getattr(sys.modules.get(variables.get("__name__", "")), "__dict__", None) is variables


def has_implicit_methods(kind: type) -> bool:
    return any(not IMPLICIT_METHODS.isdisjoint(vars(base)) for base in kind.__mro__[:-1])


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that this code, or any within it, may look up."""
    nested = (names_in(item) for item in code.co_consts if isinstance(item, CodeType))
    return set(code.co_names).union(*nested)


def globals_in(code: CodeType) -> set[str]:
    """As `names_in`, less the attributes. It is far slower."""
    nested = (globals_in(item) for item in code.co_consts if isinstance(item, CodeType))
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*nested)
