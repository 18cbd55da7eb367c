"""Compiled helpers that are given tracked values, and give back only indices.

Integers have no derivative to lose. So such a helper gets the plain numbers, replays are held to
those, and any float in its answer is withheld.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.errors import HOW_TO_GIVE_A_RULE, raise_if_from_signal
from reversediff.operands.coercion import as_array
from reversediff.operands.wrappers import Wrapper
from reversediff.recording.interception.hooks import Unhooked
from reversediff.recording.structures.derived import Withheld
from reversediff.recording.structures.reach import reachable
from reversediff.tracked.base import Tracked, held_value
from reversediff.tracked.plain import DECLINED, is_untracked, mapped, traced_in

# Their objects are only ever asked questions. Another's method might keep what it is given.
_GEOMETRY = "scipy.spatial._"


def is_geometry(kind: Any) -> bool:
    return isinstance(kind, type) and kind.__module__.startswith(_GEOMETRY)


def call_for_indices(name: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The answer, or DECLINED unless it has an array of integers or is an index of space."""
    arguments = tuple(args), kwargs
    if any(isinstance(x, Wrapper) for x in traced_in(arguments)) or not _is_question(
        function, args
    ):
        return DECLINED
    plain = mapped(_plain, arguments)
    arrays = [(x, x.tobytes()) for x in reachable(plain, np.ndarray)]
    if next(reachable(plain, Tracked), None) is not None:
        return DECLINED
    try:
        result = function(*plain[0], **plain[1])
    except Exception as error:
        raise_if_from_signal(error)
        return DECLINED
    is_asked = is_geometry(type(result)) or (args and is_geometry(type(args[0])))
    has_indices = any(x.dtype.kind in "iub" and x.ndim for x in reachable(result, np.ndarray))
    is_plain = type(result) in (np.ndarray, list, tuple)
    if any(x.tobytes() != before for x, before in arrays):
        return DECLINED
    return _without_floats(name, result) if is_asked or (has_indices and is_plain) else DECLINED


def _is_question(function: Any, args: Sequence[Any]) -> bool:
    if isinstance(function, type):
        return is_geometry(function)
    owner = getattr(function, "__self__", None)
    is_method = "." in getattr(function, "__qualname__", "") or owner is not None
    is_of_a_module = type(owner).__name__ == "module"
    return not is_method or is_of_a_module or is_geometry(type(owner or (*args, None)[0]))


def _plain(value: Any) -> Any:
    return value._plain_view() if is_untracked(value) else held_value(as_array(value))


def _without_floats(name: str, value: Any) -> Any:
    kind = type(value)
    if kind in (list, tuple, set):
        return kind(map(partial(_without_floats, name), value))
    if kind is np.ndarray and value.dtype.hasobject:
        items = (_without_floats(name, item) for item in value.flat)
        return np.fromiter(items, object, value.size).reshape(value.shape)
    if is_geometry(kind):
        return _Index(name, value)
    if (
        value is None
        or kind in (int, bool)
        or getattr(value, "dtype", np.dtype(float)).kind in "iub"
    ):
        return value
    reason = f"This uses a float that came from {name}, which has no derivative rule."
    return Withheld(kind, f"a result of {name}", reason, HOW_TO_GIVE_A_RULE)


class _Method(Unhooked):
    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        self._name, self._method = name, method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def plain(value: Any) -> Any:
            return value._index if type(value) is _Index else mapped(_plain, value)

        result = self._method(*map(plain, args), **{k: plain(x) for k, x in kwargs.items()})
        return _without_floats(self._name, result)


class _Index:
    """Stands for a tree or a triangulation that was built from tracked points."""

    def __init__(self, name: str, index: Any) -> None:
        self._name, self._index = name, index

    __class__ = property(lambda self: type(self._index))

    def __getattr__(self, name: str) -> Any:
        value, whole = getattr(self._index, name), f"{self._name}.{name}"
        return _Method(whole, value) if callable(value) else _without_floats(whole, value)
