"""A user's function that tapes call instead of recording, with the rules that the user gives."""

import dataclasses
import dis
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import compress
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from reversediff.api.extending.annotation import (
    array_leaf,
    identity,
    recording_tape,
    sealed,
    split_arguments,
    wrong_result,
)
from reversediff.api.extending.opaque import Flags, Routine, Values, opaque
from reversediff.api.wrapper import Wrapper
from reversediff.engine.calls import Function
from reversediff.errors import (
    LostDerivativeError,
    MissingRuleError,
    PathChangedError,
    ReverseDiffError,
    at_user_line,
)
from reversediff.graph.nodes import Node
from reversediff.operands.coercion import as_array, has_own_ufuncs
from reversediff.operands.wrappers import adapter_of
from reversediff.pickles import Fields
from reversediff.primitives.core import (
    R,
    Spec,
    Traced,
    Value,
    interleaved,
    is_float,
    spec_of,
    zeros_like,
)
from reversediff.primitives.elementwise import as_dtype, scale
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.structures.trees import Structure, flatten
from reversediff.sites import user_site
from reversediff.tape.columns import Tape
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import Recorded, carries_derivative, peek, record_outcome, snapshot

# With no jvp rule, results up to this size take one plain call of the vjp rule for each element.
_FEW_RESULTS = 8


class Opaque(Wrapper):
    """A function that is called at every replay, and not differentiated."""

    def __init__(self, function: Function, rules: dict[str, Function] | None = None) -> None:
        super().__init__(function)
        self._rules = dict(rules or {})

    def _decorator(self) -> str:
        return "skip"

    def _arguments(self) -> Fields:
        return super()._arguments() | {"rules": dict(self._rules)}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = split_arguments((args, kwargs))
        if any(type(leaf) is Node for leaf in leaves):
            raise TypeError(
                at_user_line(f"{self._name} needs values, which an elementwise rule may not have.")
            )
        snapshots = [snapshot(leaf) for leaf in leaves]
        if (tape := recording_tape(snapshots)) is None:
            return self._function(*args, **kwargs)
        varying = self._varying(snapshots, kwargs)
        for function in (self._function, *self._rules.values()):
            self._check_closure(function, tape)
        try:
            with self._watched(tape, structure, snapshots), sealed():
                outcome, form = _results(self, structure, [peek(x) for x in snapshots])
        except Exception as error:
            # Recording the failure lets the caller catch it. No result has this routine's form.
            failed = _UserCall(self, structure, varying, None, [])
            record_outcome(failed.primitive, snapshots, {"routine": failed}, error)
            raise
        routine = _UserCall(self, structure, varying, form, [spec_of(x) for x in outcome])
        results = record_outcome(routine.primitive, snapshots, {"routine": routine}, tuple(outcome))
        for index in form.written:
            self._give_up(leaves[index])
        return form.labelled(results)

    def _give_up(self, written: Value) -> None:
        """The function changed only a copy, so its caller must not look at the original again."""
        if type(written) is not TrackedArray:
            raise LostDerivativeError(
                at_user_line(
                    f"{self._name} writes into an array that it is given, which a tape cannot",
                    "follow. Have it copy that argument first.",
                )
            )
        written._storage.give_up()

    def _watched(self, tape: Tape, structure: Structure, snapshots: Values) -> ExitStack:
        """Tell those who gather a recording's assumptions of the call that is about to be made."""
        stack = ExitStack()
        for watcher in tape.watchers:
            objects = [setting.value for setting in structure.objects()]
            if any(isinstance(x, Recorded) for x in snapshots):
                functions = self._function, *self._rules.values()
                key = *map(identity, functions), *map(id, objects)
                if key not in watcher.routines.replayed_calls:
                    stack.enter_context(watcher.routines.replayed(key, functions, objects))
            else:
                watcher.routines.constant(self._function, objects)
        return stack

    def _varying(self, snapshots: Values, kwargs: dict[str, Any]) -> Flags:
        return [False] * len(snapshots)

    def _check_closure(self, function: Function, tape: Tape) -> None:
        """Refuse a variable that changes between calls, since replays would see its last value."""
        if type(function) is not FunctionType:
            return
        code, variables = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        found: list[Any] = [(name, cell, _contents_of(cell)) for name, cell in cells]
        if function is not self._function:  # A rule runs late even in a single call.
            found += [(x, variables, variables.get(x)) for x in _named_by(code, "LOAD_GLOBAL")]
        for name, holder, value in found:
            _, first = tape.memo.setdefault((code, name, id(holder)), (holder, value))
            if first is not value and name not in _named_by(code, "STORE_DEREF", "STORE_GLOBAL"):
                raise ReverseDiffError(
                    at_user_line(
                        f"{code.co_name} closes over `{name}`, which changed between calls.",
                        "Replays would see only the last value. Pass it as an argument instead.",
                    )
                )


def _contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It is empty.
        return cell


@lru_cache(maxsize=256)
def _named_by(code: CodeType, *opnames: str) -> set[str]:
    return {op.argval for op in dis.get_instructions(code) if op.opname in opnames}


class UserPrimitive(Opaque):
    """A function that is called at every replay, and differentiated by its own rules."""

    def _decorator(self) -> str:
        return "primitive"

    def vjp(self, rule: R) -> R:
        """Declare `rule(adjoint, out, *inputs, **keywords)`, which gives one entry per input.

        An entry has its input's shape, or is None for no derivative. `adjoint` has the form of
        `out`. A rule written in NumPy can be differentiated again.
        """
        self._rules["vjp"] = rule
        return rule

    def jvp(self, rule: R) -> R:
        """Declare `rule(tangents, out, *inputs, **keywords)`, which gives the tangent of `out`.

        `tangents` has one entry per input: zeros for one that does not move, and None for one
        that holds no arrays or floats. Without this rule, forward mode transposes `vjp`.
        """
        self._rules["jvp"] = rule
        return rule

    def _varying(self, snapshots: Values, kwargs: dict[str, Any]) -> Flags:
        for name, value in kwargs.items():
            if any(map(carries_derivative, flatten(value, array_leaf)[0])):
                raise LostDerivativeError(
                    at_user_line(
                        f"Keywords of {self._name} are not differentiated, so {name}= would lose",
                        "its derivative. Pass it by position, or write stop_gradient around it.",
                    )
                )
        return [carries_derivative(x) for x in snapshots]


class _Form(NamedTuple):
    """All of a result but its numbers.

    Attributes:
        key: Equal for results that a recording cannot tell apart.
        wraps: By the position of a leaf that was another library's array, what restores its labels.
        written: The positions of the operands that the function wrote into.
    """

    key: Hashable
    structure: Structure
    wraps: dict[int, Callable[[Value], Any]]
    written: tuple[int, ...]

    def filled_with(self, leaves: Sequence[Any]) -> Any:
        """With bare arrays, as rules have it."""
        return self.structure.filled_with(leaves)

    def labelled(self, results: Values) -> Any:
        """As the function's caller has it."""
        leaves = list(results)
        for index, wrap in self.wraps.items():
            leaf = leaves[index]
            leaves[index] = wrap(leaf if isinstance(leaf, Traced) else as_tracked_array(leaf))
        return self.filled_with(leaves)


def _result_leaf(value: Any, is_named: bool) -> Value:
    """Any number may differ at the next call, even an int."""
    is_numeric = getattr(getattr(value, "dtype", None), "kind", "O") in "fiubc"
    is_leaf = is_numeric or isinstance(value, numbers.Number) or has_own_ufuncs(value)
    return as_array(value) if is_leaf else array_leaf(value)


def _private(structure: Structure | _Form, leaves: Values) -> Any:
    """Copies, since executors reuse their buffers and the user's code may keep or change these."""
    return structure.filled_with([leaf.copy() for leaf in leaves])


def _results(owner: Opaque, structure: Structure, operands: Values) -> tuple[Values, _Form]:
    args, kwargs = structure.filled_with(copies := [x.copy() for x in operands])
    found: list[Any] = []

    def noted(value: Any, is_named: bool) -> Value:
        if (leaf := _result_leaf(value, is_named)) is not None:
            found.append(value)
        return leaf

    leaves, tree = flatten(owner._function(*args, **kwargs), noted)
    likes = {i: adapter.like(x) for i, x in enumerate(found) if (adapter := adapter_of(x))}
    objects = [id(setting.value) for setting in tree.objects()]
    written = tuple(i for i, x in enumerate(operands) if x.tobytes() != copies[i].tobytes())
    key = tree.key, written, *objects, *((index, labels) for index, (labels, _) in likes.items())
    form = _Form(key, tree, {index: wrap for index, (_, wrap) in likes.items()}, written)
    return [np.array(snapshot(leaf))[()] for leaf in leaves], form


class _Slot(NamedTuple):
    """Stands for one leaf, to find the matching part of what a rule returns."""

    position: int


def _matched(template: Any, entry: Any) -> Iterator[tuple[int, Any]]:
    if entry is None:
        return
    if type(template) is _Slot:
        yield template.position, entry
    elif isinstance(template, list | tuple):
        for part, given in zip(template, entry, strict=True):
            yield from _matched(part, given)
    elif isinstance(template, dict):
        for name, part in template.items():
            yield from _matched(part, entry[name])
    elif dataclasses.is_dataclass(template) and not isinstance(template, type):
        for field in dataclasses.fields(template):
            yield from _matched(getattr(template, field.name), getattr(entry, field.name))


class _UserCall(Routine):
    """The user's function and rules, for one form of arguments and of results."""

    def __init__(
        self,
        owner: Opaque,
        arguments: Structure,
        varying: Flags,
        form: _Form | None,
        specs: Sequence[Spec],
    ) -> None:
        functions = map(id, (owner._function, *owner._rules.values()))
        objects = [id(setting.value) for setting in arguments.objects()]
        key = *functions, *objects, arguments.key, tuple(varying), form and form.key
        super().__init__(owner._name, key, specs)
        self.primitive = opaque(self.name, has_derivative=any(varying), may_be_caught=True)
        self._owner, self._arguments, self._varying, self._form = owner, arguments, varying, form
        self._site = user_site()

    def run(self, operands: Values) -> Values:
        results, form = _results(self._owner, self._arguments, operands)
        if self._form is not None and form.key != self._form.key:
            raise PathChangedError(
                f"{self._site!r}\n{self.name} returned results of another shape or type than it "
                "did when it was recorded."
            )
        return results

    def differentiated(self, flags: Flags, *, forward: bool) -> Flags:
        flags = [a and b for a, b in zip(flags, self._varying, strict=True)]
        rules = self._owner._rules
        if any(flags) and "vjp" not in rules and not (forward and "jvp" in rules):
            raise MissingRuleError(
                f"{self._site!r}\n{self.name} is a primitive with no vjp rule. Give it one:\n\n"
                f"    @{self.name}.vjp\n"
                f"    def {self.name}_vjp(adjoint, out, *inputs):\n"
                "        return (adjoint * ...,)  # one entry for each input"
            )
        return flags

    def pull(self, adjoints: Values, outs: Values, operands: Values, wanted: Flags) -> Values:
        assert self._form is not None
        entries = self._call_rule("vjp", _private(self._form, adjoints), outs, operands)
        inputs = self._arguments.filled_with([_Slot(i) for i in range(len(operands))])[0]
        if not isinstance(entries, tuple | list) and len(inputs) == 1:
            entries = (entries,)
        if not isinstance(entries, tuple | list) or len(entries) != len(inputs):
            count = len(entries) if isinstance(entries, tuple | list) else "a single value"
            raise self._mistake("vjp", f"one entry for each of its {len(inputs)} inputs", count)
        found: dict[int, Value] = {}
        for number, (template, entry) in enumerate(zip(inputs, entries, strict=True)):
            found |= self._checked("vjp", f"input {number}", template, entry, operands, wanted)
        return list(compress([found.get(i, zeros_like(x)) for i, x in enumerate(operands)], wanted))

    def push(self, tangents: Values, outs: Values, operands: Values, moving: Flags) -> Values:
        if "jvp" in self._owner._rules:
            return self._push_by_rule(tangents, outs, operands, moving)
        if sum(x.size for x in outs if is_float(x)) > _FEW_RESULTS:
            try:
                return super().push(tangents, outs, operands, moving)
            except (ReverseDiffError, TypeError, ValueError, AttributeError):
                pass  # The rule may be foreign code. A real mistake in it comes up again below.
        return self._push_by_rows(tangents, outs, operands, moving)

    def _push_by_rule(
        self, tangents: Values, outs: Values, operands: Values, moving: Flags
    ) -> Values:
        assert self._form is not None
        every = interleaved(moving, tangents, [zeros_like(x) for x in operands])
        inputs = _private(self._arguments, every)[0]
        given = tuple(x if flatten(x, array_leaf)[0] else _unmoving(x) for x in inputs)
        entry = self._call_rule("jvp", given, outs, operands)
        template = self._form.filled_with([_Slot(i) for i in range(len(outs))])
        floats = [is_float(x) for x in outs]
        found = self._checked("jvp", "the result", template, entry, outs, floats)
        return list(compress([found.get(i, zeros_like(x)) for i, x in enumerate(outs)], floats))

    def _push_by_rows(
        self, tangents: Values, outs: Values, operands: Values, moving: Flags
    ) -> Values:
        def element(index: int, position: int) -> Value:
            adjoints = [np.zeros(x.shape, x.dtype) for x in outs]
            adjoints[index].flat[position] = 1
            row = self.pull([x[()] for x in adjoints], outs, operands, moving)
            return sum(np.sum(scale(t, part)) for t, part in zip(tangents, row, strict=True))

        return [
            as_array([element(index, i) for i in range(x.size)]).reshape(x.shape).astype(x.dtype)
            for index, x in enumerate(outs)
            if is_float(x)
        ]

    def _call_rule(self, kind: str, derivative: Any, outs: Values, operands: Values) -> Any:
        assert self._form is not None
        args, kwargs = _private(self._arguments, operands)
        rule = intercepted(self._owner._rules[kind])
        return rule(derivative, _private(self._form, outs), *args, **kwargs)

    def _checked(
        self, kind: str, what: str, template: Any, entry: Any, like: Values, needed: Flags
    ) -> dict[int, Value]:
        """The needed arrays in a rule's entry, by their positions in `like`."""
        try:
            parts = [(i, as_array(part)) for i, part in _matched(template, entry) if needed[i]]
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise self._mistake(kind, f"numbers in the form of {what}", repr(entry)) from error
        for index, part in parts:
            if part.shape != like[index].shape:
                expected = f"shape {like[index].shape} for {what}"
                raise self._mistake(kind, expected, f"shape {part.shape}")
        return {index: as_dtype(part, like[index].dtype) for index, part in parts}

    def _mistake(self, kind: str, expected: str, got: object) -> ValueError:
        return wrong_result(
            self._owner._rules[kind], f"the {kind} rule of {self.name}", expected, got
        )


def _unmoving(setting: Any) -> Any:
    """The tangent of an argument with no operands in it. Beside float32, a float is such."""
    return 0.0 if type(setting) is float else None
