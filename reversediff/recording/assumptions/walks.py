"""Assuming all of an object that code with no hooks might read."""

import contextlib
import functools
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from reversediff.errors import raise_if_from_signal
from reversediff.recording.assumptions.claims import evaluate
from reversediff.recording.assumptions.contents import NotData, copy_of_data, tracked_state
from reversediff.recording.assumptions.outside import SUSPECT_NAMES, Draws, is_outside_module
from reversediff.recording.assumptions.reads import Depth, Known, Reads, attribute_step
from reversediff.recording.assumptions.sorts import (
    IMPLICIT_METHODS,
    Sort,
    has_implicit_methods,
    is_editable,
    is_only_attributes,
    names_in,
    sort_of,
)
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.structures.atoms import SCALAR_TYPES
from reversediff.recording.structures.reach import attributes_of, held_by
from reversediff.tape.contents import lasting_copy
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.real import TrackedReal

# Nothing that predates the call lies inside one of these.
INERT = SCALAR_TYPES | {TrackedReal}

SAME = "quickly_same({0}, {1}) or same({0}, {1})"

# Up to this many items are tested one by one, which is quicker than comparing with a copy.
_FEW = 4
_LONG_LIST = 64

_CACHED = type(functools.cache(len))

# Code that names one of these can reach attributes that it does not name.
_REFLECTIVE = frozenset({"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "eval"})


class Walks:
    """Goes through objects to a given depth, each at most once for each depth.

    Attributes:
        gives_up: Whether to stop once it has met something that rules out replays.
    """

    gives_up = True

    def __init__(self, reads: Reads, draws: Draws) -> None:
        self._reads, self._draws = reads, draws
        self._pending: list[tuple[Any, Depth]] = []
        # The names in Python code that runs with no hooks, and the objects that it can reach.
        self._names: set[str] = set(IMPLICIT_METHODS)
        self._exposed: list[Known] = []
        self._read_code: set[Any] = set()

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
        pending.clear()

    def _later(self, values: Iterable[Any], depth: Depth) -> None:
        self._pending += [(value, depth) for value in values if type(value) not in INERT]

    def _pass_through(self, value: Any, depth: Depth) -> None:
        """An object made during the call is not assumed, but what it refers to may need to be."""
        sort = sort_of(value)
        is_old_function = sort is Sort.FUNCTION and id(value) not in self._reads.fresh
        if sort is Sort.NAMESPACE or is_old_function or type(value) in (property, _CACHED):
            self._reads.root(value)
            self._later([value], depth)
        elif sort is Sort.FUNCTION:
            self._read_by(value)
            self._later(held_by((value.__defaults__, value.__kwdefaults__)), depth)
        elif type(value) is MethodType:
            self._later((value.__func__, value.__self__), Depth.NAMED)
        elif sort is Sort.SEQUENCE and len(value) > _LONG_LIST and _is_numeric(value[0]):
            return
        elif sort in (Sort.SEQUENCE, Sort.DICT):
            self._later(held_by(value), depth)
        elif sort is Sort.OURS:
            self._later(_wrapped_by(value).values(), depth)
        elif home_of(type(value).__module__) is Home.USER:
            # A library's object was made by a call, which assumed all that it was given.
            self._later([type(value), *held_by(value)], depth)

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
            reads.test(known.place, "(*{0},) == {1}", tuple(container))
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
        elif type(value) in (classmethod, staticmethod, _CACHED):
            self._later([value.__wrapped__], known.depth)
        elif type(value) is functools.cached_property:
            self._later([value.func], known.depth)

    def _opaque(self, known: Known, value: Any, is_new: bool) -> None:
        kind = type(value)
        # A partial or a container only passes on what it holds.
        is_passive = isinstance(value, dict | tuple | list) or hasattr(kind, "keywords")
        depth = known.depth if is_passive else Depth.WHOLE
        if not is_new and not is_passive:
            return None
        is_subclass = home_of(kind.__module__) is Home.USER or isinstance(value, np.ndarray)
        try:
            is_array = isinstance(value, np.ndarray) and not value.dtype.hasobject
            self._child(known, "asarray({0})" if is_array else "parts_of({0})", depth)
        except Exception as error:
            raise_if_from_signal(error)
            if not is_only_attributes(kind) or hasattr(kind, "__next__"):
                return self._reads.rule_out(f"reads a {kind.__name__}, which cannot be compared")
            is_subclass = True
        if is_subclass:
            self._child(known, "attributes_of({0})", depth)
            self._later([kind], Depth.NAMED)
        return None

    def _instance(self, known: Known, value: Any, is_new: bool) -> None:
        kind = type(value)
        if known.depth is Depth.DATA:
            if has_implicit_methods(kind):
                self._later([value], Depth.NAMED)
            return
        # The names in an installed package's methods are not read, so any may be used.
        if known.depth is Depth.WHOLE or not all(map(is_editable, _own_bases(kind))):
            known.depth = Depth.WHOLE
            if kind.__hash__ is object.__hash__:  # type: ignore[comparison-overlap]
                self._reads.pin(known)
            self._reads.test(known.place, "(*attributes_of({0}),) == {1}", (*attributes_of(value),))
        self._later([kind], known.depth)
        self._expose(known)

    def _namespace(self, known: Known, value: Any, is_new: bool) -> None:
        if known.depth is Depth.DATA:
            return
        if is_outside_module(value):
            self._reads.rule_out(f"may use the module {value.__name__}")
        elif is_editable(value):
            self._expose(known)
        if isinstance(value, type):
            self._later(value.__bases__, known.depth)

    def _expose(self, known: Known) -> None:
        self._exposed.append(known)
        self._read_names(known, None if known.depth is Depth.WHOLE else self._names)

    def _read_names(self, known: Known, names: set[str] | None) -> None:
        reads, holder, is_instance = self._reads, known.get(), known.sort is Sort.INSTANCE
        fields = attributes_of(holder) if is_instance else dict(vars(holder))
        is_all = names is None or not _REFLECTIVE.isdisjoint(names)
        for name, value in fields.items():
            is_special = not is_instance and name.startswith("__") and name != "__call__"
            if name in (names or self._names) or (is_all and not is_special):
                if is_instance:
                    reads.slot(known, name, value, *attribute_step(name))
                elif isinstance(holder, ModuleType):
                    reads.slot(reads.root(vars(holder)), name, value, "{0}[{1}]", name)
                else:
                    reads.slot(known, name, value, "{0}.__dict__[{1}]", name)
                self._later([value], known.depth if is_instance else Depth.NAMED)

    def _function(self, known: Known, function: FunctionType, is_new: bool) -> None:
        reads, module = self._reads, function.__globals__.get("__name__")
        if home_of(module) is not Home.USER:
            # A decorator's wrapper holds what it decorates.
            for cell in function.__closure__ or ():
                for contents in filter(callable, held_by(cell)):
                    reads.root(contents)
                    self._later([contents], known.depth)
        elif known.depth > Depth.DATA:
            self.enter(function)
            self._later((function.__defaults__, function.__kwdefaults__), Depth.NAMED)
            self._read_by(function)

    def enter(self, function: FunctionType) -> None:
        """Assume the parts of a function that are read with no instruction to hook."""
        known = self._reads.root(function)
        self._reads.root(function.__globals__)
        self._reads.slot(known, "__code__", function.__code__, "{0}.__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if (defaults := getattr(function, name)) is not None:
                self._reads.slot(known, name, defaults, f"{{0}}.{name}")

    def _read_by(self, function: FunctionType) -> None:
        """Assume all that a function may read if it runs with no hooks."""
        reads = self._reads
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is still empty.
                contents = cell.cell_contents
                if id(cell) not in reads.fresh:
                    reads.slot(reads.root(cell), None, contents, "{0}.cell_contents")
                self._later([contents], Depth.NAMED)
        code, variables = function.__code__, function.__globals__
        if (key := (code, id(variables))) in self._read_code or not is_editable(function):
            return
        self._read_code.add(key)
        names = names_in(code)
        if not SUSPECT_NAMES.isdisjoint(names):
            reads.rule_out(f"calls {function.__name__}, which may draw numbers or read a file")
        for name in names & variables.keys():
            reads.slot(reads.root(variables), name, variables[name], "{0}[{1}]", name)
            self._later([variables[name]], Depth.NAMED)
        if new := names - self._names:
            self._names |= new
            for known in self._exposed:
                self._read_names(known, new)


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


def _is_numeric(value: Any) -> bool:
    return type(value) in INERT or type(value) in (TrackedArray, np.ndarray)


def _own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if home_of(base.__module__) is Home.USER]


def _wrapped_by(value: Any) -> dict[str, Any]:
    """The user's callables in one of our own objects."""
    names = getattr(type(value), "_WRAPPED", ())
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
