"""Taking a solver's arguments or its result apart, into leaves and a form that can be compared."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

_ATOMS = type(None), bool, int, float, str


class _Leaf(NamedTuple):
    kind: Hashable


class _Branch(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...] | None
    items: tuple[Hashable, ...]


class _Fixed:
    """An atom, which is known by its value, or another object, which is known by its identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = (type(value), value) if isinstance(value, _ATOMS) else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fixed) and other._key == self._key


def split(nest: Any, kind_of: Callable[[Any], Hashable], leaves: list[Any]) -> Hashable:
    """The form of a nest. Its leaves are whatever has a kind, and are appended to `leaves`."""
    if (kind := kind_of(nest)) is not None:
        leaves.append(nest)
        return _Leaf(kind)
    if isinstance(nest, dict) or type(nest) in (list, tuple):
        keys, items = (tuple(nest), nest.values()) if isinstance(nest, dict) else (None, nest)
        return _Branch(type(nest), keys, tuple([split(x, kind_of, leaves) for x in items]))
    return _Fixed(nest)


def joined(form: Any, leaf: Callable[[Any], Any]) -> Any:
    """A nest of this form. `leaf` is given the kind of each leaf in turn, and makes it."""
    if type(form) is _Leaf:
        return leaf(form.kind)
    if type(form) is _Fixed:
        return form.value
    items = [joined(item, leaf) for item in form.items]
    if form.keys is None:
        return form.kind(items)
    # SciPy's results are dicts, with constructors of their own.
    nest = dict.__new__(form.kind)
    dict.update(nest, zip(form.keys, items, strict=True))
    return nest


def mapped(nest: Any, is_leaf: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    leaves: list[Any] = []
    form = split(nest, lambda x: is_leaf(x) or None, leaves)
    supply: Iterator[Any] = iter(leaves)
    return joined(form, lambda kind: change(next(supply)))
