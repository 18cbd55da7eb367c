"""Putting a substitute in the place of each primitive that would need a library."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.errors import ReverseDiffError
from reversediff.graph.nodes import Graph, Node, reapply, throughout
from reversediff.native.lower.factorisations import LARGEST_INLINE_FACTORS
from reversediff.passes.rounding import Flow, with_rounding_chosen
from reversediff.portable.substitutes import elimination, integers, orthogonal, special
from reversediff.portable.substitutes.edges import with_edges_guarded
from reversediff.portable.substitutes.elimination import Factors
from reversediff.portable.substitutes.exponential import expm
from reversediff.portable.substitutes.sorting import argsort
from reversediff.portable.substitutes.sums import sum_as_numpy
from reversediff.primitives.core import (
    FLOAT,
    INDEX,
    PRIMITIVES,
    DType,
    Primitive,
    Rule,
    Update,
    Value,
    pick,
)
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.guards import GuardFailed, guard
from reversediff.primitives.linalg.gaps import SPECTRA
from reversediff.primitives.linalg.matrix_functions import cofactors
from reversediff.primitives.numpy_loops import NumPyLoop, require_regular, sum_by_numpy


def _refuse_nonzero(adjoint: Value, *, message: str) -> Value:
    guard(abs(adjoint) > 0, expected=False)
    return adjoint


def _named(module: object, names: str) -> dict[str, Rule]:
    return {name: getattr(module, name) for name in names.split()}


# By name, since some of these primitives exist only once SciPy is loaded.
_AS_GIVEN: dict[str, Rule] = {
    "argsort": argsort,
    "refuse_nonzero": _refuse_nonzero,
    "solve_banded": elimination.solve_banded,
    "without_rule": lambda value, source, *, message: value,
}
_IN_DOUBLE: dict[str, Rule] = {
    "expm": expm,
    **_named(orthogonal, "eigh pinv qr svd"),
    **_named(special, "logit logaddexp2 entr rel_entr kl_div erfinv erfcinv ndtri"),
    **_named(special, "gammasgn loggamma beta betaln poch hurwitz_zeta"),
    **{
        f"i{k}{e}": partial(special.bessel, k, is_scaled=bool(e)) for k in (0, 1) for e in ("", "e")
    },
}

# For operands that are all integers or booleans, which these take in 64 bits.
_OF_INTEGERS: dict[str, Rule] = {
    **_named(integers, "power left_shift right_shift"),
    "isinf": lambda x: x != x,
    "isfinite": lambda x: x == x,
}
# The lowering has these for signed integers alone.
_OF_UNSIGNED = _named(np, "subtract negative square absolute sign floor_divide remainder")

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
        primitive = node.primitive
        if not (node.has_several_results or node.size or primitive.raises):
            return np.zeros(*node.spec)
        operands = [x if x.size else np.zeros(x.shape, x.dtype) for x in operands]
        a, *others = operands
        if isinstance(primitive, Update) and not others[-1].size:
            return a
        if not a.size or all(type(x) is not Node for x in operands):
            return reapply(node, operands)
        if primitive is sum_by_numpy:
            return sum_as_numpy(a, **node.params)
        if primitive is cofactors and len(others) < 2:
            return factors(a).cofactors(*others)
        if _is_large(a) and primitive in _FROM_FACTORS:
            return _FROM_FACTORS[primitive](factors(a), *others)
        if isinstance(primitive, NumPyLoop):
            primitive = PRIMITIVES[primitive.ufunc.__name__]
        return _substitute(primitive, node, operands)(*operands, **node.params)

    rounded = with_rounding_chosen(graph, primal_outputs, is_native=True)
    return with_edges_guarded(rounded).rebuilt(throughout(visit))


def _is_large(a: Value) -> bool:
    return bool(a.ndim > 1 and a.shape[-1] > LARGEST_INLINE_FACTORS)


def _substitute(primitive: Primitive, node: Node, operands: Sequence[Value]) -> Rule:
    """What gives the node's result from these operands. That may be the primitive itself."""
    name = primitive.name if PRIMITIVES.get(primitive.name) is primitive else ""
    if name in _IN_DOUBLE and not _is_trigamma(name, operands[0]):
        return _widened(_IN_DOUBLE[name], FLOAT, node)
    if all(np.can_cast(x.dtype, INDEX) for x in operands):
        if name in _OF_INTEGERS:
            return _widened(_OF_INTEGERS[name], INDEX, node)
        if name in _OF_UNSIGNED and node.dtype.kind == "u":
            return _widened(_OF_UNSIGNED[name], INDEX, node)
    return _AS_GIVEN.get(name) or (_is_large(operands[0]) and _LARGE.get(name)) or primitive


def _is_trigamma(name: str, order: Value) -> bool:
    """The printer has that one, and for negative arguments too."""
    return name == "hurwitz_zeta" and type(order) is not Node and bool(np.all(order == 2))


def _widened(rule: Rule, dtype: DType, node: Node) -> Rule:
    """It works in one dtype, whatever those of the operands and of the node's results."""

    def apply(*operands: Value, **params: Any) -> Value:
        with np.errstate(all="ignore"):
            found = rule(*(as_dtype(x, dtype) for x in operands), **params)
        if node.has_several_results:
            return tuple(map(as_dtype, found, (spec.dtype for spec in node.spec)))
        return as_dtype(found, node.dtype)

    return apply


def _refuse_signed_vectors(graph: Graph, primal_outputs: int) -> None:
    """A derivative of the values alone is the same whichever signs the vectors have."""
    flow = Flow(graph)
    guards = (node for node in flow.nodes if GuardFailed in node.primitive.raises)
    for node in flow.upstream([*graph.outputs[:primal_outputs], *guards]):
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
