"""Arrays that a function may reach however it likes, and that recordings still take as inputs."""

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reversediff.errors import LostDerivativeError, ReverseDiffError, at_user_line
from reversediff.graph.nodes import is_building
from reversediff.operands.coercion import as_array
from reversediff.operands.operand import Method
from reversediff.pickles import Fields, added_attributes, read_state, state_of
from reversediff.primitives.core import FLOAT, Value, spec_of
from reversediff.primitives.layout import Layout
from reversediff.tape.columns import Purpose, Tape
from reversediff.tracked.accumulator import Accumulator
from reversediff.tracked.array import TrackedArray, match_like_ndarray
from reversediff.tracked.base import (
    Recorded,
    Tracked,
    current_tape,
    held_value,
    is_foreign_ufunc,
    present,
    sealed_level,
    snapshot,
    works_for_recording,
)
from reversediff.tracked.storage import Storage


class _Input(NamedTuple):
    """A Param on a tape. A Recorded here would make a cycle, and keep every value of the run."""

    reference: int
    primal: Value


class Param(Tracked):
    """A trainable array. Outside a recording it acts as the array that it holds.

    `differentiate` finds the gradient of every Param that its function uses, and a reusable tape
    reads each afresh at every call.

    Args:
        value: The first value, which is copied. Integers become float64.
    """

    __hash__ = object.__hash__

    def __init__(self, value: Any) -> None:
        array = np.asarray(as_array(value))
        dtype = array.dtype if array.dtype == np.float32 else FLOAT
        self._array: Value = np.array(array, dtype, order="C")
        self.shape, self.dtype = spec_of(self._array)

    @property
    def value(self) -> Value:
        """The array itself. Assigning to this copies into it."""
        current = self._current()
        if current is self._array:
            return current
        if is_foreign_ufunc(sys._getframe(1)):
            raise AttributeError("value")
        return held_value(current)

    @value.setter
    def value(self, value: Any) -> None:
        self[...] = value

    @property
    def grad(self) -> Value:
        """The sum of what `backward` has added since `zero_grad`. It is always the same array."""
        return self._gradients.array

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is None:
            self._gradients.clear()
        else:
            self._gradients.array[...] = value

    @cached_property
    def _gradients(self) -> Accumulator:
        return Accumulator(spec_of(self._array))

    @property
    def _is_untracked(self) -> bool:
        return self._snapshot() is self._array

    def _primal(self) -> Value:
        return self._array

    def _snapshot(self) -> Value:
        tape = current_tape.get()
        if is_building() or (tape is None and sealed_level.get()):
            raise LostDerivativeError(
                at_user_line(
                    "This reads a Param inside a primitive or a rule, which would hide it.",
                    "Pass the Param to the primitive as an argument.",
                )
            )
        if works_for_recording.get():
            raise LostDerivativeError(
                at_user_line(
                    "This reads a Param in another thread than the one that is recording, which",
                    "would drop its derivative. Read it in the function's own thread.",
                )
            )
        return snapshot(self._seen_by(tape))

    def _seen_by(self, tape: Tape | None) -> Value:
        """This as an input of `tape`, and of every recording around it that takes Params."""
        if tape is None:
            return self._array
        if tape.purpose is Purpose.ONE_CALL:
            return self._seen_by(tape.outer)
        if self not in tape.params:
            outer = self._seen_by(tape.outer)
            # The array is not copied, so that reading a few rows costs no more than those rows.
            primal = present(outer) if isinstance(outer, Recorded) else outer
            primal = primal[()] if primal is self._array and not self.shape else primal
            reference = tape.add_input(primal, differentiated=tape.purpose is Purpose.PARAMS)
            tape.params[self] = _Input(reference, primal)
        return Recorded(tape, *tape.params[self])

    def _current(self) -> Value:
        """What this stands for here: its array, or a read-only tracked one."""
        contents = self._snapshot()
        if not isinstance(contents, Recorded):
            return contents
        return TrackedArray(Storage(contents), Layout.contiguous(self.shape), None, False)

    def _for_writing(self) -> Value:
        if self._snapshot() is not self._array:
            raise ReverseDiffError(
                at_user_line(
                    "This changes a Param while it is being recorded, which a replay or a sweep",
                    "would not see. Change it outside the function, or work on its copy().",
                )
            )
        return self._array

    def __getitem__(self, key: Any) -> Value:
        return self._current()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._for_writing()[key] = _opened(value)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Value]:
        rows: Iterator[Value] = iter(self._current())
        return rows

    def __contains__(self, value: Any) -> bool:
        return value in self._current()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._current(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return np.array(self._current(), dtype, copy=copy)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Value:
        return function(*_opened(tuple(args)), **_opened(kwargs))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Value:
        return getattr(ufunc, method)(*_opened(inputs), **_opened(kwargs))

    def __reduce__(self) -> Any:
        if isinstance(self._snapshot(), Recorded):
            return super().__reduce__()
        state = state_of({"value": self._array}, added_attributes(self, Param(0.0)))
        return object.__new__, (type(self),), state

    def __setstate__(self, state: Fields) -> None:
        arguments, attributes = read_state(state)
        # It is not copied, since the pickle may hold the same array elsewhere.
        self._array = arguments["value"]
        self.shape, self.dtype = spec_of(self._array)
        vars(self).update(attributes)

    def __copy__(self) -> Value:
        return Param(self) if current_tape.get() is None else self.copy()

    def __deepcopy__(self, memo: Any) -> Value:
        return self.__copy__()


match_like_ndarray(Param)


def _opened(value: Any) -> Any:
    """`value` with what each Param stands for in its place."""
    if isinstance(value, Param):
        return value._current()
    if type(value) is dict:
        return {name: _opened(item) for name, item in value.items()}
    if isinstance(value, list | tuple | deque):
        items = list(map(_opened, value))
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _forwarded(name: str) -> Method:
    return lambda self, *args, **kwargs: getattr(self._current(), name)(*_opened(args), **kwargs)


def _in_place(update: Callable[[Any, Any], Any]) -> Method:
    def method(self: Param, other: Any) -> Param:
        update(self._for_writing(), _opened(other))
        return self

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(Param, f"__{_name}__", _forwarded(f"__{_name}__"))
    setattr(Param, f"__r{_name}__", _forwarded(f"__r{_name}__"))
    setattr(Param, f"__i{_name}__", _in_place(getattr(operator, f"i{_name}")))
for _name in ("copy", "astype", "reshape", "transpose", "ravel", "flatten", "conj"):
    setattr(Param, _name, _forwarded(_name))
