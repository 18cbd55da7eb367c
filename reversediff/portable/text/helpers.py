"""The small functions at the head of a file. Only those that it uses are defined."""

from reversediff.native.ir.expressions import Pool
from reversediff.portable.text.definitions import PORTABLE
from reversediff.portable.text.dialects import Dialect
from reversediff.portable.text.memory import Memory
from reversediff.portable.text.printer import Printer
from reversediff.portable.text.spelling import WRAPPING, Speller, Text
from reversediff.primitives.core import FLOAT

_SYMBOLS = dict(WRAPPING.values())


class Helpers:
    """Those of one file.

    Attributes:
        definitions: By name, each after those that it calls.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.definitions: dict[str, str] = {}
        self.speller = Speller(dialect, self._name_of)
        self._dialect = dialect

    def _name_of(self, name: str, arity: int) -> str:
        if name in self._dialect.library:
            return self._dialect.library[name]
        own = f"own_{name}" if name in PORTABLE else name
        if own not in self.definitions:
            result, parameters, body = (
                self._elementary(name, arity) if name in PORTABLE else self._integral(name)
            )
            head = f"{self._dialect.helper} {result} {own}({parameters})"
            self.definitions[own] = f"{head} {{\n    {body}\n}}"
        return own

    def _integral(self, name: str) -> tuple[str, str, str]:
        signed, unsigned = self._dialect.integers[3::4]
        if name in _SYMBOLS:
            body = f"return ({signed})(({unsigned})a {_SYMBOLS[name]} ({unsigned})b);"
            return signed, f"{signed} a, {signed} b", body
        # Out of range the result is arbitrary, as it is in NumPy, but it must not be undefined.
        whole = f"fabs(x) < 0x1p63 ? ({signed})x : -0x7fffffffffffffff - 1"
        large = f"x >= 0 && x < 0x1p64 ? ({unsigned})x : ({unsigned})({whole})"
        return {
            "bits_of": (signed, "double x", self._dialect.bit_casts[0]),
            "from_bits": ("double", f"{signed} x", self._dialect.bit_casts[1]),
            "whole": (signed, "double x", f"return {whole};"),
            "whole_unsigned": (unsigned, "double x", f"return {large};"),
        }[name]

    def _elementary(self, name: str, arity: int) -> tuple[str, str, str]:
        pool = Pool()
        given = {pool.make("parameter", FLOAT, (), x): Text(x) for x in "xyz"[:arity]}
        printer = Printer(Memory(self._dialect, self.speller, (), {}, str, 0), self.speller)
        printer.emit(f"return {printer.expression(PORTABLE[name](*given), given).code};")
        parameters = ", ".join(f"double {x.code}" for x in given.values())
        return "double", parameters, "\n".join(printer.lines).lstrip()
