"""What stands for one of SciPy's interpolators when it is built from tracked values.

It has the attributes that SciPy's has, and its methods read nothing else. So the same methods serve
one of SciPy's own, built from plain data, when that is called at a tracked point.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.registry import implements, missing_rule, public_name
from reversediff.tracked.base import seen_class
from reversediff.tracked.plain import as_guarded, has_derivative, mapped, shown, traced_in


class Interpolant(Wrapper):
    """The base of those stand-ins.

    Attributes:
        _FIELDS: The attributes that say all that there is to it.
    """

    _FIELDS: ClassVar[tuple[str, ...]]
    __class__ = property(seen_class)

    def __init__(self, kind: type, *fields: Any) -> None:
        self._kind_stood_for = kind
        vars(self).update(zip(self._FIELDS, fields, strict=True))

    def _built(self, *fields: Any) -> Any:
        """SciPy's object, given the fields as plain values."""
        raise NotImplementedError

    def _fields(self) -> list[Any]:
        return [vars(self)[name] for name in self._FIELDS]

    def _arrays(self) -> list[Value]:
        found = traced_in(self._fields())
        return [x for item in found for x in getattr(item, "_arrays", lambda x=item: [x])()]

    def _plain_type(self) -> type:
        return self._kind_stood_for

    def _converted(self, convert: Callable[[Any], Any]) -> Any:
        return self._built(*mapped(convert, self._fields()))

    def _example(self) -> Any:
        return self._converted(shown)

    def _as_plain(self) -> Any:
        return self._converted(as_guarded)

    def __getattr__(self, name: str) -> Any:
        """SciPy's other members serve as long as there is no derivative to lose."""
        if name.startswith("_") or not hasattr(example := self._example(), name):
            raise AttributeError(name)
        if has_derivative(self):
            raise missing_rule(f"{public_name(type(example))}.{name}")
        return getattr(self._as_plain(), name)


def methods_of(kind: type, *names: str) -> Callable[[type], type]:
    """Declare that these methods of the decorated class stand in for those of SciPy's class."""

    def register(ours: type) -> type:
        for name in names:
            implements(getattr(kind, name))(_unless_changed(kind, getattr(ours, name)))
        return ours

    return register


def _unless_changed(kind: type, method: Rule) -> Rule:
    """Other classes share SciPy's method, and it calls helpers that a subclass can replace."""

    @functools.wraps(method)
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> Value:
        subclasses = (x for x in type(self).__mro__ if not x.__module__.startswith("scipy."))
        replaced = {name for x in subclasses if x is not object for name in vars(x)}
        helpers = (x for x in replaced if x.startswith("_") and not x.startswith("__"))
        if not isinstance(self, kind) or any(callable(getattr(kind, x, None)) for x in helpers):
            raise missing_rule(f"{public_name(type(self))}.{method.__name__}")
        return method(self, *args, **kwargs)

    return checked


def at_axis(values: Value, points: int, axis: int) -> Value:
    """Move the first `points` axes, which are the points', to where the interpolated axis was."""
    if not axis or not points:
        return values
    return np.moveaxis(values, tuple(range(points)), tuple(range(axis, axis + points)))
