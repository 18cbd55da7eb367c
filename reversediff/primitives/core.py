"""What a primitive is, and how calling one reaches whoever is recording."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

# A plain array or scalar, a tracked one, or a graph node. Rules run on all three.
Value: TypeAlias = Any
Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)
T = TypeVar("T")

FLOAT: DType = np.dtype(np.float64)
INDEX: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)

PRIMITIVES: dict[str, "Primitive"] = {}


class Spec(NamedTuple):
    """The shape and dtype of a value."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def spec_of(value: Value) -> Any:
    """The Spec of a value, or a list of them for the result of a primitive with several."""
    if type(value) is tuple:
        return [spec_of(part) for part in value]
    return Spec(value.shape, value.dtype)


def is_float(value: Value) -> bool:
    """Whether a value or Spec is of a kind that has derivatives."""
    return bool(value.dtype.kind == "f")


def filled(shape: Shape, fill: float, dtype: DType) -> Value:
    """A read-only constant that takes no memory."""
    scalar = dtype.type(fill)
    return np.broadcast_to(scalar, shape) if shape else scalar


def zeros_like(value: Value) -> Value:
    return filled(value.shape, 0, value.dtype)


def compact(array: Value) -> Value:
    """A plain array with each broadcast axis cut back to one element."""
    if type(array) is np.ndarray and 0 in array.strides:
        return array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return array


class Traced:
    """A value that takes over the primitives applied to it."""

    __slots__ = ()

    def _apply(
        self, primitive: "Primitive", operands: Sequence[Value], params: dict[str, Any]
    ) -> Value:
        raise NotImplementedError


class Tie(NamedTuple):
    """Where a primitive passes from one smooth piece to another, so that its rule may mislead.

    Attributes:
        order: The lowest order of derivative for which that matters.
        meets: `(*operands, out, **params)` is true for the elements that are at the tie.
        choose: Takes the same, and says which piece holds. Without it the tie is a singular point,
            where only a limit gives the derivative, and the choice is what `meets` says.
        piece: `(choice, *operands, **params)` is the chosen piece alone, continued past the tie.
        nears: `(moving, *operands)` is true where a fixed tolerance holds it at the tie. `moving`
            says which operands have derivatives.
        needs_branch: Whether it counts only where Python branches on the result itself.
    """

    order: int
    meets: Rule
    choose: Rule | None = None
    piece: Rule | None = None
    nears: Rule | None = None
    needs_branch: bool = False


@dataclass(slots=True)
class Alarm:
    """What a primitive that encloses other steps has met among them, in any evaluation so far.

    Attributes:
        order: The lowest order of derivative that a tie or a pole may have spoilt.
    """

    order: float = math.inf

    def hear(self, level: Value) -> None:
        """`level` is infinite for the first order, and otherwise positive for the second."""
        if level:
            self.order = min(self.order, 1 if level == math.inf else 2)


class Compiled(NamedTuple):
    """How native code runs a primitive that has machine code of its own.

    Attributes:
        evaluate: Does as the primitive's own does, wherever `routine` is absent or declines.
        routine: The address of `int32 routine(context, table)`, where the table points to the
            operands and then the results. It gives an `Outcome`.
        context: The array that it is given.
    """

    evaluate: Rule
    routine: int | None = None
    context: Value = None


class Outcome(IntEnum):
    DECLINED = 0
    DONE = 1
    RAISED = -1  # The exception is pending in the thread.


class Primitive:
    """An operation with positional operands and hashable keyword parameters.

    Attributes:
        evaluate: `(*arrays, **params)` computes the result from plain arrays.
        infer: `(*specs, **params)` gives the result's Spec, or a list if there are several.
        vjp: `(adjoint, out, operands, wanted, **params)` gives one contribution per operand,
            or None. A primitive with no `vjp` has no derivative.
        jvp: `(tangents, out, operands, **params)`, where an absent tangent is None. Without
            it, forward mode transposes `vjp`.
        batch: `(operands, batched, **params)` applies the primitive along a new first axis,
            which the flagged operands have. Without it, batching loops.
        raises: The exceptions that depend on the operands' values. The user's function may
            catch them, so such a primitive is kept even when its result is unused.
        tie: Where it is not smooth, if there is such a place.
        alarm: Present if it stands for steps that may have ties and poles of their own.
        is_graph: Whether a graph takes its place, when a tape is made into one.
        is_marker: Whether it only guides differentiation, and gives back its first operand.
        is_approximate: Whether its result is right only to a tolerance that the user has set.
        work: If it can be `compiled`, the microseconds that it typically takes without that.
    """

    tie: Tie | None = None
    alarm: Alarm | None = None
    is_graph = is_marker = is_approximate = False
    work = 0.0

    def __init__(
        self,
        name: str,
        evaluate: Rule,
        infer: Rule,
        *,
        raises: tuple[type[BaseException], ...] = (),
        builtin: bool = True,
    ) -> None:
        self.name = name
        self.evaluate = evaluate
        self.infer = infer
        self.raises = raises
        self.vjp: Rule | None = None
        self.jvp: Rule | None = None
        self.batch: Rule | None = None
        if builtin:
            PRIMITIVES[name] = self

    @property
    def is_builtin(self) -> bool:
        """Whether it is one of `PRIMITIVES`. A user's primitive may share a name with ours."""
        return PRIMITIVES.get(self.name) is self

    @cached_property
    def library(self) -> str | None:
        """The module that exports `evaluate` under the primitive's name, if one does."""
        for module in ("numpy", "numpy.linalg", "scipy.special"):
            if vars(sys.modules.get(module, object)).get(self.name) is self.evaluate:
                return module
        return None

    def __call__(self, *operands: Value, **params: Any) -> Value:
        for operand in operands:
            if isinstance(operand, Traced):
                return operand._apply(self, operands, params)
        return self.evaluate(*operands, **params)

    def __repr__(self) -> str:
        return self.name

    def compiled(self) -> Compiled | None:
        return None

    def define_vjp(self, rule: R) -> R:
        self.vjp = rule
        return rule

    def define_jvp(self, rule: R) -> R:
        self.jvp = rule
        return rule

    def define_batch(self, rule: R) -> R:
        self.batch = rule
        return rule

    def define_transpose(self, rule: R) -> R:
        """Declare the primitive linear in its float operands, which gives both modes."""

        def apply_to_tangents(
            tangents: Sequence[Value], out: Value, operands: Sequence[Value], **params: Any
        ) -> Value:
            pairs = zip(tangents, operands, strict=True)
            return self(
                *((zeros_like(x) if is_float(x) else x) if t is None else t for t, x in pairs),
                **params,
            )

        self.vjp, self.jvp = rule, apply_to_tangents
        return rule


class Update(Primitive):
    """A primitive that returns its first operand with some elements changed.

    `in_place` makes the change in a C-ordered array, for executors that know the old version
    to be dead. One that `accumulates` adds to the elements, and any other replaces them.
    """

    def __init__(
        self, name: str, in_place: Rule, *, accumulates: bool = False, **options: Any
    ) -> None:
        def evaluate(base: Value, *rest: Value, **params: Any) -> Value:
            result = np.array(base, order="C")
            in_place(result, *rest, **params)
            return result if result.ndim else result[()]

        super().__init__(name, evaluate, lambda base, *rest, **params: base, **options)
        self.in_place = in_place
        self.accumulates = accumulates


def by_primitive(table: Mapping[str, T]) -> dict[Primitive, T]:
    """A table written by name, keyed by our own primitives so that no user's can match it."""
    return {PRIMITIVES[name]: entry for name, entry in table.items()}


def primitives_named(names: str) -> frozenset[Primitive]:
    return frozenset(PRIMITIVES[name] for name in names.split())


def interleaved(
    flags: Sequence[bool], flagged: Iterable[Value], others: Sequence[Value] | None = None
) -> list[Value]:
    """The first `flagged` values where the flags say. Elsewhere `others` stay, or there is None."""
    supply, rest = iter(flagged), others or [None] * len(flags)
    return [next(supply) if flag else other for flag, other in zip(flags, rest, strict=True)]


class Deposit(NamedTuple):
    """A contribution to part of an adjoint: `adjoint = update(adjoint, *operands, **params)`."""

    update: Update
    operands: tuple[Value, ...]
    params: dict[str, Any]


def with_batch_axis(value: Value, batched: bool, size: int) -> Value:
    return value if batched else np.broadcast_to(value, (size, *value.shape))


def batch_size(operands: Sequence[Value], batched: Sequence[bool]) -> int:
    return int(operands[list(batched).index(True)].shape[0])


def align_batch_axes(operands: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    """Pad the batched operands' shapes so that broadcasting lines up their first axes."""
    pairs = list(zip(operands, batched, strict=True))
    ndim = max(x.ndim - flag for x, flag in pairs)
    return [
        x.reshape(x.shape[:1] + (1,) * (ndim + 1 - x.ndim) + x.shape[1:]) if flag else x
        for x, flag in pairs
    ]


# Selects one result of a primitive that has several.
pick = Primitive("pick", lambda results, *, index: results[index], lambda s, *, index: s[index])
