"""A call of the user's function, taken apart into arrays and the signature they belong to."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from reversediff.graph.nodes import Graph
from reversediff.operands.coercion import MeetsComplex, as_operand, contains_traced
from reversediff.operands.wrappers import NotRealError
from reversediff.primitives.core import FLOAT, Spec, Traced, Value, is_float, spec_of
from reversediff.primitives.registry import unsupported
from reversediff.recording.recorder import Recording
from reversediff.recording.structures.derived import withhold_derived
from reversediff.recording.structures.leaves import argument_leaf, input_leaf, vector_leaf
from reversediff.recording.structures.trees import Leaf, flatten
from reversediff.rolling.reroll import reroll
from reversediff.tracked.base import Recorded, snapshot

if TYPE_CHECKING:
    from reversediff.engine.offloading import Offload

Function: TypeAlias = Callable[..., Any]

# Turns what the function returned into a list of arrays, of which the first is differentiated.
ResultRule: TypeAlias = Callable[[Any], list[Value]]


def complex_result() -> NotRealError:
    advice = "Return its .real and its .imag, or its abs()."
    return NotRealError(f"the function must return real numbers, not complex. {advice}")


def array_result(result: Any) -> list[Value]:
    try:
        array = as_operand(result)
    except MeetsComplex:
        raise complex_result() from None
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
        is_one_array: Take a tuple of numbers for one array, and not for several inputs.

    Attributes:
        leaves: The arrays of `x`, then those of `args`.
        count: How many of them belong to `x`, and so are differentiated.
        structures: The forms of `x` and, if they are read, of `args`. The first is `structure`.
        objects: The settings in them that the key knows only by their types.
        floats: For each leaf, whether it was given as a Python float.
        key: The signature: equal for two calls only if a recording of one may serve the other.
        is_tracked: Whether an enclosing recording is differentiating any of the leaves.
        offload: Where it is to run, if not on the CPU.
    """

    offload: "Offload | None" = None

    def __init__(
        self, x: Any, args: Any = (), *, reads_args: bool = False, is_one_array: bool = False
    ) -> None:
        is_vector = is_one_array and isinstance(x, tuple) and vector_leaf(x, False) is not None
        leaves, self.structure = flatten(x, vector_leaf if is_vector else input_leaf)
        self.x, self.args = leaves[0] if is_vector else x, as_arguments(args)
        if not leaves and not isinstance(x, dict | tuple):
            raise TypeError(f"expected numbers or arrays to differentiate, got {x!r}")
        self.count = len(leaves)
        self.structures = [self.structure]
        if reads_args:
            more, structure = flatten(self.args, argument_leaf)
            leaves += more
            self.structures.append(structure)
        self.leaves = [_settled(leaf) for leaf in leaves]
        self.key: Hashable = tuple([structure.key for structure in self.structures])
        self.is_tracked = contains_traced(self.leaves)

    @cached_property
    def floats(self) -> list[bool]:
        return [flag for structure in self.structures for flag in structure.floats()]

    @cached_property
    def objects(self) -> list[Any]:
        return [setting.value for structure in self.structures for setting in structure.objects()]

    @property
    def specs(self) -> list[Spec]:
        return [spec_of(leaf) for leaf in self.leaves[: self.count]]

    @property
    def labels(self) -> list[str]:
        """How the user would reach each leaf."""
        parts = (x.walk(name) for x, name in zip(self.structures, ("x", "args"), strict=False))
        return [label for part in parts for label, item in part if type(item) is Leaf]

    @property
    def has_plain_args(self) -> bool:
        """Whether `args` has only arrays for leaves. A table has a hash of its labels too."""
        return all(structure.is_plain for structure in self.structures[1:])

    def copied(self) -> "Call":
        """One that shares no array with the user."""
        pairs = zip(self.leaves, self.floats, strict=True)
        supply = (float(leaf) if is_float else leaf.copy() for leaf, is_float in pairs)
        return Call(*(structure.fill(supply) for structure in self.structures), reads_args=True)

    @property
    def is_complex(self) -> bool:
        return any(type(x) is Leaf and x.is_complex for _, x in self.structure.walk())

    def require_real(self, what: str) -> None:
        if self.is_complex:
            raise unsupported(what, "an input is complex; pass its two parts as real inputs")

    def arguments(self, leaves: Sequence[Value]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The function's differentiated arguments and its others, made of these leaves."""
        supply = iter(leaves)
        x, *args = [structure.fill(supply) for structure in self.structures]
        withhold_derived(x)
        return x if type(x) is tuple else (x,), args[0] if args else self.args

    def invoke(self, f: Function, leaves: Sequence[Value]) -> Any:
        x, args = self.arguments(leaves)
        return f(*x, *args)

    def like_x(self, vector: Any, name: str) -> list[Value]:
        """The leaves of a vector that must have the form of `x`."""
        leaves = Call(vector, is_one_array=type(self.structure) is Leaf).leaves
        if len(leaves) != self.count:
            raise ValueError(f"{name} must have {self.count} arrays as x has, not {len(leaves)}")
        return [fitted(leaf, spec, name) for leaf, spec in zip(leaves, self.specs, strict=True)]


def fitted(vector: Any, spec: Spec, name: str) -> Value:
    array = vector_leaf(vector, False)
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
