"""Applying a primitive by way of its rewrite, and the views that rewrites look through."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.graph.nodes import Node, unwrapped
from reversediff.primitives.core import (
    PRIMITIVES,
    Primitive,
    Shape,
    Traced,
    Value,
    by_primitive,
    compact,
    spec_of,
)
from reversediff.primitives.elementwise import Elementwise, as_dtype
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import window

MULTIPLY = PRIMITIVES["multiply"]

# Takes a primitive's operands and parameters. Returns a cheaper equal, or None.
REWRITES: dict[Primitive, Callable[..., Value]] = {}


def apply(primitive: Primitive, /, *operands: Value, **params: Any) -> Value:
    if isinstance(primitive, Elementwise):
        return _apply_elementwise(primitive, operands, params)
    if not any(isinstance(operand, Traced) for operand in operands):
        return primitive.evaluate(*operands, **params)
    rewrite = REWRITES.get(primitive)
    result = rewrite(*operands, **params) if rewrite else None
    return primitive(*operands, **params) if result is None else result


def _apply_elementwise(
    primitive: Elementwise, operands: Sequence[Value], params: dict[str, Any]
) -> Value:
    """Compute before broadcasting rather than after."""
    spec = primitive.infer(*map(spec_of, operands), **params)
    cores = [unbroadcast(operand) for operand in operands]
    rewrite, result = REWRITES.get(primitive), None
    if rewrite and spec.dtype.kind != "b" and any(isinstance(core, Traced) for core in cores):
        result = rewrite(*(as_dtype(core, spec.dtype) for core in cores), **params)
    return broadcast(primitive(*cores, **params) if result is None else result, spec.shape)


def is_scalar(value: Value, number: float) -> bool:
    return not isinstance(value, Traced) and not value.shape and bool(value == number)


def layout_of(value: Value) -> tuple[Value, Layout] | None:
    """The base and layout of a window at a known offset."""
    if type(value) is Node and value.primitive is window and value.operands[1].is_constant:
        base, offset = map(unwrapped, value.operands)
        return base, Layout(int(offset), value.shape, value.params["strides"])
    return None


def viewed(base: Value, layout: Layout) -> Value:
    offset = np.int64(layout.offset)
    return apply(window, base, offset, shape=layout.shape, strides=layout.strides)


def reshaped(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else viewed(value, Layout.contiguous(shape))


def broadcast(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    return viewed(value, Layout.contiguous(value.shape).broadcast(shape))


def unbroadcast(value: Value) -> Value:
    """`value` with its broadcast axes cut back to one element, or a scalar if all are."""
    if not isinstance(value, Traced):
        core = compact(value)
        return core.flat[0] if core.size == 1 else core
    if (found := layout_of(value)) is None or 0 not in found[1].strides:
        return value
    base, layout = found
    shape = tuple(n if s else 1 for n, s in zip(layout.shape, layout.strides, strict=True))
    if any(layout.strides):
        return viewed(base, layout._replace(shape=shape))
    return viewed(base, Layout(layout.offset, (), ()))


def rewrites(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(rewrite: Callable[..., Value]) -> Callable[..., Value]:
        REWRITES.update(by_primitive(dict.fromkeys(names, rewrite)))
        return rewrite

    return register
