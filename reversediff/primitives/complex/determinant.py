"""The determinant of a complex matrix, differentiable at singular ones too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.primitives.complex.pairs import Pair, assembled, or_zeros
from reversediff.primitives.core import Primitive, Spec, Value
from reversediff.primitives.elementwise import scale
from reversediff.primitives.linalg import matrix_functions as real
from reversediff.primitives.linalg.basic import stacked
from reversediff.primitives.reductions import sum_to


def _on_pairs(name: str, primitive: Primitive) -> Primitive:
    """A real primitive that NumPy evaluates for complex operands too. Each is now two."""

    def evaluate(*parts: Value) -> tuple[Value, Value]:
        result = primitive.evaluate(*map(assembled, parts[::2], parts[1::2]))
        return result.real.copy(), result.imag.copy()

    def infer(*specs: Spec) -> list[Spec]:
        return [primitive.infer(*specs[::2])] * 2

    return stacked(Primitive(name, evaluate, infer))


det = _on_pairs("complex_det", real.det)
cofactors = _on_pairs("complex_cofactors", real.cofactors)


@det.define_vjp
def _det_vjp(adjoints: Sequence[Value], out: Value, operands: Sequence[Value], *_: Any) -> Any:
    (a, b), (c, d) = or_zeros(adjoints, out).map(np.expand_dims, (-2, -1)), cofactors(*operands)
    return scale(a, c) + scale(b, d), scale(b, c) - scale(a, d)


@cofactors.define_vjp
def _cofactors_vjp(adjoints: Sequence[Value], out: Value, parts: Sequence[Value], *_: Any) -> Any:
    """As for a real matrix, between two conjugations."""
    direction, pulled = or_zeros(adjoints, out).conj(), []
    for k in range(0, len(parts), 2):
        kept = [*parts[:k], *parts[k + 2 :]] if k else parts
        pulled += [*Pair(*cofactors(*kept, *direction)).conj().map(sum_to, parts[k].shape)]
    return pulled
