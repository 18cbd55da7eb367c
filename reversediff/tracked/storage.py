"""The contents that a tracked array shares with its views."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn
from weakref import WeakSet

import numpy as np

from reversediff.errors import LostDerivativeError, NoRegion, at_user_line
from reversediff.primitives.core import INDEX, Update, Value
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import gather, pack, scatter, view, window, write_window
from reversediff.primitives.registry import unsupported
from reversediff.tracked.base import (
    Recorded,
    current_enclosure,
    current_tape,
    peek,
    record,
    snapshot,
)
from reversediff.tracked.real import TrackedReal

# Up to this many elements are read and written one by one, so that a loop over short rows
# passes them from one iteration to the next instead of carrying the whole array.
_FEW = 16

_new = object.__new__

# Shared objects, so that the commonest view is recognised by identity.
whole_layout = lru_cache(maxsize=1024)(Layout.contiguous)


class Storage:
    """An unchanging value plus the scalars written since, addressed by flat position.

    While nothing tracked has been written, `version` is a C-ordered plain array that belongs
    to this storage alone, and writes go straight into it. After that:

        y = x * 2       version = x * 2                         one instruction
        y[1] = s        version = x * 2, writes = {1: s}        none
        y[1] + y[0]     s, and element 0 of the version         one, the addition
        y.sum()         the writes go into a new version first
    """

    __slots__ = (
        *("__weakref__", "_is_in_doubt", "_is_merged", "_is_private", "_twins"),
        *("dtype", "is_spaced", "size", "version", "writes"),
    )
    # Set for one part of a complex array, between whose elements NumPy has the other part's.
    is_spaced: bool
    _is_in_doubt: bool
    _is_merged: bool
    _twins: "WeakSet[Storage]"

    def __init__(self, version: Value) -> None:
        self.version = version
        contents = version.primal if isinstance(version, Recorded) else version
        self.size = contents.size
        self.dtype = contents.dtype
        self.writes: dict[int, Value] = {}
        # True while no instruction can need the array in `version` again, so it may be reused.
        self._is_private = False

    @property
    def is_plain(self) -> bool:
        return not self.writes and type(self.version) is np.ndarray

    @property
    def has_unknown_order(self) -> bool:
        """Whether NumPy might not have laid this out in C order, as with `x.T * 2`."""
        return is_transposed(self.version)

    def may_share_with(self, copy: "Storage") -> None:
        """Note that NumPy might have made `copy` a view of this."""
        self.keep_unknown_order()
        copy.__class__, copy._twins, copy._is_in_doubt = _Twin, self._twins, False
        self._twins.add(copy)

    def may_span(self, parts: Sequence["Storage"]) -> None:
        """Note that this copy of those, which share nothing, might have been a view of them all."""
        for storage in (self, *parts):
            if type(storage) is Storage:
                storage.__class__, storage._is_in_doubt = _Twin, False
                storage._twins = WeakSet([storage])
        for part in parts:
            if type(part) is _Twin:
                self._twins.add(part)
                part._twins.add(self)

    def keep_unknown_order(self) -> None:
        if type(self) is Storage:
            self.__class__, self._twins = _Twin, WeakSet([self])
        self._is_in_doubt = True

    @property
    def twins(self) -> list["Storage"]:
        """The others that this may share memory with."""
        return [x for x in getattr(self, "_twins", ()) if x is not self and type(x) is _Twin]

    def may_be(self, other: "Storage") -> Callable[[], None]:
        """Note that the plain function may have had one array for both. This gives the undoing."""
        members = [self, *self.twins, other, *other.twins]
        before: list[Any] = [
            (x, type(x), getattr(x, "_twins", WeakSet[Storage]()), getattr(x, "_is_merged", False))
            for x in members
        ]
        group = WeakSet(members)
        for twin in members:
            if type(twin) is Storage:
                twin.__class__, twin._is_in_doubt = _Twin, False
            twin._twins, twin._is_merged = group, True

        def undo() -> None:
            for twin, kind, twins, was_merged in before:
                twin._twins, twin._is_merged = twins, was_merged
                if type(twin) is _Twin and not twin._is_in_doubt:
                    twin.__class__ = kind

        return undo

    def restorer(self) -> Callable[[], None]:
        """A function that undoes whatever is done to this from now on."""
        kind: Any = type(self)
        version, writes = self.version, dict(self.writes)
        twins, self._is_private = self.twins, False
        if writes and type(version) is np.ndarray:
            self.version = version.copy()  # Or holding it here would look like an alias.

        def restore() -> None:
            self.version, self.writes, self._is_private = version, writes, False
            if type(self) is _Outdated:
                self.__class__ = kind
            if twins:
                group = WeakSet([self, *twins])
                for twin in group:
                    twin._twins = group

        return restore

    def replace(self, version: Value) -> None:
        """Give this new contents, of which nothing is known about the order in memory."""
        self.version, self.writes, self._is_private = version, {}, False

    def outdate(self) -> None:
        """Refuse any further use, since a twin of this has been written to."""
        self.__class__, self.version, self.writes = _Outdated, NotImplemented, {}

    def give_up(self) -> None:
        """Refuse any further use, since code that we cannot follow has written to this."""
        self._refuse_if_aliased()
        if isinstance(self, _Twin):
            self._outdate_twins()
        self.__class__, self.version, self.writes = _Overwritten, NotImplemented, {}

    def element(self, position: int, origin: Any = None) -> Value:
        if self.writes and position in self.writes:
            return self.writes[position]
        version = self.version
        if type(version) is np.ndarray:
            return version.flat[position]
        tape, primal = version.tape, version.primal
        if not (ndim := primal.ndim):
            return TrackedReal(tape, version.reference, primal, origin, position)
        if tape.keeps_values:
            self._is_private = False
        # Loops come here for every `x[i]`, and a call of the constructor would double the cost.
        scalar = _new(TrackedReal)
        scalar.tape, scalar.reference = tape, version.reference + position + 1
        scalar.primal = primal[position] if ndim == 1 else primal.flat[position]
        scalar.origin, scalar._position, scalar._is_python = origin, position, False
        return scalar

    def look(self, layout: Layout, through: Callable[[Value], Value]) -> Value:
        """A view's elements, as `through` makes them plain, with nothing recorded."""
        whole = through(self.version)
        if self.writes or self._is_private:
            whole = np.array(whole, order="C")
            whole.put(list(self.writes), [through(scalar) for scalar in self.writes.values()])
        return view(whole, layout)

    def read(self, layout: Layout, shift: Value = None) -> Value:
        """A snapshot of a view."""
        is_current = not self.writes and type(self.version) is Recorded
        if is_current and shift is None and (version := self.version._snapshot()) is self.version:
            if layout is whole_layout(version.primal.shape):
                self._is_private = False
                return version
            if layout.size != self.size:
                return self._window(version, layout, None)
        is_whole = shift is None and layout.covers(self.size)
        if self.writes and shift is None and not is_whole and 0 < layout.size <= _FEW:
            return self._packed(layout)
        version = self._settled()
        if is_whole and layout.shape == version.shape:
            self._is_private = False
            return version
        return self._window(version, layout, shift)

    def _window(self, version: Value, layout: Layout, shift: Value) -> Value:
        self._is_private = self._is_private and 2 * layout.size < self.size
        params = {"shape": layout.shape, "strides": layout.strides}
        compute = _copy_of_window if self._is_private else None
        return record(window, [version, _offset(layout, shift)], params, compute)

    def gather(self, positions: Value) -> Value:
        return record(gather, [self._settled(), snapshot(positions)], {})

    def write_element(self, position: int, scalar: Value) -> None:
        if self.is_plain:
            if not isinstance(scalar, Recorded):
                self.version.flat[position] = scalar
                return
            self._refuse_if_aliased()
        if type(scalar) is Recorded or (type(scalar) is TrackedReal and scalar._is_python):
            scalar = TrackedReal(scalar.tape, scalar.reference, scalar.primal)
        self.writes[position] = scalar

    def write(self, layout: Layout, shift: Value, values: Value) -> None:
        """Write a snapshot that has the view's shape and this storage's dtype."""
        is_recorded = isinstance(values, Recorded)
        if shift is None and layout.covers(self.size) and (is_recorded or not self.is_plain):
            self._refuse_if_aliased()
            self.version = in_c_order(values) if is_recorded else np.array(values, order="C")
            self.writes, self._is_private = {}, False
        elif shift is None and layout.size <= _FEW and (is_recorded or not self.is_plain):
            source = Storage(values if is_recorded else np.array(values))
            for index, position in enumerate(layout.positions().ravel().tolist()):
                self.write_element(position, source.element(index))
        else:
            self.update(write_window, _offset(layout, shift), values, strides=layout.strides)

    def update(self, update: Update, *operands: Value, **params: Any) -> None:
        def in_place(base: Value, *rest: Value, **params: Any) -> Value:
            update.in_place(base, *rest, **params)
            return base

        recorded = [operand for operand in operands if isinstance(operand, Recorded)]
        if self.is_plain and not recorded:
            in_place(self.version, *operands, **params)
            return
        self._refuse_if_aliased()
        version = self._settled()
        reuse = self._is_private and all(
            x.tape is version.tape and isinstance(x.primal, np.ndarray | np.generic)
            for x in recorded
        )
        self.version = record(update, [version, *operands], params, in_place if reuse else None)
        if isinstance(self.version, Recorded):
            is_nested = type(self.version.primal) is not np.ndarray
            self._is_private = not is_nested and not self.version.tape.is_replayed

    def _packed(self, layout: Layout) -> Value:
        positions = layout.positions().ravel().tolist()
        parts = [snapshot(self.element(position)) for position in positions]
        return parts[0] if not layout.shape else record(pack, parts, {"shape": layout.shape})

    def _settled(self) -> Value:
        """The current contents as one value, with the scalar writes folded in."""
        writes, enclosure = self.writes, current_enclosure.get()
        if enclosure is not None and enclosure.shuts_out(self.version, *writes.values()):
            with enclosure.opened():
                version = self._settled()
            self._is_private = False
            return snapshot(version)
        if writes and (tape := current_tape.get()) is not None and tape.speculation is not None:
            tape.speculation.keep(self)
        if writes and self.has_unknown_order:
            self.keep_unknown_order()
        if writes and (self.size <= _FEW or 2 * len(writes) > self.size):
            self.version = self._packed(Layout.contiguous(self.version.shape))
            self.writes, self._is_private = {}, False
        elif writes:
            parts = [snapshot(scalar) for scalar in writes.values()]
            values = record(pack, parts, {"shape": (len(parts),)})
            self.writes = {}
            # This is no new write, so it leaves any twins as they are.
            Storage.update(self, scatter, np.array(list(writes), INDEX), values)
        version = snapshot(self.version)
        if not isinstance(version, Recorded) and (writes or version is not self.version):
            self.version, self._is_private = np.array(version, order="C"), False
            return self.version
        return version

    def _refuse_if_aliased(self) -> None:
        """Called before `version` is replaced."""
        if self.has_unknown_order:
            self.keep_unknown_order()
        # The two references are this storage's and the call's; any other is a plain view.
        if self.is_plain and sys.getrefcount(self.version) > 2:
            raise LostDerivativeError(
                at_user_line(
                    "This writes a tracked value into an array of which other code still holds a",
                    "plain view, and that view would not see it. Give that code a copy instead.",
                )
            )


class _Twin(Storage):
    """A storage that NumPy might share with others, depending on an order or on a branch.

    That matters only if one of them is written and another is then read, which is refused.
    """

    __slots__ = ()

    @property
    def has_unknown_order(self) -> bool:
        return self._is_in_doubt or is_transposed(self.version)

    def write_element(self, position: int, scalar: Value) -> None:
        self._outdate_twins()
        super().write_element(position, scalar)

    def write(self, layout: Layout, shift: Value, values: Value) -> None:
        self._outdate_twins()
        super().write(layout, shift, values)

    def update(self, update: Update, *operands: Value, **params: Any) -> None:
        self._outdate_twins()
        super().update(update, *operands, **params)

    def _outdate_twins(self) -> None:
        for twin in self.twins:
            twin.outdate()
        if len(self._twins) > 1:
            self._twins = WeakSet([self])


class _Outdated(Storage):
    __slots__ = ()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        if getattr(self, "_is_merged", False):
            raise NoRegion("uses an array that may have been written to under another name")
        raise unsupported(
            "An array that may share its memory",
            "whether it sees a write to another depends on their order in memory, or on how SciPy "
            "stores a sparse matrix; use flatten() or copy() first",
        )

    element = look = read = gather = write_element = write = update = _refuse


class _Overwritten(Storage):
    __slots__ = ()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise LostDerivativeError(
            at_user_line(
                "This uses an array that a primitive, or a skipped function, has written into.",
                "A tape cannot follow that write. Have the function copy its argument first.",
            )
        )

    element = look = read = gather = write_element = write = update = _refuse


class Borrowed(Storage):
    """The memory of a plain array, seen at a tracked index. Its owner could not follow a write."""

    __slots__ = ()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise LostDerivativeError(
            at_user_line(
                "This writes into a plain array, through a row that a tracked index chose.",
                "Take a .copy() of the row, or of the array before you index it.",
            )
        )

    write_element = write = update = give_up = _refuse


def is_transposed(value: Value) -> bool:
    """Whether the axes of a snapshot's numbers lie in memory in another order than C's."""
    if not isinstance(value, Recorded) or value.primal.ndim < 2:
        return False
    if (array := peek(value)).flags.c_contiguous:
        return False
    steps = [
        abs(step) for step, n in zip(array.strides, array.shape, strict=True) if step and n > 1
    ]
    return steps != sorted(steps, reverse=True)


def in_c_order(value: Value) -> Value:
    """A snapshot for an array that NumPy would surely have in C order."""
    is_due = is_transposed(value)
    return Recorded(value.tape, value.reference, value.primal.copy()) if is_due else value


def _offset(layout: Layout, shift: Value) -> Value:
    if shift is None:
        return INDEX.type(layout.offset)
    return snapshot(shift + layout.offset if layout.offset else shift)


def _copy_of_window(base: Value, offset: Value, **params: Any) -> Value:
    return window(base, offset, **params).copy()
