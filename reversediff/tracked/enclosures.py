"""Running code that must record nothing on the tapes around it, as a solver's callback must."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from reversediff.primitives.core import Value
from reversediff.tape.columns import Tape
from reversediff.tracked.base import Recorded, current_enclosure, current_tape, sealed_level


class Enclosure:
    """While it is shut, each use of a value of an existing tape gets a substitute.

    Args:
        substitute: Is given the value's snapshot. It runs outside the enclosure.
    """

    def __init__(self, substitute: Callable[[Recorded], Value]) -> None:
        self._substitute = substitute
        self._level = Tape().level
        self._outside = sealed_level.get(), current_enclosure.get(), current_tape.get()

    @contextmanager
    def shut(self) -> Iterator[None]:
        # With no writer, a tape's values leave their short cuts and ask for their snapshots.
        tape, writers = current_tape.get(), []
        while tape is not None:
            writers.append((tape, tape.writer))
            tape.writer, tape = None, tape.outer
        try:
            with _within(self._level, self, current_tape.get()):
                yield
        finally:
            for tape, writer in writers:
                tape.writer = writer

    def opened(self) -> AbstractContextManager[None]:
        return _within(*self._outside)

    def shuts_out(self, *values: Value) -> bool:
        """Whether some of these are recorded, and all of those outside."""
        levels = [x.tape.level for x in values if isinstance(x, Recorded)]
        return bool(levels) and max(levels) < self._level

    def admit(self, value: Recorded) -> Value:
        with self.opened():
            contents = value._snapshot()
            return self._substitute(contents) if isinstance(contents, Recorded) else contents


@contextmanager
def _within(level: int, enclosure: Enclosure | None, tape: Tape | None) -> Iterator[None]:
    tokens = sealed_level.set(level), current_enclosure.set(enclosure), current_tape.set(tape)
    try:
        yield
    finally:
        sealed_level.reset(tokens[0])
        current_enclosure.reset(tokens[1])
        current_tape.reset(tokens[2])


def unsealed() -> AbstractContextManager[None]:
    """For the library's own work on an outer tape."""
    return _within(0, None, current_tape.get())


def sealed_off() -> AbstractContextManager[None]:
    """Nothing is being recorded in here, and any use of an existing tape's value is an error."""
    return _within(Tape().level, None, None)
