"""One operation as text, with the parentheses that C and its compilers' warnings ask for."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from reversediff.native.ir.expressions import Expr
from reversediff.portable.text.dialects import Dialect
from reversediff.primitives.core import BOOL, FLOAT, INDEX, DType


class Binding(IntEnum):
    """From the tightest. The bitwise operators and `!` are not trusted to anyone's memory."""

    ATOM = 0
    UNARY = 1
    PRODUCT = 2
    SUM = 3
    COMPARISON = 4
    LOGIC = 5
    CHOICE = 6


class Text(NamedTuple):
    code: str
    binding: Binding = Binding.ATOM

    def within(self, loosest: int) -> str:
        return self.code if self.binding <= loosest else f"({self.code})"


_ARITHMETIC = {
    "add": ("+", Binding.SUM),
    "sub": ("-", Binding.SUM),
    "mul": ("*", Binding.PRODUCT),
    "div": ("/", Binding.PRODUCT),
}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FUNCTIONS = {"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fma"}

# Signed overflow is undefined in C, and wraps in NumPy.
WRAPPING = {
    "add": ("plus", "+"),
    "sub": ("minus", "-"),
    "mul": ("times", "*"),
    "shl": ("shifted_left", "<<"),
    "lshr": ("shifted_right", ">>"),
}


def literal(scalar: Any) -> Text:
    if scalar.dtype.kind == "b":
        return Text(str(int(scalar)))
    if scalar.dtype.kind != "f":
        number = int(scalar)
        if number == np.iinfo(INDEX).min:
            return Text(f"{number + 1} - 1", Binding.SUM)
        code = f"{number}{'u' * (number > np.iinfo(INDEX).max)}"
    elif math.isfinite(scalar):
        code = repr(float(scalar)) + "f" * (scalar.dtype != FLOAT)
    else:
        size = "(double)NAN" if math.isnan(scalar) else "-" * bool(scalar < 0) + "HUGE_VAL"
        code = size if scalar.dtype == FLOAT else f"(float){size.removeprefix('(double)')}"
    return Text(code, Binding.UNARY if code[0] in "-(" else Binding.ATOM)


def call(function: str, *args: Text) -> Text:
    return Text(f"{function}({', '.join(arg.code for arg in args)})")


def choice(*args: Text) -> Text:
    return Text("{} ? {} : {}".format(*(x.within(Binding.LOGIC) for x in args)), Binding.CHOICE)


class Speller:
    """Spells operations in a dialect.

    Args:
        helper: Given the name of a function and how many arguments it takes, has it defined and
            gives what to call.
    """

    def __init__(self, dialect: Dialect, helper: Callable[[str, int], str]) -> None:
        self._dialect, self._helper = dialect, helper

    def operation(self, expr: Expr, args: Sequence[Text]) -> Text:
        match expr.op:
            case "constant":
                return literal(expr.detail)
            case "cast":
                return self._cast(args[0], expr.args[0].dtype, expr.dtype)
            case "bitcast":
                return self._helped("from_bits" if expr.dtype == FLOAT else "bits_of", *args)
            case "compare":
                return _comparison(args[0], _RELATIONS[expr.detail], args[1])
            case "select":
                return choice(*args)
            case "rescue":
                return choice(args[0], call(expr.detail, *args[2:]), args[1])
            case "call":
                return call(expr.detail, *args)
            case "elementary":
                return self._helped(expr.detail, *args)
            case "muladd":
                return Text(self._dialect.muladd.format(*(x.within(Binding.UNARY) for x in args)))
            case "neg":
                return Text(f"-{args[0].within(Binding.ATOM)}", Binding.UNARY)
            case "xor" if expr.dtype == BOOL and args[1].code == "1":
                return Text(f"!{args[0].within(Binding.ATOM)}", Binding.LOGIC)
        if expr.op in _FUNCTIONS:
            return call(expr.op, *args)
        return self._binary(expr.op, expr.dtype, *args)

    def combined(self, how: str, dtype: DType, total: Text, term: Text) -> Text:
        """A step of an accumulation, as in `expressions.combined`. Both may be spelt twice."""
        if dtype == BOOL:
            return self._binary("and" if how == "min" else "or", dtype, total, term)
        if how == "add":
            return self._binary(how, dtype, total, term)
        wins = _comparison(total, ">" if how == "max" else "<", term)
        if dtype.kind == "f":
            wins = self._binary("or", BOOL, wins, _comparison(total, "!=", total))
        return choice(wins, total, term)

    def boxed(self, value: Text, dtype: DType) -> Text:
        """As a double that loses nothing of it, so that working memory has only one type."""
        return self._helped("from_bits", value) if _is_wide_integer(dtype) else value

    def unboxed(self, box: Text, dtype: DType) -> Text:
        if _is_wide_integer(dtype):
            return self._converted(self._helped("bits_of", box), INDEX, dtype)
        return self.truth(box) if dtype == BOOL else self._converted(box, FLOAT, dtype)

    def truth(self, number: Text) -> Text:
        return _comparison(number, "!=", Text("0"))

    def _helped(self, name: str, *args: Text) -> Text:
        return call(self._helper(name, len(args)), *args)

    def _binary(self, op: str, dtype: DType, a: Text, b: Text) -> Text:
        if op in _BITWISE:
            sides = a.within(Binding.UNARY), b.within(Binding.UNARY)
            return Text(f" {_BITWISE[op]} ".join(sides), Binding.LOGIC)
        if dtype.kind != "f" and op in WRAPPING:
            return self._converted(self._helped(WRAPPING[op][0], a, b), INDEX, dtype)
        symbol, binding = _ARITHMETIC[op]
        return Text(f"{a.within(binding)} {symbol} {b.within(binding - 1)}", binding)

    def _cast(self, value: Text, source: DType, dtype: DType) -> Text:
        if source == BOOL:
            return choice(value, literal(dtype.type(1)), literal(dtype.type(0)))
        if source.kind != "f" or dtype.kind == "f":
            return self._converted(value, source, dtype)
        if dtype == np.uint64:
            return self._helped("whole_unsigned", value)
        return self._converted(self._helped("whole", value), INDEX, dtype)

    def _converted(self, value: Text, source: DType, dtype: DType) -> Text:
        if source == dtype:
            return value
        return Text(f"({self._dialect.type_of(dtype)}){value.within(Binding.UNARY)}", Binding.UNARY)


def _comparison(a: Text, symbol: str, b: Text) -> Text:
    return Text(f"{a.within(Binding.SUM)} {symbol} {b.within(Binding.SUM)}", Binding.COMPARISON)


def _is_wide_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8
