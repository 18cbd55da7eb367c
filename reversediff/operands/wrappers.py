"""The protocol by which other libraries' arrays take part in traced arithmetic.

Such an object means more than its numbers: it has labels, units, a mask or a sparse pattern. Every
place where one can meet a traced value asks `adapter_of`, and leaves the operation to the adapter.
That gives a plain traced array, or a `Wrapper` that keeps the library's meaning, or it refuses.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from reversediff.errors import MissingRuleError, at_user_line
from reversediff.primitives.core import Value
from reversediff.primitives.registry import load_covering

Keywords = dict[str, Any]
Call = Callable[[Any, Sequence[Any], Keywords], Any]

# What a recording depends on, the arrays, and how to make a like object of their traced kin.
Opened = tuple[Hashable, Sequence[Value], Callable[[list[Value]], Any]]

ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
OPERATORS: dict[str, Any] = ARITHMETIC | COMPARISONS

# Subclasses of ndarray that change no meaning, by package and name.
_PLAIN_SUBCLASSES = frozenset({"numpy.memmap", "numpy.recarray", "patsy.DesignMatrix"})


class NotRealError(MissingRuleError, TypeError):
    """Something that NumPy would accept, such as a complex number, where only real arrays do."""


class Wrapper:
    """Stands for an object of another library, with traced numbers in it."""

    __slots__ = ()

    def _arrays(self) -> list[Value]:
        """The traced arrays that it is made of."""
        raise NotImplementedError

    def _example(self) -> Any:
        """The plain object as it is now, with no guard: for questions about types and shapes."""
        raise NotImplementedError

    def _plain_type(self) -> type:
        """The class of the plain object."""
        raise NotImplementedError

    def _as_plain(self) -> Any:
        """The plain object, to whose contents replays are then held."""
        raise NotImplementedError

    def _left_over(self) -> Any:
        """What takes its place once its recording has ended."""
        return self._example()

    def _as_number(self) -> Any:
        """The traced number that `float` would take from it, or else the wrapper itself."""
        return self


class Adapter:
    """What becomes of one library's objects. By default they are read as their bare numbers.

    Attributes:
        package: The package whose functions go to `call` when they are given traced values.
        serves_subclasses: Whether its objects are subclasses of ndarray, which `view` makes and
            `open` takes apart.
    """

    package: ClassVar[str | None] = None
    serves_subclasses: ClassVar[bool] = False

    def owns(self, kind: type) -> bool:
        """Whether this serves objects of that type. It owns its wrappers too."""
        raise NotImplementedError

    def as_array(self, value: Any) -> Value:
        """The bare numbers, where NumPy too would take only those."""
        return np.asarray(value)

    def as_assigned(self, value: Any) -> Any:
        """What a plain array takes from it in an assignment."""
        return value

    def as_wrapper(self, value: Any) -> Any:
        """A copy into which tracked values can be written, or else the object itself."""
        return value

    def holder(self, container: Any) -> Any:
        """The plain object that `assign` would turn into a wrapper, or None if there is none."""
        return None

    def assign(self, container: Any, key: Any, value: Any) -> None:
        """`container[key] = value`, where the container is plain and the value is tracked."""
        raise NotImplementedError

    def view(self, array: Value, kind: type) -> Any:
        """`array.view(kind)`, where the array is tracked."""
        raise unknown_subclass(kind)

    def operate(self, left: Any, name: str, right: Any) -> Any:
        """The operator of this name, such as `add` or `iadd`."""
        return python_operator(name)(*self.bare((left, right)))

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
        return getattr(ufunc, method)(*self.bare(inputs), **self.bare(kwargs))

    def function(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        """A function of NumPy or SciPy, which `proceed` calls on arrays."""
        return proceed(function, self.bare(args), self.bare(kwargs))

    def call(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
        """A function or method of `package`, or NotImplemented if it needs plain values."""
        return NotImplemented

    def open(self, value: Any) -> Opened | None:
        """An argument taken apart into arrays that replays read afresh, if it can be."""
        return None

    def like(self, value: Any) -> tuple[Hashable, Callable[[Value], Any]]:
        """For an input: a key to all but its numbers, and how to put that around other numbers."""
        return None, lambda array: array

    def labels(self, value: Any) -> list[Hashable]:
        """The names of the places along its last axis, if they have any."""
        return []

    def bare(self, value: Any) -> Any:
        """Nested lists, tuples and dicts, with this library's objects as arrays."""
        if type(value) in (list, tuple):
            return type(value)(map(self.bare, value))
        if type(value) is dict:
            return {name: self.bare(item) for name, item in value.items()}
        return self.as_array(value) if adapter_of(value) is self else value


def is_more_than_an_array(kind: type) -> bool:
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    return kind is not np.ndarray and issubclass(kind, np.ndarray) and name not in _PLAIN_SUBCLASSES


class _UnknownSubclasses(Adapter):
    """A subclass of ndarray can change what any operation means, so its numbers would mislead."""

    def owns(self, kind: type) -> bool:
        return is_more_than_an_array(kind)

    def as_array(self, value: Any) -> Value:
        raise unknown_subclass(type(value))


_SUBCLASSES = _UnknownSubclasses()
ADAPTERS: list[Adapter] = []


class Following:
    """How to run a user's function with hooks. Interception, which lies above, fills this in."""

    hook: ClassVar[Callable[[Any], Any]] = lambda function: function


def adapter_of(value: Any) -> Adapter | None:
    kind: Any = type(value)
    return _adapter_for(kind)


@lru_cache(maxsize=512)
def _adapter_for(kind: type) -> Adapter | None:
    load_covering(kind)
    return next((adapter for adapter in (*ADAPTERS, _SUBCLASSES) if adapter.owns(kind)), None)


def first_adapter(values: Sequence[Any]) -> Adapter | None:
    for value in values:
        if (adapter := _adapter_for(type(value))) is not None:  # type: ignore[arg-type]
            return adapter
        # Joining subclasses of ndarray, as `np.stack` does, is more than joining their numbers.
        for kind in dict.fromkeys(map(type, value)) if type(value) in (list, tuple) else ():
            if (adapter := adapter_for_subclass(kind)) is not None:
                return adapter
    return None


def adapter_for_package(package: str) -> Adapter | None:
    return next((adapter for adapter in ADAPTERS if adapter.package == package), None)


def adapter_for_subclass(kind: Any) -> Adapter | None:
    """That of a subclass of ndarray whose meaning is known."""
    adapter = _adapter_for(kind) if isinstance(kind, type) else None
    return adapter if adapter and adapter.serves_subclasses else None


def is_unknown_subclass(kind: Any) -> bool:
    return isinstance(kind, type) and _adapter_for(kind) is _SUBCLASSES


def refuse_unknown_subclass(kind: Any) -> None:
    if is_unknown_subclass(kind):
        raise unknown_subclass(kind)


def unknown_subclass(kind: type) -> NotRealError:
    return NotRealError(
        at_user_line(
            f"expected a plain array, got a {kind.__name__}. A subclass of ndarray can change what",
            "arithmetic means, so it cannot meet tracked values. Convert it first, in the way that",
            "you mean: by np.asarray(a), quantity.to_value(unit) or masked.filled(value).",
        )
    )


def through_adapter(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    """A wrapper's method for this operator, which leaves it to the wrapper's `_adapter`."""
    if reflected:
        return lambda self, other: self._adapter.operate(other, name, self)
    return lambda self, other: self._adapter.operate(self, name, other)


def python_operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    return function
