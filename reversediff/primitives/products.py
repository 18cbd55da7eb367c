"""Products along an axis.

Factors are multiplied in order, as NumPy does it, since another order can overflow on the way.
No rule divides, so a zero is differentiated like any other factor.
"""

from collections.abc import Sequence

import numpy as np

from reversediff.primitives.core import Shape, Value, filled
from reversediff.primitives.elementwise import scale
from reversediff.primitives.reductions import Accumulation, Reduction

# Both go along one axis, which is not empty.
product = Reduction("prod", np.multiply, may_regroup=False)
cumprod = Accumulation("cumprod", np.multiply)


def _shifted(totals: Value) -> Value:
    """From running products down the rows, the product of the rows before each."""
    return np.concatenate([filled((1, *totals.shape[1:]), 1, totals.dtype), totals[:-1]])


@product.define_vjp
def _product_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, axes: Shape
) -> tuple[Value]:
    rows = np.moveaxis(operands[0], axes[0], 0)
    before, after = (_shifted(cumprod(x, axis=0)) for x in (rows, rows[::-1]))
    return (np.moveaxis(scale(adjoint, scale(before, after[::-1])), 0, axes[0]),)


@cumprod.define_vjp
def _cumprod_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, axis: int
) -> tuple[Value]:
    """Solves `s[i] = adjoint[i] + x[i + 1] * s[i + 1]`, each pass doubling how far it reaches.

    With adjoints p, q, r of the running products of a, b, c:

        reach    s                              links
        1        p            q        r        b  c
        2        p + bq       q + cr   r        bc
        4        p + bq + bcr q + cr   r
    """
    sums, rows, totals = (np.moveaxis(x, axis, 0) for x in (adjoint, operands[0], out))
    links, reach = rows[1:], 1
    while reach < rows.shape[0]:
        sums = np.concatenate([sums[:-reach] + scale(sums[reach:], links), sums[-reach:]])
        links, reach = scale(links[:-reach], links[reach:]), 2 * reach
    return (np.moveaxis(scale(sums, _shifted(totals)), 0, axis),)
