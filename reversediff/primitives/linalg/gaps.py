"""Dividing by the gap between two eigenvalues or singular values, which may be repeated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reversediff.primitives.core import Primitive, Value
from reversediff.primitives.elementwise import Elementwise, stop_gradient, where


class Spectrum(NamedTuple):
    """Where the values are among a factorisation's results. Imaginary parts come next."""

    place: int
    is_singular: bool = False
    is_complex: bool = False

    def repeats(self, results: Sequence[Value]) -> Value:
        """True for each narrow gap. A singular value has one to zero too."""
        values = results[self.place]
        if not self.is_complex:
            gaps = np.diff(values, append=0) if self.is_singular else np.diff(values)
            return is_narrow((gaps / largest(values)).astype(values.dtype))
        first, second = np.triu_indices(values.shape[-1], 1)
        values = values + 1j * results[self.place + 1]
        return is_narrow(abs(values[..., first] - values[..., second]) / (2 * largest(abs(values))))


SPECTRA: dict[Primitive, Spectrum] = {}


def is_narrow(gap: Value) -> Value:
    """Whether a difference across this gap would lose half its digits. NaN is not narrow."""
    return abs(gap) <= np.finfo(gap.dtype).eps ** 0.5


def inverse_or_nan(gap: Value) -> Value:
    return where(is_narrow(gap), np.nan, 1 / gap)


def _inverse_gap(gap: Value) -> Value:
    return inverse_or_nan(gap)


# The reciprocal of a gap that is relative to the largest value, or NaN if it is narrow. The slope
# squares the gap, so that each order of derivative demands a wider one. The engine looks for
# narrow ones, and takes a limit there.
inverse_gap: Elementwise = Elementwise(
    _inverse_gap, lambda gap, out: lambda: -inverse_gap(gap * gap), resolve=lambda x: (x, x)
)


def largest(values: Value) -> Value:
    """The constant that gaps along the last axis are measured against."""
    size = np.max(abs(stop_gradient(values)), axis=-1, keepdims=True)
    return where(size > 0, size, 1)


def inverses(gaps: Value, values: Value) -> Value:
    """`1 / gaps` for a matrix of differences or sums of `values`."""
    size = largest(values)[..., None]
    return inverse_gap(gaps / size) / size


def inverses_off_diagonal(gaps: Value, values: Value) -> Value:
    """Likewise, with zeros on the diagonal."""
    diagonal = np.eye(values.shape[-1], dtype=bool)
    return where(diagonal, 0, inverses(where(diagonal, np.inf, gaps), values))
