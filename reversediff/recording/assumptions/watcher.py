"""What each thing that a recorded function does means for its assumptions."""

import contextlib
import functools
import itertools
import logging
import sys
from abc import ABCMeta
from collections import deque, namedtuple
from collections.abc import Collection, Hashable, Sequence
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from reversediff.operands.coercion import contains_traced
from reversediff.operands.wrappers import Wrapper, adapter_of
from reversediff.recording.assumptions.claims import Assumptions
from reversediff.recording.assumptions.outside import STATE_READERS
from reversediff.recording.assumptions.reads import (
    Depth,
    Known,
    State,
    attribute_step,
)
from reversediff.recording.assumptions.routines import Routines
from reversediff.recording.assumptions.slots import Slots, Use
from reversediff.recording.assumptions.sorts import (
    CONSTRUCTORS,
    PINT_REGISTRY,
    Sort,
    has_implicit_methods,
    is_editable,
    names_of_bases,
    sort_of,
)
from reversediff.recording.assumptions.tallies import may_be_read
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.recording.structures.atoms import atom_key
from reversediff.recording.structures.containers import is_dataclass_instance
from reversediff.recording.structures.reach import held_by
from reversediff.tape.columns import Tape
from reversediff.tracked.param import Param

_OF_THE_LAYOUT = frozenset({"shape", "ndim", "size", "dtype"})
_GROWING = frozenset({"append", "extend", "appendleft"})
_OF_THE_LEVEL = frozenset({"isEnabledFor", "getEffectiveLevel", "level", "disabled"})
_LEVEL = "({0}.getEffectiveLevel(), {0}.level, {0}.disabled, {0}.manager.disable)"
_CHECKS = "__instancecheck__", "__subclasscheck__"
_ABSENT = object()
_TUPLE_FIELD = type(vars(namedtuple("A", "a"))["a"])
_PLAIN_DESCRIPTORS = MemberDescriptorType, classmethod, staticmethod, _TUPLE_FIELD


class Watcher(Slots):
    """Follows one recording.

    Args:
        wanted: The routes of the places whose arrays and floats are to be inputs.
        outer: That of an enclosing recording, which is told everything too.
        pins: Also assume each object's identity. A subtape must, since `outer` does not see the
            calls that it replays.

    Attributes:
        chain: This and those around it.
    """

    def __init__(
        self, wanted: Collection[int] = (), outer: "Watcher | None" = None, *, pins: bool = False
    ) -> None:
        self.outers: tuple[Watcher, ...] = (outer, *outer.outers) if outer else ()
        super().__init__(wanted, pins=pins)
        self.routines = Routines(self)
        self._defaults: dict[int, tuple[Any, ...]] = {}
        self._at_end: dict[int, Any] = {}
        self._objects: Sequence[Any] = ()

    @property
    def chain(self) -> tuple["Watcher", ...]:
        return self, *self.outers

    def begin(self, objects: Sequence[Any], tape: Tape | None) -> None:
        """Start from the objects among the function's arguments."""
        self._objects, self.copies.tape = objects, tape
        for value in objects:
            self.reads.argument(value)
        for value in objects:
            self.walks.assume(value, Depth.DATA)

    def finish(self) -> Assumptions | None:
        """The assumptions, or None if no replay could do again what this call did.

        That is so if they already fail, since the function has changed something that it read.
        """
        reads = self.reads
        for function in self._at_end.values():
            self.walks.assume(function, Depth.NAMED)
        self.walks.close()
        if self.draws.has_drawn:
            reads.rule_out("draws random numbers")
        if reads.pins and State.WRITTEN in reads.slots.values():
            reads.rule_out("sets something that its caller may read")
        if reads.pins and reads.obstacle is None and may_be_read(reads, self.entered):
            reads.rule_out("keeps a count or a log that its caller may read")
        if reads.obstacle is None:
            failed, inputs = (assumptions := reads.finish()).changes(self._objects)
            if not failed and all(id(value) in self._taken for value in inputs):
                return assumptions
            reads.rule_out("changes something that it also reads")
        return None

    def assume_at_end(self, function: Any) -> None:
        """For a function of which replays may take branches that no hook has seen."""
        self._at_end[id(function)] = function

    # Attributes.

    def attribute(self, owner: Any, name: str, use: Use) -> Any:
        reads = self.reads
        if isinstance(owner, ModuleType):
            return self._of_module(owner, name, use)
        if name in _OF_THE_LEVEL and isinstance(owner, logging.Logger | logging.LoggerAdapter):
            return reads.setting(getattr(owner, "logger", owner), _LEVEL)
        known = reads.known.get(id(owner))
        sort = known.sort if known else sort_of(owner)
        if sort is Sort.NAMESPACE:
            return self._of_class(owner, name, use)
        if type(owner) is super:
            return self.inherited(*_bound_by(owner), name)
        if isinstance(owner, Wrapper) and is_editable(kind := owner._plain_type()):
            with self._without_inputs():  # A subclass of ndarray that the user wrote.
                self._of_class(kind, name, Use.VALUE)
        if known is None:
            is_users_object = home_of(type(owner).__module__) is Home.USER
            return self._of_new_object(owner, name, use) if is_users_object else None
        if sort is Sort.INSTANCE or sort is Sort.FUNCTION:
            return self._of_instance(known, owner, name, use)
        if sort is Sort.ARRAY and name in _OF_THE_LAYOUT:
            self._layout_of(known, owner)
        elif type(owner) in (list, deque) and name in _GROWING:
            self._grow(owner)
        elif isinstance(owner, Param) and name == "grad":
            return self._read(known, name, owner.grad, Use.VALUE, "{0}.grad")
        elif sort in (Sort.OURS, Sort.FIXED) and name in _public_fields(owner):
            return self._of_instance(known, owner, name, use)
        else:
            if sort is Sort.GENERATOR:
                self._of_generator(known, owner, name)
            self.walks.assume(owner, Depth.DATA)
            if home_of(type(owner).__module__) is Home.USER:
                return self._of_new_object(owner, name, use)
        return None

    def _of_module(self, module: ModuleType, name: str, use: Use) -> Any:
        holder = self.reads.root(variables := vars(module))
        if name in variables:
            return self.variable(variables, name, use)
        # A library's `__getattr__` only imports what is asked for.
        if is_editable(module) and name != "__dict__":
            self.reads.absent(holder, name, "{1} not in {0}")
            self.walks.assume(variables.get("__getattr__"), Depth.NAMED)
            if type(module) is not ModuleType:
                self.walks.assume(module, Depth.WHOLE)
                self.walks.assume_class(type(module), Depth.WHOLE)
        return None

    def imported(self, module: Any) -> None:
        name = getattr(module, "__name__", None)
        if type(module) is ModuleType and is_editable(module) and name in sys.modules:
            self.reads.slot(self.reads.root(sys.modules), name, module, "{0}[{1}]", name)

    def _of_generator(self, known: Known, generator: Any, name: str) -> None:
        if name == "bit_generator":
            self.reads.slot(known, name, generator.bit_generator, "{0}.bit_generator")
        elif name in STATE_READERS:
            self.reads.rule_out("reads the state of a random generator")

    def inherited(self, kind: type, owner: Any, name: str) -> None:
        """Before `super(kind, owner).name`."""
        order = type(owner).__mro__ if isinstance(owner, kind) else getattr(owner, "__mro__", ())
        for base in order[order.index(kind) + 1 :] if kind in order else ():
            is_users_class = home_of(base.__module__) is Home.USER
            if (found := vars(base).get(name, _ABSENT)) is _ABSENT:
                if is_users_class:
                    test = "{1} not in {0}.__dict__"
                    self.reads.absent(self.reads.root(base), (super, name), test, name)
                continue
            with self._without_inputs():
                self._of_class(base, name, Use.VALUE)
            if _is_computed(found, is_own=False):
                # No hook follows a property that is reached in this way.
                self.walks.assume(found, Depth.NAMED)
                self.walks.assume(owner, Depth.NAMED if type(found) is property else Depth.WHOLE)
            return

    def _of_instance(self, known: Known, owner: Any, name: str, use: Use) -> Any:
        kind = type(owner)
        found, is_own = class_attribute(kind, name), name in getattr(owner, "__dict__", ())
        if name == "__class__":
            return None
        if type(class_attribute(kind, "__getattribute__")) is FunctionType:
            return self.walks.assume(owner, Depth.WHOLE)
        if _is_computed(found, is_own):
            self._computed(owner, name, found)
            is_cached = type(found) is functools.cached_property
            if is_cached and not contains_traced(fields := vars(owner)):
                # Later calls read what this one leaves, which the user may change in place.
                with contextlib.suppress(Exception):  # The read itself is about to raise it.
                    self.reads.slot(known, name, getattr(owner, name), "{0}.__dict__[{1}]", name)
                    self.walks.assume(fields[name], Depth.DATA)
            elif not is_cached and not hasattr(type(found), "__set__"):
                # An attribute of the instance's own would hide it, and it may be about to make one.
                self.reads.absent(known, (vars, name), "{1} not in attributes_of({0})", name)
            return None
        if not is_own and found is None and hasattr(kind, "__getattr__"):
            self.reads.absent(known, name, "{1} not in attributes_of({0})")
            return self.walks.assume(owner, Depth.WHOLE)
        if (value := getattr(owner, name, _ABSENT)) is _ABSENT:
            return self.reads.absent(known, name, "not hasattr({0}, {1})")
        if not is_own and type(found) is not MemberDescriptorType:
            self._inherited(kind, name)
        return self._read(known, name, value, use, *attribute_step(name))

    def _of_new_object(self, owner: Any, name: str, use: Use) -> Any:
        """Only what it takes from its class can predate the call."""
        kind, is_own = type(owner), name in getattr(owner, "__dict__", ())
        found = class_attribute(kind, name)
        is_missing = found is None and not is_own
        if _is_computed(found, is_own) or (is_missing and hasattr(kind, "__getattr__")):
            return self._computed(owner, name, found)
        if is_own or type(found) is MemberDescriptorType or home_of(kind.__module__) is Home.TOOL:
            return None
        return self._of_class(kind, name, Use.HOLDER if callable(found) else Use.VALUE)

    def _computed(self, owner: Any, name: str, found: Any) -> None:
        """An attribute that a descriptor or `__getattr__` gives."""
        if found is not None:
            holder = self.reads.root(type(owner))
            self.reads.slot(holder, name, found, "class_attribute({0}, {1})", name)
        if type(found) is property and is_users(found.fget or found.fset):
            return
        if found is not None or hasattr(type(owner), "__getattr__"):
            self.walks.assume(getattr(found, "func", found), Depth.WHOLE)
            is_named = type(found) is functools.cached_property
            self.walks.assume(owner, Depth.NAMED if is_named else Depth.WHOLE)

    def _of_class(self, kind: type, name: str, use: Use) -> Any:
        if home_of(kind.__module__) is not Home.USER or name in ("__mro__", "__name__"):
            return None
        if name == "__dict__":
            return self.walks.assume_class(kind, Depth.WHOLE)
        if name == "__subclasses__":
            known = self.reads.root(kind)
            self.reads.test(known.place, "{0}.__subclasses__() == {1}", kind.__subclasses__())
        known, found = self.reads.root(kind), class_attribute(kind, name)
        if _is_computed_for_class(kind, name, found):
            # Code with no hooks is about to work it out, from anything in the class.
            self.reads.absent(known, (type, name), "type({0}) is {1}", type(kind))
            self.walks.assume_class(type(kind), Depth.WHOLE)
            return self.walks.assume_class(kind, Depth.WHOLE)
        if (value := getattr(kind, name, _ABSENT)) is _ABSENT:
            return self.reads.absent(known, name, "not hasattr({0}, {1})")
        self._inherited(kind.__base__ or object, name)
        is_stable = found is value or type(found) in (classmethod, staticmethod)
        return self._read(known, name, value, use, *attribute_step(name)) if is_stable else None

    def _inherited(self, kind: type, name: str) -> None:
        if any(self.reads.slots.get((id(base), name)) is State.ADDED for base in kind.__mro__):
            self.reads.rule_out("changes something that it also reads")

    def wrote(self, holder: Any, key: Hashable, *, is_direct: bool = False) -> None:
        """A variable or an attribute is about to be set, past any `__setattr__` if `is_direct`."""
        if isinstance(holder, ModuleType):
            self.reads.root(holder := vars(holder))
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
            if type(custom) is FunctionType and not is_direct:
                return None  # It is followed, to the write that it makes.
        return self._overwrite(holder, key)

    # Functions and classes.

    def enter(self, function: FunctionType) -> tuple[Any, ...]:
        """A function is about to run, with hooks. This gives its two sets of defaults."""
        if id(function) in self.reads.fresh:
            self.walks.read_frame(function)
            return function.__defaults__, function.__kwdefaults__
        if (defaults := self._defaults.get(id(function))) is None:
            self.walks.enter(function)
            self.walks.read_frame(function)
            defaults = self.each(function.__defaults__), self.each(function.__kwdefaults__)
            self._defaults[id(function)] = defaults
        return defaults

    @property
    def entered(self) -> list[FunctionType]:
        """The functions that predate the call and have run."""
        return [self.reads.known[key].get() for key in self._defaults]

    def caught(self, error: BaseException) -> None:
        self.copies.caught(error)
        if isinstance(error, NameError):
            self.reads.rule_out("looks for a variable that is not defined")
        # A call may have failed for want of a default.
        for function in self.entered if isinstance(error, TypeError) else ():
            self.reads.setting(function, "({0}.__defaults__ is None, {0}.__kwdefaults__ is None)")

    def defined(self, kind: type) -> None:
        """After a class statement, in which Python may have called the user's code by itself."""
        hooks = [vars(base).get("__init_subclass__") for base in kind.__mro__[1:]]
        hooks += [class_attribute(type(x), "__set_name__") for x in vars(kind).values()]
        hooks += [class_attribute(type(kind), name) for name in CONSTRUCTORS]
        functions = [getattr(hook, "__func__", hook) for hook in hooks]
        if any(type(x) is FunctionType and is_editable(x) for x in functions):
            self.reads.rule_out("defines a class, and so runs code that is not followed")

    def classified(self, value: Any, kinds: Any) -> None:
        """Before `isinstance` or `issubclass`, which the class itself may answer."""
        if type(kinds) is type:
            return
        for kind in kinds if type(kinds) is tuple else getattr(kinds, "__args__", [kinds]):
            checks = [x for name in _CHECKS if is_users(x := class_attribute(type(kind), name))]
            if type(kind) is tuple:
                self.classified(value, kind)
            elif checks or getattr(kind, "_is_protocol", False):
                for part in (value, kind, *checks):
                    self.walks.assume(part, Depth.WHOLE)
            elif isinstance(kind, ABCMeta):
                own = value if isinstance(value, type) else value.__class__
                if (is_editable(own) or is_editable(kind)) and not issubclass(own, kind):
                    # It may yet be registered.
                    self.reads.absent(self.reads.root(own), kind, "not issubclass({0}, {1})")

    def unbound(self, bound: functools.partial[Any]) -> tuple[Any, ...]:
        """The parts of a partial that is about to be called."""
        holder = self.reads.root(bound)
        for name in ("func", "args", "keywords"):
            self.reads.slot(holder, name, getattr(bound, name), *attribute_step(name))
        return bound.func, self.each(bound.args), self.each(bound.keywords)

    def special_method(self, kind: type, name: str) -> None:
        if is_users(class_attribute(kind, name)):
            self._of_class(kind, name, Use.HOLDER)

    def construct(self, kind: type, arguments: Sequence[Any]) -> None:
        self.special_method(type(kind), "__call__")
        self.special_method(kind, "__new__")
        self.special_method(kind, "__init__")
        self.reads.no_new_methods(kind)
        if has_implicit_methods(kind):
            self.walks.assume_class(kind, Depth.NAMED)
            for value in arguments:
                self.walks.assume(value, Depth.NAMED)

    def taken_apart(self, value: Any) -> list[Any]:
        """Our own code may take a nest apart, and then reads the fields of its dataclasses.

        This gives the other objects in it, which that code passes on as they are.
        """
        pending, seen, others = [value], set(), []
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
            elif type(value) is not np.ndarray and not adapter_of(value):
                others.append(value)
        return others

    def attribute_without_input(self, owner: Any, name: str) -> None:
        """As `attribute`, where nothing can be put in the value's place."""
        with self._without_inputs():
            self.attribute(owner, name, Use.VALUE)

    def cached_call(self, cached: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """What `functools.cache` gives is data like any other, which its key finds again."""
        self.copies.looked_up(given := [*args, *kwargs.values()])
        keys = [atom_key(x) or self.reads.known.get(id(x)) for x in given]
        if None in keys:
            for value in (cached.__wrapped__, *given):
                self.walks.assume(value, Depth.NAMED)
            return
        found = [k.place if type(k) is Known else x for k, x in zip(keys, given, strict=True)]
        pairs = zip(kwargs, found[len(args) :], strict=True)
        operands = [*found[: len(args)], *itertools.chain(*pairs)]
        fields = (f"{{{index}}}" for index in itertools.count(1))
        spelt = [next(fields) for _ in args]
        spelt += [f"**dict([({next(fields)}, {next(fields)})])" for _ in kwargs]
        with contextlib.suppress(Exception):  # The call itself is about to raise it.
            value, holder = cached(*args, **kwargs), self.reads.root(cached)
            expression = f"{{0}}({', '.join(spelt)})"
            self.reads.slot(holder, (*keys, *kwargs), value, expression, *operands)
            self.walks.assume(value, Depth.DATA)


def _public_fields(owner: Any) -> Collection[str]:
    if PINT_REGISTRY in names_of_bases(type(owner)):
        return ()  # They are thousands of definitions, and caches.
    is_users_object = home_of(type(owner).__module__) is Home.USER
    return getattr(owner, "__dict__", ()) if is_users_object else ()


def _is_computed(found: Any, is_own: bool) -> bool:
    """Whether reading an attribute runs a descriptor that does more than bind a method."""
    kind = type(found)
    if kind in _PLAIN_DESCRIPTORS or not hasattr(kind, "__get__") or callable(found):
        return False
    return not is_own or hasattr(kind, "__set__")


def _is_computed_for_class(kind: type, name: str, found: Any) -> bool:
    """Whether a class's attribute comes from the user's own metaclass or descriptor."""
    meta = type(kind)
    is_custom = meta is not type and is_editable(meta)
    if is_custom and (found is None or _is_computed(class_attribute(meta, name), is_own=True)):
        return True
    return is_users(class_attribute(type(found), "__get__"))


def _bound_by(proxy: Any) -> tuple[type, Any]:
    return proxy.__thisclass__, proxy.__self__
