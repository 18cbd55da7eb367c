"""Derivatives at one point, with no tape kept. They nest, to any depth."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from reversediff.derivatives import products
from reversediff.derivatives.matrices import assembly
from reversediff.engine.alignment import aligned
from reversediff.engine.calls import (
    Call,
    Function,
    array_result,
    fitted,
    scalar_result,
)
from reversediff.engine.destinations import destinations, fill, unboxed
from reversediff.engine.eager import one_product, swept
from reversediff.engine.hessian_blocks import dense_hessian_blocks, sparse_hessian_blocks
from reversediff.engine.sparse_blocks import sparse_blocks
from reversediff.engine.ties.function import Subject
from reversediff.engine.ties.resolution import record_smoothly
from reversediff.primitives.core import Value, spec_of
from reversediff.recording.regions.derivatives import vetted
from reversediff.recording.regions.purity import differentiating


def delivered(call: Call, results: Sequence[Value], out: Any = None) -> Any:
    """The results in the form of `x`, or else `out`, filled with them."""
    if out is None:
        return call.structure.filled_with_derivatives(unboxed(results))
    fill(destinations(aligned(out, call.x), [result.shape for result in results]), results)
    return out


def direction(call: Call, v: Any) -> list[Value]:
    """The leaves of a product's vector, in the order of those of `x`."""
    return call.like_x(aligned(vetted(v), call.x), "v")


def _as_blocks(call: Call, blocks: Sequence[Value]) -> Any:
    """A Hessian's blocks, nested as `x` is within `x`."""
    call.require_real("A Hessian")
    build, count = call.structure.filled_with_derivatives, call.count
    return build([build(blocks[row * count : (row + 1) * count]) for row in range(count)])


def sparse_jacobian(call: Call, outputs: Sequence[Value], out: Any) -> Any:
    call.require_real("A sparse Jacobian")
    blocks = sparse_blocks(outputs, [spec.size for spec in call.specs], aligned(out, call.x))
    return call.structure.filled_with_derivatives(blocks) if out is None else out


def sparse_hessian(call: Call, outputs: Sequence[Value], out: Any) -> Any:
    widths = [spec.size for spec in call.specs]
    if call.count != 1:
        outputs = sparse_hessian_blocks(sparse_blocks(outputs, [sum(widths)])[0], call.specs)
    blocks = sparse_blocks(outputs, widths * call.count, aligned(out, call.x))
    return _as_blocks(call, blocks) if out is None else out


def dense_hessian(call: Call, outputs: Sequence[Value], out: Any) -> Any:
    blocks = dense_hessian_blocks(outputs[0], call.specs)
    return _as_blocks(call, unboxed(blocks)) if out is None else delivered(call, blocks, out)


@differentiating
def gradient(f: Function, x: Any, args: Any = (), *, out: Any = None) -> Any:
    """The gradient of the scalar `f(x, *args)`, in the form of `x`.

    Args:
        f: A function written in NumPy.
        x: A number, an array or a nest of them. A plain tuple is several positional inputs.
        args: Further arguments, which are not differentiated.
        out: Arrays in the form of `x` to fill and return.
    """
    call = Call(vetted(x), args)
    return delivered(call, one_product(call, f, scalar_result, products.gradient)[0][1:], out)


@differentiating
def jacobian(f: Function, x: Any, args: Any = (), *, out: Any = None, sparse: bool = False) -> Any:
    """The Jacobian of `f(x, *args)`, of shape `f(x).shape + x.shape` for each array in `x`.

    It takes the arguments of `gradient`, and:

    Args:
        sparse: Give a `scipy.sparse.csr_array` of shape `(f(x).size, x.size)` instead.
    """
    call = Call(vetted(x), args)
    blocks = one_product(call, f, array_result, partial(assembly.jacobian, sparse=sparse))[0][1:]
    if sparse:
        return sparse_jacobian(call, blocks, out)
    return delivered(call, blocks, out)


@differentiating
def hessian(f: Function, x: Any, args: Any = (), *, out: Any = None, sparse: bool = False) -> Any:
    """The Hessian of the scalar `f(x, *args)`, exactly symmetric, in blocks for several inputs.

    It takes the arguments of `gradient`, and:

    Args:
        sparse: Give a `scipy.sparse.csr_array` of shape `(x.size, x.size)` instead.
    """
    call, product = Call(vetted(x), args), partial(assembly.hessian, sparse=sparse)
    outputs = one_product(call, f, scalar_result, product)[0][1 + call.count :]
    return (sparse_hessian if sparse else dense_hessian)(call, outputs, out)


@differentiating
def hvp(f: Function, x: Any, v: Any, args: Any = ()) -> Any:
    """The Hessian of the scalar `f(x, *args)` times `v`, with no matrix formed."""
    call = Call(vetted(x), args)
    found = one_product(call, f, scalar_result, products.hvp, lambda _: direction(call, v))[0]
    return delivered(call, found[1 + call.count :])


@differentiating
def jvp(f: Function, x: Any, v: Any, args: Any = ()) -> tuple[Any, Any]:
    """The value of `f(x, *args)`, and its derivative in the direction `v`."""
    call = Call(vetted(x), args)
    found = one_product(call, f, array_result, products.jvp, lambda _: direction(call, v))[0]
    value, tangent = unboxed(found)
    return value, tangent


def vjp(f: Function, x: Any, args: Any = ()) -> tuple[Any, Callable[[Any], Any]]:
    """The value of `f(x, *args)`, and a function that multiplies a seed by its Jacobian."""
    call = Call(x, args)
    recording = record_smoothly(Subject.of(call, f, array_result), 1, keeps_values=True)
    (value,) = recording.results

    def pullback(seed: Any) -> Any:
        adjoints = swept(recording, fitted(seed, spec_of(value), "the seed"), consume=False)
        return delivered(call, adjoints)

    return value.copy(), pullback
