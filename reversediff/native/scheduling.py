"""Arranging every kernel of a program, and sharing the large ones among threads."""

import math
from collections.abc import Iterator, Sequence

from reversediff.native.expressions import Buffer, Pool, Substitution, identity_of
from reversediff.native.forms import Kernel, Repeat, Statement, Store
from reversediff.native.indices import Axis, Index, dot
from reversediff.native.nests import SHORT_KERNEL, Nest
from reversediff.native.vector_maths import expanded

# The chunks do not depend on how many threads there are, so neither do the bits of a sum.
_CHUNKS = 16

# Starting a thread takes tens of microseconds. In the units of `nests`, this is some hundreds.
_WORTH_THREADS = 1.5e6


def schedule(
    statements: Sequence[Statement], pool: Pool, lanes: int, *, is_top: bool = True
) -> tuple[list[Statement], float]:
    """The statements with their kernels arranged, and an estimate of what they cost."""
    result: list[Statement] = []
    total = 0.0
    for statement in statements:
        if isinstance(statement, Repeat):
            body, cost = schedule(statement.body, pool, lanes, is_top=False)
            result.append(Repeat(statement.counter, body))
            total += (cost + 8) * statement.counter.extent
        elif not isinstance(statement, Kernel):
            result.append(statement)
            total += 1e5
        elif statement.stores and statement.axes:
            if math.prod(axis.extent for axis in statement.axes) >= SHORT_KERNEL:
                inline = Substitution(rewrite=expanded)
                statement = Kernel(
                    statement.axes, [s.substituted(inline) for s in statement.stores]
                )
            nest = Nest(statement, lanes)
            best = nest.best()
            for part in nest.arranged(best, pool):
                assert isinstance(part, Kernel)
                is_main = len(part.axes) == len(statement.axes)
                is_large = is_top and is_main and best.cost > _WORTH_THREADS
                result += _shared(part, pool) if is_large else [part]
            total += best.cost
        elif statement.stores:
            result.append(statement)
            total += 8 * len(statement.stores)
    return result, total


def _shared(kernel: Kernel, pool: Pool) -> Iterator[Statement]:
    """Cut the outermost loop into chunks. Each has its own copy of what all would add to."""
    outer = kernel.axes[0]
    unit = kernel.width if outer is kernel.vector_axis else 1
    length = outer.extent // (_CHUNKS * unit) * unit
    contended = {
        store.buffer: store.combine for store in kernel.stores if _is_contended(store, kernel)
    }
    work = math.prod(axis.extent for axis in kernel.axes)
    is_mixed = any(
        s.buffer in contended and s.combine != contended[s.buffer] for s in kernel.stores
    )
    is_costly = sum(buffer.size for buffer in contended) * _CHUNKS * 8 > work
    if length < 2 or None in contended.values() or is_mixed or is_costly:
        yield kernel
        return
    chunk = Axis(_CHUNKS)
    # Padding keeps two threads from writing to one cache line.
    copies = {buffer: Buffer(_CHUNKS * (buffer.size + 16), buffer.dtype) for buffer in contended}

    def private(buffer: Buffer, position: Index) -> Index:
        return dot([Index.of(chunk), position], [buffer.size + 16, 1])

    def part(start: Index, extent: int, is_private: bool) -> Kernel:
        inner = Axis(extent)
        substitution = Substitution({outer: start.plus(Index.of(inner))})
        stores = [store.substituted(substitution) for store in kernel.stores]
        if is_private:
            stores = [
                s._replace(buffer=copies[s.buffer], position=private(s.buffer, s.position))
                if s.buffer in copies
                else s
                for s in stores
            ]
        vector = inner if outer is kernel.vector_axis else kernel.vector_axis
        return Kernel([inner, *kernel.axes[1:]], stores, vector, kernel.width)

    for buffer, copy in copies.items():
        start = pool.constant(identity_of(contended[buffer] or "", copy.dtype), copy.dtype)
        everywhere = Axis(copy.size)
        yield Kernel([everywhere], [Store(copy, Index.of(everywhere), start)], everywhere, 8)
    yield Repeat(chunk, [part(dot([Index.of(chunk)], [length]), length, True)], is_parallel=True)
    if rest := outer.extent - _CHUNKS * length:
        yield part(Index(_CHUNKS * length), rest, False)
    for buffer, copy in copies.items():
        position = Index.of(each := Axis(buffer.size))
        total = Store(
            buffer, position, pool.load(copy, private(buffer, position)), contended[buffer]
        )
        yield Kernel([chunk, each], [total])


def _is_contended(store: Store, kernel: Kernel) -> bool:
    """Whether two values of the outermost counter might write to one element."""
    step = store.position.stride(kernel.axes[0])
    if not step or not store.position.is_static:
        return True
    others = (s.position for s in kernel.stores if s.buffer is store.buffer)
    terms = store.position.terms
    return any(p.terms != terms and p.may_meet(store.position) for p in others)
