"""Conversions to and from quaternions, which lie along the last axis with the scalar last.

Near no turn at all, each is a series in the square of the angle, so it is smooth there.
"""

import math

import numpy as np

from reversediff.primitives.composite import held, polynomial
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where

# In powers of the square of `a`: cos(a / 2), sin(a / 2) / a and arctan(a) / a.
_COSINE = [(-0.25) ** k / math.factorial(2 * k) for k in range(7)]
_SINE = [(-0.25) ** k / math.factorial(2 * k + 1) / 2 for k in range(7)]
_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(10)]

# The quaternion's axes are its parts from 0 to 2.
AXES = "xyz"


def _parts(q: Value) -> list[Value]:
    return [q[..., k] for k in range(q.shape[-1])]


def squared_length(v: Value) -> Value:
    return np.sum(v * v, axis=-1, keepdims=True)


def normalised(q: Value) -> Value:
    return q / np.sqrt(squared_length(q))


def conjugate(q: Value) -> Value:
    return q * np.array([-1.0, -1, -1, 1])


def product(p: Value, q: Value) -> Value:
    (a, b, c, s), (x, y, z, w) = _parts(p), _parts(q)
    parts = (
        s * x + w * a + (b * z - c * y),
        s * y + w * b + (c * x - a * z),
        s * z + w * c + (a * y - b * x),
        s * w - a * x - b * y - c * z,
    )
    return np.stack(parts, axis=-1)


def canonical(q: Value) -> Value:
    """`q` or `-q`: whichever leads with a positive part, counting from the scalar."""
    x, y, z, w = _parts(held(q))
    leading = where(w != 0, w, where(x != 0, x, where(y != 0, y, z)))
    return q * np.expand_dims(where(leading < 0, -1.0, 1.0), -1)


def from_vector(v: Value) -> Value:
    square = squared_length(v)
    is_small = held(square) < 0.1
    angle = np.sqrt(where(is_small, 1, square))
    sine = where(is_small, polynomial(square, _SINE), np.sin(angle / 2) / angle)
    cosine = where(is_small, polynomial(square, _COSINE), np.cos(angle / 2))
    return np.concatenate([sine * v, cosine], axis=-1)


def as_vector(q: Value) -> Value:
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    square = squared_length(v)
    is_small = held(square) < 0.01 * held(w * w)
    sine, cosine = np.sqrt(where(is_small, 1, square)), where(is_small, w, 1)
    series = polynomial(square / (cosine * cosine), _ARCTANGENT) / cosine
    return 2 * where(is_small, series, np.arctan2(sine, w) / sine) * v


def from_rodrigues(p: Value) -> Value:
    square = squared_length(p)
    return np.concatenate([2 * p, 1 - square], axis=-1) / (1 + square)


def as_rodrigues(q: Value) -> Value:
    q = q * where(held(q[..., 3:]) < 0, -1.0, 1.0)
    return q[..., :3] / (1 + q[..., 3:])


def from_matrix(m: Value) -> Value:
    """Shepperd's method: of the four rows of `4 * outer(q, q)`, the longest is normalised."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (_parts(m[..., k, :]) for k in range(3))
    trace = xx + yy + zz
    rows = (
        (1 - trace + 2 * xx, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - trace + 2 * yy, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - trace + 2 * zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + trace),
    )
    chosen, best = np.stack(rows[0], axis=-1), held(xx)
    for row, size in zip(rows[1:], map(held, (yy, zz, trace)), strict=True):
        chosen = where(np.expand_dims(size > best, -1), np.stack(row, axis=-1), chosen)
        best = where(size > best, size, best)
    return normalised(chosen)


def as_matrix(q: Value) -> Value:
    x, y, z, w = _parts(q)
    xx, yy, zz, ww = x * x, y * y, z * z, w * w
    entries = (
        *(xx - yy - zz + ww, 2 * (x * y - z * w), 2 * (x * z + y * w)),
        *(2 * (x * y + z * w), yy - xx - zz + ww, 2 * (y * z - x * w)),
        *(2 * (x * z - y * w), 2 * (y * z + x * w), zz - xx - yy + ww),
    )
    return np.stack(entries, axis=-1).reshape(*q.shape[:-1], 3, 3)


def from_turns(axes: Value, angles: Value, *, is_intrinsic: bool) -> Value:
    """Turns by each of the `angles` in order, about the unit vectors in the rows of `axes`."""
    halves = np.expand_dims(angles / 2, -1)
    vectors = np.sin(halves) * axes
    scalars = np.broadcast_to(np.cos(halves), (*vectors.shape[:-1], 1))
    turns = np.concatenate([vectors, scalars], axis=-1)
    q = turns[..., 0, :]
    for k in range(1, angles.shape[-1]):
        q = product(q, turns[..., k, :]) if is_intrinsic else product(turns[..., k, :], q)
    return q


def as_euler(q: Value, sequence: str) -> tuple[Value, Value]:
    """The angles, and whether the gimbal is locked, by Bernardes and Viollet (2022)."""
    order = 1 if sequence.islower() else -1
    i, j, k = (AXES.index(axis) for axis in sequence.lower()[::order])
    is_proper, k = i == k, 3 - i - j
    sign = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = q[..., 3], q[..., i], q[..., j], sign * q[..., k]
    if not is_proper:
        a, b, c, d = a - c, b + d, c + a, d - b
    tilt = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    mean, spread = np.arctan2(b, a), np.arctan2(d, c)
    first, last = mean - spread, mean + spread
    three = (first, tilt, last) if is_proper else (first, tilt - math.pi / 2, sign * last)
    angles = np.stack(three[::order], axis=-1)
    size = held(angles)
    angles = angles + where(size < -math.pi, math.tau, where(size > math.pi, -math.tau, 0.0))
    return angles, (held(tilt) <= 1e-7) | (held(tilt) >= math.pi - 1e-7)
