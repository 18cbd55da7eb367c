"""Matching `out` and `v` to `x` by name, since equal dicts may list their keys in any order."""

import dataclasses
from itertools import chain, repeat
from typing import Any

import numpy as np


def aligned(value: Any, x: Any) -> Any:
    """The arrays in `value`, nested so that they come in the order of their partners in `x`."""
    if type(x) is np.ndarray or not _is_container(x):
        return value

    def walk(item: Any, partner: Any) -> Any:
        if not _is_container(item):
            return item
        # Below each array of `x`, a Hessian has the form of `x` again.
        partner = partner if _is_container(partner) else x
        given, wanted = _fields(item), _fields(partner)
        if given is None or wanted is None:
            parts = list(map(walk, _items(item), chain(_items(partner), repeat(None))))
            if given is not None:
                return dict(zip(given, parts, strict=True))
            return tuple(parts) if isinstance(item, tuple) else parts
        if unknown := [name for name in given if name not in wanted]:
            raise ValueError(f"expected the fields of x, {list(wanted)}, got {unknown[0]!r}")
        return {name: walk(given[name], wanted[name]) for name in wanted if name in given}

    return walk(value, x)


def _fields(value: Any) -> dict[Any, Any] | None:
    """A container's items by name, if they have names."""
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _items(container: Any) -> Any:
    return container if (fields := _fields(container)) is None else fields.values()


def _is_container(value: Any) -> bool:
    if isinstance(value, list):
        # A list of numbers is one array.
        return not all(isinstance(item, int | float) for item in value)
    return isinstance(value, tuple) or _fields(value) is not None
