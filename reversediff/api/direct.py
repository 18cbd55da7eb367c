"""The route from a tape's method straight into machine code.

A small model takes less time than a Python call, so this route makes none. The native code does
every check of `x` and `out`, and gives NaN for what it cannot serve.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy import empty

from reversediff.api.calls import Call
from reversediff.api.paths import Path
from reversediff.primitives.core import Spec
from reversediff.tape.hazards import error_settings, raises_float_errors
from reversediff.tracked.base import current_tape

Method = TypeVar("Method", bound=Callable[..., Any])

_recording = current_tape.get


class Route:
    """A `Program.direct`, with NumPy's error settings at a time when they allowed replays."""

    __slots__ = ("call", "dtype", "error_settings", "shape")

    def __init__(self, call: Callable[[int], float], result: Spec) -> None:
        self.call = call
        self.shape, self.dtype = result
        self.error_settings = error_settings(None)

    @property
    def is_open(self) -> bool:
        """Whether a replay may serve a call made now."""
        is_quiet = error_settings(None) is self.error_settings or not raises_float_errors()
        return is_quiet and _recording() is None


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
            if (
                route is not None
                and not args
                # The usual case of `is_open`, without the cost of calling it.
                and (
                    (error_settings(None) is route.error_settings and _recording() is None)
                    or route.is_open
                )
            ):
                result = empty(route.shape, route.dtype) if out is None else out
                call, arrays = route.call, (x, result)
                value = call(id(arrays))
                if value == value:
                    return (value, result) if gives_value else result
            return method(self, x, *args, out=out)

        return cast(Method, quick)

    return decorate
