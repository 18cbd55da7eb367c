"""Bounds on what a recording or a result may cost."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import NamedTuple

from reversediff.errors import TapeLimitError


class Limits(NamedTuple):
    instructions: int = 10_000_000
    paths: int = 16
    dense_bytes: int = 2**30


_current: ContextVar[Limits] = ContextVar("limits", default=Limits())  # noqa: B039


def current_limits() -> Limits:
    return _current.get()


def require_dense(size: int, what: str, way_out: str) -> None:
    """Refuse a dense result of `size` bytes that is over the limit, before it is allocated."""
    if size > (limit := current_limits().dense_bytes):
        raise TapeLimitError(
            f"This dense {what} would take {size:,} bytes, and the limit is {limit:,}.\n"
            f"{way_out}, or raise the limit: with reversediff.limits(dense_bytes=...)."
        )


@contextmanager
def limits(
    *, instructions: int | None = None, paths: int | None = None, dense_bytes: int | None = None
) -> Iterator[None]:
    """Change the limits inside a `with` block, for the current thread.

    Args:
        instructions: The longest recording. The default is 10 million.
        paths: How many recordings a tape keeps. The default is 16.
        dense_bytes: The largest dense Jacobian or Hessian. The default is 1 GiB. The arrays that
            one recording holds may take this much too, or 2 GiB if that is more.
    """
    given = {"instructions": instructions, "paths": paths, "dense_bytes": dense_bytes}
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        if not isinstance(value, Real):
            raise TypeError(f"expected the limit on {name} to be a number, got {value!r}")
        if not value >= 1:
            raise ValueError(f"the limit on {name} must be at least 1, not {value!r}")
    whole = {name: int(min(value, sys.maxsize)) for name, value in changes.items()}
    token = _current.set(_current.get()._replace(**whole))
    try:
        yield
    finally:
        _current.reset(token)
