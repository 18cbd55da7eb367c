"""Arranging every kernel of a program, and sharing the large ones among threads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reversediff.native.expressions import Buffer, Pool, Substitution, identity_of
from reversediff.native.forms import Delivery, Kernel, Repeat, Statement, Store
from reversediff.native.indices import Axis, Index, dot, iterations
from reversediff.native.maths import expanded
from reversediff.native.nests import Nest

# In a kernel of fewer iterations, compile time counts for more than the last bit of speed.
_SHORT_KERNEL = 100

# The chunks do not depend on how many threads there are, so neither do the bits of a sum.
_CHUNKS = 16

# Starting a thread takes tens of microseconds. In the units of `nests`, this is some hundreds.
_WORTH_THREADS = 1.5e6


def schedule(
    statements: Sequence[Statement], pool: Pool, lanes: int, repeats: int = 0
) -> tuple[list[Statement], float]:
    """The statements with their kernels arranged, and an estimate of what they cost.

    `repeats` is how often the loops around them run them, or 0 if there are none.
    """
    result: list[Statement] = []
    total = 0.0
    for statement in statements:
        if isinstance(statement, Repeat):
            body, cost = schedule(
                statement.body, pool, lanes, max(repeats, 1) * statement.counter.extent
            )
            result.append(replace(statement, body=body))
            total += (cost + 8) * statement.counter.extent
        elif not isinstance(statement, Kernel):
            result.append(statement)
            total += 0 if isinstance(statement, Delivery) else 1e5
        elif statement.stores and statement.axes:
            parts, cost = _arranged(statement, pool, lanes, repeats)
            result += parts
            total += cost
        elif statement.stores:
            result.append(statement)
            total += 8 * len(statement.stores)
    return result, total


def _arranged(
    kernel: Kernel, pool: Pool, lanes: int, repeats: int
) -> tuple[list[Statement], float]:
    size = iterations(kernel.axes)
    is_short = size < _SHORT_KERNEL and size * repeats < _SHORT_KERNEL**2 // 2
    if not is_short:
        inline = Substitution(rewrite=expanded)
        kernel = Kernel(kernel.axes, [store.substituted(inline) for store in kernel.stores])
    nest = Nest(kernel, lanes, is_short=is_short)
    (order, vector, vectors, tiled, copies), cost = nest.best()
    kernel = Kernel(order, kernel.stores, vector, lanes * vectors if vector else 1)
    before, kernel, after = nest.staging.apply(kernel, pool, lanes)
    if tiled is not None:
        tiles, rest = divmod(tiled.extent, copies)
        after[:0] = [kernel.part(tiled, Index(tiles * copies), 1, rest)] if rest else []
        kernel = kernel.part(tiled, Index(), tiles, copies)
    main = _shared(kernel, pool) if not repeats and cost > _WORTH_THREADS else [kernel]
    return [*before, *main, *after], cost


def _shared(kernel: Kernel, pool: Pool) -> Iterator[Statement]:
    """Cut the outermost loop into chunks. Each has its own copy of what all would add to."""
    outer = kernel.axes[0]
    unit = kernel.width if outer is kernel.vector_axis else 1
    length = outer.extent // (_CHUNKS * unit) * unit
    contended = {
        store.buffer: store.combine for store in kernel.stores if _is_contended(store, kernel)
    }
    work = iterations(kernel.axes)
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

    each_chunk = kernel.part(outer, dot([Index.of(chunk)], [length]), length)
    each_chunk.stores = [
        s._replace(buffer=copies[s.buffer], position=private(s.buffer, s.position))
        if s.buffer in copies
        else s
        for s in each_chunk.stores
    ]
    for buffer, copy in copies.items():
        start = pool.constant(identity_of(contended[buffer] or "", copy.dtype), copy.dtype)
        everywhere = Axis(copy.size)
        yield Kernel([everywhere], [Store(copy, Index.of(everywhere), start)], everywhere, 8)
    yield Repeat(chunk, [each_chunk], is_parallel=True)
    if rest := outer.extent - _CHUNKS * length:
        yield kernel.part(outer, Index(_CHUNKS * length), rest)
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
