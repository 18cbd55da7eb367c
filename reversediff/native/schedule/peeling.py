"""Joining two kernels of nearly one length, by peeling the odd iterations off the longer.

A sum over neighbours and its gradient do much the same work, but differ at the ends:

    for i in range(n - 1): total += f(x[i], x[i + 1])       total += f(x[0], x[1])
    for i in range(n - 2): g[i + 1] = ...              ->   for i in range(n - 2): both

Without this, the benchmark `rosenbrock_vector` takes 1.3 times as long.
"""

from collections.abc import Sequence
from dataclasses import replace

from reversediff.native.ir.expressions import Expr, Substitution, walk
from reversediff.native.ir.indices import Index
from reversediff.native.ir.statements import Access, Kernel, Repeat, Statement, accesses, is_scalar
from reversediff.native.schedule.fusion import conflict

_FEWEST_ITERATIONS, _MOST_PEELED = 128, 4
_LOOKAHEAD = 24
_MOST_STORES = 8
_MOST_WORK = 0.95


def with_ends_peeled(statements: Sequence[Statement]) -> list[Statement]:
    if not any(isinstance(x, Repeat) or _is_long(x) for x in statements):
        return list(statements)
    known: set[Expr] = set()
    result: list[tuple[Statement, list[Access]]] = []
    for statement in statements:
        if isinstance(statement, Repeat):
            statement = replace(statement, body=with_ends_peeled(statement.body))
        uses = accesses(statement, known if is_scalar(statement) else None)
        result.append((statement, uses))
        if _is_long(statement):
            _join_last(result)
    return [statement for statement, _ in result]


def _is_long(statement: Statement) -> bool:
    if not isinstance(statement, Kernel) or len(statement.axes) != 1:
        return False
    return statement.axes[0].extent >= _FEWEST_ITERATIONS and len(statement.stores) <= _MOST_STORES


def _join_last(done: list[tuple[Statement, list[Access]]]) -> None:
    """Move the last kernel up into an earlier one, if it depends on nothing from there on."""
    kernel, wanted = done[-1]
    for place in range(len(done) - 1)[: -_LOOKAHEAD - 1 : -1]:
        other, uses = done[place]
        if any(a.buffer is b.buffer and conflict(a, b) for a in uses for b in wanted):
            return
        assert isinstance(kernel, Kernel)
        if isinstance(other, Kernel) and _is_long(other) and (parts := _joined(other, kernel)):
            done[place:] = [*((part, accesses(part)) for part in parts), *done[place + 1 : -1]]
            return


def _joined(first: Kernel, second: Kernel) -> list[Kernel]:
    short, long = sorted((first, second), key=lambda kernel: kernel.axes[0].extent)
    (axis,), (own,) = short.axes, long.axes
    extra = own.extent - axis.extent
    if not 0 < extra <= _MOST_PEELED:
        return []

    def shifted(shift: int) -> Kernel:
        move = Substitution({own: axis.index.plus(Index(shift))})
        return Kernel([axis], [*short.stores, *(store.substituted(move) for store in long.stores)])

    shift = min(range(extra + 1), key=lambda shift: _work(shifted(shift)))
    if _work(both := shifted(shift)) > _MOST_WORK * (_work(short) + _work(long)):
        return []
    head = [long.part(own, Index(), shift)] if shift else []
    tail = [long.part(own, Index(shift + axis.extent), extra - shift)] if shift < extra else []
    return [*head, both, *tail]


def _work(kernel: Kernel) -> int:
    return len(kernel.stores) + sum(bool(expr.axes) for expr in walk(kernel.roots))
