"""Operators, ufuncs and products of tables, whose operands pandas aligns by their labels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.functions.wrappers.pandas.labelled import not_covered, pin
from reversediff.functions.wrappers.pandas.table import Table, shaped_like
from reversediff.operands.coercion import as_operand
from reversediff.primitives.core import Value

# For these pandas gives floats wherever it meets a zero among integers, and NumPy does not.
_DIVISIONS = frozenset({np.floor_divide, np.remainder, np.divmod})


def has_same_labels(a: Table, b: Table) -> bool:
    return a.ndim == b.ndim and all(x.equals(y) for x, y in zip(a._axes, b._axes, strict=True))


def shared_rows(a: Table, b: Table) -> Value:
    """Guard that two tables' rows stay labelled alike, and give the digest of their labels."""
    if a._digest is b._digest:
        return a._digest
    if a._digest is not None and b._digest is not None and np.all(a._digest == b._digest):
        return a._digest
    pin(a._digest)
    pin(b._digest)
    return None


def aligned(a: Table, b: Table, axis: int = 1, join: str = "outer") -> tuple[Table, Table]:
    """Both with the same labels. Beside a frame, those of a series are for its `axis`."""
    if a.ndim < b.ndim:
        return aligned(b, a, axis, join)[::-1]
    is_across = a.ndim > b.ndim and axis == 1
    if not is_across and all(x.equals(y) for x, y in zip(a._axes, b._axes, strict=False)):
        return Table(a._array, a._axes, shared_rows(a, b), a._name, a._dtypes), b
    pin(None if is_across else a._digest)
    pin(b._digest)
    left, right = a._positions().align(b._positions(), join, axis if a.ndim > b.ndim else None)
    results = a._at(left, a._digest if is_across else None), b._at(right)
    if any(x._array.dtype == bool != y._array.dtype for x, y in zip((a, b), results, strict=True)):
        raise not_covered("truth values are missing for some labels")
    return results


def elementwise(
    ufunc: Any,
    operands: Sequence[Any],
    example: Callable[[], Any],
    compute: Callable[..., Value] | None = None,
    axis: int = 1,
) -> Any:
    """A ufunc of which some operands are Tables, or `compute` in its place on the bare arrays."""
    operands = list(operands)
    slots = [slot for slot, x in enumerate(operands) if type(x) is Table]
    for slot in slots[1:] * (1 + (len(slots) > 2)):
        operands[slots[0]], operands[slot] = aligned(operands[slots[0]], operands[slot], axis)
    widest = max((operands[slot] for slot in slots), key=lambda table: table.ndim)
    expected = example()
    arrays = [_numbers(x) for x in operands]
    if widest.ndim == 2 and axis == 0:
        arrays = [x[:, None] if np.ndim(x) == 1 else x for x in arrays]
    if ufunc in _DIVISIONS and not any(map(_is_float, arrays)) and np.any(arrays[1] == 0):
        raise not_covered("it divides integers by zero")
    result = (compute or ufunc)(*arrays)
    examples, results = (expected, result) if type(result) is tuple else ([expected], [result])
    tables = tuple(
        shaped_like(*pair, widest._digest) for pair in zip(examples, results, strict=True)
    )
    if any(type(x) is Table and not has_same_labels(x, widest) for x in tables):
        raise not_covered("it orders the labels in a way of its own")
    return tables if type(result) is tuple else tables[0]


def _numbers(operand: Any) -> Value:
    if (numbers := as_operand(operand)) is NotImplemented:
        raise not_covered(f"an operand is a {type(operand).__name__}")
    return numbers


def _is_float(numbers: Value) -> bool:
    return np.dtype(getattr(numbers, "dtype", type(numbers))).kind == "f"


def product(a: Any, b: Any, example: Callable[[], Any]) -> Any:
    """The matrix product, of which at least one operand is a Table."""
    has_rows = type(a) is Table and a.ndim == 2
    if type(a) is Table is type(b):
        if not has_rows and a._axes[0].equals(b._axes[0]):
            shared_rows(a, b)
        elif not (inner := a.columns if has_rows else a.index).equals(b.index):
            example()
            b = b.reindex(inner)
    return shaped_like(example(), _numbers(a) @ _numbers(b), a._digest if has_rows else None)
