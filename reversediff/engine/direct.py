"""The route from a tape's method straight into machine code.

A small model takes less time than a few Python calls, so this route makes none. The native code
does every check of `x` and `out`, and gives NaN for what it cannot serve.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from math import nan
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy import empty

from reversediff.engine.calls import Call
from reversediff.engine.paths import Path
from reversediff.primitives.core import Spec
from reversediff.tape.hazards import error_settings, raises_float_errors
from reversediff.tracked.base import current_tape

if TYPE_CHECKING:
    from reversediff.native.direct_calls import DirectCall

Method = TypeVar("Method", bound=Callable[..., Any])

_recording = current_tape.get


class Route:
    """A `Program.direct`, with NumPy's error settings at a time when they allowed replays."""

    __slots__ = ("direct", "dtype", "error_settings", "shape")

    def __init__(self, direct: "DirectCall", result: Spec) -> None:
        self.direct = direct
        self.shape, self.dtype = result
        self.error_settings = error_settings(None)

    @property
    def is_open(self) -> bool:
        """Whether a replay may serve a call made now."""
        is_quiet = error_settings(None) is self.error_settings or not raises_float_errors()
        return is_quiet and _recording() is None

    def run(self, out: Any, x: Any, v: Any) -> float:
        """Fill `out` and give the value, or give NaN if the call needs the general route."""
        direct = self.direct
        try:
            del direct.is_free
        except AttributeError:
            return nan
        try:
            direct.mailbox[:] = out, x, v
            return direct.function()
        finally:
            direct.mailbox[:] = None, None, None
            direct.is_free = True


def takes_one_array(path: Path) -> bool:
    """Whether a path was recorded for one bare array, with no `args` and no Params."""
    inputs = path.graph.inputs
    return len(inputs) == path.count == 1 and path.key == _key_of_array(inputs[0].spec)


@lru_cache(maxsize=64)
def _key_of_array(spec: Spec) -> Hashable:
    return Call(np.broadcast_to(spec.dtype.type(0), spec.shape), reads_args=True).key


def tries_direct_route(*, gives_value: bool = False) -> Callable[[Method], Method]:
    """Make a method of `(x, *args, out)` try the tape's `_route` first."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def quick(self: Any, x: Any, *args: Any, out: Any = None) -> Any:
            route = self._route
            # This spells out `is_open` and `run`, since calling them would add a fifth to the time.
            if (
                route is not None
                and not args
                and (
                    (error_settings(None) is route.error_settings and _recording() is None)
                    or route.is_open
                )
            ):
                result = empty(route.shape, route.dtype) if out is None else out
                direct = route.direct
                function, mailbox = direct.function, direct.mailbox
                try:
                    del direct.is_free
                except AttributeError:
                    value = nan
                else:
                    try:
                        mailbox[0], mailbox[1] = result, x
                        value = function()
                    finally:
                        mailbox[0] = mailbox[1] = None
                        direct.is_free = True
                if value == value:
                    return (value, result) if gives_value else result
            return method(self, x, *args, out=out)

        return cast(Method, quick)

    return decorate
