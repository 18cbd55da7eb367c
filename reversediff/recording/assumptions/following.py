"""Calling a function with the hooks that watch."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from reversediff.recording.assumptions.calls import note_call
from reversediff.recording.assumptions.copies import NotACopy
from reversediff.recording.assumptions.reads import Depth
from reversediff.recording.assumptions.rewrite import WatchingRewriter
from reversediff.recording.assumptions.watcher import Watcher
from reversediff.recording.interception.callees import HOOKS, intercepted, plain_follower
from reversediff.recording.interception.following import Follower
from reversediff.tracked.base import current_tape


class Observer(Watcher):
    """The watcher that a tape holds, through which interception follows each Python function."""

    follower = Follower(HOOKS, WatchingRewriter)

    # What records loops and branches as regions, if anything does.
    regions: Any = None

    def follow(self, function: FunctionType) -> Callable[..., Any]:
        # Logging keeps state, such as the time and its caches, that no result depends on.
        if str(function.__globals__.get("__name__")).partition(".")[0] == "logging":
            return plain_follower.function(function)
        return self.with_defaults(self.follower.function(function), function)

    def with_defaults(self, copy: FunctionType, function: FunctionType) -> FunctionType:
        """Note that `function` is about to run, and give `copy` its defaults as they now stand."""
        for watcher in self.chain:
            defaults, by_name = watcher.enter(function)
            if defaults is not function.__defaults__ or by_name is not function.__kwdefaults__:
                copy.__defaults__, copy.__kwdefaults__ = defaults, by_name
        return copy

    def call(self, function: Any, objects: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function that is being recorded. `objects` are the settings in its arguments."""
        self.begin(objects, current_tape.get())
        while type(function) is partial:
            function, first, keywords = self.unbound(function)
            args, kwargs = (*first, *args), keywords | kwargs
        self.reads.root(function)
        self.walks.assume(function, Depth.DATA)
        for watcher in self.chain:
            note_call(watcher, function, args, kwargs)
        result = intercepted(function)(*args, **kwargs)
        for watcher in self.chain:
            watcher.reads.pin_all(watcher.taken_apart(result))
        if not self.reads.pins and (conflict := self.routines.conflict()):
            raise NotACopy(f"calls a function that {conflict}")
        return result
