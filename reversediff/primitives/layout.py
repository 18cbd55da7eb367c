"""Views as arithmetic on an offset, a shape and strides, all counted in elements."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from reversediff.primitives.core import Array, Shape


@lru_cache(maxsize=1024)
def c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def narrowed(positions: Array) -> Array:
    """The positions, with a length of one along each axis where they do not vary."""
    for axis in range(positions.ndim):
        if (positions == (first := positions.take([0], axis))).all():
            positions = first
    return positions


class Layout(NamedTuple):
    """Where the elements of a view lie in the C-ordered flattening of its base."""

    offset: int
    shape: Shape
    strides: Shape

    @staticmethod
    def contiguous(shape: Shape, offset: int = 0) -> "Layout":
        return Layout(offset, shape, c_strides(shape))

    @staticmethod
    def fitting(positions: Array) -> "Layout | None":
        """The layout whose positions are these, if they are evenly spaced along every axis."""
        if not positions.size:
            return Layout.contiguous(positions.shape)
        origin = (0,) * positions.ndim
        offset = int(positions[origin])
        strides = tuple(
            int(positions[(*origin[:axis], 1, *origin[axis + 1 :])]) - offset if length > 1 else 0
            for axis, length in enumerate(positions.shape)
        )
        layout = Layout(offset, positions.shape, strides)
        return layout if np.array_equal(layout.positions(), positions) else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        expected = c_strides(self.shape)
        return self.strides == expected or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected, strict=True)
        )

    @property
    def repeats(self) -> bool:
        """Whether two elements of the view may be one element of the base."""
        reach = 0
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride <= reach:
                return True
            reach += stride * max(length - 1, 0)
        return False

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest position."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return (
            self.offset + sum(reach for reach in reaches if reach < 0),
            self.offset + sum(reach for reach in reaches if reach > 0),
        )

    def covers(self, size: int) -> bool:
        """Whether this is a whole base of `size` elements, in order."""
        return self.offset == 0 and self.size == size and self.is_contiguous

    def positions(self) -> Array:
        positions = np.array(self.offset, np.int64)
        for length, stride in zip(self.shape, self.strides, strict=True):
            positions = positions[..., None] + stride * np.arange(length)
        return positions

    def order_in(self, shape: Shape) -> list[int] | None:
        """The axes that make this of a contiguous array of `shape`, if it is just a transpose."""
        own = list(zip(shape, c_strides(shape), strict=True))
        seen = list(zip(self.shape, self.strides, strict=True))
        if self.offset or 1 in shape or sorted(seen) != sorted(own):
            return None
        return list(map(own.index, seen))

    def transposed(self, axes: Sequence[int]) -> "Layout":
        shape = tuple(self.shape[axis] for axis in axes)
        return Layout(self.offset, shape, tuple(self.strides[axis] for axis in axes))

    def broadcast(self, shape: Shape) -> "Layout":
        added = len(shape) - len(self.shape)
        axes = list(zip(self.shape, self.strides, shape[max(added, 0) :], strict=False))
        if added < 0 or any(old not in (1, new) for old, _, new in axes):
            raise ValueError(f"could not broadcast from shape {self.shape} into shape {shape}")
        kept = tuple(stride if old == new else 0 for old, stride, new in axes)
        return Layout(self.offset, shape, (0,) * added + kept)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The same elements under a new shape, or None where NumPy would have to copy."""
        if self.is_contiguous or not self.size:
            return Layout.contiguous(shape, self.offset)
        # Only the strides of this stand-in are read, never its memory.
        ghost = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        try:
            return Layout(self.offset, shape, np.reshape(ghost, shape, copy=False).strides)
        except ValueError:
            return None

    def sliced(self, key: Sequence[Any]) -> "Layout":
        """Apply ints, slices and None to the leading axes."""
        offset, axis = self.offset, 0
        shape: list[int] = []
        strides: list[int] = []
        for item in key:
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            length, stride = self.shape[axis], self.strides[axis]
            if type(item) is slice:
                start, stop, step = item.indices(length)
                shape.append(len(range(start, stop, step)))
                strides.append(stride * step)
                offset += stride * start if shape[-1] else 0
            elif -length <= item < length:
                offset += stride * (item % length)
            else:
                raise IndexError(
                    f"index {item} is out of bounds for axis {axis} with size {length}"
                )
            axis += 1
        return Layout(offset, (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]))

    def through(self, inner: "Layout") -> "Layout | None":
        """This view of the view `inner`, as one view of `inner`'s base, if there is one."""
        if inner.is_contiguous:
            return self._replace(offset=self.offset + inner.offset)
        if not self.size:
            return Layout.contiguous(self.shape)
        start = np.array(np.unravel_index(self.offset, inner.shape))
        low, high, strides = start.copy(), start.copy(), []
        for length, stride in zip(self.shape, self.strides, strict=True):
            second = self.offset + (stride if length > 1 else 0)
            step = np.array(np.unravel_index(second, inner.shape)) - start
            low += np.minimum(step, 0) * (length - 1)
            high += np.maximum(step, 0) * (length - 1)
            strides.append(int(step @ inner.strides))
        if (low < 0).any() or (high >= inner.shape).any():
            return None
        return Layout(inner.offset + int(start @ inner.strides), self.shape, tuple(strides))
