"""What counts as a container in a nested input or result, and how one is opened and made."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from keyword import iskeyword
from typing import Any, NamedTuple

from reversediff.operands.wrappers import adapter_of
from reversediff.recording.structures.generated import FunctionText
from reversediff.recording.structures.reach import attributes_of


class Opened(NamedTuple):
    """A container, taken apart.

    Attributes:
        names: Those of the items, if they have any.
        extras: The names of other attributes. Their values follow the items.
        rebuild: Makes a like container from new items and extras.
    """

    names: Any
    items: Sequence[Any]
    rebuild: Callable[[list[Any]], Any]
    extras: tuple[str, ...] = ()

    @property
    def key(self) -> Hashable:
        return self.names, self.extras, len(self.items)


def is_dataclass_instance(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def kinds_of_keys(value: Any) -> tuple[type, ...]:
    """What tells apart a dict's keys that are equal, as 1 and True are. Strings need nothing."""
    is_needed = isinstance(value, dict) and not all(isinstance(key, str) for key in value)
    return tuple(map(type, value)) if is_needed else ()


def opened(value: Any) -> Opened | None:
    kind = type(value)
    if kind is list or kind is tuple:
        return Opened(None, value, kind)
    if kind is dict:
        return Opened(keys := tuple(value), list(value.values()), partial(_as_dict, keys))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return Opened(kind._fields, value, kind._make)  # type: ignore[attr-defined]
    if (adapter := adapter_of(value)) is not None:
        return None if (found := adapter.open(value)) is None else Opened(*found)
    if issubclass(kind, dict):
        names, items = tuple(value), list(value.values())
        # A dict may be its own `__dict__`, so that its keys can be read as attributes.
        extras = {} if getattr(value, "__dict__", None) is value else _extras(value, names)
        if isinstance(value, defaultdict):
            extras["default_factory"] = value.default_factory
        rebuild = partial(_like_dict, value, names, tuple(extras))
    elif is_dataclass_instance(value):
        names = tuple([field.name for field in dataclasses.fields(value)])
        items, extras = [getattr(value, name) for name in names], _extras(value, names)
        rebuild = partial(_as_dataclass, kind, (*names, *extras)[::-1])
    else:
        return None
    return Opened(names, [*items, *extras.values()], rebuild, tuple(extras))


def _extras(value: Any, names: tuple[Any, ...]) -> dict[str, Any]:
    kind = type(value)
    return {
        name: attribute
        for name, attribute in attributes_of(value).items()
        # What is cached was computed from the old items.
        if name not in names and type(getattr(kind, name, None)) is not cached_property
    }


def _as_dict(keys: tuple[Any, ...], items: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, items, strict=True))


def _like_dict(model: Any, keys: tuple[Any, ...], extras: tuple[str, ...], items: list[Any]) -> Any:
    result = copy.copy(model)
    if (fields := getattr(model, "__dict__", None)) is model:
        result.__dict__ = result
    elif fields:
        vars(result).clear()
    for name, item in zip(extras, items[len(keys) :], strict=True):
        object.__setattr__(result, name, item)
    for key, item in zip(keys, items, strict=False):
        result[key] = item
        if fields and fields is not model and key in fields:
            vars(result)[key] = item
    return result


def _as_dataclass(kind: type, backwards: tuple[str, ...], items: list[Any]) -> Any:
    """This passes over `__post_init__`, whose checks a gradient need not meet.

    Extras go in first, since a field may be a property that sets one.
    """
    result: Any = object.__new__(kind)
    for name in backwards:
        object.__setattr__(result, name, items.pop())
    return result


class Opening(NamedTuple):
    """How to open containers like one that was seen. It holds none of that one's items.

    Attributes:
        attributes: How many were in the `__dict__` of a dataclass.
    """

    kind: type
    kinds_of_keys: tuple[type, ...]
    names: Any
    extras: tuple[str, ...]
    length: int
    attributes: int

    @classmethod
    def of(cls, example: Any, parts: Opened) -> "Opening":
        attributes = len(getattr(example, "__dict__", ()))
        layout = parts.names, parts.extras, len(parts.items), attributes
        return cls(type(example), kinds_of_keys(example), *layout)

    def spell(self, text: FunctionText, name: str) -> list[str]:
        """Write out `opened`, and give the names of the items."""
        kind, kinds, names, extras, length, attributes = self
        text.require(f"type({name}) is {text.constant(kind)}")
        if kinds:
            text.require(f"(*map(type, {name}),) == {text.constant(kinds)}")
        if issubclass(kind, list | tuple):
            return text.unpack(name, length)
        if kind is dict:
            text.require(f"(*{name},) == {text.constant(names)}")
            return text.unpack(f"{name}.values()", length)
        if hasattr(kind, "__dataclass_fields__") and not issubclass(kind, dict):
            fields = (*names, *extras)
            if all(field.isidentifier() and not iskeyword(field) for field in fields):
                if kind.__dictoffset__:
                    text.require(f"len({name}.__dict__) == {attributes}")
                return [text.let(f"{name}.{field}") for field in fields]
        found = text.let(f"{text.constant(opened)}({name})")
        text.require(f"{found}.key == {text.constant((names, extras, length))}")
        return text.unpack(f"{found}.items", length)
