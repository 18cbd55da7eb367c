"""A call of the user's function, taken apart into arrays and the signature they belong to."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from reversediff.graph.nodes import Graph
from reversediff.operands.coercion import as_operand, contains_traced
from reversediff.primitives.core import FLOAT, Spec, Traced, Value, is_float, spec_of
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.recorder import Recording, record_call
from reversediff.recording.structures.derived import withhold_derived
from reversediff.recording.structures.trees import Structure, argument_leaf, flatten, input_leaf
from reversediff.rolling.reroll import reroll
from reversediff.tape.columns import Purpose
from reversediff.tracked.base import Recorded, snapshot

Function: TypeAlias = Callable[..., Any]

# Turns what the function returned into a list of arrays, of which the first is differentiated.
ResultRule: TypeAlias = Callable[[Any], list[Value]]


def array_result(result: Any) -> list[Value]:
    array = as_operand(result)
    if array is NotImplemented:
        raise TypeError(f"the function must return numbers, but returned a {type(result).__name__}")
    array = FLOAT.type(array) if type(array) in (int, float) else array
    return [array if is_float(array) else array.astype(FLOAT)]


def scalar_result(result: Any) -> list[Value]:
    (array,) = array_result(result)
    if array.size != 1:
        raise ValueError(
            f"the function must return one number, but returned shape {array.shape}; "
            "sum it, or ask for a Jacobian"
        )
    return [array.reshape(()) if array.shape else array]


def as_arguments(args: Any) -> tuple[Any, ...]:
    """As in SciPy, anything but a tuple is a single argument."""
    return args if isinstance(args, tuple) else (args,)


class Call:
    """The inputs of one call.

    Args:
        reads_args: Make the arrays and floats in `args` inputs of the recording too, so that
            replays read them afresh. Otherwise `f` receives `args` as they are.

    Attributes:
        leaves: The arrays of `x`, then those of `args`.
        count: How many of them belong to `x`, and so are differentiated.
        key: The signature: equal for two calls only if a recording of one may serve the other.
        is_tracked: Whether an enclosing recording is differentiating any of the leaves.
    """

    def __init__(self, x: Any, args: Any = (), *, reads_args: bool = False) -> None:
        self.x, self.args = x, as_arguments(args)
        leaves, self.structure = flatten(x, input_leaf)
        if not leaves and not isinstance(x, dict | tuple):
            raise TypeError(f"expected numbers or arrays to differentiate, got {x!r}")
        self.count = len(leaves)
        more: list[Value] = []
        self._args_structure: Structure | None = None
        if reads_args:
            more, self._args_structure = flatten(self.args, argument_leaf)
        self.leaves = [_settled(leaf) for leaf in (*leaves, *more)]
        self.key: Hashable = self.structure.key, self._args_structure and self._args_structure.key
        self.is_tracked = contains_traced(self.leaves)

    def repeated(self, x: Any, args: tuple[Any, ...]) -> "Call":
        """This call with other values, which must have the same `plain_signature`."""
        call = object.__new__(Call)
        call.__dict__.update(self.__dict__)
        call.x, call.args, call.leaves = x, args, [x, *args]
        if float in map(type, args):
            call.leaves = [FLOAT.type(v) if type(v) is float else v for v in call.leaves]
        return call

    @property
    def specs(self) -> list[Spec]:
        return [spec_of(leaf) for leaf in self.leaves[: self.count]]

    def invoke(self, f: Function, leaves: Sequence[Value]) -> Any:
        x = self.structure.filled_with(leaves[: self.count])
        withhold_derived(x)
        structure = self._args_structure
        args = self.args if structure is None else structure.filled_with(leaves[self.count :])
        return f(*(x if type(x) is tuple else (x,)), *args)

    def record(
        self,
        f: Function,
        rule: ResultRule,
        *,
        keeps_values: bool,
        purpose: Purpose = Purpose.ONE_CALL,
    ) -> Recording:
        return record_call(
            lambda leaves: rule(self.invoke(intercepted(f), leaves)),
            self.leaves,
            [index < self.count for index in range(len(self.leaves))],
            keeps_values=keeps_values,
            purpose=purpose,
        )

    def like_x(self, vector: Any, name: str) -> list[Value]:
        """The leaves of a vector that must have the form of `x`."""
        leaves = flatten(vector, input_leaf)[0]
        if len(leaves) != self.count:
            raise ValueError(f"{name} must have {self.count} arrays as x has, not {len(leaves)}")
        return [fitted(leaf, spec, name) for leaf, spec in zip(leaves, self.specs, strict=True)]


def plain_signature(x: Any, args: tuple[Any, ...]) -> list[Any] | None:
    """A cheap signature for the usual call, whose values are leaves as they stand. Else None."""
    if type(x) is not np.ndarray or x.dtype != FLOAT:
        return None
    signature: list[Any] = [x.shape]
    for value in args:
        if type(value) is np.ndarray and value.dtype.kind in "fiub" and value.dtype.isnative:
            signature += value.shape, value.dtype
        elif type(value) is float:
            signature.append("float")
        else:
            return None
    return signature


def fitted(vector: Any, spec: Spec, name: str) -> Value:
    array = input_leaf(vector, False)
    if array is None:
        raise TypeError(f"expected {name} to be numbers, got a {type(vector).__name__}")
    if array.shape != spec.shape:
        raise ValueError(f"expected {name} of shape {spec.shape}, got shape {array.shape}")
    return _settled(array.astype(spec.dtype, copy=False))


def _settled(leaf: Value) -> Value:
    """A leaf that is either plain or really tracked, as an untracked array is not."""
    if not isinstance(leaf, Traced):
        return leaf
    contents = snapshot(leaf)
    return leaf if isinstance(contents, Recorded) else np.array(contents)


def as_graph(recording: Recording) -> tuple[Graph, list[Value]]:
    """A recording's graph, and the recorded values of its inputs."""
    inputs = [*recording.inputs, *recording.captured]
    values = [recording.tape.value_of(reference) for reference in inputs]
    return reroll(recording.tape, inputs, recording.outputs), values
