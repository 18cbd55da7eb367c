"""Primitives that hold a replay to the path that was recorded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.errors import ConvergenceError
from reversediff.primitives.core import BOOL, INDEX, Primitive, Spec, Value
from reversediff.primitives.elementwise import Elementwise


class GuardFailed(Exception):
    """The input takes another path than the one being replayed."""


def _guard(condition: Value, *, expected: bool) -> Value:
    if not (condition.all() if expected else not condition.any()):
        raise GuardFailed
    return np.True_


# Demands that every element of a boolean operand is `expected`.
guard = Primitive("guard", _guard, lambda x, *, expected: Spec((), BOOL), raises=(GuardFailed,))


@guard.define_batch
def _guard_batch(operands: Sequence[Value], batched: Sequence[bool], *, expected: bool) -> Value:
    return np.broadcast_to(guard(operands[0], expected=expected), operands[0].shape[:1])


def _expect_error(
    *operands: Value, primitive: Primitive, params: tuple[tuple[str, Any], ...], error: type
) -> Value:
    try:
        primitive.evaluate(*operands, **dict(params))
    except primitive.raises as raised:
        if type(raised) is error:
            return np.True_
    raise GuardFailed


# Demands that a primitive raises again, as it did when the user's function caught the error.
expect_error = Primitive(
    "expect_error", _expect_error, lambda *specs, **params: Spec((), BOOL), raises=(GuardFailed,)
)


def _checked_index(index: Value, *, length: int, out: Value = None) -> Value:
    # Read as unsigned, a negative index is huge, so one pass settles the usual case.
    if not index.size or np.maximum.reduce(index.view(np.uint64), None) < length:
        return index if out is None else np.positive(index, out=out)
    low, high = index.min(), index.max()
    if low < -length or high >= length:
        culprit = high if high >= length else low
        raise IndexError(f"index {culprit} is out of bounds for an axis with size {length}")
    return np.remainder(index, length, out=out)


# Wraps negative indices and refuses the rest, so that gathers and scatters need not check.
checked_index = Elementwise(
    _checked_index, resolve=lambda index, *, length: (INDEX, INDEX), raises=(IndexError,)
)


def _vouched(x: Value, is_sound: Value, *, message: str) -> Value:
    if not is_sound.all():
        raise ConvergenceError(message)
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, is_sound.shape))[()]


# Passes on a derivative that is right only under a condition. Unlike a guard it goes when its
# result is unused, so that no error comes of a derivative that nobody asked for.
vouched = Elementwise(
    _vouched, lambda x, is_sound, out: (1, None), resolve=lambda x, is_sound, **_: (x, BOOL, x)
)
