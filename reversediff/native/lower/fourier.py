"""Fourier transforms, by the loops behind `numpy.fft`."""

import ctypes
import math
from collections.abc import Callable

import numpy as np
from numpy.fft import _pocketfft_umath as ufuncs  # type: ignore[attr-defined]

from reversediff.graph.nodes import Node
from reversediff.native.ir.indices import Axis, Index, dot
from reversediff.native.ir.statements import Address, LibraryCall, Repeat
from reversediff.native.lower.arrays import Arrays
from reversediff.primitives.complex.fourier import Transform, fft, ifft, irfft, rfft
from reversediff.primitives.core import Primitive
from reversediff.primitives.numpy_loops import loop_for


def lower_transform(arrays: Arrays, node: Node) -> None:
    """Seen as (slabs, points, lines), each call of the loop does all the lines of one slab."""
    transform, (x,), axis = node.primitive, node.operands, node.params["axis"]
    assert isinstance(transform, Transform)
    widths = [1 + transform.takes_complex, 1 + transform.gives_complex]
    shapes = [y.shape[: y.ndim + 1 - width] for y, width in zip((x, node), widths, strict=True)]
    points = [shape[axis] for shape in shapes]
    slabs, lines = math.prod(shapes[0][:axis]), math.prod(shapes[0][axis:][1:])
    slab_sizes = [n * lines * width for n, width in zip(points, widths, strict=True)]
    between_points = [lines * width for width in widths]
    if lines == 1:
        slabs, lines, widths = 1, slabs, slab_sizes
    strides = np.array([widths[0], 0, widths[1], *between_points]) * x.dtype.itemsize
    numbers = arrays.pool.constant_buffer(np.array([lines, *points, *strides], np.intp))

    parity = ("_n_even", "_n_odd")[node.params["length"] % 2] if transform is rfft else ""
    real, whole = x.dtype.char, x.dtype.char.upper()
    takes, gives = (
        whole if x else real for x in (transform.takes_complex, transform.gives_complex)
    )
    loop = loop_for(getattr(ufuncs, transform.name + parity), f"{takes}{real}->{gives}")
    assert loop is not None

    slab, buffers = Axis(slabs), (arrays.buffer_of(x), arrays.new_buffer(node))
    starts = [dot([slab.index], [size]) if slabs > 1 else Index() for size in slab_sizes]
    source, target = map(Address, buffers, starts)
    factor = Address(arrays.pool.constant_buffer(np.ones(1, x.dtype)))
    arguments = [source, factor, target], Address(numbers), Address(numbers, Index(3))
    call = LibraryCall(loop.function, [*arguments, ctypes.c_void_p(loop.data)], [target.buffer])
    arrays.block.append(Repeat(slab, [call]) if slabs > 1 else call)


LOWERINGS: dict[Primitive, Callable[[Arrays, Node], None]] = dict.fromkeys(
    (fft, ifft, rfft, irfft), lower_transform
)
