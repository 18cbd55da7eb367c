"""Not clearing a buffer when each of its sums will be finished in a register.

Without this, the gradient of `clusters` in benchmarks/further takes 1.15 times as long.
"""

import itertools
from collections.abc import Sequence

from reversediff.native.ir.expressions import Buffer
from reversediff.native.ir.indices import iterations
from reversediff.native.ir.statements import WHOLE_SUM, Kernel, Statement, Store, accesses

_FEWEST_ELEMENTS = 256


def without_needless_clearing(statements: Sequence[Statement]) -> list[Statement]:
    """Kernels must be arranged already, since this depends on their innermost loops."""
    cleared_by: dict[Buffer, Kernel] = {}
    seen: set[Buffer] = set()
    for statement in statements:
        uses = accesses(statement)
        read = {use.buffer for use in uses if use.mode == "read"}
        for buffer in {use.buffer for use in uses if use.buffer.size >= _FEWEST_ELEMENTS}:
            clearing, is_new = cleared_by.pop(buffer, None), buffer not in seen
            seen.add(buffer)
            if not isinstance(statement, Kernel) or buffer in read:
                continue
            stores = [store for store in statement.stores if store.buffer is buffer]
            if is_new and all(store.is_zeroing for store in stores) and cover(stores):
                cleared_by[buffer] = statement
            elif clearing and all(_is_whole_sum(s, statement) for s in stores) and cover(stores):
                clearing.stores = [s for s in clearing.stores if s.buffer is not buffer]
                statement.stores = [
                    s._replace(combine=WHOLE_SUM) if s.buffer is buffer else s
                    for s in statement.stores
                ]
    return [s for s in statements if not isinstance(s, Kernel) or s.stores]


def _is_whole_sum(store: Store, kernel: Kernel) -> bool:
    is_held = bool(kernel.axes) and kernel.axes[-1] is not kernel.vector_axis
    return store.combine == "add" and is_held and store.position.axes == set(kernel.axes[:-1])


def cover(stores: Sequence[Store]) -> bool:
    """Whether they reach every element of their buffer, and none in two ways."""
    positions = [store.position for store in stores]
    return (
        sum(iterations(position.axes) for position in positions) == stores[0].buffer.size
        and all(position.visits_each_once(position.axes) for position in positions)
        and not any(a.may_meet(b) for a, b in itertools.combinations(positions, 2))
    )
