"""Scalar expressions: what one iteration of a kernel computes."""

import hashlib
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reversediff.native.ir.indices import Axis, Index, dot, serials
from reversediff.primitives.core import BOOL, DType
from reversediff.sites import Site

_NO_AXES: frozenset[Axis] = frozenset()
_LARGEST_HASHED_CONSTANT = 1 << 22


class Buffer:
    """Flat memory. It is scratch space unless it has `contents` or an argument `slot`.

    Attributes:
        version: Counts the writes so far, which keeps loads of different contents apart.
    """

    __slots__ = ("contents", "dtype", "size", "slot", "version")

    def __init__(self, size: int, dtype: DType, contents: Any = None, slot: int | None = None):
        self.size = size
        self.dtype = dtype
        self.contents = contents
        self.slot = slot
        self.version = 0

    @property
    def is_scratch(self) -> bool:
        return self.contents is None and self.slot is None


class Load(NamedTuple):
    buffer: Buffer
    position: Index
    version: int


class Expr:
    """An operation on scalars. Equal expressions from one Pool are one object.

    Attributes:
        detail: The value of a "constant", the Load of a "load", the symbol of a "call".
        axes: The loop counters that it depends on.
        site: The user's operation that first needed it.
    """

    __slots__ = ("args", "axes", "detail", "dtype", "op", "pool", "serial", "site")

    def __init__(self, pool: "Pool", op: str, dtype: DType, args: tuple["Expr", ...], detail: Any):
        self.pool = pool
        self.op = op
        self.dtype = dtype
        self.args = args
        self.detail = detail
        self.serial = next(serials)
        self.site = pool.site
        self.axes = detail.position.axes if op == "load" and detail.position.terms else _NO_AXES
        for arg in args:
            if arg.axes and arg.axes is not self.axes:
                self.axes = self.axes | arg.axes if self.axes else arg.axes

    def like(self, value: Any) -> "Expr":
        """`value` itself, or a constant of this dtype."""
        return value if type(value) is Expr else self.pool.constant(value, self.dtype)

    def apply(
        self, op: str, *others: Any, dtype: DType | None = None, detail: Any = None
    ) -> "Expr":
        args = (self, *map(self.like, others))
        return self.pool.make(op, self.dtype if dtype is None else dtype, args, detail)

    def compare(self, relation: str, other: Any) -> "Expr":
        return self.apply("compare", other, dtype=BOOL, detail=relation)

    def cast(self, dtype: DType) -> "Expr":
        if dtype == self.dtype:
            return self
        if self.op == "constant":
            return self.pool.constant(self.detail.astype(dtype), dtype)
        return self.compare("ne", 0) if dtype == BOOL else self.apply("cast", dtype=dtype)

    def select(self, if_true: Any, if_false: Any) -> "Expr":
        model = if_true if type(if_true) is Expr else if_false
        first, second = model.like(if_true), model.like(if_false)
        if self.op == "constant" or first is second:
            return first if first is second or self.detail else second
        return self.pool.make("select", model.dtype, (self, first, second))

    def _is(self, number: float) -> bool:
        return self.op == "constant" and bool(self.detail == number)

    # Each operator rounds once, as NumPy's does. Fusing a product into a sum would make
    # `1 - 10 * 0.1` non-zero, and give a value other bits where its product was inlined than
    # where that was loaded: it might then differ from its own maximum.

    def __add__(self, other: Any) -> "Expr":
        right = self.like(other)
        if self._is(0) or right._is(0):
            return right if self._is(0) else self
        return self.apply("add", right)

    def __sub__(self, other: Any) -> "Expr":
        right = self.like(other)
        return self if right._is(0) else self.apply("sub", right)

    def __mul__(self, other: Any) -> "Expr":
        right = self.like(other)
        if self._is(1) or right._is(1):
            return right if self._is(1) else self
        return self.apply("mul", right)

    def __neg__(self) -> "Expr":
        if self.dtype.kind != "f":
            return self.like(0).apply("sub", self)
        return self.args[0] if self.op == "neg" else self.apply("neg")

    def __truediv__(self, other: Any) -> "Expr":
        return self.apply("div", other)

    def __abs__(self) -> "Expr":
        return self.apply("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def __and__(self, other: Any) -> "Expr":
        return self.apply("and", other)

    def __or__(self, other: Any) -> "Expr":
        return self.apply("or", other)

    def __xor__(self, other: Any) -> "Expr":
        return self.apply("xor", other)

    def __invert__(self) -> "Expr":
        return self.apply("xor", ~self.dtype.type(0))

    def __lt__(self, other: Any) -> "Expr":
        return self.compare("lt", other)

    def __le__(self, other: Any) -> "Expr":
        return self.compare("le", other)

    def __gt__(self, other: Any) -> "Expr":
        return self.compare("gt", other)

    def __ge__(self, other: Any) -> "Expr":
        return self.compare("ge", other)

    def eq(self, other: Any) -> "Expr":
        return self.compare("eq", other)

    def ne(self, other: Any) -> "Expr":
        return self.compare("ne", other)

    def as_index(self) -> Index:
        return Index(int(self.detail)) if self.op == "constant" else Index.of(self)


class Pool:
    """The expressions and kernel axes of one program.

    Attributes:
        site: What new expressions are credited to.
    """

    def __init__(self) -> None:
        self.site: Site | None = None
        self._known: dict[Any, Any] = {}

    def make(self, op: str, dtype: DType, args: tuple[Expr, ...], detail: Any = None) -> Expr:
        key = op, dtype, args, detail
        if (expr := self._known.get(key)) is None:
            expr = self._known[key] = Expr(self, op, dtype, args, detail)
        result: Expr = expr
        return result

    def constant(self, value: Any, dtype: DType) -> Expr:
        scalar = dtype.type(value)
        key = dtype, scalar.tobytes()
        if (expr := self._known.get(key)) is None:
            expr = self._known[key] = Expr(self, "constant", dtype, (), scalar)
        result: Expr = expr
        return result

    def load(self, buffer: Buffer, index: Index, version: int | None = None) -> Expr:
        if buffer.contents is not None and not index.terms:
            return self.constant(buffer.contents.flat[index.offset], buffer.dtype)
        detail = Load(buffer, index, buffer.version if version is None else version)
        return self.make("load", buffer.dtype, computed_atoms(index), detail)

    def constant_buffer(self, contents: np.ndarray[Any, Any]) -> Buffer:
        """A buffer with these C-ordered contents. Equal ones are shared, to spare the cache."""
        is_hashed = contents.nbytes <= _LARGEST_HASHED_CONSTANT
        mark = hashlib.blake2b(contents.tobytes()).digest() if is_hashed else contents.ctypes.data
        key = "buffer", contents.dtype, contents.size, mark
        buffer: Buffer = self._known.setdefault(
            key, Buffer(contents.size, contents.dtype, contents)
        )
        return buffer

    def axes(self, extents: Iterable[int]) -> list[Axis]:
        """Counters for a kernel. Kernels with the same extents get the same ones, and can fuse."""
        found: list[Axis] = []
        for extent in extents:
            key = extent, sum(axis.extent == extent for axis in found)
            found.append(self._known.setdefault(key, Axis(extent)))
        return found


def computed_atoms(index: Index) -> tuple[Expr, ...]:
    return tuple(atom for atom, _ in index.terms if type(atom) is Expr)


def walk(roots: Iterable[Expr], skip: Container[Expr] = ()) -> list[Expr]:
    """The expressions under `roots`, each after its arguments."""
    seen = {root for root in roots if root not in skip}
    pending = list(seen)
    while pending:
        for arg in pending.pop().args:
            if arg not in seen and arg not in skip:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=lambda expr: expr.serial)


class Substitution:
    """Rebuilds expressions with some axes and loads replaced.

    Args:
        axes: The new index for each axis that changes.
        reroute: Gives a replacement for a load, or None to keep it.
        rewrite: Gives a replacement for any other expression.
        given: Expressions whose replacements are known already.
    """

    def __init__(
        self,
        axes: dict[Axis, Index] | None = None,
        reroute: Callable[[Load], Expr | None] = lambda load: None,
        rewrite: Callable[[Expr], Expr] = lambda expr: expr,
        given: Mapping[Expr, Expr] | None = None,
    ) -> None:
        self._axes = axes or {}
        self._reroute = reroute
        self._rewrite = rewrite
        self._done = dict(given or {})

    def index(self, index: Index) -> Index:
        atoms = [
            self.expr(atom).as_index()
            if type(atom) is Expr
            else self._axes.get(atom, Index.of(atom))
            for atom, _ in index.terms
        ]
        return dot([Index(index.offset), *atoms], [1, *(step for _, step in index.terms)])

    def expr(self, root: Expr) -> Expr:
        done = self._done
        for expr in walk([root], done):
            expr.pool.site = expr.site
            if expr.op == "load":
                load = expr.detail._replace(position=self.index(expr.detail.position))
                done[expr] = self._reroute(load) or expr.pool.load(*load)
            else:
                args = tuple([done[arg] for arg in expr.args])
                is_same = args == expr.args
                done[expr] = self._rewrite(
                    expr if is_same else expr.pool.make(expr.op, expr.dtype, args, expr.detail)
                )
        return done[root]


def identity_of(combine: str, dtype: DType) -> Any:
    """The value that an accumulation starts from."""
    if combine == "add" or (dtype == BOOL and combine == "max"):
        return 0
    if combine == "mul":
        return 1
    if dtype.kind in "fb":
        return -np.inf if combine == "max" else np.inf
    return np.iinfo(dtype).min if combine == "max" else np.iinfo(dtype).max


def safe_product(a: Expr, b: Expr) -> Expr:
    """A product in which a zero wins, even against infinity or NaN."""
    return (a.eq(0) | b.eq(0)).select(0, a * b)


def combined(combine: str, a: Expr, b: Expr) -> Expr:
    """A step of an accumulation. As in NumPy, a NaN wins a maximum or a minimum."""
    if a.dtype == BOOL:
        return a & b if combine in ("min", "mul") else a | b
    if combine in ("add", "mul"):
        return a + b if combine == "add" else a * b
    wins = a > b if combine == "max" else a < b
    return (wins | a.ne(a) if a.dtype.kind == "f" else wins).select(a, b)
