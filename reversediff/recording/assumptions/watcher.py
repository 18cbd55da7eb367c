"""What each thing that a recorded function does means for its assumptions."""

import contextlib
import functools
from collections import namedtuple
from collections.abc import Collection, Hashable, Sequence
from enum import Enum, auto
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from reversediff.recording.assumptions.claims import Assumptions, Place
from reversediff.recording.assumptions.copies import Copies
from reversediff.recording.assumptions.outside import Draws
from reversediff.recording.assumptions.reads import (
    Depth,
    Known,
    Reads,
    State,
    attribute_step,
    route_of,
)
from reversediff.recording.assumptions.sorts import Sort, has_implicit_methods, sort_of
from reversediff.recording.assumptions.walks import INERT, Walks
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.recording.structures.atoms import SCALAR_TYPES, atom_key
from reversediff.recording.structures.containers import is_dataclass_instance
from reversediff.recording.structures.reach import held_by
from reversediff.tape.columns import Tape
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.param import Param

# Once this many items of a container have been looked up, it is assumed whole.
_MOST_LOOKUPS = 16

# An array with fewer bytes than this is compared whole sooner than a part of it is looked up.
_SMALL_ARRAY = 4096

_OF_THE_LAYOUT = frozenset({"shape", "ndim", "size", "dtype"})
_GROWING = frozenset({"append", "extend"})
_ABSENT = object()
_TUPLE_FIELD = type(vars(namedtuple("A", "a"))["a"])
_PLAIN_DESCRIPTORS = MemberDescriptorType, classmethod, staticmethod, _TUPLE_FIELD


class Use(Enum):
    """What the code is about to do with a value that it loads."""

    VALUE = auto()  # Anything.
    HOLDER = auto()  # Read or write one attribute or item of it.
    TOTAL = auto()  # Add to it, and store the sum back.


class Watcher:
    """Follows one recording. Its methods for reads give a tracked stand-in for the value, or None.

    Args:
        wanted: The routes of the places whose arrays and floats are to be inputs.
        outer: That of an enclosing recording, which is told everything too.
        pins: Also assume each object's identity. A subtape must, since `outer` does not see the
            calls that it replays.

    Attributes:
        chain: This and those around it.
        has_caught: Whether the function handled an ArithmeticError.
    """

    has_caught = False

    def __init__(
        self, wanted: Collection[int] = (), outer: "Watcher | None" = None, *, pins: bool = False
    ) -> None:
        self.outers: tuple[Watcher, ...] = (outer, *outer.outers) if outer else ()
        self.reads, self.draws, self.copies = Reads(pins=pins), Draws(), Copies()
        self.walks = Walks(self.reads, self.draws)
        self._wanted = wanted
        self._inputs: dict[tuple[int, Hashable], Any] = {}
        self._taken: dict[int, tuple[Place, Any, Any]] = {}
        self._entered: set[int] = set()
        self._at_end: dict[int, Any] = {}
        self._objects: Sequence[Any] = ()

    @property
    def chain(self) -> tuple["Watcher", ...]:
        return self, *self.outers

    def begin(self, function: Any, objects: Sequence[Any], tape: Tape | None = None) -> None:
        """Start from the function, and the objects among its arguments."""
        self._objects, self.copies.tape = objects, tape
        self.reads.root(function)
        for value in objects:
            self.reads.argument(value)
        for value in (function, *objects):
            self.walks.assume(value, Depth.DATA)

    def finish(self) -> Assumptions | None:
        """The assumptions, or None if no replay could do again what this call did.

        That is so if they already fail, since the function has changed something that it read.
        """
        reads = self.reads
        for function in self._at_end.values():
            self.walks.assume(function, Depth.NAMED)
        if self.draws.has_drawn:
            reads.rule_out("draws random numbers")
        if reads.pins and State.WRITTEN in reads.slots.values():
            reads.rule_out("sets something that its caller may read")
        if reads.obstacle is None:
            failed, inputs = (assumptions := reads.finish()).changes(self._objects)
            if not failed and all(id(value) in self._taken for value in inputs):
                return assumptions
            reads.rule_out("changes something that it also reads")
        return None

    def assume_at_end(self, function: Any) -> None:
        """For a function of which replays may take branches that no hook has seen."""
        self._at_end[id(function)] = function

    # Slots.

    def _read(self, holder: Known, key: Hashable, value: Any, use: Use, *step: Any) -> Any:
        reads, slot = self.reads, (id(holder.get()), key)
        if (state := reads.slots.get(slot)) is None:
            # What a subtape adds to, its caller may read, so there only a count will pass.
            if use is Use.TOTAL and type(value) in ((int,) if reads.pins else SCALAR_TYPES):
                reads.slots[slot], holder.is_changed = State.ADDED, True
                return None
            is_wanted = self._wanted and route_of(holder, *step) in self._wanted
            if is_wanted and self._take(holder, slot, value, step):
                return self._inputs[slot]
            reads.slots[slot] = State.READ
            reads.meet(reads.place(holder, *step, is_variable=True), value)
        elif state is State.ADDED and use is not Use.TOTAL:
            reads.rule_out("changes something that it also reads")
        if (use is not Use.HOLDER or type(value) is TrackedArray) and type(value) not in INERT:
            if use is Use.TOTAL and type(value) is list:
                self._grow(value)
            elif (known := reads.known.get(id(value))) and known.depth is Depth.TYPE:
                self.walks.assume(value, Depth.DATA)
        return None

    def _take(self, holder: Known, slot: Any, value: Any, step: Sequence[Any]) -> bool:
        """Make an input of a slot, if it can be one."""
        if slot in self._inputs:
            return True
        place = self.reads.place(holder, *step, is_variable=True)
        if type(value) not in SCALAR_TYPES and (taken := self._taken.get(id(value))):
            self.reads.test(place, "{0} is {1}", taken[0])
        elif found := self.reads.input(place, value):
            taken = self._taken[id(value)] = place, value, self.copies.input(*found)
        else:
            return False
        self._inputs[slot] = taken[2]
        return True

    def _grow(self, items: list[Any]) -> None:
        if (known := self.reads.known.get(id(items))) is not None:
            known.is_grown = True

    def variable(self, variables: dict[str, Any], name: str, use: Use) -> Any:
        """A global, which is a builtin for as long as there is none of that name."""
        if (holder := self.reads.known.get(id(variables))) is None:
            return None
        if (value := variables.get(name, _ABSENT)) is _ABSENT:
            return self._absent(holder, name, "{1} not in {0}")
        return self._read(holder, name, value, use, "{0}[{1}]", name)

    def cell(self, cell: CellType, value: Any, use: Use) -> Any:
        if id(cell) in self.reads.fresh:
            return None
        return self._read(self.reads.root(cell), None, value, use, "{0}.cell_contents")

    def _absent(self, holder: Known, key: Hashable, test: str) -> None:
        if (slot := (id(holder.get()), key)) not in self.reads.slots:
            self.reads.slots[slot] = State.READ
            self.reads.test(holder.place, test, key)

    def attribute(self, owner: Any, name: str, use: Use) -> Any:
        reads = self.reads
        if type(owner) is ModuleType:
            reads.root(variables := vars(owner))
            return self.variable(variables, name, use) if name in variables else None
        known = reads.known.get(id(owner))
        sort = known.sort if known else sort_of(owner)
        if sort is Sort.NAMESPACE:
            return self._of_class(owner, name, use) if isinstance(owner, type) else None
        if known is None:
            is_users_object = home_of(type(owner).__module__) is Home.USER
            return self._of_new_object(owner, name, use) if is_users_object else None
        if sort is Sort.INSTANCE or sort is Sort.FUNCTION:
            return self._of_instance(known, owner, name, use)
        if sort is Sort.ARRAY and name in _OF_THE_LAYOUT:
            self._layout_of(known, owner)
        elif type(owner) is list and name in _GROWING:
            self._grow(owner)
        elif isinstance(owner, Param) and name == "grad":
            return self._read(known, name, owner.grad, Use.VALUE, "{0}.grad")
        elif sort in (Sort.OURS, Sort.FIXED) and name in _public_fields(owner):
            return self._of_instance(known, owner, name, use)
        else:
            if sort is Sort.GENERATOR and name in ("state", "get_state", "getstate"):
                reads.rule_out("reads the state of a random generator")
            self.walks.assume(owner, Depth.DATA)
            if home_of(type(owner).__module__) is Home.USER:
                return self._of_new_object(owner, name, use)
        return None

    def _of_instance(self, known: Known, owner: Any, name: str, use: Use) -> Any:
        kind = type(owner)
        found, is_own = class_attribute(kind, name), name in getattr(owner, "__dict__", ())
        if name == "__class__":
            return None
        if type(class_attribute(kind, "__getattribute__")) is FunctionType:
            return self.walks.assume(owner, Depth.WHOLE)
        if _is_computed(found, is_own):
            return self._computed(owner, name, found)
        if not is_own and found is None and hasattr(kind, "__getattr__"):
            self._absent(known, name, "{1} not in attributes_of({0})")
            return self.walks.assume(owner, Depth.WHOLE)
        if (value := getattr(owner, name, _ABSENT)) is _ABSENT:
            return self._absent(known, name, "not hasattr({0}, {1})")
        if not is_own and type(found) is not MemberDescriptorType:
            self._inherited(kind, name)
        return self._read(known, name, value, use, *attribute_step(name))

    def _of_new_object(self, owner: Any, name: str, use: Use) -> Any:
        """Only what it takes from its class can predate the call."""
        kind, is_own = type(owner), name in getattr(owner, "__dict__", ())
        found = class_attribute(kind, name)
        if _is_computed(found, is_own) or (found is None and not is_own):
            return self._computed(owner, name, found)
        if is_own or type(found) is MemberDescriptorType or home_of(kind.__module__) is Home.TOOL:
            return None
        return self._of_class(kind, name, Use.HOLDER if callable(found) else Use.VALUE)

    def _computed(self, owner: Any, name: str, found: Any) -> None:
        """An attribute that a descriptor or `__getattr__` gives."""
        if found is not None:
            holder = self.reads.root(type(owner))
            self.reads.slot(holder, name, found, "class_attribute({0}, {1})", name)
        if type(found) is property and is_users(found.fget):
            return
        if found is not None or hasattr(type(owner), "__getattr__"):
            self.walks.assume(getattr(found, "func", found), Depth.WHOLE)
            is_named = type(found) is functools.cached_property
            self.walks.assume(owner, Depth.NAMED if is_named else Depth.WHOLE)

    def _of_class(self, kind: type, name: str, use: Use) -> Any:
        if home_of(kind.__module__) is not Home.USER or name in ("__mro__", "__name__"):
            return None
        if name == "__dict__":
            return self.walks.assume(kind, Depth.WHOLE)
        known, found = self.reads.root(kind), class_attribute(kind, name)
        if (value := getattr(kind, name, _ABSENT)) is _ABSENT:
            return self._absent(known, name, "not hasattr({0}, {1})")
        self._inherited(kind.__base__ or object, name)
        is_stable = found is value or type(found) in (classmethod, staticmethod)
        return self._read(known, name, value, use, *attribute_step(name)) if is_stable else None

    def _inherited(self, kind: type, name: str) -> None:
        if any(self.reads.slots.get((id(base), name)) is State.ADDED for base in kind.__mro__):
            self.reads.rule_out("changes something that it also reads")

    def _layout_of(self, known: Known, array: Any) -> None:
        if not known.lookups and known.depth is Depth.TYPE:
            known.lookups += 1
            test = "type({0}) is {1} and {0}.shape == {2} and {0}.dtype == {3}"
            self.reads.test(known.place, test, np.ndarray, array.shape, array.dtype)

    def item(self, container: Any, key: Any, use: Use) -> Any:
        if type(key) not in INERT and type(key) is not slice:
            self.walks.assume(key, Depth.WHOLE)
        if (known := self.reads.known.get(id(container))) is None:
            return None
        sort = known.sort
        if sort is Sort.INSTANCE:
            return self.walks.assume(container, Depth.DATA)
        if sort is Sort.SEQUENCE and type(key) is int and -len(container) <= key < len(container):
            is_direct, slot = not known.is_grown, key % len(container)
        else:
            is_direct, slot = sort is Sort.DICT and atom_key(key) is not None, key
        if is_direct and (id(container), slot) in self.reads.slots:
            is_there = sort is Sort.SEQUENCE or key in container
            return self._read(known, slot, container[key], use) if is_there else None
        if known.depth is not Depth.TYPE:
            return None
        is_large = sort is Sort.ARRAY and container.nbytes > _SMALL_ARRAY
        if known.lookups < _MOST_LOOKUPS and is_large and _is_basic(key, container):
            self._part_of(known, container, key)
        elif known.lookups >= _MOST_LOOKUPS or not is_direct:
            self.walks.assume(container, Depth.DATA)
        elif sort is Sort.DICT and key not in container:
            self._absent(known, key, "{1} not in {0}")
        else:
            # An input is found again at each read, and must not use up the lookups.
            known.lookups += (id(container), slot) not in self._inputs
            return self._read(known, slot, container[key], use, "{0}[{1}]", key)
        return None

    def _part_of(self, known: Known, array: Any, key: Any) -> None:
        self._layout_of(known, array)
        try:
            part = array[key]
        except IndexError:
            return
        # The parts that are compared must not come to much more than the whole.
        known.lookups += 1 + _MOST_LOOKUPS * part.nbytes // array.nbytes
        steps = self.reads.assumptions.steps
        start = len(steps)
        self.reads.meet(self.reads.place(known, "{0}[{1}]", key), part)
        self.walks.assume(part, Depth.DATA)
        self.reads.parts.append((known, range(start, len(steps))))

    def wrote(self, holder: Any, key: Hashable) -> None:
        """A variable or an attribute is about to be set."""
        if type(holder) is ModuleType:
            holder = vars(holder)
        if type(holder) is CellType and id(holder) in self.reads.fresh:
            return None
        if isinstance(holder, CellType | type):
            self.reads.root(holder)
        if (known := self.reads.known.get(id(holder))) is None:
            return None
        if known.sort in (Sort.ARRAY, Sort.OPAQUE):
            return self.walks.assume(holder, Depth.DATA)
        if known.sort is Sort.INSTANCE:
            found, custom = (class_attribute(type(holder), str(x)) for x in (key, "__setattr__"))
            if _is_computed(found, is_own=True):
                return self._computed(holder, str(key), found)
            if type(custom) is FunctionType:
                return None  # It is followed, to the write that it makes.
        self.reads.wrote(holder, key)
        self._inputs.pop((id(holder), key), None)
        return None

    def wrote_item(self, container: Any, key: Any) -> None:
        if (known := self.reads.known.get(id(container))) is None:
            return
        if (type(container) is dict and atom_key(key) is not None) or (
            type(container) is list and type(key) is int and 0 <= key < len(container)
        ):
            self.wrote(container, key)
        elif known.depth is Depth.TYPE:
            # A buffer passes the test in the second recording, if each call leaves it the same.
            self.walks.assume(container, Depth.DATA)

    # Functions and classes.

    def enter(self, function: FunctionType) -> None:
        """A function is about to run, with hooks."""
        reads = self.reads
        if id(function) in self._entered or id(function) in reads.fresh:
            return
        self._entered.add(id(function))
        self.walks.enter(function)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self.walks.assume(defaults, Depth.DATA)
        code = function.__code__
        if "__class__" in code.co_freevars:
            # No hook sees what `super()` looks up.
            cell = (function.__closure__ or ())[code.co_freevars.index("__class__")]
            for base in cell.cell_contents.__mro__[1:]:
                for name in vars(base).keys() & code.co_names:
                    self._of_class(base, name, Use.VALUE)

    def special_method(self, kind: type, name: str) -> None:
        if is_users(class_attribute(kind, name)):
            self._of_class(kind, name, Use.HOLDER)

    def construct(self, kind: type, arguments: Sequence[Any]) -> None:
        self.special_method(kind, "__new__")
        self.special_method(kind, "__init__")
        if has_implicit_methods(kind):
            for value in (kind, *arguments):
                self.walks.assume(value, Depth.NAMED)

    def taken_apart(self, value: Any) -> None:
        """Our own code may take a nest apart, and then reads the fields of its dataclasses."""
        pending, seen = [value], set()
        while pending:
            if id(value := pending.pop()) in seen:
                continue
            seen.add(id(value))
            if is_dataclass_instance(value):
                for name in value.__dataclass_fields__:
                    self.attribute_without_input(value, name)
                self.construct(type(value), ())
            if isinstance(value, list | tuple | dict) or is_dataclass_instance(value):
                pending += held_by(value)

    def attribute_without_input(self, owner: Any, name: str) -> None:
        """As `attribute`, where nothing can be put in the value's place."""
        wanted, self._wanted = self._wanted, ()
        self.attribute(owner, name, Use.VALUE)
        self._wanted = wanted

    def cached_call(self, cached: Any, arguments: Sequence[Any]) -> None:
        """What `functools.cache` gives is data like any other, which its key finds again."""
        keys = tuple(map(atom_key, arguments))
        if None in keys:
            for value in (cached.__wrapped__, *arguments):
                self.walks.assume(value, Depth.NAMED)
            return
        with contextlib.suppress(Exception):  # The call itself is about to raise it.
            value = cached(*arguments)
            self.reads.slot(self.reads.root(cached), keys, value, "{0}(*{1})", tuple(arguments))
            self.walks.assume(value, Depth.DATA)


def _public_fields(owner: Any) -> Collection[str]:
    is_users_object = home_of(type(owner).__module__) is Home.USER
    return getattr(owner, "__dict__", ()) if is_users_object else ()


def _is_computed(found: Any, is_own: bool) -> bool:
    """Whether reading an attribute runs a descriptor that does more than bind a method."""
    kind = type(found)
    if kind in _PLAIN_DESCRIPTORS or not hasattr(kind, "__get__") or callable(found):
        return False
    return not is_own or hasattr(kind, "__set__")


def _is_basic(key: Any, array: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    is_plain = atom_key(key) is not None and not array.dtype.hasobject and not array.dtype.names
    return is_plain and all(type(item) in (int, slice) for item in items)


def snapshot(*values: Any) -> Assumptions:
    """All that functions or other objects could read, found without running them.

    Anything that cannot be compared, such as a file, is left out.
    """
    watcher = Watcher(pins=True)
    watcher.walks.gives_up = False
    for value in values:
        watcher.reads.root(value)
        watcher.walks.assume(value, Depth.NAMED)
    return watcher.reads.finish()
