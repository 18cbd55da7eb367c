"""A linear recurrence with constant coefficients, which is what a recursive filter runs."""

import math
from collections.abc import Sequence

import numpy as np

from reversediff.loading import load_whole
from reversediff.primitives.core import Primitive, Spec, Value
from reversediff.primitives.elementwise import scale
from reversediff.primitives.layout import Layout, c_strides
from reversediff.primitives.linalg.basic import stacked
from reversediff.primitives.movement import view
from reversediff.primitives.reductions import sum_to

# Up to this many delays, each has a slice of its own, whose adjoint needs no table of positions.
_FEW_DELAYS = 8


def _infer(feedback: Spec, x: Spec) -> Spec:
    return Spec((*np.broadcast_shapes(feedback.shape[:-1], x.shape[:-1]), x.shape[-1]), x.dtype)


def _recur(feedback: Value, x: Value) -> Value:
    lfilter, one = load_whole("scipy.signal").lfilter, np.ones(1, x.dtype)
    shape = _infer(feedback, x).shape
    x = np.broadcast_to(x, shape)
    if math.prod(feedback.shape[:-1]) == 1:
        return lfilter(one, np.concatenate([one, feedback.ravel()]), x)
    feedback, y = np.broadcast_to(feedback, shape[:-1] + feedback.shape[-1:]), np.empty_like(x)
    for row in np.ndindex(shape[:-1]):
        y[row] = lfilter(one, np.concatenate([one, feedback[row]]), x[row])
    return y


# Gives `y[t] = x[t] - feedback[0] * y[t - 1] - feedback[1] * y[t - 2] - ...` along the last axis,
# from rest. The operands have one dtype, and their other axes broadcast.
recur = stacked(Primitive("recur", _recur, _infer))


def _delayed(y: Value, order: int) -> Value:
    """`y[..., t - 1 - k]` at `[..., k, t]`."""
    *stack, length = y.shape
    padded = np.concatenate([np.zeros((*stack, order), y.dtype), y], axis=-1)
    if order <= _FEW_DELAYS:
        return np.stack([padded[..., k : k + length] for k in reversed(range(order))], axis=-2)
    strides = (*c_strides(padded.shape)[:-1], -1, 1)
    return view(padded, Layout(order - 1, (*stack, order, length), strides))


@recur.define_vjp
def _recur_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, Value]:
    feedback, x = operands
    pulled = recur(feedback, adjoint[..., ::-1])[..., ::-1]
    if not wanted[0]:
        return None, sum_to(pulled, x.shape)
    terms = scale(pulled[..., None, :], _delayed(out, feedback.shape[-1]))
    return -sum_to(np.sum(terms, axis=-1), feedback.shape), sum_to(pulled, x.shape)


@recur.define_jvp
def _recur_jvp(tangents: Sequence[Value], out: Value, operands: Sequence[Value]) -> Value:
    (of_feedback, change), feedback = tangents, operands[0]
    if of_feedback is not None:
        moved = np.sum(scale(of_feedback[..., None], _delayed(out, feedback.shape[-1])), axis=-2)
        change = -moved if change is None else change - moved
    return recur(feedback, change)
