"""The exponential of a matrix. A guard fails where digits would be lost."""

import numpy as np

from reversediff.graph.loops import scan
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.guards import guard

# Rounding errors may grow by up to this power of two, which leaves ten digits.
_MOST_BITS_LOST = 20

# For a matrix whose norm is at most 1, the next term is below 1e-17.
_TERMS = 18


def expm(a: Value) -> Value:
    """The series of the matrix halved many times, squared as often. Spare squarings run idle."""
    norm = np.max(np.sum(abs(a), -1, keepdims=True), -2, keepdims=True)
    guard(norm <= 2**_MOST_BITS_LOST, expected=True)
    halvings, identity = np.ceil(np.log2(np.maximum(norm, 1))), np.eye(a.shape[-1])
    small = a / np.exp2(halvings)

    def add_term(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        return [identity + small @ carried[0] / rows[0]], []

    def square(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        return [where(rows[0] < halvings, carried[0] @ carried[0], carried[0])], []

    first = np.broadcast_to(identity, a.shape)
    series, _ = scan(add_term, [first], [np.arange(_TERMS, 0.0, -1)], _TERMS)
    return scan(square, series, [np.arange(float(_MOST_BITS_LOST))], _MOST_BITS_LOST)[0][0]
