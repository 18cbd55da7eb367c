"""Rules and annotations that users add."""

from typing import Any

from reversediff.api.extending.annotation import array_leaf
from reversediff.api.extending.checking import check_gradient
from reversediff.api.extending.scalar_map import Forward
from reversediff.api.extending.subtapes import Checkpoint, Subtape
from reversediff.api.extending.ufunc_rules import elementwise
from reversediff.api.extending.user_primitive import Opaque, UserPrimitive
from reversediff.engine.calls import Function
from reversediff.primitives.core import Traced
from reversediff.primitives.elementwise import stop_gradient as _stop_gradient
from reversediff.recording.regions.purity import harmless
from reversediff.recording.structures.trees import flatten

__all__ = [
    "check_gradient",
    "checkpoint",
    "elementwise",
    "forward",
    "primitive",
    "skip",
    "stop_gradient",
    "subtape",
]


def primitive(g: Function) -> UserPrimitive:
    """Make `g` one instruction, differentiated by the rules given with `.vjp` and `.jvp`.

    `g` is any Python. It receives plain copies of its arguments at every replay, and may return
    a number, an array or a nest of them. Keyword arguments are passed to its rules too, and are
    not differentiated. Tracked values must reach it as arguments, never through a closure.
    """
    return UserPrimitive(g)


def skip(g: Function) -> Function:
    """Make `g` a `primitive` whose results have no derivative. It still runs at every replay."""
    return Opaque(g)


@harmless
def stop_gradient(x: Any) -> Any:
    """The value of `x`, or of a nest of arrays, held constant by every derivative being taken."""
    leaves, structure = flatten(x, array_leaf)
    if not any(isinstance(leaf, Traced) for leaf in leaves):
        return x
    return structure.filled_with([_stop_gradient(leaf).copy() for leaf in leaves])


def forward(g: Function) -> Function:
    """Make a function of scalars one broadcasting instruction, with partials from forward mode.

    Each element may take its own way through the branches of `g`.
    """
    return Forward(g)


def subtape(g: Function) -> Function:
    """Record `g` once for each signature and path, and put one instruction on the tape per call.

    Arrays and floats among its arguments may change from call to call. A new shape, or a new
    value of any other argument, records it again.
    """
    return Subtape(g)


def checkpoint(g: Function) -> Function:
    """Make `g` a `subtape` that keeps only its inputs, and runs again in the reverse sweep."""
    return Checkpoint(g)
