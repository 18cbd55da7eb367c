"""Taking nested values apart into arrays, and putting results together in the same form."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from reversediff.errors import TapeLimitError, at_user_line
from reversediff.operands.coercion import COMPLEX
from reversediff.operands.wrappers import adapter_of
from reversediff.primitives.core import FLOAT, Value
from reversediff.recording.structures.atoms import atom_key, same_atom
from reversediff.recording.structures.containers import Opened, Opening, kinds_of_keys, opened
from reversediff.recording.structures.generated import FunctionText, as_tuple
from reversediff.recording.structures.leaves import (
    LeafRule,
    input_leaf,
    is_split,
    no_leaf,
    vector_leaf,
)
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import current_tape
from reversediff.tracked.real import TrackedReal, as_python_float

_DEEPEST = 100


class Matched:
    """The names that generated code has given to the parts of a value.

    Attributes:
        leaves: Each is an array or a float, whose shape and dtype are still to be tested.
        settings: By the structure that stands for each.
    """

    def __init__(self) -> None:
        self.leaves: list[str] = []
        self.settings: dict[Structure, str] = {}


class Structure:
    """The form of a nested value.

    Attributes:
        key: Equal for two values that differ only in the contents of leaves and of `objects`.
    """

    __slots__ = ("key",)
    key: Any

    def filled_with(self, leaves: Sequence[Value]) -> Any:
        return self.fill(iter(leaves))

    def filled_with_derivatives(self, leaves: Sequence[Value]) -> Any:
        """Even that by a Python float is one of NumPy's, as it is when nothing is tracked."""
        return self.fill(iter(leaves), keeps_floats=False)

    def fill(self, supply: Iterator[Value], *, keeps_floats: bool = True) -> Any:
        raise NotImplementedError

    def emptied(self) -> "Structure":
        """One that matches the same values and keeps no part of this one alive. It cannot fill."""
        return self

    def walk(self, path: str = "") -> Iterator[tuple[str, "Structure"]]:
        """This and everything in it, each with the subscripts and attributes that reach it."""
        yield path, self

    @property
    def is_plain(self) -> bool:
        """Whether any sort of array can fill it, since no part is a table or the like."""
        return True

    def floats(self) -> list[bool]:
        """For each leaf, whether it is a Python float."""
        return []

    def settings(self) -> list["Setting"]:
        return []

    def objects(self) -> list["Setting"]:
        """The settings that are not atoms, and so may change or be swapped under the same key."""
        return [setting for setting in self.settings() if not setting.is_atom]

    @property
    def spelling(self) -> Hashable:
        """What `spell_match` depends on beside the key, such as a list in place of an array."""
        return None

    def spell_match(self, text: FunctionText, name: str, matched: Matched) -> None:
        """Write the tests that the value called `name` has this form."""
        raise NotImplementedError

    def spell_fill(self, text: FunctionText, supply: Iterator[str], matched: Matched) -> str:
        """`fill` as an expression."""
        raise NotImplementedError


class Leaf(Structure):
    """An array or a number.

    Attributes:
        is_float: Whether it is a Python float, whose type and arithmetic it keeps.
    """

    __slots__ = ("_given", "_is_named", "_is_ready", "_ndim", "_rule", "_wrap", "is_float")

    def __init__(self, value: Any, leaf: Value, rule: LeafRule, is_named: bool) -> None:
        kind = self._given = type(value)
        self._rule, self._is_named, self._ndim = rule, is_named, len(leaf.shape)
        self._is_ready = leaf is value and kind is np.ndarray and leaf.flags.c_contiguous
        # An int that is taken for a float becomes NumPy's, whether or not it is tracked.
        is_python = kind is TrackedReal and value._is_python and value.dtype == leaf.dtype
        self.is_float = kind is float or is_python
        labels, self._wrap = None, None
        adapter = adapter_of(value) if rule is input_leaf else None
        if leaf is not value and rule in (input_leaf, vector_leaf) and is_split(value, leaf):
            adapter = COMPLEX.adapter
        if adapter is not None:
            labels, self._wrap = adapter.like(value)
        is_array = type(leaf) in (np.ndarray, TrackedArray)
        self.key = leaf.shape, leaf.dtype, is_array, labels

    @property
    def is_plain(self) -> bool:
        return self._wrap is None

    @property
    def is_complex(self) -> bool:
        return type(labels := self.key[-1]) is tuple and labels[0] is complex

    def fill(self, supply: Iterator[Value], *, keeps_floats: bool = True) -> Any:
        value = next(supply)
        if keeps_floats and self.is_float and type(value) is TrackedReal and value.dtype == FLOAT:
            return as_python_float(value)
        is_listed = self._given is list and type(value) is TrackedArray
        if is_listed and (tape := current_tape.get()) is not None:
            tape.lists.add(value._storage)
        return self._wrap(value) if self._wrap else value

    def floats(self) -> list[bool]:
        return [self.is_float]

    @property
    def spelling(self) -> Any:
        return self._given, self._is_ready

    def spell_match(self, text: FunctionText, name: str, matched: Matched) -> None:
        is_vector = self._given in (list, tuple) and self._ndim == 1 and self._wrap is None
        if not (self._is_ready and self._ndim):
            text.require(f"type({name}) is {text.constant(self._given)}")
        if is_vector:
            name = text.let(f"{text.constant(np.array)}({name})")
        elif not self._is_ready and self._given not in (float, np.float64):
            name = text.let(f"{text.constant(self._converted)}({name})")
        matched.leaves.append(name)

    def _converted(self, value: Any) -> Value:
        leaf = self._rule(value, self._is_named)
        is_alike = leaf is not None and Leaf(value, leaf, self._rule, False).key == self.key
        is_plain = isinstance(leaf, np.ndarray | np.generic)
        return np.asarray(leaf, order="C") if is_alike and is_plain else None

    def spell_fill(self, text: FunctionText, supply: Iterator[str], matched: Matched) -> str:
        return next(supply)


class Setting(Structure):
    """Anything that is neither a leaf nor a container. It is passed on as it is."""

    __slots__ = ("is_atom", "value")

    def __init__(self, value: Any) -> None:
        self.value, key = value, atom_key(value)
        self.is_atom, self.key = key is not None, key or type(value)

    def fill(self, supply: Iterator[Value], *, keeps_floats: bool = True) -> Any:
        return self.value

    def emptied(self) -> Structure:
        if self.is_atom:
            return self
        twin = copy.copy(self)
        twin.value = None
        return twin

    def settings(self) -> list["Setting"]:
        return [self]

    def spell_match(self, text: FunctionText, name: str, matched: Matched) -> None:
        if self.is_atom:
            atom = text.constant(self.value)
            text.require(f"{name} is {atom} or {text.constant(same_atom)}({name}, {atom})")
        else:
            text.require(f"type({name}) is {text.constant(self.key)}")
            matched.settings[self] = name

    def spell_fill(self, text: FunctionText, supply: Iterator[str], matched: Matched) -> str:
        return matched.settings.get(self) or text.constant(self.value)


class _Emptied(Structure):
    __slots__ = ("_children", "_opening")

    def __init__(self, key: Hashable, opening: Opening, children: list[Structure]) -> None:
        self.key, self._opening, self._children = key, opening, children

    def floats(self) -> list[bool]:
        return [flag for child in self._children for flag in child.floats()]

    def spell_match(self, text: FunctionText, name: str, matched: Matched) -> None:
        for child, item in zip(self._children, self._opening.spell(text, name), strict=True):
            child.spell_match(text, item, matched)


class Container(Structure):
    __slots__ = ("children", "parts", "value")

    def __init__(self, value: Any, parts: Opened, children: list[Structure]) -> None:
        self.value, self.parts, self.children = value, parts, children
        own = type(value), parts.names, kinds_of_keys(value), parts.extras
        self.key = *own, *[child.key for child in children]

    def fill(self, supply: Iterator[Value], *, keeps_floats: bool = True) -> Any:
        return self.parts.rebuild(
            [child.fill(supply, keeps_floats=keeps_floats) for child in self.children]
        )

    def walk(self, path: str = "") -> Iterator[tuple[str, Structure]]:
        yield path, self
        names, extras = self.parts.names, self.parts.extras
        if isinstance(self.value, dict):
            steps = [f"[{name!r}]" for name in names]
        elif names is None or adapter_of(self.value):
            steps = [f"[{index}]" for index in range(len(self.children))]
        else:
            steps = [f".{name}" for name in names]
        for step, child in zip([*steps, *(f".{x}" for x in extras)], self.children, strict=True):
            yield from child.walk(path + step)

    def floats(self) -> list[bool]:
        return [flag for child in self.children for flag in child.floats()]

    @property
    def is_plain(self) -> bool:
        return not adapter_of(self.value) and all(child.is_plain for child in self.children)

    def settings(self) -> list[Setting]:
        return [setting for child in self.children for setting in child.settings()]

    @property
    def spelling(self) -> Hashable:
        return tuple([child.spelling for child in self.children])

    def spell_match(self, text: FunctionText, name: str, matched: Matched) -> None:
        _Emptied(self.key, self._opening, self.children).spell_match(text, name, matched)

    def emptied(self) -> Structure:
        return _Emptied(self.key, self._opening, [child.emptied() for child in self.children])

    @property
    def _opening(self) -> Opening:
        return Opening.of(self.value, self.parts)

    def spell_fill(self, text: FunctionText, supply: Iterator[str], matched: Matched) -> str:
        items = [child.spell_fill(text, supply, matched) for child in self.children]
        if type(self.value) is tuple:
            return as_tuple(items)
        if type(self.value) is dict:
            pairs = zip(map(text.constant, self.parts.names), items, strict=True)
            return f"{{{', '.join(f'{key}: {item}' for key, item in pairs)}}}"
        return f"{text.constant(self.parts.rebuild)}([{', '.join(items)}])"


def flatten(value: Any, rule: LeafRule) -> tuple[list[Value], Structure]:
    leaves: list[Value] = []
    return leaves, _walk(value, rule, False, leaves, 0)


def _walk(value: Any, rule: LeafRule, is_named: bool, leaves: list[Value], depth: int) -> Structure:
    if (leaf := rule(value, is_named)) is not None:
        leaves.append(leaf)
        return Leaf(value, leaf, rule, is_named)
    if (parts := opened(value)) is None:
        return Setting(value)
    if depth == _DEEPEST:
        raise TapeLimitError(
            at_user_line(f"Inputs and results can be nested at most {_DEEPEST} containers deep.")
        )
    # Only a container's items are differentiated, and not its other attributes.
    count = len(parts.items) - len(parts.extras) * (rule is input_leaf)
    children = [
        _walk(item, rule if i < count else no_leaf, parts.names is not None, leaves, depth + 1)
        for i, item in enumerate(parts.items)
    ]
    return Container(value, parts, children)
