"""Statements as the body of a function.

A value gets a variable if it has several uses, belongs outside a loop, or comes from another of the
user's lines than its use does. Above it goes that line:

    const double v1 = exp(x[1]);
    double total2 = 0.0;
    for (int64_t i = 0; i < 100; i++) {
        /* fit.py:7: residual = y - np.exp(p[1]) * t */
        const double v3 = table1[i] - v1 * table2[i];
        /* fit.py:8: return np.sum(residual**2) */
        total2 += v3 * v3;
    }
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from reversediff.native.ir.expressions import Buffer, Expr, computed_atoms, identity_of, walk
from reversediff.native.ir.indices import Axis, Index
from reversediff.native.ir.statements import (
    Kernel,
    Repeat,
    Statement,
    Store,
    first_computed,
    is_scalar,
)
from reversediff.portable.text.comments import harmless
from reversediff.portable.text.memory import Memory
from reversediff.portable.text.spelling import Speller, Text, literal
from reversediff.primitives.core import INDEX, DType
from reversediff.printing.listing import brief
from reversediff.sites import Site

# A value with one use is written where it is used, if it is no longer than this.
_LONGEST_INLINED = 48


class Printer:
    """The lines of one function."""

    def __init__(self, memory: Memory, speller: Speller) -> None:
        self._memory, self._speller, self._dialect = memory, speller, memory.dialect
        self._lines: list[str] = []
        self._counters: dict[Axis, str] = {}
        self._numbers = itertools.count(1)
        self._depth = 1
        self._comments: dict[Site | None, str] = {None: ""}
        self._comment = ""

    @property
    def lines(self) -> list[str]:
        return [*(f"    {line}" for line in self._memory.declarations()), *self._lines]

    def emit(self, line: str, site: Site | None = None) -> None:
        indent = "    " * self._depth
        if (comment := self._comment_on(site)) and comment != self._comment:
            self._comment = comment
            self._lines.append(f"{indent}/* {comment} */")
        self._lines.append(indent + line)

    def _comment_on(self, site: Site | None) -> str:
        if site is not None and site not in self._comments:
            self._comments[site] = harmless(brief(site))
        return self._comments[site]

    def block(self, statements: Sequence[Statement]) -> None:
        shared: dict[Expr, Text] = {}
        pairs = list(zip(statements, first_computed(statements), strict=True))
        inlined = self._inlined([(s, exprs) for s, exprs in pairs if is_scalar(s)])
        for statement, exprs in pairs:
            if isinstance(statement, Repeat):
                with self._loop(statement.counter, "t"), self.stepping(statement):
                    self.block(statement.body)
            elif isinstance(statement, Kernel) and statement.axes:
                self.kernel(statement, statement.axes)
            elif isinstance(statement, Kernel):
                self._compute(exprs, shared, inlined)
                for store in statement.stores:
                    self._store(store, shared)

    def expression(self, root: Expr, given: Mapping[Expr, Text]) -> Text:
        """Its value, after the lines that lead up to it."""
        texts, exprs = dict(given), walk([root], given)
        result = Kernel((), [Store(Buffer(1, root.dtype), Index(), root)])
        self._compute(exprs, texts, self._inlined([(result, exprs)]))
        return texts[root]

    def fix(self, axis: Axis, code: str) -> None:
        """Give a counter that no loop here runs its value."""
        name = self._counters[axis] = f"i{len(self._counters)}"
        self.emit(f"const {self._dialect.type_of(INDEX)} {name} = {code};")

    @contextmanager
    def stepping(self, repeat: Repeat) -> Iterator[None]:
        """Inside one iteration of a loop whose counter has its value."""
        with self._memory.swapping(repeat.swaps, f"{self._counters[repeat.counter]} & 1"):
            yield

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.emit(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.emit("}")
        self._comment = ""

    @contextmanager
    def _loop(self, axis: Axis, letter: str = "i") -> Iterator[None]:
        taken = set(self._counters.values())
        names = itertools.chain("ijk" if letter == "i" else letter, _numbered(letter))
        name = self._counters[axis] = next(name for name in names if name not in taken)
        kind = self._dialect.type_of(INDEX)
        with self.braces(f"for ({kind} {name} = 0; {name} < {axis.extent}; {name}++)"):
            yield
        del self._counters[axis]

    def kernel(self, kernel: Kernel, loops: Sequence[Axis]) -> None:
        """Run a kernel along some of its axes. Each value goes in the outermost loop it can."""
        exprs, texts = walk(kernel.roots), dict[Expr, Text]()
        levels: list[list[Expr]] = [[] for _ in range(len(loops) + 1)]
        for expr in exprs:
            levels[_level(expr, loops)].append(expr)
        inlined = self._inlined([(kernel, exprs)], loops)

        def nest(depth: int, totals: Mapping[Store, str]) -> None:
            self._compute(levels[depth], texts, inlined)
            if depth == len(loops):
                for store in kernel.stores:
                    self._store(store, texts, totals.get(store))
                return
            totals = self._totals(kernel.stores, loops[-1]) if depth == len(loops) - 1 else {}
            if totals and self._dialect.before_sums:
                self.emit(self._dialect.before_sums)
            with self._loop(loops[depth]):
                nest(depth + 1, totals)
            for store, total in totals.items():
                self._write(store, texts, Text(total))

        nest(0, {})

    def _totals(self, stores: Sequence[Store], innermost: Axis) -> dict[Store, str]:
        """Variables for the accumulations that stay in one place throughout the innermost loop."""
        totals = {}
        for store in dict.fromkeys(stores):
            if store.combine and innermost not in store.position.axes:
                dtype, name = store.buffer.dtype, f"total{next(self._numbers)}"
                start = literal(dtype.type(identity_of(store.combine, dtype)))
                self.emit(f"{self._dialect.type_of(dtype)} {name} = {start.code};")
                totals[store] = name
        return totals

    def _inlined(
        self, kernels: Sequence[tuple[Kernel, Sequence[Expr]]], loops: Sequence[Axis] = ()
    ) -> set[Expr]:
        """Of the expressions that each kernel computes, those that can wait for their one use."""
        uses: dict[Expr, list[tuple[Kernel, int, Site | None]]] = defaultdict(list)
        named: set[Expr] = set()
        for kernel, exprs in kernels:
            for expr in exprs:
                for arg in expr.args:
                    uses[arg].append((kernel, _level(expr, loops), expr.site))
                named.update(expr.args if expr.op == "load" else ())
            for store in kernel.stores:
                uses[store.value].append((kernel, len(loops), store.value.site))
                named.update(computed_atoms(store.position))
                named.update([store.value] if store.combine in ("max", "min") else ())
        found = set()
        for kernel, exprs in kernels:
            # All values are computed before any is stored.
            overwritten = {store.buffer for store in kernel.stores[:-1]}
            for expr in exprs:
                if expr in named or len(uses[expr]) != 1:
                    continue
                ((user, level, site),) = uses[expr]
                if expr.op == "load":
                    is_fit = expr.detail.buffer not in overwritten
                else:
                    is_fit = self._comment_on(site) == self._comment_on(expr.site)
                if is_fit and user is kernel and level == _level(expr, loops):
                    found.add(expr)
        return found

    def _compute(
        self, exprs: Sequence[Expr], texts: dict[Expr, Text], inlined: Collection[Expr]
    ) -> None:
        for expr in exprs:
            is_free, site = expr.op == "constant", expr.site
            if expr.op == "load":
                buffer, position, _ = expr.detail
                text = self._memory.read(buffer, self._index(position, texts))
                is_free, site = self._memory.is_fixed(buffer) and not expr.args, None
            else:
                text = self._speller.operation(expr, [texts[arg] for arg in expr.args])
            is_short = expr in inlined and len(text.code) <= _LONGEST_INLINED
            texts[expr] = text if is_free or is_short else self._named(text, expr.dtype, site)

    def _named(self, text: Text, dtype: DType, site: Site | None) -> Text:
        name = f"v{next(self._numbers)}"
        self.emit(f"const {self._dialect.type_of(dtype)} {name} = {text.code};", site)
        return Text(name)

    def _store(self, store: Store, texts: Mapping[Expr, Text], total: str | None = None) -> None:
        value = texts[store.value]
        site = None if store.value.op in ("constant", "load") else store.value.site
        if total is None:
            self._write(store, texts, value, site)
        else:
            self.emit(self._updated(total, store, Text(total), value), site)

    def _write(
        self, store: Store, texts: Mapping[Expr, Text], value: Text, site: Site | None = None
    ) -> None:
        buffer, index = store.buffer, self._index(store.position, texts)
        place = self._memory.place(buffer, index)
        if store.combine is None:
            self.emit(f"{place} = {self._memory.stored(buffer, value).code};", site)
        elif (old := self._memory.read(buffer, index)).code == place:
            self.emit(self._updated(place, store, old, value), site)
        else:
            new = self._speller.combined(store.combine, buffer.dtype, old, value)
            self.emit(f"{place} = {self._memory.stored(buffer, new).code};", site)

    def _updated(self, place: str, store: Store, old: Text, term: Text) -> str:
        assert store.combine is not None
        if store.combine == "add" and store.buffer.dtype.kind == "f":
            return f"{place} += {term.code};"
        new = self._speller.combined(store.combine, store.buffer.dtype, old, term)
        return f"{place} = {new.code};"

    def _index(self, position: Index, texts: Mapping[Expr, Text]) -> str:
        parts = []
        for atom, step in sorted(position.terms, key=lambda term: -term[1]):
            name = self._counters[atom] if type(atom) is Axis else texts[atom].code
            parts.append((step < 0, name if abs(step) == 1 else f"{abs(step)} * {name}"))
        if position.offset or not parts:
            parts.append((position.offset < 0, str(abs(position.offset))))
        parts.sort(key=lambda part: part[0])
        signed = (f" {'-' if is_negative else '+'} {part}" for is_negative, part in parts)
        return "".join(signed).removeprefix(" + ").strip()


def _level(expr: Expr, loops: Sequence[Axis]) -> int:
    """How many of the loops it must be inside."""
    return max((depth for depth, axis in enumerate(loops, 1) if axis in expr.axes), default=0)


def _numbered(letter: str) -> Iterator[str]:
    return (f"{letter}{number}" for number in itertools.count(2))
