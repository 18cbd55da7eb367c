"""Calling NumPy's inner loops, for the values that must have the bits that NumPy gives them."""

import ctypes
from collections.abc import Sequence

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import broadcast_position
from reversediff.native.ir.expressions import Buffer
from reversediff.native.ir.indices import Index, flatten
from reversediff.native.ir.statements import Address, LibraryCall, Store
from reversediff.native.lower.arrays import Arrays
from reversediff.primitives.numpy_loops import inner_loop


def call_loop(
    arrays: Arrays, ufunc: np.ufunc, places: Sequence[Address], steps: Sequence[int], length: int
) -> None:
    """Apply a ufunc `length` times. The last place is the result's, and `steps` count elements."""
    out = places[-1].buffer
    loop = inner_loop(ufunc, out.dtype)
    assert loop is not None, "only a ufunc with such a loop is left to NumPy"
    strides = [step * out.dtype.itemsize for step in steps]
    numbers = arrays.pool.constant_buffer(np.array([length, *strides], np.intp))
    arguments = [list(places), Address(numbers), Address(numbers, Index(1))]
    arrays.block.append(LibraryCall(loop.function, [*arguments, ctypes.c_void_p(loop.data)], [out]))


def lower_by_numpy(arrays: Arrays, node: Node, ufunc: np.ufunc) -> None:
    def spread(x: Node) -> Buffer:
        if x.size in (1, node.size):
            return arrays.buffer_of(x)
        buffer = Buffer(node.size, x.dtype)

        def stores(at: list[Index]) -> list[Store]:
            value = arrays.element(x, broadcast_position(at, x.shape))
            return [Store(buffer, flatten(at, node.shape), value)]

        arrays.sweep(node.shape, stores)
        return buffer

    buffers = [*map(spread, node.operands), arrays.new_buffer(node)]
    steps = [int(buffer.size == node.size) for buffer in buffers]
    call_loop(arrays, ufunc, list(map(Address, buffers)), steps, node.size)
