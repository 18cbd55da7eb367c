"""The control flow of a function's bytecode: its blocks, its loops and where its branches meet."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from bytecode import Instr, Label
from bytecode.instr import TryBegin, TryEnd


class Ending(Enum):
    """How a block hands on. A test has two successors, of which the first is for a yes."""

    JUMP = auto()
    TRUTH = auto()
    IS_NONE = auto()
    HAS_ITEM = auto()
    RETURN = auto()
    RAISE = auto()


class Slot(Enum):
    """What lies at one place on the stack. A null is no object, so it cannot be passed about."""

    VALUE = auto()
    NULL = auto()
    EITHER = auto()


_RETURNS = "RETURN_VALUE", "RETURN_CONST"
_CALLS = "CALL", "CALL_KW", "CALL_FUNCTION_EX"

# From 3.12, a `for` that runs out leaves its iterator and a stand-in for the next block to pop.
LEFT_BY_FOR = 0 if sys.version_info < (3, 12) else 2


@dataclass(eq=False)
class Block:
    """Instructions that run one after another, and then a jump or a test.

    Attributes:
        start, end: The positions of its first instruction, and of the one that ends it.
        keeps: For each successor of a test, whether the tested value stays on the stack.
        stack, final_stack: At `start` and at `end`.
        needs: The local variables that it reads before it assigns them.
        live: Those whose values it, or any block after it, may read.
        loop: If a jump leads back to it, the blocks of that loop.
        rank: Higher than that of any block which leads to it, other than by a jump back.
    """

    start: int
    end: int = 0
    ending: Ending = Ending.JUMP
    successors: list["Block"] = field(default_factory=list)
    keeps: tuple[bool, ...] = (False, False)
    handlers: set["Block"] = field(default_factory=set)
    stack: tuple[Slot, ...] = ()
    final_stack: tuple[Slot, ...] = ()
    needs: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)
    live: set[str] = field(default_factory=set)
    loop: set["Block"] = field(default_factory=set)
    rank: int = 0


class Flow:
    """The blocks of some instructions, leaving out those that only an exception leads to.

    Attributes:
        exit: Where every `return` leads, with the result on the stack.
    """

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items
        self.exit = Block(len(items), stack=(Slot.VALUE,))
        self._all = self._cut()
        self._skip_empty_tops()
        self._share_tests()
        self.blocks = self._ranked()
        self._find_loops()
        self._fill_stacks()
        self._find_live()

    def body(self, block: Block) -> list[Instr]:
        return [item for item in self.items[block.start : block.end] if isinstance(item, Instr)]

    def _cut(self) -> list[Block]:
        blocks: list[Block] = []
        labels: dict[Label, int] = {}
        jumps: dict[Block, Instr] = {}
        tries: list[tuple[Block, Label]] = []
        handler: Any = None
        is_open, previous = False, 0
        for position, item in enumerate(self.items):
            if type(item) is Label:
                labels[item], is_open = len(blocks), False
            elif type(item) in (TryBegin, TryEnd):
                handler = item.target if type(item) is TryBegin else None
            if not isinstance(item, Instr):
                continue
            if not is_open:
                blocks.append(Block(position))
            block, is_open = blocks[-1], not (item.has_jump() or item.is_final())
            tries += [(block, handler)] if handler else []
            block.end = position + is_open
            if not is_open:
                jumps[block] = item
                if previous >= block.start and self.items[previous].name == "TO_BOOL":
                    block.end = previous if _ending(item) is Ending.TRUTH else position
            previous = position
        for block, label in tries:
            block.handlers.add(blocks[labels[label]])
        for block, following in zip(blocks, [*blocks[1:], self.exit], strict=True):
            jump: Any = jumps.get(block)
            target = blocks[labels[jump.arg]] if jump and jump.has_jump() else following
            self._link(block, jump, target, following)
        return blocks

    def _link(self, block: Block, jump: Instr | None, target: Block, following: Block) -> None:
        block.ending = _ending(jump) if jump else Ending.JUMP
        if jump is None or block.ending is Ending.JUMP:
            block.successors = [target]
        elif block.ending is Ending.RETURN:
            block.successors = [self.exit]
        elif block.ending is not Ending.RAISE:
            order = 1 if "IF_TRUE" in jump.name or "IF_NONE" in jump.name else -1
            block.successors = [target, following][::order]
            block.keeps = (jump.name.endswith("OR_POP"), False)[::order]

    def _skip_empty_tops(self) -> None:
        """In `while True`, a `continue` jumps to a NOP and the foot past it. That is one loop."""
        for block in self._all:
            for index, top in enumerate(block.successors):
                is_back = top.start < block.start and top.ending is Ending.JUMP
                if is_back and [item.name for item in self.body(top)] == ["NOP"]:
                    block.successors[index] = top.successors[0]

    def _share_tests(self) -> None:
        """Before 3.14 a `while` is tested at its top, and again at its foot.

        A `continue` jumps to the top, which would make two loops of it. So where one does, the
        foot jumps there too. The two tests are known by coming from the same place in the source.
        """
        returns = [(x, top) for x in self._all for top in x.successors if top.start <= x.start]
        for top in {top for _, top in returns if top.ending is not Ending.HAS_ITEM}:
            first = self.items[top.start]
            if first.location is None or first.location.col_offset is None:
                continue
            for block in self._all[self._all.index(top) + 1 :]:
                span = range(block.start, block.end)
                found = next((i for i in span if _is_same(self.items[i], first)), None)
                if found is None:
                    continue
                if any(top.start < head.start <= found <= x.end for x, head in returns):
                    block.end, block.ending, block.successors = found, Ending.JUMP, [top]
                break

    def _ranked(self) -> list[Block]:
        finished: list[Block] = []
        seen = {self._all[0], self.exit}
        path = [(self._all[0], iter(_latest_first(self._all[0].successors)))]
        while path:
            block, rest = path[-1]
            if (following := next((x for x in rest if x not in seen), None)) is None:
                finished.append(path.pop()[0])
            else:
                seen.add(following)
                path.append((following, iter(_latest_first(following.successors))))
        for rank, block in enumerate([*reversed(finished), self.exit]):
            block.rank = rank
        return finished[::-1]

    @cached_property
    def _predecessors(self) -> dict[Block, list[Block]]:
        found: dict[Block, list[Block]] = {block: [] for block in (*self.blocks, self.exit)}
        for block in self.blocks:
            for successor in block.successors:
                found[successor].append(block)
        return found

    def _find_loops(self) -> None:
        for header in self.blocks:
            feet = [block for block in self._predecessors[header] if block.rank >= header.rank]
            # A `for` that never goes round shares its block with what makes its iterator.
            if feet or (header.ending is Ending.HAS_ITEM and not self.body(header)):
                header.loop = {header} | _reach(feet, self._predecessors.__getitem__, header)

    def _fill_stacks(self) -> None:
        for block in self.blocks:
            stack = list(block.stack)
            for item in self.body(block):
                _step(stack, item)
            if block.ending is Ending.RETURN and self.items[block.end].name == "RETURN_CONST":
                stack.append(Slot.VALUE)
            block.final_stack = tuple(stack)
            for index, successor in enumerate(block.successors):
                if successor is not self.exit:
                    successor.stack = tuple(passed_on(block, index, stack, Slot.VALUE))

    def _find_live(self) -> None:
        for block in self._all:
            for item in self.body(block):
                if "_FAST" not in item.name or type(name := item.arg) is not str:
                    continue
                if item.name != "STORE_FAST" and name not in block.stores:
                    block.reads.add(name)
                    block.needs.update([name] * (item.name != "LOAD_FAST_AND_CLEAR"))
                if not item.name.startswith("LOAD"):
                    block.stores.add(name)
        has_grown = True
        while has_grown:
            has_grown = False
            for block in reversed(self._all):
                later = set[str]().union(*(x.live for x in block.successors))
                live = block.reads.union(later - block.stores, *(x.live for x in block.handlers))
                has_grown |= len(live) > len(block.live)
                block.live = live

    @cached_property
    def _unavoidable(self) -> dict[Block, set[Block]]:
        """For each block that can reach the exit, those that it passes whichever way it goes."""
        returning = _reach([self.exit], self._predecessors.__getitem__, None)
        found = dict.fromkeys(returning, returning) | {self.exit: {self.exit}}
        has_shrunk = True
        while has_shrunk:
            has_shrunk = False
            for block in (x for x in reversed(self.blocks) if x in returning):
                own = {block} | set.intersection(
                    *(found[x] for x in block.successors if x in found)
                )
                has_shrunk |= len(own) < len(found[block])
                found[block] = own
        return found

    def meeting(self, block: Block, beyond: set[Block]) -> Block | None:
        """The first block not in `beyond` at which all ways on from `block` meet, raising aside."""
        candidates = self._unavoidable.get(block, set()) - beyond - {block}
        return max(candidates, key=lambda x: len(self._unavoidable[x]), default=None)

    def between(self, starts: Iterable[Block], end: Block) -> set[Block]:
        return _reach(starts, lambda block: block.successors, end)


def passed_on(block: Block, index: int, stack: Sequence[Any], item: Any) -> list[Any]:
    """The stack as a successor gets it. `item` is what a `for` has found."""
    if block.ending is Ending.RETURN:
        return [stack[-1]]
    if block.ending is Ending.HAS_ITEM:
        return [*stack, item] if index == 0 else [*stack[:-1], *[item] * LEFT_BY_FOR]
    return list(stack if block.ending is Ending.JUMP or block.keeps[index] else stack[:-1])


def _ending(item: Instr) -> Ending:
    if item.name in _RETURNS:
        return Ending.RETURN
    if item.name == "FOR_ITER":
        return Ending.HAS_ITEM
    if item.name.endswith("_NONE"):
        return Ending.IS_NONE
    if "_IF_" in item.name:
        return Ending.TRUTH
    return Ending.JUMP if item.is_uncond_jump() else Ending.RAISE


def _step(stack: list[Slot], item: Instr) -> None:
    argument: Any = item.arg
    if item.name == "SWAP":
        stack[-1], stack[-argument] = stack[-argument], stack[-1]
    elif item.name == "PUSH_NULL":
        stack.append(Slot.NULL)
    elif item.name in ("LOAD_FAST_AND_CLEAR", "LOAD_SPECIAL"):
        stack.append(Slot.EITHER)
    elif (effect := item.stack_effect()) < 0:
        del stack[effect:]
    else:
        stack += [Slot.VALUE] * effect
    if item.name in _CALLS:
        stack[-1] = Slot.VALUE


def _is_same(a: Any, b: Instr) -> bool:
    return isinstance(a, Instr) and (a.name, a.location) == (b.name, b.location)


def _latest_first(blocks: Iterable[Block]) -> list[Block]:
    return sorted(blocks, key=lambda block: -block.start)


def _reach(
    starts: Iterable[Block], following: Callable[[Block], Iterable[Block]], stop: Block | None
) -> set[Block]:
    found: set[Block] = set()
    pending = list(starts)
    while pending:
        if (block := pending.pop()) is not stop and block not in found:
            found.add(block)
            pending += following(block)
    return found
