"""The complex scalars and arrays that the user's code holds."""

import numbers
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from reversediff.errors import NoRegion
from reversediff.functions.numpy.shaping import index
from reversediff.operands.coercion import MeetsComplex, as_array, contains_traced
from reversediff.operands.wrappers import ARITHMETIC, COMPARISONS, Wrapper, adapter_of
from reversediff.primitives.complex.pairs import Pair, assembled
from reversediff.primitives.core import DType, Traced, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import strided
from reversediff.primitives.registry import missing_rule, unsupported
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import (
    current_tape,
    peek,
    printed,
    refuse_conversion,
    seen_class,
    snapshot,
)
from reversediff.tracked.flat import FlatView
from reversediff.tracked.plain import (
    DECLINED,
    as_guarded,
    call_on_guarded,
    call_on_untracked,
    has_derivative,
)
from reversediff.tracked.real import as_numpy, as_python_float, is_python

R = TypeVar("R", bound=Callable[..., Any])

# What each function does when something in its call is complex.
RULES: dict[Any, Callable[..., Any]] = {}


def for_complex(*functions: Any) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


class Complex(Wrapper):
    """What scalars and arrays share. The parts have one shape and one dtype."""

    __slots__ = ("_im", "_re")
    __array_priority__ = 1500.0
    __class__ = property(seen_class)
    __hash__ = None  # type: ignore[assignment]
    _is_python = False

    def __init__(self, re: Value, im: Value) -> None:
        if (tape := current_tape.get()) is not None and tape.speculation is not None:
            raise NoRegion("computes with complex numbers")
        self._re, self._im = re, im

    ndim, size = property(lambda self: self._re.ndim), property(lambda self: self._re.size)
    dtype = property(lambda self: complex_dtype(self._re.dtype))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T, mT = property(np.transpose), property(np.matrix_transpose)

    def _arrays(self) -> list[Value]:
        return [self._re, self._im]

    def _example(self) -> Any:
        return self._as_given(assembled(peek(self._re), peek(self._im)))

    def _as_plain(self) -> Any:
        if has_derivative(self):
            refuse_conversion("complex number")
        return self._as_given(
            assembled(*(as_guarded(x) if is_traced(x) else x for x in self._arrays()))
        )

    def _as_given(self, plain: Value) -> Any:
        return complex(plain) if self._is_python else plain

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return np.array(self._as_plain(), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return adapter_of(self).ufunc(ufunc, method, inputs, kwargs)  # type: ignore[union-attr]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return adapter_of(self).function(function, args, kwargs, None)  # type: ignore[union-attr, arg-type]

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __bool__(self) -> bool:
        return bool(np.not_equal(self, 0))

    def __complex__(self) -> complex:
        return complex(self._as_plain())

    def __float__(self) -> float:
        return float(self._as_plain())

    def __format__(self, spec: str) -> str:
        return printed(self._im, printed(self._re, format(self._example(), spec)))

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Tracked{type(self).__name__}({self})"

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __neg__(self) -> Any:
        return self._like(np.negative(self))

    def __pos__(self) -> Any:
        return self._like(np.positive(self))

    def __abs__(self) -> Any:
        return self._like(np.absolute(self))

    def conjugate(self) -> Any:
        return self._like(np.conjugate(self))

    conj = conjugate

    def _like(self, result: Any) -> Any:
        return as_python(result) if self._is_python else result

    def copy(self, order: str = "C") -> Any:
        return holding(self._re.copy(order), self._im.copy(order))

    def __copy__(self, memo: Any = None) -> Any:
        return self._like(self.copy("K"))

    __deepcopy__ = __copy__

    def astype(self, dtype: Any, order: Any = "K", casting: Any = "unsafe", **options: Any) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(
                f"cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}"
            )
        result = RULES[np.array](self, dtype, order=order, copy=options.get("copy", True) or None)
        return result if isinstance(self, ComplexArray) else result[()]

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return holding(*(part.reshape(*shape, order=order) for part in self._arrays()))

    def transpose(self, *axes: Any) -> Any:
        return holding(*(part.transpose(*axes) for part in self._arrays()))

    def flatten(self, order: str = "C") -> Any:
        return holding(*(part.flatten(order) for part in self._arrays()))

    def item(self, *place: Any) -> Any:
        return as_python(holding(*(as_array(part.item(*place)) for part in self._arrays())))

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.ndim else self.item()  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._plain_type(), name):
            raise AttributeError(f"{self._plain_type().__name__!r} has no attribute {name!r}")
        if name in _FUNCTIONS_AS_METHODS:
            return partial(getattr(np, name), self)
        if not callable(getattr(self._plain_type(), name)):
            return self._plain_method(operator.attrgetter(name), name)
        return partial(self._plain_method, getattr(self._plain_type(), name), name)

    def _plain_method(self, method: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        for call in (call_on_untracked, call_on_guarded):
            if (result := call(method, (self, *args), kwargs)) is not DECLINED:
                return result
        raise missing_rule(f"numpy.ndarray.{name} of complex numbers")


_FUNCTIONS_AS_METHODS = frozenset(
    {"sum", "prod", "mean", "var", "std", "cumsum", "cumprod", "any", "all", "nonzero", "argsort"}
    | {"max", "min", "argmax", "argmin", "dot", "trace", "diagonal", "round", "put"}
    | {"ravel", "squeeze", "swapaxes", "repeat", "take"}
)


def _operator(name: str, order: int) -> Callable[..., Any]:
    def method(self: Complex, other: Any) -> Any:
        left, right = (self, other)[::order]
        return adapter_of(self).operate(left, name, right)  # type: ignore[union-attr]

    return method


for _name in (*ARITHMETIC, *COMPARISONS):
    setattr(Complex, f"__{_name}__", _operator(_name, 1))
for _name in ARITHMETIC:
    setattr(Complex, f"__r{_name}__", _operator(_name, -1))


class ComplexScalar(Complex):
    """It has no `__getitem__`, or NumPy would take it for a sequence."""

    __slots__ = ("_is_python",)
    shape = ()
    real = property(lambda self: self._like(self._re))
    imag = property(lambda self: self._like(self._im))

    def __init__(self, re: Value, im: Value, *, is_python: bool = False) -> None:
        super().__init__(as_numpy(re), as_numpy(im))
        self._is_python = is_python

    def _plain_type(self) -> type:
        kind: type = complex if self._is_python else self.dtype.type
        return kind

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._as_plain())


numbers.Complex.register(ComplexScalar)


class ComplexArray(Complex):
    """Its parts are TrackedArrays, so views and writes are theirs.

    One that was allocated has both parts in one storage, laid out as NumPy's. It is untracked until
    something tracked is written into it.
    """

    __slots__ = ()

    def _set_shape(self, shape: Any) -> None:
        self._re.shape = self._im.shape = shape

    shape = property(operator.attrgetter("_re.shape"), _set_shape)
    real = property(lambda self: self._part(self._re), lambda self, x: self._re.fill(x))
    imag = property(lambda self: self._part(self._im), lambda self, x: self._im.fill(x))
    flat = property(FlatView, lambda self, values: self.flat.__setitem__(slice(None), values))

    def _plain_type(self) -> type:
        return np.ndarray

    def _part(self, part: TrackedArray) -> Value:
        if not self._is_interleaved:
            part._storage.is_spaced = True
        return part[...]

    @property
    def _is_interleaved(self) -> bool:
        re, im = self._re, self._im
        beside = re._layout._replace(offset=re._layout.offset + 1)
        return re._storage is im._storage and im._layout == beside

    @property
    def _is_untracked(self) -> bool:
        return self._re._is_untracked and self._is_interleaved

    @property
    def _is_contiguous(self) -> bool:
        layout, width = self._re._layout, 1 + self._is_interleaved
        return bool(
            layout._replace(strides=tuple(n // width for n in layout.strides)).is_contiguous
        )

    def _plain_view(self) -> Value:
        offset, shape, strides = self._re._layout
        pairs = strided(self._re._storage.version, offset, (*shape, 2), (*strides, 1))
        plain = pairs.view(self.dtype)[..., 0]
        plain.flags.writeable = self._re._is_writeable
        return plain

    def _as_own_view(self, plain: Value) -> Any:
        if plain.dtype != self.dtype:
            return self._re._as_own_view(plain)
        re, im = map(self._re._as_own_view, (plain.real, plain.imag))
        return None if re is None else ComplexArray(re, im)

    def _adopted(self, plain: Value) -> Any:
        return self._re._adopted(plain)

    def _as_given(self, plain: Value) -> Any:
        # A write into this copy would never reach the tracked array.
        (plain := np.asarray(plain)).flags.writeable = False
        return plain

    def _example(self) -> Any:
        return self._plain_view() if self._is_untracked else super()._example().copy()

    def _as_plain(self) -> Any:
        return self._plain_view() if self._is_untracked else super()._as_plain()

    def __len__(self) -> int:
        return len(self._re)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __getitem__(self, key: Any) -> Any:
        return holding(self._re[key], self._im[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        # Either may be a view of what the first write changes.
        re, im = (part.copy() for part in parts_of(value, self._re.dtype))
        key = key.copy() if type(key) is TrackedArray else key
        self._re[key], self._im[key] = re, im

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: Any = None) -> None:
        self[...] = np.sort(self, axis)

    def copy(self, order: str = "C") -> Any:
        if self._is_untracked:
            return untracked(self._plain_view().copy(order))
        return super().copy(order)

    def setflags(self, write: bool | None = None) -> None:
        self._re.setflags(write)
        self._im.setflags(write)

    def view(self, dtype: Any = np.ndarray) -> Any:
        if dtype is np.ndarray or np.dtype(dtype) == self.dtype:
            return self[...]
        if self._is_untracked or np.dtype(dtype) != self._re.dtype or not self.ndim:
            return self._plain_method(np.ndarray.view, "view", dtype)
        copy: Value = np.stack(self._arrays(), -1).reshape(*self.shape[:-1], -1)
        for part in self._arrays():
            part._storage.may_share_with(copy._storage)
        return copy


for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    setattr(ComplexArray, f"__i{_name}__", _operator(f"i{_name}", 1))


def is_traced(value: Any) -> bool:
    return isinstance(value, Traced)


def complex_dtype(dtype: DType) -> DType:
    return np.result_type(dtype, np.complex64)


def part_dtype(dtype: Any) -> DType:
    """That of the real and imaginary parts of a complex dtype."""
    return np.empty(0, dtype).real.dtype


def holding(re: Value, im: Value) -> Any:
    """The value with these very parts, which have one shape."""
    if not is_traced(re) and not is_traced(im):
        return assembled(re, im)
    if not re.shape and TrackedArray not in (type(re), type(im)):
        return ComplexScalar(re, im)
    return ComplexArray(_as_part(re), _as_part(im))


def _as_part(x: Value) -> TrackedArray:
    return x if type(x) is TrackedArray else as_tracked_array(snapshot(x))


def joined(z: Pair) -> Any:
    """A new value, as a computation gives it: a scalar if it has no axes."""
    shape = np.broadcast_shapes(z.re.shape, z.im.shape)
    if not shape:
        return holding(index(z.re, ()), index(z.im, ()))
    return holding(*((x if x.shape == shape else np.broadcast_to(x, shape)).copy("K") for x in z))


def untracked(plain: Value) -> ComplexArray:
    """A copy of a plain complex array, into which tracked values can be written."""
    is_flipped = plain.flags.fnc
    source = plain.T if is_flipped else plain
    pairs = as_tracked_array(np.ascontiguousarray(source[..., None]).view(plain.real.dtype))
    array = ComplexArray(pairs[..., 0], pairs[..., 1])
    return array.T if is_flipped else array


def as_python(value: Any) -> Any:
    """A scalar, as Python's own complex or float."""
    if isinstance(value, ComplexScalar):
        return ComplexScalar(*parts_of(value, np.dtype(float)), is_python=True)
    return complex(value) if isinstance(value, np.complexfloating) else as_python_float(value)


def is_python_number(value: Any) -> bool:
    is_ours = isinstance(value, ComplexScalar) and value._is_python
    return is_ours or type(value) is complex or is_python(value)


def as_value(value: Any) -> Value:
    """Anything numeric as a real value, a Complex, or a plain complex array or scalar."""
    if isinstance(value, Complex):
        return value
    if adapter_of(value) is not None:
        raise unsupported(f"A {type(value).__name__}", "it meets complex numbers; pass its array")
    try:
        return as_array(value)
    except MeetsComplex:
        if not contains_traced(value):
            plain = np.asarray(value)
            return (plain.astype(complex) if plain.dtype.hasobject else plain)[()]
    items = [as_value(item) for item in (value if np.iterable(value) else [value.item()])]
    dtype = real_dtype(*items)
    pairs = [whole_parts(item, dtype) for item in items]
    return holding(*(as_array(list(parts)) for parts in zip(*pairs, strict=True)))


def is_complex(value: Value) -> bool:
    return bool(value.dtype.kind == "c")


def real_dtype(*values: Any) -> DType:
    """That of the parts of a result. Python's numbers adapt to the arrays that they meet."""
    kinds = [0 if is_python_number(x) else as_value(x).dtype for x in values]
    dtype = np.result_type(*kinds, 0j)
    if dtype.itemsize > 16:
        raise unsupported("Arithmetic", f"it is in {dtype}")
    return part_dtype(dtype)


def parts_of(value: Any, dtype: DType | None = None) -> Pair:
    """The imaginary part of something real is one zero."""
    value = as_value(value)
    dtype = real_dtype(value) if dtype is None else dtype
    if not is_complex(value):
        return Pair(as_dtype(as_numpy(value), dtype))
    parts = value._arrays() if isinstance(value, Complex) else (value.real, value.imag)
    return Pair(*(as_dtype(part, dtype) for part in parts))


def whole_parts(value: Any, dtype: DType | None = None) -> Pair:
    """With as many zeros as there are elements."""
    re, im = parts_of(value, dtype)
    return Pair(re, im if im.shape == re.shape else np.zeros(re.shape, re.dtype))


def pairs_of(*values: Any) -> list[Pair]:
    """In their common precision."""
    dtype = real_dtype(*values)
    return [parts_of(value, dtype) for value in values]
