"""The common primitives, applied to a batch that lies along the last axis.

Each element becomes a short run of memory, so a program of scalars and tiny matrices becomes the
same program on vectors.
"""

from collections.abc import Sequence

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.primitives.core import Update, Value, align_batch_axes
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.linalg.basic import matmul, solve, solve_or_nan, solve_triangular
from reversediff.primitives.movement import gather, pack, window
from reversediff.primitives.reductions import Accumulation, Reduction


def to_back(x: Value) -> Value:
    moved = np.moveaxis(x, 0, -1)
    # Later choices of layout go by how a constant lies in memory. A broadcast one stays small.
    is_spelt_out = isinstance(moved, np.ndarray) and 0 not in moved.strides
    return np.ascontiguousarray(moved) if is_spelt_out else moved


def to_front(x: Value) -> Value:
    return np.moveaxis(x, -1, 0)


def with_batch_last(node: Node, operands: list[Value], batched: Sequence[bool], size: int) -> Value:
    """The node's result for a whole batch, or None if that needs the batch in front."""
    primitive, params = node.primitive, dict(node.params)
    pairs = list(zip(operands, batched, strict=True))
    if not primitive.is_builtin:
        return None
    if isinstance(primitive, Elementwise):
        return primitive(
            *(x if flag or not x.shape else x[..., None] for x, flag in pairs), **params
        )
    if isinstance(primitive, Reduction | Accumulation):
        return primitive(*operands, **params)
    if primitive is matmul:
        # Whether both factors really vary is known only once the graph is simplified.
        stacks = [to_front(x) if flag else x for x, flag in pairs]
        return to_back(matmul(*align_batch_axes(stacks, batched)))
    if primitive in (solve, solve_or_nan, solve_triangular) and not batched[0]:
        a, b = operands
        wide = b.reshape(*b.shape[:-2], b.shape[-2] * size)
        return primitive(a, wide, **params).reshape(*node.shape, size)

    def whole(x: Value, is_batched: bool) -> Value:
        return x if is_batched else to_back(np.broadcast_to(x, (size, *x.shape)))

    if "shape" in params:
        params["shape"] = (*node.shape, size)
    if primitive is pack:
        return pack(*(whole(*pair) for pair in pairs), **params)
    if not (primitive in (window, gather) or isinstance(primitive, Update)) or batched[1]:
        return None
    place = operands[1] * size
    if "strides" in params:
        params["strides"] = (*(stride * size for stride in params["strides"]), 1)
    else:
        place = place.reshape((*place.shape, 1)) + np.arange(size)
    return primitive(whole(*pairs[0]), place, *(whole(*pair) for pair in pairs[2:]), **params)
