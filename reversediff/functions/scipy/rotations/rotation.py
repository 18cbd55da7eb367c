"""What stands for a `Rotation` whose numbers are tracked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from reversediff.functions.arguments import as_doubles
from reversediff.functions.numpy import linalg
from reversediff.functions.numpy.ufuncs import root_of_squares
from reversediff.functions.scipy.rotations import quaternions
from reversediff.operands.coercion import contains_traced
from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.composite import held
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import missing_rule, unsupported
from reversediff.tracked.base import carries_derivative, peek, seen_class
from reversediff.tracked.plain import as_guarded


def quaternions_of(rotation: Any) -> Value:
    """Those of one of ours, or of SciPy's own."""
    if type(rotation) is TrackedRotation:
        return rotation._quaternions
    if not issubclass(type(rotation), Rotation):
        raise TypeError(f"expected a Rotation, got a {type(rotation).__name__}")
    # A rotation that is data of a tape may hold a tracked copy of its numbers.
    if contains_traced(inside := getattr(rotation, "_quat", None)):
        return as_doubles(inside)[0] if rotation._single else as_doubles(inside)
    return Rotation.as_quat(rotation)  # A subclass may have another convention.


class TrackedRotation(Wrapper):
    """Its methods are those of SciPy's class, and work on whole stacks of rotations."""

    __array_ufunc__ = None
    __class__ = property(seen_class)

    def __init__(self, quaternions: Value) -> None:
        self._quaternions = quaternions

    def _arrays(self) -> list[Value]:
        return [self._quaternions]

    def _plain_type(self) -> type:
        return Rotation  # type: ignore[no-any-return]

    def _example(self) -> Any:
        return Rotation(np.array(peek(self._quaternions)), normalize=False)

    def _as_plain(self) -> Any:
        q = self._quaternions
        return Rotation(np.array(as_guarded(q) if contains_traced(q) else q), normalize=False)

    def __getattr__(self, name: str) -> Any:
        """SciPy's other methods serve as long as there is no derivative to lose."""
        if name.startswith("_") or not hasattr(Rotation, name):
            raise AttributeError(name)
        if name.startswith(("from_", "identity", "align", "concat")):
            return getattr(Rotation, name)
        if carries_derivative(self._quaternions):
            raise missing_rule(f"scipy.spatial.transform.Rotation.{name}")
        return getattr(self._as_plain(), name)

    def __repr__(self) -> str:
        return f"Rotation.from_matrix({self.as_matrix()!r})"

    @property
    def single(self) -> bool:
        return not self.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._quaternions.shape[:-1])

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return self.shape[0]

    def __iter__(self) -> Iterator["TrackedRotation"]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, indexer: Any) -> "TrackedRotation":
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return TrackedRotation(self._selected(indexer).copy())

    def _selected(self, indexer: Any) -> Value:
        if contains_traced(indexer):
            return np.take(self._quaternions, _positions(indexer), axis=0)
        return self._quaternions[indexer, ...]

    def __setitem__(self, indexer: Any, value: Any) -> None:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        new, old = quaternions_of(value), self._quaternions
        # Adding makes the copy tracked if either is.
        changed = old + np.sum(np.where(np.isfinite(held(new)), 0 * held(new), 0))
        changed[indexer] = new
        self._quaternions = changed

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Value:
        q = quaternions.canonical(self._quaternions) if canonical else self._quaternions
        return np.roll(q, 1, axis=-1) if scalar_first else q.copy()

    def as_matrix(self) -> Value:
        return quaternions.as_matrix(self._quaternions)

    def as_rotvec(self, degrees: bool = False) -> Value:
        vector = quaternions.as_vector(self._quaternions)
        return np.degrees(vector) if degrees else vector

    def as_mrp(self) -> Value:
        return quaternions.as_rodrigues(self._quaternions)

    def as_euler(
        self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False
    ) -> Value:
        Rotation.from_rotvec([0.1, 0.2, 0.3]).as_euler(seq)  # This checks the sequence.
        with np.errstate(all="ignore"):
            angles, is_locked = quaternions.as_euler(self._quaternions, seq)
        if not np.any(is_locked):
            return np.degrees(angles) if degrees else angles
        if carries_derivative(self._quaternions):
            raise unsupported("Rotation.as_euler", "the angles have no slopes at a gimbal lock")
        options = {"suppress_warnings": True} if suppress_warnings else {}
        return self._as_plain().as_euler(seq, degrees, **options)

    def apply(self, vectors: Any, inverse: bool = False) -> Value:
        vectors, matrix = as_doubles(vectors), self.as_matrix()
        if vectors.shape[-1:] != (3,):
            raise ValueError(f"Expected input of shape (..., 3), got {vectors.shape}.")
        if self.single:
            return vectors @ (matrix if inverse else matrix.T)
        return np.sum((matrix.mT if inverse else matrix) * vectors[..., None, :], axis=-1)

    def inv(self) -> "TrackedRotation":
        return TrackedRotation(quaternions.conjugate(self._quaternions))

    def magnitude(self) -> Value:
        vector = self.as_rotvec()
        return root_of_squares(np.sum(vector * vector, axis=-1))

    def approx_equal(self, other: Any, atol: Any = None, degrees: bool = False) -> Value:
        atol = 1e-8 if atol is None else np.radians(atol) if degrees else atol
        return _composed(other, self.inv()).magnitude() < atol

    def mean(self, weights: Any = None, axis: Any = None) -> "TrackedRotation":
        if axis is not None:
            raise unsupported("Rotation.mean", f"axis={axis!r}")
        rows = weighted = self._quaternions.reshape(-1, 4)
        if not len(rows):
            raise ValueError("Mean of an empty rotation set is undefined.")
        if weights is not None:
            weights = np.broadcast_to(as_doubles(weights), self.shape or 1)
            if np.any(held(weights) < 0):
                raise ValueError("`weights` must be non-negative.")
            weighted = weights.reshape(-1, 1) * rows
        return TrackedRotation(linalg.eigh(weighted.T @ rows)[1][:, -1])

    def __mul__(self, other: Any) -> Any:
        return _composed(self, other) if _is_rotation(other) else NotImplemented

    def __rmul__(self, other: Any) -> Any:
        return _composed(other, self) if _is_rotation(other) else NotImplemented

    def __pow__(self, n: Any) -> "TrackedRotation":
        n, q = as_doubles(n).reshape(()), self._quaternions
        power = quaternions.from_vector(n * quaternions.as_vector(q))
        # SciPy keeps the sign of the quaternion at the powers 1 and -1.
        is_flipped = (abs(held(n)) == 1) & (np.sum(held(quaternions.canonical(q) * q), -1) < 0)
        return TrackedRotation(power * np.expand_dims(where(is_flipped, -1.0, 1.0), -1))


def _positions(indexer: Any) -> Value:
    return np.nonzero(indexer)[0] if indexer.dtype == bool else indexer


def _is_rotation(value: Any) -> bool:
    return issubclass(type(value), TrackedRotation | Rotation)


def _composed(first: Any, second: Any) -> TrackedRotation:
    product = quaternions.product(quaternions_of(first), quaternions_of(second))
    return TrackedRotation(quaternions.normalised(product))
