"""Statements as an LLVM module.

Its function `core(arena, arguments, threads)` takes a table of pointers to the inputs and then
the outputs, and returns a Status. Vectorising and hoisting are done here rather than by LLVM,
which makes them predictable and compiles several times faster.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from reversediff.native.ir.expressions import Buffer, identity_of
from reversediff.native.ir.indices import Axis, Index, iterations, vector_ranges
from reversediff.native.ir.statements import (
    WHOLE_SUM,
    Address,
    Callback,
    Delivery,
    Kernel,
    LibraryCall,
    Repeat,
    Statement,
    Store,
)
from reversediff.native.llvm.maths_library import routine_address
from reversediff.native.llvm.python_calls import call_back
from reversediff.native.llvm.threads import SHARE_AMONG_THREADS
from reversediff.native.llvm.values import (
    UNLIKELY,
    Counter,
    Scope,
    Value,
    ValueWriter,
    literal,
    type_of,
)
from reversediff.native.schedule.arena import Arena
from reversediff.native.schedule.cases import Cases
from reversediff.native.symbols import fortran_integer, linear_algebra_routine
from reversediff.primitives.core import Outcome


class Status(IntEnum):
    DONE = 0
    LEFT_THE_PATH = 1
    RAISED = -1  # The exception is pending in the thread.


class Module:
    """The text of a program, and what must outlive its machine code.

    Args:
        callee: A Python function of a callback's number and the address of a table of its
            pointers, which returns a Status.
    """

    def __init__(
        self, statements: Sequence[Statement], failed: Buffer, arena: Arena, callee: object
    ) -> None:
        self.arena = arena
        self.callee = callee
        self.declarations = {UNLIKELY}
        self.functions: list[str] = []
        self.constants: list[Any] = []
        self.callbacks: list[Callback] = []
        core = _Function(self)
        core.block(statements)
        flag = core.values.load(core.values.floor, failed, Index())
        status = core.values.line(core.values.floor, f"zext {flag} to i32")
        core.finish("i32 @core(ptr %arena, ptr %arguments, i64 %threads)", f"ret i32 {status}")

    def text(self, *entry_points: str) -> str:
        return "\n".join([*sorted(self.declarations), *self.functions, *entry_points])


def _is_clearing(kernel: Kernel) -> bool:
    """Whether a kernel only zeroes a long range, which the C library does fastest."""
    size = iterations(kernel.axes)
    if len(kernel.stores) > 1 or size < 1024:
        return False
    position = kernel.stores[0].position
    is_range = position.axes == set(kernel.axes) and position.visits_each_once(position.axes)
    is_range &= position.bounds() == (position.offset, position.offset + size - 1)
    return is_range and kernel.stores[0].is_zeroing


class _Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.values = ValueWriter(self._base_of, module.declarations, routine_address)
        self.entry = Scope()
        self._body = self.values.floor

    def finish(self, signature: str, last_line: str) -> None:
        lines = [f"define {signature} nounwind {{", *self.entry.lines, *self._body.lines, last_line]
        self.module.functions.append("\n".join([*lines, "}"]))

    def _local(self, kind: str) -> str:
        return self.values.line(self.entry, f"alloca {kind}")

    def _base_of(self, buffer: Buffer) -> str:
        if buffer not in self.entry.known:
            if buffer.contents is not None:
                self.module.constants.append(buffer.contents)
                text = f"inttoptr i64 {buffer.contents.ctypes.data} to ptr"
            elif buffer.slot is not None:
                slot = f"getelementptr ptr, ptr %arguments, i64 {buffer.slot}"
                text = f"load ptr, ptr {self.values.line(self.entry, slot)}"
            elif buffer in self.module.arena.offsets:
                text = f"getelementptr i8, ptr %arena, i64 {self.module.arena.offsets[buffer]}"
            else:
                kind = type_of(buffer.dtype, in_memory=True)
                text = f"alloca [{max(buffer.size, 1)} x {kind}], align {buffer.dtype.alignment}"
            self.entry.known[buffer] = self.values.line(self.entry, text)
        return str(self.entry.known[buffer])

    def block(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Cases):
                self._cases(statement)
            elif isinstance(statement, Kernel):
                self._kernel(statement)
            elif isinstance(statement, LibraryCall):
                self._library_call(statement)
            elif isinstance(statement, Callback):
                self._callback(statement)
            elif isinstance(statement, Delivery):
                self._deliver(statement)
            elif statement.is_parallel:
                self._parallel(statement)
            else:
                self._repeat(statement)

    def _repeat(self, repeat: Repeat) -> None:
        values, outer = self.values, self.values.floor
        bases = {buffer: self._base_of(buffer) for buffer in repeat.swapped}
        with self._loop(outer, repeat.counter, range(repeat.counter.extent)) as inner:
            values.floor = inner
            is_odd = values.line(inner, f"trunc i64 {values.counters[repeat.counter].name} to i1")
            for pair in repeat.swaps:
                for own, other in pair, pair[::-1]:
                    choice = f"select i1 {is_odd}, ptr {bases[other]}, ptr {bases[own]}"
                    self.entry.known[own] = values.line(inner, choice)
            self.block(repeat.body)
        values.floor = outer
        self.entry.known.update(bases)

    @contextmanager
    def _loop(self, outer: Scope, axis: Axis, steps: range) -> Iterator[Scope]:
        """Open a loop that takes `steps.step` lanes at a time."""
        values, inner = self.values, Scope(outer)
        before, head, latch, end, name = (values.fresh() for _ in range(5))
        counter = f"%{name}" if len(steps) > 1 else str(steps.start)
        values.counters[axis] = Counter(counter, inner, steps.step)
        yield inner
        del values.counters[axis]
        if len(steps) == 1:
            outer.lines += inner.lines
            return
        outer.lines += [
            *(f"br label %{before}", f"{before}:", f"br label %{head}", f"{head}:"),
            f"{counter} = phi i64 [{steps.start}, %{before}], [{counter}.next, %{latch}]",
            *inner.lines,
            *(f"br label %{latch}", f"{latch}:"),
            f"{counter}.next = add nuw nsw i64 {counter}, {steps.step}",
            f"{counter}.more = icmp ne i64 {counter}.next, {steps.stop}",
            *(f"br i1 {counter}.more, label %{head}, label %{end}", f"{end}:"),
        ]

    def _kernel(self, kernel: Kernel) -> None:
        floor = self.values.floor
        if not kernel.axes:
            self._stores(floor, kernel.stores, {})
            return
        if _is_clearing(kernel):
            buffer, position = kernel.stores[0][:2]
            start = self.values.address(buffer, position._replace(terms=()))
            length = iterations(kernel.axes) * buffer.dtype.itemsize
            self.module.declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
            floor.lines.append(
                f"call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {length}, i1 0)"
            )
            return
        # A kernel's own scope keeps what it hoists from outliving later writes.
        self.values.floor = own = Scope(floor)
        self._nest(own, kernel, 0)
        floor.lines += own.lines
        self.values.floor = floor

    def _cases(self, kernel: Cases) -> None:
        values, floor, end = self.values, self.values.floor, self.values.fresh()

        def arm(stores: Sequence[Store]) -> list[str]:
            values.floor = own = Scope(floor)
            own.known |= floor.known
            self._stores(own, stores, {})
            values.floor = floor
            return [*own.lines, f"br label %{end}"]

        for test, stores in kernel.cases:
            taken, passed = values.fresh(), values.fresh()
            branch = f"br {values.value(test)}, label %{taken}, label %{passed}"
            floor.lines += [branch, f"{taken}:", *arm(stores), f"{passed}:"]
        floor.lines += [*arm(kernel.stores), f"{end}:"]

    def _nest(self, outer: Scope, kernel: Kernel, level: int) -> None:
        axis, values = kernel.axes[level], self.values
        whole = {store.buffer for store in kernel.stores if store.combine == WHOLE_SUM}
        stores = [s._replace(combine="add") if s.combine == WHOLE_SUM else s for s in kernel.stores]
        width = kernel.width if axis is kernel.vector_axis else 1
        for steps in vector_ranges(axis.extent, width, is_innermost=axis is kernel.axes[-1]):
            held: dict[Store, tuple[str, Value]] = {}
            with self._loop(outer, axis, steps) as inner:
                if level + 1 < len(kernel.axes):
                    self._nest(inner, kernel, level + 1)
                    continue
                lanes = max(values.counters[each].width for each in kernel.axes)
                for store in stores:
                    if store.combine and axis not in store.position.axes and store not in held:
                        held[store] = self._accumulator(outer, store, lanes)
                self._stores(inner, stores, held)
            for store, (slot, start) in held.items():
                total = values.line(outer, f"load {type_of(start.dtype, start.width)}, ptr {slot}")
                final = store._replace(combine=None) if store.buffer in whole else store
                self._store(outer, final, start._replace(name=total))

    def _accumulator(self, scope: Scope, store: Store, width: int) -> tuple[str, Value]:
        """A register that stands in for one place in memory throughout the innermost loop."""
        dtype = store.buffer.dtype
        start = Value(literal(dtype.type(identity_of(store.combine or "", dtype))), dtype)
        start = self.values.widened(scope, start, width)
        slot = self._local(type_of(dtype, width))
        scope.lines.append(f"store {start}, ptr {slot}")
        return slot, start

    def _stores(
        self, scope: Scope, stores: Sequence[Store], held: dict[Store, tuple[str, Value]]
    ) -> None:
        values = self.values
        width = max((c.width for c in values.counters.values()), default=1)
        for root in Kernel((), list(stores)).roots:
            values.value(root)
        for store in stores:
            value = values.widened(scope, values.value(store.value), width)
            if store not in held:
                self._store(scope, store, value)
                continue
            slot, start = held[store]
            total = values.line(scope, f"load {type_of(start.dtype, width)}, ptr {slot}")
            total = str(self._accumulated(scope, store, start._replace(name=total), value))
            scope.lines.append(f"store {total}, ptr {slot}")

    def _accumulated(self, scope: Scope, store: Store, total: Value, value: Value) -> Value:
        values, term = self.values, store.value
        if store.combine != "add" or term.op != "mul" or term.dtype.kind != "f":
            return values.combine(scope, store.combine or "", total, value)
        factors = [values.widened(scope, values.value(arg), total.width) for arg in term.args]
        return values.operation(scope, term.apply("muladd", term, term), [*factors, total])

    def _store(self, scope: Scope, store: Store, value: Value) -> None:
        values = self.values
        pointers, run = values.pointers(scope, store.buffer, store.position)
        if len(pointers) > 1:
            parts = [values.lanes(scope, value, [lane]) for lane in range(value.width)]
        elif abs(run) < value.width and store.combine:
            parts = [values.across_lanes(scope, store.combine, value)]
        else:
            parts = [
                value if abs(run) == value.width else values.lanes(scope, value, [value.width - 1])
            ]
        for pointer, part in zip(pointers, parts, strict=True):
            if store.combine:
                old = values.read(scope, pointer, part.dtype, run)
                part = values.combine(scope, store.combine, old, part)
            values.write(scope, pointer, part, run)

    def _library_call(self, call: LibraryCall) -> None:
        routine = call.routine
        address = linear_algebra_routine(routine) if isinstance(routine, str) else routine
        listed = ", ".join(f"ptr {self._pointer_to(argument)}" for argument in call.arguments)
        self.values.floor.lines.append(f"call void inttoptr (i64 {address} to ptr)({listed})")

    def _pointer_to(self, argument: Any) -> str:
        if isinstance(argument, Address):
            return self.values.address(*argument)
        if isinstance(argument, list):
            return self._table(list(map(self._pointer_to, argument)))
        if isinstance(argument, ctypes.c_void_p):
            return f"inttoptr (i64 {argument.value or 0} to ptr)"
        scalar = np.uint8(argument[0]) if isinstance(argument, bytes) else argument
        scalar = fortran_integer().type(scalar) if isinstance(scalar, int) else scalar
        slot = self._local(type_of(scalar.dtype))
        self.values.floor.lines.append(f"store {Value(literal(scalar), scalar.dtype)}, ptr {slot}")
        return slot

    def _return_if(self, condition: str, status: Status | str) -> None:
        leave, go_on = self.values.fresh(), self.values.fresh()
        self.values.floor.lines += [
            f"br i1 {condition}, label %{leave}, label %{go_on}, !prof !0",
            *(f"{leave}:", f"ret i32 {status}", f"{go_on}:"),
        ]

    def _return_if_failed(self, failed: Buffer) -> None:
        flag = self.values.load(self.values.floor, failed, Index())
        self._return_if(flag.name, Status.LEFT_THE_PATH)

    def _deliver(self, delivery: Delivery) -> None:
        self._return_if_failed(delivery.failed)
        self.module.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        for result, target in zip(delivery.results, delivery.targets, strict=True):
            self.values.floor.lines.append(
                f"call void @llvm.memcpy.p0.p0.i64(ptr {self._base_of(target)}, "
                f"ptr {self._base_of(result)}, i64 {result.size * result.dtype.itemsize}, i1 0)"
            )

    def _table(self, pointers: Sequence[str]) -> str:
        table, scope = self._local(f"[{len(pointers)} x ptr]"), self.values.floor
        for k, pointer in enumerate(pointers):
            slot = self.values.line(scope, f"getelementptr ptr, ptr {table}, i64 {k}")
            scope.lines.append(f"store ptr {pointer}, ptr {slot}")
        return table

    def _callback(self, callback: Callback) -> None:
        values, scope = self.values, self.values.floor
        self._return_if_failed(callback.failed)
        table = self._table([self._base_of(b) for b in (*callback.operands, *callback.results)])
        self.module.declarations.add(call_back(self.module.callee))
        number = len(self.module.callbacks)
        self.module.callbacks.append(callback)
        declined, done = values.fresh(), values.fresh()
        if (own := callback.compiled) and own.routine:
            call = (
                f"inttoptr (i64 {own.routine} to ptr)(i64 {own.context.ctypes.data}, ptr {table})"
            )
            outcome = values.line(scope, f"call i32 {call}")
            has_raised = values.line(scope, f"icmp eq i32 {outcome}, {Outcome.RAISED}")
            self._return_if(has_raised, Status.RAISED)
            is_done = values.line(scope, f"icmp eq i32 {outcome}, {Outcome.DONE}")
            scope.lines += [f"br i1 {is_done}, label %{done}, label %{declined}", f"{declined}:"]
        status = values.line(scope, f"call i32 @call_back(i32 {number}, ptr {table})")
        self._return_if(values.line(scope, f"icmp ne i32 {status}, {Status.DONE}"), status)
        scope.lines += [f"br label %{done}", f"{done}:"]

    def _parallel(self, repeat: Repeat) -> None:
        name, chunk = f"@chunk{len(self.module.functions)}", _Function(self.module)
        chunk.values.counters[repeat.counter] = Counter("%chunk", chunk.values.floor)
        chunk.block(repeat.body)
        chunk.finish(f"internal void {name}(ptr %arena, ptr %arguments, i64 %chunk)", "ret void")
        self.module.declarations.add(SHARE_AMONG_THREADS)
        self.values.floor.lines.append(
            f"call void @share(ptr {name}, ptr %arena, ptr %arguments, "
            f"i64 {repeat.counter.extent}, i64 %threads)"
        )
