"""Going through a function's blocks, down both arms of each test that varies.

Python runs each block. The walk only decides which comes next, and joins the arms where they meet:

    if x > 0:           c = x > 0
        y = log(x)      y1 = log(x)             while c is active
    else:
        y = -x          y2 = -x                 while not c is
    return y            y = where(c, y1, y2)

An arm that raises, or that the sandbox refuses, is taken back and becomes a guard.
"""

import traceback
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from reversediff.errors import NoRegion, raise_if_from_signal
from reversediff.recording.assumptions import hooks as watch
from reversediff.recording.regions.conditions import Condition
from reversediff.recording.regions.flow import Block, Ending, Slot, passed_on
from reversediff.recording.regions.forms import UNBOUND, Mismatch, form_of
from reversediff.recording.regions.lists import Unsettled
from reversediff.recording.regions.outline import Outline
from reversediff.recording.regions.sandbox import Sandbox
from reversediff.sites import Site, is_library
from reversediff.tracked.real import TrackedReal

# An arm that the function never takes may recurse, or loop, for ever.
_MOST_BLOCKS = 20_000
_DEEPEST_CALL = 12

# The live variables by name, and the stack's values by position.
State: TypeAlias = dict[str | int, Any]


class Edge(NamedTuple):
    """One way to arrive at a block."""

    condition: Condition
    state: State


Arrivals: TypeAlias = defaultdict[Block, list[Edge]]


class Frame(NamedTuple):
    outline: Outline
    globals: dict[str, Any]
    cells: tuple[CellType, ...]


class Walker:
    """Walks the blocks of one region, and of the functions that it calls.

    Args:
        run_loop: Gives the ways out of a loop, from this, a frame, the header and the way in.
        capacities: By name, how many iterations to allow a loop that may end early.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        run_loop: Callable[["Walker", Frame, Block, Edge], Arrivals],
        capacities: Mapping[Hashable, int],
    ) -> None:
        self.sandbox, self.heap, self.region = sandbox, sandbox.heap, sandbox.region
        self.capacities = capacities
        self._run_loop = run_loop
        self._blocks_left = _MOST_BLOCKS
        self._depth = 0

    def walk(self, frame: Frame, pending: Arrivals, inside: Container[Block]) -> Arrivals:
        """Go on from these arrivals until all that remain are outside."""
        while ready := [block for block in pending if block in inside]:
            block = min(ready, key=lambda block: block.rank)
            for edge in self._joined(pending.pop(block)):
                extend(pending, self._attempt(frame, block, edge))
        return pending

    def _attempt(self, frame: Frame, block: Block, edge: Edge) -> Arrivals:
        region, checkpoint = self.region, self.region.checkpoint()
        try:
            if block.loop:
                return self._run_loop(self, frame, block, edge)
            return self.step(frame, block, edge)
        except (NoRegion, Exception) as error:
            reason = as_refusal(error, frame.outline.site(block.start))
        region.roll_back(checkpoint)
        is_certain = region.simplest(edge.condition) is True
        if is_certain or self._blocks_left < 0 or (type(reason) is Unsettled and region.loops):
            raise reason
        region.refuse(edge.condition, reason)
        return defaultdict(list)

    def step(self, frame: Frame, block: Block, edge: Edge) -> Arrivals:
        outline, state = frame.outline, edge.state
        self._blocks_left -= 1
        if self._blocks_left < 0 or block.ending is Ending.RAISE:
            reason = "has too many ways through it" if self._blocks_left < 0 else "raises an error"
            raise NoRegion(reason, outline.site(block.end))
        if missing := [name for name in block.needs if state.get(name, UNBOUND) is UNBOUND]:
            raise Unsettled(f"may read {missing[0]} before assigning it", outline.site(block.start))
        self.region.switch(edge.condition)
        run = FunctionType(outline.compiled(block), frame.globals, None, None, frame.cells)
        keys: list[str | int] = [*_positions(block.stack), *sorted(block.reads)]
        results = run(*(state.get(key, UNBOUND) for key in keys))
        keys = [*_positions(block.final_stack), *sorted(block.stores)]
        return self.hand_on(
            block, Edge(edge.condition, state | dict(zip(keys, results, strict=True)))
        )

    def hand_on(self, block: Block, edge: Edge) -> Arrivals:
        """Take the test or the jump that ends a block."""
        conditions, test = self.region.conditions, edge.state.get(len(block.final_stack) - 1)
        outcome: Condition = True
        if block.ending is Ending.IS_NONE:
            outcome = test is None
        elif block.ending is Ending.TRUTH:
            truth: Any = test if type(test) is TrackedReal else self.sandbox.truth(test)
            outcome = self.region.test(truth) if type(truth) is TrackedReal else truth
        ways = conditions.both(edge.condition, outcome), conditions.unless(edge.condition, outcome)
        arrivals: Arrivals = defaultdict(list)
        for index, condition in enumerate(ways[: len(block.successors)]):
            extend(arrivals, self.along(block, index, Edge(condition, edge.state)))
        return arrivals

    def along(self, block: Block, index: int, edge: Edge, item: Any = None) -> Arrivals:
        """The arrival at one successor, if it is possible. `item` is what a `for` has found."""
        successor, arrivals = block.successors[index], Arrivals(list)
        stack = [edge.state.get(k) for k in range(len(block.final_stack))]
        state: State = {name: edge.state.get(name, UNBOUND) for name in sorted(successor.live)}
        state.update(enumerate(passed_on(block, index, stack, item)))
        if self.region.is_possible(edge.condition):
            arrivals[successor].append(Edge(edge.condition, state))
        return arrivals

    def _joined(self, edges: Sequence[Edge]) -> list[Edge]:
        """Arms whose variables are too unlike to merge go on apart."""
        groups: list[list[Edge]] = []
        for edge in edges:
            if self.region.is_possible(edge.condition):
                group = next((group for group in groups if _are_alike([*group, edge])), None)
                groups.append([edge]) if group is None else group.append(edge)
        return [self.merged(group) for group in groups]

    def merged(self, edges: Sequence[Edge]) -> Edge:
        if len(edges) == 1:
            return edges[0]
        region, conditions = self.region, [edge.condition for edge in edges]
        unions = [region.conditions.any(conditions[k:]) for k in range(len(edges))]
        region.switch(unions[0])
        tests = list(map(region.simplest, conditions, unions))
        state = {
            key: self.heap.merged(
                list(zip(tests, (edge.state[key] for edge in edges), strict=True))
            )
            for key in edges[0].state
        }
        return Edge(unions[0], state)

    def call(self, function: FunctionType, outline: Outline, arguments: Sequence[Any]) -> Any:
        """What a function returns, by any of its ways."""
        if self._depth >= _DEEPEST_CALL:
            raise NoRegion("calls functions too deeply")
        state: State = dict(zip(outline.parameters, arguments, strict=True))
        own = [CellType(*([state[x]] if x in state else ())) for x in outline.code.co_cellvars]
        for cell in own:
            watch.made(self.sandbox.born(cell))
        frame = Frame(outline, function.__globals__, (*own, *(function.__closure__ or ())))
        flow, active, start = outline.flow, self.region.active, len(self.region.events)
        pending = Arrivals(list, {flow.blocks[0]: [Edge(active, state)]})
        self._depth += 1
        try:
            edges = self.walk(frame, pending, flow.blocks)[flow.exit]
        finally:
            self._depth -= 1
        result = self.only(edges, start).state[0]
        self.region.switch(active)
        return result

    def only(self, edges: Sequence[Edge], start: int) -> Edge:
        """Several arrivals as one. If there are none, an arm since event `start` is to blame."""
        if not edges:
            raise self.region.first_refusal(start)
        return self.merged(edges)


def extend(arrivals: Arrivals, more: Mapping[Block, Iterable[Edge]]) -> None:
    for block, edges in more.items():
        arrivals[block] += edges


def as_refusal(error: BaseException, site: Site) -> NoRegion:
    raise_if_from_signal(error)
    if isinstance(error, NoRegion):
        return error.with_traceback(None)
    for frame, line in traceback.walk_tb(error.__traceback__):
        site = site if is_library(frame) else Site(frame.f_code, line)
    return NoRegion(f"raises {type(error).__name__} when it is tried ahead of time", site)


def _positions(stack: Sequence[Slot]) -> list[int]:
    return [k for k, slot in enumerate(stack) if slot is not Slot.NULL]


def _are_alike(edges: Sequence[Edge]) -> bool:
    try:
        for key in edges[0].state:
            form_of([edge.state[key] for edge in edges])
    except Mismatch:
        return False
    return True
