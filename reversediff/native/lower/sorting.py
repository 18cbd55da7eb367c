"""Sorting, by way of integers that are in the same order as the values."""

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.indices import Index, dot
from reversediff.native.ir.statements import Address, LibraryCall, Store
from reversediff.native.llvm.sorting import argsort_address, work_size
from reversediff.native.lower.arrays import Arrays
from reversediff.native.maths.arithmetic import bits_of
from reversediff.primitives.core import FLOAT, INDEX
from reversediff.primitives.layout import c_strides


def lower_argsort(arrays: Arrays, node: Node) -> None:
    (x,), axis = node.operands, node.params["axis"]
    length = node.shape[axis]
    # The sorted axis is laid out last.
    *others, _ = c_strides((*node.shape[:axis], *node.shape[axis + 1 :], length))
    strides = (*others[:axis], 1, *others[axis:])
    rows, work = Buffer(node.size, INDEX), Buffer(work_size(length), INDEX)
    arrays.sweep(node.shape, lambda at: [Store(rows, dot(at, strides), _key(arrays.at(x, at)))])
    arguments = [Address(rows), np.int64(node.size // length), np.int64(length), Address(work)]
    arrays.block.append(LibraryCall(argsort_address(), arguments, [rows, work]))
    arrays.borrow(node, rows, Index(), strides)


def _key(x: Expr) -> Expr:
    """As in NumPy, the two zeros tie, and every NaN comes last."""
    limits = np.iinfo(INDEX)
    if x.dtype.kind != "f":
        return x.cast(INDEX) ^ limits.min if x.dtype.kind == "u" else x.cast(INDEX)
    size = bits_of(abs(x.cast(FLOAT)))
    return x.ne(x).select(limits.max, (x < 0).select(-size, size))
