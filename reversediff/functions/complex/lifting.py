"""Functions that are linear in what is complex, so that their real rules serve each part."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.functions.complex.values import (
    RULES,
    Complex,
    as_value,
    for_complex,
    holding,
    is_complex,
    joined,
    real_dtype,
    whole_parts,
)
from reversediff.operands.coercion import NoComplexRule
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.core import DType, Value
from reversediff.primitives.registry import IMPLEMENTATIONS, public_name, unsupported


def linear(function: Any, *carriers: str, depth: int = 0) -> None:
    """Declare `function` linear in these parameters together. By default, in its first.

    Args:
        depth: How many levels of lists there are at most, around the arrays in each.
    """
    rule = IMPLEMENTATIONS[function]
    signature = inspect.signature(rule)
    carriers = carriers or (next(iter(signature.parameters)),)

    @for_complex(function)
    def lifted(*args: Any, **kwargs: Any) -> Any:
        call = _bound(function, signature, args, kwargs)
        places = [place for place in _places(call) if place[1] in carriers]
        values = [x for holder, name in places for x in _arrays_in(holder[name], depth)]
        wanted = call.arguments.pop("dtype", None)
        dtype = real_dtype(*values if wanted is None else [np.empty(0, wanted)])
        others = [holder[name] for holder, name in _places(call) if name not in carriers]
        if any(map(_holds_complex, others)) or (wanted and np.dtype(wanted).kind != "c"):
            raise NoComplexRule(*unsupported(public_name(function), "a setting is complex").args)
        split = [_split(holder[name], depth, dtype) for holder, name in places]
        results = []
        for k in range(2):
            for (holder, name), parts in zip(places, split, strict=True):
                holder[name] = parts[k]
            results.append(rule(*call.args, **call.kwargs))
        return _zipped(*results)


def _bound(function: Any, signature: inspect.Signature, args: Any, kwargs: Any) -> Any:
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as mismatch:
        raise unsupported(public_name(function), str(mismatch)) from None


def _places(call: inspect.BoundArguments) -> list[tuple[dict[str, Any], str]]:
    """Each argument that is given, as a dictionary and its key there."""
    places = []
    for name, value in call.arguments.items():
        if call.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            places += [(value, key) for key in value]
        elif value is not None:
            places.append((call.arguments, name))
    return places


def _holds_complex(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_holds_complex, value))
    return isinstance(value, complex) or getattr(getattr(value, "dtype", None), "kind", "") == "c"


def _arrays_in(value: Any, depth: int) -> list[Any]:
    is_nest = depth and type(value) in (list, tuple)
    return [x for item in value for x in _arrays_in(item, depth - 1)] if is_nest else [value]


def _split(value: Any, depth: int, dtype: DType) -> Sequence[Any]:
    if not depth or type(value) not in (list, tuple):
        return tuple(whole_parts(value, dtype))
    parts = [_split(item, depth - 1, dtype) for item in value]
    return [type(value)(part[k] for part in parts) for k in range(2)]


def _zipped(re: Any, im: Any) -> Any:
    if type(re) in (list, tuple):
        return type(re)(map(_zipped, re, im))
    return None if re is None else holding(re, im)


_OF_ONE: tuple[Any, ...] = (
    *(np.reshape, np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose),
    *(np.squeeze, np.expand_dims, np.broadcast_to, np.lib.stride_tricks.sliding_window_view),
    *(np.flip, np.flipud, np.fliplr, np.rot90, np.roll, np.tile, np.repeat, np.resize),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack, np.delete),
    *(np.take, np.take_along_axis, np.diag, np.diagflat, np.diagonal, np.tril, np.triu),
    *(np.mean, np.cumsum, np.cumulative_sum, np.trace, np.gradient, np.trapezoid),
    *(np.linalg.trace, np.linalg.diagonal, np.linalg.matrix_transpose, np.polyder),
)
for _function in _OF_ONE:
    linear(_function)
for _function in (np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack):
    linear(_function, depth=1)
linear(np.block, depth=64)
linear(np.sum, "a", "initial")
linear(np.choose, "choices", depth=1)
linear(np.select, "choicelist", "default", depth=1)
linear(np.where, "x", "y")
linear(np.ediff1d, "ary", "to_end", "to_begin")
linear(np.compress, "a")
linear(np.extract, "arr")
linear(np.append, "arr", "values")
linear(np.diff, "a", "prepend", "append")
linear(np.linspace, "start", "stop")
linear(np.interp, "fp", "left", "right")
linear(np.polyadd, "a1", "a2")
linear(np.polysub, "a1", "a2")


def _refuse_if_real(function: Any, array: Any) -> None:
    if not is_complex(as_value(array)):
        raise unsupported(public_name(function), "it would put complex numbers into a real array")


def _inserting(lifted: Callable[..., Any], arr: Any, *args: Any, **kwargs: Any) -> Any:
    _refuse_if_real(np.insert, arr)
    return lifted(arr, *args, **kwargs)


linear(np.insert, "arr", "values")
RULES[np.insert] = partial(_inserting, RULES[np.insert])


def _writing(function: Any, *carriers: str) -> None:
    linear(function, *carriers)
    lifted = RULES[function]

    @for_complex(function)
    def write(target: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(target, Complex):
            raise unsupported(public_name(function), "its target is not a tracked complex array")
        # What is written may be a view of the target.
        lifted(target, *(x.copy() if isinstance(x, Complex) else x for x in args), **kwargs)


_writing(np.copyto, "dst", "src")
_writing(np.fill_diagonal, "a", "val")
_writing(np.put, "a", "v")
_writing(np.putmask, "a", "values")
_writing(np.place, "arr", "vals")
_writing(np.put_along_axis, "arr", "values")


@for_complex(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric", "mean", "linear_ramp"):
        raise unsupported("numpy.pad", f"mode={mode!r} with complex numbers")
    _refuse_if_real(np.pad, array)
    ends = {name: whole_parts(x) for name, x in options.items() if name.endswith("_values")}
    return holding(
        *(
            np.pad(part, pad_width, mode, **options | {name: [*x][k] for name, x in ends.items()})
            for k, part in enumerate(whole_parts(array))
        )
    )


def _each(function: Any) -> None:
    """One that takes several arrays and treats each by itself."""

    def one(value: Value) -> Any:
        return _zipped(*map(function, whole_parts(value))) if is_complex(value) else function(value)

    for_complex(function)(
        lambda *arys: one(as_value(*arys)) if len(arys) == 1 else tuple(map(function, arys))
    )


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _each(_function)


@for_complex(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(as_value(x), shape) for x in args)


def expanded(rule: Callable[..., Value], factors: Sequence[Any]) -> Any:
    """A function that is linear in each of its factors, as a sum of real ones."""
    values, dtype = list(map(as_value, factors)), real_dtype(*factors)

    def terms(done: list[Value]) -> Pair:
        if len(done) == len(values):
            return Pair(rule(*done))
        value = values[len(done)]
        re, im = whole_parts(value, dtype)
        first = terms([*done, re])
        return first + terms([*done, im]).turned(1) if is_complex(value) else first

    return joined(terms([]))


def bilinear(function: Any, *, conjugated: int | None = None) -> None:
    """Declare `function` linear in each of its first two arguments, after conjugating one."""

    @for_complex(function)
    def lifted(a: Any, b: Any, /, *args: Any, **kwargs: Any) -> Any:
        factors = [np.conjugate(x) if k == conjugated else x for k, x in enumerate((a, b))]
        return expanded(lambda x, y: function(x, y, *args, **kwargs), factors)


_PRODUCTS: tuple[Any, ...] = (
    *(np.matmul, np.dot, np.tensordot, np.inner, np.cross, np.convolve),
    *(np.linalg.matmul, np.linalg.cross, np.linalg.tensordot),
    getattr(np, "matvec", np.matmul),
)
for _function in _PRODUCTS:
    bilinear(_function)
for _function in (np.vdot, np.vecdot, np.linalg.vecdot, getattr(np, "vecmat", np.vdot)):
    bilinear(_function, conjugated=0)
bilinear(np.correlate, conjugated=1)


def _of_each_pair(function: Any, x: Any, y: Any, /) -> Any:
    """With no sum to lose it in, the sign of each zero is that of a complex product."""
    (a, b), (c, d) = (whole_parts(z, real_dtype(x, y)) for z in (x, y))
    return joined(Pair(function(a, c) - function(b, d), function(a, d) + function(b, c)))


for _function in (np.outer, np.linalg.outer, np.kron):
    RULES[_function] = partial(_of_each_pair, _function)


@for_complex(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Any:
    is_text = isinstance(operands[0], str)
    places = range(1, len(operands)) if is_text else range(0, len(operands) - 1, 2)

    def rule(*factors: Value) -> Value:
        real = dict(zip(places, factors, strict=True))
        return np.einsum(*(real.get(k, x) for k, x in enumerate(operands)), optimize=optimize)

    if len(places) == 1:  # This may be a view.
        return holding(*map(rule, whole_parts(operands[places[0]])))
    return expanded(rule, [operands[k] for k in places])
