"""Formulas whose derivatives are given, since those of their steps would lose digits."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.primitives.core import DType, Rule, Traced, Value
from reversediff.primitives.elementwise import Elementwise, as_dtype, stop_gradient, where


class Composite(Elementwise):
    """A formula in other primitives, with partials of its own.

    It is one instruction for as long as it may be differentiated. Then `expand` puts the formula
    in its place, so no executor need know it. The formula is free to select among series and
    closed forms, since only its value matters.
    """

    def __init__(self, formula: Rule, partials: Rule | None) -> None:
        super().__init__(formula, partials, resolve=in_common_float, builtin=False)
        self._formula = formula
        self.evaluate = np.errstate(all="ignore")(self.expand)

    @property
    def is_builtin(self) -> bool:
        """It is ours, though it has no entry in `PRIMITIVES`."""
        return True

    def expand(self, *operands: Value) -> Value:
        kinds = [type(x) if type(x) in (int, float) else x.dtype for x in operands]
        dtype = self.resolve(*kinds)[-1]
        operands = tuple([_as_float(x, dtype) for x in operands])
        result = _as_float(self._formula(*operands), dtype)
        if all(x.shape == result.shape or not x.shape for x in operands):
            return result
        return np.broadcast_to(result, np.broadcast_shapes(*(x.shape for x in operands)))


def in_common_float(*kinds: Any) -> tuple[DType, ...]:
    dtypes = (kind for kind in kinds if isinstance(kind, np.dtype))
    return (np.result_type(*dtypes, 0.0),) * (len(kinds) + 1)


def _as_float(x: Value, dtype: DType) -> Value:
    return dtype.type(x) if type(x) in (int, float) else as_dtype(x, dtype)


def composite(partials: Rule | None) -> Callable[[Rule], Composite]:
    """Declare the decorated formula a Composite with these partials."""
    return lambda formula: Composite(formula, partials)


# Passes on ones and zeros that say which points lie beyond a distribution's support, or the
# range of its parameters. A derivative on the edge is that from inside, so a limit is not taken
# from where there are more.
beyond_support = Composite(lambda flags: flags, None)


def _choosing(x: Value) -> Value:
    return x


# Tells a `held` value from one whose derivative is not wanted. Under an integral, the place at
# which a choice changes has a derivative too.
choosing = Elementwise(_choosing, resolve=lambda x: (x, x))
choosing.is_marker = True


def held(x: Value) -> Value:
    """`x`, for choosing between formulas that agree where they meet.

    A comparison of `x` itself would count as a tie there, to be settled by recording again.
    """
    return stop_gradient(choosing(x)) if isinstance(x, Traced) else x


def _roughly(x: Value) -> Value:
    return x


# Says that no step taken on its result needs the operand to NumPy's last bit. Without it in
# `logsumexp`, GradBench's gmm takes a third longer.
roughly = Elementwise(_roughly, lambda x, out: 1, resolve=lambda x: (x, x))


def either(condition: Value, rare: Callable[[], Value], usual: Callable[[], Value]) -> Value:
    """`where`, which computes the first arm only if it may be selected."""
    if not isinstance(condition, Traced) and not np.count_nonzero(condition):
        return usual()
    return where(condition, rare(), usual())


def nonzero(x: Value) -> Value:
    """`x`, fit to divide by."""
    return where(x == 0, x.dtype.type(1), x)


def polynomial(x: Value, coefficients: Sequence[Value]) -> Value:
    """The coefficients start with the constant term."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
