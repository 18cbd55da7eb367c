"""Derivatives at one point, with no tape kept. They nest, to any depth."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from reversediff.api.alignment import aligned
from reversediff.api.calls import (
    Call,
    Function,
    ResultRule,
    array_result,
    as_graph,
    fitted,
    scalar_result,
)
from reversediff.api.destinations import destinations, fill, unboxed
from reversediff.api.paths import Product, without_guards
from reversediff.api.programs import optimise
from reversediff.api.sparse_blocks import sparse_blocks
from reversediff.derivatives import matrices, products
from reversediff.derivatives.sweep import Sweep
from reversediff.graph.nodes import building
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Spec, Value, spec_of
from reversediff.recording.recorder import Recording

# Given the Spec of the function's result, this gives a product's further inputs.
Vectors: TypeAlias = Callable[[Spec], Sequence[Value]]


def _swept(recording: Recording, seed: Value, *, consume: bool) -> list[Value]:
    """The adjoints of a recording's inputs, given that of its first result."""
    sweep = Sweep(recording.tape, consume=consume)
    sweep.seed(recording.outputs[0], seed)
    sweep.run()
    return [sweep.adjoint_of_input(reference) for reference in recording.inputs]


def results_and_gradients(recording: Recording) -> list[Value]:
    """Copies of the results, then the gradients of the first. This uses the recording up."""
    results = [result.copy() for result in recording.results]
    return results + _swept(recording, results[0].dtype.type(1), consume=True)


def product_of(
    recording: Recording, product: Product, count: int, vectors: Vectors | None
) -> list[Value]:
    """A product by the recording's first `count` inputs, on plain or tracked values."""
    graph, inputs = as_graph(recording)
    inputs += vectors(graph.outputs[0].spec) if vectors else ()
    derived = simplify(product(optimise(graph), count))
    with building(None), np.errstate(all="ignore"):
        outputs = derived(*inputs, visit=without_guards)
    return [output.copy() for output in outputs]


def _evaluate_once(
    call: Call, f: Function, rule: ResultRule, product: Product, vectors: Vectors | None = None
) -> list[Value]:
    return product_of(call.record(f, rule, keeps_values=False), product, call.count, vectors)


def delivered(call: Call, results: Sequence[Value], out: Any = None) -> Any:
    """The results in the form of `x`, or else `out`, filled with them."""
    if out is None:
        return call.structure.filled_with(unboxed(results))
    fill(destinations(aligned(out, call.x), [result.shape for result in results]), results)
    return out


def direction(call: Call, v: Any) -> list[Value]:
    """The leaves of a product's vector, in the order of those of `x`."""
    return call.like_x(aligned(v, call.x), "v")


def as_blocks(call: Call, blocks: Sequence[Value]) -> Any:
    """A Hessian's blocks, nested as `x` is within `x`."""
    build, count = call.structure.filled_with, call.count
    return build([build(blocks[row * count : (row + 1) * count]) for row in range(count)])


def sparse_jacobian(call: Call, outputs: Sequence[Value], out: Any) -> Any:
    blocks = sparse_blocks(outputs, [spec.size for spec in call.specs], aligned(out, call.x))
    return call.structure.filled_with(blocks) if out is None else out


def sparse_hessian(call: Call, outputs: Sequence[Value], out: Any) -> Any:
    widths = [spec.size for spec in call.specs] * call.count
    blocks = sparse_blocks(outputs, widths, aligned(out, call.x))
    return as_blocks(call, blocks) if out is None else out


def gradient(f: Function, x: Any, args: Any = (), *, out: Any = None) -> Any:
    """The gradient of the scalar `f(x, *args)`, in the form of `x`.

    Args:
        f: A function written in NumPy.
        x: A number, an array or a nest of them. A plain tuple is several positional inputs.
        args: Further arguments, which are not differentiated.
        out: Arrays in the form of `x` to fill and return.
    """
    call = Call(x, args)
    recording = call.record(f, scalar_result, keeps_values=True)
    return delivered(call, results_and_gradients(recording)[1:], out)


def jacobian(f: Function, x: Any, args: Any = (), *, out: Any = None, sparse: bool = False) -> Any:
    """The Jacobian of `f(x, *args)`, of shape `f(x).shape + x.shape` for each array in `x`.

    It takes the arguments of `gradient`, and:

    Args:
        sparse: Give a `scipy.sparse.csr_array` of shape `(f(x).size, x.size)` instead.
    """
    call = Call(x, args)
    blocks = _evaluate_once(call, f, array_result, partial(matrices.jacobian, sparse=sparse))[1:]
    if sparse:
        return sparse_jacobian(call, blocks, out)
    return delivered(call, blocks, out)


def hessian(f: Function, x: Any, args: Any = (), *, out: Any = None, sparse: bool = False) -> Any:
    """The Hessian of the scalar `f(x, *args)`, exactly symmetric, in blocks for several inputs.

    It takes the arguments of `gradient`, and:

    Args:
        sparse: Give a `scipy.sparse.csr_array` of shape `(x.size, x.size)` instead.
    """
    call, product = Call(x, args), partial(matrices.hessian, sparse=sparse)
    blocks = _evaluate_once(call, f, scalar_result, product)[1 + call.count :]
    if sparse:
        return sparse_hessian(call, blocks, out)
    return as_blocks(call, unboxed(blocks)) if out is None else delivered(call, blocks, out)


def hvp(f: Function, x: Any, v: Any, args: Any = ()) -> Any:
    """The Hessian of the scalar `f(x, *args)` times `v`, with no matrix formed."""
    call = Call(x, args)
    found = _evaluate_once(call, f, scalar_result, products.hvp, lambda _: direction(call, v))
    return delivered(call, found[1 + call.count :])


def jvp(f: Function, x: Any, v: Any, args: Any = ()) -> tuple[Any, Any]:
    """The value of `f(x, *args)`, and its derivative in the direction `v`."""
    call = Call(x, args)
    found = _evaluate_once(call, f, array_result, products.jvp, lambda _: direction(call, v))
    value, tangent = unboxed(found)
    return value, tangent


def vjp(f: Function, x: Any, args: Any = ()) -> tuple[Any, Callable[[Any], Any]]:
    """The value of `f(x, *args)`, and a function that multiplies a seed by its Jacobian."""
    call = Call(x, args)
    recording = call.record(f, array_result, keeps_values=True)
    (value,) = recording.results

    def pullback(seed: Any) -> Any:
        adjoints = _swept(recording, fitted(seed, spec_of(value), "the seed"), consume=False)
        return delivered(call, adjoints)

    return value.copy(), pullback
