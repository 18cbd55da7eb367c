"""A short cut for array operations in Python loops, where finding the way costs more than NumPy.

It serves only an operation that the tape has seen before on operands of the same shapes, all
whole values of that one tape or plain constants. For anything else it records nothing.
"""

from collections.abc import Sequence
from sys import _getframe
from threading import get_ident
from typing import Any

from numpy import float64, ndarray

from reversediff.primitives.core import FLOAT, Primitive, Rule
from reversediff.tape.columns import ELEMENT_BITS
from reversediff.tracked.base import Recorded
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.storage import whole_layout

# Beyond this, the usual way is no great cost, and it also counts what the tape holds.
_LARGEST = 64


def whole_contents(array: Any) -> Recorded | None:
    """A tracked array's snapshot, if taking it would need no instruction."""
    storage = array._storage
    version = storage.version
    if type(version) is not Recorded or storage.writes or array._shift is not None:
        return None
    if type(version.primal) is not ndarray:
        return None
    if array._layout is not whole_layout(version.primal.shape):
        return None
    storage._is_private = False
    return version


def record_again(
    first: Recorded, primitive: Primitive, operands: Sequence[Any], compute: Rule, *params: Any
) -> Recorded | None:
    """Do what `record` does on the tape of `first`, or decline with None.

    Args:
        operands: Snapshots, `first` among them. A Python number counts only beside float64.
        compute: Takes the operands' plain values alone, and gives one result.
        params: The values of the primitive's parameters.
    """
    tape = first.tape
    kinds = tape.kinds
    if tape.writer != get_ident() or len(kinds) >= tape.limit:
        return None
    references: list[Any] = []
    key, values, has_constants = [primitive, *params], [], False
    for operand in operands:
        kind = type(operand)
        if kind is Recorded or kind is TrackedReal:
            if operand.tape is not tape:
                return None
            value = operand.primal
            references.append(operand.reference)
        else:
            is_number = (kind is float or kind is int) and first.primal.dtype is FLOAT
            value, has_constants = float64(operand) if is_number else operand, True
            references.append(None)
        if type(value) is not ndarray and type(value) is not float64:
            return None
        key.append((value.shape, value.dtype))
        values.append(value)
    known = tape._known_kinds.get(tuple(key))
    if known is None or known.bytes > 8 * _LARGEST:
        return None
    result = compute(*values)
    if has_constants:
        for position, value in enumerate(values):
            if references[position] is None:
                references[position] = tape.add_constant(value)
    tape.operands.fromlist(references)
    recorded = Recorded(tape, len(kinds) << ELEMENT_BITS, result)
    kinds.append(known)
    tape.sites.append(tape.site_at(_getframe(2)))
    tape.values.append(result if tape.keeps_values else None)
    return recorded
