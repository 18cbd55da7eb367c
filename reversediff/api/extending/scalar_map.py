"""A scalar function applied to every element, with its partial derivatives from forward mode.

Each element may take its own path through the function's branches. A path is a graph of scalars,
which is batched over the elements that are still unaccounted for, with its guards as a mask.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from reversediff.api.extending.annotation import (
    identity,
    recording_tape,
    sealed,
)
from reversediff.api.wrapper import Wrapper
from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.batch import batch
from reversediff.derivatives.forward import push_forward
from reversediff.engine.calls import Function, array_result, as_graph
from reversediff.engine.eager import swept
from reversediff.engine.extending.called_graph import CalledGraph
from reversediff.engine.programs import optimise
from reversediff.engine.singular.alarms import with_alarm
from reversediff.engine.ties.enclosed import is_opened
from reversediff.engine.ties.function import Subject
from reversediff.engine.ties.resolution import record_smoothly
from reversediff.errors import PathChangedError, at_user_line, raise_if_from_signal
from reversediff.graph.nodes import Graph, building, is_building, trace
from reversediff.operands.coercion import as_array
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Alarm, DType, Shape, Value, is_float, spec_of
from reversediff.primitives.elementwise import Elementwise, as_dtype
from reversediff.primitives.guards import guard
from reversediff.printing.source import as_function
from reversediff.recording.assumptions import Snapshot
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.recorder import record_call
from reversediff.tracked.base import peek, present, record, record_outcome, snapshot

# The inputs by which a function has been differentiated, in order.
Order = tuple[int, ...]

_MOST_PATHS = 256


def _scalar_result(result: Any) -> list[Value]:
    (value,) = array_result(result)
    if value.shape:
        raise ValueError(
            at_user_line(f"forward needs a function of one result, but got shape {value.shape}")
        )
    return [value]


def _recorded(function: Function, scalars: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """The path that these scalars take, and the tracked values that it closes over."""
    recording = record_call(
        lambda inputs: _scalar_result(intercepted(function)(*inputs)),
        scalars,
        [is_float(x) for x in scalars],
        keeps_values=False,
    )
    graph, inputs = as_graph(recording)
    return optimise(graph), [snapshot(x) for x in inputs[len(scalars) :]]


def _partial(graph: Graph, index: int) -> Graph:
    def push(*inputs: Value) -> list[Value]:
        tangents = [x.dtype.type(1) if i == index else None for i, x in enumerate(inputs)]
        return [dense(push_forward(graph, inputs, tangents)[1][0], graph.outputs[0].spec)]

    return simplify(trace(push, graph.input_specs))


def _mapped(graph: Graph, arrays: Sequence[Value], fixed: Sequence[Value] = ()) -> list[Value]:
    """A graph's outputs at every element of the broadcast `arrays`. The `fixed` inputs follow."""
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    columns = [np.broadcast_to(x, shape).reshape(-1) if x.shape else x for x in arrays]
    flags = [bool(x.shape) for x in arrays] + [False] * len(fixed)
    outputs = batch(graph, [*columns, *fixed], flags, math.prod(shape))
    return [x.reshape(shape + x.shape[1:]) if shape else x[0] for x in outputs]


class _Path:
    """One way through the function, as the source of its partial derivatives of any order."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._function = cache(lambda order: as_function(self._watched(order)))
        self._watched = cache(self._with_alarm)
        self.derivative: Callable[[Order], Graph] = cache(self._derivative)

    def _derivative(self, order: Order) -> Graph:
        return _partial(self.derivative(order[:-1]), order[-1]) if order else self.graph

    def _with_alarm(self, order: Order) -> Graph:
        # A function that branches is never inlined, so only its derivatives need the alarm.
        is_inlined = not (order or self.graph.effects)
        inputs = enumerate(self.graph.inputs)
        moving = [k in order or (is_inlined and is_float(x)) for k, x in inputs]
        alarmed = with_alarm(self.graph, moving)
        if not order:
            return alarmed
        slope = self.derivative(order)
        return simplify(trace(lambda *x: [*slope(*x), alarmed(*x)[1]], slope.input_specs))

    def attempt(self, order: Order, columns: Sequence[Value]) -> tuple[Value, Value, Value]:
        """Which elements take this path, and for those a derivative and the level of its alarm."""
        graph = self._watched(order)
        if all(effect.primitive is guard for effect in graph.effects):
            tests = [effect.operands[0] for effect in graph.effects]
            values, alarms, *outcomes = _mapped(
                Graph(graph.inputs, [*graph.outputs, *tests]), columns
            )
            holds = np.ones(values.shape, bool)
            for effect, outcome in zip(graph.effects, outcomes, strict=True):
                holds &= (outcome == effect.params["expected"]).reshape(len(holds), -1).all(axis=1)
            return holds, values, alarms
        holds, (values, alarms) = np.zeros(len(columns[0]), bool), np.zeros((2, len(columns[0])))
        for index, scalars in enumerate(zip(*columns, strict=True)):
            try:
                values[index], alarms[index] = self._function(order)(*scalars)
                holds[index] = True
            except Exception as error:  # If the function itself raises, recording it again will.
                raise_if_from_signal(error)
        return holds, values, alarms


class _Piecewise:
    """The paths found so far for one signature. More are recorded as elements need them."""

    def __init__(self, function: Function, name: str, first: Graph) -> None:
        self.function, self.name = function, name
        self.paths, self.alarm = [_Path(first)], Alarm()
        self.dtype: DType = first.outputs[0].dtype
        self.assumptions = Snapshot(function).assumptions
        self.primitive: Callable[[Order], _Derivative] = cache(partial(_Derivative, self))

    def evaluate(self, order: Order, *arrays: Value) -> Value:
        spread = np.broadcast_arrays(*arrays)
        result = np.empty(spread[0].shape, self.dtype)
        columns, left = [x.reshape(-1) for x in spread], np.arange(result.size)
        known, doubted = list(self.paths), list[int]()
        with building(None), np.errstate(all="ignore"):
            while left.size:
                is_new = not known
                path = self._record([x[left[0]] for x in columns]) if is_new else known.pop(0)
                holds, values, alarms = path.attempt(order, [x[left] for x in columns])
                if is_new and not holds[0]:
                    raise PathChangedError(f"{self.name} takes a path that cannot be replayed")
                result.flat[left[holds]] = values[holds]
                if alarms.any():
                    self.alarm.hear(np.max(alarms, initial=0, where=holds))
                    doubted.extend(left[holds & (alarms >= (1 if order[1:] else np.inf))])
                left = left[~holds]
            carefully = cache(partial(self._carefully, order))
            for index in doubted if order else ():
                result.flat[index] = carefully(*(x[index] for x in columns))
        return result[()]

    def _carefully(self, order: Order, *scalars: Value) -> Value:
        """The derivative at a tie or a pole, found as that of any other function is."""

        def derivative(order: Order, scalars: Sequence[Value]) -> list[Value]:
            if not order:
                return _scalar_result(intercepted(self.function)(*scalars))
            *inner, k = order

            def run(leaves: list[Value]) -> list[Value]:
                return derivative(tuple(inner), [*scalars[:k], *leaves, *scalars[k + 1 :]])

            recording = record_smoothly(Subject(run, [scalars[k]], 1), 1, keeps_values=True)
            return swept(recording, self.dtype.type(1), consume=True)

        self._check_assumptions()
        with sealed():
            (found,) = derivative(order, scalars)
        self.assumptions = Snapshot(self.function).assumptions
        return found

    def _check_assumptions(self) -> None:
        if not self.assumptions.holds():
            raise PathChangedError(f"what {self.name} closes over has changed since it was called")

    def _record(self, scalars: Sequence[Value]) -> _Path:
        self._check_assumptions()
        with sealed():
            path = _Path(_recorded(self.function, scalars)[0])
        self.assumptions = Snapshot(self.function).assumptions
        if len(self.paths) < _MOST_PATHS:
            self.paths.append(path)
        return path


class _Derivative(Elementwise):
    """The function, or one of its partial derivatives, as a broadcasting primitive."""

    def __init__(self, owner: _Piecewise, order: Order) -> None:
        def evaluate(*arrays: Value) -> Value:
            return owner.evaluate(order, *arrays)

        def partials(*operands: Value) -> tuple[Callable[[], Value] | None, ...]:
            pairs = zip(operands, first.inputs, strict=False)
            inputs = [as_dtype(x, node.dtype) for x, node in pairs]
            return tuple(
                partial(owner.primitive((*order, i)), *inputs) if is_float(x) else None
                for i, x in enumerate(inputs)
            )

        first = owner.paths[0].graph
        super().__init__(
            evaluate,
            partials,
            resolve=lambda *dtypes: (*dtypes, owner.dtype),
            raises=(Exception,) if first.effects and not order else (),
            builtin=False,
        )
        self.name = f"forward {owner.name}" + "'" * len(order)
        # With several paths it is never inlined, and sees to its own ties.
        self.alarm = None if first.effects else owner.alarm
        self._inlined = None if first.effects else partial(owner.paths[0].derivative, order)

    def __call__(self, *operands: Value, **params: Any) -> Value:
        # With one path for every element, a graph can fuse the body with what is around it.
        if self._inlined and is_building():
            return _mapped(self._inlined(), operands)[0]
        return super().__call__(*operands)


class Forward(Wrapper):
    """A scalar function that broadcasts, as one instruction."""

    def _decorator(self) -> str:
        return "forward"

    def __call__(self, *args: Any) -> Any:
        dtype = np.result_type(*(x if type(x) in (int, float) else as_array(x).dtype for x in args))
        arrays = [dtype.type(x) if type(x) is float and dtype.kind == "f" else x for x in args]
        arrays = [as_array(x) for x in arrays]
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        tape = None if is_building() else recording_tape(map(snapshot, arrays))
        if tape is None or not math.prod(shape):
            return self._one_by_one(arrays, shape)
        snapshots = [snapshot(x) for x in arrays]
        plain = [peek(x) for x in snapshots]
        key = Forward, identity(self._function), *(x.dtype for x in plain)
        try:
            if (known := tape.memo.get(key)) is None or not known.assumptions.holds():
                draws = Snapshot(self._function).draws
                graph, captured = _recorded(self._function, [x.flat[0] for x in plain])
                if draws.has_drawn:
                    draws.rewind()
                    return self._one_by_one(arrays, shape)
                if captured:
                    return self._with_captured(graph, snapshots, captured)
                known = tape.memo[key] = _Piecewise(self._function, self._name, graph)
            if is_opened.get() and not known.paths[0].graph.effects:
                return _mapped(known.paths[0].graph, arrays)[0]
            outcome = known.evaluate((), *plain)
        except Exception as error:
            raise_if_from_signal(error)
            # On the caller's own tape, branches and errors are guarded like any others.
            return self._one_by_one(arrays, shape)
        if known.paths[0].graph.effects:
            for watcher in tape.watchers:
                watcher.assume_at_end(self._function)
        return record_outcome(known.primitive(()), snapshots, {}, outcome)

    def _with_captured(self, graph: Graph, arrays: list[Value], captured: list[Value]) -> Value:
        """One instruction for a function that closes over tracked values, if one path serves."""
        specs = [spec_of(x) for x in (*arrays, *captured)]
        body = trace(lambda *x: _mapped(graph, x[: len(arrays)], x[len(arrays) :]), specs)
        if is_opened.get():
            return body(*map(present, [*arrays, *captured]))[0]
        called = CalledGraph(f"forward {self._name}", simplify(body))
        return present(record(called, [*arrays, *captured], {}))

    def _one_by_one(self, arrays: Sequence[Value], shape: Shape) -> Value:
        function = intercepted(self._function)
        if not shape:
            return function(*arrays)
        columns = [np.broadcast_to(x, shape).reshape(-1) for x in arrays]
        results = [function(*(x[i] for x in columns)) for i in range(math.prod(shape))]
        return as_array([_scalar_result(result)[0] for result in results]).reshape(shape)
