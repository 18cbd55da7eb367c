"""Importing and compiling the slow parts late, without letting Ctrl-C leave them half done."""

import _thread
import atexit
import importlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Generic, TypeVar

from reversediff.errors import raise_if_from_signal

T = TypeVar("T")

# Each is held until its job ends. The process must not be torn down under one that was abandoned.
_running: set[_thread.LockType] = set()


@atexit.register
def _wait_for_jobs() -> None:
    for lock in list(_running):
        with lock:
            pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)


def _let_go_of_llvm() -> None:
    """Ctrl-C in a finaliser of numba's leaves llvmlite's lock with the thread that it struck."""
    with suppress(KeyError, AttributeError):  # It has not been imported, or not to the end.
        lock = sys.modules["llvmlite.binding.ffi"].lib._lock._lock
        while lock._is_owned():
            lock.release()


class Job(Generic[T]):
    """Work on a thread of its own, which Ctrl-C does not reach.

    The thread is a bare one. Ctrl-C inside `threading.Thread` can be dropped, or leave a lock held
    for ever, and a pool of `concurrent.futures` no longer serves once the main thread has ended.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        _let_go_of_llvm()
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._busy = threading.Lock()
        self._busy.acquire()
        try:
            _thread.start_new_thread(self._run, (work,))
        except RuntimeError as error:
            raise_if_from_signal(error)
            # The interpreter is shutting down, or the process may have no more threads.
            self._results.append(work())
            self._busy.release()

    def _run(self, work: Callable[[], T]) -> None:
        _running.add(self._busy)
        try:
            self._results.append(work())
        except BaseException as error:
            self._errors.append(error)
        finally:
            _running.discard(self._busy)
            self._busy.release()

    def result(self) -> T:
        with self._busy:
            pass
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


def uninterrupted(work: Callable[[], T]) -> T:
    """Do `work` to its end. Ctrl-C still reaches the caller at once."""
    if threading.get_ident() == threading.main_thread().ident:
        return Job(work).result()
    return work()


def load_whole(module: str) -> ModuleType:
    """Import out of the reach of Ctrl-C, since an interrupted package stays broken.

    Every import that waits until it is needed goes through this.
    """
    load = partial(importlib.import_module, module)
    return load() if module in sys.modules else uninterrupted(load)
