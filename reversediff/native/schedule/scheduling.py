"""Arranging every kernel of a program."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reversediff.native.ir.expressions import Pool, Substitution
from reversediff.native.ir.indices import Index, iterations
from reversediff.native.ir.statements import Delivery, Kernel, Repeat, Statement
from reversediff.native.maths import expanded
from reversediff.native.schedule.cases import with_cases
from reversediff.native.schedule.clearing import without_needless_clearing
from reversediff.native.schedule.groups import in_groups
from reversediff.native.schedule.layouts import with_layouts_chosen
from reversediff.native.schedule.nests import Nest
from reversediff.native.schedule.peeling import with_ends_peeled
from reversediff.native.schedule.staging import ConstantCopies
from reversediff.native.schedule.strips import in_strips

# A kernel is short if its iterations are under the first figure, and under the second over all
# its repeats. Its compile time then matters more than its speed.
_SHORT_KERNEL, _SHORT_IN_ALL = 100, 5000

_STEP_COST, _CALL_COST = 8, 1e5


def schedule(
    statements: Sequence[Statement], pool: Pool, lanes: int
) -> tuple[list[Statement], float]:
    """The statements ready to be written out, and their cost in simple vector operations."""
    statements = list(in_groups(with_ends_peeled(statements), pool))
    statements = with_layouts_chosen(statements, pool, lanes)
    arranged = _arranged(statements, ConstantCopies(pool), lanes, 1)
    tiled = list(_tiled(in_strips(arranged, pool)))
    return list(with_cases(tiled)), _cost(arranged)


def _arranged(
    statements: Sequence[Statement], constants: ConstantCopies, lanes: int, repeats: int
) -> list[Statement]:
    found: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Repeat):
            body = _arranged(statement.body, constants, lanes, repeats * statement.counter.extent)
            found.append(replace(statement, body=body))
        elif not isinstance(statement, Kernel) or (statement.stores and not statement.axes):
            found.append(statement)
        elif statement.stores:
            size = iterations(statement.axes)
            is_short = size < _SHORT_KERNEL and size * repeats < _SHORT_IN_ALL
            found += _arranged_kernel(statement, constants, lanes, is_short=is_short)
    return without_needless_clearing(found)


def _arranged_kernel(
    kernel: Kernel, constants: ConstantCopies, lanes: int, *, is_short: bool
) -> list[Kernel]:
    if not is_short:
        inline = Substitution(rewrite=expanded)
        kernel = Kernel(kernel.axes, [store.substituted(inline) for store in kernel.stores])
    nest = Nest(kernel, lanes, constants, is_short=is_short)
    (order, vector, vectors, tiled, copies), cost = nest.best()
    width = lanes * vectors if vector else 1
    kernel = Kernel(order, kernel.stores, vector, width, tiled, copies, cost)
    before, kernel, after = nest.staging.apply(kernel, lanes)
    return [*before, kernel, *after]


def _tiled(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        if isinstance(statement, Repeat):
            yield replace(statement, body=list(_tiled(statement.body)))
        elif isinstance(statement, Kernel) and (axis := statement.tiled_axis):
            tiles, rest = divmod(axis.extent, statement.copies)
            if tiles:
                yield statement.part(axis, Index(), tiles, statement.copies)
            if rest:
                yield statement.part(axis, Index(axis.extent - rest), 1, rest)
        else:
            yield statement


def _cost(statements: Sequence[Statement]) -> float:
    total = 0.0
    for statement in statements:
        if isinstance(statement, Repeat):
            total += (_cost(statement.body) + _STEP_COST) * statement.counter.extent
        elif isinstance(statement, Kernel):
            total += statement.cost or _STEP_COST * len(statement.stores)
        elif not isinstance(statement, Delivery):
            total += _CALL_COST
    return total
