"""Marking the threads and processes that a function starts while it is recorded.

They cannot add to the recording. Unmarked, they would look like any other thread, in which a
Param is just an array, and its derivative would be dropped.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from reversediff.recording.leftovers import current_leftovers
from reversediff.tape.columns import Purpose, Tape
from reversediff.tracked.base import current_tape, works_for_recording
from reversediff.tracked.text import current_texts

Function = Callable[..., Any]

# Pools are known by name, since importing them all would be slow.
_POOL_MODULES = frozenset({"concurrent.futures.process", "multiprocessing.pool"})
_POOL_METHODS = frozenset(
    {"submit", "map", "map_async", "imap", "imap_unordered", "starmap", "apply", "apply_async"}
)
_STARTERS = frozenset({ThreadPoolExecutor.submit, Executor.map})


def with_marked_workers(function: Function) -> Function:
    """A function of the standard library, or a stand-in if it hands work to another thread."""
    if function is threading.Thread.start:
        return _start
    is_pools = function.__module__ in _POOL_MODULES and function.__name__ in _POOL_METHODS
    return partial(_hand_over, function) if is_pools or function in _STARTERS else function


def _start(thread: Any) -> None:
    thread.run = _marked(thread.run)
    _outside_recording().run(thread.start)


def _hand_over(method: Function, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _outside_recording().run(method, pool, *map(_marked, args[:1]), *args[1:], **kwargs)


def _outside_recording() -> Context:
    """From Python 3.14 a new thread may inherit its context, and so hold a tape for good."""
    context = copy_context()
    for variable in (current_tape, current_leftovers, current_texts):
        context.run(variable.set, None)
    return context


def _marked(work: Function) -> Function:
    return partial(_run_marked, work) if _takes_params(current_tape.get()) else work


def _takes_params(tape: Tape | None) -> bool:
    return tape is not None and (tape.purpose is not Purpose.ONE_CALL or _takes_params(tape.outer))


def _run_marked(work: Function, /, *args: Any, **kwargs: Any) -> Any:
    token = works_for_recording.set(True)
    try:
        return work(*args, **kwargs)
    finally:
        works_for_recording.reset(token)
