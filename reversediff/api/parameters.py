"""Gradients with respect to whichever Params a function uses."""

from collections.abc import Collection, Hashable
from functools import cached_property
from typing import Any

import numpy as np

from reversediff.derivatives.adjoints import Adjoints
from reversediff.derivatives.eager.sweep import Sweep
from reversediff.engine.calls import Function, array_result, fitted
from reversediff.engine.eager import adjoints_by_graph
from reversediff.engine.singular.detection import has_singular_step
from reversediff.engine.ties.function import Subject
from reversediff.engine.ties.resolution import record_smoothly
from reversediff.errors import ReverseDiffError, at_user_line
from reversediff.operands.coercion import contains_traced
from reversediff.primitives.core import Deposit, Spec, Value, compact, spec_of
from reversediff.primitives.movement import gather, window
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.recorder import Recording
from reversediff.recording.structures.reach import reachable
from reversediff.tape.columns import ELEMENT_BITS, Purpose
from reversediff.tracked.base import current_tape
from reversediff.tracked.param import Param


class Run:
    """One recorded call of a function that uses Params. `differentiate` returns it.

    It holds the Params' values as they were during the call, so they may be updated meanwhile.

    Attributes:
        value: What the function returned.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._is_singular = has_singular_step(recording.tape)
        _detach(recording, spares=not self._is_singular)
        self._params: list[Param] = list(recording.tape.params)
        (result,) = recording.results
        self._spec: Spec = spec_of(result)
        self.value: Any = result.copy()

    def grad(self, param: Param) -> Any:
        """The gradient of a scalar value by `param`, or None if the function never used it."""
        if not isinstance(param, Param):
            raise TypeError(f"expected a Param, got a {type(param).__name__}")
        if param not in self._recording.tape.params:
            return None
        spec, adjoints = spec_of(param), Adjoints()
        for contribution in self._unseeded[param]:
            adjoints.add(0, contribution, spec)
        is_owned = 0 in adjoints.owned
        if (total := adjoints.take(0, spec)) is None:
            return np.zeros(*spec)[()]
        return total if is_owned else total.copy()

    def backward(self, seed: Any = None) -> None:
        """Add the gradient of `sum(seed * value)` into the `grad` of each Param that was used.

        Args:
            seed: An array with the shape of the value. A scalar value needs none.
        """
        if current_tape.get() is not None:
            raise ReverseDiffError(
                at_user_line(
                    "This would add into .grad inside a recording, which cannot follow that.",
                    "Use run.grad(param), which can be differentiated and replayed.",
                )
            )
        found = (
            self._unseeded if seed is None else self._swept(fitted(seed, self._spec, "the seed"))
        )
        for param, contributions in found.items():
            for contribution in contributions:
                param._gradients.add(contribution)

    @cached_property
    def _unseeded(self) -> dict[Param, list[Value]]:
        if self._spec.size != 1:
            raise ValueError(
                f"the function returned shape {self._spec.shape}, not one number; "
                "sum it, or give backward a seed of that shape"
            )
        return self._swept(np.ones(*self._spec)[()])

    def _swept(self, seed: Value) -> dict[Param, list[Value]]:
        """For each Param, the contributions that add up to its adjoint."""
        tape = self._recording.tape
        if self._is_singular:
            found = adjoints_by_graph(self._recording, seed)
            return {param: [part] for param, part in zip(tape.params, found, strict=True)}
        numbers = {param: held.reference >> ELEMENT_BITS for param, held in tape.params.items()}
        sweep = Sweep(tape)
        sweep.adjoints = adjoints = _SparseAdjoints(numbers.values())
        # The seed may be a Param's own `grad`, which is about to change.
        sweep.seed(self._recording.outputs[0], seed.copy())
        sweep.run()
        return {param: adjoints.parts(number, spec_of(param)) for param, number in numbers.items()}


class _SparseAdjoints(Adjoints):
    """Keeps the deposits into some adjoints as they come, so that rows never read cost nothing."""

    def __init__(self, keys: Collection[Hashable]) -> None:
        super().__init__()
        self._deposits: dict[Hashable, list[Deposit]] = {key: [] for key in keys}

    def add(self, key: Hashable, contribution: Value, spec: Spec) -> None:
        is_deposit = type(contribution) is Deposit and not contains_traced(contribution.operands)
        if is_deposit and key in self._deposits:
            self._deposits[key].append(contribution)
        else:
            super().add(key, contribution, spec)

    def parts(self, key: Hashable, spec: Spec) -> list[Value]:
        whole = self.take(key, spec)
        return [*self._deposits[key], *([] if whole is None else [whole])]


def differentiate(f: Function, /, *args: Any, **kwargs: Any) -> Run:
    """Call `f(*args, **kwargs)`, recording what it does with any Param that it reaches.

    Returns:
        A run, with `value`, `grad(param)` and `backward(seed=None)`.
    """
    subject = Subject(
        lambda _: array_result(intercepted(f)(*args, **kwargs)), [], 0, Purpose.PARAMS
    )
    return Run(record_smoothly(subject, 1, keeps_values=True))


def _detach(recording: Recording, *, spares: bool) -> None:
    """Copy what a sweep would read from the Params' own arrays, which the user will update.

    A Param that was only indexed may be spared: a sweep needs just the rows taken, and its shape.
    """
    tape = recording.tape
    spared = {
        held.reference >> ELEMENT_BITS: param._array
        for param, held in tape.params.items()
        if held.primal is param._array
    }
    owners = set(map(id, spared.values()))
    read = {reference >> ELEMENT_BITS for reference in recording.outputs}
    for number, (kind, references, _) in enumerate(tape.instructions()):
        is_lookup = spares and (kind.primitive is gather or kind.primitive is window)
        read.update([reference >> ELEMENT_BITS for reference in references[is_lookup:]])
        value = tape.values[number]
        if type(value) is np.ndarray and id(_owner(value)) in owners:
            tape.values[number] = np.broadcast_to(compact(value).copy(order="K"), value.shape)
    for number in read & spared.keys():
        tape.leaves[~number] = spared[number].copy()


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def params(model: Any) -> list[Param]:
    """The Params in any object, each once: in containers, attributes and closures, at any depth."""
    return list(model._params if isinstance(model, Run) else reachable(model, Param))


def zero_grad(model: Any) -> None:
    """Clear the `grad` of every Param in `model`, which may be anything that `params` takes."""
    for param in params(model):
        param.grad = None
