"""What a recording's assumptions would keep alive, if it outlasted the function's data."""

import sys
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any

import numpy as np

from reversediff.recording.assumptions.claims import Assumptions, Place, Test
from reversediff.recording.assumptions.reads import PINNED
from reversediff.recording.assumptions.sorts import Sort, is_of_a_module, sort_of
from reversediff.recording.interception.operators import is_users
from reversediff.tracked.param import Param


def held_objects(assumptions: Assumptions) -> Iterator[Any]:
    """Those that must be the very same, other than a program's definitions."""
    for step in assumptions.steps:
        if type(step) is Place and step.is_root:
            value = step.operands[0]
        elif step.expression == PINNED:
            value = step.operands[1]()
        else:
            continue
        if not _is_a_definition(value):
            yield value


def _is_a_definition(value: Any) -> bool:
    if type(value) is dict:
        return value is sys.modules or is_of_a_module(value)
    sort = sort_of(value)
    if sort is Sort.FIXED and not hasattr(value, "__wrapped__"):
        if str(type(value).__module__).startswith("scipy.stats"):
            return any(value is family for family in vars(sys.modules["scipy.stats"]).values())
        return not isinstance(value, Param | CellType)
    if type(value) in (classmethod, staticmethod):
        return True  # Its class is held too, and is judged by itself.
    if type(value) is FunctionType and not is_users(value) and value.__closure__ is None:
        return True
    if not isinstance(name := getattr(value, "__qualname__", None), str):
        return sort is Sort.NAMESPACE
    found: Any = sys.modules.get(value.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is value


def copied_bytes(assumptions: Assumptions) -> dict[Place, int]:
    """The size of each copy that data is compared with."""
    tests = (step.operands for step in assumptions.steps if type(step) is Test)
    return {x[0]: size for x in tests if (size := _size_of(x[-1]))}


def _size_of(copy: Any) -> int:
    if type(copy) is np.ndarray:
        return copy.nbytes
    if type(copy) in (list, tuple, dict):
        items = copy.values() if type(copy) is dict else copy
        return sys.getsizeof(copy) + sum(map(_size_of, items))
    return len(copy) if type(copy) in (bytes, str) else 0
