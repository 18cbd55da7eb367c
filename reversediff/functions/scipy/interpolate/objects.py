"""What stands for one of SciPy's interpolators when it is built from tracked values.

It has the attributes that SciPy's has, and its methods read nothing else. So the same methods serve
one of SciPy's own, built from plain data, when that is called at a tracked point.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from reversediff.functions.arguments import as_doubles
from reversediff.functions.complex.values import as_value, for_complex, holding
from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.core import R, Rule, Value
from reversediff.primitives.registry import implements, missing_rule, public_name, unsupported
from reversediff.tracked.base import seen_class
from reversediff.tracked.plain import as_guarded, has_derivative, mapped, shown, traced_in

# These only read their object, so a plain copy will do for them.
_READERS = frozenset({"insert_knot", "partial_derivative"})


class Interpolant(Wrapper):
    """The base of those stand-ins.

    Attributes:
        _FIELDS: The attributes that say all that there is to it.
        _VALUES: Those in which it is linear, and which may be complex.
    """

    _FIELDS: ClassVar[tuple[str, ...]]
    _VALUES: ClassVar[tuple[str, ...]] = ()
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
        """Some of SciPy's other methods serve as long as there is no derivative to lose."""
        if name.startswith("_") or not hasattr(example := self._example(), name):
            raise AttributeError(name)
        if name not in _READERS or has_derivative(self):
            raise missing_rule(f"{public_name(type(example))}.{name}")
        return getattr(self._as_plain(), name)


_STAND_INS: dict[type, type[Interpolant]] = {}
Stands = TypeVar("Stands", bound=type[Interpolant])


def methods_of(kind: type, *names: str) -> Callable[[Stands], Stands]:
    """Declare that these methods of the decorated class stand in for those of SciPy's class."""

    def register(ours: Stands) -> Stands:
        _STAND_INS[kind] = ours
        for name in names:
            setattr(ours, name, _by_parts(ours, getattr(ours, name)))
            implements(getattr(kind, name))(_unless_changed(kind, getattr(ours, name)))
        return ours

    return register


def _unless_changed(kind: type, method: Rule) -> Rule:
    """Other classes share SciPy's method, and it calls helpers that a subclass can replace."""

    @functools.wraps(method)
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> Value:
        subclasses = (x for x in type(self).__mro__ if not x.__module__.startswith("scipy."))
        replaced = {name for x in subclasses if x is not object for name in vars(x)}
        replaced.discard(method.__name__)
        helpers = (x for x in replaced if x.startswith("_") and not x.startswith("__"))
        if not isinstance(self, kind) or any(callable(getattr(kind, x, None)) for x in helpers):
            raise missing_rule(f"{public_name(type(self))}.{method.__name__}")
        return method(self, *args, **kwargs)

    return checked


def _part(value: Any, name: str) -> Any:
    """The real or the imaginary part of an interpolator, or of one of its values."""
    for kind, ours in _STAND_INS.items():
        if isinstance(value, (kind, ours)):
            fields = {field: getattr(value, field, None) for field in ours._FIELDS}
            fields |= {field: _part(fields[field], name) for field in ours._VALUES}
            return ours(kind, *fields.values())
    if type(value) is tuple:
        return tuple(_part(item, name) for item in value)
    return value if isinstance(value, str | None) else getattr(np, name)(as_value(value))


def _whole(re: Any, im: Any) -> Any:
    """What has these two parts."""
    if isinstance(re, Interpolant):
        vars(re).update({x: _whole(vars(re)[x], vars(im)[x]) for x in re._VALUES})
        return re
    if type(re) is tuple:
        return tuple(map(_whole, re, im))
    return re if isinstance(re, str | None) else holding(*(as_doubles(x).copy() for x in (re, im)))


def _by_parts(ours: type[Interpolant], method: Rule) -> Rule:
    @functools.wraps(method)
    def lifted(self: Any, /, *args: Any, **kwargs: Any) -> Value:
        if not ours._VALUES or getattr(self, ours._VALUES[0]).dtype.kind != "c":
            return method(self, *args, **kwargs)
        return _whole(*(method(_part(self, name), *args, **kwargs) for name in ("real", "imag")))

    return lifted


def linear_in(function: Any, *carriers: str) -> Callable[[R], R]:
    """As `implements`, where these arguments may be complex. The first says whether they are."""

    def register(rule: R) -> R:
        @for_complex(function)
        def lifted(*args: Any, **kwargs: Any) -> Any:
            (call := inspect.signature(rule).bind(*args, **kwargs)).apply_defaults()
            given = call.arguments
            is_named = isinstance(given.get("bc_type"), str | None)
            if not is_named or as_value(given[carriers[0]]).dtype.kind != "c":
                raise unsupported(public_name(function), "only its values can be complex")
            parts = ({x: _part(given[x], name) for x in carriers} for name in ("real", "imag"))
            return _whole(*(rule(**given | part) for part in parts))

        return implements(function)(rule)

    return register


def kept(a: Any) -> Value:
    """An array as SciPy's objects keep one: later writes reach it only if it was contiguous."""
    a = as_doubles(a)
    return a.copy() if a.ndim and not a.flags.c_contiguous else a


def at_axis(values: Value, points: int, axis: int) -> Value:
    """Move the first `points` axes, which are the points', to where the interpolated axis was."""
    if not axis or not points:
        return values
    return np.moveaxis(values, tuple(range(points)), tuple(range(axis, axis + points)))
