"""The points at which rewritten code asks whether a value should be swapped for another."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

Hook = Callable[..., Any]


class Unhooked:
    """A callable of ours, which needs no substitute since it follows what it wraps by itself."""

    # The attributes that hold the user's callables, through which assumptions find them.
    _WRAPPED: ClassVar[tuple[str, ...]] = ()

    def _inlined(self) -> Hook | None:
        """What a region may call in its place, if anything."""
        return None


class Hooks(NamedTuple):
    """What rewritten code calls. Most return their first argument, or a substitute for it.

    Attributes:
        callee: `(g)`, before `g(...)`.
        owner: `(a, name)`, before `a.name`.
        operand: `(a, b)`, before `a + b`, `a < b` and their kin.
        negated: `(a)`, before `-a`.
        identity: `(a)`, for each side of an `is`.
        container: `(a, key)`, before `a[key]`.
        accumulator: `(a, b)`, before `operand`, for an `a += b` whose result goes back into a
            local variable, an attribute or an item.
        target: `(a, key, value)`, before `a[key] = value`.
        local_target: Before `target`, where `a` is a local variable, which a substitute replaces.
        attribute_target: `(a, value, name)`, before `a.name = value`.
        global_value: `(value, name)`, before a global variable is assigned.
        cell_value: `(cell, value)`, before a nonlocal one is.
        pattern: `(kind, subject)`, before `case kind():`.
        caught: `(error)`, on entering an `except` or `finally` clause.
        joined: `(parts)`, which it turns into the f-string that they make.
    """

    callee: Hook
    owner: Hook
    operand: Hook
    negated: Hook
    identity: Hook
    container: Hook
    accumulator: Hook
    target: Hook
    local_target: Hook
    attribute_target: Hook
    global_value: Hook
    cell_value: Hook
    pattern: Hook
    caught: Hook
    joined: Hook
