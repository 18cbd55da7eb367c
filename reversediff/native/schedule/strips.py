"""Running large kernels together, a strip of rows at a time, and sharing strips among threads.

Kernels over different spaces cannot fuse, yet `X @ w`, the loss on it and `X.T @ r` all go row by
row. Taken together by strips, they fetch each row of `X` once, and start threads once.
For 100,000 rows of 25 numbers:

    for each of 16 chunks, on any thread:
        for each of its 20 strips, of 312 rows:
            z[rows] = X[rows] @ w
            r[rows] = ...; losses[chunk] += ...
            gradients[chunk] += X[rows].T @ r[rows]     # X[rows] is still in the cache.
    add up the chunks' losses and gradients
    run the same kernels on the 160 rows left over
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reversediff.native.ir.block import CACHED_ELEMENTS
from reversediff.native.ir.expressions import Buffer, Pool, identity_of
from reversediff.native.ir.indices import Axis, Index, dot, iterations
from reversediff.native.ir.statements import Access, Kernel, Repeat, Statement, Store, accesses

# The cuts do not depend on how many threads there are, so neither do the bits of a sum.
_MOST_CHUNKS = 16

# Starting a thread takes tens of microseconds. In the units of `nests`, this is a few times that.
_WORTH_THREADS = 1e6

# How many elements a strip aims to touch, and the shortest stretch of memory that it may read.
_STRIP_ELEMENTS = 8192
_SHORTEST_RUN = 256

# The chunks' own copies of totals may hold this many elements for each iteration.
_MOST_COPIED = 1 / 8

_FEWEST_ITERATIONS = 4096
_LIGHT_ITERATION = 50
_LOOKAHEAD = 48

# Padding keeps two threads from writing to one cache line.
_PADDING = 16


def in_strips(statements: Sequence[Statement], pool: Pool) -> list[Statement]:
    result: list[Statement] = []
    pending = list(reversed(statements))
    while pending:
        first = pending.pop()
        if not isinstance(first, Kernel) or _work(first) < _FEWEST_ITERATIONS:
            result.append(first)
            continue
        following = pending[: -_LOOKAHEAD - 1 : -1]
        uses = {statement: accesses(statement) for statement in (first, *following)}
        groups = (_gathered(first, axis, following, uses) for axis in first.axes)
        if (best := max(filter(None, groups), key=lambda g: g.cost, default=None)) is None:
            result.append(first)
            continue
        pending[len(pending) - len(following) :] = reversed(best.after)
        result += [*in_strips(best.before, pool), *best.statements(pool)]
    return result


@dataclass
class _Group:
    """Kernels that can go by strips, each along one of its axes, and what must run around them."""

    rows: int
    touched: dict[Statement, list[Access]]
    members: dict[Kernel, Axis] = field(default_factory=dict)
    uses: dict[Buffer, list[tuple[Access, Axis]]] = field(default_factory=dict)
    before: list[Statement] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)

    @property
    def cost(self) -> float:
        return sum(kernel.cost for kernel in self.members)

    def join(self, kernel: Kernel, axis: Axis) -> bool:
        wanted = self.touched[kernel]
        if axis.extent != self.rows or self.rows < 4 * _least_rows(kernel, axis, wanted):
            return False
        uses = {access.buffer: list(self.uses.get(access.buffer, ())) for access in wanted}
        for access in wanted:
            uses[access.buffer].append((access, axis))
        if not all(_is_by_rows(each) or _is_total(each) for each in uses.values()):
            return False
        self.members[kernel] = axis
        self.uses.update(uses)
        return True

    @property
    def totals(self) -> dict[Buffer, str]:
        """The buffers that several rows may add to, with how."""
        return {b: uses[0][0].mode for b, uses in self.uses.items() if not _is_by_rows(uses)}

    @property
    def footprint(self) -> int:
        return sum(
            min(buffer.size, max(iterations(x.position.axes) for x, _ in moving if x.position))
            for buffer, uses in self.uses.items()
            if (moving := [(x, axis) for x, axis in uses if x.position and axis in x.position.axes])
        )

    @property
    def spares_the_cache(self) -> bool:
        """Whether a large array is used again, after it would have been pushed out."""
        users = Counter(
            b for kernel in self.members for b in {x.buffer for x in self.touched[kernel]}
        )
        is_reused = any(n > 1 and b.size > CACHED_ELEMENTS // 4 for b, n in users.items())
        return is_reused and self.footprint > 1.5 * CACHED_ELEMENTS

    @property
    def is_parallel(self) -> bool:
        work = max(map(_work, self.members))
        copied = sum(buffer.size for buffer in self.totals) * _MOST_CHUNKS
        return self.cost > _WORTH_THREADS and copied <= _MOST_COPIED * work

    def _cut(self) -> tuple[int, int, int]:
        """How many chunks there are, how many strips in each, and how many rows in a strip."""
        members = self.members.items()
        unit = math.lcm(*(_step(kernel, axis) for kernel, axis in members))
        least = max(_least_rows(kernel, axis, self.touched[kernel]) for kernel, axis in members)
        wanted = max(_STRIP_ELEMENTS * self.rows // max(self.footprint, 1), least)
        options = []
        for chunks in range(_MOST_CHUNKS, 3, -2) if self.is_parallel else (1,):
            strips = max(self.rows // (chunks * wanted), 1) if len(members) > 1 else 1
            for count in range(strips, strips + 1 + strips // 4):
                length = self.rows // (chunks * count * unit) * unit
                # Rounding the length down may leave room for more strips.
                options.append(
                    (chunks, self.rows // (chunks * length) if length else count, length)
                )
        # The rows left over run on one thread, so prefer fewer, down to a 32nd of them all.
        return min(options, key=lambda cut: max(self.rows - math.prod(cut), self.rows // 32))

    def statements(self, pool: Pool) -> Iterator[Statement]:
        chunks, strips, length = self._cut()
        chunk, strip = Axis(chunks), Axis(strips)
        start = dot([chunk.index, strip.index], [strips * length, length])
        kernels = [kernel.part(axis, start, length) for kernel, axis in self.members.items()]
        body: list[Statement] = [Repeat(strip, [*kernels])] if strips > 1 else [*kernels]
        if length:
            yield from _shared(chunk, body, kernels, self.totals, pool) if chunks > 1 else body
        if rest := self.rows - chunks * strips * length:
            for kernel, axis in self.members.items():
                yield kernel.part(axis, Index(self.rows - rest), rest)


def _gathered(
    first: Kernel, axis: Axis, following: Sequence[Statement], uses: dict[Statement, list[Access]]
) -> _Group | None:
    """The group that starts with this kernel, if going by strips would gain anything."""
    group = _Group(axis.extent, uses)
    if not group.join(first, axis):
        return None
    for statement in following:
        wanted = uses[statement]
        if any(_conflict(wanted, uses[other]) for other in group.after):
            group.after.append(statement)
        elif not isinstance(statement, Kernel) or not any(
            group.join(statement, own) for own in statement.axes
        ):
            is_tied = any(_conflict(wanted, uses[member]) for member in group.members)
            (group.after if is_tied else group.before).append(statement)
    return group if group.is_parallel or group.spares_the_cache else None


def _work(kernel: Kernel) -> float:
    """Its iterations, of which a heavy one counts as several."""
    return max(iterations(kernel.axes), kernel.cost / _LIGHT_ITERATION)


def _conflict(these: Sequence[Access], those: Sequence[Access]) -> bool:
    modes = {(access.buffer, access.mode) for access in those}
    buffers = {buffer for buffer, _ in modes}
    return any(
        access.mode == "set" or any(b is access.buffer and mode != access.mode for b, mode in modes)
        for access in these
        if access.buffer in buffers
    )


def _step(kernel: Kernel, axis: Axis) -> int:
    if axis is kernel.vector_axis:
        return kernel.width
    return kernel.copies if axis is kernel.tiled_axis else 1


def _least_rows(kernel: Kernel, axis: Axis, uses: Sequence[Access]) -> int:
    """The thinnest strip that still reads its large operands in long runs."""
    large = (x.position for x in uses if x.position and x.buffer.size >= _FEWEST_ITERATIONS)
    strides = [abs(stride) for position in large if (stride := position.stride(axis))]
    return max(_SHORTEST_RUN // min(strides, default=_SHORTEST_RUN), _step(kernel, axis))


def _is_total(uses: Sequence[tuple[Access, Axis]]) -> bool:
    modes = {access.mode for access, _ in uses}
    return len(modes) == 1 and "set" not in modes


def _is_by_rows(uses: Sequence[tuple[Access, Axis]]) -> bool:
    """Whether no two rows can meet in a buffer that any of them writes."""
    if all(access.mode == "read" for access, _ in uses):
        return True
    places = {(access.position, axis) for access, axis in uses}
    if len(places) == 1:
        ((position, axis),) = places
        if position and position.visits_each_once(position.axes | {axis}):
            return True
    owners = {_owner(position, axis) if position else None for position, axis in places}
    return len(owners) == 1 and None not in owners


def _owner(position: Index, axis: Axis) -> tuple[int, int] | None:
    """`(step, shift)`, if row `i` touches only places `p` where `p // step` is `i + shift`.

    That is modulo the number of rows, so that they may be any axis of an array.
    """
    if not position.is_static or (step := position.stride(axis) or 0) <= 0:
        return None
    within = [
        term for term in position.terms if term[0] is not axis and term[1] % (step * axis.extent)
    ]
    low, high = Index(position.offset, tuple(within)).bounds()
    return (step, int(low // step) % axis.extent) if low // step == high // step else None


def _shared(
    chunk: Axis,
    body: list[Statement],
    kernels: Sequence[Kernel],
    totals: dict[Buffer, str],
    pool: Pool,
) -> Iterator[Statement]:
    """Run the body for each chunk, which gets its own copy of what all would add to."""
    copies = {b: Buffer(chunk.extent * (b.size + _PADDING), b.dtype) for b in totals}

    def private(buffer: Buffer, position: Index) -> tuple[Buffer, Index]:
        return copies[buffer], dot([Index.of(chunk), position], [buffer.size + _PADDING, 1])

    for kernel in kernels:
        kernel.stores = [
            Store(*private(s.buffer, s.position), s.value, s.combine) if s.buffer in copies else s
            for s in kernel.stores
        ]
    for buffer, copy in copies.items():
        start = pool.constant(identity_of(totals[buffer], copy.dtype), copy.dtype)
        everywhere = Axis(copy.size)
        yield Kernel([everywhere], [Store(copy, Index.of(everywhere), start)], everywhere, 8)
    yield Repeat(chunk, body, is_parallel=True)
    for buffer in copies:
        position = Index.of(each := Axis(buffer.size))
        total = Store(buffer, position, pool.load(*private(buffer, position)), totals[buffer])
        yield Kernel([chunk, each], [total], each, 4)
