"""The buffer that a Param's gradients add up in."""

import mmap
import sys
from contextlib import suppress

import numpy as np

from reversediff.primitives.core import Deposit, Spec, Value

# From this many bytes, dropping the pages that were written beats writing zeros over all of them.
_LARGE = 1 << 22


class Accumulator:
    """An array that is cleared in time proportional to how much of it was written.

    The user may write to `array` too, so a list of the rows that we wrote would not do. Linux
    knows which pages were touched, and hands back zeros for those that it is told to drop.
    """

    def __init__(self, spec: Spec) -> None:
        size = spec.size * spec.dtype.itemsize
        self._pages: mmap.mmap | None = None
        self._is_full = False
        if sys.platform == "linux" and size >= _LARGE:
            self._pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            # Else one row would cost a huge page. A kernel that has none refuses the advice.
            with suppress(OSError):
                self._pages.madvise(mmap.MADV_NOHUGEPAGE)
        self.array: Value = (
            np.zeros(*spec) if self._pages is None else np.ndarray(*spec, self._pages)
        )

    def add(self, contribution: Value) -> None:
        if type(contribution) is Deposit:
            contribution.update.in_place(self.array, *contribution.operands, **contribution.params)
        else:
            self.array += contribution
            self._is_full = True

    def clear(self) -> None:
        if sys.platform == "linux" and self._pages is not None and not self._is_full:
            self._pages.madvise(mmap.MADV_DONTNEED)
        else:
            self.array.fill(0)
        self._is_full = False
