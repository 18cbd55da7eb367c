"""A tape as columns, with no Python object for a scalar instruction.

Values are numbered: instructions from 0 up, and leaves (inputs and constants) from -1 down. An
operand is a *reference*, one integer that names either a whole value or one element of it. That
is why reading `x[i]` records nothing.
"""

import itertools
import sys
import threading
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from reversediff.bounds import current_limits
from reversediff.errors import TapeLimitError, at_user_line
from reversediff.primitives.core import (
    FLOAT,
    Primitive,
    Value,
    compact,
    is_float,
    pick,
    spec_of,
)
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.movement import window
from reversediff.sites import Site, user_frame
from reversediff.tape.contents import lasting_copy, same_bits
from reversediff.tape.numpy_state import raises_float_errors

# A reference is `number << ELEMENT_BITS`, plus `1 + position` for one element.
ELEMENT_BITS = 35
ELEMENT_MASK = (1 << ELEMENT_BITS) - 1

# Constants above this size are compared with their earlier copy rather than copied again.
_WORTH_SHARING = 64
_SAMPLES = 8
_MOST_SHARED_NUMBERS = 256

# The bytes of arrays that any recording may hold. A higher limit on dense_bytes raises this too.
_ALLOWANCE = 2**31

# Results that are dropped count too, at a discount, or an endless loop over large arrays would
# take hours to reach the limit on instructions.
DROPPED_PER_HELD = 64

_ARRAY_HEADER = 128

_levels = itertools.count(1)


class Purpose(Enum):
    """What a tape is recorded for, which decides what a Param is to it."""

    ONE_CALL = auto()  # A constant.
    REPLAY = auto()  # An input, read afresh.
    PARAMS = auto()  # An input, differentiated.


class Kind:
    """What instructions that do the same thing to operands of the same shapes have in common.

    Attributes:
        are_floats: For each operand, whether it is of a kind that has derivatives.
        is_scalar: Whether this is a function of float64 scalars, under the plain chain rule.
    """

    __slots__ = (
        *("primitive", "params", "operand_specs", "spec"),
        *("arity", "are_floats", "is_scalar", "bytes"),
    )

    def __init__(
        self, primitive: Primitive, params: dict[str, Any], operand_specs: Sequence[Any], spec: Any
    ) -> None:
        self.primitive = primitive
        self.params = params
        self.operand_specs = operand_specs
        self.arity = len(operand_specs)
        self.spec = spec
        self.are_floats = [type(x) is not list and is_float(x) for x in operand_specs]
        self.is_scalar = (
            isinstance(primitive, Elementwise)
            and primitive.partials is not None
            and all(x == ((), FLOAT) for x in (*operand_specs, spec))
        )
        is_shared = primitive is pick or primitive is window
        results = [] if is_shared else spec if type(spec) is list else [spec]
        self.bytes: int = sum(part.size * part.dtype.itemsize for part in results)
        self.bytes += _ARRAY_HEADER if type(spec) is list or spec.shape else 0


# Kinds outlive their tapes, since making them is a large part of what a short recording costs.
_shared_kinds: dict[Any, Kind] = {}
_MOST_SHARED_KINDS = 2048
_MOST_SHARED_OPERANDS = 8


def _kind_for(
    key: Any, primitive: Primitive, params: dict[str, Any], operands: Sequence[Value], result: Value
) -> Kind:
    key = key, *params
    if (kind := _shared_kinds.get(key)) is None:
        kind = Kind(primitive, params, [spec_of(operand) for operand in operands], spec_of(result))
        # A user's primitive, or a parameter such as a graph, may hold on to the user's data.
        is_ours = primitive.is_builtin and _is_light(tuple(params.values()))
        if is_ours and len(operands) <= _MOST_SHARED_OPERANDS:
            if len(_shared_kinds) >= _MOST_SHARED_KINDS:
                _shared_kinds.clear()
            _shared_kinds[key] = kind
    return kind


def _is_light(param: Any) -> bool:
    return all(map(_is_light, param)) if type(param) is tuple else isinstance(param, int | np.dtype)


class Mark(NamedTuple):
    """A point that a tape has reached."""

    instructions: int
    operands: int
    bytes_left: int


class Tape:
    """Instructions in the order they ran.

    Attributes:
        kinds, sites, values: One entry per instruction.
        operands: The references of every instruction, end to end.
        leaves: The values of inputs and constants. Number `n` is at `~n`.
        inputs: For each input's number, whether it is differentiated.
        captured: The references of the leaves, inputs aside, that an enclosing recording tracks.
        keeps_values: Whether array results are kept, as a sweep without a replay needs.
        level: Higher for a later tape, so of two nested recordings it picks the inner one.
        writer: The thread that may append scalars by the short cut, or None if none may.
        is_open: False once the recording has ended.
        is_replayed: True once `values` are newer than those that tracked objects hold.
        squares: For the result of an `abs` or a norm, how to square it without the kink.
        keys: By the plain bytes of an array, what `tobytes` gave and which contents it was for.
        missed_key: What to say of a lookup that real bytes would not have missed, if there was one.
        outer: The recording in progress that this one runs inside, if any.
        params: For each Param that has become an input, its value on this tape.
        memo: What called graphs and primitives keep for as long as the recording lasts.
        recent_sites: The last site met at each offset into bytecode, which may be another code's.
        known_kinds: By primitive, the values of its parameters, and each operand's shape and dtype.
        watchers: What learns the assumptions of this recording and those around it, if any does.
        has_python_numbers: Whether Python's own arithmetic or types have come into it.
        lists: The storages of the inputs that were given as lists.
        raising: A line that ran while floating-point errors or warnings could steer the function.
        speculation: The region that is being recorded, if any. Its values are only examples.
        is_sample: Whether it records one of many calls of a solver's callback.
        mixed_types: The types of numbers that a region has merged with those of another type.
        undecided: The references of numbers that are Python's or NumPy's as a `max` has gone.
    """

    def __init__(
        self,
        *,
        keeps_values: bool = True,
        purpose: Purpose = Purpose.ONE_CALL,
        outer: "Tape | None" = None,
    ) -> None:
        self.purpose = purpose
        self.outer = outer
        self.params: dict[Any, Value] = {}
        self.memo: dict[Any, Any] = {}
        self.watchers: tuple[Any, ...] = outer.watchers if outer is not None else ()
        self.raising: Site | None = None
        self.speculation: Any = None
        self.mixed_types: frozenset[type] = frozenset()
        self.undecided: set[int] = set()
        self.has_python_numbers = self.is_sample = False
        self.lists: WeakSet[Any] = WeakSet()
        self.kinds: list[Kind] = []
        self.sites: list[Site] = []
        self.values: list[Value] = []
        self.operands = array("q")
        self.leaves: list[Value] = []
        self.inputs: dict[int, bool] = {}
        self.captured: list[int] = []
        self.keeps_values = keeps_values
        self.level = next(_levels)
        self.writer: int | None = threading.get_ident()
        self.is_open = True
        self.is_replayed = False
        self.squares: dict[int, Callable[[], Value]] = {}
        self.keys: dict[bytes, Any] = {}
        self.missed_key: str | None = None
        self.limit = current_limits().instructions
        self.recent_sites: dict[int, Site] = {}
        self._known_sites: dict[int, Site] = {}
        self.known_kinds: dict[Any, Kind] = {}
        self._numbers: dict[float, int] = {}
        self._copies: dict[Any, int] = {}
        self._varies = bytearray()
        self._scanned_operands = 0
        self._bytes_left = self._byte_limit = max(current_limits().dense_bytes, _ALLOWANCE)

    def __len__(self) -> int:
        return len(self.kinds)

    def close(self) -> None:
        self.is_open, self.writer, self.outer = False, None, None
        self.squares.clear()
        self.keys.clear()
        self.memo.clear()

    def mark(self) -> Mark:
        return Mark(len(self.kinds), len(self.operands), self._bytes_left)

    def cut(self, mark: Mark) -> None:
        """Drop the instructions since `mark`. Leaves stay, since the caller may still hold them."""
        count, operands, self._bytes_left = mark
        del self.kinds[count:], self.sites[count:], self.values[count:], self.operands[operands:]
        for reference in [each for each in self.squares if each >> ELEMENT_BITS >= count]:
            del self.squares[reference]
        if len(self._varies) > count:
            self._varies, self._scanned_operands = self._varies[:count], operands

    def add_input(self, value: Value, *, differentiated: bool = True) -> int:
        reference = self.add_leaf(value)
        self.inputs[reference >> ELEMENT_BITS] = differentiated
        return reference

    def add_leaf(self, value: Value) -> int:
        self.leaves.append(value)
        return -len(self.leaves) << ELEMENT_BITS

    def add_captured(self, value: Value) -> int:
        """Add a constant that an enclosing recording tracks."""
        self.captured.append(reference := self.add_leaf(value))
        return reference

    def add_number(self, number: float) -> int:
        """Add a float64 constant, or find it again, since loops repeat the same few."""
        if (reference := self._numbers.get(number)) is None:
            reference = self.add_leaf(np.float64(number))
            # The two zeros are equal, so neither may stand for the other.
            if number and len(self._numbers) < _MOST_SHARED_NUMBERS:
                self._numbers[number] = reference
        return reference

    def add_constant(self, value: Value) -> int:
        """Add a leaf that later changes to `value` cannot reach."""
        if type(value) is not np.ndarray:
            return self.add_leaf(value)
        if value.size > _WORTH_SHARING:
            return self._add_shared_copy(value)
        self._hold(value.nbytes + _ARRAY_HEADER)
        return self.add_leaf(value.copy("K") if value.ndim else value[()])

    def _add_shared_copy(self, value: Value) -> int:
        """Find a constant by its contents, since a loop may compute it anew at every step.

        A few elements usually identify it. A checksum is taken only if they mistake it.
        """
        core = compact(value)
        sample = core.flat[:: core.size // _SAMPLES + 1].tobytes()
        key: Any = value.shape, value.strides, value.dtype, sample
        if (known := self._copies.get(key)) is not None:
            if same_bits(compact(self.value_of(known)), core):
                return known
            known = self._copies.get(key := (key, zlib.crc32(core.tobytes("A"))))
        if known is None or not same_bits(compact(self.value_of(known)), core):
            copy = lasting_copy(core)
            self._hold(copy.nbytes)
            whole = copy if copy.shape == value.shape else np.broadcast_to(copy, value.shape)
            known = self._copies[key] = self.add_leaf(whole)
        return known

    def append(
        self,
        primitive: Primitive,
        params: dict[str, Any],
        references: list[int],
        operands: Sequence[Value],
        result: Value,
    ) -> int:
        """Record one instruction at the user's running line, and return its reference."""
        kind = self.kind_of(primitive, params, operands, result)
        number = len(self.kinds)
        if number >= self.limit:
            raise self.too_long()
        if result is not operands[0]:
            self.count_result(kind)
        self.kinds.append(kind)
        self.sites.append(self.site_at(sys._getframe(2)))
        self.values.append(result if self.keeps_values else None)
        self.operands.fromlist(references)
        return number << ELEMENT_BITS

    def kind_of(
        self,
        primitive: Primitive,
        params: dict[str, Any],
        operands: Sequence[Value],
        result: Value,
    ) -> Kind:
        parts = [primitive, *params.values()]
        for x in operands:
            parts.append(tuple(spec_of(x)) if type(x) is tuple else (x.shape, x.dtype))
        if (kind := self.known_kinds.get(key := tuple(parts))) is None:
            kind = self.known_kinds[key] = _kind_for(key, primitive, params, operands, result)
        return kind

    def count_result(self, kind: Kind) -> None:
        self._hold(kind.bytes if self.keeps_values else kind.bytes // DROPPED_PER_HELD)

    def site_at(self, frame: FrameType) -> Site:
        frame = user_frame(frame)
        # Bytecode lies inside its code object, so this sum is unique to one operation.
        key = id(frame.f_code) + frame.f_lasti
        if (site := self._known_sites.get(key)) is None:
            site = self._known_sites[key] = Site.of(frame)
            if self.watchers and raises_float_errors():
                self.note_raising(site)
        self.recent_sites[frame.f_lasti] = site
        return site

    def note_python_number(self) -> None:
        if not self.has_python_numbers:
            self.has_python_numbers = True
            if self.outer is not None:
                self.outer.note_python_number()

    def note_raising(self, site: Site) -> None:
        self.raising = site
        if self.outer is not None:
            self.outer.note_raising(site)

    def _hold(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise TapeLimitError(
                at_user_line(
                    f"The recording has outgrown its {self._byte_limit:,} bytes of arrays.",
                    "Is this loop endless? If not, wrap its body in reversediff.checkpoint,",
                    "or raise the limit: with reversediff.limits(dense_bytes=...).",
                )
            )

    def too_long(self) -> TapeLimitError:
        return TapeLimitError(
            at_user_line(
                f"The recording has reached {self.limit:,} instructions. Is this loop endless?",
                "If not, use array operations, wrap the loop's body in reversediff.subtape,",
                "or raise the limit: with reversediff.limits(instructions=...).",
            )
        )

    def value_of(self, reference: int) -> Value:
        number, element = reference >> ELEMENT_BITS, reference & ELEMENT_MASK
        value = self.values[number] if number >= 0 else self.leaves[~number]
        return value.flat[element - 1] if element else value

    def instructions(self) -> Iterator[tuple[Kind, Sequence[int], Site]]:
        start = 0
        for kind, site in zip(self.kinds, self.sites, strict=True):
            yield kind, self.operands[start : start + kind.arity], site
            start += kind.arity

    def carries_derivative(self, reference: int) -> bool:
        """Whether a value depends on a differentiated input through differentiable steps."""

        def varies(operand: int) -> bool:
            number = operand >> ELEMENT_BITS
            return bool(self._varies[number]) if number >= 0 else self.inputs.get(number, False)

        for kind in self.kinds[len(self._varies) :]:
            start = self._scanned_operands
            self._scanned_operands += kind.arity
            is_real = type(kind.spec) is list or kind.spec.dtype.kind == "f"
            passes = is_real and (kind.primitive.vjp is not None or kind.primitive is pick)
            operands = self.operands[start : self._scanned_operands]
            self._varies.append(passes and any(map(varies, operands)))
        return varies(reference)
