"""Derivatives at repeated eigenvalues and singular values, as a limit.

The rules for the vectors divide by the gaps between values. Where the function is smooth, as
`V @ diag(f(w)) @ V.T` is, a closed gap makes that `(f(a) - f(b)) / (a - b)` at `a = b`, which no
rule can know. So the derivative is run with the values spread apart, and the spread is
extrapolated to nothing:

    values      1       1       4
    spread      1+4h/3  1+8h/3  4+4h      with the same vectors

Each run is the exact derivative at a nearby matrix. Nudging the function's input would not do:
that may leave the gap closed, or flip the sign of a vector.
"""

from collections.abc import Callable

import numpy as np

from reversediff.engine.singular.detection import without_guards
from reversediff.engine.ties.limits import is_found, nearest_limits, tolerance
from reversediff.graph.nodes import Node
from reversediff.primitives.core import Array, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.linalg.gaps import SPECTRA, inverse_gap, largest

# A function may have a kink, or a scale of its own, within the first of these steps.
_FIRST_STEPS = 2.0 ** -np.arange(5, 42, 9)

# Results that a slight spread changes by less than this share owe little to rounding.
_ROUGHLY = 0.02


def spread(step: Value, node: Node, operands: list[Value]) -> Value:
    """A visitor that moves each matrix's values apart, and divides by any gap however narrow."""
    if node.primitive is inverse_gap:
        # An infinity would be taken for a pole.
        return where(operands[0] == 0, np.nan, 1 / operands[0])
    results = without_guards(node, operands)
    if node.primitive not in SPECTRA:
        return results
    place, descends, _ = SPECTRA[node.primitive]
    values = results[place]
    # The largest moves furthest, so that they stay in order, and positive if they were.
    ranks = np.linspace(0, 1, values.shape[-1] + 1, dtype=values.dtype)[1:]
    shifts = as_dtype(step, values.dtype) * largest(values) * (ranks[::-1] if descends else ranks)
    return (*results[:place], values + shifts, *results[place + 1 :])


def limit_of_spread(
    sample: Callable[[float], Array], plain: Array, size: int, eps: float
) -> Array | None:
    """The limit of a function's value and derivatives, laid flat, or None if there is none.

    Args:
        sample: Gives them for a step.
        plain: What it gives with no spread at all.
        size: How many of the first elements are sure to be right in `plain`.
    """
    value, own = plain[:size], plain[size:]
    is_finite = np.isfinite(value)

    def parted(step: float) -> list[Array]:
        found = sample(step)
        return [found[:size][is_finite], found[size:]]

    barely = parted(eps**0.7)[1]
    if _agree(own, barely, tolerance(eps) / 8):
        # The values that repeat are not used.
        return plain
    for first in _FIRST_STEPS:
        limits = nearest_limits(parted, value[is_finite], eps, first=first)
        if limits and is_found(limits[-1], eps):
            return np.concatenate([value, limits[-1].value])
    # A gap may be narrow and yet real.
    return plain if _agree(own, barely, _ROUGHLY) else None


def _agree(first: Array, second: Array, share: float) -> bool:
    size = abs(first) + 1e-3 * np.max(abs(first), initial=0)
    return bool(np.isfinite(first).all() and np.all(abs(first - second) <= share * size))
