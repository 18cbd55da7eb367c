"""From a graph to the statements that the printer takes."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reversediff.graph.nodes import Graph
from reversediff.native.ir.expressions import Expr, Substitution
from reversediff.native.ir.indices import Axis
from reversediff.native.ir.statements import Kernel, Repeat, Statement, accesses
from reversediff.native.ir.target import NeedsLibrary, Target
from reversediff.native.lower.lowering import Lowered, lower
from reversediff.native.lower.powers import with_powers_shared
from reversediff.native.schedule.fusion import fuse
from reversediff.portable.substitutes.table import refusal
from reversediff.primitives.core import BOOL, FLOAT
from reversediff.sites import Site

# Beyond this many elements apart, each access has a cache line to itself.
_LONGEST_STRIDE = 8

# Devices may round these loosely in single precision. Rounding twice gives the same bits.
_IN_DOUBLE = {"div", "sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign"}


def statements_of(graph: Graph, statuses: Mapping[Site | None, int] | None = None) -> Lowered:
    """Only kernels and loops. The graph must be `without_libraries`. A failure's status is 1."""
    target = Target(has_libraries=False, statuses=defaultdict(lambda: 1, statuses or {}))
    try:
        statements, failed, pool = lower(with_powers_shared(graph), target)
    except NeedsLibrary as error:
        assert error.node is not None
        raise refusal(error.node) from None
    return Lowered(_arranged(fuse(statements, failed), Substitution(rewrite=_plain)), failed, pool)


def _arranged(block: Sequence[Statement], plain: Substitution) -> list[Statement]:
    found: list[Statement] = []
    for statement in block:
        if isinstance(statement, Repeat):
            found.append(replace(statement, body=_arranged(statement.body, plain)))
        elif isinstance(statement, Kernel) and statement.stores:
            stores = [store.substituted(plain) for store in statement.stores]
            found.append(Kernel(_outermost_first(statement), stores))
    return found


def _outermost_first(kernel: Kernel) -> list[Axis]:
    """The innermost loop is the one that moves least through memory. The rest is the compiler's."""
    uses = accesses(kernel) if len(kernel.axes) > 1 else []

    def reach(axis: Axis) -> int:
        strides = ((use.position.stride(axis), use.mode) for use in uses if use.position)
        return sum(
            (_LONGEST_STRIDE if stride is None else min(abs(stride), _LONGEST_STRIDE))
            * (1 if mode == "read" else 2)
            for stride, mode in strides
        )

    return sorted(kernel.axes, key=reach, reverse=True)


def _plain(expr: Expr) -> Expr:
    """Without what only ordered the statements, and what a compiler would warn is constant."""
    op, args = expr.op, expr.args
    if op == "after":
        return args[0]
    if op in _IN_DOUBLE and expr.dtype.kind == "f" and expr.dtype != FLOAT:
        first, *others = (arg.cast(FLOAT) for arg in args)
        return first.apply(op, *others).cast(expr.dtype)
    if op == "select":
        return args[0].select(*args[1:])
    if op == "cast":
        return args[0].cast(expr.dtype) if args[0].dtype.kind != "f" else expr
    is_known = all(arg.op == "constant" for arg in args)
    if op == "compare" and (is_known or (args[0] is args[1] and args[0].dtype.kind != "f")):
        sides = [arg.detail if is_known else 0 for arg in args]
        return expr.pool.constant(getattr(operator, expr.detail)(*sides), BOOL)
    if op == "compare" and args[0].dtype == BOOL and expr.detail in ("eq", "ne"):
        return args[0] ^ args[1] if expr.detail == "ne" else ~(args[0] ^ args[1])
    return _bitwise(expr) if op in ("and", "or", "xor") else expr


def _bitwise(expr: Expr) -> Expr:
    first, second = sorted(expr.args, key=lambda arg: arg.op != "constant")
    if first.op == second.op == "constant":
        return expr.like(getattr(operator, f"__{expr.op}__")(first.detail, second.detail))
    if first.op == "constant" and not first.detail:
        return first if expr.op == "and" else second
    if first.op == "constant" and not ~first.detail and expr.op != "xor":
        return second if expr.op == "and" else first
    return expr
