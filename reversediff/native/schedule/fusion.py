"""Ordering statements so that kernels over the same space run as one.

    for i: t[i] = exp(x[i])                 for i:
    for i: total += t[i]          becomes       e = exp(x[i])
    for i: g[i] = w[i] * t[i]                   total += e
                                                g[i] = w[i] * e

Nothing reads `t` any more, so its store goes. Had the last kernel read `t[i + 1]` or `total`, it
would have needed other iterations to be finished, and stayed apart.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from reversediff.native.ir.expressions import Buffer, Expr, Load, Substitution
from reversediff.native.ir.indices import Axis, Index, iterations
from reversediff.native.ir.statements import (
    Access,
    Kernel,
    Repeat,
    Statement,
    accesses,
    first_computed,
    is_scalar,
    nested,
)
from reversediff.native.schedule.overwriting import without_overwritten_fills

# Past this many, spilling a kernel's accumulators and pointers costs more than fusing saves.
_MOST_STORES, _MOST_PASSED_ON = 96, 160
_LONGEST_HISTORY = 64


def fuse(statements: Sequence[Statement], kept: Buffer) -> list[Statement]:
    """Fuse kernels, then drop the stores that fusion left unread, except those to `kept`."""
    fused = _scheduled(without_overwritten_fills(statements))
    while _drop_unread(fused, kept):
        pass
    return fused


def conflict(a: Access, b: Access) -> bool:
    """Whether two accesses to one buffer must keep their order."""
    if a.mode == b.mode != "set":
        return False
    return a.position is None or b.position is None or a.position.may_meet(b.position)


def _dependencies(statements: Sequence[Statement]) -> tuple[list[list[Access]], list[set[int]]]:
    touched: list[list[Access]] = []
    before: list[set[int]] = []
    history: dict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
    computed_by: dict[Expr, int] = {}
    known: set[Expr] = set()
    for number, fresh in enumerate(first_computed(statements)):
        needs: set[int] = set()
        if is_scalar(statement := statements[number]):
            used = (*statement.roots, *(arg for expr in fresh for arg in expr.args))
            needs = {computed_by[e] for e in used if e in known and e.op != "constant"}
            computed_by.update(dict.fromkeys(fresh, number))
            touched.append(accesses(statement, known))
        else:
            touched.append(accesses(statement))
        changeable = [access for access in touched[-1] if access.buffer.contents is None]
        for access in changeable:
            needs.update(n for n, earlier in history[access.buffer] if conflict(earlier, access))
        for access in changeable:
            past = history[access.buffer]
            if len(past) > _LONGEST_HISTORY and past[-1][0] != number:
                # Make this statement a barrier for the buffer, so the search is not quadratic.
                needs.update(n for n, _ in past)
                past[:] = [(number, Access(access.buffer, "set"))]
            past.append((number, access))
        before.append(needs - {number})
    return touched, before


def _scheduled(statements: Sequence[Statement]) -> list[Statement]:
    """Put off the largest kernels longest, so that the most others are ready to join them."""
    touched, waiting = _dependencies(statements)
    after: list[list[int]] = [[] for _ in statements]
    for number, needs in enumerate(waiting):
        for needed in needs:
            after[needed].append(number)

    def entry(number: int) -> tuple[int, int]:
        statement = statements[number]
        axes = statement.axes if isinstance(statement, Kernel) else ()
        return iterations(axes), number

    ready = [entry(number) for number, needs in enumerate(waiting) if not needs]
    heapq.heapify(ready)

    def finish(number: int) -> None:
        for later in after[number]:
            waiting[later].discard(number)
            if not waiting[later]:
                heapq.heappush(ready, entry(later))

    result: list[Statement] = []
    while ready:
        size, number = heapq.heappop(ready)
        statement = statements[number]
        finish(number)
        if isinstance(statement, Repeat):
            statement = replace(statement, body=_scheduled(statement.body))
        elif isinstance(statement, Kernel) and statement.axes:
            group, uses, refused = [statement], list(touched[number]), set[int]()
            while candidates := sorted(n for s, n in ready if s == size and n not in refused):
                other = statements[candidates[0]]
                if isinstance(other, Kernel) and _can_join(
                    group, uses, other, touched[candidates[0]]
                ):
                    ready.remove((size, candidates[0]))
                    heapq.heapify(ready)
                    group.append(other)
                    uses += touched[candidates[0]]
                    finish(candidates[0])
                else:
                    refused.add(candidates[0])
            statement = _joined(group)
        result.append(statement)
    return result


def _can_join(
    group: Sequence[Kernel], uses: Sequence[Access], kernel: Kernel, wanted: Sequence[Access]
) -> bool:
    axes = set(kernel.axes)
    if axes != set(group[0].axes) or _is_crowded([*group, kernel], [*uses, *wanted]):
        return False
    if _is_matrix_product(kernel) or _is_matrix_product(group[0]):
        return False
    return all(
        _fits_in_one_iteration(earlier, later, axes)
        for later in wanted
        for earlier in uses
        if earlier.buffer is later.buffer
    )


def _is_crowded(group: Sequence[Kernel], uses: Sequence[Access]) -> bool:
    """A store that is read within the group will mostly go, so it is counted apart.

    Without that, the benchmark `ba_small` takes twice as long.
    """
    stores = [store for kernel in group for store in kernel.stores]
    if len(stores) <= _MOST_STORES:
        return False
    read = {use.buffer for use in uses if use.mode == "read"}
    passed_on = sum(store.buffer in read for store in stores)
    return passed_on > _MOST_PASSED_ON or len(stores) - passed_on > _MOST_STORES


def _is_matrix_product(kernel: Kernel) -> bool:
    """Such a kernel needs all the registers for itself, and has no pass over memory to share."""
    axes, value = set(kernel.axes), kernel.stores[0].value
    is_product = len(kernel.stores) == 1 and len(axes) > 2 and value.op == "mul"
    return is_product and all(not axes <= x.axes for x in value.args)


def _fits_in_one_iteration(earlier: Access, later: Access, axes: set[Axis]) -> bool:
    first, second = earlier.position, later.position
    assert first is not None and second is not None
    if earlier.mode == later.mode == "read" or not first.may_meet(second):
        return True
    if earlier.mode == later.mode != "set":
        # Overlapping vector stores would be right, but each would stall on the last.
        return first == second or not (first.is_static and second.is_static)
    is_one_element = first == second and first.visits_each_once(axes)
    return is_one_element and (
        earlier.mode == "read" or (earlier.mode, later.mode) == ("set", "read")
    )


def _joined(group: Sequence[Kernel]) -> Kernel:
    """One kernel, in which a value that was stored and then loaded is passed on directly."""
    stores = list(group[0].stores)
    for kernel in group[1:]:
        fresh = {(s.buffer, s.position): s.value for s in stores if s.combine is None}

        def passed_on(load: Load, fresh: dict[tuple[Buffer, Index], Expr] = fresh) -> Expr | None:
            return fresh.get((load.buffer, load.position))

        substitution = Substitution(reroute=passed_on)
        stores += [store.substituted(substitution) for store in kernel.stores]
    return Kernel(group[0].axes, stores)


def _drop_unread(statements: list[Statement], kept: Buffer) -> bool:
    seen: set[Expr] = set()
    read = {kept}
    for part in nested(statements):
        if isinstance(part, Repeat):
            read.update(part.swapped)
        else:
            read.update(access.buffer for access in accesses(part, seen) if access.mode == "read")
    has_changed = False
    for leaf in nested(statements):
        if isinstance(leaf, Kernel):
            live = [s for s in leaf.stores if s.buffer in read or not s.buffer.is_scratch]
            has_changed |= len(live) < len(leaf.stores)
            leaf.stores = live
    return has_changed
