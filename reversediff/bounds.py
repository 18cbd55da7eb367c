"""Bounds on what a recording or a result may cost."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from reversediff.errors import TapeLimitError, at_user_line


class Limits(NamedTuple):
    instructions: int = 10_000_000
    paths: int = 16  # For data of one shape.
    all_paths: int = 256
    dense_bytes: int = 2**30


_current: ContextVar[Limits] = ContextVar("limits", default=Limits())  # noqa: B039


def current_limits() -> Limits:
    return _current.get()


def longest_history() -> int:
    """The bytes that a loop may stack for its reverse sweep. A second order stacks twice this."""
    return current_limits().dense_bytes // 2


def require_dense(size: int, what: str, way_out: str) -> None:
    """Refuse a dense result of `size` bytes that is over the limit, before it is allocated."""
    if size > (limit := current_limits().dense_bytes):
        raise TapeLimitError(
            f"This dense {what} would take {size:,} bytes, and the limit is {limit:,}.\n"
            f"{way_out}, or raise the limit: with reversediff.limits(dense_bytes=...)."
        )


def working_memory(size: int, held: int = 0) -> np.ndarray[Any, Any]:
    """`size` bytes of zeros for a program that has `held` already, or else a refusal.

    The system may promise more than it has, and end the process once that is used.
    """
    with suppress(MemoryError):
        if held + size <= _installed_memory():
            return np.zeros(size, np.uint8)
    raise TapeLimitError(
        at_user_line(
            f"This derivative needs at least {held + size:,} bytes, which is more than there is.",
            "Wrap the function's steps in reversediff.checkpoint, so that it keeps fewer values.",
        )
    )


@cache
def _installed_memory() -> int:
    with suppress(AttributeError, ValueError, OSError):
        if (pages := os.sysconf("SC_PHYS_PAGES")) > 0:
            return pages * os.sysconf("SC_PAGE_SIZE")
    return sys.maxsize


@contextmanager
def limits(
    *, instructions: int | None = None, paths: int | None = None, dense_bytes: int | None = None
) -> Iterator[None]:
    """Change the limits inside a `with` block, for the current thread.

    Args:
        instructions: The longest recording. The default is 10 million.
        paths: How many recordings a tape keeps. By default that is 16 for data of each shape, and
            256 in all.
        dense_bytes: The largest dense Jacobian or Hessian. The default is 1 GiB. The arrays that
            one recording holds may take this much too, or 2 GiB if that is more. A loop that
            would store over half of this for its reverse sweep recomputes most of it instead.
    """
    given = {"instructions": instructions, "paths": paths, "dense_bytes": dense_bytes}
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        if not isinstance(value, Real):
            raise TypeError(f"expected the limit on {name} to be a number, got {value!r}")
        if not value >= 1:
            raise ValueError(f"the limit on {name} must be at least 1, not {value!r}")
    whole = {name: int(min(value, sys.maxsize)) for name, value in changes.items()}
    whole |= {"all_paths": whole["paths"]} if "paths" in whole else {}
    token = _current.set(_current.get()._replace(**whole))
    try:
        yield
    finally:
        _current.reset(token)
