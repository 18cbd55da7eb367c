"""The functions that make a rotation from tracked values, or bring SciPy's own to meet them."""

from functools import cache
from types import MethodType
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from reversediff.functions.arguments import as_doubles
from reversediff.functions.numpy.ufuncs import root_of_squares
from reversediff.functions.scipy.rotations import quaternions
from reversediff.functions.scipy.rotations.rotation import TrackedRotation, quaternions_of
from reversediff.functions.scipy.special import moving_with
from reversediff.primitives.composite import held
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.equations import nearest_orthogonal
from reversediff.primitives.registry import implements, unsupported


def _constructor(ours: Rule) -> Rule:
    """Stand in for the method of that name, which before SciPy 1.17 is a class method."""
    theirs = getattr(Rotation, ours.__name__)
    if isinstance(theirs, MethodType):
        implements(theirs.__func__)(lambda cls, *args, **kwargs: ours(*args, **kwargs))
    else:
        implements(theirs)(ours)
    return ours


def _ending_in(name: str, values: Any, *shape: int) -> Value:
    if (values := as_doubles(values)).shape[-len(shape) :] != shape:
        raise ValueError(f"Expected `{name}` to end in the shape {shape}, got {values.shape}.")
    return values


@implements(Rotation)
def construct(
    quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> TrackedRotation:
    q = _ending_in("quat", quat, 4)
    q = np.roll(q, -1, axis=-1) if scalar_first else q
    if not normalize:
        if np.any(abs(quaternions.squared_length(held(q)) - 1) > 1e-12):
            raise unsupported("Rotation", "normalize=False, with quaternions that need it")
        return TrackedRotation(q.copy())
    if np.any(quaternions.squared_length(held(q)) == 0):
        raise ValueError("Found zero norm quaternions in `quat`.")
    return TrackedRotation(quaternions.normalised(q))


@_constructor
def from_quat(quat: Any, *, scalar_first: bool = False) -> TrackedRotation:
    return construct(quat, scalar_first=scalar_first)


@_constructor
def from_rotvec(rotvec: Any, degrees: bool = False) -> TrackedRotation:
    vector = _ending_in("rot_vec", rotvec, 3)
    return TrackedRotation(quaternions.from_vector(np.radians(vector) if degrees else vector))


@_constructor
def from_mrp(mrp: Any) -> TrackedRotation:
    return TrackedRotation(quaternions.from_rodrigues(_ending_in("mrp", mrp, 3)))


@_constructor
def from_euler(seq: str, angles: Any, degrees: bool = False) -> TrackedRotation:
    angles = as_doubles(angles)
    # SciPy checks the arguments, and says how its release reads their shapes.
    stack = Rotation.from_euler(seq, np.zeros(angles.shape)).as_quat().shape[:-1]
    angles = (np.radians(angles) if degrees else angles).reshape(*stack, len(seq))
    axes = np.eye(3)[[quaternions.AXES.index(axis) for axis in seq.lower()]]
    return TrackedRotation(quaternions.from_turns(axes, angles, is_intrinsic=seq.isupper()))


@cache
def _makes_orthogonal() -> bool:
    """Whether `from_matrix` starts with the nearest rotation, as it does from SciPy 1.15 on."""
    stretched = Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix() * [1, 2, 3]
    return bool(np.allclose(Rotation.from_matrix(stretched).as_rotvec(), [0.1, 0.2, 0.3]))


@_constructor
def from_matrix(matrix: Any, *, assume_valid: bool = False) -> TrackedRotation:
    matrix = _ending_in("matrix", matrix, 3, 3)
    if _makes_orthogonal() and not assume_valid:
        given = held(matrix)
        if np.any(np.linalg.det(given) <= 0):
            raise ValueError("Non-positive determinant in a rotation matrix.")
        is_near = abs(given @ given.mT - np.eye(3)) <= 1e-12 + 1e-5 * np.eye(3)
        # SciPy leaves such a matrix as it is, but not those around it.
        is_kept = np.all(is_near, axis=(-2, -1), keepdims=True)
        nearest = nearest_orthogonal(matrix, is_proper=False)
        matrix = moving_with(where(is_kept, given, held(nearest)), nearest)
    return TrackedRotation(quaternions.from_matrix(matrix))


@_constructor
def concatenate(rotations: Any) -> TrackedRotation:
    if type(rotations) is TrackedRotation:
        return TrackedRotation(rotations.as_quat())
    return TrackedRotation(np.concatenate([np.atleast_2d(quaternions_of(r)) for r in rotations]))


@_constructor
def align_vectors(a: Any, b: Any, weights: Any = None) -> tuple[TrackedRotation, Value]:
    a, b = (np.atleast_2d(_ending_in(name, x, 3)) for name, x in {"a": a, "b": b}.items())
    weights = np.ones(len(a)) if weights is None else as_doubles(weights)
    if a.ndim != 2 or a.shape != b.shape or weights.shape != a.shape[:1]:
        raise ValueError(f"the shapes {a.shape}, {b.shape} and {weights.shape} do not match")
    if np.any(held(weights) < 0):
        raise ValueError("`weights` may not contain negative values")
    if len(a) == 1 or np.any(np.isinf(held(weights))):
        raise unsupported("Rotation.align_vectors", "one pair of vectors, or an infinite weight")
    overlap = (weights[:, None] * a).T @ b
    if np.linalg.matrix_rank(held(overlap)) < 2:
        raise unsupported("Rotation.align_vectors", "vectors along one line leave the turn open")
    matrix = nearest_orthogonal(overlap, is_proper=True)
    misfit = a - b @ matrix.T
    distance = root_of_squares(np.sum(weights[:, None] * misfit * misfit))
    return TrackedRotation(quaternions.from_matrix(matrix)), distance


def _delegating(method: Rule) -> Rule:
    return lambda self, *args, **kwargs: method(
        TrackedRotation(quaternions_of(self)), *args, **kwargs
    )


for _name in ("apply", "mean", "approx_equal", "__mul__", "__pow__", "__getitem__"):
    implements(getattr(Rotation, _name))(_delegating(getattr(TrackedRotation, _name)))


@implements(Slerp.__init__)
def prepare_slerp(self: Any, times: Any, rotations: Any) -> None:
    rotations, times = TrackedRotation(quaternions_of(rotations)), as_doubles(times)
    if times.ndim != 1 or times.shape != rotations.shape or len(times) < 2:
        raise ValueError("expected a sequence of at least 2 rotations, and a time for each")
    self.times, self.timedelta = times, np.diff(times)
    if np.any(held(self.timedelta) <= 0):
        raise ValueError("Times must be in strictly increasing order.")
    self.rotations = rotations[:-1]
    self.rotvecs = (self.rotations.inv() * rotations[1:]).as_rotvec()


@implements(Slerp.__call__)
def slerp(self: Any, times: Any) -> TrackedRotation:
    times, knots = as_doubles(times), as_doubles(self.times)
    if times.ndim > 1:
        raise ValueError("`times` must be at most 1-dimensional.")
    if not np.all((held(times) >= held(knots[0])) & (held(times) <= held(knots[-1]))):
        raise ValueError("Interpolation times must be within the range of the rotations' times.")
    piece = np.maximum(np.searchsorted(held(knots), held(times)) - 1, 0)
    start, length, first, turn = (
        np.take(x, piece, axis=0)
        for x in (knots, self.timedelta, quaternions_of(self.rotations), self.rotvecs)
    )
    step = from_rotvec(turn * np.expand_dims((times - start) / length, -1))
    result: TrackedRotation = TrackedRotation(first) * step
    return result
