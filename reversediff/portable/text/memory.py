"""Where each buffer of a function lives, and how its elements are spelt."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from reversediff.native.ir.expressions import Buffer
from reversediff.native.ir.statements import Kernel, Statement, accesses, nested
from reversediff.portable.text.dialects import Dialect
from reversediff.portable.text.spelling import Speller, Text
from reversediff.primitives.core import BOOL, FLOAT

# In working memory, each element takes the room of a double.
BOX = FLOAT.itemsize


class Memory:
    """The buffers of one function. Scratch ones are variables, or lie in the array `work`.

    Args:
        offsets: In bytes, for those in `work`.
        outside: Gives the name of a constant buffer or of an argument.
        inputs: How many of the arguments are inputs.
        lanes: How far apart in `work` a buffer's elements are. Other work items use the gaps.
    """

    def __init__(
        self,
        dialect: Dialect,
        speller: Speller,
        statements: Sequence[Statement],
        offsets: Mapping[Buffer, int],
        outside: Callable[[Buffer], str],
        inputs: int,
        lanes: int = 1,
    ) -> None:
        self.dialect = dialect
        self._speller, self._offsets, self._outside = speller, offsets, outside
        self._inputs, self._lanes = inputs, lanes
        kernels = (statement for statement in nested(statements) if isinstance(statement, Kernel))
        uses = [use for kernel in kernels for use in accesses(kernel)]
        self._indexed = {use.buffer for use in uses if use.position and use.position.terms}
        self._names: dict[Buffer, str] = {}
        self._swapped: dict[Buffer, str] = {}
        self._read: set[Buffer] = set()

    def name(self, buffer: Buffer, name: str) -> None:
        self._names[buffer] = name

    def is_fixed(self, buffer: Buffer) -> bool:
        return buffer.contents is not None or (
            buffer.slot is not None and buffer.slot < self._inputs
        )

    def place(self, buffer: Buffer, index: str) -> str:
        base = self._base(buffer)
        if self._is_variable(buffer):
            return base
        if buffer in self._offsets and self._lanes > 1:
            return f"{base}[({index}) * {self._lanes}]"
        return f"{base}[{index}]"

    def read(self, buffer: Buffer, index: str) -> Text:
        self._read.add(buffer)
        text = Text(self.place(buffer, index))
        if buffer in self._offsets:
            return self._speller.unboxed(text, buffer.dtype)
        return self._speller.truth(text) if buffer.dtype == BOOL and not buffer.is_scratch else text

    def stored(self, buffer: Buffer, value: Text) -> Text:
        return self._speller.boxed(value, buffer.dtype) if buffer in self._offsets else value

    @contextmanager
    def swapping(self, pairs: Sequence[tuple[Buffer, Buffer]], is_odd: str) -> Iterator[None]:
        before = self._swapped
        self._swapped = before | {
            own: f"({is_odd} ? {self._base(other)} : {self._base(own)})"
            for pair in pairs
            for own, other in (pair, pair[::-1])
        }
        yield
        self._swapped = before

    def declarations(self) -> Iterator[str]:
        for buffer, name in self._names.items():
            kind = self.dialect.type_of(buffer.dtype)
            if buffer in self._offsets:
                start = self._offsets[buffer] // BOX * self._lanes
                yield f"{self.dialect.memory}double *const {name} = work + {start};"
                continue
            size = "" if self._is_variable(buffer) else f"[{max(buffer.size, 1)}]"
            yield f"{kind} {name}{size} = {'{0}' if size else 0};"
            if buffer not in self._read:
                yield f"(void){name};"

    def _base(self, buffer: Buffer) -> str:
        if not buffer.is_scratch:
            return self._outside(buffer)
        name = self._names.setdefault(buffer, f"a{len(self._names)}")
        return self._swapped.get(buffer, name)

    def _is_variable(self, buffer: Buffer) -> bool:
        is_local = buffer.is_scratch and buffer not in self._offsets
        return is_local and buffer.size == 1 and buffer not in self._indexed
