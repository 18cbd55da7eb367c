"""Recursive filters. Each is a convolution and then the primitive `recur`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import signal

from reversediff.functions.arguments import inexact, known
from reversediff.functions.complex.lifting import linear
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.signal.convolution import convolved
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives.core import Value
from reversediff.primitives.recurrence import recur
from reversediff.primitives.registry import implements, unsupported

_EXTENSIONS: dict[str | None, dict[str, Any]] = {
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "even": {"mode": "reflect"},
    "constant": {"mode": "edge"},
    None: {},
}


def _floats(*values: Any) -> list[Value]:
    """The values in one precision. None stays as it is."""
    given = map(inexact, promoted(value for value in values if value is not None))
    return [None if value is None else next(given) for value in values]


def _extended(x: Value, length: int) -> Value:
    """`x` with zeros after it, up to this length on its last axis."""
    missing = length - x.shape[-1]
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)]) if missing else x


def _vectors(b: Value, a: Value) -> tuple[Value, Value]:
    b, a = np.atleast_1d(b, a)
    require(b.ndim == a.ndim == 1 and b.size and a.size, "b and a must be vectors, and not empty")
    return b, a


def _echoes(taps: Value, x: Value, times: range) -> Value:
    """The convolution along the last axis of `x`, at these times."""
    if len(taps) == 1 and times == range(x.shape[-1]):
        return taps[0] * x
    taps = taps.reshape((1,) * (x.ndim - 1) + taps.shape)
    return convolved(x, taps, [*map(range, x.shape[:-1]), times])


def _filtered(b: Value, a: Value, x: Value, state: Value) -> tuple[Value, Value]:
    """Filter the last axis, where `a[0]` is one. Gives the final state too, if given the first.

    The state is what earlier samples have yet to add to each of the next few results.
    """
    length, order = x.shape[-1], max(len(a), len(b)) - 1
    y = _echoes(b, x, range(length))
    if state is not None and order:
        y = y + _extended(state[..., :length], length)
    if len(a) > 1:
        y = recur(a[1:], y)
    if state is None or not order:
        return y, state
    final = _extended(state[..., length:], order) if order > length else 0
    for taps, samples in ((b, x), (-a, y)):
        if len(taps) > 1:
            pending = _echoes(taps, samples, range(length, length + len(taps) - 1))
            final = final + _extended(pending, order)
    return y, final


@implements(signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Value:
    b, a, x, zi = _floats(b, a, x, zi)
    (b, a), axis = _vectors(b, a), normalize_axis_index(axis, x.ndim)
    if not x.size:
        raise unsupported("scipy.signal.lfilter", "an empty signal is not honoured")
    require(len(a) == 1 or a[0] != 0, "the first coefficient of the denominator cannot be zero")
    x = np.moveaxis(x, axis, -1)
    if zi is not None:
        order = max(len(a), len(b)) - 1
        require(zi.ndim == x.ndim and zi.shape[axis] == order, f"zi cannot have shape {zi.shape}")
        zi = np.broadcast_to(np.moveaxis(zi, axis, -1), (*x.shape[:-1], order))
    y, final = _filtered(b / a[0], a / a[0], x, zi)
    y = np.moveaxis(y, -1, axis)
    return y if zi is None else (y, np.moveaxis(final, -1, axis))


@implements(signal.lfilter_zi)
def lfilter_zi(b: Any, a: Any) -> Value:
    b, a = _vectors(*_floats(b, a))
    if a[0] == 0 or np.sum(a) == 0 or len(a) == len(b) == 1:
        raise unsupported("scipy.signal.lfilter_zi", "the filter has no steady state")
    length = max(len(a), len(b))
    pending = (_extended(b, length) - np.sum(b) / np.sum(a) * _extended(a, length)) / a[0]
    return np.cumsum(pending[:0:-1])[::-1]


def _sections(sos: Value) -> Value:
    sos = np.atleast_2d(sos)
    require(sos.ndim == 2 and sos.shape[1] == 6, "sos must have shape (n_sections, 6)")
    require(sos[:, 3] == 1, "sos[:, 3] should be all ones")
    return sos


@implements(signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Value:
    sos, x, zi = _floats(sos, x, zi)
    sos, axis = _sections(sos), normalize_axis_index(axis, x.ndim)
    require(x.size, "the signal cannot be empty")
    shape = (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    require(zi is None or zi.shape == shape, f"zi must have shape {shape}")
    y, finals = np.moveaxis(x, axis, -1), []
    for k, section in enumerate(sos):
        state = None if zi is None else np.moveaxis(zi[k], axis, -1)
        y, final = _filtered(section[:3], section[3:], y, state)
        finals.append(final)
    y = np.moveaxis(y, -1, axis)
    return y if zi is None else (y, np.moveaxis(np.stack(finals), -1, axis + 1))


@implements(signal.sosfilt_zi)
def sosfilt_zi(sos: Any) -> Value:
    sos = inexact(sos)
    require(sos.ndim == 2 and sos.shape[1] == 6, "sos must have shape (n_sections, 6)")
    states, gain = [], 1.0
    for section in sos:
        states.append(gain * lfilter_zi(section[:3], section[3:]))
        gain = gain * np.sum(section[:3]) / np.sum(section[3:])
    return np.stack(states)


def _both_ways(
    run: Callable[[Value], Value], x: Any, axis: int, padtype: str | None, edge: int
) -> Value:
    """Filter forwards and then backwards. `run` filters a last axis, from its steady state."""
    require(padtype in _EXTENSIONS, f"padtype cannot be {padtype!r}")
    x, edge = np.moveaxis(as_array(x), axis, -1), 0 if padtype is None else max(edge, 0)
    require((length := x.shape[-1]) > edge, f"x must be longer than padlen, which is {edge}")
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(edge, edge)], **_EXTENSIONS[padtype])
    y = run(run(padded)[..., ::-1])[..., ::-1]
    return np.moveaxis(y[..., edge : edge + length], -1, axis)


@implements(signal.filtfilt)
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
) -> Value:
    if method != "pad":
        raise unsupported("scipy.signal.filtfilt", f"method={method!r} is not honoured")
    steady = lfilter_zi(b, a)
    edge = 3 * (len(steady) + 1) if padlen is None else padlen
    return _both_ways(
        lambda u: lfilter(b, a, u, -1, steady * u[..., :1])[0], x, axis, padtype, edge
    )


@implements(signal.sosfiltfilt)
def sosfiltfilt(
    sos: Any, x: Any, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Value:
    steady = sosfilt_zi(sos := _sections(as_array(sos)))
    if padlen is None:
        shorter = known(np.min(np.sum(sos[:, 2::3] == 0, axis=0)))
        padlen = 3 * (2 * len(sos) + 1 - int(shorter))

    def run(u: Value) -> Value:
        return sosfilt(sos, u, -1, steady.reshape(-1, *(1,) * (u.ndim - 1), 2) * u[..., :1])[0]

    return _both_ways(run, x, axis, padtype, padlen)


for _function in (signal.lfilter, signal.sosfilt, signal.filtfilt, signal.sosfiltfilt):
    linear(_function, "x", "zi")
