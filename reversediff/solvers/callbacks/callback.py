"""What SciPy calls in place of the user's function, while that is being recorded.

It runs the function's graph, and records again wherever a guard fails. So by the end of the solve,
one graph covers every point that the solver has visited.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.errors import TapeLimitError, at_user_line, raise_if_from_signal
from reversediff.graph.nodes import Graph, Node, reapply, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import FLOAT, INDEX, Spec, Value, spec_of
from reversediff.primitives.elementwise import where
from reversediff.primitives.guards import checked_index, guard
from reversediff.primitives.movement import pack
from reversediff.primitives.registry import unsupported
from reversediff.solvers.callbacks.capture import Captures, Invocation
from reversediff.solvers.callbacks.function import Closure, Function
from reversediff.solvers.callbacks.sharing import as_closure, shared
from reversediff.tracked.base import Recorded, carries_derivative, peek, present, snapshot
from reversediff.tracked.real import as_python_number

_MOST_PATHS = 32

# More numbers than this are passed to a solver's primitive as one array.
_MOST_SCALARS = 16


class Callback:
    """A function that is recorded as it is called.

    Attributes:
        calls: How many times it has been called.
        attributes: The names and values of those that SciPy reads from the function.
    """

    attributes: tuple[tuple[str, Any], ...] = ()

    def __init__(self, invocation: Invocation) -> None:
        self.calls = 0
        self._captures = Captures(invocation)
        self._paths: list[Closure] = []
        self._run: Callable[..., Any] | None = None
        self._shapes: list[tuple[int, ...]] = []
        self._closure: Closure | None = None

    def __call__(self, *own: Value) -> Value:
        self.calls += 1
        if any(map(np.iscomplexobj, own)):
            raise unsupported("This solver", "it calls its function with complex numbers")
        if self._run is not None:
            if [np.shape(x) for x in own] != self._shapes:
                raise unsupported("This solver", "it calls its function with several shapes")
            try:
                return self._run(*own)
            except Exception as error:
                raise_if_from_signal(error)  # If the function itself raises, it will again.
        self._learn([np.array(x, FLOAT)[()] for x in own])
        assert self._run is not None
        try:
            with np.errstate(all="ignore"):
                return self._run(*own)
        except Exception as error:
            raise_if_from_signal(error)
            reason = "its function goes several ways, and a step of one raises on another"
            raise unsupported("This solver", reason) from error

    @property
    def is_recorded(self) -> bool:
        return self._closure is not None

    @property
    def closure(self) -> Closure:
        """The function as it is known so far."""
        assert self._closure is not None
        return self._closure

    def _learn(self, own: Sequence[Value]) -> None:
        if len(self._paths) >= _MOST_PATHS:
            raise TapeLimitError(
                at_user_line(
                    f"A function that this solver calls has gone {_MOST_PATHS} different ways, and",
                    "no one recording can hold them. Does it make a plain number of its argument,",
                    "as a key or for compiled code? For a table, use np.interp or index an array.",
                )
            )
        path = as_closure(*self._captures.add(own))
        if any(path.function is x.function and _keys(path) == _keys(x) for x in self._paths):
            return  # Only an idle arm has met a floating-point error.
        self._paths.insert(0, path)
        self._closure = function, captured = _packed(_merged(self._paths, len(own)), len(own))
        self._run = function.bound(list(map(peek, captured)))
        self._shapes = [x.shape for x in own]


def python_float(x: Value) -> tuple[Value]:
    """Arranges the argument as SciPy's compiled solvers pass it."""
    return (as_python_number(x),)


def _keys(path: Closure) -> list[Any]:
    return [
        (x.tape.level, x.reference) if isinstance(x, Recorded) else id(x) for x in path.captured
    ]


def _merged(paths: Sequence[Closure], own: int) -> Closure:
    """A function that runs every path, and gives the result of the first whose guards hold."""
    if len(paths) == 1:
        return paths[0]
    if len({path.function.spec for path in paths}) > 1:
        raise unsupported("This solver", "its function gives results of several shapes")

    captured = {k: x for path in paths for k, x in zip(_keys(path), path.captured, strict=True)}
    numbers = {name: own + k for k, name in enumerate(captured)}
    parts = tuple((x.function, tuple(numbers[k] for k in _keys(x))) for x in paths)

    def outputs(*inputs: Value) -> list[Value]:
        result, is_covered = None, np.False_
        for function, places in reversed(parts):
            value, holds = _tried(function.graph, [*inputs[:own], *(inputs[k] for k in places)])
            result = value if result is None else where(holds, value, result)
            is_covered = is_covered | holds
        guard(is_covered, expected=True)
        return [result]

    specs = [*paths[0].function.graph.input_specs[:own], *map(spec_of, captured.values())]
    function = shared(parts, lambda: Function(simplify(trace(outputs, specs))))
    return Closure(function, list(captured.values()))


def _tried(graph: Graph, inputs: Sequence[Value]) -> tuple[Value, Value]:
    """A path's result, and whether its guards hold."""
    holds: Value = np.True_

    def visit(node: Node, operands: list[Value]) -> Value:
        nonlocal holds
        if node.primitive is guard:
            holds = holds & np.all(operands[0] if node.params["expected"] else ~operands[0])
            return np.True_
        if node.primitive is checked_index:
            fits = (operands[0] >= -node.params["length"]) & (operands[0] < node.params["length"])
            holds, operands = holds & np.all(fits), [where(fits, operands[0], INDEX.type(0))]
        return reapply(node, operands)

    return graph(*inputs, visit=visit)[0], holds


def _packed(closure: Closure, own: int) -> Closure:
    function, captured = closure
    flags = tuple(spec_of(x) == ((), FLOAT) and carries_derivative(x) for x in captured)
    if (count := sum(flags)) <= _MOST_SCALARS:
        return closure
    others = [x for x, flag in zip(captured, flags, strict=True) if not flag]

    def outputs(*inputs: Value) -> list[Value]:
        numbers, rest = (inputs[-1][k] for k in range(count)), iter(inputs[own:])
        return function.graph(*inputs[:own], *(next(numbers if flag else rest) for flag in flags))

    specs = [*function.graph.input_specs[:own], *map(spec_of, others), Spec((count,), FLOAT)]
    vector = pack(
        *(present(x) for x, flag in zip(captured, flags, strict=True) if flag), shape=(count,)
    )
    return Closure(
        shared((function, flags), lambda: Function(simplify(trace(outputs, specs)))),
        [*others, snapshot(vector)],
    )
