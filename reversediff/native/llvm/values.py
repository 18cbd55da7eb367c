"""Expressions and memory accesses as LLVM text, one lane wide or many."""

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reversediff.native.host import has_fused_multiply_add
from reversediff.native.ir.expressions import Buffer, Expr, walk
from reversediff.native.ir.indices import Axis, Index
from reversediff.native.maths.arithmetic import unfused
from reversediff.primitives.core import BOOL, FLOAT, DType

# What `!prof !0` means on a branch: that it is rarely taken.
UNLIKELY = '!0 = !{!"branch_weights", i32 1, i32 2000}'

_INTRINSICS = {name: name for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "rint")}
_INTRINSICS |= {"copysign": "copysign", "fma": "fma", "muladd": "fmuladd"}


class Value(NamedTuple):
    name: str
    dtype: DType
    width: int = 1

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.width)} {self.name}"


def type_of(dtype: DType, width: int = 1, *, in_memory: bool = False) -> str:
    if dtype.kind == "f" and dtype.itemsize in (4, 8):
        scalar = "double" if dtype.itemsize == 8 else "float"
    else:
        scalar = "i1" if dtype.kind == "b" and not in_memory else f"i{8 * dtype.itemsize}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


def literal(scalar: Any) -> str:
    if scalar.dtype.kind == "f" and scalar.dtype.itemsize in (4, 8):
        return "0x" + struct.pack(">d", float(scalar)).hex()
    return str(int.from_bytes(scalar.tobytes(), "little"))


class Scope:
    """One level of a loop nest. What is written here runs before the loop inside it."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.lines: list[str] = []
        self.known: dict[Any, Any] = {}


class Counter(NamedTuple):
    """The value of a loop counter: that of its first lane, if the loop is vectorised."""

    name: str
    scope: Scope
    width: int = 1


class ValueWriter:
    """Writes the expressions of one function, each in the outermost scope that it can be in.

    Attributes:
        floor: The scope of the running block, out of which nothing is hoisted.
        counters: The loops that are open.
    """

    def __init__(
        self,
        base_of: Callable[[Buffer], str],
        declarations: set[str],
        routine_address: Callable[[str, int, int], int],
    ) -> None:
        self.routine_address = routine_address
        self.base_of = base_of
        self.declarations = declarations
        self.floor = Scope()
        self.counters: dict[Axis, Counter] = {}
        self._numbers = itertools.count()

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def line(self, scope: Scope, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        scope.lines.append(f"{name} = {text}")
        return name

    def scope_of(self, axes: frozenset[Axis]) -> Scope:
        scope = self.floor
        for axis in axes:
            if (candidate := self.counters[axis].scope).depth > scope.depth:
                scope = candidate
        return scope

    def __contains__(self, expr: object) -> bool:
        assert isinstance(expr, Expr)
        return expr in self.scope_of(expr.axes).known

    def value(self, root: Expr) -> Value:
        for expr in walk([root], self):
            scope = self.scope_of(expr.axes)
            if expr.op == "load":
                scope.known[expr] = self.load(scope, expr.detail.buffer, expr.detail.position)
            elif expr.op == "fma" and not has_fused_multiply_add():
                scope.known[expr] = self.value(unfused(*expr.args))
            else:
                args = [self.scope_of(arg.axes).known[arg] for arg in expr.args]
                width = max((arg.width for arg in args), default=1)
                if width > 1:
                    pairs = zip(expr.args, args, strict=True)
                    args = [self.widened(self.scope_of(e.axes), v, width) for e, v in pairs]
                scope.known[expr] = self.operation(scope, expr, args)
        result: Value = self.scope_of(root.axes).known[root]
        return result

    def widened(self, scope: Scope, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.dtype, width)
        if (wide := scope.known.get((value, width))) is None:
            one = self.line(
                scope, f"insertelement <1 x {type_of(value.dtype)}> poison, {value}, i32 0"
            )
            kind, mask = f"<1 x {type_of(value.dtype)}>", f"<{width} x i32> zeroinitializer"
            name = self.line(scope, f"shufflevector {kind} {one}, {kind} poison, {mask}")
            wide = scope.known[value, width] = Value(name, value.dtype, width)
        result: Value = wide
        return result

    def lanes(self, scope: Scope, value: Value, chosen: Sequence[int]) -> Value:
        if value.width == 1 or list(chosen) == list(range(value.width)):
            return value
        if len(chosen) == 1:
            return Value(self.line(scope, f"extractelement {value}, i32 {chosen[0]}"), value.dtype)
        mask = f"<{len(chosen)} x i32> <{', '.join(f'i32 {lane}' for lane in chosen)}>"
        text = f"shufflevector {value}, {type_of(value.dtype, value.width)} poison, {mask}"
        return Value(self.line(scope, text), value.dtype, len(chosen))

    def assembled(self, scope: Scope, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value("poison", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = vector._replace(
                name=self.line(scope, f"insertelement {vector}, {scalar}, i32 {lane}")
            )
        return vector

    def operation(self, scope: Scope, expr: Expr, args: Sequence[Value]) -> Value:
        if expr.op == "constant":
            return Value(literal(expr.detail), expr.dtype)
        if expr.op == "after":
            return args[0]
        if expr.op == "call":
            return self._call_each_lane(scope, expr.detail, args)
        if expr.op == "elementary":
            return self._call_elementary(scope, expr, args)
        if expr.op == "rescue":
            return self._rescue(scope, expr.detail, *args)
        if expr.op == "cast":
            return self._cast(scope, args[0], expr.dtype)
        return Value(self.line(scope, self._instruction(expr, args)), expr.dtype, args[0].width)

    def _instruction(self, expr: Expr, args: Sequence[Value]) -> str:
        op, first = expr.op, args[0]
        kind, listed = first.dtype.kind, ", ".join(map(str, args))
        if op in _INTRINSICS:
            result = type_of(first.dtype, first.width)
            suffix = f"v{first.width}" * (first.width > 1) + f"f{8 * first.dtype.itemsize}"
            name = f"@llvm.{_INTRINSICS[op]}.{suffix}"
            self.declarations.add(f"declare {result} {name}({', '.join([result] * len(args))})")
            return f"call {result} {name}({listed})"
        if op in ("select", "neg"):
            return f"{'fneg' if op == 'neg' else op} {listed}"
        if op == "bitcast":
            return f"bitcast {first} to {type_of(expr.dtype, first.width)}"
        if op == "compare":
            relation = expr.detail
            if kind == "f":
                op = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
            else:
                sign = "" if relation in ("eq", "ne") else "s" if kind == "i" else "u"
                op = f"icmp {sign}{relation}"
        elif kind == "f":
            op = f"f{op}"
        elif op == "div":
            op = "sdiv"
        return f"{op} {first}, {args[1].name}"

    def _cast(self, scope: Scope, value: Value, dtype: DType) -> Value:
        source, target = value.dtype, type_of(dtype, value.width)
        is_signed, grows = source.kind == "i", dtype.itemsize > source.itemsize or source == BOOL
        if dtype.kind == source.kind == "f":
            op = "fpext" if grows else "fptrunc"
        elif dtype.kind == "f":
            op = "sitofp" if is_signed else "uitofp"
        elif source.kind == "f":
            # Out of range the result is arbitrary, as it is in NumPy, but it must be one number.
            name = self.line(
                scope, f"{'fptosi' if dtype.kind == 'i' else 'fptoui'} {value} to {target}"
            )
            return Value(self.line(scope, f"freeze {target} {name}"), dtype, value.width)
        elif grows:
            op = "sext" if is_signed else "zext"
        else:
            op = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        return Value(self.line(scope, f"{op} {value} to {target}"), dtype, value.width)

    def _call_each_lane(self, scope: Scope, symbol: str | int, args: Sequence[Value]) -> Value:
        if isinstance(symbol, str):
            self.declarations.add(f"declare double @{symbol}({', '.join(['double'] * len(args))})")
            callee, extra = f"@{symbol}", ""
        else:
            callee, extra = f"inttoptr (i64 {symbol} to ptr)", ", i32 0"
        results = []
        for lane in range(args[0].width):
            listed = ", ".join(str(self.lanes(scope, arg, [lane])) for arg in args)
            name = self.line(scope, f"call double {callee}({listed}{extra})")
            results.append(Value(name, args[0].dtype))
        return self.assembled(scope, results)

    def _call_elementary(self, scope: Scope, expr: Expr, args: Sequence[Value]) -> Value:
        # Padding to a few widths keeps down the number of versions to compile.
        width = args[0].width
        padded = width if width == 1 else -(-width // 4) * 4
        chosen = [min(lane, width - 1) for lane in range(padded)]
        listed = ", ".join(str(self.lanes(scope, arg, chosen)) for arg in args)
        address = self.routine_address(expr.detail, len(args), padded)
        call = f"call {type_of(FLOAT, padded)} inttoptr (i64 {address} to ptr)({listed})"
        return self.lanes(scope, Value(self.line(scope, call), FLOAT, padded), range(width))

    def _rescue(
        self, scope: Scope, symbol: str | int, is_hard: Value, quick: Value, *args: Value
    ) -> Value:
        """`quick`, except that the rare hard lanes go to a C function."""
        start, slow, end = self.fresh(), self.fresh(), self.fresh()
        bits = self.line(scope, f"bitcast {is_hard} to i{is_hard.width}")
        needed = self.line(scope, f"icmp ne i{is_hard.width} {bits}, 0")
        scope.lines += [f"br label %{start}", f"{start}:"]
        scope.lines += [f"br i1 {needed}, label %{slow}, label %{end}, !prof !0", f"{slow}:"]
        exact = self.line(
            scope, f"select {is_hard}, {self._call_each_lane(scope, symbol, args)}, {quick}"
        )
        scope.lines += [f"br label %{end}", f"{end}:"]
        choices = f"[{quick.name}, %{start}], [{exact}, %{slow}]"
        return quick._replace(
            name=self.line(scope, f"phi {type_of(quick.dtype, quick.width)} {choices}")
        )

    def address(self, buffer: Buffer, position: Index) -> str:
        """Where the first lane points, leaving out any atom that differs between lanes."""
        kind = type_of(buffer.dtype, in_memory=True)
        pointer, scope = self.base_of(buffer), self.floor
        terms = sorted(position.terms, key=lambda term: self.scope_of(term[0].axes).depth)
        for atom, step in terms:
            source = self.counters[atom] if type(atom) is Axis else self.value(atom)
            if type(atom) is Axis or source.width == 1:
                scope = self.scope_of(atom.axes)
                if (pointer, atom, step) not in scope.known:
                    steps = self.line(scope, f"mul nsw i64 {source.name}, {step}")
                    moved = self.line(scope, f"getelementptr {kind}, ptr {pointer}, i64 {steps}")
                    scope.known[pointer, atom, step] = moved
                pointer = scope.known[pointer, atom, step]
        return self._moved(scope, kind, pointer, position.offset)

    def _moved(self, scope: Scope, kind: str, pointer: str, steps: int | str) -> str:
        return (
            self.line(scope, f"getelementptr {kind}, ptr {pointer}, i64 {steps}")
            if steps
            else pointer
        )

    def pointers(self, scope: Scope, buffer: Buffer, position: Index) -> tuple[list[str], int]:
        """One pointer and how many elements follow it (backwards if negative), or one per lane."""
        kind, first = type_of(buffer.dtype, in_memory=True), self.address(buffer, position)
        vector = next((axis for axis in position.axes if self.counters[axis].width > 1), None)
        if vector is None:
            return [first], 1
        width, stride = self.counters[vector].width, position.stride(vector)
        if stride in (1, -1):
            return [self._moved(scope, kind, first, min(stride * (width - 1), 0))], stride * width
        pointers = [first] * width
        for (atom, step), lane in itertools.product(position.terms, range(width)):
            if atom is vector:
                pointers[lane] = self._moved(scope, kind, pointers[lane], step * lane)
            elif vector in atom.axes:
                index = self.lanes(scope, self.value(atom), [lane])
                steps = self.line(scope, f"mul nsw {index}, {step}")
                pointers[lane] = self._moved(scope, kind, pointers[lane], steps)
        return pointers, 1

    def load(self, scope: Scope, buffer: Buffer, position: Index) -> Value:
        pointers, run = self.pointers(scope, buffer, position)
        return self.assembled(scope, [self.read(scope, p, buffer.dtype, run) for p in pointers])

    def read(self, scope: Scope, pointer: str, dtype: DType, run: int) -> Value:
        kind = type_of(dtype, abs(run), in_memory=True)
        name = self.line(scope, f"load {kind}, ptr {pointer}, align {dtype.alignment}")
        if dtype == BOOL:
            name = self.line(scope, f"icmp ne {kind} {name}, zeroinitializer")
        value = Value(name, dtype, abs(run))
        return self.lanes(scope, value, range(-run)[::-1]) if run < 0 else value

    def write(self, scope: Scope, pointer: str, value: Value, run: int) -> None:
        value = self.lanes(scope, value, range(-run)[::-1]) if run < 0 else value
        kind, name = type_of(value.dtype, value.width, in_memory=True), value.name
        if value.dtype == BOOL:
            name = self.line(scope, f"zext {value} to {kind}")
        scope.lines.append(f"store {kind} {name}, ptr {pointer}, align {value.dtype.alignment}")

    def combine(self, scope: Scope, how: str, a: Value, b: Value) -> Value:
        """A step of an accumulation, as in `expressions.combined`."""
        kind = a.dtype.kind
        if kind == "b":
            text = f"{'and' if how == 'min' else 'or'} {a}, {b.name}"
        elif how == "add":
            text = f"{'fadd' if kind == 'f' else 'add'} {a}, {b.name}"
        else:
            test = {"f": "fcmp o", "i": "icmp s", "u": "icmp u"}[kind] + (
                "gt" if how == "max" else "lt"
            )
            wins = Value(self.line(scope, f"{test} {a}, {b.name}"), BOOL, a.width)
            if kind == "f":
                is_nan = self.line(scope, f"fcmp uno {a}, {a.name}")
                wins = wins._replace(name=self.line(scope, f"or {wins}, {is_nan}"))
            text = f"select {wins}, {a}, {b}"
        return a._replace(name=self.line(scope, text))

    def across_lanes(self, scope: Scope, how: str, value: Value) -> Value:
        odd_ones = []
        while (width := value.width) > 1:
            if width % 2:
                odd_ones.append(self.lanes(scope, value, [width - 1]))
            halves = (self.lanes(scope, value, range(k, k + width // 2)) for k in (0, width // 2))
            value = self.combine(scope, how, *halves)
        for odd_one in odd_ones:
            value = self.combine(scope, how, value, odd_one)
        return value
