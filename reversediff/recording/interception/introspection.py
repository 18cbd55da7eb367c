"""What `isinstance` and `type` say of a tracked value: what they would have said of a plain one."""

import sys
from typing import Any

from reversediff.operands.wrappers import Wrapper
from reversediff.recording.structures.derived import Withheld
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.real import TrackedReal, possible_types


def plain_type(value: Any) -> type:
    stands_in = isinstance(value, TrackedReal | TrackedArray | Wrapper | Withheld)
    kind: type = value._plain_type() if stands_in else type(value)
    return kind


def type_of(value: Any, /, *rest: Any, **options: Any) -> type:
    if not rest:
        return plain_type(value)
    bases, namespace = rest
    # `type` would take the module's name from this frame.
    module = sys._getframe(1).f_globals.get("__name__")
    return type(value, bases, {"__module__": module, **namespace}, **options)


def is_instance(value: Any, kinds: Any, /) -> bool:
    if len(answers := {isinstance(kind(0), kinds) for kind in possible_types(value)}) == 1:
        return answers.pop()
    if (kind := plain_type(value)) is type(value):
        return isinstance(value, kinds)
    if type(value) is Withheld:
        return issubclass(kind, kinds)
    # TrackedReal is registered as a `numbers.Real`, which a tracked truth value is not.
    asks_for_ours = isinstance(value, kinds) and not isinstance(0.0, kinds)
    return asks_for_ours or isinstance(
        value._example() if isinstance(value, Wrapper) else kind(0), kinds
    )


def pattern(kind: Any, subject: Any) -> Any:
    """The class to match `subject` against, for `case kind():`."""
    if plain_type(subject) is type(subject):
        return kind
    return type(subject) if is_instance(subject, kind) else type(None)


def has_attribute(value: Any, name: str, /) -> bool:
    if isinstance(value, Wrapper):
        return hasattr(value._example(), name)
    kind = plain_type(value)
    return hasattr(value if kind is type(value) else kind, name)
