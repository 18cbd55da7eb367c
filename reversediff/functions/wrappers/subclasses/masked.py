"""NumPy's masked arrays. Most functions of `numpy.ma` are followed down to what is here."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.ma import MaskedArray

from reversediff.errors import at_user_line
from reversediff.functions.wrappers.examples import on_examples, or_else_plainly
from reversediff.functions.wrappers.subclasses import masks
from reversediff.functions.wrappers.subclasses.adapter import CONVERSIONS, Subclasses
from reversediff.functions.wrappers.subclasses.masks import Pair
from reversediff.functions.wrappers.subclasses.subarray import (
    Subarray,
    as_writeable,
    definition,
    not_covered,
)
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.out_argument import store
from reversediff.operands.wrappers import (
    ADAPTERS,
    OPERATORS,
    Call,
    Keywords,
    NotRealError,
    Opened,
    python_operator,
)
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.registry import IMPLEMENTATIONS, call_implementation, public_name
from reversediff.tracked.array import TrackedArray, view_of_plain
from reversediff.tracked.base import peek
from reversediff.tracked.plain import as_guarded, has_derivative
from reversediff.tracked.storage import Storage

# These move the data and the mask alike, as methods or as NumPy's functions.
_MOVING = frozenset(
    {"T", "mT", "reshape", "ravel", "flatten", "transpose", "squeeze", "swapaxes", "copy"}
    | {"take", "repeat", "diagonal", "moveaxis", "expand_dims", "flip", "roll", "tile"}
    | {"atleast_1d", "atleast_2d", "__getitem__"}
)
# NumPy's functions that see only the data, and give no mask.
_BLIND = frozenset({np.where, np.concatenate, np.shape, np.ndim, np.size, np.result_type})
_SYNONYMS: dict[Any, Any] = {np.amin: np.min, np.amax: np.max, np.around: np.round}
_LAYOUT = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes"})


class Masked(Subarray):
    """Its `_mask` is a TrackedArray or `nomask`."""

    __slots__ = ()
    _mask: Any

    @property
    def _pair(self) -> Pair:
        return Pair(self._bare[()], None if self._mask is np.ma.nomask else self._mask[()])

    def _arrays(self) -> list[Value]:
        return [self._bare] + [self._mask] * (self._mask is not np.ma.nomask)

    def _example(self) -> Any:
        return self._with_mask(super()._example(), peek)

    def _as_plain(self) -> Any:
        return self._with_mask(super()._as_plain(), as_guarded)

    def _with_mask(self, plain: Any, convert: Callable[[Value], Value]) -> Any:
        if self._mask is not np.ma.nomask:
            plain._mask = np.array(convert(self._mask))
        return plain

    def _attribute(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self._bare, name)
        if name in ("data", "_data"):
            return self._bare[...]
        if name == "mask":
            return self._mask
        if name in ("fill_value", "hardmask", "baseclass"):
            return getattr(self._example(), name)
        if name in ("T", "mT"):
            return _MASKS.method(self, name)
        if name == "_update_from":
            return lambda other: vars(self).update(_fill_value=getattr(other, "_fill_value", None))
        if inspect.isroutine(definition(MaskedArray, name)[1]):
            return partial(_MASKS.method, self, name)
        if hasattr(MaskedArray, name) and has_derivative(self):
            raise not_covered(MaskedArray, f"it reads the attribute {name}")
        return getattr(self._as_plain() if hasattr(MaskedArray, name) else self._example(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "mask" and self._mask is not np.ma.nomask:
            self._refuse_hard_mask()
            self._mask[...] = True if value is np.ma.masked else _pair(value).data
        elif name == "_mask" and _can_share(value, self._bare):
            vars(self)[name] = value
        elif name in ("mask", "_mask"):
            vars(self)["_mask"] = _as_mask(True if value is np.ma.masked else value, self._bare)
        elif name == "fill_value" and not contains_traced(value):
            (example := self._example()).fill_value = value
            self._fill_value = example._fill_value
        elif name.startswith("_"):
            vars(self)[name] = value
        else:
            raise not_covered(MaskedArray, f"it sets the attribute {name}")

    def __setitem__(self, key: Any, value: Any) -> None:
        self._refuse_hard_mask()
        given, place = _pair(value), _MASKS.numbers(key)
        if value is not np.ma.masked:
            self._bare[place] = given.data
        if given.mask is not None and self._mask is np.ma.nomask:
            self._mask = False
        # A key that is itself masked unmasks nothing.
        if self._mask is not np.ma.nomask and (_is_masked(value) or not _is_masked(key)):
            self._mask[place] = False if given.mask is None else given.mask

    def __bool__(self) -> bool:
        return bool(self._bare)

    def _refuse_hard_mask(self) -> None:
        if self._hardmask:
            raise not_covered(MaskedArray, "it writes into an array with a hard mask")


def _is_masked(value: Any) -> bool:
    return isinstance(value, Masked | MaskedArray)


def _pair(value: Any) -> Pair:
    if type(value) is Masked:
        return value._pair
    if not isinstance(value, MaskedArray):
        return Pair(as_array(value))
    if not _MASKS.owns(type(value)) or value.baseclass is not np.ndarray:
        raise not_covered(type(value), "it is more than a masked array of plain numbers")
    mask: Any = value.mask
    return Pair(np.asarray(value)[()], None if mask is np.ma.nomask else mask[()])


def _can_share(mask: Any, data: Value) -> bool:
    """NumPy does not copy such a mask, so a write through one array shows in the other."""
    return type(mask) is TrackedArray and mask.dtype == bool and mask.shape == data.shape


def _shared_mask(mask: Any, data: Value) -> Value:
    """The constructor's `mask` on its own memory, or None where NumPy would copy it."""
    if type(mask) not in (np.ndarray, TrackedArray) or (mask.dtype, mask.size) != (bool, data.size):
        return None
    mask = mask if mask.shape == data.shape else mask.reshape(data.shape)
    if type(mask) is TrackedArray:
        return mask
    if (view := view_of_plain(mask)) is None:
        raise not_covered(MaskedArray, "its mask is scattered in memory; give it a copy()")
    # A storage of the usual kind takes tracked values too, once nothing else holds its array.
    if (memory := view._storage.version).flags.owndata:
        view._storage = Storage(memory)
    return view


def _as_mask(mask: Any, data: Value) -> Value:
    if mask is None or mask is np.ma.nomask:
        return np.ma.nomask
    mask = as_array(_pair(mask).filled(True)).astype(bool)
    mask = mask.reshape(data.shape) if mask.size == data.size else np.broadcast_to(mask, data.shape)
    return as_writeable(mask.copy())


class Masks(Subclasses):
    wrapper = Masked

    def owns(self, kind: type) -> bool:
        return kind in (Masked, MaskedArray, type(np.ma.masked))

    def as_array(self, value: Any) -> Value:
        raise NotRealError(
            at_user_line(
                "expected plain numbers, got a MaskedArray.",
                "Say what becomes of its masked elements, by filled(value) or compressed().",
            )
        )

    def as_number(self, value: Any) -> Value:
        return _pair(value).filled(np.nan)

    def as_assigned(self, value: Any) -> Any:
        return _pair(value).data if value.ndim else value

    def wrapped(self, numbers: Value, model: Any) -> Any:
        result = Masked(numbers, model)
        result._mask = _pair(model).mask
        return result

    def _result(self, expected: Any, result: Pair) -> Any:
        """A masked array like the one that NumPy gave, or a scalar as it gives those."""
        data, mask = result
        if not np.ndim(data):
            return np.ma.masked if mask is not None and bool(mask) else _cast(data, expected)
        if not isinstance(expected, MaskedArray):
            return data
        if not contains_traced((data, mask)):
            return expected
        if type(expected) is not MaskedArray or not isinstance(data, Traced | np.ndarray):
            raise not_covered(type(expected), "it is more than a masked array of real numbers")
        wrapper = Masked(_cast(data, expected), expected)
        vars(wrapper)["_mask"] = np.ma.nomask if mask is None else as_writeable(mask)
        return wrapper

    def binary(self, left: Any, name: str, right: Any) -> Any:
        expected, a, b = on_examples(python_operator(name), left, right), _pair(left), _pair(right)
        # One of NumPy's scalars does not give way to the masked array, as an array does.
        is_own = not isinstance(on_examples(lambda x: x, left), np.generic)
        if not is_own or (name not in masks.OWN_OPERATORS and name not in ("eq", "ne")):
            return self.ufunc(OPERATORS[name], "__call__", (left, right), {})
        if name in ("eq", "ne"):
            data = OPERATORS[name](a.data, b.data)
            mask = masks.union(data.shape, a.mask, b.mask)
            hidden = OPERATORS[name](a.full_mask, b.full_mask)
            return self._result(expected, Pair(Pair(data, mask).filled(hidden), mask))
        result = masks.operated(name, a, b)
        if name == "pow" and np.ndim(result.data):
            is_invalid = result.mask & ~(a.full_mask | b.full_mask) | ~np.isfinite(result.data)
            result = Pair(np.where(is_invalid, expected.fill_value, result.data), result.mask)
        return self._result(expected, result)

    def in_place(self, left: Any, name: str, right: Any) -> Any:
        if type(left) is not Masked:
            return super().in_place(left, name, right)
        if name not in masks.OWN_OPERATORS:
            raise not_covered(MaskedArray, f"{name} in place")
        result = masks.operated(name, left._pair, _pair(right), is_in_place=name != "pow")
        store(left._bare, result.data)
        if result.mask is not None:
            setattr(left, "_mask" if name == "pow" else "mask", result.mask)
        return left

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
        outs = kwargs.get("out", ())
        if outs and not any(map(_is_masked, outs)):
            return getattr(ufunc, method)(*self.numbers(tuple(inputs)), **self.numbers(kwargs))
        if outs or method != "__call__" or ufunc.signature or ufunc.nout > 1:
            return super().ufunc(ufunc, method, inputs, kwargs)
        expected = on_examples(ufunc, *inputs, **kwargs)
        operands = [Pair(x) if type(x) in (int, float) else _pair(x) for x in inputs]
        fill = np.ma.default_fill_value(expected.dtype)
        result = masks.applied(ufunc, operands, fill, **kwargs)
        if len(inputs) == 1 and not masks.has_domain(ufunc):
            result = Pair(result.data, operands[0].mask)  # NumPy shares it.
        return self._result(expected, result)

    def apply(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        if function in _STAND_INS:
            return call_implementation(function, args, kwargs)
        function = _SYNONYMS.get(function, function)
        name = getattr(function, "__name__", "")
        is_on_first = args and _is_masked(args[0]) and getattr(np, name, None) is function
        if is_on_first and name in _MOVING and function not in (np.copy, np.take):
            return self._moved(function, *args, **kwargs)
        if is_on_first and name != "ptp" and name in (*masks.METHODS, "clip", "round", "take"):
            return self.method(args[0], name, *args[1:], **kwargs)
        if function is np.diff and is_on_first and len(args) == 1 and kwargs.keys() <= {"axis"}:
            along = np.moveaxis(args[0], axis := kwargs.get("axis", -1), 0)
            return np.moveaxis(np.subtract(along[1:], along[:-1]), 0, axis)
        given = [x for arg in (*args, *kwargs.values()) for x in _items(arg) if _is_masked(x)]
        expected: Any = on_examples(function, *args, **kwargs) if "out" not in kwargs else None
        if function in CONVERSIONS and _is_masked(args[0]) and _is_masked(expected):
            is_new = function in (np.array, np.copy) and kwargs.get("copy", True)
            return self.method(args[0], "astype", expected.dtype, copy=bool(is_new))
        is_blind = function in _BLIND or (function in CONVERSIONS and _is_masked(args[0]))
        if "out" in kwargs or (not is_blind and any(np.any(_pair(x).full_mask) for x in given)):
            raise not_covered(MaskedArray, f"{public_name(function)} meets masked elements")
        numbers = proceed(function, self.numbers(args), self.numbers(kwargs))
        if any(np.ma.is_masked(x) for x in _items(expected)):
            raise not_covered(MaskedArray, f"{public_name(function)} masks some of its result")
        return self.shaped_like(expected, numbers)

    def _moved(self, move: Callable[..., Any], array: Any, /, *args: Any, **kwargs: Any) -> Any:
        expected = on_examples(move, array, *args, **kwargs)
        if type(array) is not Masked:
            array = self.wrapped(np.asarray(array), array)
        parts = [move(part, *self.numbers(args), **kwargs) for part in array._arrays()]
        return self._result(expected, Pair(*parts))

    def method(self, array: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def plainly(array: Any, /, *args: Any, **kwargs: Any) -> Any:
            found = getattr(array, name)
            return found if name in ("T", "mT") else found(*args, **kwargs)

        def attempt() -> Any:
            if name == "take" and any(map(_is_masked, (*args, *kwargs.values()))):
                raise not_covered(MaskedArray, "take is given masked indices")
            if name in _MOVING:
                return self._moved(plainly, array, *args, **kwargs)
            if name == "view" and len(args) + len(kwargs) <= 1:
                kind = next(iter((*args, *kwargs.values())), MaskedArray)
                if kind in (np.ndarray, MaskedArray):
                    return (array.data if kind is np.ndarray else array)[...]
            if (rule := masks.METHODS.get(name) or _METHODS.get(name)) is None:
                raise not_covered(MaskedArray, f"its method {name} has no rule")
            options = {k: v for k, v in kwargs.items() if v is not None and v is not np._NoValue}
            subject = _pair(array) if name in masks.METHODS else array
            if name in masks.METHODS and np.dtype(options.get("dtype", bool)).kind == "f":
                subject = Pair(subject.data.astype(options.pop("dtype")), subject.mask)
            try:
                inspect.signature(rule).bind(subject, *args, **options)
            except TypeError as mismatch:
                raise not_covered(MaskedArray, f"{name}: {mismatch}") from None
            result = rule(subject, *args, **options)
            if type(result) is not Pair:
                return result
            return self._result(on_examples(plainly, array, *args, **kwargs), result)

        return or_else_plainly(attempt, plainly, (array, *args), kwargs)

    def open(self, value: Any) -> Opened | None:
        if value.dtype.kind not in "fiub" or value is np.ma.masked:
            return None
        model = value._example() if type(value) is Masked else value
        _pair(model)
        leaves = [self.numbers(value), *([] if value.mask is np.ma.nomask else [value._mask])]

        def rebuild(new: list[Value]) -> Any:
            if not all(isinstance(leaf, Traced | np.ndarray | np.generic) for leaf in new):
                return new[0]
            if not contains_traced(new) and all(a is b for a, b in zip(new, leaves, strict=True)):
                return value
            result = Masked(new[0], model)
            vars(result)["_mask"] = as_writeable(new[1]) if new[1:] else np.ma.nomask
            return result if contains_traced(new) else result._example()

        return self.key(model), leaves, rebuild

    def key(self, value: Any) -> Hashable:
        fill = value._fill_value
        return repr(
            np.ma.default_fill_value(value.dtype) if fill is None else fill.item()
        ), value.hardmask


def _items(value: Any) -> Sequence[Any]:
    return value if type(value) in (list, tuple) else [value]


def _cast(data: Value, expected: Any) -> Value:
    is_typed = expected is not np.ma.masked and hasattr(expected, "dtype")
    return data.astype(expected.dtype, copy=False) if is_typed else data


def _filled(array: Any, fill_value: Any = None) -> Value:
    data, mask = _pair(array)
    if mask is None:
        return array.data
    fill = as_array(array.fill_value if fill_value is None else fill_value)
    return np.where(mask, fill.astype(data.dtype), data)


def _compressed(array: Any) -> Value:
    data, mask = _pair(array)
    return data.ravel() if mask is None else data.ravel()[~mask.ravel()]


def _astype(array: Any, dtype: Any, *, copy: bool = True) -> Any:
    data, mask = _pair(array)
    if not copy and data.dtype == dtype:
        return array
    return Pair(data.astype(dtype), masks.union(data.shape, mask))


def _clip(
    array: Any, min: Any = None, max: Any = None, a_min: Any = None, a_max: Any = None
) -> Any:
    low, high = (
        next((x for x in pair if x is not None), None) for pair in ((min, a_min), (max, a_max))
    )
    array = array if low is None else np.maximum(array, low)
    return array if high is None else np.minimum(array, high)


def _round(array: Any, decimals: int = 0) -> Pair:
    data, mask = _pair(array)
    return Pair(np.round(data, decimals), mask)


_METHODS: dict[str, Callable[..., Any]] = {
    "filled": _filled,
    "compressed": _compressed,
    "astype": _astype,
    "clip": _clip,
    "round": _round,
    "dot": lambda array, b: masks.dot(_pair(array), _pair(b)),
    "item": lambda array, *index: array.data.item(*index),
}


def _new(
    data: Any,
    mask: Any = np.ma.nomask,
    dtype: Any = None,
    copy: bool = False,
    *,
    subok: bool = True,
    ndmin: int = 0,
    fill_value: Any = None,
    keep_mask: bool = True,
    hard_mask: Any = None,
    shrink: bool = True,
    order: Any = None,
) -> Any:
    if contains_traced(fill_value) or (type(data) is list and any(map(_is_masked, data))):
        raise not_covered(MaskedArray, "it is made from a list of others, or a tracked fill_value")
    options = {"ndmin": ndmin, "fill_value": fill_value, "hard_mask": hard_mask}
    model = on_examples(MaskedArray, data, mask, dtype, **options)
    numbers = _MASKS.numbers(data)
    numbers = as_array(numbers).astype(model.dtype, copy=copy).reshape(model.shape)
    own = _pair(data).mask if keep_mask else None
    given = [x for x in (mask, own) if x is not None and x is not np.ma.nomask]
    result = Masked(numbers, model)
    is_copied = copy or (own is not None and data.dtype != model.dtype)
    is_shared = len(given) == 1 and not is_copied
    if is_shared and (shared := _shared_mask(given[0], numbers)) is not None:
        result._mask = shared
    else:
        result._mask = masks.union(model.shape, *(_as_mask(x, numbers) for x in given))
    return result


def _own_operator(name: str) -> Callable[..., Any]:
    return lambda a, b: _MASKS.binary(a if _is_masked(a) else _new(a), name, b)


def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    expected = on_examples(np.ma.median, a, axis, keepdims=keepdims)
    return _MASKS._result(expected, masks.median(_pair(a), axis, keepdims=keepdims))


def _method_of_plain(name: str) -> Callable[..., Any]:
    return lambda array, /, *args, **kwargs: _MASKS.method(array, name, *args, **kwargs)


_MASKS = Masks()
_STAND_INS: dict[Any, Callable[..., Any]] = {
    MaskedArray: _new,
    np.ma.power: _own_operator("pow"),
    np.ma.median: _median,
    np.ma.dot: lambda a, b: _MASKS.method(_new(a), "dot", b),
    **{
        vars(MaskedArray)[name]: _method_of_plain(name)
        for name in (*masks.METHODS, *_METHODS, *_MOVING)
        if inspect.isfunction(vars(MaskedArray).get(name))
    },
}
IMPLEMENTATIONS.update(_STAND_INS)
ADAPTERS.append(_MASKS)
