"""A derivative held as a sum of terms, each a coefficient times elements of an earlier one.

Only the earlier derivative, or *source*, differs from one direction to the next. So whatever can
be done to the coefficients is done once for all directions.

The Hessian of `sum(w * exp(x[g]))`, for many data in a few groups `g`, takes a direction `dx`
through these steps:

    step                   source   positions   coefficient
    dx[g]                  dx       g           1
    times exp(x[g])        dx       g           exp(x[g])
    times w                dx       g           w * exp(x[g])
    scatter_add at g       dx       0, 1, ...   the total of that for each group

A direction then costs one product for each group, where the chain rule takes two for each datum.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Node, unwrapped
from reversediff.passes.rewrites.core import (
    MULTIPLY,
    apply,
    broadcast,
    is_scalar,
    reshaped,
    unbroadcast,
    viewed,
)
from reversediff.primitives.core import PRIMITIVES, Array, Shape, Spec, Value, filled
from reversediff.primitives.layout import Layout, narrowed
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import gather, scatter_add
from reversediff.primitives.reductions import reduce_sum

_ADD = PRIMITIVES["add"]

# A matrix product does this many multiply-adds in the time of one gather and scatter.
_DENSE_GAIN = 6


class Term(NamedTuple):
    """`coefficient * source.flat[positions]`, broadcast to the shape of its sum.

    The positions have that many axes, and a length of one wherever they do not vary.
    """

    source: Node
    positions: Array
    coefficient: Value


class Combination(NamedTuple):
    spec: Spec
    terms: Sequence[Term]

    @staticmethod
    def of(source: Node, shape: Shape | None = None) -> "Combination":
        spec = Spec(source.shape if shape is None else shape, source.dtype)
        positions = np.arange(source.size).reshape(spec.shape)
        return Combination(spec, [Term(source, positions, source.dtype.type(1))])

    @staticmethod
    def joining(spec: Spec, terms: Iterable[Term]) -> "Combination":
        """The sum of these terms, with like ones collected."""
        collected: list[Term] = []
        for source, positions, coefficient in terms:
            positions = _compacted(positions, len(spec.shape))
            for k, other in enumerate(collected):
                if other.source is source and np.array_equal(other.positions, positions):
                    collected[k] = Term(source, positions, add(other.coefficient, coefficient))
                    break
            else:
                collected.append(Term(source, positions, coefficient))
        return Combination(spec, collected)

    def computed(self) -> Value:
        products = (
            apply(MULTIPLY, term.coefficient, apply(gather, term.source, term.positions))
            for term in self.terms
        )
        return broadcast(reduce(add, products), self.spec.shape)

    def scaled(self, change: Callable[[Value], Value]) -> list[Term]:
        return [term._replace(coefficient=change(term.coefficient)) for term in self.terms]

    def moved(self, move: Callable[[Value], Value]) -> list[Term]:
        """The terms after a window or a gather."""
        shape = self.spec.shape
        return [
            Term(
                source,
                np.asarray(move(np.broadcast_to(positions, shape))),
                move(broadcast(coefficient, shape)) if coefficient.shape else coefficient,
            )
            for source, positions, coefficient in self.terms
        ]

    def summed(self, axes: Shape) -> list[Term]:
        """The terms of a sum along `axes`. Those whose positions vary there are computed."""
        shape = self.spec.shape
        kept: list[Term] = []
        products: list[Value] = []
        for source, positions, coefficient in self.terms:
            steady = tuple(axis for axis in axes if positions.shape[axis] == 1)
            varying = tuple(axis for axis in axes if axis not in steady)
            coefficient = _sum_keeping_axes(broadcast(coefficient, shape), steady)
            if varying:
                products.append(_contracted(coefficient, apply(gather, source, positions), varying))
            else:
                kept.append(Term(source, positions.squeeze(axes), _without(coefficient, axes)))
        if products:
            kept += Combination.of(_without(reduce(add, products), axes)).terms
        return kept

    def scattered(self, targets: Array, onto: "Combination") -> tuple[list[Term], "Combination"]:
        """The terms of `onto` with its elements added at `targets`, and any left still to add."""
        spec, found, rest = onto.spec, list(onto.terms), list[Term]()
        zeros = filled(spec.shape, 0, spec.dtype)
        for term in self.terms:
            source, parts = term.source, broadcast(term.coefficient, self.spec.shape)
            latest = np.zeros(spec.shape, np.int64)
            latest.put(targets, np.broadcast_to(term.positions, self.spec.shape))
            if (latest.take(targets) == term.positions).all():
                found.append(Term(source, latest, apply(scatter_add, zeros, targets, parts)))
            elif spec.size * source.size <= _DENSE_GAIN * targets.size:
                column = reshaped(source, (source.size, 1))
                entries = targets * source.size + term.positions
                matrix = apply(scatter_add, _take_matrix(found, column, spec), entries, parts)
                found += Combination.of(matmul(matrix, column), spec.shape).terms
            else:
                rest.append(term)
        return found, Combination(self.spec, rest)


def add(x: Value, y: Value) -> Value:
    return apply(_ADD, x, y)


def _take_matrix(terms: list[Term], column: Value, spec: Spec) -> Value:
    """Remove a term that is just a matrix times `column`, and give that matrix, or else zeros."""
    for k, (source, positions, coefficient) in enumerate(terms):
        is_product = source.primitive is matmul and source.operands[1] is column
        is_whole = np.array_equal(positions.ravel(), np.arange(spec.size))
        if is_product and is_whole and source.shape == (spec.size, 1) and is_scalar(coefficient, 1):
            return unwrapped(terms.pop(k).source.operands[0])
    return filled((spec.size, column.size), 0, spec.dtype)


def _compacted(positions: Array, ndim: int) -> Array:
    return narrowed(positions.reshape((1,) * (ndim - positions.ndim) + positions.shape))


def _without(value: Value, axes: Shape) -> Value:
    return reshaped(value, tuple(n for axis, n in enumerate(value.shape) if axis not in axes))


def _sum_keeping_axes(value: Value, axes: Shape) -> Value:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(value.shape))
    return reshaped(apply(reduce_sum, value, axes=axes), shape) if axes else value


def _contracted(coefficient: Value, derivative: Value, axes: Shape) -> Value:
    """The sum of their products along `axes`, as a matrix product if that reuses the derivative."""
    shape = coefficient.shape
    free = [axis for axis, n in enumerate(derivative.shape) if n < shape[axis]]
    if not free or unbroadcast(coefficient).size < coefficient.size:
        return _sum_keeping_axes(apply(MULTIPLY, coefficient, derivative), axes)
    stack = [axis for axis in range(len(shape)) if axis not in (*free, *axes)]
    order = [*stack, *free, *axes]

    def as_matrices(value: Value, down: Sequence[int], across: Sequence[int]) -> Value:
        count, rows, columns = (math.prod(shape[k] for k in part) for part in (stack, down, across))
        permuted = viewed(value, Layout.contiguous(value.shape).transposed(order))
        return reshaped(permuted, (count, rows, columns) if count > 1 else (rows, columns))

    product = matmul(as_matrices(coefficient, free, axes), as_matrices(derivative, axes, ()))
    layout = Layout.contiguous(tuple(1 if axis in axes else shape[axis] for axis in order))
    return viewed(product, layout.transposed(np.argsort(order).tolist()))
