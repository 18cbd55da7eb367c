"""Importing and compiling the slow parts late, without letting Ctrl-C leave them half done."""

import importlib
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Generic, TypeVar

T = TypeVar("T")


class Job(Generic[T]):
    """Work on a thread of its own, which Ctrl-C does not reach.

    Unlike a pool of `concurrent.futures`, this still serves once the main thread has ended.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._thread: threading.Thread | None = threading.Thread(target=self._run, args=[work])
        try:
            self._thread.start()
        except RuntimeError:
            # The interpreter is shutting down, or the process may have no more threads.
            self._thread = None
            self._results.append(work())

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._results.append(work())
        except BaseException as error:
            self._errors.append(error)

    def result(self) -> T:
        if self._thread is not None:
            self._thread.join()
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


def uninterrupted(work: Callable[[], T]) -> T:
    """Do `work` to its end. Ctrl-C still reaches the caller at once."""
    if threading.current_thread() is threading.main_thread():
        return Job(work).result()
    return work()


def load_whole(module: str) -> ModuleType:
    """Import out of the reach of Ctrl-C, since an interrupted package stays broken.

    Every import that waits until it is needed goes through this.
    """
    load = partial(importlib.import_module, module)
    return load() if module in sys.modules else uninterrupted(load)
