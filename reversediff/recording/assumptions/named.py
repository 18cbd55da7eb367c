"""What Python code that runs with no hooks may read: its variables, and the attributes it names.

For `quad(model.density, 0, 1)`, where `density` returns `self.rate * shape(t)`:

1. The method is assumed to depth NAMED. Its code names `rate` and `shape`.
2. The global `shape` is assumed, and the names in its code join the others.
3. `model` and its class are *exposed*: each attribute that has one of the names is assumed, now or
   when the name turns up. So `model.rate` is, and `model.history` is not.
4. At the end, the walk adds that none of the other names has become an attribute.
"""

import builtins
import contextlib
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from reversediff.recording.assumptions.claims import evaluate
from reversediff.recording.assumptions.outside import may_read_outside, reads_outside
from reversediff.recording.assumptions.reads import Depth, Known, Reads, attribute_step
from reversediff.recording.assumptions.sorts import (
    CONSTRUCTORS,
    IMPLICIT_METHODS,
    Sort,
    globals_in,
    is_editable,
    names_in,
)
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.interception.operators import is_users
from reversediff.recording.structures.atoms import SCALAR_TYPES
from reversediff.recording.structures.reach import attributes_of, held_by
from reversediff.tracked.real import TrackedReal

# Nothing that predates the call lies inside one of these.
INERT = SCALAR_TYPES | {TrackedReal}

# Code that names one of these can reach attributes that it does not name.
_REFLECTIVE = frozenset(
    {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "eval", "format"}
)


class NamedReads:
    """Assumes the slots that such code reads, and queues what lies in them for `Walks` to visit."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._pending: list[tuple[Any, Depth]] = []
        # The names in Python code that runs with no hooks, and the objects that it can reach.
        self._names: set[str] = set(IMPLICIT_METHODS)
        self._exposed: dict[Known, Depth] = {}
        self._read_code: set[Any] = set()

    def _later(self, values: Iterable[Any], depth: Depth) -> None:
        self._pending += [(value, depth) for value in values if type(value) not in INERT]

    def _class(self, kind: type, depth: Depth) -> None:
        for base in filter(is_editable, kind.__mro__):
            self._expose(self._reads.root(base), depth)

    def _expose(self, known: Known, depth: Depth) -> None:
        if self._exposed.get(known, Depth.TYPE) < depth:
            self._exposed[known] = depth
            self._read_names(known, None if depth is Depth.WHOLE else self._names)

    def _read_names(self, known: Known, names: set[str] | None) -> None:
        reads, holder, is_instance = self._reads, known.get(), known.sort is Sort.INSTANCE
        fields = attributes_of(holder) if is_instance else dict(vars(holder))
        is_all = names is None or not _REFLECTIVE.isdisjoint(names)
        for name, value in fields.items():
            is_special = not is_instance and name.startswith("__")
            is_special &= not is_users(value) or name in (*CONSTRUCTORS, "__post_init__")
            if name in (names or self._names) or (is_all and not is_special):
                if is_instance:
                    reads.slot(known, name, value, *attribute_step(name))
                elif isinstance(holder, ModuleType):
                    reads.slot(reads.root(vars(holder)), name, value, "{0}[{1}]", name)
                else:
                    reads.slot(known, name, value, "{0}.__dict__[{1}]", name)
                self._later([value], self._exposed[known] if is_instance else Depth.NAMED)

    def _function(self, known: Known, function: FunctionType, is_new: bool) -> None:
        reads, module = self._reads, function.__globals__.get("__name__")
        if home_of(module) is not Home.USER:
            self._routine(known, function)
            # A decorator's wrapper holds what it decorates.
            for cell in function.__closure__ or ():
                for contents in filter(callable, held_by(cell)):
                    reads.root(contents)
                    self._later([contents], known.depth)
        elif known.depth > Depth.DATA:
            reads.pin(known)  # Code with no hooks may tell it from another of the same code.
            self.enter(function)
            self._later((function.__defaults__, function.__kwdefaults__), Depth.NAMED)
            self._read_by(function)
            if vars(function):
                self._expose(known, Depth.NAMED)

    def _routine(self, known: Known, routine: Any) -> None:
        """A library's function, whose arguments no hook will see. Any seed is taken on trust."""
        if known.depth > Depth.DATA and reads_outside(routine, (0, 0)):
            self._reads.rule_out(f"may call {routine.__name__}")

    def enter(self, function: FunctionType) -> None:
        """Assume the parts of a function that are read with no instruction to hook."""
        known = self._reads.root(function)
        self._reads.variables_of(known)
        self._reads.slot(known, "__code__", function.__code__, "{0}.__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if (defaults := getattr(function, name)) is not None:
                self._reads.slot(known, name, defaults, f"{{0}}.{name}")

    def _cells_of(self, function: FunctionType, depth: Depth) -> None:
        reads = self._reads
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is still empty.
                contents = cell.cell_contents
                if id(cell) not in reads.fresh:
                    reads.slot(reads.root(cell), None, contents, "{0}.cell_contents")
                self._later([contents], depth)

    def _read_by(self, function: FunctionType) -> None:
        """Assume all that a function may read if it runs with no hooks."""
        reads = self._reads
        self._cells_of(function, Depth.NAMED)
        code, variables = function.__code__, function.__globals__
        if (key := (code, id(variables))) in self._read_code or not is_editable(function):
            return
        self._read_code.add(key)
        names = names_in(code)
        if may_read_outside(names) or ("eval" in names and "eval" in globals_in(code)):
            reads.rule_out(f"calls {function.__name__}, which may draw numbers or read a file")
        holder = reads.root(variables)
        for name in names & variables.keys():
            reads.slot(holder, name, variables[name], "{0}[{1}]", name)
            self._later([variables[name]], Depth.NAMED)
        for name in names & vars(builtins).keys() - variables.keys():
            reads.absent(holder, name, "{1} not in {0}")
        # It may import a module for itself.
        package = variables.get("__package__")
        modules = [sys.modules.get(x) for name in names for x in (name, f"{package}.{name}")]
        self._later([x for x in modules if type(x) is ModuleType and is_editable(x)], Depth.NAMED)
        self.add_names(names)

    def add_names(self, names: set[str]) -> None:
        if new := names - self._names:
            self._names |= new
            for known in list(self._exposed):
                self._read_names(known, new)

    def _close_names(self) -> None:
        """Assume that none of the names that an exposed object lacks will appear."""
        reads, is_reflective = self._reads, not _REFLECTIVE.isdisjoint(self._names)
        for known, depth in self._exposed.items():
            holder = known.get()
            has_slots = known.sort is Sort.INSTANCE and hasattr(type(holder), "__slots__")
            fields = "attributes_of({0})" if has_slots else "{0}.__dict__"
            present = evaluate(fields, holder).keys()
            if is_reflective or depth is Depth.WHOLE:
                reads.test(known.place, f"len({fields}) == {{1}}", len(present))
                continue
            names = self._names if isinstance(holder, type) else self._names - IMPLICIT_METHODS
            if absent := frozenset(names - present):
                reads.test(known.place, f"{fields}.keys().isdisjoint({{1}})", absent)
