"""The model of `curve_fit`, with one recording for data of many lengths."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from reversediff.api.matrix_tapes import JacobianTape
from reversediff.drop_ins.differences import Box, unequal_shares
from reversediff.drop_ins.models import System, unbounded
from reversediff.engine.calls import Function
from reversediff.errors import raise_if_from_signal
from reversediff.primitives.core import FLOAT, Array
from reversediff.recording.interception.callees import intercepted

# A replay of fewer points than this is hardly quicker.
_LEAST_PADDED = 512

# After this many fits in a row, a length gets a recording of its own.
_HABIT = 8

# As shares of the values: how far a probe moves them, and how far rounding may.
_PROBE, _ROUNDING = 1e-3, 1e-12


def _curve(f: Function, parameters: Any, xdata: Any) -> Any:
    return intercepted(f)(xdata, *parameters)


class Curve(System):
    """`f(xdata, *parameters)`.

    Most models treat each point by itself. Their data can then be repeated up to a round length,
    and the extra results dropped. That is only a guess until `is_confirmed_at` says so.
    """

    def __init__(
        self, f: Function, size: int, xdata: Any, box: Callable[[], Box] = unbounded
    ) -> None:
        super().__init__(partial(_curve, f), size, (xdata,), box=box, subject=f)
        self._xdata, self._is_padded = xdata, False

    def takes_replays(self, start: Array, length: int) -> bool:
        """Prepare to replay the values too, unless those have misled an earlier fit."""
        loan = self._loan(JacobianTape, sparse=False)
        self._first, self._length, notes = loan.tape, length, loan.notes
        notes["run"] = notes.get("run", 0) + 1 if notes.get("latest") == length else 1
        notes["latest"] = length
        if notes["run"] >= _HABIT or "usual" not in notes:
            notes["usual"] = length
        is_along = type(self._xdata) is np.ndarray and self._xdata.shape[-1:] == (length,)
        if is_along and length != notes["usual"] and not notes.get("needs_own_length"):
            # Whatever the model keeps from its first call must come of its true data.
            self.run(start)
            rounded = max(_LEAST_PADDED, 1 << (length - 1).bit_length())
            padded = self._xdata.take(np.arange(rounded), axis=-1, mode="wrap")
            loan.aim(self._call(args=(padded,)))
            self._is_padded = True
        return not notes.get("needs_own_values")

    def distrust(self) -> None:
        """Have later fits do without what has just failed."""
        notes = self._loan(JacobianTape, sparse=False).notes
        notes["needs_own_length" if self._is_padded else "needs_own_values"] = True

    def linearised(self, x: Array) -> tuple[Array, Array] | None:
        """The values and their Jacobian, if those are doubles with a row for each point."""
        assert self._first is not None
        if not self._is_padded:
            values, matrix = self._exact(self._first.value_and_jacobian, x)
        else:
            with np.errstate(all="ignore"):
                values, matrix = self._exact(self._first.value_and_jacobian, x)
            values, matrix = values[: self._length], matrix[: self._length]
        if len(values) != self._length or values.dtype != FLOAT:
            return None
        return values, self._usable(matrix, self._values, x)

    def _slopes(self, x: Array) -> Any:
        matrix = super()._slopes(x)
        return matrix[: self._length] if self._is_padded else matrix

    def is_confirmed_at(self, x: Array, values: Array, matrix: Array) -> bool:
        """Whether the function itself gives these values. It runs last at `x`.

        With padding, it must also agree at a point nearby, and so have the same slopes.
        """
        if self._is_padded:
            steps = _PROBE * np.sqrt(values @ values / np.einsum("ij,ij->j", matrix, matrix))
            if not self._agrees_at(x + steps * unequal_shares(self.size)):
                return False
        return _are_close(self.run(x), values)

    def _agrees_at(self, x: Array) -> bool:
        # Nothing says that the function is defined there.
        with np.errstate(all="ignore"):
            try:
                replayed = self._first.value_and_jacobian(x)[0]  # type: ignore[union-attr]
                return _are_close(self.run(x), replayed[: self._length])
            except Exception as error:
                raise_if_from_signal(error)
        return False


def _are_close(plain: Any, replayed: Array) -> bool:
    if (plain := np.asarray(plain)).shape != replayed.shape:
        return False
    gap = plain - replayed
    return bool(np.vdot(gap, gap) <= _ROUNDING**2 * np.vdot(replayed, replayed))
