"""Turning what a function reads into assumptions.

A variable, an attribute or an item is a *slot*. The first read of one that predates the call
gives it a place, and a test of what lies there. How much more is assumed of that object depends
on what may go on to read it: see `Depth`.
"""

import decimal
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, IntEnum, auto
from keyword import iskeyword
from types import CellType, FunctionType
from typing import Any

import numpy as np

from reversediff.operands.wrappers import adapter_of
from reversediff.recording.assumptions import units
from reversediff.recording.assumptions.claims import (
    IDENTICAL,
    SAME_ATOM,
    Assumptions,
    Input,
    Place,
    Test,
    as_input,
    evaluate,
)
from reversediff.recording.assumptions.sorts import (
    IDENTIFIED,
    SPECIAL_METHODS,
    Sort,
    is_editable,
    is_known_by_parts,
    is_of_a_module,
    sort_of,
)
from reversediff.recording.structures.atoms import atom_key
from reversediff.recording.structures.containers import opened
from reversediff.recording.structures.reach import held_by
from reversediff.recording.structures.trees import Structure
from reversediff.sites import Site, user_site

# Past this, testing the assumptions would cost about as much as calling the function.
_MOST_STEPS = 200_000

# The key of a slot that stands for any item of a list that is counted from its end.
FROM_THE_END = object()

PINNED = "{0} is {1}()"

# Code that was unpickled is equal to what it was, and equality leaves out the file.
_SAME_CODE = (
    "type({0}) is {1} and ({0}.__code__ is {2} or "
    "{0}.__code__ == {2} and {0}.__code__.co_filename == {2}.co_filename)"
)

_KEPT_APART = IDENTIFIED | {Sort.INSTANCE}
_OF_DECIMALS = frozenset(map(id, (decimal, decimal.Decimal, decimal.getcontext)))


_WITHOUT_UNITS = frozenset({float, int, bool, str, list, tuple, dict, np.ndarray})


class Depth(IntEnum):
    """How much of an object has been assumed."""

    TYPE = 0  # Hooks see each attribute or item that is read.
    DATA = 1  # All of an array or a container, since iteration and C code have no hooks.
    NAMED = 2  # Also whichever attributes are named by Python code that runs with no hooks.
    WHOLE = 3  # Every attribute.


class State(Enum):
    """What the function has done to a slot."""

    READ = auto()
    WRITTEN = auto()  # Whatever it reads there from now on is its own doing.
    ADDED = auto()  # Only `+=`, as to a count of calls, which no result depends on.


class Known:
    """An object that predates the call.

    Attributes:
        is_changed: Whether a slot in it has been written or added to.
        is_grown: Whether it is a list that was appended to before anything read it.
        lookups: How many of its items have places.
    """

    __slots__ = ("depth", "get", "is_changed", "is_grown", "is_pinned", "lookups", "place", "sort")

    def __init__(self, place: Place, sort: Sort, get: Callable[[], Any]) -> None:
        self.place, self.sort, self.get = place, sort, get
        self.depth, self.lookups = Depth.TYPE, 0
        self.is_changed = self.is_grown = self.is_pinned = False


class Reads:
    """The places and tests of one recording, so far.

    Args:
        pins: Also assume each object's identity.

    Attributes:
        known: By id. An object that is not here was made during the call, or has not been read.
        fresh: The ids of the functions and cells that were made during the call.
        slots: By the holder's id and the key.
        rewritten: Those that were read before they were written.
        parts: Arrays, each with the steps that compare one part of it.
        obstacle: Where and why no test could stand for what the function read.
    """

    def __init__(self, *, pins: bool) -> None:
        self.assumptions = Assumptions()
        self.known: dict[int, Known] = {}
        self.fresh: set[int] = set()
        self.slots: dict[tuple[int, Hashable], State] = {}
        self.rewritten: set[tuple[int, Hashable]] = set()
        self.parts: list[tuple[Known, range]] = []
        self.obstacle: tuple[Site, str] | None = None
        self.pins = pins
        # Noted now, because the function may enable others for a while.
        self._equivalencies = units.enabled_equivalencies()

    def rule_out(self, reason: str) -> None:
        self.obstacle = self.obstacle or (user_site(), reason)

    def argument(self, value: Any) -> None:
        arguments = self.assumptions.arguments
        arguments.append(place := Place(None, (), len(arguments), None))
        self.meet(place, value)

    def root(self, value: Any) -> Known:
        """An object that the assumptions hold, and so need not find."""
        if (known := self.known.get(id(value))) is None:
            self.assumptions.steps.append(place := Place("{0}", (value,), id(value), None))
            known = self.known[id(value)] = Known(place, sort_of(value), lambda: value)
        return known

    def place(self, holder: Known, expression: str, *keys: Any, is_variable: bool = False) -> Place:
        parent, steps = holder.place, self.assumptions.steps
        route = route_of(holder, expression, *keys)
        variable = route if is_variable else parent.variable
        steps.append(place := Place(expression, (parent, *keys), route, variable))
        place.is_lasting = (
            parent.is_lasting and holder.sort is not Sort.ARRAY and "(" not in expression
        )
        if len(steps) > _MOST_STEPS:
            self.rule_out("reads more objects than are worth comparing at each call")
        return place

    def test(self, place: Place, expression: str, *operands: Any) -> None:
        self.assumptions.steps.append(Test(expression, (place, *operands)))

    def meet(self, place: Place, value: Any) -> None:
        """Assume what sort of thing lies at a new place."""
        if type(value) is decimal.Decimal or id(value) in _OF_DECIMALS:
            self.decimal_context()
        self.units_of(value)
        if atom_key(value) is not None:
            self.test(place, SAME_ATOM, value)
        elif (known := self.known.get(id(value))) is not None:
            self.test(place, IDENTICAL, known.place)
        elif (sort := sort_of(value)) is Sort.FUNCTION and self._goes_by_parts(value):
            self.known[id(value)] = Known(place, sort, lambda: value)
            self.slots[id(value), "__code__"] = State.READ
            self.test(place, _SAME_CODE, FunctionType, value.__code__)
        elif sort in IDENTIFIED:
            self.test(place, IDENTICAL, value)
            self.root(value)
        else:
            self.known[id(value)] = known = Known(place, sort, self._holding(value, sort))
            if self.pins and place.is_lasting and sort is not Sort.METHOD:
                self.pin(known)
            elif sort is not Sort.ARRAY:  # Every test of an array includes this one.
                self.test(place, "type({0}) is {1}", type(value))

    def _goes_by_parts(self, function: FunctionType) -> bool:
        return not self.pins and id(function) not in self.fresh and is_known_by_parts(function)

    def variables_of(self, known: Known) -> None:
        """Give places to the globals and the cells of a function that is about to run."""
        function = known.get()
        if known.place.is_root:
            self.root(function.__globals__)
        elif (slot := (id(function), "__globals__")) not in self.slots:
            self.slots[slot] = State.READ
            if is_of_a_module(function.__globals__):
                self.root(function.__globals__)
            self._part(known, function.__globals__, "{0}.__globals__")
            for index, cell in enumerate(function.__closure__ or ()):
                self._part(known, cell, "{0}.__closure__[{1}]", index)

    def _part(self, function: Known, value: Any, *step: Any) -> None:
        place = self.place(function, *step)
        if (known := self.known.get(id(value))) is not None:
            self.test(place, IDENTICAL, known.place)
        else:
            self.known[id(value)] = Known(place, sort_of(value), lambda: value)

    def pin(self, known: Known) -> None:
        if not known.is_pinned and not known.place.is_root:
            known.is_pinned = True
            self.test(known.place, PINNED, known.get)

    def pin_all(self, values: Iterable[Any]) -> set[int]:
        """For objects that replays will use as they are. This gives the ids of the new ones."""
        pending, made = list(values), set()
        while pending:
            if id(value := pending.pop()) in made:
                continue
            if (sort := sort_of(value)) is Sort.METHOD:
                pending += held_by(value) or [value.__self__]
            elif (known := self.known.get(id(value))) and (
                sort not in IDENTIFIED or not known.place.is_root
            ):
                self.pin(known)
            elif sort not in IDENTIFIED or id(value) in self.fresh:
                made.add(id(value))
                pending += held_by(value)
        return made

    def _holding(self, value: Any, sort: Sort) -> Callable[[], Any]:
        """Holding an object keeps its id its own. But a held array would seem to have an alias."""
        if sort is not Sort.ARRAY and not (sort is Sort.OPAQUE and adapter_of(value)):
            return lambda: value
        reads, key = weakref.ref(self), id(value)
        return weakref.ref(value, lambda _: (alive := reads()) and alive.known.pop(key, None))

    def slot(self, holder: Known, key: Hashable, value: Any, expression: str, *keys: Any) -> None:
        """Note a read by code that has no hooks."""
        state = self.slots.get(slot := (id(holder.get()), key))
        if state is None:
            self.slots[slot] = State.READ
            self.meet(self.place(holder, expression, *keys), value)
        elif state is State.ADDED:
            self.rule_out("changes something that it also reads")

    def absent(self, holder: Known, key: Hashable, test: str, name: Hashable = None) -> None:
        """Note a lookup that found nothing. `name` is what was looked up, if not `key`."""
        if (slot := (id(holder.get()), key)) not in self.slots:
            self.slots[slot] = State.READ
            self.test(holder.place, test, key if name is None else name)

    def setting(self, value: Any, expression: str) -> None:
        """Assume what an expression in an object comes to, for state that lies in no slot."""
        known = self.known.get(id(value)) or self.root(value)
        if (id(value), expression) not in self.slots:
            self.absent(known, expression, expression + " == {1}", evaluate(expression, value))

    def decimal_context(self) -> None:
        self.setting(decimal, "decimal_settings({0}.getcontext())")

    def units_of(self, value: Any) -> None:
        """Assume what astropy or pint converts by, if the value is one of theirs."""
        if type(value) in _WITHOUT_UNITS:
            return
        if (core := sys.modules.get(units.ASTROPY_CORE)) and units.is_of_astropy(value):
            test = units.SAME_EQUIVALENCIES
            self.absent(self.root(core), test, test, self._equivalencies)
        elif "pint" in sys.modules and (registry := units.pint_registry_of(value)) is not None:
            self.setting(registry, units.PINT_SETTINGS)
            if (id(registry), test := units.SAME_DEFINITIONS) not in self.slots:
                definitions = evaluate(units.PINT_DEFINITIONS, registry)
                self.absent(self.root(registry), test, test, definitions)

    def no_new_methods(self, kind: type) -> None:
        """Python looks for special methods by itself, so no hook sees that there are none."""
        if (id(kind), SPECIAL_METHODS) not in self.slots:
            for base in filter(is_editable, kind.__mro__):
                test, absent = (
                    "{1}.isdisjoint({0}.__dict__)",
                    SPECIAL_METHODS.difference(vars(base)),
                )
                self.absent(self.root(base), SPECIAL_METHODS, test, absent)
            self.slots[id(kind), SPECIAL_METHODS] = State.READ

    def told_apart(self, a: Any, b: Any) -> None:
        """Before `a is b`. That two places hold one object was assumed when it was met again."""
        first, second = self.known.get(id(a)), self.known.get(id(b))
        is_open = first and second and a is not b and type(a) is type(b)
        if first and second and is_open and first.sort not in _KEPT_APART:
            self.absent(first, second, "{0} is not {1}", second.place)

    def wrote(self, holder: Any, key: Hashable) -> None:
        if (known := self.known.get(id(holder))) is not None:
            known.is_changed = True
            if (state := self.slots.get(slot := (id(holder), key))) is State.READ:
                self.rewritten.add(slot)
            if state is not State.ADDED:
                self.slots[slot] = State.WRITTEN

    def input(self, place: Place, value: Any) -> tuple[Sequence[Any], Structure] | None:
        """Take the arrays and floats at a place as inputs. Other objects there get places."""
        # No hook would know an object that came as a key of the copy.
        if (found := as_input(value)) is None or not _has_plain_keys(value):
            return None
        objects = found[1].objects()
        paths = [path for path, part in found[1].walk() if part in objects] if objects else []
        steps = ["{0}" + path.replace("{", "{{").replace("}", "}}") for path in paths]
        if not all(_leads_to(step, value, x.value) for step, x in zip(steps, objects, strict=True)):
            return None
        self.assumptions.inputs.append(Input(place, found[1].emptied()))
        holder = Known(place, sort_of(value), lambda: None)
        for step, setting in zip(steps, objects, strict=True):
            self.meet(self.place(holder, step), setting.value)
        return found

    def objects(self) -> list[Any]:
        return [known.get() for known in list(self.known.values())]

    def changed(self) -> list[Any]:
        """The objects that the function has stored something in."""
        return [x.get() for x in list(self.known.values()) if x.is_changed or x.is_grown]

    def finish(self) -> Assumptions:
        """Add that objects which were distinct still are, since `is` may have told them apart."""
        groups: dict[Any, list[Place]] = {}
        objects = [(known, type(known.get())) for known in list(self.known.values())]
        # A write into one container must not have become a write into another.
        written = {kind for known, kind in objects if known.is_changed or known.is_grown}
        for known, kind in objects:
            is_container = known.sort in (Sort.DICT, Sort.SEQUENCE) and not known.place.is_root
            if kind is FunctionType:
                groups.setdefault(known.get().__code__, []).append(known.place)
            elif known.sort is Sort.INSTANCE or (
                (is_container or kind is CellType) and kind in written
            ):
                groups.setdefault(kind, []).append(known.place)
        for first, *others in groups.values():
            if first.is_root and all(place.is_root for place in others):
                continue
            if len(others) == 1:
                self.test(first, "{0} is not {1}", *others)
            elif others:
                ids = ", ".join(f"id({{{index}}})" for index in range(len(others) + 1))
                self.test(first, f"len({{{{{ids}}}}}) > {len(others)}", *others)
        # An array that has come to be compared whole needs no tests of its parts.
        needless = {i for known, steps in self.parts if known.depth > Depth.TYPE for i in steps}
        steps = enumerate(self.assumptions.steps)
        self.assumptions.steps = [step for index, step in steps if index not in needless]
        return self.assumptions


def _leads_to(expression: str, start: Any, goal: Any) -> bool:
    """It may not, since the path into a nest is spelt for people to read."""
    try:
        return evaluate(expression, start) is goal
    except (LookupError, NameError, SyntaxError, TypeError, AttributeError):
        return False


def _has_plain_keys(value: Any) -> bool:
    if adapter_of(value) or (parts := opened(value)) is None:
        return True
    return None not in map(atom_key, parts.names or ()) and all(map(_has_plain_keys, parts.items))


def route_of(holder: Known, expression: str, *keys: Any) -> int:
    return hash((holder.place.route, expression, *map(atom_key, keys)))


def attribute_step(name: str) -> tuple[str, ...]:
    """The expression for an attribute, and any operand that it needs."""
    is_plain = name.isidentifier() and name.isascii() and not iskeyword(name)
    return (f"{{0}}.{name}",) if is_plain else ("getattr({0}, {1})", name)
