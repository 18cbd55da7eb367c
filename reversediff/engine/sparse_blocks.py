"""Turning the outputs of a sparse product into SciPy's compressed rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.derivatives.matrices.sparsity import Pattern
from reversediff.errors import LostDerivativeError, at_user_line
from reversediff.loading import load_whole
from reversediff.operands.coercion import contains_traced
from reversediff.primitives.core import Value
from reversediff.recording.structures.trees import flatten


def sparse_blocks(outputs: Sequence[Value], widths: Sequence[int], out: Any = None) -> list[Any]:
    """A `csr_array` of each width, from three outputs each. Those in `out` are filled if given."""
    csr_array = load_whole("scipy.sparse").csr_array
    if contains_traced(list(outputs)):
        raise LostDerivativeError(
            at_user_line(
                "A sparse matrix holds plain numbers, so its own derivative would be dropped.",
                "Inside a function that is being differentiated, use sparse=False, jvp or hvp.",
            )
        )
    triples = list(zip(outputs[::3], outputs[1::3], outputs[2::3], strict=True))
    shapes = [(len(triple[2]) - 1, width) for triple, width in zip(triples, widths, strict=True)]
    if out is None:
        return [csr_array(triple, shape) for triple, shape in zip(triples, shapes, strict=True)]
    targets = _destinations(out, shapes)
    for target, triple in zip(targets, triples, strict=True):
        _fill(target, *triple)
    return targets


def boolean_matrix(pattern: Pattern) -> Any:
    csr_array = load_whole("scipy.sparse").csr_array
    return csr_array((np.ones(pattern.rows.size, bool), *pattern.compressed()), pattern.shape)


def _destinations(out: Any, shapes: Sequence[tuple[int, int]]) -> list[Any]:
    targets: list[Any] = []

    def collect(value: Any, is_named: bool) -> Value:
        if getattr(value, "format", None) != "csr":
            return None
        targets.append(value)
        return value

    flatten(out, collect)
    if len(targets) != len(shapes):
        raise TypeError(
            f"expected out to hold {len(shapes)} csr_array(s), "
            f"got a {type(out).__name__} with {len(targets)}"
        )
    for target, shape in zip(targets, shapes, strict=True):
        if target.dtype.kind != "f":
            raise TypeError(f"expected out to be a csr_array of floats, got one of {target.dtype}")
        if target.shape != shape:
            raise ValueError(f"expected out of shape {shape}, got shape {target.shape}")
    return targets


def _fill(target: Any, data: Value, indices: Value, indptr: Value) -> None:
    if np.array_equal(target.indptr, indptr) and np.array_equal(target.indices, indices):
        target.data[...] = data
        return
    # Another path may have another pattern, which the old arrays cannot hold.
    target.data, target.indices, target.indptr = data.astype(target.dtype), indices, indptr
    target.has_canonical_format = True
