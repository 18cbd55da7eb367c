"""The right-hand side of an ordinary differential equation, as a function of the state."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from reversediff.drop_ins.differences import Differences
from reversediff.drop_ins.models import NotDifferentiable, System, unbounded
from reversediff.engine.calls import Function, array_result
from reversediff.errors import ReverseDiffError
from reversediff.primitives.core import Array, Value
from reversediff.recording.interception.callees import intercepted

_STAIRS = (
    "The rates change in many small steps, as when a value is rounded or found by bisection.\n"
    "The exact slope leaves those out, and the solver would crawl."
)


def _of_state(fun: Function, args: Any, is_vectorized: bool, y: Value, t: Value) -> Value:
    rates = intercepted(fun)(t, y[:, None] if is_vectorized else y, *args)
    return np.broadcast_to(array_result(rates)[0].reshape(-1), y.shape)


class Rates(System):
    """`fun(t, y, *args)`, for its Jacobian in `y`.

    The time is an input of the tape, so that one recording serves every step. It needs no slope,
    though, so if the function cannot take a tracked time, each Jacobian is recorded at a plain one.
    """

    def __init__(
        self,
        fun: Function,
        size: int,
        args: Iterable[Any],
        *,
        atol: Any,
        is_vectorized: bool = False,
        subject: Function | None = None,
    ) -> None:
        super().__init__(
            partial(_of_state, fun, tuple(args), is_vectorized), size, subject=subject or fun
        )
        self._atol = atol
        self._tracks_time = True

    def jacobian_at(self, t: float, y: Array, *_: Any) -> Any:
        matrix = self._exact_at(t, y).astype(float, copy=False)
        around = Differences(self._values, y, unbounded(), self._atol)
        around.make_finite(matrix)
        around.flatten_spikes(matrix)
        if around.show_a_hidden_slope(matrix):
            raise NotDifferentiable(ReverseDiffError(_STAIRS))
        return matrix

    def _exact_at(self, t: float, y: Array) -> Any:
        if self._tracks_time:
            self._take((float(t),), {}, are_inputs=True)
            with suppress(NotDifferentiable):
                return self._exact(self._jacobian, y)
        self._tracks_time = False
        self.give_back()
        self._take((t,), {}, are_inputs=False)
        return self._exact(self._jacobian, y)
