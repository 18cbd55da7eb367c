"""Products of vectors, matrices and tensors."""

from typing import Any

import numpy as np

from reversediff.primitives.coercion import promoted
from reversediff.primitives.core import Value
from reversediff.primitives.linalg import matmul
from reversediff.primitives.reductions import reduce_sum
from reversediff.primitives.registry import implements, unsupported


@implements(np.matmul)
def matmul_(a: Any, b: Any) -> Value:
    a, b = promoted((a, b))
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not match")
    if a.ndim == b.ndim == 1:
        return reduce_sum(a * b, axes=(0,))
    if a.ndim > 2 and b.ndim == 2:
        return matmul_(a.reshape(np.prod(a.shape[:-1]), a.shape[-1]), b).reshape(
            *a.shape[:-1], b.shape[1]
        )
    product = matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return product[..., 0, :] if a.ndim == 1 else product[..., 0] if b.ndim == 1 else product


@implements(np.dot)
def dot(a: Any, b: Any) -> Value:
    a, b = promoted((a, b))
    if b.ndim > 2:
        raise unsupported("dot", "the second operand has more than two axes")
    return matmul_(a, b) if a.ndim and b.ndim else a * b
