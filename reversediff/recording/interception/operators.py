"""Hooks on operators, subscripts and attributes, for what Python would not hand over to us.

Each gives back the object it was shown, or a detour: an object that takes its place for one
instruction, and performs the operation in a way that the recording can see.
"""

import operator
from collections.abc import Callable
from functools import cached_property, partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from reversediff.errors import ReverseDiffError, at_user_line
from reversediff.functions.complex.values import ComplexScalar, joined
from reversediff.functions.numpy.shaping import index
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.wrappers import ARITHMETIC, Wrapper, adapter_of
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.core import Value
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.interception.integers import is_integral
from reversediff.recording.interception.introspection import plain_type
from reversediff.recording.interception.python_numbers import (
    PythonOperand,
    either_way,
    is_either_way,
    is_narrow,
    with_other_dtype,
)
from reversediff.tracked.array import TrackedArray, view_of_plain
from reversediff.tracked.base import current_tape, peek, printed
from reversediff.tracked.plain import as_guarded, is_tracked, mapped, shown, traced_in
from reversediff.tracked.real import TrackedReal, is_python, is_undecided
from reversediff.tracked.text import made_from, sources_in

Follow = Callable[[Any], Any]

_ARITHMETIC = ARITHMETIC.keys() - {"divmod"}  # That is a function, which no hook is shown.
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_OPERATORS = (*_ARITHMETIC, *(f"i{name}" for name in _ARITHMETIC), *_MIRRORS)

# Types with no Python code of the user's behind their operators and attributes.
_SIMPLE = frozenset(
    {TrackedReal, TrackedArray, np.ndarray, np.float64, np.int64, np.bool_}
    | {int, float, bool, list, tuple, dict, type(None), ModuleType}
)
# Code that asks for these, as `getattr(x, "value", x)` does, expects a plain array's answer.
_TELLING = frozenset({"__class__", "value", "deriv", "origin", "index"})
_SEQUENCES = frozenset({list, tuple})
_SIMPLE_CONTAINERS = frozenset({TrackedArray, list, tuple, dict, str})


class Detour:
    """Hands whichever operator or subscript is applied to it to `perform(name, *operands)`."""

    __slots__ = ("_perform",)

    def __init__(self, perform: Callable[..., Any]) -> None:
        self._perform = perform


def _handed_over(name: str) -> Callable[..., Any]:
    return lambda self, *operands: self._perform(name, *operands)


for _name in (*_OPERATORS, "getitem", "setitem", "neg"):
    setattr(Detour, f"__{_name}__", _handed_over(_name))


class AttributeDetour:
    """Hands the reading or the writing of any attribute to `perform`."""

    __slots__ = ("_perform",)

    def __init__(self, perform: Callable[..., Any]) -> None:
        object.__setattr__(self, "_perform", perform)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "_perform")()

    def __setattr__(self, name: str, value: Any) -> None:
        object.__getattribute__(self, "_perform")(value)


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    """What a class or its bases define under `name`, with no descriptor run."""
    for base in kind.__mro__ if after is None else kind.__mro__[kind.__mro__.index(after) + 1 :]:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def is_users(function: Any) -> bool:
    return type(function) is FunctionType and home_of(function.__module__) is Home.USER


def operand(a: Any, b: Any, follow: Follow) -> Any:
    left, right = type(a), type(b)
    number = a if left is TrackedReal else b
    if type(number) is TrackedReal and number.tape.undecided and is_either_way(a, b):
        return Detour(partial(either_way, partial(_operated, follow), a))
    if (left is TrackedReal and a._is_python) or (right is TrackedReal and b._is_python):
        if is_python(a) and is_python(b):
            number.tape.note_python_number()
            return PythonOperand(a)
        if is_narrow(numpy := b if is_python(a) else a) or is_integral(numpy):
            return Detour(partial(with_other_dtype, a))
    if left in _SIMPLE and right in _SIMPLE:
        if (left in _SEQUENCES and _is_integer(b)) or (right in _SEQUENCES and _is_integer(a)):
            return Detour(partial(_repeating, a))
        if (left is list and _was_list(b)) or (right is list and _was_list(a)):
            return Detour(partial(_unless_joining, a))
        # NumPy takes twice as long as a Python float does to pass the operation on.
        is_double = left is np.float64 and right is TrackedReal and type(b.primal) is np.float64
        return float(a) if is_double else a
    if current_tape.get() is None:
        return a
    if left is str:
        return Detour(partial(_on_text, a)) if contains_traced(b) or sources_in(b) else a
    # Another library's own operator would take the tracked value for an array, or absorb it.
    if (adapter := adapter_of(a)) and not isinstance(a, Wrapper) and is_tracked(b):
        return Detour(partial(adapter.operate, a))
    if left in _SEQUENCES and (adapter := adapter_of(b)) and adapter.serves_subclasses:
        return Detour(partial(adapter.operate, a))  # As in `[x, y] * metres`.
    if any(home_of(x.__module__) is Home.USER or _is_polynomial(x) for x in (left, right)):
        return Detour(partial(_dispatch, follow, a))
    return a


def _is_polynomial(kind: type) -> bool:
    """NumPy's classes whose operators are in Python, and which may hold tracked coefficients."""
    return kind is np.poly1d or str(kind.__module__).startswith("numpy.polynomial.")


def _operated(follow: Follow, a: Any, name: str, b: Any) -> Any:
    return getattr(operator, f"__{name}__")(operand(a, b, follow), b)


def _is_integer(value: Any) -> bool:
    return type(value) is TrackedReal and value.dtype.kind in "iu"


def _repeating(a: Any, name: str, b: Any) -> Any:
    """A sequence times an integer is a longer sequence, and not an array of products."""
    if name in ("mul", "imul"):
        a, b = (int(x) if type(x) is TrackedReal else x for x in (a, b))
    return getattr(operator, f"__{name}__")(a, b)


def _was_list(value: Any) -> bool:
    """Whether this is an input that was given as a list, or a slice of one."""
    tape = current_tape.get() if type(value) is TrackedArray else None
    return tape is not None and value._storage in tape.lists


def _unless_joining(a: Any, name: str, b: Any) -> Any:
    if name in ("add", "iadd"):
        raise ReverseDiffError(
            at_user_line(
                "An input that is a list of numbers is taken for an array, so this + would add",
                "where lists join. Pass an array to add, or write [*a, *b] to join.",
            )
        )
    return getattr(operator, name)(a, b)


def _on_text(text: str, name: str, values: Any) -> Any:
    if name not in ("mod", "imod"):
        return getattr(operator, f"__{name}__")(text, values)
    result = text % mapped(shown, values)
    return made_from(result, [values, [printed(as_array(x), result) for x in traced_in(values)]])


def _dispatch(follow: Follow, a: Any, name: str, b: Any) -> Any:
    """Python's own rules for a binary operator, with the user's methods followed."""
    base = name if name in _ARITHMETIC or name in _MIRRORS else name[1:]
    reflection = _MIRRORS.get(base, f"r{base}")
    forward, backward = [(a, base, b)], [(b, reflection, a)]
    if type(a) is type(b):
        turns = forward + backward * (base in _MIRRORS)
    elif issubclass(type(b), type(a)) and (base in _MIRRORS or _overrides(b, a, reflection)):
        turns = backward + forward
    else:
        turns = forward + backward
    turns = [(a, name, b)] * (name != base) + turns
    methods = [(class_attribute(type(x), f"__{method}__"), x, y) for x, method, y in turns]
    # Sequences come to `+` and `*` last of all, by rules of their own.
    is_followed = any(is_users(found) or _is_polynomial(type(x)) for found, x, _ in methods)
    if isinstance(a, list | tuple | str) or not is_followed:
        return getattr(operator, f"__{name}__")(a, b)
    for method, x, y in methods:
        if method is not None:
            bound = method.__get__(x) if hasattr(method, "__get__") else method
            if (result := follow(bound)(y)) is not NotImplemented:
                return result
    # Nothing took it, so let Python compare identities or word the error.
    return getattr(operator, f"__{name}__")(a, b)


def _overrides(child: Any, parent: Any, name: str) -> bool:
    mine, theirs = (class_attribute(type(x), f"__{name}__") for x in (child, parent))
    return mine is not theirs


def container(a: Any, key: Any, follow: Follow) -> Any:
    kind = type(a)
    if kind in _SIMPLE_CONTAINERS or (kind is np.ndarray and type(key) is int):
        return a
    if kind is np.ndarray or isinstance(a, np.generic):
        if a.dtype.kind == "c" and contains_traced(key):
            return Detour(
                lambda _, key: joined(Pair(*(_looked_up(x, key) for x in (a.real, a.imag))))
            )
        is_lookup = contains_traced(key) and a.dtype.kind in "fiub"
        return Detour(lambda _, key: _looked_up(a, key)) if is_lookup else a
    if kind is TrackedReal or kind is ComplexScalar:
        return Detour(lambda _, key: _subscripted(a, key))
    if current_tape.get() is None:
        return a
    method = class_attribute(kind, "__getitem__")
    if is_users(method) or (type(method) is FunctionType and contains_traced(key)):
        return Detour(lambda _, key: follow(method)(a, key))
    return a


def _looked_up(table: Value, key: Any) -> Value:
    """A plain array at a tracked index, which needs no guard."""
    key = mapped(lambda item: as_guarded(item) if isinstance(item, Wrapper) else item, key)
    if type(table) is not np.ndarray or any(map(np.ndim, key if type(key) is tuple else (key,))):
        return index(table, key)
    # NumPy gives a view here, which sees later writes to the table.
    whole = view_of_plain(table)
    return table[mapped(as_guarded, key)] if whole is None else whole[key]


def _subscripted(scalar: Value, key: Any) -> Value:
    """As NumPy's scalars allow. TrackedReal has no such method, or NumPy would iterate over it."""
    items = key if type(key) is tuple else (key,)
    if any(
        type(item) is slice or type(item) is int or isinstance(item, np.integer) for item in items
    ):
        raise IndexError("invalid index to scalar variable.")
    return np.copy(scalar)[key]


def owner(a: Any, name: str, follow: Follow) -> Any:
    kind = type(a)
    if kind is TrackedReal and _lacks(a, name):
        return AttributeDetour(lambda: getattr(plain_type(a)(0), name))
    if (kind in _SIMPLE and name not in _TELLING) or current_tape.get() is None:
        return a
    if kind is TrackedReal or kind is TrackedArray:
        return AttributeDetour(lambda: getattr(plain_type(a)(0), name))
    getter: Callable[[], Any] | None
    if is_users(custom := class_attribute(kind, "__getattribute__")):
        getter = partial(follow(custom), a, name)
    elif kind is super:
        found = class_attribute(a.__self_class__, name, after=a.__thisclass__)
        getter = None if a.__self__ is a.__self_class__ else _getter_of(found, a.__self__, follow)
        return a if getter is None else AttributeDetour(getter)
    elif custom is object.__getattribute__ and (getter := _computed(a, name, follow)) is not None:
        pass
    elif _is_missing(a, name) and is_users(class_attribute(kind, "__getattr__")):
        getter = partial(custom, a, name)
    else:
        return a
    return AttributeDetour(partial(_get_attribute, getter, a, name, follow))


def _lacks(number: TrackedReal, name: str) -> bool:
    """Whether the plain function holds one of Python's numbers, which has no such attribute."""
    if not (number._is_python or is_undecided(number)) or hasattr(peek(number).item(), name):
        return False
    return not hasattr(plain_type(number), name)


def get_directly(follow: Follow, a: Any, name: str, /) -> Any:
    """`object.__getattribute__`."""
    return (_computed(a, name, follow) or partial(object.__getattribute__, a, name))()


def _is_missing(a: Any, name: str) -> bool:
    is_plain = class_attribute(type(a), "__getattribute__") is object.__getattribute__
    return is_plain and name not in _fields(a) and class_attribute(type(a), name) is None


def _fields(a: Any) -> Any:
    return object.__getattribute__(a, "__dict__") if type(a).__dictoffset__ else {}


def _computed(a: Any, name: str, follow: Follow) -> Callable[[], Any] | None:
    """What gives an attribute with hooks, if a descriptor of the user's works it out."""
    if (found := class_attribute(type(a), name)) is None or type(found) is FunctionType:
        return None
    if not hasattr(type(found), "__set__") and name in _fields(a):
        return None
    # On an object with nothing tracked in it, what is cached may outlive the recording.
    if type(found) is cached_property and is_users(found.func) and contains_traced(_fields(a)):
        return lambda: _fields(a).setdefault(name, follow(found.func)(a))
    return _getter_of(found, a, follow)


def _getter_of(found: Any, a: Any, follow: Follow) -> Callable[[], Any] | None:
    if is_users(method := class_attribute(type(found), "__get__")):
        return partial(follow(method), found, a, type(a))
    is_property = isinstance(found, property) and is_users(found.fget)
    return partial(follow(found.fget), a) if is_property else None


def _get_attribute(getter: Callable[[], Any], instance: Any, name: str, follow: Follow) -> Any:
    try:
        return getter()
    except AttributeError:
        if (fallback := class_attribute(type(instance), "__getattr__")) is None:
            raise
    return follow(fallback)(instance, name)


def unary(a: Any, name: str, follow: Follow) -> Any:
    """`-a`, `abs(a)` and their kin, with a method of the user's followed."""
    if type(a) not in _SIMPLE and is_users(method := class_attribute(type(a), f"__{name}__")):
        return follow(method)(a)
    return getattr(operator, name)(a)


def negated(a: Any, follow: Follow) -> Any:
    is_followed = type(a) not in _SIMPLE and current_tape.get() is not None
    return Detour(partial(unary, a, follow=follow)) if is_followed else a
