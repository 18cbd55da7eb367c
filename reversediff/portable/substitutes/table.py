"""Putting a substitute in the place of each primitive that would need a library."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.errors import ReverseDiffError
from reversediff.graph.nodes import Graph, Node, reapply, throughout
from reversediff.native.lower.factorisations import LARGEST_INLINE_FACTORS
from reversediff.passes.rounding import Flow, with_rounding_chosen
from reversediff.portable.substitutes import elimination, functions, orthogonal
from reversediff.portable.substitutes.elimination import Factors
from reversediff.portable.substitutes.sorting import argsort
from reversediff.portable.substitutes.sums import sum_as_numpy
from reversediff.primitives.core import FLOAT, PRIMITIVES, Primitive, Rule, Value, pick
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.guards import guard
from reversediff.primitives.linalg.gaps import SPECTRA
from reversediff.primitives.linalg.matrix_functions import cofactors
from reversediff.primitives.numpy_loops import NumPyLoop, require_regular, sum_by_numpy


def _in_double(rule: Rule) -> Rule:
    def apply(*operands: Value, **params: Any) -> Value:
        found, dtype = rule(*(as_dtype(x, FLOAT) for x in operands), **params), operands[0].dtype
        if type(found) is tuple:
            return tuple(as_dtype(x, dtype) for x in found)
        return as_dtype(found, dtype)

    return apply


def _refuse_nonzero(adjoint: Value, *, message: str) -> Value:
    guard(abs(adjoint) > 0, expected=False)
    return adjoint


# By name, since some of these primitives exist only once SciPy is loaded.
_ANY_SIZE: dict[str, Rule] = {
    "argsort": argsort,
    "betaln": _in_double(functions.betaln),
    "eigh": _in_double(orthogonal.eigh),
    "expm": _in_double(functions.expm),
    "logit": _in_double(functions.logit),
    "pinv": _in_double(orthogonal.pinv),
    "qr": _in_double(orthogonal.qr),
    "refuse_nonzero": _refuse_nonzero,
    "solve_banded": elimination.solve_banded,
    "svd": _in_double(orthogonal.svd),
    "without_rule": lambda value, source, *, message: value,
}

# The lowering writes these out for tiny matrices.
_LARGE: dict[str, Rule] = {
    "cholesky": elimination.cholesky,
    "solve_triangular": elimination.solve_triangular,
}
_FROM_FACTORS: dict[Primitive, Callable[..., Value]] = {
    PRIMITIVES["det"]: Factors.det,
    PRIMITIVES["det_sign"]: Factors.sign,
    PRIMITIVES["log_abs_det"]: Factors.log_abs_det,
    PRIMITIVES["solve"]: Factors.solve,
    PRIMITIVES["solve_or_nan"]: Factors.solve_or_nan,
    require_regular: Factors.require_regular,
}


def without_libraries(graph: Graph, primal_outputs: int) -> Graph:
    """The graph as it is to run elsewhere. Lowering will refuse what has no substitute."""
    _refuse_signed_vectors(graph, primal_outputs)
    factorised: dict[int, tuple[Value, Factors]] = {}

    def factors(a: Value) -> Factors:
        if id(a) not in factorised:
            factorised[id(a)] = a, Factors.of(a)
        return factorised[id(a)][1]

    def visit(node: Node, operands: list[Value]) -> Value:
        primitive, (a, *others) = node.primitive, operands
        name = primitive.name if PRIMITIVES.get(primitive.name) is primitive else ""
        is_large = a.ndim > 1 and a.shape[-1] > LARGEST_INLINE_FACTORS
        if not a.size or all(type(x) is not Node for x in operands):
            return reapply(node, operands)
        if isinstance(primitive, NumPyLoop):
            return (np.power if primitive.ufunc is np.float_power else primitive.ufunc)(*operands)
        if primitive is sum_by_numpy:
            return sum_as_numpy(a, **node.params)
        if primitive is cofactors and len(others) < 2:
            return factors(a).cofactors(*others)
        if is_large and primitive in _FROM_FACTORS:
            return _FROM_FACTORS[primitive](factors(a), *others)
        rule = _ANY_SIZE.get(name) or (_LARGE.get(name) if is_large else None)
        return rule(*operands, **node.params) if rule else reapply(node, operands)

    return with_rounding_chosen(graph, primal_outputs, is_native=True).rebuilt(throughout(visit))


def _refuse_signed_vectors(graph: Graph, primal_outputs: int) -> None:
    """A derivative of the values alone is the same whichever signs the vectors have."""
    flow = Flow(graph)
    effects = (node for node in flow.nodes if node.primitive.raises)
    for node in flow.upstream([*graph.outputs[:primal_outputs], *effects]):
        source = node.operands[0] if node.primitive is pick else node
        spectrum = SPECTRA.get(source.primitive)
        if source is not node and spectrum and node.params["index"] != spectrum.place:
            raise refusal(source, "The signs of its vectors are LAPACK's own choice")


def refusal(node: Node, reason: str = "It needs Python or one of its libraries") -> Exception:
    place = [] if node.site is None else [repr(node.site)]
    lines = (
        f"This uses {node.primitive}, which cannot be exported to C or run on a device.",
        f"{reason}. Write the step another way, or keep this tape on the CPU.",
    )
    return ReverseDiffError("\n".join([*place, *lines]))
