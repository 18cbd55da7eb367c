"""Subclasses of ndarray that only carry attributes, and leave arithmetic to NumPy."""

from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from reversediff.functions.wrappers.examples import on_examples
from reversediff.functions.wrappers.subclasses.adapter import NdarrayMethod, Subclasses
from reversediff.functions.wrappers.subclasses.subarray import Subarray, definition, not_covered
from reversediff.operands.wrappers import ADAPTERS, Call, Keywords, Wrapper, is_more_than_an_array

# What a subclass may define afresh. Its subscripts run as they are written.
_HARMLESS = frozenset(
    f"__{name}__"
    for names in (
        "module doc new init array_finalize array_priority init_subclass class_getitem",
        "repr str format dir hash reduce reduce_ex getstate setstate getitem setitem",
    )
    for name in names.split()
)
_INHERITED = frozenset({*dir(np.ndarray), "__getattr__", "__slots__"})


def changes_no_meaning(kind: type, base: type = np.ndarray) -> bool:
    """Whether the classes that `kind` adds to `base` leave its arithmetic as it is."""
    inherited = (_INHERITED | set(dir(base))) - _HARMLESS - {"__dict__", "__weakref__"}
    return all(
        _is_in_python(part) and all(name not in inherited or _is_note(name) for name in vars(part))
        for part in kind.__mro__
        if part not in base.__mro__
    )


def _is_in_python(kind: type) -> bool:
    methods = [
        vars(kind).get(name) for name in ("__array_finalize__", "__getitem__", "__setitem__")
    ]
    is_heap_type = kind.__flags__ & (1 << 9)
    return bool(is_heap_type) and all(x is None or type(x) is FunctionType for x in methods)


def _is_note(name: str) -> bool:
    """Python puts these into classes by itself."""
    return name in ("__annotations__", "__firstlineno__", "__static_attributes__")


class Tagged(Subarray):
    __slots__ = ()


class Labels(Subclasses):
    wrapper = Tagged

    def owns(self, kind: type) -> bool:
        return kind is Tagged or (is_more_than_an_array(kind) and changes_no_meaning(kind))

    def shaped_like(self, expected: Any, numbers: Any) -> Any:
        if isinstance(numbers, Wrapper):
            return numbers
        return super().shaped_like(expected, numbers)

    def apply(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        result = super().apply(function, args, kwargs, proceed)
        if type(result) is Tagged:
            self._check_attributes(result, args)
        is_in_c = isinstance(function, NdarrayMethod) or hasattr(function, "__self__")
        kinds = {x._subclass if type(x) is Tagged else type(x) for x in args}
        own = [
            x for x in kinds if self.owns(x) and definition(x, "__getitem__")[0] is not np.ndarray
        ]
        # NumPy's functions may use a subclass's own subscripts, to an end that they do not expect.
        if own and not is_in_c and result is not None and "out" not in kwargs:
            bare = on_examples(function, *self.numbers(args), **self.numbers(kwargs))
            if not _are_equal(bare, on_examples(function, *args, **kwargs)):
                raise not_covered(own[0], "its subscripts change what NumPy computes")
        return result

    def view(self, array: Any, kind: type) -> Any:
        self._check_attributes(result := super().view(array, kind), ())
        return result

    def binary(self, left: Any, name: str, right: Any) -> Any:
        if type(result := super().binary(left, name, right)) is Tagged:
            self._check_attributes(result, (left, right))
        return result

    def _check_attributes(self, result: Any, args: Sequence[Any]) -> None:
        """One that `__array_finalize__` computes from the numbers would not follow them."""
        sources = [x for arg in args for x in (arg if type(arg) in (list, tuple) else [arg])]
        given = [x for source in sources for x in getattr(source, "__dict__", {}).values()]
        for name, value in vars(result).items():
            if isinstance(value, np.ndarray | np.generic) and not any(
                x is value or (type(x) is type(value) and _are_equal(x, value)) for x in given
            ):
                raise not_covered(result._subclass, f"its attribute {name} is computed")

    def key(self, value: Any) -> Hashable:
        try:
            return tuple((name, _frozen(x)) for name, x in getattr(value, "__dict__", {}).items())
        except TypeError:
            return None


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    a, b = np.asarray(a), np.asarray(b)
    return a.shape == b.shape and bool(np.all((a == b) | ((a != a) & (b != b))))


def _frozen(label: Any) -> Hashable:
    if type(label) in (list, tuple, dict):
        return type(label), *map(_frozen, label.items() if type(label) is dict else label)
    if label is None or type(label) in (str, int, float, bool) or isinstance(label, np.generic):
        return repr(label)
    raise TypeError


ADAPTERS.append(Labels())
