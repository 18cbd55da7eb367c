"""The quickest way from Python into a small program."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from reversediff.native.llvm import entry_points
from reversediff.native.llvm.jit import MachineCode
from reversediff.native.schedule.arena import Workspace
from reversediff.primitives.core import FLOAT, Spec

_WITHOUT_ARGUMENTS = ctypes.PYFUNCTYPE(ctypes.c_double)


class DirectCall:
    """Finds the last of a program's `outputs`, and drops all others but the value.

    Passing an argument through ctypes takes longer than a small model does. So the arrays are
    left in a mailbox: a list `[out, x, v]`, whose address the native code knows.

    Attributes:
        function: Fills `out` and gives the value, or gives NaN for objects that it cannot serve.
        is_free: Present between calls. A caller reserves the mailbox and the arena by deleting it,
            which is atomic and, unlike a call to a lock, gives Ctrl-C no moment to strike.
    """

    __slots__ = ("_held", "entry_point", "function", "is_free", "mailbox")

    def __init__(
        self,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        arena_bytes: int,
        threads: int,
        *,
        releases_gil: bool,
    ) -> None:
        spaces = [Workspace(arena_bytes), *(Workspace(8 * spec.size) for spec in outputs[:-1])]
        arena, *dropped = (space.address for space in spaces)
        self.mailbox: list[Any] = [None] * 3
        self.is_free = True
        self._held: list[object] = [spaces]
        self.entry_point = entry_points.direct(
            id(self.mailbox), inputs, dropped, outputs[-1], arena, threads, releases_gil
        )

    @staticmethod
    def can_serve(inputs: Sequence[Spec], outputs: Sequence[Spec]) -> bool:
        if len(inputs) > 2 or len(outputs) < 2 or outputs[0].dtype != FLOAT:
            return False
        return all(spec.shape and spec.size for spec in (*inputs, outputs[-1]))

    def link(self, code: MachineCode, constants: object) -> None:
        """Take the compiled `entry_point`, and keep alive what it reads."""
        self.function: Callable[[], float] = _WITHOUT_ARGUMENTS(code.address_of("direct"))
        self._held += code, constants
