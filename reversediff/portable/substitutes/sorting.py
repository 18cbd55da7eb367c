"""A stable sort whose steps do not depend on the values: Batcher's bitonic network."""

import numpy as np

from reversediff.graph.loops import scan
from reversediff.portable.substitutes.slices import reordered
from reversediff.primitives.core import INDEX, Value, is_float
from reversediff.primitives.elementwise import where


def argsort(x: Value, *, axis: int) -> Value:
    keys = np.moveaxis(x if x.dtype.kind != "b" else x.astype(INDEX), axis, -1)
    *stack, count = keys.shape
    if not (levels := (count - 1).bit_length()):
        return np.zeros(x.shape, INDEX)
    index, last = np.arange(2**levels), np.nan if is_float(keys) else np.iinfo(keys.dtype).max
    keys = np.concatenate([keys, np.full((*stack, len(index) - count), last, keys.dtype)], -1)

    def exchange(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        run, distance = rows
        others = [reordered(part, index ^ distance) for part in carried]
        wants_first = ((index & distance) == 0) == ((index & run) == 0)
        stays = _precedes(*carried, *others) == wants_first
        return [where(stays, *pair) for pair in zip(carried, others, strict=True)], []

    stages = 2 ** np.array([(k, j) for k in range(1, levels + 1) for j in reversed(range(k))])
    first = [keys, np.broadcast_to(index, keys.shape)]
    order = scan(exchange, first, list(stages.T), len(stages))[0][1]
    return np.moveaxis(order[..., :count], -1, axis)


def _precedes(key: Value, place: Value, other_key: Value, other_place: Value) -> Value:
    """NaN comes last, and equal keys keep their places' order."""

    def is_less(a: Value, b: Value) -> Value:
        return (a < b) | (np.isnan(b) & ~np.isnan(a)) if is_float(a) else a < b

    return is_less(key, other_key) | (~is_less(other_key, key) & (place < other_place))
