"""Compiled helpers that are given tracked values, and give back only indices.

Integers have no derivative to lose. So such a helper gets the plain numbers, replays are held to
those, and any float in its answer is withheld.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.errors import HOW_TO_GIVE_A_RULE, raise_if_from_signal
from reversediff.operands.coercion import as_array
from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.registry import unsupported
from reversediff.recording.interception.hooks import Unhooked
from reversediff.recording.structures.derived import Withheld
from reversediff.recording.structures.reach import reachable
from reversediff.tape.contents import same_bits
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
    copies = list(map(_plain, traced_in(arguments)))
    supply = iter(copies)
    plain = mapped(lambda _: next(supply), arguments)
    arrays = [(x, x.tobytes()) for x in reachable(plain, np.ndarray)]
    if next(reachable(plain, Tracked), None) is not None:
        return DECLINED
    try:
        result = function(*plain[0], **plain[1])
    except Exception as error:
        raise_if_from_signal(error)
        return DECLINED
    # A method that answers nothing has kept the points, as `__init__` and `add_points` do.
    is_asked = result is not None and args and is_geometry(type(args[0]))
    has_indices = any(x.dtype.kind in "iub" and x.ndim for x in reachable(result, np.ndarray))
    is_plain = type(result) in (np.ndarray, list, tuple)
    if any(x.tobytes() != before for x, before in arrays):
        return DECLINED
    if is_geometry(type(result)):
        return _Index(name, result, zip(traced_in(arguments), copies, strict=True))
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
    def __init__(self, name: str, owner: "_Index", method: Callable[..., Any]) -> None:
        self._name, self._owner, self._method = name, owner, method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def plain(value: Any) -> Any:
            return value._current() if type(value) is _Index else mapped(_plain, value)

        self._owner._current()
        result = self._method(*map(plain, args), **{k: plain(x) for k, x in kwargs.items()})
        return _without_floats(self._name, result)


class _Index:
    """Stands for a tree or a triangulation that was built from tracked points.

    Args:
        given: Each tracked array that it was built from, with the plain copy that it got.
    """

    def __init__(self, name: str, index: Any, given: Iterable[tuple[Any, Any]] = ()) -> None:
        self._name, self._index = name, index
        kept = getattr(index, "data", getattr(index, "points", None))
        self._shared = [pair for pair in given if np.may_share_memory(pair[1], kept)]

    def _current(self) -> Any:
        """The index itself. Built from a plain array, it would have seen each write to that."""
        if not all(same_bits(_plain(points), copy) for points, copy in self._shared):
            raise unsupported(self._name, "its points have been written to since; pass it a copy")
        return self._index

    __class__ = property(lambda self: type(self._index))

    def __getattr__(self, name: str) -> Any:
        value, whole = getattr(self._index, name), f"{self._name}.{name}"
        return _Method(whole, self, value) if callable(value) else _without_floats(whole, value)
