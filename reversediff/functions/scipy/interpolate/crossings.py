"""Where a spline crosses a level. SciPy finds the places, and Newton's method makes them move."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.primitives.composite import held
from reversediff.primitives.core import FLOAT, Primitive, Rule, Spec, Value
from reversediff.primitives.elementwise import stop_gradient
from reversediff.primitives.guards import GuardFailed
from reversediff.primitives.registry import unsupported
from reversediff.tracked.plain import mapped, shown

# Each step from an exact root doubles the number of its derivatives that are right: 1, 3, 7.
_STEPS = 3
# A root counts as simple if a step moves it by less than this fraction of the scale of x.
_SLACK = 1e-9


def _found(*arrays: Value, find: Rule, count: int) -> Value:
    if len(places := find(*map(np.array, arrays))) != count:
        raise GuardFailed
    return places


# What `find` gives, for as long as that is `count` numbers. They have no derivative.
found = Primitive(
    "found",
    _found,
    lambda *specs, find, count: Spec((count,), FLOAT),
    raises=(GuardFailed,),
    builtin=False,
)


def crossings(find: Rule, arrays: Sequence[Value], curve: Rule) -> Value:
    """The roots of `curve(x, nu)`, which `find` gives from the arrays. The knots come first."""
    example: Any = mapped(shown, list(arrays))
    start = found(*arrays, find=find, count=len(find(*map(np.array, example))))
    if not start.size:
        return start
    with np.errstate(all="ignore"):
        first_step = curve(start, 0) / curve(start, 1)
    reach = abs(start) + abs(held(arrays[0][-1] - arrays[0][0]))
    if not np.all(abs(held(first_step)) < _SLACK * reach):
        raise unsupported("A spline's root", "the spline is flat there, or jumps")
    roots = start - first_step
    for _ in range(_STEPS - 1):
        roots = roots - curve(roots, 0) / curve(roots, 1)
    return start + (roots - stop_gradient(roots))
