"""Positions in arrays, as affine functions of loop counters."""

import itertools
import math
from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

from reversediff.primitives.core import Shape
from reversediff.primitives.layout import c_strides

serials = itertools.count()


class Axis:
    """A loop counter that runs from 0 up to `extent`."""

    __slots__ = ("axes", "extent", "serial")

    def __init__(self, extent: int) -> None:
        self.extent = extent
        self.serial = next(serials)
        self.axes = frozenset({self})

    @property
    def index(self) -> "Index":
        """Its value. A counter of one step stays out of indices, where it would hide a constant."""
        return Index.of(self) if self.extent > 1 else Index()


def iterations(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def vector_ranges(extent: int, width: int, *, is_innermost: bool) -> list[range]:
    """The loops that cover an axis, each with the number of lanes that it takes at a time.

    LLVM breaks a vector up if it outlives a branch and its width is no power of two. So only an
    innermost axis may finish in one step of an odd width.
    """
    done = extent - extent % width
    found = [range(0, done, width)] if done else []
    while rest := extent - done:
        lanes = rest if is_innermost else 1 << rest.bit_length() - 1
        found.append(range(done, done := done + lanes, lanes))
    return found


class Index(NamedTuple):
    """`offset` plus multiples of atoms. An atom is an Axis, or an integer known at run time."""

    offset: int = 0
    terms: tuple[tuple[Any, int], ...] = ()

    @staticmethod
    def of(atom: Any) -> "Index":
        return Index(0, ((atom, 1),))

    def plus(self, other: "Index") -> "Index":
        if not other.terms or not self.terms:
            return Index(self.offset + other.offset, self.terms or other.terms)
        return dot((self, other), (1, 1))

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset().union(*(atom.axes for atom, _ in self.terms))

    @property
    def is_static(self) -> bool:
        return all(type(atom) is Axis for atom, _ in self.terms)

    def stride(self, axis: Axis) -> int | None:
        """How far the index moves with one step of `axis`, or None if that is not known."""
        if any(atom is not axis and axis in atom.axes for atom, _ in self.terms):
            return None
        return next((step for atom, step in self.terms if atom is axis), 0)

    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if not self.is_static:
            return -math.inf, math.inf
        reaches = [step * (axis.extent - 1) for axis, step in self.terms]
        return (
            self.offset + sum(reach for reach in reaches if reach < 0),
            self.offset + sum(reach for reach in reaches if reach > 0),
        )

    def visits_each_once(self, axes: Set[Axis]) -> bool:
        """Whether every combination of these counters gives a position of its own."""
        if not self.is_static or not axes <= self.axes:
            return False
        reach = 0
        for step, extent in sorted((abs(step), a.extent) for a, step in self.terms if a in axes):
            if step <= reach:
                return False
            reach += step * (extent - 1)
        return True

    def may_meet(self, other: "Index") -> bool:
        """Whether the two could ever be equal, at any values of their counters."""
        if not self.terms and not other.terms:
            return self.offset == other.offset
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        spacing = math.gcd(*(step for _, step in (*self.terms, *other.terms)))
        return (
            low <= other_high and other_low <= high and not (self.offset - other.offset) % spacing
        )


def dot(indices: Iterable[Index], factors: Iterable[int]) -> Index:
    offset = 0
    steps: dict[Any, int] = {}
    for index, factor in zip(indices, factors, strict=True):
        offset += index.offset * factor
        for atom, step in index.terms:
            steps[atom] = steps.get(atom, 0) + step * factor
    if not steps:
        return Index(offset)
    terms = [term for term in steps.items() if term[1]]
    return Index(offset, tuple(sorted(terms, key=lambda term: term[0].serial)))


def flatten(indices: Sequence[Index], shape: Shape) -> Index:
    return dot(indices, c_strides(shape))


def unflatten(index: Index, shape: Shape) -> list[Index] | None:
    """One index per axis of `shape`, or None if they would not be affine."""
    strides = c_strides(shape)

    def digits(position: int) -> list[int]:
        return [position // stride % length for stride, length in zip(strides, shape, strict=True)]

    if not index.terms:
        return [Index(digit) for digit in digits(index.offset)]
    if math.prod(shape) == max(shape, default=0):
        return [index if length > 1 else Index() for length in shape]
    if not index.is_static:
        return None
    start = digits(index.offset)
    moves = [(axis, digits(index.offset + step)) for axis, step in index.terms]
    parts = [
        Index(first, tuple((axis, moved[k] - first) for axis, moved in moves if moved[k] != first))
        for k, first in enumerate(start)
    ]
    ranges = zip((part.bounds() for part in parts), shape, strict=True)
    return parts if all(low >= 0 and high < length for (low, high), length in ranges) else None
