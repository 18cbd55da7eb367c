"""What watched code calls. Each hook tells the watcher of every recording in progress."""

import dis
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from reversediff.recording.assumptions.calls import DATA, note_call
from reversediff.recording.assumptions.named import INERT
from reversediff.recording.assumptions.reads import Depth
from reversediff.recording.assumptions.slots import Use
from reversediff.recording.assumptions.watcher import Watcher
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.interception.operators import AttributeDetour, Detour, class_attribute
from reversediff.recording.leftovers import note_stored
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import current_tape

_OURS = INERT | {TrackedArray}
_current = current_tape.get


def watchers() -> tuple[Watcher, ...]:
    tape = _current()
    return () if tape is None else tape.watchers


def variable(value: Any, name: str, use: Use) -> Any:
    variables = sys._getframe(1).f_globals
    for watcher in watchers():
        if (tracked := watcher.variable(variables, name, use)) is not None:
            return tracked
    return value


def named(value: Any, name: str, use: Use) -> Any:
    """In a class body or under `eval`, a name may be local or global."""
    frame = sys._getframe(1)
    is_global = frame.f_locals is frame.f_globals or name not in frame.f_locals
    for watcher in watchers():
        if is_global and (tracked := watcher.variable(frame.f_globals, name, use)) is not None:
            return tracked
    return value


def closed_over(value: Any, cell: CellType, use: Use) -> Any:
    for watcher in watchers():
        if (tracked := watcher.cell(cell, value, use)) is not None:
            return tracked
    return value


def attribute(owner: Any, name: str, use: Use) -> Any:
    if name == "update" and type(owner) is dict and watchers():
        return AttributeDetour(_giving(partial(_update, owner)))
    if type(owner) not in _OURS:
        for watcher in watchers():
            if (tracked := watcher.attribute(owner, name, use)) is not None:
                return AttributeDetour(_giving(tracked))
    return owner


def item(container: Any, key: Any, use: Use) -> Any:
    if type(container) not in _OURS:
        for watcher in watchers():
            if (tracked := watcher.item(container, key, use)) is not None:
                return Detour(_giving(tracked))
    return container


def _update(items: dict[Any, Any], /, *args: Any, **kwargs: Any) -> None:
    """As so many assignments, which read nothing of what the dict holds."""
    for key, value in dict(*args, **kwargs).items():
        set_item(items, key)
        note_stored(items, key, value)
        items[key] = value


def _giving(value: Any) -> Callable[..., Any]:
    return lambda *_: value


def imported(module: Any, name: str) -> None:
    for watcher in watchers():
        watcher.attribute_without_input(module, name)


def found_module(module: Any) -> None:
    for watcher in watchers():
        watcher.imported(module)


def set_variable(name: str) -> None:
    for watcher in watchers():
        watcher.wrote(sys._getframe(1).f_globals, name)


def set_attribute(owner: Any, name: str | None) -> None:
    """A cell has no name."""
    for watcher in watchers():
        watcher.wrote(owner, name)


def set_item(container: Any, key: Any) -> None:
    if type(container) is not TrackedArray:
        if type(key) not in DATA and isinstance(container, dict):
            hashed(key)
        for watcher in watchers():
            watcher.wrote_item(container, key)


def made(value: FunctionType | CellType) -> None:
    for watcher in watchers():
        watcher.reads.fresh.add(id(value))


def examined(*values: Any) -> None:
    """Python is about to look inside these in its own way, as for `in` or `del`."""
    for value in values:
        if type(value) not in DATA:
            for watcher in watchers():
                watcher.walks.assume(value, Depth.WHOLE)


def hashed(*keys: Any) -> None:
    """These are about to go into a set or a dict."""
    for key in keys:
        if type(key) not in DATA and class_attribute(type(key), "__hash__") is not object.__hash__:
            examined(key)


def class_builder(build: Callable[..., Any]) -> Callable[..., Any]:
    def build_class(*args: Any, **kwargs: Any) -> Any:
        kind = build(*args, **kwargs)
        for watcher in watchers() if isinstance(kind, type) else ():
            watcher.defined(kind)
        return kind

    return build_class


def deleted(holder: Any) -> None:
    for watcher in watchers():
        watcher.walks.assume(holder, Depth.WHOLE)


def compared(a: Any, b: Any) -> None:
    if a is not None and b is not None:
        for watcher in watchers():
            watcher.compared(a, b)


def caught(error: BaseException) -> None:
    for watcher in watchers():
        watcher.caught(error)


def inspected(value: Any) -> None:
    """Before an attribute that tells how an array lies in memory."""
    for watcher in watchers():
        watcher.copies.inspected(value)
        if type(value) is np.ndarray and id(value) in watcher.reads.known:
            watcher.reads.setting(value, "{0}.strides")


def inherited(kind: Any, owner: Any, name: str) -> None:
    for watcher in watchers():
        watcher.inherited(kind, owner, name)


def run_unhooked(callee: Any) -> None:
    """Python is about to call this by itself: a decorator, or the class in `raise Error`."""
    if callable(callee) and home_of(getattr(callee, "__module__", None)) is Home.USER:
        for watcher in watchers():
            watcher.walks.assume(callee, Depth.NAMED)


def yielded(value: Any) -> None:
    if type(value) not in DATA:
        code = sys._getframe(1).f_code
        for watcher in watchers():
            if code in watcher.walks.lent or any(map(_delegates, watcher.walks.lent)):
                watcher.walks.assume(value, Depth.WHOLE)


def _delegates(code: CodeType) -> bool:
    """Whether it has a `yield from`, through which another generator's items pass with no hook."""
    return dis.opmap["SEND"] in code.co_code[::2]


def called(names: tuple[str, ...], callee: Any, *arguments: Any) -> None:
    """The last of the arguments are keywords, with these names."""
    count = len(arguments) - len(names)
    kwargs = dict(zip(names, arguments[count:], strict=True)) if names else {}
    for watcher in watchers():
        note_call(watcher, callee, arguments[:count], kwargs)


def called_with_stars(callee: Any, args: Any, kwargs: Any = None) -> None:
    given = args if type(args) in (tuple, list) else [args]
    for watcher in watchers():
        note_call(watcher, callee, given, kwargs if type(kwargs) is dict else {})
