"""What stands for an instance of a subclass of ndarray: a tracked array, a class and attributes.

The subclass runs each operation on an example, which gives the class and the attributes of the
result, or the error. Its own Python methods and properties run with hooks, on the wrapper.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError
from reversediff.functions.wrappers.examples import on_examples
from reversediff.operands.wrappers import (
    ARITHMETIC,
    COMPARISONS,
    Following,
    Keywords,
    Wrapper,
    adapter_for_subclass,
    through_adapter,
)
from reversediff.primitives.core import Value
from reversediff.primitives.registry import public_name, unsupported
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import Tracked, peek, printed, seen_class
from reversediff.tracked.plain import as_guarded, has_derivative

_LAYOUT = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags"})


def not_covered(kind: type, what: str) -> MissingRuleError:
    return unsupported(f"This operation on a {public_name(kind)}", what)


def as_writeable(numbers: Value) -> Value:
    """Numbers as a TrackedArray, which has no axes for a scalar, as a subclass's instance has."""
    if type(numbers) is TrackedArray:
        return numbers
    is_tracked = isinstance(numbers, Tracked)
    return np.copy(numbers) if is_tracked else as_tracked_array(np.array(numbers))


class _AsNdarray(Wrapper):
    """ndarray's own methods, where `super()` in a subclass's method finds them."""

    __slots__ = ("__dict__", "_bare", "_subclass")
    _bare: Value
    _subclass: Any

    @property
    def _adapter(self) -> Any:
        return adapter_for_subclass(self._subclass)

    def __getitem__(self, key: Any) -> Any:
        return self._adapter.method(self, "__getitem__", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._adapter.method(self, "__setitem__", key, value)

    def __array_finalize__(self, source: Any) -> None:
        on_examples((example := self._example()).__array_finalize__, source)
        vars(self).update(vars(example))


def _of_ndarray(name: str) -> Any:
    if name in _LAYOUT:
        return property(lambda self: getattr(self._bare, name))
    if callable(getattr(np.ndarray, name)):
        return lambda self, /, *args, **kwargs: self._adapter.method(self, name, *args, **kwargs)
    return property(lambda self: self._adapter.method(self, name))


_PUBLIC = [name for name in dir(np.ndarray) if not name.startswith("_")]
for _name in _PUBLIC:
    setattr(_AsNdarray, _name, _of_ndarray(_name))


class Subarray(_AsNdarray):
    """Its `__dict__` is the instance's."""

    __slots__ = ()
    __array_priority__ = 20_000.0
    __hash__ = None  # type: ignore[assignment]
    __class__ = property(seen_class)

    def __init__(self, numbers: Value, model: Any) -> None:
        object.__setattr__(self, "_bare", as_writeable(numbers))
        object.__setattr__(self, "_subclass", type(model))
        vars(self).update(getattr(model, "__dict__", ()))

    def _arrays(self) -> list[Value]:
        return [self._bare]

    def _plain_type(self) -> Any:
        return self._subclass

    def _example(self) -> Any:
        return self._around(np.array(peek(self._bare)))

    def _as_plain(self) -> Any:
        return self._around(np.asarray(as_guarded(self._bare)))

    def _around(self, numbers: Value) -> Any:
        plain = numbers.view(self._subclass)
        getattr(plain, "__dict__", {}).update(vars(self))
        return plain

    def _as_number(self) -> Any:
        return self._adapter.as_number(self)

    def _attribute(self, name: str) -> Any:
        """What the subclass has under that name, bound to this."""
        owner, found = definition(self._subclass, name)
        if owner is np.ndarray and hasattr(_AsNdarray, name):
            return getattr(super(), name)
        if type(found) is FunctionType:
            return partial(_run, found, owner, self)
        if type(found) is property and type(found.fget) is FunctionType:
            return _run(found.fget, owner, self)
        if owner is None:
            if type(fallback := definition(self._subclass, "__getattr__")[1]) is FunctionType:
                return Following.hook(fallback)(self, name)
            raise AttributeError(f"{self._subclass.__name__!r} object has no attribute {name!r}")
        if not hasattr(found, "__get__") or type(found) in (classmethod, staticmethod):
            return getattr(self._subclass, name)
        if has_derivative(self):
            raise not_covered(self._subclass, f"it reads the attribute {name}")
        return getattr(self._as_plain(), name)

    def __getattr__(self, name: str) -> Any:
        if hasattr(np.ndarray, name) or name in _AsNdarray.__slots__:
            raise AttributeError(name)
        return self._attribute(name)

    def __setattr__(self, name: str, value: Any) -> None:
        owner, found = definition(self._subclass, name)
        if type(found) is property and type(found.fset) is FunctionType:
            _run(found.fset, owner, self, value)
        elif hasattr(found, "__set__"):
            raise not_covered(self._subclass, f"it sets the attribute {name}")
        else:
            vars(self)[name] = value

    def __getitem__(self, key: Any) -> Any:
        return self._attribute("__getitem__")(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._attribute("__setitem__")(key, value)

    def __len__(self) -> int:
        return len(self._bare) if self._bare.ndim else len(self._example())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        bool(self._example())  # The subclass may refuse.
        return bool(self._bare)

    def __float__(self) -> float:
        return float(self._as_number())

    def __int__(self) -> int:
        return int(self._as_number())

    def __round__(self, decimals: int = 0) -> Any:
        return self.round(decimals)

    def __repr__(self) -> str:
        return printed(self._bare, repr(self._example()))

    def __str__(self) -> str:
        return printed(self._bare, str(self._example()))

    def __format__(self, spec: str) -> str:
        return printed(self._bare, format(self._example(), spec))

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return self._bare.__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._adapter.ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Keywords) -> Any:
        return self._adapter.function(function, args, kwargs, lambda f, a, k: f(*a, **k))


def _unary(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self: ufunc(self)


for _name in _PUBLIC:
    setattr(Subarray, _name, property(partial(lambda name, self: self._attribute(name), _name)))
for _name in (*ARITHMETIC, *COMPARISONS, *(f"i{name}" for name in ARITHMETIC)):
    setattr(Subarray, f"__{_name}__", through_adapter(_name))
for _name in ARITHMETIC:
    setattr(Subarray, f"__r{_name}__", through_adapter(_name, reflected=True))
for _name, _ufunc in zip(
    ("neg", "pos", "abs", "invert"), (np.negative, np.positive, np.abs, np.invert), strict=True
):
    setattr(Subarray, f"__{_name}__", _unary(_ufunc))


def definition(kind: type, name: str) -> tuple[Any, Any]:
    """The class that defines an attribute of `kind`, and what it has there."""
    return next(((x, vars(x)[name]) for x in kind.__mro__ if name in vars(x)), (None, None))


def _run(function: FunctionType, owner: type, /, *args: Any, **kwargs: Any) -> Any:
    function = _with_our_super(function) if owner.__base__ is np.ndarray else function
    return Following.hook(function)(*args, **kwargs)


@lru_cache(maxsize=256)
def _with_our_super(function: FunctionType) -> FunctionType:
    """A copy in which `super()` leads to `_AsNdarray`, since ndarray's methods need an ndarray."""
    if "__class__" not in (names := function.__code__.co_freevars):
        return function
    cells = list(function.__closure__ or ())
    cells[names.index("__class__")] = CellType(Subarray)
    parts = function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
    copy = FunctionType(*parts)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
