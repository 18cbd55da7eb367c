"""Named parameters as one vector, which is unconstrained if they have bounds."""

import operator
from collections.abc import Hashable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.wrappers import adapter_of
from reversediff.primitives.core import FLOAT, Array, Value, spec_of
from reversediff.recording.structures import trees
from reversediff.recording.structures.derived import withhold_derived
from reversediff.recording.structures.leaves import input_leaf

Bounds = Mapping[Hashable, tuple[Any, Any]]
Names = tuple[Hashable, ...]

# A value is found as a distance from one bound, which rounds it as a number of that bound's size.
_FARTHEST = 1e7


class _Group(NamedTuple):
    """The places in a vector whose values are `edge + span * g(v)`, for one function `g`."""

    places: Array
    edge: Array
    span: Array


class Restore:
    """Rebuilds the structure that `flatten` took apart, from a plain vector or a tracked one."""

    # What the structure passes on as it is, and a recording must therefore watch.
    _WRAPPED = ("_objects",)

    def __init__(self, x: Any, bounds: Bounds) -> None:
        leaves, given = trees.flatten(x, input_leaf)
        if not leaves or contains_traced(leaves):
            raise TypeError(f"expected plain numbers or arrays to flatten, got {x!r}")
        self._start, self._bounds = given.filled_with([y.copy() for y in leaves]), dict(bounds)
        self._structure = trees.flatten(self._start, input_leaf)[1]
        self._objects = [setting.value for setting in self._structure.objects()]
        self._specs = list(map(spec_of, leaves))
        self._offsets = list(accumulate((leaf.size for leaf in leaves), initial=0))
        low, high = _ends(list(_parts(self._start, self._structure, ())), self._bounds)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        one, both = np.flatnonzero(has_low ^ has_high), np.flatnonzero(has_low & has_high)
        self._half_open = _Group(one, np.where(has_low, low, high)[one], 2.0 * has_low[one] - 1)
        self._closed = _Group(both, low[both], _width(low[both], high[both]))

    def __call__(self, vector: Any) -> Any:
        """The structure, with each leaf inside its bounds."""
        vector = self._checked(vector)
        values = vector.copy()
        if (group := self._half_open).places.size:
            values[group.places] = group.edge + group.span * np.exp(vector[group.places])
        if (group := self._closed).places.size:
            shares = np.exp(-np.logaddexp(0, -vector[group.places]))
            values[group.places] = group.edge + group.span * shares
        leaves = [
            (values[k : k + spec.size].reshape(spec.shape) if spec.shape else values[k])
            for k, spec in zip(self._offsets, self._specs, strict=False)
        ]
        typed = [y.astype(spec.dtype) for y, spec in zip(leaves, self._specs, strict=True)]
        withhold_derived(x := self._structure.filled_with(typed), every_float_moves=True)
        return x

    def log_jacobian(self, vector: Any) -> Any:
        """What a sampler of the vector adds to a log-density of the structure."""
        vector, total = self._checked(vector), FLOAT.type(np.sum(np.log(self._closed.span)))
        if self._half_open.places.size:
            total = total + np.sum(vector[self._half_open.places])
        if self._closed.places.size:
            logits = vector[self._closed.places]
            total = total - np.sum(np.logaddexp(0, logits) + np.logaddexp(0, -logits))
        return total

    def _checked(self, vector: Any) -> Value:
        if (array := as_array(vector)).shape != (size := self._offsets[-1],):
            raise ValueError(f"expected a vector of shape ({size},), got shape {array.shape}")
        return array.astype(FLOAT, copy=False)

    def _vector(self) -> Array:
        leaves = trees.flatten(self._start, input_leaf)[0]
        vector: Array = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=FLOAT)
        places, edge, span = self._half_open
        vector[places] = np.log((vector[places] - edge) / span)
        places, edge, span = self._closed
        above = vector[places] - edge
        vector[places] = np.log(above) - np.log(np.maximum(span - above, np.spacing(span) / 2))
        return vector

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only public names."""
        return operator.getitem, (_Flattening(self._start, self._bounds), 1)


class _Flattening(NamedTuple):
    x: Any
    bounds: Bounds

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return flatten, tuple(self)


def flatten(x: Any, bounds: Bounds | None = None) -> tuple[Array, Restore]:
    """The differentiable leaves of `x` as one vector, and the function that rebuilds `x` from it.

    `restore(vector)` works on a tracked vector too, so it can open an objective.

    Args:
        x: Any input: an array, a Series, or a dict, tuple or dataclass of them.
        bounds: Maps names in `x` to `(low, high)`, with None for an open end. A tuple of names
            reaches into a nest. The vector is then unconstrained, `restore` keeps each leaf inside
            its bounds, and `restore.log_jacobian(vector)` is the term that a sampler adds.

    Raises:
        ValueError: If a start is not strictly inside its bounds, or a name is not in `x`.
    """
    restore = Restore(x, bounds or {})
    return restore._vector(), restore


class _Part(NamedTuple):
    """A leaf. If it has labels, they name the places along its last axis."""

    names: Names
    values: Array
    labels: list[Hashable]


def _parts(value: Any, structure: trees.Structure, names: Names) -> Iterator[_Part]:
    if type(structure) is trees.Leaf:
        adapter = adapter_of(value)
        yield _Part(names, np.asarray(value), adapter.labels(value) if adapter else [])
    elif type(structure) is trees.Container:
        items = structure.parts.items
        keys = structure.parts.names or range(len(items))
        for key, item, child in zip(keys, items, structure.children, strict=False):
            yield from _parts(item, child, (*names, key))


def _ends(parts: list[_Part], bounds: Bounds) -> Array:
    """Two rows, the lower bounds and the upper. Those for a longer name override the others."""
    ends = [np.multiply.outer([-np.inf, np.inf], np.ones(part.values.shape)) for part in parts]
    for name in sorted(bounds, key=lambda name: len(name) if type(name) is tuple else 1):
        chosen = [(k, key) for k, part in enumerate(parts) for key in _keys_named(name, part)]
        if not chosen:
            raise ValueError(f"there are bounds for {name!r}, which names no float in x")
        for k, key in chosen:
            start = parts[k].values[key]
            low, high = _pair(name, bounds[name], start.shape)
            if not np.all((low < start) & (start < high)):
                raise ValueError(
                    f"{name!r} starts at {start}, which is not strictly inside its bounds, "
                    f"{bounds[name]}"
                )
            edge = np.where(np.isfinite(low), low, high)
            if np.any(np.isfinite(edge) & (abs(edge) > _FARTHEST * np.maximum(abs(start), 1))):
                raise ValueError(
                    f"a bound of {name!r} is so far from its start that its digits would be lost; "
                    "give None for an open end"
                )
            ends[k][0, *key], ends[k][1, *key] = low, high
    return np.concatenate([x.reshape(2, -1) for x in ends], axis=1)


def _keys_named(name: Hashable, part: _Part) -> list[tuple[Any, ...]]:
    """The subscripts of whatever `name` means in a leaf."""

    def is_in(names: Names) -> bool:
        return name in names or (type(name) is tuple and names[: len(name)] == name)

    if is_in(part.names):
        return [(...,)]
    return [(..., k) for k, label in enumerate(part.labels) if is_in((*part.names, label))]


def _pair(name: Hashable, pair: Any, shape: tuple[int, ...]) -> list[Array]:
    try:
        ends = zip(pair, (-np.inf, np.inf), strict=True)
        return [
            np.broadcast_to(far if x is None else np.asarray(x, FLOAT), shape) for x, far in ends
        ]
    except (TypeError, ValueError):
        raise ValueError(
            f"expected the bounds of {name!r} to be (low, high), each None, a number or an array "
            f"of shape {shape}, got {pair!r}"
        ) from None


def _width(low: Array, high: Array) -> Array:
    """Rounded so that no share of it leads past the upper bound."""
    width: Array = high - low
    return np.where(low + width > high, np.nextafter(width, 0), width)
