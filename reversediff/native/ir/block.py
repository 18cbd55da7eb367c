"""Building kernels over the elements of arrays."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from reversediff.graph.nodes import Node
from reversediff.native.host import cached_doubles
from reversediff.native.ir.expressions import Buffer, Expr, Pool, identity_of
from reversediff.native.ir.indices import Axis, Index, flatten
from reversediff.native.ir.statements import Kernel, Repeat, Statement, Store, accesses, merged
from reversediff.native.ir.target import NeedsLibrary, Target
from reversediff.primitives.core import Shape

# Arrays of up to this many elements are taken apart into scalars.
TINY = 16

# Scratch buffers of up to this many go on the stack, from where LLVM may move them to registers.
ON_THE_STACK = 32

CACHED_ELEMENTS = cached_doubles(2)

# Axes this short are unrolled, so that a longer one can be vectorised.
SHORT_AXIS = 4
_MOST_PIECES = 24

Box = tuple[range, ...]


class Split(Exception):
    """A kernel straddles a seam in `node`. It must be cut where `axis` reaches `at`."""

    def __init__(self, node: Node, axis: Axis, at: int) -> None:
        self.node = node
        self.axis = axis
        self.at = at


class Block:
    """The statements of a program, or of one loop's body.

    Attributes:
        failed: The status that the whole program shares, raised when it leaves the recorded path.
    """

    def __init__(self, pool: Pool, failed: Buffer, target: Target) -> None:
        self.pool = pool
        self.failed = failed
        self.target = target
        self.statements: list[Statement] = []

    def body(self) -> "Block":
        """An empty block, for a loop in this one."""
        return Block(self.pool, self.failed, self.target)

    def append(self, statement: Statement) -> None:
        if not (self.target.has_libraries or isinstance(statement, Kernel | Repeat)):
            raise NeedsLibrary
        self.statements.append(statement)
        if isinstance(statement, Kernel):
            written = {store.buffer for store in statement.stores}
        else:
            written = {access.buffer for access in accesses(statement) if access.mode != "read"}
        for buffer in written:
            buffer.version += 1

    def sweep(
        self,
        shape: Shape,
        stores_at: Callable[[list[Index]], Iterable[Store]],
        mend: Callable[[Node], bool] = lambda node: False,
        rolled: int = 0,
    ) -> list[Box]:
        """Append kernels that make the given stores at every index of `shape`.

        `mend` tries to remove the seams of a node that is hard to cut around. The first `rolled`
        axes are not unrolled, however short. Returns the pieces.
        """
        unrolled = {rolled + axis for axis in _unrolled_axes(shape[rolled:])}
        pending = [tuple(map(range, shape))] if all(shape) else []
        done: list[Box] = []
        while pending:
            box = pending.pop()
            looped = [k for k, part in enumerate(box) if k not in unrolled and len(part) > 1]
            axes = dict(zip(looped, self.pool.axes(len(box[k]) for k in looped), strict=True))
            choices = [
                [Index(part.start, ((axes[k], 1),))] if k in axes else list(map(Index, part))
                for k, part in enumerate(box)
            ]
            try:
                stores = [s for at in itertools.product(*choices) for s in stores_at(list(at))]
            except Split as split:
                k = next((k for k, axis in axes.items() if axis is split.axis), None)
                is_hopeless = k is None or len(pending) + len(done) >= _MOST_PIECES
                if is_hopeless and mend(split.node):
                    pending.append(box)
                else:
                    assert k is not None
                    halves = box[k][split.at :], box[k][: split.at]
                    pending += [(*box[:k], half, *box[k + 1 :]) for half in halves]
                continue
            self.append(Kernel(list(axes.values()), merged(stores)))
            done.append(box)
        return done

    @contextmanager
    def for_each(self, stack: Shape) -> Iterator[list[Index]]:
        """Repeat the statements appended inside, once for each index of `stack`."""
        start = len(self.statements)
        counters = list(map(Axis, stack))
        yield [counter.index for counter in counters]
        for counter in reversed(counters):
            if counter.extent > 1:
                self.statements[start:] = [Repeat(counter, self.statements[start:])]

    def fill(self, buffer: Buffer, combine: str, shape: Shape = ()) -> None:
        """Ready a buffer for an accumulation. Given its shape, a large one can go by strips."""
        start = self.pool.constant(identity_of(combine, buffer.dtype), buffer.dtype)
        if buffer.size < CACHED_ELEMENTS // 4 or min(shape, default=0) <= SHORT_AXIS:
            shape = (buffer.size,)
        self.sweep(shape, lambda at: [Store(buffer, flatten(at, shape), start)])

    def fail_if(self, condition: Expr) -> Store:
        return Store(self.failed, Index(), self.target.status(condition), "max")


def _unrolled_axes(shape: Shape) -> set[int]:
    if math.prod(shape) <= TINY:
        return set(range(len(shape)))
    unrolled, copies = set(), 1
    for k in sorted(range(len(shape)), key=lambda k: (shape[k], -k)):
        if shape[k] <= SHORT_AXIS and copies * shape[k] <= TINY:
            unrolled.add(k)
            copies *= shape[k]
    return unrolled


def broadcast_position(at: Sequence[Index], shape: Shape) -> Index:
    """The flat position, in an array of `shape`, that broadcasting pairs with the index `at`."""
    trailing = zip(at[len(at) - len(shape) :], shape, strict=True)
    return flatten([part if length > 1 else Index() for part, length in trailing], shape)
