"""Making a warning an error in one thread, so that an arm which would warn is not run idle."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import get_ident
from typing import Any


class _InThread(type):
    """A category that matches every warning of one thread. `catch_warnings` would affect all."""

    thread: int

    def __subclasscheck__(cls, subclass: type) -> bool:
        return cls.thread == get_ident()


@contextmanager
def warnings_as_errors() -> Iterator[None]:
    filters: Any = warnings.filters
    entry = "error", None, _InThread("AnyWarning", (Warning,), {"thread": get_ident()}), None, 0
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # Another thread may have reset the filters.
            filters.remove(entry)
