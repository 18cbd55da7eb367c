"""Functions from a list of arrays to a list of arrays, whose derivatives are such functions too.

That is all that another library needs, to differentiate one in either mode and to any order.
"""

import math
import numbers
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from reversediff.api.compiling import ReplayedFunction
from reversediff.api.matrix_tapes import JacobianTape
from reversediff.api.one_call import jvp, vjp
from reversediff.engine.calls import Function, array_result
from reversediff.errors import ImpureFunctionError, at_user_line, raise_if_from_signal
from reversediff.primitives.core import Array, Shape, Spec, Value
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.structures.trees import Structure, flatten

T = TypeVar("T")

# Of one function's tapes, and of the forms of its results.
_MOST_KEPT = 32

_CHANGED = (
    "The function is no longer what it was when it gave its value. It must not draw random",
    "numbers, and the data that it closes over must not change before its derivative is taken.",
    "Pass any noise in as an argument.",
)


class _Slot:
    """Marks the place of one of the other library's arrays among the arguments."""

    shape, dtype = (), None


def _slot(value: Any, _: bool) -> Any:
    return _Slot if value is _Slot else None


def _number(value: Any, _: bool) -> Value:
    is_numeric = isinstance(value, numbers.Number) or hasattr(value, "__array__")
    return array_result(value)[0] if is_numeric else None


class Step(NamedTuple):
    """One differentiation of a layer, by those of its inputs that are `moving`.

    The derivative takes that layer's inputs, then its outputs, and then the seeds, in which it is
    linear. In reverse those are the adjoints of the outputs, and otherwise the inputs' tangents.
    """

    moving: tuple[bool, ...]
    is_reverse: bool

    def split(self, operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        first, rest = len(self.moving), len(operands) - len(self.moving)
        second = first + (rest // 2 if self.is_reverse else rest - sum(self.moving))
        return operands[:first], operands[first:second], operands[second:]

    def like_results(self, operands: Sequence[T]) -> Sequence[T]:
        """The operands that have the shapes and the dtypes of the derivative's results."""
        inputs, outputs, _ = self.split(operands)
        return list(compress(inputs, self.moving)) if self.is_reverse else outputs

    def product(self, operands: Sequence[Value], method: Function) -> tuple[Value, list[Value]]:
        """The layer's outputs end to end, and the results. `method` is a `vjp` or a `jvp`."""
        inputs, outputs, seeds = self.split(operands)
        x = dict(compress(enumerate(inputs), self.moving))
        others = {k: value for k, value in enumerate(inputs) if k not in x}
        if self.is_reverse:
            value, adjoints = method(x, _end_to_end(seeds), others)
            return value, list(adjoints.values())
        value, tangents = method(x, dict(zip(x, seeds, strict=True)), others)
        return value, _parted(tangents, [y.shape for y in outputs])


def _end_to_end(arrays: Sequence[Value]) -> Value:
    return np.concatenate([np.reshape(x, -1) for x in arrays])


def _parted(flat: Value, shapes: Sequence[Shape]) -> list[Value]:
    starts = list(accumulate(map(math.prod, shapes), initial=0))
    return [flat[a:b].reshape(s) for a, b, s in zip(starts, starts[1:], shapes, strict=False)]


def _called(f: Function, skeleton: Any, arrays: Sequence[Value]) -> Any:
    args, kwargs = flatten(skeleton, _slot)[1].filled_with([x.copy() for x in arrays])
    return intercepted(f)(*args, **kwargs)


def _outputs(x: Any, others: Any, f: Function, skeleton: Any, steps: tuple[Step, ...]) -> Value:
    """What a layer gives, end to end. Its operands are in `x` and `others`, by their positions."""
    operands = [value for _, value in sorted((x | others).items())]
    if not steps:
        return _end_to_end(flatten(_called(f, skeleton, operands), _number)[0])

    def recorded(x: Any, seeds: Any, others: Any) -> Any:
        args = others, f, skeleton, steps[:-1]
        if not steps[-1].is_reverse:
            return jvp(_outputs, x, seeds, args)
        value, pullback = vjp(_outputs, x, args)
        return value, pullback(seeds)

    return _end_to_end(steps[-1].product(operands, recorded)[1])


class Model:
    """The user's function, with what all of its layers share."""

    def __init__(self, f: Function) -> None:
        self.f, self.values = f, ReplayedFunction(_called)
        self._tapes: dict[Hashable, JacobianTape] = {}
        self.results: dict[Hashable, tuple[Structure, list[Shape]]] = {}

    def layer(self, args: Any, kwargs: Any, kind: Any) -> tuple["Layer", list[Any]]:
        """The layer for a call, and its operands: the arguments that are of this `kind`."""
        operands: list[Any] = []

        def taken(value: Any, _: bool) -> Any:
            operands.extend([value] * isinstance(value, kind))
            # The caller may fill an array again before the derivative is taken.
            kept = value.copy("K") if type(value) is np.ndarray else None
            return _Slot if isinstance(value, kind) else kept

        leaves, structure = flatten((args, kwargs), taken)
        return Layer(self, structure.filled_with(leaves), structure.key), operands

    def tape(self, steps: tuple[Step, ...], x: dict[int, Array]) -> JacobianTape:
        shapes = {k: value.shape for k, value in x.items()}
        key = steps, *shapes.items()
        tape = self._tapes.get(key) or JacobianTape(_outputs, x)
        return _keep(self._tapes, key, tape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.f,)


def _keep(cache: dict[Hashable, T], key: Hashable, value: T) -> T:
    cache.pop(key, None)
    cache[key] = value
    for old in list(cache)[:-_MOST_KEPT]:
        cache.pop(old, None)
    return value


@dataclass(eq=False)
class Layer:
    """One call of a model as a function of some of its arguments, or a derivative of that.

    Attributes:
        skeleton: The call's `(args, kwargs)`, with slots for the operands. Its form is `key`.
        form: That of the function's result, once the layer has run or found its specs.
        _evidence: Its item tells whether the function's data are as they were at the latest value.
            It is None if only running the function can tell. Derivatives share the list.
    """

    model: Model
    skeleton: Any
    key: Hashable
    steps: tuple[Step, ...] = ()
    form: Any = None
    _evidence: list[Callable[[], bool] | None] = field(default_factory=lambda: [None])

    def derivative(self, moving: Sequence[bool], *, is_reverse: bool) -> "Layer":
        return replace(self, steps=(*self.steps, Step(tuple(moving), is_reverse)))

    def transposed(self) -> "Layer":
        """Of a derivative, as a linear function of its seeds."""
        *steps, (moving, is_reverse) = self.steps
        return replace(self, steps=(*steps, Step(moving, not is_reverse)))

    def run(self, operands: Sequence[Array]) -> list[Array]:
        operands = [x[()] for x in operands]
        if not self.steps:
            values, call = self.model.values, (self.model.f, self.skeleton, operands)
            outputs = self._noted(values(*call), operands)
            self._evidence[0] = values.witness(*call)
            return [np.array(y, _dtype_for(operands)) for y in outputs]
        step, steps = self.steps[-1], self.steps[:-1]

        def replayed(x: Any, seeds: Any, others: Any) -> Any:
            tape = self.model.tape(steps, x)
            method = tape.vjp if step.is_reverse else tape.jvp
            return method(x, seeds, others, self.model.f, self.skeleton, steps)

        value, results = step.product(operands, replayed)
        if (is_unchanged := self._evidence[0]) is not None:
            is_same = is_unchanged()
        else:
            first, again = _end_to_end(step.split(operands)[1]), step.product(operands, replayed)[1]
            is_same = _are_close(value, first) and all(map(_are_close, again, results))
        if not is_same:
            raise ImpureFunctionError(at_user_line(*_CHANGED))
        pairs = zip(results, step.like_results(operands), strict=True)
        return [np.array(y, like.dtype) for y, like in pairs]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_evidence": [None]}

    def output_specs(self, operands: Sequence[Any], *, are_guesses: bool = False) -> list[Spec]:
        """For operands with a shape and a dtype but no values yet."""
        if self.steps:
            return [Spec(x.shape, x.dtype) for x in self.steps[-1].like_results(operands)]
        known = self.model.results.get(self.key if are_guesses else self._key_for(operands))
        self.form, shapes = known or self._try_out(operands)
        return [Spec(shape, _dtype_for(operands)) for shape in shapes]

    def run_as(self, specs: Sequence[Any], operands: Sequence[Array]) -> list[Array]:
        """Run, for a library that has fixed the outputs' shapes. A length may be None."""
        outputs = self.run(operands)
        expected, found = [tuple(x.shape) for x in specs], [y.shape for y in outputs]
        if len(expected) != len(found) or not all(map(_fits, expected, found)):
            raise ValueError(
                f"the function returned shapes {found}, but had been seen to return {expected}; "
                "they may depend only on the shapes of its arguments"
            )
        return outputs

    def _key_for(self, operands: Sequence[Any]) -> Hashable:
        return self.key, *[tuple(x.shape) for x in operands]

    def _noted(self, result: Any, operands: Sequence[Array]) -> list[Value]:
        outputs, structure = flatten(result, _number)
        if not outputs:
            raise TypeError(f"expected the function to return numbers or arrays, got {result!r}")
        self.form = flatten(structure.filled_with([_Slot] * len(outputs)), _slot)[1]
        for key in self.key, self._key_for(operands):
            _keep(self.model.results, key, (self.form, [y.shape for y in outputs]))
        return outputs

    def _try_out(self, operands: Sequence[Any]) -> tuple[Structure, list[Shape]]:
        failures = []
        for made_up in zip(*map(_examples, operands), strict=True):
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                    result = _called(self.model.f, self.skeleton, made_up)
            except Exception as error:
                raise_if_from_signal(error)
                failures.append(error)
            else:
                shapes = [y.shape for y in self._noted(result, made_up)]
                return self.form, shapes
        failures[0].add_note(
            "The function was tried on made-up values, to find the shape of its result. If it "
            "needs real ones, first call the wrapped function once with those, as constants."
        )
        raise failures[0]


def _examples(spec: Any) -> Iterator[Array]:
    """Values that most models accept: rising within (0, 1), and then ones or unit matrices."""
    shape, size = tuple(spec.shape), math.prod(spec.shape)
    yield np.linspace(0, 1, size + 2)[1:-1].reshape(shape).astype(spec.dtype)[()]
    unit = np.eye(*shape[-2:]) if len(shape) > 1 else 1
    yield np.broadcast_to(unit, shape).astype(spec.dtype)[()]


def _fits(pattern: tuple[int | None, ...], shape: Shape) -> bool:
    pairs = zip(pattern, shape, strict=False)
    return len(pattern) == len(shape) and all(a is None or a == b for a, b in pairs)


def _dtype_for(operands: Sequence[Any]) -> np.dtype[Any]:
    floats = [x.dtype for x in operands if np.dtype(x.dtype).kind not in "iub"]
    return np.result_type(*floats or [float])


def _are_close(again: Array, first: Array) -> bool:
    tolerance = max(1e-10, 4 * float(np.finfo(first.dtype).eps))
    return again.shape == first.shape and np.allclose(again, first, tolerance, 0, equal_nan=True)
