"""The face of an ndarray, shared by tracked values and graph nodes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.errors import at_user_line
from reversediff.operands.casting import cast_operands, cast_result
from reversediff.operands.coercion import (
    COMPLEX,
    MeetsComplex,
    as_array,
    as_operand,
    has_own_ufuncs,
    require_real,
)
from reversediff.operands.indexing import View, locate
from reversediff.operands.out_argument import call_with_out, store
from reversediff.operands.wrappers import OPERATORS, NotRealError, adapter_of, first_adapter
from reversediff.primitives.core import DType, Shape, Traced, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import gather, view, window
from reversediff.primitives.registry import IMPLEMENTATIONS, call_implementation, unsupported

Method = Callable[..., Value]

_ORDERS = ("C", "F", "A", "K")


def _unary(ufunc: np.ufunc) -> Method:
    return lambda self: IMPLEMENTATIONS[ufunc](self)


def _binary(name: str, *, reflected: bool = False) -> Method:
    ufunc = OPERATORS[name]

    def method(self: Value, other: Any) -> Value:
        if type(other) is not float and not isinstance(other, Traced):
            if (adapter := adapter_of(other)) is not None:
                left, right = (other, self) if reflected else (self, other)
                return adapter.operate(left, name, right)
            try:
                operand = as_operand(other)
            except MeetsComplex:
                left, right = (other, self) if reflected else (self, other)
                return COMPLEX.adapter.operate(left, name, right)
            if operand is NotImplemented:
                # NumPy asks such an array through the ufunc, and Python through its operator. The
                # answers can differ: pint gives `1 + degrees` in other units by each.
                if has_own_ufuncs(other) and not getattr(self, "_is_python", False):
                    return ufunc(other, self) if reflected else ufunc(self, other)
                return NotImplemented
            other = operand
        implementation = IMPLEMENTATIONS[ufunc]
        return implementation(other, self) if reflected else implementation(self, other)

    return method


def _both_ways(name: str) -> tuple[Method, Method]:
    return _binary(name), _binary(name, reflected=True)


def _as_method(function: Method) -> Method:
    def method(self: Value, *args: Any, **kwargs: Any) -> Value:
        return function(self, *args, **kwargs)

    method.__name__ = function.__name__  # pint goes by the name to give the result its unit.
    return method


def as_shape(shape: Any) -> Shape:
    if isinstance(shape, tuple | list) or getattr(shape, "shape", ()) != ():
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def as_order(order: Any) -> Any:
    """An `order` argument as a capital letter, or None. NumPy takes either case, and bytes."""
    if order is None or order in _ORDERS:
        return order
    letter = (order.decode() if type(order) is bytes else str(order)).upper()
    if letter not in _ORDERS:
        raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}")
    return letter


class Operand(Traced):
    """Operators, NumPy's dispatch protocols and ndarray's methods, all ending in primitives."""

    __slots__ = ()
    __array_priority__ = 1000.0
    __pandas_priority__ = 10_000

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    # Views. A subclass whose views share storage overrides the private ones, except `_index`.

    @property
    def _layout(self) -> Layout:
        return Layout.contiguous(self.shape)

    @property
    def _is_contiguous(self) -> bool:
        return self._layout.is_contiguous

    def _viewed(self, selection: View) -> Value:
        layout, shift, _ = selection
        if shift is None:
            return view(self, layout)
        return window(self, shift + layout.offset, shape=layout.shape, strides=layout.strides)

    def _gathered(self, positions: Value) -> Value:
        return gather(self, positions)

    def _index(self, key: Any) -> Value:
        found = locate(self._layout, key)
        return self._viewed(found) if isinstance(found, View) else self._gathered(found)

    def _broadcast(self, shape: Shape) -> Value:
        return self._viewed(View(self._layout.broadcast(shape)))

    def copy(self, order: str = "C") -> Value:
        return self

    def reshape(self, *shape: Any, order: str = "C") -> Value:
        lengths = as_shape(shape[0] if len(shape) == 1 else shape)
        if (order := as_order(order)) == "F":
            return self.T.reshape(lengths[::-1]).T
        if order != "C" and self.ndim > 1:
            raise unsupported("reshape", f"order={order!r} depends on the layout in memory")
        if -1 in lengths and (known := -math.prod(lengths)) > 0:
            lengths = tuple(self.size // known if n == -1 else n for n in lengths)
        if math.prod(lengths) != self.size or min(lengths, default=0) < 0:
            raise ValueError(f"cannot reshape an array of size {self.size} into shape {lengths}")
        layout = self._layout.reshaped(lengths)
        return self.copy().reshape(lengths) if layout is None else self._viewed(View(layout))

    def transpose(self, *axes: Any) -> Value:
        given = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if given is None else normalize_axis_tuple(given, self.ndim)
        if len(order) != self.ndim:
            raise ValueError("axes don't match array")
        return self._viewed(View(self._layout.transposed(order)))

    @property
    def T(self) -> Value:
        return self.transpose()

    @property
    def mT(self) -> Value:
        return self.transpose((*range(self.ndim - 2), -1, -2))

    def ravel(self, order: str = "C") -> Value:
        source = self.T if (order := as_order(order)) == "F" else self
        source = source if source._is_contiguous else source.copy()
        return source.reshape(-1, order="C" if order == "F" else order)

    def flatten(self, order: str = "C") -> Value:
        return self.reshape(-1, order=order).copy()

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Value:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(
                f"cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}"
            )
        dtype = self.dtype if np.dtype(dtype).hasobject else np.dtype(dtype)
        if dtype.kind == "c":
            return COMPLEX.adapter.function(np.ndarray.astype, (self, dtype, order), {}, None)
        if dtype.kind not in "fiub":
            raise NotRealError(at_user_line(f"a tracked value cannot become {dtype}"))
        return self.copy(order) if copy and dtype == self.dtype else as_dtype(self, dtype)

    def conj(self) -> Value:
        return self

    conjugate = conj
    real = property(conj)
    imag = property(np.zeros_like)

    # NumPy's protocols.

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Value:
        return call_with_out(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Value:
        if adapter := first_adapter((*inputs, *kwargs.get("out", ()), kwargs.get("where"))):
            return adapter.ufunc(ufunc, method, inputs, kwargs)
        try:
            return self._real_ufunc(ufunc, method, inputs, **kwargs)
        except MeetsComplex:
            pass
        return COMPLEX.adapter.ufunc(ufunc, method, inputs, kwargs)

    def _real_ufunc(self, ufunc: np.ufunc, method: str, inputs: Any, **kwargs: Any) -> Value:
        require_real(kwargs.get("dtype"))
        outs = kwargs.pop("out", ())
        if method != "__call__":
            result = call_implementation(getattr(np.ufunc, method), (ufunc, *inputs), kwargs)
            return store(outs[0], result) if outs else result
        operands: Sequence[Any] = [as_operand(value) for value in inputs]
        if any(operand is NotImplemented for operand in operands):
            return NotImplemented
        if ufunc.signature and kwargs:
            result = call_implementation(ufunc, operands, kwargs)
            return store(outs[0], result) if outs else result
        mask, casting = kwargs.pop("where", True), kwargs.get("casting")
        operands = cast_operands(ufunc, operands, kwargs, as_array) if kwargs else operands
        if kwargs or (mask is not True and not outs) or len(outs) > 1:
            what = f"{', '.join(kwargs)}= is not honoured" if kwargs else "this where= or out="
            raise unsupported(ufunc.__name__, what)
        result = call_implementation(ufunc, operands, {})
        if not outs:
            return result
        result = cast_result(as_array(result), outs[0], casting)
        if mask is not True:
            result = where(as_array(mask), result, as_array(outs[0]))
        return store(outs[0], result)

    __neg__, __abs__, __invert__ = _unary(np.negative), _unary(np.absolute), _unary(np.invert)
    __pos__ = _unary(np.positive)
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("truediv")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv")
    __mod__, __rmod__ = _both_ways("mod")
    __divmod__, __rdivmod__ = _both_ways("divmod")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("and")
    __or__, __ror__ = _both_ways("or")
    __xor__, __rxor__ = _both_ways("xor")
    __lshift__, __rlshift__ = _both_ways("lshift")
    __rshift__, __rrshift__ = _both_ways("rshift")
    __lt__, __le__ = _binary("lt"), _binary("le")
    __gt__, __ge__ = _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")


_FUNCTIONS_AS_METHODS = (
    *(np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.any, np.all),
    *(np.argmax, np.argmin, np.argsort, np.cumsum, np.cumprod, np.nonzero, np.searchsorted),
    *(np.dot, np.trace, np.diagonal, np.clip, np.round),
    *(np.squeeze, np.swapaxes, np.repeat, np.take, np.put, np.choose, np.argpartition),
)
for _function in _FUNCTIONS_AS_METHODS:
    setattr(Operand, _function.__name__, _as_method(_function))
