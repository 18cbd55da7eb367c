"""Taking sums of outer products out of reverse loops.

The adjoint of a matrix that a loop multiplies by vectors gains an outer product at every step.
Stacking the two vectors instead leaves a single matrix product to do after the loop. For
`h = W @ h`, with `g[t]` the adjoint of the result at step t:

    for t: dW += outer(g[t], h[t])    ->    dW += stack(g).T @ stack(h)
"""

from collections.abc import Sequence

import numpy as np

from reversediff.graph.nodes import Node, unwrapped
from reversediff.primitives.core import PRIMITIVES, Value
from reversediff.primitives.linalg.basic import matmul, summed_product

# A smaller matrix is held in registers, where adding to it costs little.
_SMALLEST_DEFERRED = 32
_LARGEST_STACK = 1 << 22


def without_products(total: Value, steps: int) -> tuple[Value, list[Value]]:
    """A sum less the thin products among its terms, and the two factors of each of those."""
    if type(total) is not Node or total.primitive is not PRIMITIVES["add"]:
        return total, []
    kept: list[Value] = []
    factors: list[Value] = []
    for term in total.operands:
        if term.spec == total.spec and _is_thin_product(term, steps):
            factors += map(unwrapped, term.operands)
        else:
            rest, more = without_products(term, steps) if term.spec == total.spec else (term, [])
            kept.append(rest)
            factors += more
    if not factors:
        return total, []
    return sum(kept[1:], kept[0]) if kept else np.zeros(*total.spec), factors


def with_products(total: Value, stacks: Sequence[Value]) -> Value:
    """Add back what `without_products` took out, given its factors from every step."""
    for left, right in zip(stacks[::2], stacks[1::2], strict=True):
        total = total + summed_product(left, right, total.shape)
    return total


def _is_thin_product(term: Node, steps: int) -> bool:
    if term.primitive is not matmul or term.ndim != 2 or term.size < _SMALLEST_DEFERRED:
        return False
    stacked = sum(factor.size for factor in term.operands)
    return 2 * stacked <= term.size and stacked * steps <= _LARGEST_STACK
