"""Reading what a tape's constructor is given: shapes or an example, with `args` or without."""

import inspect
from enum import Enum, auto
from typing import Any

import numpy as np

from reversediff.engine.calls import Call, Function
from reversediff.recording.structures.trees import Leaf

ARRAY = "an array or a number"


def as_shapes(x: Any) -> Any:
    """Stand-in arrays if `x` is a shape or a tuple of shapes, and otherwise None."""

    def is_length(item: Any) -> bool:
        return isinstance(item, int | np.integer) and not isinstance(item, bool)

    def is_shape(item: Any) -> bool:
        return type(item) is tuple and all(map(is_length, item))

    if is_length(x) or is_shape(x):
        return np.broadcast_to(0.0, x)
    if type(x) is not tuple or not any(is_shape(item) or is_length(item) for item in x):
        return None
    if not all(map(is_shape, x)):
        raise TypeError(f"expected either shapes, as tuples, or example inputs, got a mix: {x!r}")
    return tuple(np.broadcast_to(0.0, shape) for shape in x)


def container_of(call: Call) -> str:
    """What kind of thing `x` is, in words."""
    if type(call.structure) is Leaf:
        return ARRAY
    return "a dict" if isinstance(call.x, dict) else f"a {type(call.x).__name__} of arrays"


class Wants(Enum):
    """What a function takes after `x`."""

    NOTHING = auto()
    MORE = auto()
    UNKNOWN = auto()


def wants_beyond(f: Function, x: Any) -> Wants:
    """Whether the signature of `f` asks for arguments after `x`."""
    try:
        signature = inspect.signature(f)
    except (TypeError, ValueError):
        return Wants.UNKNOWN
    try:
        bound = signature.bind_partial(*(x if type(x) is tuple else (x,)))
    except TypeError:
        return Wants.NOTHING
    rest = [p for name, p in signature.parameters.items() if name not in bound.arguments]
    if any(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in rest):
        return Wants.MORE
    is_open = any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())
    return Wants.UNKNOWN if is_open else Wants.NOTHING
