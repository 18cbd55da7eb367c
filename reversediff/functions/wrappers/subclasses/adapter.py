"""What the adapters of ndarray's subclasses share. As it stands, this leaves the numbers alone."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.functions.wrappers.examples import on_examples, or_else_plainly
from reversediff.functions.wrappers.subclasses.subarray import Subarray, not_covered
from reversediff.operands.coercion import contains_traced
from reversediff.operands.out_argument import lost_write
from reversediff.operands.wrappers import (
    OPERATORS,
    Adapter,
    Call,
    Keywords,
    Opened,
    Wrapper,
    adapter_for_subclass,
    adapter_of,
    python_operator,
    unknown_subclass,
)
from reversediff.primitives.core import Traced, Value
from reversediff.tracked.plain import call_on_untracked, is_tracked

# These take an array of any class, and give its own numbers.
CONVERSIONS = frozenset(
    {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asarray_chkfinite, np.copy}
)


class Subclasses(Adapter):
    serves_subclasses = True
    wrapper: type[Subarray]

    def numbers(self, value: Any) -> Any:
        """Nested lists, tuples and dicts, with the bare numbers of this adapter's arrays."""
        if type(value) in (list, tuple):
            return type(value)(map(self.numbers, value))
        if type(value) is dict:
            return {name: self.numbers(item) for name, item in value.items()}
        if adapter_of(value) is not self:
            return value
        return value._bare if isinstance(value, Subarray) else np.asarray(value)

    def as_array(self, value: Any) -> Value:
        return self.as_number(value) if not value.ndim else self.numbers(value)

    def as_number(self, value: Any) -> Value:
        return self.numbers(value)[()]

    def as_wrapper(self, value: Any) -> Any:
        is_free = isinstance(value, np.ndarray) and value.dtype.kind == "f" and owns_memory(value)
        return self.wrapped(np.asarray(value), value) if is_free else value

    def wrapped(self, numbers: Value, model: Any) -> Any:
        """Other numbers, with the class and the attributes of a plain array."""
        return self.wrapper(numbers, model)

    def shaped_like(self, expected: Any, numbers: Any) -> Any:
        """The result of a call, from what it gave on examples and what on the bare numbers."""
        if isinstance(expected, list | tuple) and contains_traced(numbers):
            items = [self.shaped_like(*pair) for pair in zip(expected, numbers, strict=True)]
            return getattr(type(expected), "_make", type(expected))(items)
        if not contains_traced(numbers):
            return expected
        if not isinstance(expected, np.ndarray) or adapter_of(expected) is None:
            return numbers
        if (adapter := adapter_for_subclass(type(expected))) is not self:
            if adapter is not None and adapter is adapter_of(numbers):
                return numbers
            raise unknown_subclass(type(expected))
        if isinstance(numbers, Wrapper) or numbers.shape != expected.shape:
            raise not_covered(type(expected), f"it would hold {expected.dtype} in {expected.shape}")
        return self.wrapped(numbers.astype(expected.dtype, copy=False), expected)

    def view(self, array: Value, kind: type) -> Any:
        return self.wrapped(array[...], on_examples(np.asarray, array).view(kind))

    def operate(self, left: Any, name: str, right: Any) -> Any:
        if not is_tracked((left, right)):
            return call_on_untracked(python_operator(name), (left, right), {})
        if name in OPERATORS:
            return self.binary(left, name, right)
        if adapter_of(left) is self and not isinstance(left, Wrapper):
            left = self.as_wrapper(left)
            if not isinstance(left, Wrapper):
                raise lost_write()
        return self.in_place(left, name[1:], right)

    def binary(self, left: Any, name: str, right: Any) -> Any:
        function = python_operator(name)
        numbers = function(*self.numbers((left, right)))
        return self.shaped_like(on_examples(function, left, right), numbers)

    def in_place(self, left: Any, name: str, right: Any) -> Any:
        return self.ufunc(OPERATORS[name], "__call__", (left, right), {"out": (left,)})

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
        return self.function(getattr(ufunc, method), inputs, kwargs, lambda f, a, k: f(*a, **k))

    def function(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        def attempt() -> Any:
            return self.apply(function, tuple(args), kwargs, proceed)

        return or_else_plainly(attempt, function, args, kwargs)

    def apply(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        """As `function`, less the resort to plain values where there is no rule."""
        numbers = proceed(function, self.numbers(args), self.numbers(kwargs))
        if numbers is None or (out := kwargs.get("out")) is not None:
            return numbers if numbers is None else out[0] if type(out) is tuple else out
        return self.shaped_like(on_examples(function, *args, **kwargs), numbers)

    def method(self, array: Subarray, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """One of ndarray's own methods or properties."""
        if name == "view" and (kind := _class_in(*args, **kwargs)) is not None:
            if kind is np.ndarray:
                return array._bare[...]
            return self.shaped_like(array._example().view(kind), array._bare[...])
        if name in ("flat", "base", "data", "ctypes"):
            raise not_covered(array._subclass, f"it reads the attribute {name}")
        return self.apply(NdarrayMethod(name), (array, *args), kwargs, _call_method)

    def open(self, value: Any) -> Opened | None:
        if value.dtype.kind not in "fiub" or (key := self.key(value)) is None:
            return None
        model = value._example() if isinstance(value, Subarray) else value
        return key, [self.numbers(value)], lambda new: self._holding(model, new[0])

    def like(self, value: Any) -> tuple[Hashable, Callable[[Value], Any]]:
        if (key := self.key(value)) is None:
            raise unknown_subclass(type(value))
        model = value._example() if isinstance(value, Subarray) else value
        wrap = partial(self._holding, model)
        return (id(type(model)), key), lambda x: wrap(x) if x.shape == model.shape else x

    def key(self, value: Any) -> Hashable:
        """All about an array but its numbers and class, or None if that cannot be told."""
        raise NotImplementedError

    def _holding(self, model: Any, leaf: Any) -> Any:
        if isinstance(leaf, Traced):
            return self.wrapped(leaf, model)
        if not isinstance(leaf, np.ndarray | np.generic):
            return leaf
        if leaf.__array_interface__ == np.asarray(model).__array_interface__:
            return model
        return self.wrapped(leaf, model)._example()


class NdarrayMethod:
    """ndarray's method or property of some name, past any that a subclass has."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = vars(np.ndarray)[self.__name__]
        return found(array, *args, **kwargs) if callable(found) else found.__get__(array)


def _call_method(method: NdarrayMethod, args: Sequence[Any], kwargs: Keywords) -> Any:
    found = getattr(args[0], method.__name__)
    return found(*args[1:], **kwargs) if callable(vars(np.ndarray)[method.__name__]) else found


def _class_in(dtype: Any = None, type: Any = None) -> Any:
    """The class that `view` is asked for, if it is asked for nothing else."""
    if dtype is None or type is None:
        kind = type if dtype is None else dtype
        return kind if hasattr(kind, "__mro__") and issubclass(kind, np.ndarray) else None
    return None


def owns_memory(array: Any) -> bool:
    """Whether no other array can see the elements of this instance of a subclass."""
    while array.base is not None:
        # The two references are the view's and the call's.
        if not isinstance(array.base, np.ndarray) or sys.getrefcount(array.base) > 2:
            return False
        array = array.base
    return bool(array.flags.owndata and array.flags.writeable)
