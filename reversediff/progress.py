"""One line that says what a long set-up is doing, where a person is watching."""

import _thread
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from reversediff.sites import Site, own_frame

# In seconds: before the line appears, between redraws, and the longest pause within one set-up.
_PATIENCE, _REDRAW, _PAUSE = 2.0, 0.5, 0.1


class _Line:
    """Drawn by a thread of its own, since the stage may be one long call of compiled code."""

    def __init__(self, stream: TextIO, name: str, start: float) -> None:
        self.name, self.start, self.owner = name, start, threading.get_ident()
        self._stream, self._width = stream, 0
        self._running, self._drawing = threading.Lock(), threading.Lock()
        self._running.acquire()
        with suppress(RuntimeError):  # The process may have no more threads.
            _thread.start_new_thread(self._keep_drawing, ())

    def _keep_drawing(self) -> None:
        wait = max(self.start + _PATIENCE - time.monotonic(), 0)
        while not self._running.acquire(timeout=wait):
            with self._drawing:
                if self._running.locked():
                    self._draw(self._text())
            wait = _REDRAW

    def _text(self) -> str:
        site = Site.of(own_frame(sys._current_frames()[self.owner]))
        place = f"{os.path.basename(site.filename)}:{site.lineno}: {site.line}".rstrip(": ")
        text = f"reversediff: {self.name}, {time.monotonic() - self.start:.0f} s, at {place}"
        # A line that wraps cannot be drawn over.
        return " ".join(text.split())[: shutil.get_terminal_size().columns - 1]

    def _draw(self, text: str) -> None:
        with suppress(OSError, ValueError):
            self._stream.write(f"\r{text:{self._width}}\r")
            self._stream.flush()
        self._width = len(text)

    def erase(self) -> None:
        self._running.release()
        with self._drawing:
            if self._width:
                self._draw("")


class _Display:
    """One thread at a time has the line. A stage that follows another at once keeps its clock."""

    def __init__(self) -> None:
        self.line: _Line | None = None
        self.lock = threading.Lock()
        self.start = self.end = -_PAUSE


_display = _Display()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Display.__init__(_display))


def _is_watched(stream: TextIO | None) -> bool:
    if stream is None or os.environ.get("REVERSEDIFF_PROGRESS") == "0":
        return False
    with suppress(AttributeError, ValueError):
        return type(stream).__module__.startswith("ipykernel") or stream.isatty()
    return False


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Around one part of a set-up, such as "recording". Stages may nest."""
    if (line := _display.line) is not None and line.owner == threading.get_ident():
        outer, line.name = line.name, name
        try:
            yield
        finally:
            line.name = outer
    elif _is_watched(sys.stderr) and (lock := _display.lock).acquire(blocking=False):
        if (now := time.monotonic()) > _display.end + _PAUSE:
            _display.start = now
        line = _display.line = _Line(sys.stderr, name, _display.start)
        try:
            yield
        finally:
            _display.line, _display.end = None, time.monotonic()
            lock.release()
            line.erase()
    else:
        yield
