"""The memory of a replay."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from reversediff.bounds import working_memory
from reversediff.primitives.core import Array, Spec
from reversediff.primitives.in_place import Borrow

# Smaller buffers are not worth sharing.
SMALLEST_SHARED = 1024

# Shared buffers come in whole pages, so that arrays of nearly one size can use the same ones.
_PAGE = 1024


class Pool:
    """Buffers, handed out again once their values are dead."""

    def __init__(self) -> None:
        self.bytes = 0
        self._free: dict[int, list[Array]] = defaultdict(list)

    def take(self, spec: Spec) -> Array:
        size = spec.size * spec.dtype.itemsize
        if spec.size < SMALLEST_SHARED:
            self.bytes += size
            return np.zeros(*spec)
        size += -size % _PAGE
        if not self._free[size]:
            self._free[size].append(working_memory(size, self.bytes))
            self.bytes += size
        return np.ndarray(*spec, self._free[size].pop())

    def give_back(self, buffer: Array) -> None:
        if buffer.size >= SMALLEST_SHARED:
            memory: Any = buffer.base
            self._free[memory.size].append(memory)

    @contextmanager
    def lending(self) -> Iterator[Borrow]:
        """Buffers for the steps that are planned meanwhile, and for no later one."""
        lent: list[Array] = []

        def borrow(spec: Spec) -> Array:
            lent.append(self.take(spec))
            return lent[-1]

        yield borrow
        for buffer in lent:
            self.give_back(buffer)
