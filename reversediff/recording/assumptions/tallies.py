"""Whether what a subtape or a solver's callback stores may be read by the code around it.

Its later calls would store nothing. Its caller may be running with no hooks that watch, so the
answer comes from what the frames on the stack name, and from all that those things lead to.
"""

import dis
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FrameType, FunctionType

import numpy as np

from reversediff.recording.assumptions.outside import Draws
from reversediff.recording.assumptions.reads import Depth, Reads, State
from reversediff.recording.assumptions.sorts import CONTAINERS
from reversediff.recording.assumptions.walks import Walks
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.recorder import record_call
from reversediff.tracked.base import Tracked


def may_be_read(own: Reads, functions: Collection[FunctionType]) -> bool:
    """`own` are its reads, and `functions` those that it has run."""
    added = {slot for slot, state in own.slots.items() if state is not State.READ}
    if not added and not any(known.is_grown for known in list(own.known.values())):
        return False
    walks = Walks(reads := Reads(pins=False), Draws())
    walks.gives_up = False
    holders = [reads.root(holder) for holder in own.changed()]
    for function in functions:
        reads.root(function).depth = Depth.WHOLE  # So the walk stops there.
    # A frame does not show its cells, which must go by their names.
    cells = {
        name
        for function in functions
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
        if (id(cell), None) in added
    }
    for frame in _callers():
        names = set(_loaded_by(frame.f_code, [function.__code__ for function in functions]))
        if any((id(frame.f_globals), name) in added or name in cells for name in names):
            return True
        walks.add_names(names)
        for variables in (frame.f_locals, frame.f_globals):
            for value in [variables[name] for name in names if name in variables]:
                if not isinstance(value, np.ndarray | Tracked):
                    reads.root(value)
                    walks.assume(value, Depth.NAMED)
    is_reached = any(x.sort in CONTAINERS and x.depth > Depth.TYPE for x in holders)
    return is_reached or not added.isdisjoint(reads.slots)


def _callers() -> list[FrameType]:
    """The user's frames within the outermost recording."""
    frames: list[FrameType] = []
    count = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is record_call.__code__:
            count = len(frames)
        elif home_of(frame.f_globals.get("__name__")) is Home.USER:
            frames.append(frame)
        frame = frame.f_back
    return frames[:count]


def _loaded_by(code: CodeType, skipped: Collection[CodeType]) -> Iterator[str]:
    """The variables and attributes that it reads, but not those that it only closes over."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from () if step.argval in skipped else _loaded_by(step.argval, skipped)
        elif "LOAD_" in step.opname and step.opname not in ("LOAD_CONST", "LOAD_CLOSURE"):
            names = step.argval if type(step.argval) is tuple else [step.argval]
            # From Python 3.13, this is how a closure takes its cells.
            cells = code.co_cellvars + code.co_freevars if "_FAST" in step.opname else ()
            yield from (name for name in names if type(name) is str and name not in cells)
