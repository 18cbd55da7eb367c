"""The operations of code that runs in a region. Each is harmless, or undoable, or refused."""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, GeneratorType, MethodType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from reversediff.errors import NoRegion
from reversediff.operands.coercion import as_array
from reversediff.operands.indexing import View, locate
from reversediff.primitives.core import FLOAT, INDEX, Value
from reversediff.recording.assumptions import hooks as watch
from reversediff.recording.assumptions.calls import is_followed
from reversediff.recording.assumptions.slots import Use
from reversediff.recording.assumptions.sorts import Sort, sort_of
from reversediff.recording.interception import operators
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.interception.following import is_jitted
from reversediff.recording.interception.hooks import Unhooked
from reversediff.recording.interception.libraries import DISPATCHER
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.recording.interception.python_numbers import EXACT_INTEGERS
from reversediff.recording.regions import purity, ragged
from reversediff.recording.regions.forms import ARRAYS, Mismatch, form_of, is_number, keys_of
from reversediff.recording.regions.heap import Heap, Place
from reversediff.recording.regions.iterables import MAKERS, Rows, as_rows
from reversediff.recording.regions.lists import Lists
from reversediff.recording.regions.ragged import Ragged
from reversediff.recording.regions.stand_ins import STAND_INS, USUAL, truth
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.real import TrackedReal, as_numpy, as_python_number
from reversediff.tracked.storage import Borrowed

# By id, the code that has these hooks. Only a generator of such code may be run.
SANDBOXED: WeakValueDictionary[int, CodeType] = WeakValueDictionary()

_MEASURING = frozenset({len, tuple, list})


class Sandbox:
    """Each public method is a hook, which takes the place of an instruction.

    Attributes:
        plain_targets: The ids of the plain arrays whose writes it has refused.
    """

    def __init__(self, heap: Heap) -> None:
        self.heap, self.region, self.lists = heap, heap.region, Lists(heap)
        self.plain_targets: set[int] = set()

    def _check(self, *values: Any) -> None:
        """Refuse values on which a builtin or an operator might run the user's code."""
        pending, seen = list(values), set()
        while pending:
            if type(value := pending.pop()) is not TrackedReal and id(value) not in seen:
                seen.add(id(value))
                if self.lists.growth(value):
                    raise NoRegion("uses the whole of a list while appending to it")
                pending += purity.parts_if_inert(value)

    def born(self, holder: Any) -> Any:
        self.heap.note_birth(holder)
        return holder

    def defined(self, function: Callable[..., Any]) -> None:
        self.region.functions[id(function)] = function

    def loaded(self, value: Any) -> None:
        """Merely to read an iterator would rule out replays, and no region can use one."""
        if hasattr(type(value), "__next__") or sort_of(value) is Sort.GENERATOR:
            raise NoRegion("uses an iterator or a random generator")

    def inert(self, value: Any) -> Any:
        self._check(value)
        return value

    def refuse(self, reason: str) -> None:
        raise NoRegion(reason)

    # Operators.

    def truth(self, value: Any) -> Value:
        if growth := self.lists.growth(value):
            return truth(growth.end[0])
        if type(value) is TrackedArray and value.size == 1:
            return truth(value.reshape(1)[0])
        if (type(value) not in (list, tuple, dict) and not callable(value)) or _has_truth(value):
            self._check(value)
        return truth(value)

    def negation(self, value: Any) -> Value:
        found = self.truth(value)
        return as_python_number(~as_numpy(found)) if type(found) is TrackedReal else not found

    def unary(self, value: Any, name: str) -> Value:
        function = getattr(operator, name)
        if type(value) is Ragged:
            return ragged.elementwise(function, value)
        return function(self.inert(value))

    def binary(self, a: Any, b: Any, name: str) -> Any:
        function = getattr(operator, f"__{name}__")
        self._check(*(x for x in (a, b) if type(x) is not Ragged))
        watch.examined(a, b)
        if Ragged not in (type(a), type(b)):
            return function(operators.operand(a, b, intercepted), b)
        return ragged.dot(a, b) if name == "matmul" else ragged.elementwise(function, a, b)

    def in_place(self, a: Any, b: Any, name: str) -> Any:
        if type(a) is list and name == "add":
            self._extend(a, b)
        elif type(a) in ARRAYS or type(a) is Ragged:
            result = self.binary(a, b, name)
            if not np.can_cast(result.dtype, a.dtype, "same_kind") or result.ndim > a.ndim:
                raise NoRegion("gives a result that does not fit its array")
            self.store_item(result, a, slice(None) if a.ndim else ...)
        elif type(a) in (list, dict, set):
            raise NoRegion(f"changes a {type(a).__name__} in place")
        else:
            return self.binary(a, b, name)
        return a

    def identical(self, a: Any, b: Any) -> None:
        if a is not b and is_ambiguous(a, b):
            raise NoRegion("asks whether two numbers, arrays or containers are one object")

    def contains(self, item: Any, container: Any, is_negated: bool) -> Value:
        self._check(item, tuple(container) if type(container) is dict else container)
        watch.examined(item, container)
        if type(item) is TrackedReal and type(container) in (tuple, list, set, frozenset):
            if not all(map(_is_found_by_value, container)) or item.dtype not in (FLOAT, INDEX):
                raise NoRegion("looks for a number among other things")
            found = truth(np.any(as_numpy(item) == as_array(list(container))))
        else:
            found = item in container
        return self.negation(found) if is_negated else found

    # Attributes, items and cells.

    def attribute(self, owner: Any, name: str, use: Use) -> Any:
        purity.check_attribute(owner, name)
        if type(owner) is Ragged:
            is_method = name in purity.ARRAY_METHODS
            return partial(getattr(np, name), owner) if is_method else getattr(owner, name)
        if use is Use.TOTAL or (type(owner) is list and name in ("append", "extend")):
            self.heap.check_writable(owner, name)
        owner = watch.attribute(owner, name, use)
        return getattr(operators.owner(owner, name, intercepted), name)

    def item(self, container: Any, key: Any, use: Use) -> Any:
        self._check(key)
        kind = type(container)
        if kind is Ragged:
            return container.item(key)
        if kind in ARRAYS and ragged.has_varying_slice(key):
            watch.item(container, ..., Use.VALUE)
            return ragged.sliced(self.inert(container)[...], key)
        if kind in (list, tuple, range) and (
            type(key) is TrackedReal or self.lists.growth(container)
        ):
            watch.examined(container)
            return self.lists.item(container, key)
        if keys_of(container) is None:
            self._check(container)
        elif use is Use.TOTAL:
            self.heap.check_writable(container, key)
        return operators.container(watch.item(container, key, use), key, intercepted)[key]

    def writable(self, cell: CellType) -> None:
        self.heap.check_writable(cell)

    def store_cell(self, value: Any, cell: CellType) -> None:
        self.heap.store(Place(cell), value)

    def store_attribute(self, value: Any, owner: Any, name: str) -> None:
        purity.check_settable(owner, name)
        self.heap.store(Place(owner, name), value)

    def store_item(self, value: Any, container: Any, key: Any) -> None:
        self._check(key)
        kind = type(container)
        if kind is list:
            self.lists.store(container, key, value)
        elif kind is dict and type(key) in (str, int):
            self.heap.store(Place(container, key), value)
        elif kind is Ragged and type(key) is not slice:
            self._write(container.base, container.position(key), value)
        elif kind is Ragged or (kind is TrackedArray and ragged.has_varying_slice(key)):
            part = self.item(container, key, Use.VALUE)
            if type(part) is Ragged:
                part, value = (
                    part.base,
                    part.written(value if type(value) is Ragged else self.inert(value)),
                )
            self._write(part, ..., value)
        elif kind is TrackedArray:
            self._write(container, key, value)
        else:
            if kind is np.ndarray:
                self.plain_targets |= {id(container), id(container.base)}
            raise NoRegion(f"writes into a plain {kind.__name__}")

    def _write(self, array: TrackedArray, key: Any, value: Any) -> None:
        if type(array._storage) is Borrowed:
            self.store_item(value, array._storage.version, key)
        if type(value) is TrackedArray and value._storage is array._storage:
            array._check_writeable()
            if type(found := locate(array._layout, key)) is View and array._is_same_view(
                value, found
            ):
                return
        region, value = self.region, ragged.as_stored(self.inert(value), array.dtype)
        # Each may be read from a twin that the write puts out of date.
        value = value.copy() if type(value) is TrackedArray else as_numpy(value)
        self.heap.before_write(array._storage)
        mask = region.simplest(region.active)
        is_mask = type(key) is TrackedArray and key.dtype == bool and key.shape == array.shape
        if is_mask and not value.shape:
            array[key if mask is True else key & region.truth(mask)] = value
        else:
            array[key] = value if mask is True else region.select(mask, value, array[key])

    def append(self, item: Any, items: list[Any]) -> None:
        self.lists.append(items, item)

    def _extend(self, items: list[Any], more: Any) -> None:
        for item in list(self.iterable(more)):
            self.lists.append(items, item)

    # Iteration.

    def iterable(self, value: Any) -> Any:
        if type(value) is not GeneratorType:
            return as_rows(self.lists, value)
        is_ours = id(value.gi_code) in SANDBOXED or value.gi_code is Rows.__iter__.__code__
        if not is_ours or inspect.getgeneratorstate(value) != inspect.GEN_CREATED:
            raise NoRegion("goes through a generator")
        return value

    def unpacked(self, value: Any) -> Any:
        return value if type(value) is tuple else tuple(self.iterable(value))

    # Calls.

    def callee(self, function: Any) -> Callable[..., Any]:
        return partial(self._call, function)

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(function)
        if kind is partial:
            watch.called((), function)
            return self._call(function.func, *function.args, *args, **function.keywords | kwargs)
        if isinstance(function, Unhooked) and (inlined := function._inlined()) is not None:
            watch.called((), function)
            return self._call(inlined, *args, **kwargs)
        owner = function.__self__ if kind in (MethodType, BuiltinMethodType) else None
        if type(owner) in (list, dict):
            return self._call_container_method(owner, function.__name__, args, kwargs)
        if _is_python(function) or purity.is_named_tuple(function) or function is isinstance:
            if function is isinstance:
                _check_classes(args[1])
                args = _of_its_own_class(args[0]), *args[1:]
            watch.called(tuple(kwargs), function, *args, *kwargs.values())
            is_direct = kind is type and function is not isinstance
            function = function.py_func if is_jitted(function) else function
            return (function if is_direct else intercepted(function))(*args, **kwargs)
        if not _is_routine(function):
            raise NoRegion(f"calls a {kind.__name__}")
        if getattr(function, "__func__", function) in purity.DIFFERENTIATING | purity.WRAPPING:
            return self._call_on_function(function, *args, **kwargs)
        if function in MAKERS:
            return MAKERS[function](self.lists, *args, **kwargs)
        if function is len and (growth := self.lists.growth(args[0])):
            return growth.end[0]
        if function is len and type(args[0]) is Rows and not args[0].is_iterator:
            return as_python_number(args[0].count)
        return self._call_library(function, owner, args, kwargs)

    def _call_on_function(self, ours: Any, f: Any, /, *args: Any, **kwargs: Any) -> Any:
        watch.called(tuple(kwargs), ours, f, *args, *kwargs.values())
        if ours not in purity.WRAPPING:
            if type(ours) is FunctionType and (
                kwargs.get("out") is not None or kwargs.get("sparse")
            ):
                raise NoRegion("asks for a derivative that is sparse, or is written into an array")
            return ours(self.callee(f), *args, **kwargs)
        if type(f) not in (FunctionType, MethodType, partial) and not isinstance(f, Unhooked):
            raise NoRegion(f"wraps a {type(f).__name__}")
        self._check(*args, *kwargs.values())
        self.defined(wrapper := ours(f, *args, **kwargs))
        return wrapper

    def _call_library(self, function: Any, owner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if any(type(x) is Ragged for x in args):
            return self._call_on_ragged(function, args, kwargs)
        if type(owner) in ARRAYS or is_number(owner):
            name = _name_of_method(function)
            purity.check_call(getattr(np.ndarray, name), (self.inert(owner), *args), kwargs)
        else:
            purity.check_call(function, args, kwargs)
        if args and type(args[0]) in (Rows, GeneratorType):
            if function not in (sum, min, max, any, all, sorted, tuple, list, math.fsum):
                raise NoRegion("passes on an iterator")
            writes, args = len(self.heap.written), (list(self.iterable(args[0])), *args[1:])
            is_lazy = function in (any, all) or not all(map(is_number, args[0]))
            if is_lazy and len(self.heap.written) > writes:
                raise NoRegion("goes through a generator that changes something")
        is_shallow = function in _MEASURING and args and keys_of(args[0]) is not None
        if not is_shallow or self.lists.growth(args[0]):
            self._check(*args, *kwargs.values())
        if function in STAND_INS and (result := STAND_INS[function](*args, **kwargs)) is not USUAL:
            return _as_one_of(args, result) if function in (min, max) else result
        watch.called(tuple(kwargs), function, *args, *kwargs.values())
        result = intercepted(function)(*args, **kwargs)
        if function in (min, max):
            return _as_one_of(args if len(args) > 1 else args[0], result)
        return self.born(result) if function is list else result

    def _call_on_ragged(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._check(*(x for x in args if type(x) is not Ragged))
        is_ufunc = type(function) is np.ufunc and not function.signature
        if kwargs or not (is_ufunc or function in ragged.FUNCTIONS):
            raise NoRegion("passes on a slice whose length varies")
        purity.check_call(function, args, {})
        return (
            ragged.elementwise(function, *args) if is_ufunc else ragged.FUNCTIONS[function](*args)
        )

    def _call_container_method(self, owner: Any, name: str, args: Any, kwargs: Any) -> Any:
        if type(owner) is list and name in ("append", "extend") and not kwargs:
            return (self.lists.append if name == "append" else self._extend)(owner, *args)
        if name not in ("get", "keys", "values", "items", "copy") or self.lists.growth(owner):
            raise NoRegion(f"calls {type(owner).__name__}.{name}")
        self._check(*args[:1])
        result = getattr(owner, name)(*args, **kwargs)
        if name in ("get", "copy"):
            return self.born(result) if name == "copy" else result
        self.heap.hold(owner)
        return as_rows(self.lists, tuple(result))


current_sandbox: ContextVar[Sandbox] = ContextVar("current_sandbox")


def hook(name: str) -> Callable[..., Any]:
    """A method of whichever sandbox is in use when it is called."""
    method = getattr(Sandbox, name)
    return lambda *args: method(current_sandbox.get(), *args)


def is_ambiguous(a: Any, b: Any) -> bool:
    """Whether two objects may be one to the plain function, if a region has rebuilt either."""
    if is_number(a) and is_number(b):
        # A truth value is one of two objects, and a guard finds which.
        return any(type(x) is TrackedReal and x.dtype != bool for x in (a, b))
    is_nest = type(a) is type(b) and keys_of(a) is not None
    return is_nest or (type(a) in ARRAYS and type(b) in ARRAYS)


def _as_one_of(items: Any, result: Any) -> Any:
    """`min` and `max` give one of their items, so its type is merged as a branch would merge it."""
    if type(result) is not TrackedReal or type(items) not in (tuple, list):
        return result
    try:
        form = form_of(items, is_new=True)
    except Mismatch:
        return result
    return form.build(iter(form.leaves(result)))


def _is_found_by_value(item: Any) -> bool:
    """Python finds a NaN by its identity."""
    if type(item) is TrackedReal:
        return bool(item.dtype == INDEX)
    return type(item) in (int, float, np.int64, np.float64) and abs(item) < EXACT_INTEGERS


def _has_truth(value: Any) -> bool:
    return callable(value) and any(hasattr(type(value), x) for x in ("__bool__", "__len__"))


def _is_python(function: Any) -> bool:
    """Whether calling it leads straight to Python code that we follow."""
    if type(function) is MethodType:
        return is_followed(function.__func__)
    is_instance = not isinstance(function, type) and not isinstance(function, Unhooked)
    call = class_attribute(type(function), "__call__")
    return is_followed(function) or is_jitted(function) or (is_instance and is_users(call))


def _is_routine(function: Any) -> bool:
    """Whether it can be looked up in a table, with none of the user's code being run."""
    kinds = FunctionType, BuiltinMethodType, MethodType, type, np.ufunc, DISPATCHER
    return type(function) in kinds


def _name_of_method(method: Any) -> str:
    """Ours are made in bulk, and do not know their names."""
    owner = method.__self__
    found = (x for x in purity.ARRAY_METHODS if getattr(owner, x, None) == method)
    if (name := next(found, None)) is None:
        raise NoRegion("calls a method that may write into its array")
    return name


def _of_its_own_class(value: Any) -> Any:
    if type(value) in (Rows, partial):
        raise NoRegion("asks for the class of a range, an iterator or a method")
    return np.empty(0) if type(value) is Ragged else value


def _check_classes(kinds: Any) -> None:
    for kind in kinds if type(kinds) is tuple else getattr(kinds, "__args__", [kinds]):
        if is_users(class_attribute(type(kind), "__instancecheck__")):
            raise NoRegion("asks a class that answers for itself")
