"""Assuming all of an object that code with no hooks might read."""

import contextlib
import functools
import gc
import operator
from collections.abc import Iterator, MappingView
from enum import Enum
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from reversediff.errors import raise_if_from_signal
from reversediff.recording.assumptions.claims import SAME, evaluate
from reversediff.recording.assumptions.contents import NotData, copy_of_data, tracked_state
from reversediff.recording.assumptions.named import INERT, NamedReads
from reversediff.recording.assumptions.outside import Draws, is_outside_module, is_readable
from reversediff.recording.assumptions.reads import Depth, Known, Reads
from reversediff.recording.assumptions.sorts import (
    CONSTRUCTORS,
    IMPLICIT_METHODS,
    PINT_REGISTRY,
    UNNAMED_METHODS,
    Sort,
    has_implicit_methods,
    is_editable,
    is_only_attributes,
    jitted_names,
    names_of_bases,
    sort_of,
)
from reversediff.recording.interception.following import CACHED, Home, home_of, is_jitted
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.recording.structures.atoms import SCALAR_TYPES, atom_key
from reversediff.recording.structures.reach import attributes_of, held_by
from reversediff.tape.contents import lasting_copy
from reversediff.tracked.array import TrackedArray

# Up to this many items are tested one by one, which is quicker than comparing with a copy.
_FEW = 4
_LONG_LIST = 64

# A library's object may lead to thousands of others, as a quantity does to its registry of units.
_MOST_WHOLE = 2000

# Code that names one of these can read the variables that its function closes over.
_READING_FRAMES = frozenset({"eval", "exec", "locals", "vars", "f_locals"})


class Walks(NamedReads):
    """Goes through objects to a given depth, each at most once for each depth.

    Attributes:
        gives_up: Whether to stop once it has met something that rules out replays.
        lent: The code of the generators whose items may be taken by code with no hooks.
    """

    gives_up = True

    def __init__(self, reads: Reads, draws: Draws) -> None:
        super().__init__(reads)
        self._draws = draws
        self._caches: list[Known] = []
        self._libraries: list[ModuleType] = []
        self._whole_count = 0
        self.lent: set[CodeType] = set()

    def assume(self, value: Any, depth: Depth) -> None:
        reads, pending = self._reads, self._pending
        pending.append((value, depth))
        passed: dict[int, Any] = {}
        while pending and not (reads.obstacle and self.gives_up):
            value, depth = pending.pop()
            if type(value) in INERT:
                continue
            if (known := reads.known.get(id(value))) is None:
                if depth > Depth.DATA and id(value) not in passed:
                    passed[id(value)] = value
                    self._pass_through(value, depth)
            elif known.depth < depth:
                is_new, known.depth = known.depth is Depth.TYPE, depth
                _VISITS[known.sort](self, known, value, is_new)
                if depth is Depth.WHOLE and known.sort in (Sort.INSTANCE, Sort.OPAQUE):
                    self._count_whole()
        pending.clear()

    def _count_whole(self) -> None:
        self._whole_count += 1
        if self._whole_count > _MOST_WHOLE:
            self._reads.rule_out("reads more objects than are worth comparing at each call")

    def assume_class(self, kind: type, depth: Depth) -> None:
        """What its instances inherit. Unlike `assume`, this does not expect it to be called."""
        self._class(kind, depth)
        self.assume(None, depth)

    def close(self) -> None:
        """Add what the call has left in caches, and that no other named attribute will appear."""
        # A snapshot is taken before the calls that fill a cache.
        for known in self._caches if self.gives_up else ():
            self._child(known, "parts_of({0})", Depth.DATA)
        for known in [x for x in self._exposed if x.sort is Sort.INSTANCE]:
            for name in attributes_of(holder := known.get()).keys() & self._names:
                if type(class_attribute(type(holder), name)) is functools.cached_property:
                    self._reads.slot(known, name, vars(holder)[name], "{0}.__dict__[{1}]", name)
                    self._later([vars(holder)[name]], Depth.DATA)
        self.assume(None, Depth.DATA)
        for module in self._libraries if self.gives_up else ():
            self._library(module)
        self._close_names()

    def _library(self, module: ModuleType) -> None:
        """What an installed module defines is taken on trust, but it may be patched."""
        variables = vars(module)
        for name in (self._names - IMPLICIT_METHODS) & variables.keys():
            value = variables[name]
            self._reads.slot(self._reads.root(variables), name, value, "{0}[{1}]", name)
            if type(value) is FunctionType and is_editable(value):
                self.assume(value, Depth.NAMED)
            elif type(value) is ModuleType and value not in self._libraries:
                self._libraries.append(value)

    def _pass_through(self, value: Any, depth: Depth) -> None:
        """An object made during the call is not assumed, but what it refers to may need to be."""
        sort = sort_of(value)
        is_old_function = sort is Sort.FUNCTION and id(value) not in self._reads.fresh
        is_lasting = sort is Sort.NAMESPACE or type(value) in (property, CACHED, np.ufunc)
        if is_lasting or is_old_function:
            self._reads.root(value)
            self._later([value], depth)
        elif sort is Sort.FUNCTION:
            self._read_by(value)
            self._later(held_by((value.__defaults__, value.__kwdefaults__)), depth)
        elif type(value) is MethodType:
            self._later((value.__func__, value.__self__), Depth.NAMED)
        elif sort is Sort.METHOD and isinstance(value.__self__, type):
            self._later([value.__self__], depth)
        elif type(value) is GeneratorType:
            self.lent.add(value.gi_code)
        elif isinstance(value, Iterator) and not is_only_attributes(type(value)):
            self._later(gc.get_referents(value), depth)
        elif sort is Sort.SEQUENCE and len(value) > _LONG_LIST and _is_numeric(value[0]):
            return
        elif sort in (Sort.SEQUENCE, Sort.DICT):
            self._later(held_by(value), depth)
        elif sort is Sort.OURS:
            self._later(_wrapped_by(value).values(), depth)
        elif home_of(type(value).__module__) is Home.USER:
            # A library's object was made by a call, which assumed all that it was given.
            self._class(type(value), depth)
            self._unnamed(type(value))
            self._later(held_by(value), depth)

    def _child(self, holder: Known, expression: str, depth: Depth) -> None:
        value = evaluate(expression, holder.get())
        if (id(holder.get()), expression) not in self._reads.slots:
            self._reads.slot(holder, expression, value, expression)
        self._later([value], depth)

    def _array(self, known: Known, array: Any, is_new: bool) -> None:
        if array.dtype.hasobject:
            if is_new:
                self._reads.test(known.place, "type({0}) is {1}", np.ndarray)
            self._child(known, "parts_of({0})", Depth.WHOLE)
        elif is_new:
            self._reads.test(known.place, SAME, lasting_copy(array))

    def _container(self, known: Known, container: Any, is_new: bool) -> None:
        reads, is_dict = self._reads, known.sort is Sort.DICT
        if known.is_grown:
            return reads.rule_out("appends to a list that it also reads")
        if is_new and len(container) > _FEW and not known.is_changed:
            with contextlib.suppress(NotData):
                copy = copy_of_data(container, lambda item: id(item) in reads.known)
                known.depth = Depth.WHOLE
                return reads.test(known.place, SAME, copy)
        if is_new and is_dict:
            reads.test(known.place, *_test_of_keys([*container]))
        elif is_new:
            reads.test(known.place, "len({0}) == {1}", len(container))
        for key, item in list(container.items() if is_dict else enumerate(container)):
            if type(key) is str and key == "__builtins__":
                continue
            if is_new and type(key) not in SCALAR_TYPES:
                reads.root(key)
            reads.slot(known, key, item, "{0}[{1}]", key)
            self._later((key, item), known.depth)
        return None

    def _method(self, known: Known, method: Any, is_new: bool) -> None:
        depth = min(known.depth, Depth.NAMED)
        if type(method) is MethodType:
            self._child(known, "{0}.__func__", depth)
        else:
            self._child(known, "{0}.__name__", depth)
        self._child(known, "{0}.__self__", depth)

    def _tracked(self, known: Known, value: Any, is_new: bool) -> None:
        if is_new:
            self._reads.test(known.place, "tracked_state({0}) == {1}", tracked_state(value))

    def _generator(self, known: Known, generator: Any, is_new: bool) -> None:
        self._draws.watch(generator)

    def _ours(self, known: Known, value: Any, is_new: bool) -> None:
        for name in _wrapped_by(value):
            self._child(known, f"{{0}}.{name}", known.depth)

    def _fixed(self, known: Known, value: Any, is_new: bool) -> None:
        if type(value) is property:
            self._later((value.fget, value.fset), known.depth)
        elif type(value) in (classmethod, staticmethod, CACHED):
            self._later([value.__wrapped__], known.depth)
            is_own = type(value.__wrapped__) is FunctionType and is_editable(value.__wrapped__)
            if is_own and type(value) is CACHED and known.depth > Depth.DATA:
                self._caches.append(known)
        elif type(value) is functools.cached_property:
            self._later([value.func], known.depth)
        elif type(value) is np.ufunc:
            # One made by `frompyfunc` shows its function only to the garbage collector.
            self._later(filter(callable, gc.get_referents(value)), known.depth)
        elif isinstance(value, Enum):
            if atom_key(value._value_) is None:
                self._child(known, "{0}._value_", Depth.WHOLE)
            if known.depth > Depth.DATA:
                self._class(type(value), Depth.NAMED)
        elif type(value) is BuiltinFunctionType:
            self._routine(known, value)
        elif PINT_REGISTRY in names_of_bases(type(value)):
            self._reads.units_of(value)
        elif is_readable(value):
            self._reads.rule_out("may read from an open file")
        elif (generator := attributes_of(value).get("_random_state")) is not None:
            self._draws.watch(generator)  # A family of distributions has its own.
        elif is_jitted(value) and any("random" in names for names in jitted_names(value, set())):
            self._reads.rule_out("calls compiled code that may draw random numbers")

    def _opaque(self, known: Known, value: Any, is_new: bool) -> None:
        kind = type(value)
        # A partial or a container only passes on what it holds.
        is_passive = isinstance(value, dict | tuple | list) or hasattr(kind, "keywords")
        depth = known.depth if is_passive else Depth.WHOLE
        if not is_new and not is_passive:
            return None
        if is_new and (known.is_changed or known.is_grown):
            return self._reads.rule_out("changes something that it also reads")
        if isinstance(value, MappingView | MappingProxyType):
            self._later(gc.get_referents(value), Depth.DATA)  # It may have been added to.
        is_subclass = home_of(kind.__module__) is Home.USER or (
            isinstance(value, np.ndarray | dict) and bool(kind.__dictoffset__)
        )
        try:
            is_array = isinstance(value, np.ndarray) and not value.dtype.hasobject
            self._child(known, "asarray({0})" if is_array else "parts_of({0})", depth)
        except Exception as error:
            raise_if_from_signal(error)
            if not is_only_attributes(kind) or hasattr(kind, "__next__"):
                return self._reads.rule_out(f"reads a {kind.__name__}, which cannot be compared")
            is_subclass = True
        if is_subclass and kind is not np.memmap:  # Its attributes only describe the file.
            self._child(known, "attributes_of({0})", depth)
            self._class(kind, Depth.NAMED)
        if kind in (operator.attrgetter, operator.methodcaller):
            self.add_names({"attrgetter"})
        return None

    def _instance(self, known: Known, value: Any, is_new: bool) -> None:
        kind = type(value)
        self._reads.no_new_methods(kind)
        if known.depth is Depth.DATA:
            if has_implicit_methods(kind):
                self._open(known, Depth.NAMED)
            elif is_users(call := class_attribute(kind, "__call__")):
                self._reads.slot(self._reads.root(kind), "__call__", call, "{0}.__call__")
            return
        self._open(known, known.depth)
        self._unnamed(kind)

    def _open(self, known: Known, depth: Depth) -> None:
        kind = type(known.get())
        # The names in an installed package's methods are not read, so any may be used.
        if depth is Depth.WHOLE or not all(map(is_editable, _own_bases(kind))):
            known.depth = depth = Depth.WHOLE
            if kind.__hash__ is object.__hash__:  # type: ignore[comparison-overlap]
                self._reads.pin(known)
        self._class(kind, depth)
        self._expose(known, depth)

    def _unnamed(self, kind: type) -> None:
        for name in UNNAMED_METHODS:
            if is_users(method := class_attribute(kind, name)):
                self._reads.slot(self._reads.root(kind), name, method, "{0}." + name)
                self._later([method], Depth.NAMED)

    def _namespace(self, known: Known, value: Any, is_new: bool) -> None:
        if known.depth is Depth.DATA:
            return
        if is_outside_module(value):
            self._reads.rule_out(f"may use the module {value.__name__}")
        elif isinstance(value, type):
            self._class(value, known.depth)
            self._class(type(value), Depth.NAMED)
            self._unnamed(value)
            constructors = [class_attribute(value, name) for name in CONSTRUCTORS]
            self._later(constructors if is_editable(value) else (), Depth.NAMED)
        elif is_editable(value):
            self._expose(known, known.depth)
        else:
            self._libraries.append(value)

    def read_frame(self, function: FunctionType) -> None:
        """Before a function runs with hooks, which do not see it read its cells by `locals()`."""
        if function.__closure__ and not _READING_FRAMES.isdisjoint(function.__code__.co_names):
            self._cells_of(function, Depth.DATA)
            self.assume(None, Depth.DATA)


_VISITS = {
    Sort.FUNCTION: Walks._function,
    Sort.NAMESPACE: Walks._namespace,
    Sort.INSTANCE: Walks._instance,
    Sort.METHOD: Walks._method,
    Sort.ARRAY: Walks._array,
    Sort.SEQUENCE: Walks._container,
    Sort.DICT: Walks._container,
    Sort.TRACKED: Walks._tracked,
    Sort.GENERATOR: Walks._generator,
    Sort.OURS: Walks._ours,
    Sort.FIXED: Walks._fixed,
    Sort.OPAQUE: Walks._opaque,
}


def _test_of_keys(keys: list[Any]) -> tuple[str, list[Any]]:
    """Keys that are equal may yet differ, as 1 and True do."""
    if {str}.issuperset(map(type, keys)):
        return "[*{0}] == {1}", keys
    if None not in map(atom_key, keys):
        return "same([*{0}], {1})", keys
    return "len({0}) == len({1}) and all(map(is_, {0}, {1}))", keys


def _is_numeric(value: Any) -> bool:
    return type(value) in INERT or type(value) in (TrackedArray, np.ndarray)


def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if home_of(base.__module__) is Home.USER]


def _wrapped_by(value: Any) -> dict[str, Any]:
    """The user's callables in one of our own objects."""
    names = getattr(type(value), "_WRAPPED", ())
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
