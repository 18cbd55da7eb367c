"""Not filling a buffer that later kernels overwrite before anything reads it.

This comes before fusion, where a large fill would keep the kernels on either side of it apart.
Without it, the benchmark `ba_small` takes nearly twice as long.
"""

from collections.abc import Sequence

from reversediff.native.ir.expressions import Buffer, Expr
from reversediff.native.ir.statements import Kernel, Statement, Store, accesses, is_scalar
from reversediff.native.schedule.clearing import cover

_FEWEST_ELEMENTS = 256

# Every pair of the stores is tested for overlap.
_MOST_STORES = 128


def without_overwritten_fills(statements: Sequence[Statement]) -> list[Statement]:
    """These must be a whole program, since a store in a loop may move from step to step."""
    needless: set[int] = set()
    filled: dict[Buffer, tuple[int, list[Store]]] = {}
    known: set[Expr] = set()
    for number, statement in enumerate(statements):
        own = statement.stores if isinstance(statement, Kernel) and statement.axes else []
        uses = accesses(statement, known if is_scalar(statement) else None) if filled else []
        read = {use.buffer for use in uses if use.mode == "read"}
        for buffer in filled.keys() & {use.buffer for use in uses}:
            fill, earlier = filled.pop(buffer)
            stores = [store for store in own if store.buffer is buffer]
            if buffer in read or not stores or not all(map(_overwrites, stores)):
                continue
            if cover(earlier + stores):
                needless.add(fill)
            elif len(earlier) < _MOST_STORES:
                filled[buffer] = fill, earlier + stores
        if len(own) == 1 and own[0].is_zeroing and own[0].buffer.size >= _FEWEST_ELEMENTS:
            filled.setdefault(own[0].buffer, (number, []))
    return [statement for number, statement in enumerate(statements) if number not in needless]


def _overwrites(store: Store) -> bool:
    return store.combine is None and store.position.is_static
