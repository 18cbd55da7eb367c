"""Applying a primitive to tracked values: computing the result and recording how."""

import threading
from abc import ABCMeta
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from operator import attrgetter
from sys import _getframe
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from reversediff.errors import (
    LostDerivativeError,
    NoRegion,
    ReverseDiffError,
    at_user_line,
    own_advice,
)
from reversediff.operands.operand import Operand
from reversediff.primitives.core import Primitive, Rule, Traced, Value, is_float, pick, spec_of
from reversediff.primitives.elementwise import stop_gradient
from reversediff.primitives.guards import expect_error, guard
from reversediff.sites import is_library
from reversediff.tape.columns import Tape
from reversediff.tracked.text import current_texts

# The innermost tape that is recording a function in this thread.
current_tape: ContextVar[Tape | None] = ContextVar("current_tape", default=None)

# While a user's primitive or rule runs, values on tapes below this level are out of its reach.
sealed_level: ContextVar[int] = ContextVar("sealed_level", default=0)

# What gives substitutes for those values instead, while a solver's callback runs.
current_enclosure: ContextVar[Any] = ContextVar("current_enclosure", default=None)

# Whether this thread was given its work by a function that is being recorded in another.
works_for_recording: ContextVar[bool] = ContextVar("works_for_recording", default=False)

_ABSTRACT_CHECK = ABCMeta.__instancecheck__.__code__

# By a snapshot's type, what wraps it for the user. Arrays and scalars give rise to each other, so
# they meet here.
FACES: dict[type, Callable[[Value], Value]] = {}


class Tracked(Operand):
    """A value that the user's code can hold, which records the operations applied to it."""

    __slots__ = ()

    def _snapshot(self) -> Value:
        """The contents as they are now: a Recorded, or a plain array."""
        raise NotImplementedError

    def _primal(self) -> Value:
        """The contents one level down, found without recording anything."""
        raise NotImplementedError

    def _apply(
        self, primitive: Primitive, operands: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        return present(record(primitive, list(map(snapshot, operands)), params))

    @property
    def value(self) -> Value:
        """The plain value. Inside a function being recorded, replays are held to it."""
        # Other code writes `getattr(x, "value", x)` to strip a unit, not to drop a derivative.
        asker = _getframe(1)
        if not is_library(asker) and (current_tape.get() is not None or is_foreign_ufunc(asker)):
            raise AttributeError("inside a recording, use reversediff.value(x) for a plain value")
        is_free = current_tape.get() is None and not (
            sealed_level.get() or works_for_recording.get()
        )
        return peek(self).copy() if is_free else held_value(self)

    @property
    def deriv(self) -> Value:
        """The derivative that the last `reverse_pass` found for this value."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.empty(self.shape))
        outcome = bool(peek(self))
        guard(self if self.dtype == bool else self != 0, expected=outcome)
        return outcome

    def __int__(self) -> int:
        return int(guarded_value(np.trunc(self) if is_float(self) else self))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise TypeError(f"{self.dtype} of shape {self.shape} is not an integer")
        return int(self)

    def __float__(self) -> float:
        return float(plain_value(self, "float"))

    def __complex__(self) -> complex:
        return complex(plain_value(self, "complex number"))

    def __format__(self, spec: str) -> str:
        return printed(self, format(peek(self), spec))

    def __str__(self) -> str:
        return printed(self, str(peek(self)))

    def __repr__(self) -> str:
        return printed(self, f"{type(self).__name__}({peek(self)})")

    def __copy__(self) -> Value:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Value:
        return self.copy()

    def __reduce__(self) -> Any:
        return np.asarray(plain_value(self, "pickle")).__reduce__()


class Recorded(Tracked):
    """One unchanging value on a tape. Under nesting, `primal` is tracked by an outer tape."""

    __slots__ = ("primal", "reference", "tape")

    def __init__(self, tape: Tape, reference: int, primal: Value) -> None:
        self.tape = tape
        self.reference = reference
        self.primal = primal

    shape = property(attrgetter("primal.shape"))
    dtype = property(attrgetter("primal.dtype"))

    def _primal(self) -> Value:
        return self.tape.value_of(self.reference) if self.tape.is_replayed else self.primal

    @property
    def deriv(self) -> Value:
        lookup = getattr(self.tape, "_derivative_of", None)
        if lookup is None:
            raise ReverseDiffError("only values on an InstructionTape have a .deriv")
        return lookup(self.reference)

    def _snapshot(self) -> Value:
        tape = self.tape
        if tape.level < sealed_level.get():
            if (enclosure := current_enclosure.get()) is not None:
                return enclosure.admit(self)
            raise LostDerivativeError(
                at_user_line(
                    "A primitive or its rule uses a tracked value that is not among its arguments,",
                    "so replays would miss its changes and its derivative. Pass it as an argument.",
                )
            )
        if tape.is_open:
            if tape.is_replayed:
                self.primal = self._primal()
            return self
        is_recording = current_tape.get() is not None
        if is_recording and (tape.is_sample or tape.carries_derivative(self.reference)):
            raise LostDerivativeError(
                at_user_line(
                    "This uses a tracked value left over from a recording that has ended, so its",
                    "derivative is gone. Compute it again, or keep reversediff.value(x) instead.",
                )
            )
        return snapshot(self.primal)


def is_foreign_ufunc(frame: FrameType | None) -> bool:
    """Whether another kind of array, such as astropy's Quantity, is unwrapping its operands."""
    while frame is not None and not is_library(frame):
        if frame.f_code.co_name in ("__array_ufunc__", "__array_function__"):
            return True
        frame = frame.f_back
    return False


def seen_class(value: Any, depth: int = 1) -> type:
    """The `__class__` of something that stands for a plain object.

    `isinstance` and `match` fall back on that attribute, so code without hooks gets the plain
    function's answers too. This package, and those that it covers, need to tell the two apart.
    """
    asker = _getframe(depth)
    if asker.f_code is _ABSTRACT_CHECK:
        asker = _getframe(depth + 1)
    kind: type = type(value) if is_library(asker) else value._plain_type()
    return kind


def printed(value: Value, text: str) -> str:
    """`text`, which displays `value`, marked so that it is not taken for a constant."""
    if (texts := current_texts.get()) is None or current_tape.get() is None:
        return text
    is_left_over = isinstance(value, Recorded) and not value.tape.is_open
    try:
        if is_left_over or not isinstance(contents := snapshot(value), Recorded):
            return text
    except LostDerivativeError:  # An array that is left over may still be displayed.
        return text
    if carries_derivative(contents):
        return texts.add(contents, text)
    # A count or a setting often becomes part of a key or a file's name.
    guarded_value(contents)
    return text


def snapshot(value: Value) -> Value:
    return value._snapshot() if isinstance(value, Tracked) else value


def present(result: Value) -> Value:
    """A snapshot, or a tuple of them, as the user should see it."""
    if (face := FACES.get(type(result))) is not None:
        return face(result)
    return tuple(map(present, result)) if type(result) is tuple else result


def record(
    primitive: Primitive,
    operands: Sequence[Value],
    params: dict[str, Any],
    compute: Rule | None = None,
) -> Value:
    """Apply a primitive to snapshots, on the innermost of their tapes, and give a snapshot."""
    tape = None
    for operand in operands:
        if isinstance(operand, Recorded) and (tape is None or operand.tape.level > tape.level):
            tape = operand.tape
    if tape is None:
        return (compute or primitive.evaluate)(*operands, **params)
    if tape.writer not in (None, threading.get_ident()):
        raise ReverseDiffError(
            at_user_line("A tracked value can be used only in the thread that is recording it.")
        )
    references, values = [], []
    for operand in operands:
        if isinstance(operand, np.generic):
            references.append(tape.add_leaf(operand))
            values.append(operand)
        elif not isinstance(operand, Recorded):
            references.append(tape.add_constant(operand))
            values.append(tape.value_of(references[-1]))
        elif operand.tape is tape:
            references.append(operand.reference)
            values.append(operand.primal)
        else:
            values.append(present(operand))
            references.append(tape.add_captured(values[-1]))
    if tape.speculation is not None:
        tape.speculation.note(operands)
    try:
        result = (compute or primitive)(*values, **params)
    except primitive.raises as error:
        if tape.speculation is None:
            kind = type(error)
            failure = {"primitive": primitive, "params": tuple(params.items()), "error": kind}
            tape.append(expect_error, failure, references, values, np.True_)
            raise
        result = _example(primitive.infer(*map(spec_of, values), **params))
    reference = tape.append(primitive, params, references, values, result)
    if type(result) is not tuple:
        return Recorded(tape, reference, result)
    return tuple(
        Recorded(tape, tape.append(pick, {"index": index}, [reference], [result], part), part)
        for index, part in enumerate(result)
    )


def record_outcome(
    primitive: Primitive, snapshots: Sequence[Value], params: dict[str, Any], outcome: Any
) -> Value:
    """Record, at every level of nesting, a call that has already given `outcome` or raised it."""

    def compute(*values: Value, **_: Any) -> Value:
        if any(isinstance(value, Traced) for value in values):
            return record_outcome(primitive, [snapshot(x) for x in values], params, outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return present(record(primitive, snapshots, params, compute))


def _example(spec: Any) -> Value:
    return tuple(map(_example, spec)) if type(spec) is list else np.zeros(*spec)[()]


def is_example(value: Any) -> bool:
    """Whether a value is being used in a region, where it stands for many or for none."""
    return isinstance(value, Recorded) and value.tape.speculation is not None


def holds(condition: Value) -> bool:
    """The truth of a condition that fails only in odd cases, which a region leaves to a guard."""
    if not is_example(condition):
        return bool(condition)
    guard(condition, expected=True)
    return True


def peek(value: Value) -> Value:
    """The plain value with no guard, for display and for deciding which guard to record."""
    while isinstance(value, Tracked):
        value = value._primal()
    return value


def guarded_value(value: Value) -> Value:
    """The plain value, with a guard that sends any other value down a new path."""
    recorded = snapshot(value)
    if is_example(recorded):
        raise NoRegion("needs a plain value, where the value varies")
    plain = peek(recorded)
    if isinstance(recorded, Recorded):
        same = recorded == plain
        if is_float(plain) and np.isnan(plain).any():
            same = same | (np.isnan(recorded) & np.isnan(plain))
        if is_float(plain) and not plain.all():
            same = same & ((plain != 0) | (np.signbit(recorded) == np.signbit(plain)))
        guard(same, expected=True)
    return plain.copy()


def held_value(value: Value) -> Value:
    """Likewise where the user means to drop the derivative, so that the guard is no tie."""
    has_slope = is_float(value) and isinstance(snapshot(value), Recorded)
    return guarded_value(stop_gradient(value) if has_slope else value)


def carries_derivative(value: Value) -> bool:
    """Whether any recording in progress would lose a derivative if `value` became plain."""
    recorded = snapshot(value)
    return isinstance(recorded, Recorded) and (
        recorded.tape.carries_derivative(recorded.reference) or carries_derivative(recorded.primal)
    )


def plain_value(value: Traced, what: str) -> Value:
    """The guarded plain value of something that has no derivative to lose."""
    if carries_derivative(value):
        refuse_conversion(what)
    return guarded_value(value)


def refuse_conversion(what: str) -> NoReturn:
    raise LostDerivativeError(
        at_user_line(
            f"This turns a tracked value into a plain {what}, which would drop its derivative.",
            own_advice(
                "Create the array that receives it inside the function, or give that call a rule",
                "with reversediff.primitive. To hold the value constant, write stop_gradient(x).",
            ),
        )
    )
