"""The parts of a solver's result that depend on its steps, and so are known to no replay.

Most functions never look at them. One that does is run at every call.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from reversediff.primitives.core import Value, is_float
from reversediff.solvers import nests
from reversediff.solvers.stand_ins import OF_THE_STEPS, Attempt, Call, rule_out_replay
from reversediff.tracked.base import Tracked, current_tape, seen_class, snapshot


class Deferred(Tracked):
    """Acts as what `make` gives, which is called at the first use.

    Args:
        example: The plain value, for display and for when the recording has ended.
    """

    __class__ = property(seen_class)

    def __init__(self, example: Any, make: Callable[[], Value]) -> None:
        self._example, self._make, self._tape = example, make, current_tape.get()
        self.dtype = np.asarray(example).dtype

    @cached_property
    def _value(self) -> Value:
        if self._tape is None or not self._tape.is_open:
            return self._example
        rule_out_replay("uses a part of a solver's result that depends on the steps that it took")
        return self._make()

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(np.shape(self._value))

    @property
    def ndim(self) -> int:
        return int(np.ndim(self._example))

    def _plain_type(self) -> type:
        return type(self._example)

    def _primal(self) -> Value:
        return np.asarray(self._example)[()]

    def _snapshot(self) -> Value:
        value = self._value
        return snapshot(value) if isinstance(value, Tracked) else np.asarray(value)[()]

    def __getitem__(self, key: Any) -> Value:
        return self._value[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._value[key] = value

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Value]:
        yield from self._value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._value, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return np.array(self._value, dtype, copy=copy)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Value:
        return function(*_made(tuple(args)), **_made(kwargs))

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return repr(self._example)

    def __str__(self) -> str:
        return str(self._example)

    def __format__(self, spec: str) -> str:
        return format(self._example, spec)


def _made(nest: Any) -> Any:
    return nests.mapped(nest, lambda x: isinstance(x, Deferred), operator.attrgetter("_value"))


def _forwarded(name: str) -> Callable[..., Value]:
    return lambda self, *args, **kwargs: getattr(self._value, name)(*args, **kwargs)


for _name in ("copy", "astype", "reshape", "transpose", "ravel", "flatten"):
    setattr(Deferred, _name, _forwarded(_name))


class Steps(Deferred):
    """An array with an axis for a solver's steps. Its two ends are known to replays."""

    def __init__(self, example: Value, ends: Value, axis: int, make: Callable[[], Value]) -> None:
        super().__init__(example, make)
        self._ends, self._axis = ends, axis

    def __getitem__(self, key: Any) -> Value:
        keys = list(key) if type(key) is tuple else [key]
        missing = [slice(None)] * (self.ndim - len(keys))
        keys = (
            [slice(None), *keys[1:]]
            if keys[:1] == [...] and self.ndim == len(keys)
            else keys + missing
        )
        is_basic = all(type(x) in (int, slice) or isinstance(x, np.integer) for x in keys)
        if "_value" in vars(self) or not is_basic or len(keys) != self.ndim:
            return self._value[key]
        if keys[self._axis] in (0, -1):
            return self._ends[tuple(keys)]
        if keys[self._axis] != slice(None):
            return self._value[key]
        ends, example = self._ends[tuple(keys)], self._example[tuple(keys)]
        return Steps(example, ends, min(self._axis, example.ndim - 1), lambda: self._value[key])

    def __len__(self) -> int:
        return len(self._example if self._axis else self._value)

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    @property
    def T(self) -> Value:
        axis = self.ndim - 1 - self._axis
        return Steps(self._example.T, self._ends.T, axis, lambda: self._value.T)


def reported(call: Call, attempt: Attempt, report: Any) -> Any:
    """A nest of counts and estimates, with each deferred."""

    def made(x: Any) -> Value:
        return call.unfounded(x, attempt.operands, OF_THE_STEPS) if is_float(np.asarray(x)) else x

    def is_number(x: Any) -> bool:
        return isinstance(x, int | float | np.ndarray | np.number) and not isinstance(x, bool)

    return nests.mapped(report, is_number, lambda x: Deferred(x, partial(made, x)))
