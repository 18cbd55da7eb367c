"""Functions that are recorded once and then called, each call being one instruction."""

import itertools
import operator
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from reversediff.api.extending.annotation import (
    array_leaf,
    identity,
    recording_tape,
    split_arguments,
)
from reversediff.api.wrapper import Wrapper
from reversediff.bounds import current_limits
from reversediff.engine.calls import as_graph
from reversediff.engine.extending.called_graph import CalledGraph
from reversediff.engine.programs import logger, optimise
from reversediff.engine.ties.enclosed import is_opened
from reversediff.errors import (
    ReverseDiffError,
    ReverseDiffWarning,
    TapeLimitError,
    at_user_line,
    raise_if_from_signal,
)
from reversediff.graph.nodes import is_building
from reversediff.primitives.core import Value, is_float
from reversediff.primitives.layout import Layout
from reversediff.recording.assumptions import Assumptions, Observer
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.recorder import record_call
from reversediff.recording.structures.reach import reachable
from reversediff.recording.structures.trees import Leaf, Structure, flatten
from reversediff.tape.columns import Tape
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import Recorded, current_tape, peek, present, record, snapshot
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.shortcut import whole_contents

_SIMPLE = frozenset({TrackedArray, TrackedReal, np.float64})


class _NotCallable(Exception):
    """No graph can stand for this call, so it must be recorded like any other code."""


@dataclass(slots=True)
class _Body:
    """One recording of the function.

    Attributes:
        captured: The tracked values that it closes over, which follow its other operands.
        assumptions: None if it stands for the call that recorded it, and no other.
        arrays: The tracked arrays that it reaches other than through its arguments.
        form: That of its result. The graph's outputs are the leaves, then the `written` operands.
        written: The positions of the operands that it changes in place.
        returned: For each leaf of the result that is one of the operands, that one's position.
        routines: The user's primitives that it calls, each with the objects that it is given.
    """

    graph: CalledGraph
    captured: list[Value]
    assumptions: Assumptions | None
    arrays: list[TrackedArray]
    form: Structure
    written: list[int]
    returned: dict[int, int]
    routines: list[tuple[Any, Sequence[Any]]]

    def holds(self, objects: Sequence[Any] = ()) -> bool:
        return self.assumptions is not None and self.assumptions.holds(objects)

    def call(self, snapshots: Sequence[Value]) -> list[Value]:
        self._note_constants(snapshots)
        results = present(record(self.graph, [*snapshots, *self.captured], {}))
        return [results] if self.graph.is_bare else list(results)

    def _note_constants(self, snapshots: Sequence[Value]) -> None:
        """A primitive that gets only plain operands is called once, and not at each replay."""
        is_any_plain = self.routines and not all(isinstance(x, Recorded) for x in snapshots)
        if is_any_plain and (tape := current_tape.get()) is not None:
            for watcher, routine in itertools.product(tape.watchers, self.routines):
                watcher.routines.constant(*routine)

    def deliver(self, results: list[Value], leaves: Sequence[Value]) -> Any:
        if type(form := self.form) is Leaf and not (form.is_float or self.written or self.returned):
            return results[0]
        for position in reversed(self.written):
            leaves[position][...] = results.pop()
        for index, position in self.returned.items():
            results[index] = leaves[position]
        return self.form.filled_with(results)

    def accepts(self, leaves: Sequence[Value]) -> bool:
        """Whether its writes would reach nothing but the operands that they are meant for."""
        for position in self.written:
            target = leaves[position]
            arrays = [x for x in (*leaves, *self.arrays) if type(x) is TrackedArray]
            if type(target) is not TrackedArray:
                return False
            if sum(x._storage is target._storage for x in arrays) > 1:
                return False
        return True


@dataclass(slots=True)
class _Memo:
    """What one recording knows about one function."""

    function: Any
    bodies: dict[Hashable, list[_Body]] = field(default_factory=dict)
    inlined: set[Hashable] = field(default_factory=set)
    recordings: int = 0
    views: dict[int, tuple[Layout, Value, Value]] = field(default_factory=dict)

    def snapshot(self, position: int, leaf: Value) -> Value:
        """Reading a view records an instruction, so one that is passed again is not read again."""
        if type(leaf) is not TrackedArray:
            return snapshot(leaf)
        storage, known = leaf._storage, self.views.get(position)
        if storage.writes or leaf._shift is not None:
            return leaf._snapshot()
        if known and known[0] is leaf._layout and known[1] is storage.version:
            return known[2]
        if (whole := whole_contents(leaf)) is not None:
            return whole
        contents = leaf._snapshot()
        if isinstance(storage.version, Recorded) and contents is not storage.version:
            self.views[position] = leaf._layout, storage.version, contents
        return contents


class Subtape(Wrapper):
    """A function that is recorded once for each signature and path."""

    _is_recomputed: ClassVar[bool] = False

    def _decorator(self) -> str:
        return "checkpoint" if self._is_recomputed else "subtape"

    def _inlined(self) -> Any:
        return None if self._is_recomputed else self._function

    @property
    def _label(self) -> str:
        return f"{self._decorator()} {self._name}"

    @cached_property
    def _identity(self) -> tuple[type, Hashable]:
        return type(self), identity(self._function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, leaves = self._function, args
        key: Hashable
        objects: list[Any] = []
        if kwargs or not _SIMPLE.issuperset(map(type, args)):
            found, structure = split_arguments((args, kwargs))
            leaves, key = tuple(found), structure.key
            objects = [setting.value for setting in structure.objects()]
        else:
            key = tuple([(x.shape, x.dtype) for x in args])
        tape = None if is_building() else recording_tape(map(snapshot, leaves))
        if tape is None:
            return function(*args, **kwargs)
        if is_opened.get():
            return intercepted(function)(*args, **kwargs)
        if (memo := tape.memo.get(self._identity)) is None:
            memo = tape.memo[self._identity] = _Memo(function)
        if key in memo.inlined:
            return intercepted(function)(*args, **kwargs)

        snapshots = [memo.snapshot(position, leaf) for position, leaf in enumerate(leaves)]
        for body in memo.bodies.get(key, ()):
            if body.holds(objects) and body.accepts(leaves):
                try:
                    results = body.call(snapshots)
                except Exception as error:
                    raise_if_from_signal(error)
                    continue  # It takes another path. If the function itself raises, it will again.
                return body.deliver(results, leaves)
        observer = Observer(outer=tape.watchers[0] if tape.watchers else None, pins=True)
        try:
            body = self._record(observer, memo, key, (args, kwargs), snapshots)
            if not body.accepts(leaves):
                raise _NotCallable("it writes into an argument that is plain, or shares memory")
            results = body.call(snapshots)
        except (_EscapedWrite, TapeLimitError, RecursionError):
            raise
        except Exception as error:
            raise_if_from_signal(error)
            reason = str(error) or "it lies on the edge of a branch"
        else:
            return body.deliver(results, leaves)
        # Run on the caller's own tape, an error that `f` goes on to catch is guarded as usual.
        observer.undo()
        result = intercepted(function)(*args, **kwargs)
        memo.inlined.add(key)
        self._warn(memo, reason)
        return result

    def _warn(self, memo: _Memo, reason: str) -> None:
        if len(memo.inlined) == 1:
            message = (
                f"The {self._label} is recorded like any other code instead, because: {reason}"
            )
            warnings.warn(at_user_line(message), ReverseDiffWarning, stacklevel=3)

    def _record(
        self,
        observer: Observer,
        memo: _Memo,
        key: Hashable,
        arguments: Any,
        snapshots: Sequence[Value],
    ) -> _Body:
        # Recorded at every call, a checkpoint still saves memory, but a subtape is only slow.
        limit = current_limits().paths
        if memo.recordings >= limit and not self._is_recomputed:
            raise _NotCallable(
                f"it has been recorded {limit} times. Its branches, its int arguments or what it "
                "closes over keep changing"
            )
        memo.recordings += 1
        run = _Run(self._function, split_arguments(arguments)[1], observer)
        values, flags = [peek(x) for x in snapshots], [is_float(x) for x in snapshots]
        try:
            recording = record_call(run, values, flags, keeps_values=False, watchers=observer.chain)
        finally:
            if has_escaped := run.has_escaped():
                observer.undo()
            if has_escaped and run.has_escaped():
                raise _EscapedWrite(
                    at_user_line(
                        f"The {self._label} writes into an array that it closes over, which later",
                        "calls would not. Create the array inside it, or pass it as an argument.",
                    )
                )
        if has_escaped:
            raise _NotCallable("it stores tracked values in an object from outside")
        if conflict := observer.routines.conflict():
            raise _NotCallable(f"it {conflict}")
        graph, inputs = as_graph(recording)
        logger.debug("recorded %d instructions of the %s", len(recording.tape), self._label)
        called = CalledGraph(self._label, optimise(graph), recomputed=self._is_recomputed)
        captured = [snapshot(x) for x in inputs[len(snapshots) :]]
        results = run.form, run.written, run.returned
        routines = list(observer.routines.replayed_calls.values())
        body = _Body(called, captured, run.assumptions, run.arrays, *results, routines)
        if body.assumptions is not None:
            memo.bodies[key] = [body, *memo.bodies.get(key, ())][:limit]
        return body


class Checkpoint(Subtape):
    """A subtape whose intermediate values are computed again for the reverse sweep."""

    _is_recomputed = True


class _EscapedWrite(ReverseDiffError):
    """The failed recording has left its values in the caller's array, so nothing can go on."""


class _Run:
    """Calls the function on its own tape, and notes what it does to its arguments."""

    form: Structure

    def __init__(self, function: Any, structure: Structure, observer: Observer) -> None:
        self._function, self._structure, self._observer = function, structure, observer
        self.assumptions: Assumptions | None = None
        self.tape: Tape | None = None
        self.written: list[int] = []
        self.returned: dict[int, int] = {}

    @property
    def arrays(self) -> list[TrackedArray]:
        return [x for x in self._observer.reads.objects() if type(x) is TrackedArray]

    def has_escaped(self) -> bool:
        """Whether a value of its tape has been stored in an object that predates the call."""
        return self._reaches_tape([*self.arrays, *self._observer.reads.changed()])

    def _reaches_tape(self, root: Any) -> bool:
        storages = [array._storage for array in reachable(root, TrackedArray)]
        stored = [x for each in storages for x in (each.version, *each.writes.values())]
        values = (*reachable(root, Recorded), *stored)
        return any(isinstance(x, Recorded) and x.tape is self.tape for x in values)

    def __call__(self, inputs: list[Value]) -> list[Value]:
        self.tape = current_tape.get()
        originals = [snapshot(x) for x in inputs]
        args, kwargs = arguments = self._structure.filled_with(inputs)
        given, signature = flatten(arguments, array_leaf)
        objects = [setting.value for setting in self._structure.objects()]
        returned = self._observer.call(self._function, objects, *args, **kwargs)
        results, self.form = flatten(returned, array_leaf)
        self.assumptions = self._observer.finish()

        left, signature_after = flatten(arguments, array_leaf)
        if signature.key != signature_after.key or any(map(operator.is_not, given, left)):
            raise _NotCallable("it changes a container or an object that it is given")
        if self._reaches_tape([setting.value for setting in self.form.objects()]):
            raise _NotCallable("it returns tracked values inside an object of another kind")
        positions = {id(x): i for i, x in enumerate(inputs) if type(x) is TrackedArray}
        self.returned = {i: positions[id(x)] for i, x in enumerate(results) if id(x) in positions}
        shared = {id(x._storage) for x in (*inputs, *self.arrays) if type(x) is TrackedArray}
        for result in results:
            is_new = type(result) is TrackedArray and id(result) not in positions
            if is_new and id(result._storage) in shared:
                raise _NotCallable("it returns a view of an array from outside")
        self.written = [i for i in positions.values() if snapshot(inputs[i]) is not originals[i]]
        return [*results, *(inputs[i] for i in self.written)]
