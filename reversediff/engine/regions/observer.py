"""The watcher of a recording that has regions."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from reversediff.engine.regions.policy import Habits
from reversediff.engine.regions.recorder import Regions
from reversediff.errors import NoRegion
from reversediff.recording.assumptions import Observer
from reversediff.recording.interception.callees import HOOKS, intercepted
from reversediff.recording.interception.following import Follower
from reversediff.recording.regions.entries import BranchRewriter, LoopRewriter
from reversediff.recording.regions.sandbox import is_ambiguous
from reversediff.recording.regions.stand_ins import INTEGERS, USUAL
from reversediff.tape.columns import Tape
from reversediff.tracked.base import current_tape

_BY_ID = {id(function): stand_in for function, stand_in in INTEGERS.items()}


def _callee(function: Any) -> Any:
    """Once calls go different ways, `int(x)` stays tracked until something needs the number."""
    return partial(_whole, function) if id(function) in _BY_ID else intercepted(function)


def _whole(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    tape = current_tape.get()
    regions = tape.watchers[0].regions if tape is not None and tape.watchers else None
    is_ours = regions is not None and args and getattr(args[0], "tape", None) is regions.tape
    if regions is None or not is_ours or (result := _BY_ID[id(function)](*args, **kwargs)) is USUAL:
        return intercepted(function)(*args, **kwargs)
    regions.is_used = True
    return result


_WITH_LOOPS = Follower(HOOKS, LoopRewriter)
_WITH_BRANCHES = Follower(HOOKS._replace(callee=_callee), BranchRewriter)


class RegionObserver(Observer):
    regions: Regions

    def __init__(
        self, wanted: Collection[int], habits: Habits, outer: Observer | None = None
    ) -> None:
        super().__init__(wanted, outer)
        self.regions = Regions(habits)
        if habits.obstacle is None:
            self.follower = _WITH_BRANCHES if habits.merges else _WITH_LOOPS

    def begin(self, objects: Sequence[Any], tape: Tape | None) -> None:
        super().begin(objects, tape)
        assert tape is not None
        self.regions.tape = tape

    def follow(self, function: FunctionType) -> Callable[..., Any]:
        trace = self.regions.trace
        return super().follow(function) if trace is None else trace.follow(self, function)

    def compared(self, a: Any, b: Any) -> None:
        if self.regions.is_used and a is not b and is_ambiguous(a, b):
            raise NoRegion("asks whether two numbers, arrays or containers are one object")
        super().compared(a, b)

    def caught(self, error: BaseException) -> None:
        """Python's numbers raise where NumPy's do not, and a region's arrays may be read-only."""
        if self.regions.is_used and isinstance(error, ArithmeticError | TypeError | ValueError):
            self.regions.doubt = NoRegion("catches an error that a region may have led to")
        super().caught(error)
