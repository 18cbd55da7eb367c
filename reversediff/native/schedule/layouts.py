"""Storing tall scratch arrays by columns, where their kernels are then cheaper.

Rows of 25 numbers fill their vectors badly, and each sum along one must add up the lanes. Stored by
columns, a thousand such rows go in whole vectors. Arrays of one shape are all turned or none is,
since a kernel that mixed the two layouts would go lane by lane.

Without this, the benchmark `mixture` takes 1.3 times as long.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from reversediff.native.ir.expressions import Buffer, Expr, Load, Pool, Substitution
from reversediff.native.ir.indices import Index, flatten, iterations, unflatten
from reversediff.native.ir.statements import Kernel, Statement, Store, accesses
from reversediff.native.schedule.nests import Nest
from reversediff.native.schedule.staging import ConstantCopies
from reversediff.primitives.core import Shape

_FEWEST_ROWS, _LONGEST_ROW = 128, 64
_MOST_TIME = 0.97


def with_layouts_chosen(statements: list[Statement], pool: Pool, lanes: int) -> list[Statement]:
    def cost(kernels: Sequence[Kernel]) -> float:
        copies = ConstantCopies(pool)
        return sum(Nest(kernel, lanes, copies, is_short=False).best()[1] for kernel in kernels)

    for shape, buffers in _tall_buffers(statements).items():
        users = [x for x in statements if not buffers.isdisjoint(a.buffer for a in accesses(x))]
        kernels = [x for x in users if isinstance(x, Kernel)]
        turned = {kernel: _turned(kernel, buffers, shape, pool) for kernel in kernels}
        if cost(list(turned.values())) < _MOST_TIME * cost(kernels):
            statements = [turned.get(x, x) if isinstance(x, Kernel) else x for x in statements]
    return statements


def _tall_buffers(statements: Sequence[Statement]) -> dict[Shape, set[Buffer]]:
    """By shape, the scratch buffers of which each access has a row and a column."""
    positions: dict[Buffer, set[Index]] = defaultdict(set)
    known: set[Expr] = set()
    fixed: set[Buffer] = set()
    for statement in statements:
        if not isinstance(statement, Kernel) or not statement.axes:
            fixed.update(access.buffer for access in accesses(statement, known))
            continue
        fills = {store[:2] for store in statement.stores if _is_fill(store)}
        for buffer, mode, position in accesses(statement):
            if position and (mode == "read" or (buffer, position) not in fills):
                positions[buffer].add(position)
    found: dict[Shape, set[Buffer]] = defaultdict(set)
    for buffer, own in positions.items():
        if buffer in fixed or not buffer.is_scratch:
            continue
        terms = (term for position in own for term in position.terms if position.is_static)
        width = abs(max(terms, key=lambda term: term[0].extent, default=(None, 1))[1])
        shape = buffer.size // width, width
        is_tall = 1 < width <= _LONGEST_ROW and shape[0] >= _FEWEST_ROWS and not buffer.size % width
        if is_tall and all(unflatten(position, shape) for position in own):
            found[shape].add(buffer)
    return found


def _is_fill(store: Store) -> bool:
    """Whether it gives every element the same value, and so suits any layout."""
    position = store.position
    is_whole = position.is_static and iterations(position.axes) == store.buffer.size
    return is_whole and position.visits_each_once(position.axes) and store.value.op == "constant"


def _turned(kernel: Kernel, buffers: set[Buffer], shape: Shape, pool: Pool) -> Kernel:
    def moved(position: Index) -> Index:
        at = unflatten(position, shape)
        assert at is not None
        return flatten(at[::-1], shape[::-1])

    def reroute(load: Load) -> Expr | None:
        buffer, position, version = load
        return pool.load(buffer, moved(position), version) if buffer in buffers else None

    substitution = Substitution(reroute=reroute)
    stores = (store.substituted(substitution) for store in kernel.stores)
    return replace(
        kernel,
        stores=[
            s._replace(position=moved(s.position)) if s.buffer in buffers and not _is_fill(s) else s
            for s in stores
        ],
    )
