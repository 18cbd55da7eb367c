"""Local rewrites that make a graph cheaper. Rebuilding it also folds, merges and hoists."""

import itertools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from reversediff.graph.loops import LOOP, Loop, scan
from reversediff.graph.nodes import Graph, Node, ancestors, trace, unwrapped
from reversediff.primitives.core import (
    PRIMITIVES,
    Primitive,
    Shape,
    Traced,
    Value,
    compact,
    spec_of,
)
from reversediff.primitives.elementwise import Elementwise, as_dtype, scale, scale_either, silence
from reversediff.primitives.layout import Layout
from reversediff.primitives.linalg import matmul
from reversediff.primitives.matrix_functions import cofactors, hopeful_cofactors
from reversediff.primitives.movement import add_window, gather, pack, view, window, write_window
from reversediff.primitives.reductions import Reduction, reduce_sum

_LARGEST_UNROLLED_POWER = 16
_MULTIPLY = PRIMITIVES["multiply"]

# Takes a primitive's operands and parameters. Returns a cheaper equal, or None.
_REWRITES: dict[str, Callable[..., Value]] = {}


def simplify(graph: Graph, *, hopeful: bool = False) -> Graph:
    """An equal graph that is cheaper to run.

    A `hopeful` one multiplies derivatives plainly, and takes matrices to be invertible. It is
    equal unless it gives a NaN.
    """
    return trace(lambda *inputs: _simplified(graph, inputs, hopeful), graph.input_specs)


def _simplified(graph: Graph, inputs: Sequence[Value], hopeful: bool) -> list[Value]:
    def visit(node: Node, operands: list[Value]) -> Value:
        if node.primitive is LOOP:
            used = {user.params["index"] for user in graph.users[node]}
            return _pruned_loop(node.params["loop"], operands, used, hopeful)
        if hopeful and node.primitive in (scale, scale_either):
            return _apply(_MULTIPLY, *operands)
        if hopeful and node.primitive is silence:
            return _broadcast(operands[1], node.shape)
        if hopeful and node.primitive is cofactors:
            return hopeful_cofactors(*operands)
        if not node.has_several_results and not node.size and not node.primitive.raises:
            return np.zeros(*node.spec)
        return _apply(node.primitive, *operands, **node.params)

    return graph(*inputs, visit=visit)


def _pruned_loop(
    loop: Loop, operands: Sequence[Value], used: set[int], hopeful: bool
) -> tuple[Value, ...]:
    """The loop without the results and carried values that nothing needs."""
    body = loop.body
    live = [index in used for index in range(len(body.outputs))]
    while True:
        kept = Graph(body.inputs, list(compress(body.outputs, live)), body.effects)
        reached = set(ancestors((*kept.outputs, *kept.effects), set(body.inputs).__contains__))
        carried = [live[i] or body.inputs[i] in reached for i in range(loop.carried)]
        if carried == live[: loop.carried]:
            break
        live[: loop.carried] = carried
    first, sequences, captured = loop.split_inputs(operands)
    row_nodes = loop.split_inputs(body.inputs)[1]
    fixed = [_uniform_row(sequence) for sequence in sequences]
    varying = [n in reached and row is None for n, row in zip(row_nodes, fixed, strict=True)]

    def step(state: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        inputs = [
            *_interleave(carried, state, [None] * len(carried)),
            *_interleave(varying, rows, fixed),
            *captured,
        ]
        outputs = _simplified(kept, inputs, hopeful)
        return outputs[: len(state)], outputs[len(state) :]

    arguments = list(compress(first, carried)), list(compress(sequences, varying))
    last, stacks = scan(step, *arguments, loop.length, reverse=loop.reverse)
    return tuple(_interleave(live, [*last, *stacks], [None] * len(live)))


def _interleave(
    flags: Sequence[bool], flagged: Sequence[Value], others: Sequence[Value]
) -> list[Value]:
    supply = iter(flagged)
    return [next(supply) if flag else other for flag, other in zip(flags, others, strict=True)]


def _uniform_row(sequence: Value) -> Value:
    """The row that a sequence repeats, if it is known to."""
    core = _unbroadcast(sequence)
    if core.ndim == sequence.ndim and core.shape[0] > 1:
        return None
    return _broadcast(_reshape(core, core.shape[core.ndim == sequence.ndim :]), sequence.shape[1:])


def _apply(primitive: Primitive, /, *operands: Value, **params: Any) -> Value:
    if isinstance(primitive, Elementwise):
        return _apply_elementwise(primitive, operands, params)
    if not any(isinstance(operand, Traced) for operand in operands):
        return primitive.evaluate(*operands, **params)
    rewrite = _reduction if isinstance(primitive, Reduction) else _REWRITES.get(primitive.name)
    result = rewrite(*operands, **params) if rewrite else None
    return primitive(*operands, **params) if result is None else result


def _apply_elementwise(
    primitive: Elementwise, operands: Sequence[Value], params: dict[str, Any]
) -> Value:
    """Compute before broadcasting rather than after."""
    spec = primitive.infer(*map(spec_of, operands), **params)
    cores = [_unbroadcast(operand) for operand in operands]
    rewrite, result = _REWRITES.get(primitive.name), None
    if rewrite and spec.dtype.kind != "b" and any(isinstance(core, Traced) for core in cores):
        result = rewrite(*(as_dtype(core, spec.dtype) for core in cores), **params)
    return _broadcast(primitive(*cores, **params) if result is None else result, spec.shape)


def _layout_of(value: Value) -> tuple[Value, Layout] | None:
    """The base and layout of a window at a known offset."""
    if type(value) is Node and value.primitive is window and value.operands[1].is_constant:
        base, offset = map(unwrapped, value.operands)
        return base, Layout(int(offset), value.shape, value.params["strides"])
    return None


def _view(base: Value, layout: Layout) -> Value:
    offset = np.int64(layout.offset)
    return _apply(window, base, offset, shape=layout.shape, strides=layout.strides)


def _reshape(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else _view(value, Layout.contiguous(shape))


def _broadcast(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    return _view(value, Layout.contiguous(value.shape).broadcast(shape))


def _unbroadcast(value: Value) -> Value:
    """`value` with its broadcast axes cut back to one element, or a scalar if all are."""
    if not isinstance(value, Traced):
        core = compact(value)
        return core.flat[0] if core.size == 1 else core
    if (found := _layout_of(value)) is None or 0 not in found[1].strides:
        return value
    base, layout = found
    shape = tuple(n if s else 1 for n, s in zip(layout.shape, layout.strides, strict=True))
    if any(layout.strides):
        return _view(base, layout._replace(shape=shape))
    return _view(base, Layout(layout.offset, (), ()))


def _rewrites(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(rewrite: Callable[..., Value]) -> Callable[..., Value]:
        _REWRITES.update(dict.fromkeys(names, rewrite))
        return rewrite

    return register


def _is_scalar(value: Value, number: float) -> bool:
    return not isinstance(value, Traced) and not value.shape and bool(value == number)


@_rewrites("add")
def _add(x: Value, y: Value) -> Value:
    return y if _is_scalar(x, 0) else x if _is_scalar(y, 0) else None


@_rewrites("subtract")
def _subtract(x: Value, y: Value) -> Value:
    return x if _is_scalar(y, 0) else None


@_rewrites("multiply")
def _multiply(x: Value, y: Value) -> Value:
    for factor, other in ((x, y), (y, x)):
        if _is_scalar(factor, 1):
            return other
        if _is_scalar(factor, -1):
            return -other
    return None


@_rewrites("scale")
def _scale(derivative: Value, partial: Value) -> Value:
    if _is_scalar(derivative, 0):
        return derivative
    is_finite = not isinstance(partial, Traced) and np.isfinite(partial).all()
    is_nonzero = not isinstance(derivative, Traced) and derivative.all()
    return _apply(_MULTIPLY, derivative, partial) if is_finite or is_nonzero else None


@_rewrites("scale_either")
def _scale_either(first: Value, second: Value) -> Value:
    for factor, other in ((first, second), (second, first)):
        if not isinstance(factor, Traced) and factor.all():
            return _apply(scale, other, factor)
    return None


@_rewrites("power")
def _power(x: Value, exponent: Value) -> Value:
    if isinstance(exponent, Traced) or exponent.shape or x.dtype.kind != "f":
        return None
    if not abs(exponent) <= _LARGEST_UNROLLED_POWER or 2 * exponent % 1:
        return None
    count = abs(int(exponent))
    result = x.dtype.type(1)
    for bit in bin(count)[2:]:
        result = np.square(result)
        result = _apply(_MULTIPLY, result, x) if bit == "1" else result
    if exponent % 1:
        result = _apply(_MULTIPLY, result, np.sqrt(x))
    return 1 / result if exponent < 0 else result


@_rewrites("window")
def _window(base: Value, offset: Value, *, shape: Shape, strides: Shape) -> Value:
    inner = _layout_of(base)
    if isinstance(offset, Traced):
        if inner and inner[1].is_contiguous:
            shifted = _apply(PRIMITIVES["add"], offset, np.int64(inner[1].offset))
            return window(inner[0], shifted, shape=shape, strides=strides)
        return None
    layout = Layout(int(offset), shape, tuple(s * (n > 1) for n, s in zip(shape, strides)))  # noqa: B905
    if inner and (direct := layout.through(inner[1])):
        return _view(inner[0], direct)
    if base.primitive is pack:
        reaches = [(n - 1) * s for n, s in zip(layout.shape, layout.strides, strict=True)]
        low = layout.offset + sum(reach for reach in reaches if reach < 0)
        high = layout.offset + sum(reach for reach in reaches if reach > 0)
        starts = itertools.accumulate((part.size for part in base.operands), initial=0)
        for part, start in zip(base.operands, starts, strict=False):
            if start <= low and high < start + part.size:
                return _view(unwrapped(part), layout._replace(offset=layout.offset - start))
    return view(base, layout)


@_rewrites("gather")
def _gather(base: Value, positions: Value) -> Value:
    if isinstance(positions, Traced):
        return None
    if layout := Layout.fitting(np.asarray(positions)):
        return _view(base, layout)
    if inner := _layout_of(base):
        source, (offset, shape, strides) = inner
        # NumPy 2.4 unravels a long array wrongly if its last axis has length one.
        at = np.unravel_index(positions.ravel(), shape or (1,))
        moved: Value = sum(map(np.multiply, at, strides or (0,)), offset)
        return gather(source, moved.reshape(positions.shape))
    return None


def _as_window_update(update: Primitive) -> Callable[..., Value]:
    def rewrite(base: Value, positions: Value, values: Value) -> Value:
        layout = None if isinstance(positions, Traced) else Layout.fitting(np.asarray(positions))
        if layout is None or layout.repeats:
            return None
        return update(base, np.int64(layout.offset), values, strides=layout.strides)

    return rewrite


_REWRITES["scatter"] = _as_window_update(write_window)
_REWRITES["scatter_add"] = _as_window_update(add_window)


@_rewrites("pack")
def _pack(*parts: Value, shape: Shape) -> Value:
    filled = [part for part in parts if part.size]
    if len(filled) == 1:
        return _reshape(filled[0], shape)
    views = [_layout_of(part) for part in filled]
    elements = [found for found in views if found and found[1].size == 1]
    if len(elements) == len(filled) and len({id(base) for base, _ in elements}) == 1:
        positions = np.array([layout.offset for _, layout in elements]).reshape(shape)
        return _apply(gather, elements[0][0], positions)
    return pack(*filled, shape=shape)


def _reduction(x: Value, *, axes: Shape) -> Value:
    if all(x.shape[axis] == 1 for axis in axes):
        return _reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
    return None


@_rewrites("matmul")
def _matmul(a: Value, b: Value) -> Value:
    shape, inner = matmul.infer(spec_of(a), spec_of(b)).shape, a.shape[-1]
    if inner <= 1:
        return _apply(_MULTIPLY, a, b) if inner else np.zeros(shape, a.dtype)
    # A factor that repeats its rows or columns needs only a smaller product.
    left, right = (_reshape(core, core.shape or (1, 1)) for core in map(_unbroadcast, (a, b)))
    if left.size == a.size and right.size == b.size:
        if _is_stacked_inside(a, b):
            return _product_across_stack(a, b)
        if _is_stacked_inside(b, a):
            return _transposed(_product_across_stack(_transposed(b), _transposed(a)))
        # One matrix against a stack of vectors is a single product.
        if b.ndim > 2 and b.shape[-1] == 1 and a.size == a.shape[-2] * inner:
            rows, matrix = _reshape(b, (b.size // inner, inner)), _reshape(a, a.shape[-2:]).mT
            return _reshape(_apply(matmul, rows, matrix), shape)
        if a.ndim > 2 and b.size == inner * b.shape[-1] and not _is_strided(a):
            rows, matrix = _reshape(a, (a.size // inner, inner)), _reshape(b, b.shape[-2:])
            return _reshape(_apply(matmul, rows, matrix), shape)
        return None
    if left.shape[-1] == right.shape[-2] == 1:
        return _broadcast(left * right * inner, shape)
    if left.shape[-1] == 1:
        return _broadcast(left * reduce_sum(right, axes=(right.ndim - 2,))[..., None, :], shape)
    if right.shape[-2] == 1:
        return _broadcast(reduce_sum(left, axes=(left.ndim - 1,))[..., None] * right, shape)
    return _broadcast(_apply(matmul, left, right), shape)


def _is_strided(value: Value) -> bool:
    found = _layout_of(value)
    return found is not None and not found[1].is_contiguous


def _permuted(value: Value, axes: Sequence[int]) -> Value:
    return _view(value, Layout.contiguous(value.shape).transposed(axes))


def _transposed(value: Value) -> Value:
    return _permuted(value, [*range(value.ndim - 2), -1, -2])


def _is_stacked_inside(a: Value, other: Value) -> bool:
    """Whether the first axis of `a` is a stack that is innermost in memory, and its alone."""

    def is_inside(x: Value) -> bool:
        found = _layout_of(x)
        return found is not None and x.ndim > 2 and found[1].strides[0] == 1

    is_shared = other.ndim > a.ndim or (other.ndim == a.ndim and other.shape[0] > 1)
    return is_inside(a) and not is_shared and not is_inside(other)


def _product_across_stack(a: Value, b: Value) -> Value:
    """`a @ b`, as `b.T` times matrices whose columns run along the stack of `a`."""
    *stack, inner, columns = b.shape[b.ndim == a.ndim :]
    shared = _reshape(_transposed(b), (*stack, 1, columns, inner))
    product = _apply(matmul, shared, _permuted(a, [*range(1, a.ndim), 0]))
    return _permuted(product, [-1, *range(product.ndim - 1)])
