"""Bounds on what a recording or a result may cost."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Limits(NamedTuple):
    instructions: int = 10_000_000
    paths: int = 16
    dense_bytes: int = 2**30


_current: ContextVar[Limits] = ContextVar("limits", default=Limits())  # noqa: B039


def current_limits() -> Limits:
    return _current.get()


@contextmanager
def limits(
    *, instructions: int | None = None, paths: int | None = None, dense_bytes: int | None = None
) -> Iterator[None]:
    """Change the limits inside a `with` block, for the current thread.

    Args:
        instructions: The longest recording. The default is 10 million.
        paths: How many recordings a tape keeps. The default is 16.
        dense_bytes: The largest dense Jacobian or Hessian. The default is 1 GiB.
    """
    given = {"instructions": instructions, "paths": paths, "dense_bytes": dense_bytes}
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        if not value >= 1:
            raise ValueError(f"the limit on {name} must be at least 1, not {value!r}")
    token = _current.set(_current.get()._replace(**changes))
    try:
        yield
    finally:
        _current.reset(token)
