"""Asking for native code."""

from typing import Any

from reversediff.api.base_tape import BaseTape


def compile(target: Any) -> Any:
    """A new tape with the methods of `target`, running native code from its first call."""
    if not isinstance(target, BaseTape):
        raise TypeError(f"expected a tape to compile, got a {type(target).__name__}")
    return target._compiled()
