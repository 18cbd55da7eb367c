"""Copies of Python functions that run with hooks, and which functions deserve one."""

import sys
import weakref
from enum import Enum, auto
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from reversediff.recording.interception.hooks import Hooks
from reversediff.recording.interception.rewrite import Rewriter
from reversediff.recording.interception.signals import handles_signals, note_signal
from reversediff.sites import NUMERICAL_PACKAGES

CACHED = type(cache(len))

_TOOLS = frozenset({"reversediff", "bytecode", "numba", "llvmlite", "pytest", "_pytest"})
# The rest of the standard library neither calls back into the user's code nor formats numbers.
_STANDARD_BUT_FOLLOWED = frozenset({"functools", "contextlib", "dataclasses", "logging"})


class Home(Enum):
    """Whose code a function is."""

    USER = auto()  # Always followed. Most installed packages count as this.
    NUMERICAL = auto()  # Entered only with tracked values, and only for want of a stand-in.
    TOOL = auto()  # Never followed.


@cache
def home_of(module: object) -> Home:
    if not isinstance(module, str | None):
        return Home.TOOL  # Cython's function type has a descriptor for its `__module__`.
    package = (module or "").partition(".")[0]
    if package in NUMERICAL_PACKAGES:
        return Home.NUMERICAL
    is_standard = package in sys.stdlib_module_names and package not in _STANDARD_BUT_FOLLOWED
    return Home.TOOL if is_standard or package in _TOOLS else Home.USER


def is_jitted(value: Any) -> bool:
    return str(type(value).__module__).startswith("numba.") and hasattr(value, "py_func")


class Follower:
    """Makes hooked copies, and rewrites each code object once."""

    def __init__(self, hooks: Hooks, rewriter: type[Rewriter] = Rewriter) -> None:
        self._hooks, self._rewriter = hooks, rewriter
        # Keyed by identity, since code from two files can compare equal.
        self._rewritten: dict[int, CodeType] = {}
        self._unreplayable: set[int] = set()

    def function(self, function: FunctionType) -> FunctionType:
        """A copy that shares the function's globals, closure cells and defaults."""
        code = self._rewritten.get(id(function.__code__)) or self.code(function.__code__)
        if id(function.__code__) in self._unreplayable:
            note_signal()
        copy = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def code(self, code: CodeType) -> CodeType:
        if (known := self._rewritten.get(id(code))) is None:
            known = self._rewritten[id(code)] = self._with_hooks(code)
            if handles_signals(code):
                self._unreplayable.add(id(code))
            weakref.finalize(code, self._forget, id(code)).atexit = False
        return known

    def _forget(self, key: int) -> None:
        self._rewritten.pop(key, None)
        self._unreplayable.discard(key)

    def _with_hooks(self, code: CodeType) -> CodeType:
        """Unhooked code still raises wherever it would drop a derivative, but is not replayed."""
        try:
            return self._rewriter(code, self._hooks).code()
        except (ValueError, RuntimeError, NotImplementedError):
            self._unreplayable.add(id(code))
            return code.replace()
