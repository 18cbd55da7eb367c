"""The commonest assumptions, as a table that native code goes through in one call.

Most of a small model's are that `np.exp` and the like are the objects that they were, and that a
few short arrays have not changed.

Without this, the benchmark `eight_schools` takes 1.3 times as long.
"""

from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from reversediff.recording.assumptions.claims import (
    IDENTICAL,
    SAME,
    SAME_ATOM,
    Assumptions,
    Place,
    Test,
)

# How a value is looked up in each kind of holder.
_LOOKUPS = {"{0}[{1}]": dict, "{0}.cell_contents": CellType, "{0}.__code__": FunctionType}

# If any check is in doubt then Python repeats them all, so each must be cheap.
_LARGEST_COMPARED = 1024


class Check(NamedTuple):
    """That a dict, a cell or a function holds an object, or else an array that equals `copy`."""

    holder: Any
    key: str | None
    expected: Any
    copy: Any


def separated(whole: Assumptions) -> tuple[list[Check], Assumptions, Assumptions]:
    """The checks, the assumptions that hold if those all pass, and the others."""
    tests = {id(x): check for x in whole.steps if type(x) is Test and (check := _as_check(x))}
    checked = whole.part([step for step in whole.steps if id(step) in tests], [])
    moved = {step for step in checked.steps if type(step) is Place}
    others = [x for x in whole.steps if id(x) not in tests and (type(x) is Test or x not in moved)]
    rest = whole.part(others, whole.inputs)
    rest.arguments = whole.arguments
    return list(tests.values()), checked, rest


def _as_check(test: Test) -> Check | None:
    if test.expression not in (IDENTICAL, SAME_ATOM, SAME):
        return None
    place, expected = test.operands
    if place.expression not in _LOOKUPS or not (root := place.operands[0]).is_root:
        return None
    holder, key = root.operands[0], next(iter(place.operands[1:]), None)
    if type(holder) is not _LOOKUPS[place.expression] or (type(holder) is dict) != (
        type(key) is str
    ):
        return None
    if type(expected) is Place:
        return None
    if test.expression != SAME:
        return Check(holder, key, expected, None)
    is_short = type(expected) is np.ndarray and expected.size <= _LARGEST_COMPARED
    return Check(holder, key, None, expected) if is_short else None
