"""Where a running function may hand over to a region, and where it then goes on."""

import dis
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import CellType, CodeType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from bytecode import Instr, Label
from bytecode.instr import CellVar, FreeVar

from reversediff.recording.assumptions.rewrite import WatchingRewriter
from reversediff.recording.interception.hooks import Hooks
from reversediff.recording.interception.rewrite import JUMP_IF_FALSE, LOAD_CELL
from reversediff.recording.interception.writes import owns_memory
from reversediff.recording.regions.flow import Block, Ending, Flow, Slot
from reversediff.recording.regions.outline import Outline, outline_of
from reversediff.sites import Site
from reversediff.tracked.base import current_tape

_JUMP_IF_NONE = JUMP_IF_FALSE.replace("FALSE", "NONE")
_JUMPS_BACK = frozenset(code for name, code in dis.opmap.items() if "BACKWARD" in name)
_JUMPS = frozenset(code for name, code in dis.opmap.items() if "JUMP" in name)

# Who holds an iterator that has no name: the frame's stack, the hook's argument and `getrefcount`.
_SOLE_REFERENCES = 3 if sys.version_info < (3, 14) else 2


@dataclass(frozen=True, eq=False)
class Entry:
    """The top of a loop, or the test that ends a block, with the block where its ways all meet."""

    outline: Outline
    block: Block
    is_loop: bool
    end: Block

    @property
    def position(self) -> int:
        return self.block.start if self.is_loop else self.block.end

    @property
    def stack(self) -> Sequence[Slot]:
        return self.block.stack if self.is_loop else self.block.final_stack

    @property
    def kept(self) -> int:
        """How much of the stack stays where it is, since it may hold a null or a value."""
        places = [k + 1 for k, slot in enumerate(self.stack) if slot is Slot.EITHER]
        return 0 if self.end is self.outline.flow.exit else max(places, default=0)

    @cached_property
    def site(self) -> Site:
        return self.outline.site(self.position)

    @cached_property
    def blocks(self) -> set[Block]:
        starts = [self.block] if self.is_loop else self.block.successors
        return self.outline.flow.between(starts, self.end) - {self.outline.flow.exit}

    @cached_property
    def variables(self) -> set[str]:
        """Those that it assigns, or whose arrays it may replace."""
        return set[str]().union(*(block.stores | block.needs for block in self.blocks))

    @cached_property
    def results(self) -> list[str | int]:
        """The keys of what it gives the frame: variables, then the stack from the bottom."""
        stack = enumerate(self.end.stack[self.kept :], self.kept)
        return [*sorted(self.variables & self.end.live), *(k for k, x in stack if x is Slot.VALUE)]

    @property
    def is_closed(self) -> bool:
        """Whether it stays within one iteration of the loops around it."""
        around = [x for x in self.blocks if self.block in x.loop]
        kept, stack = self.kept, self.end.stack
        is_level = stack[:kept] == tuple(self.stack[:kept]) and Slot.EITHER not in stack[kept:]
        return is_level and around == [self.block] * self.is_loop


def entries_of(outline: Outline, *, with_branches: bool) -> Iterator[Entry]:
    flow = outline.flow
    for block in flow.blocks:
        ends = _ends_of_loop(flow, block) if block.loop else []
        found = [Entry(outline, block, True, end) for end in ends]
        if with_branches and block.ending is Ending.TRUTH and (end := flow.meeting(block, set())):
            found.append(Entry(outline, block, False, end))
        yield from (entry for entry in found if entry.is_closed)


def _ends_of_loop(flow: Flow, header: Block) -> list[Block]:
    """A `return` in a loop brings in the rest of the function. If that fails, it is a guard."""
    usual = header.successors[1:] if header.ending is Ending.HAS_ITEM else []
    meeting = flow.meeting(header, header.loop)
    return list(dict.fromkeys([meeting, *usual] if meeting else usual))


def _is_wanted(top: Any, entry: Entry) -> bool:
    tape = current_tape.get()
    regions = tape.watchers[0].regions if tape is not None and tape.watchers else None
    if regions is None or entry in regions.declined or regions.tape is not tape:
        return False
    is_named = sys.getrefcount(top) > _SOLE_REFERENCES + (".0" in entry.outline.parameters)
    return bool(regions.wants(entry, top, is_named=is_named))


class Arrival(NamedTuple):
    """A frame at an entry.

    Attributes:
        state: Its variables by name, and the values on its stack by position.
        sole_arrays: The variables that hold a plain array which nothing else can reach.
    """

    entry: Entry
    globals: dict[str, Any]
    cells: tuple[CellType, ...]
    state: dict[str | int, Any]
    sole_arrays: list[str]


def _enter(*arguments: Any) -> Iterator[Any] | None:
    *values, entry = arguments
    frame, tape = sys._getframe(1), current_tape.get()
    assert tape is not None
    variables = frame.f_locals
    state: dict[Any, Any] = dict(variables)
    if type(variables) is dict:
        variables.clear()  # It is only a snapshot, which would go on holding each array.
    sole = [name for name in sorted(entry.variables) if _is_sole_array(state, name)]
    places = [k for k, slot in enumerate(entry.stack) if slot is Slot.VALUE]
    state.update(zip(places, values, strict=False))
    arrival = Arrival(entry, frame.f_globals, tuple(values[len(places) :]), state, sole)
    results = tape.watchers[0].regions.enter(arrival)
    return None if results is None else iter(results)


def _is_sole_array(state: dict[str | int, Any], name: str) -> bool:
    if type(state.get(name)) is not np.ndarray or state[name].dtype.kind not in "fiub":
        return False
    # The references are the frame's, that of `state` and the call's.
    return sys.getrefcount(state[name]) == 3 and owns_memory(state[name])


class LoopRewriter(WatchingRewriter):
    """Offers each loop to the recording's regions, every time that Python comes to its top."""

    _with_branches: ClassVar[bool] = False

    def __init__(self, code: CodeType, hooks: Hooks) -> None:
        jumps = _JUMPS if self._with_branches else _JUMPS_BACK
        outline = None if jumps.isdisjoint(code.co_code[::2]) else outline_of(code)
        super().__init__(code if outline is None else outline.bytecode, hooks)
        self._entries: dict[int, list[Entry]] = {}
        self._labels: dict[int, Label] = {}
        if outline is not None and outline.is_plain:
            for entry in entries_of(outline, with_branches=self._with_branches):
                self._entries.setdefault(entry.position, []).append(entry)
                self._labels.setdefault(entry.end.start, Label())

    def at(self, position: int) -> Iterator[Any]:
        if position in self._labels:
            yield self._labels[position]
        for entry in self._entries.get(position, ()):
            yield from self._offer(entry)

    def _offer(self, entry: Entry) -> Iterator[Any]:
        declined, missed, code = Label(), Label(), entry.outline.code
        has_top = not entry.is_loop or entry.block.ending is Ending.HAS_ITEM
        yield from self.call(_is_wanted, [1] * has_top, [None] * (not has_top) + [entry])
        yield self.make(JUMP_IF_FALSE, declined)

        cells = [*map(CellVar, code.co_cellvars), *map(FreeVar, code.co_freevars)]
        yield from [self.make(LOAD_CELL, cell) for cell in cells]
        stack = [*entry.stack, *[Slot.VALUE] * len(cells)]
        depths = [len(stack) - k for k, slot in enumerate(stack) if slot is Slot.VALUE]
        yield from self.call(_enter, depths, (entry,))
        if cells:
            yield self.make("SWAP", len(cells) + 1)
        yield from [self.make("POP_TOP") for _ in cells]
        yield self.make("COPY", 1)
        yield self.make(_JUMP_IF_NONE, missed)
        yield from self._resume(entry)
        yield from (missed, self.make("POP_TOP"), declined)

    def _resume(self, entry: Entry) -> Iterator[Instr]:
        def next_result() -> Iterator[Instr]:
            yield from (self.make("LOAD_CONST", next), self.make("LOAD_FAST", ".results"))
            yield from self.invoke(1)

        yield self.make("STORE_FAST", ".results")
        for slot in reversed(entry.stack[entry.kept :]):
            yield self.make("POP_TOP") if slot is Slot.VALUE else self.make("STORE_FAST", ".null")
        for name in entry.results:
            if type(name) is str:
                yield from (*next_result(), self.make("STORE_FAST", name))
        for slot in entry.end.stack[entry.kept :]:
            yield from next_result() if slot is Slot.VALUE else [self.make("PUSH_NULL")]
        yield self.make("DELETE_FAST", ".results")
        if entry.end is entry.outline.flow.exit:
            yield self.make("RETURN_VALUE")
        else:
            jump = "JUMP_FORWARD" if entry.end.start > entry.position else "JUMP_BACKWARD"
            yield self.make(jump, self._labels[entry.end.start])


class BranchRewriter(LoopRewriter):
    """Offers each test too."""

    _with_branches = True
