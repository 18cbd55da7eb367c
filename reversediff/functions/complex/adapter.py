"""Where operators, ufuncs and functions go once something in them is complex."""

import inspect
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError
from reversediff.functions.complex.values import (
    RULES,
    Complex,
    ComplexArray,
    as_python,
    as_value,
    holding,
    is_python_number,
    untracked,
    whole_parts,
)
from reversediff.operands.casting import cast_operands, cast_result
from reversediff.operands.coercion import (
    COMPLEX,
    MeetsComplex,
    NoComplexRule,
    contains_traced,
    has_own_ufuncs,
)
from reversediff.operands.out_argument import lost_write, require_fit, with_out_by_name
from reversediff.operands.wrappers import ADAPTERS, OPERATORS, Adapter, Keywords, adapter_of
from reversediff.primitives.complex.pairs import assembled
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.registry import load_waiting, missing_rule, public_name, unsupported
from reversediff.tracked.base import holds
from reversediff.tracked.plain import DECLINED, call_on_guarded, call_on_untracked
from reversediff.tracked.real import as_python_number


class ComplexNumbers(Adapter):
    def owns(self, kind: type) -> bool:
        return issubclass(kind, Complex)

    def as_array(self, value: Any) -> Value:
        raise MeetsComplex.of(value.dtype)

    def as_wrapper(self, value: Any) -> Any:
        return untracked(value)

    def operate(self, left: Any, name: str, right: Any) -> Any:
        if name not in OPERATORS:
            return OPERATORS[name[1:]](left, right, out=left)
        if not all(map(_is_operand, (left, right))):
            return NotImplemented
        if not (is_python_number(left) and is_python_number(right)):
            return self.ufunc(OPERATORS[name], "__call__", (left, right), {})
        if name in ("lt", "le", "gt", "ge"):
            return NotImplemented
        is_undefined = right == 0 if name == "truediv" else False
        if name == "pow":
            is_undefined = (left == 0) & ((np.real(right) < 0) | (np.imag(right) != 0))
        if not holds(np.logical_not(is_undefined)):
            raise ZeroDivisionError("complex division by zero")
        result = self.ufunc(OPERATORS[name], "__call__", (left, right), {})
        return as_python_number(result) if name in ("eq", "ne") else as_python(result)

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
        function = getattr(ufunc, method)
        if (result := call_on_untracked(function, inputs, kwargs)) is not DECLINED:
            return result
        options = {name: value for name, value in kwargs.items() if name != "out"}
        outs, mask = kwargs.get("out") or [None], True
        if method == "__call__":
            mask = options.pop("where", True)
            call = ufunc, cast_operands(ufunc, inputs, options, as_value)
        else:
            call = getattr(np.ufunc, method), (ufunc, *inputs)
        try:
            result = _by_rule(*call, options)
        except MissingRuleError:
            if (result := call_on_guarded(function, inputs, kwargs)) is DECLINED:
                raise
            return result
        if outs[0] is None:
            return result
        result = cast_result(result, outs[0], kwargs.get("casting"))
        return _stored(outs[0], result if mask is True else np.where(mask, result, outs[0]))

    def function(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Any) -> Any:
        if (result := call_on_untracked(function, args, kwargs)) is not DECLINED:
            return result
        given, options = with_out_by_name(function, args, kwargs)
        out = options.pop("out", None)
        try:
            result = _by_rule(function, given, options)
        except MissingRuleError:
            if (result := call_on_guarded(function, args, kwargs)) is DECLINED:
                raise
            return result
        return result if out is None else _stored(out, result)

    def like(self, value: Any) -> tuple[Hashable, Callable[[Value], Any]]:
        """An input has its two parts along a last axis."""
        is_scalar, is_python = (
            not isinstance(value, np.ndarray | ComplexArray),
            type(value) is complex,
        )

        def wrap(pairs: Value) -> Any:
            if pairs.shape[-1:] != (2,):
                raise unsupported("This derivative", "an input is complex")
            if not contains_traced(pairs):
                return assembled(pairs[..., 0], pairs[..., 1])
            z = holding(
                *(pairs if is_scalar and pairs.ndim == 1 else (pairs[..., 0], pairs[..., 1]))
            )
            return as_python(z) if is_python and not z.ndim else z

        return (complex, is_scalar, is_python), wrap

    as_value = staticmethod(as_value)

    def parts(self, value: Any) -> Value:
        """What `like` turns back into `value`."""
        return np.stack(tuple(whole_parts(value)), -1)


def _is_operand(value: Any) -> bool:
    if isinstance(value, Complex | Traced | numbers.Number | list | tuple | np.generic):
        return True
    return type(value) is np.ndarray or (has_own_ufuncs(value) and adapter_of(value) is not None)


def _by_rule(function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    if function not in RULES:
        load_waiting()
    name = public_name(function)
    if (rule := RULES.get(function)) is None:
        raise NoComplexRule(*missing_rule(f"For complex numbers, {name}").args)
    try:
        return rule(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise unsupported(name, f"it is given complex numbers, and {mismatch}") from None
        raise


def _stored(out: Any, result: Any) -> Any:
    if not contains_traced(out):
        raise lost_write()
    require_fit(out, result)
    out[...] = result
    return out


COMPLEX.adapter = ComplexNumbers()
ADAPTERS.append(COMPLEX.adapter)
