"""Placing every scratch buffer: on the stack if tiny, and otherwise in one shared arena.

In order of first use, each takes the lowest gap that the buffers still alive leave. Three of 8,000
bytes can fit in 16,000:

    buffer   statements   offset
    a        0 to 1       0
    b        1 to 2       8000
    c        2 to 3       0         since a is dead by then
"""

import itertools
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from reversediff.bounds import working_memory
from reversediff.native.ir.block import ON_THE_STACK
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.statements import Repeat, Statement, accesses, is_scalar

_ALIGNMENT = 64


class Arena(NamedTuple):
    """The arena's size in bytes, and where each of its buffers starts."""

    size: int
    offsets: dict[Buffer, int]


def plan_arena(
    statements: Sequence[Statement], off_stack: Collection[Buffer] = (), item_size: int = 0
) -> Arena:
    """Every element takes `item_size` bytes, if that is given."""
    lives, shared = _lifetimes(statements)
    shared.update(off_stack)
    placed: list[tuple[int, int, int]] = []
    offsets, size = {}, 0
    for buffer, (birth, death) in sorted(lives.items(), key=lambda item: item[1]):
        if buffer.size <= ON_THE_STACK and buffer not in shared:
            continue
        length = -(-buffer.size * (item_size or buffer.dtype.itemsize) // _ALIGNMENT) * _ALIGNMENT
        placed = sorted(entry for entry in placed if entry[2] >= birth)
        start = 0
        for low, high, _ in placed:
            if start + length <= low:
                break
            start = max(start, high)
        placed.append((start, start + length, death))
        offsets[buffer], size = start, max(size, start + length)
    return Arena(size, offsets)


def _lifetimes(statements: Sequence[Statement]) -> tuple[dict[Buffer, list[int]], set[Buffer]]:
    """When each scratch buffer is first and last needed, and which ones other threads use."""
    lives: dict[Buffer, list[int]] = {}
    shared: set[Buffer] = set()
    loops: list[tuple[int, int, set[Buffer]]] = []
    clock = itertools.count()

    def visit(block: Sequence[Statement]) -> set[Buffer]:
        used: set[Buffer] = set()
        computed: set[Expr] = set()
        for statement in block:
            now = next(clock)
            if isinstance(statement, Repeat):
                touched = visit(statement.body)
                loops.append((now, end := next(clock), touched))
                # Threads are at different points of the body, so none of its buffers is ever dead.
                throughout = list(touched) if statement.is_parallel else statement.swapped
                for buffer in filter(attrgetter("is_scratch"), throughout):
                    lives[buffer] = [min(lives.get(buffer, [now])[0], now), end]
                    touched.add(buffer)
                shared.update(touched if statement.is_parallel else ())
            else:
                known = computed if is_scalar(statement) else None
                touched = {a.buffer for a in accesses(statement, known) if a.buffer.is_scratch}
                for buffer in touched:
                    lives.setdefault(buffer, [now, now])[1] = now
            used |= touched
        return used

    visit(statements)
    # What a loop shares with the code around it must last through every iteration.
    for start, end, touched in loops:
        for buffer in touched:
            birth, death = lives[buffer]
            if birth < start or death > end:
                lives[buffer] = [min(birth, start), max(death, end)]
    return lives, shared


class Workspace:
    """Memory for an arena, which serves one call at a time."""

    def __init__(self, size: int) -> None:
        self._memory = working_memory(size + _ALIGNMENT)
        self.address = -(-self._memory.ctypes.data // _ALIGNMENT) * _ALIGNMENT
