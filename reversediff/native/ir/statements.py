"""The few statements that a graph is lowered to. Nothing here knows of LLVM."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from reversediff.graph.nodes import Node
from reversediff.native.ir.expressions import (
    Buffer,
    Expr,
    Substitution,
    combined,
    computed_atoms,
    walk,
)
from reversediff.native.ir.indices import Axis, Index
from reversediff.primitives.core import Compiled

# Sets a place to the sum of a value over the kernel's innermost loop.
WHOLE_SUM = "whole sum"


class Store(NamedTuple):
    """`buffer[position] = value`, or an accumulation by "add", "max", "min" or WHOLE_SUM."""

    buffer: Buffer
    position: Index
    value: Expr
    combine: str | None = None

    @property
    def mode(self) -> str:
        return "set" if self.combine is None or self.combine == WHOLE_SUM else self.combine

    @property
    def is_zeroing(self) -> bool:
        is_zero = self.value.op == "constant" and not any(self.value.detail.tobytes())
        return is_zero and not self.combine

    def substituted(self, substitution: Substitution) -> "Store":
        position, value = substitution.index(self.position), substitution.expr(self.value)
        return self._replace(position=position, value=value)


def merged(stores: Iterable[Store]) -> list[Store]:
    """The stores, with accumulations into one place made into one."""
    found: dict[object, Store] = {}
    for number, store in enumerate(stores):
        key = (store.buffer, store.position, store.combine) if store.combine else number
        if store.combine and key in found:
            store = store._replace(value=combined(store.combine, found[key].value, store.value))
        found[key] = store
    return list(found.values())


@dataclass(eq=False)
class Kernel:
    """A nest of loops that maps, reduces, gathers or scatters. With no axes it runs once.

    Each iteration computes all its values, then stores them in order.

    The kernels of one block that have no axes share their expressions. The first to need one
    computes it, and the others reuse that value even if its buffer has since been overwritten.
    `first_computed` says which those are. A kernel with axes computes all its own.

    Attributes:
        axes: The loops, outermost first once they have been arranged.
        vector_axis: The loop that takes `width` steps at a time.
        tiled_axis: A loop that is to be unrolled `copies` times, into the innermost one.
        cost: An estimate of its work, in simple vector operations.
    """

    axes: Sequence[Axis]
    stores: list[Store]
    vector_axis: Axis | None = None
    width: int = 1
    tiled_axis: Axis | None = None
    copies: int = 1
    cost: float = 0

    @property
    def roots(self) -> list[Expr]:
        return [e for s in self.stores for e in (s.value, *computed_atoms(s.position))]

    def part(self, axis: Axis, start: Index, steps: int, copies: int = 1) -> "Kernel":
        """The iterations from `start` on `axis`, in `steps` steps that each do `copies` of them."""
        inner = [Axis(steps)] * (steps > 1)
        first = start.plus(Index(0, tuple((counter, copies) for counter in inner)))
        moves = [Substitution({axis: first.plus(Index(k))}) for k in range(copies)]
        stores = merged(store.substituted(move) for store in self.stores for move in moves)
        axes = [new for old in self.axes for new in (inner if old is axis else [old])]
        vector, tiled = (
            next(iter(inner), None) if old is axis else old
            for old in (self.vector_axis, self.tiled_axis)
        )
        return replace(self, axes=axes, stores=stores, vector_axis=vector, tiled_axis=tiled)


@dataclass(eq=False)
class Repeat:
    """A loop over statements: in order, or shared among threads if `is_parallel`.

    Attributes:
        swaps: Pairs of buffers that stand for each other's memory in every odd iteration.
    """

    counter: Axis
    body: list["Statement"]
    is_parallel: bool = False
    swaps: Sequence[tuple[Buffer, Buffer]] = ()

    @property
    def swapped(self) -> list[Buffer]:
        return [buffer for pair in self.swaps for buffer in pair]


class Address(NamedTuple):
    buffer: Buffer
    position: Index = Index()


@dataclass(eq=False)
class LibraryCall:
    """A BLAS or LAPACK routine by name, or another by address.

    An argument is an Address, a list of them, a `c_void_p`, or a scalar to pass by reference.
    """

    routine: str | int
    arguments: Sequence[Any]
    written: Sequence[Buffer]


@dataclass(eq=False)
class Callback:
    """A primitive with no lowering, evaluated by Python unless a guard has already failed.

    If it has a routine of its own, that is tried first.
    """

    node: Node
    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    failed: Buffer
    compiled: Compiled | None


@dataclass(eq=False)
class Delivery:
    """Copies finished results to the caller's arrays, unless a guard has failed."""

    results: Sequence[Buffer]
    targets: Sequence[Buffer]
    failed: Buffer


Statement: TypeAlias = Kernel | Repeat | LibraryCall | Callback | Delivery


class Access(NamedTuple):
    """One use of a buffer: "read", "set", or the name of an accumulation."""

    buffer: Buffer
    mode: str
    position: Index | None = None


def accesses(statement: Statement, known: set[Expr] | None = None) -> list[Access]:
    """What a statement touches, leaving out the loads that `known` already accounts for."""
    if isinstance(statement, Kernel):
        exprs = walk(statement.roots, known or ())
        if known is not None:
            known.update(exprs)
        loads = [expr.detail for expr in exprs if expr.op == "load"]
        return [
            *(Access(load.buffer, "read", load.position) for load in loads),
            *(Access(s.buffer, s.mode, s.position) for s in statement.stores),
        ]
    if isinstance(statement, Repeat):
        seen: set[Expr] = set()
        inner = (access for part in statement.body for access in accesses(part, seen))
        swapped = (Access(buffer, "set") for buffer in statement.swapped)
        return list(dict.fromkeys(Access(a.buffer, a.mode) for a in (*inner, *swapped)))
    if isinstance(statement, Callback):
        # It may fail too, so nothing is delivered before it has run.
        read = [*statement.operands, statement.failed]
        written = [*statement.results, statement.failed]
    elif isinstance(statement, Delivery):
        read, written = [*statement.results, statement.failed], list(statement.targets)
    else:
        listed = (
            x for each in statement.arguments for x in (each if type(each) is list else [each])
        )
        addresses = [x for x in listed if isinstance(x, Address)]
        offsets = walk(atom for x in addresses for atom in computed_atoms(x.position))
        read = [x.buffer for x in addresses] + [e.detail.buffer for e in offsets if e.op == "load"]
        written = list(statement.written)
    return [*(Access(b, "read") for b in read), *(Access(b, "set") for b in written)]


def is_scalar(statement: Statement) -> TypeGuard[Kernel]:
    return isinstance(statement, Kernel) and not statement.axes


def first_computed(block: Sequence[Statement]) -> list[list[Expr]]:
    """For each statement, the shared expressions that it is the first to need."""
    known: set[Expr] = set()
    found = []
    for statement in block:
        found.append(walk(statement.roots, known) if is_scalar(statement) else [])
        known.update(found[-1])
    return found


def nested(statements: Sequence[Statement]) -> Iterator[Statement]:
    """The statements at every depth."""
    for statement in statements:
        yield statement
        if isinstance(statement, Repeat):
            yield from nested(statement.body)
