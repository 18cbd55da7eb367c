"""Sharing the work of a power with its derivatives.

`x ** (y - 1)` is `x ** y / x` wherever `x ** y` is an ordinary number, and `log(x)` is the first
step of a power of an array.
"""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, reapply, throughout, unwrapped
from reversediff.native.ir.block import TINY
from reversediff.native.ir.expressions import Expr
from reversediff.native.maths import elementary
from reversediff.native.maths.arithmetic import rescued
from reversediff.native.maths.exponentials import is_positive_normal
from reversediff.passes.rewrites.core import is_scalar
from reversediff.primitives.core import FLOAT, PRIMITIVES, Primitive, Value
from reversediff.primitives.elementwise import Elementwise


def _power_below(x: Value, exponent: Value, above: Value) -> Value:
    return np.power(x, exponent)


def _log_of_base(x: Value) -> Value:
    return np.log(x)


def _quotient(x: Expr, exponent: Expr, above: Expr) -> Expr:
    return rescued(above / x, ~(is_positive_normal(above) & (x > 0)), "pow", x, exponent)


_POWER_BELOW = Elementwise(_power_below, resolve=lambda *dtypes: (FLOAT,) * 4, builtin=False)
_LOG_OF_BASE = Elementwise(_log_of_base, resolve=lambda x: (FLOAT, FLOAT), builtin=False)

FORMULAS: dict[Primitive, Callable[..., Expr]] = {
    _POWER_BELOW: _quotient,
    _LOG_OF_BASE: partial(elementary, "log_of_base"),
}


def with_powers_shared(graph: Graph) -> Graph:
    power, log = PRIMITIVES["power"], PRIMITIVES["log"]
    if not any(node.primitive is power for node, _ in all_nodes(graph)):
        return graph
    # For each base, its powers so far, under the key of the exponent that is one lower.
    powers: dict[int, dict[Hashable, Value]] = {}

    def visit(node: Node, operands: list[Value]) -> Value:
        x, y = operands[0], operands[-1]
        if (
            node.primitive not in (power, log)
            or type(x) is not Node
            or not x.dtype == y.dtype == FLOAT
        ):
            return reapply(node, operands)
        if node.primitive is log:
            return _LOG_OF_BASE(x) if id(x) in powers and x.size > TINY else log(x)
        if type(y) is not Node and y.shape:
            return power(x, y)
        own, lower = (_key(y), ("below", id(y))) if type(y) is Node else (y, y - 1)
        above = powers.setdefault(id(x), {}).get(own)
        result = powers[id(x)][lower] = power(x, y) if above is None else _POWER_BELOW(x, y, above)
        return result

    return graph.rebuilt(throughout(visit))


def _key(exponent: Node) -> Hashable:
    is_difference = exponent.primitive is PRIMITIVES["subtract"]
    is_lowered = is_difference and is_scalar(unwrapped(exponent.operands[1]), 1)
    return ("below", id(exponent.operands[0])) if is_lowered else None
