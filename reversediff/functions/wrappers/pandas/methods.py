"""The methods of Series and DataFrames that are recorded.

Each names the options that it covers, and has pandas' own defaults for them.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.numpy.shaping import fresh
from reversediff.functions.wrappers.examples import on_examples
from reversediff.functions.wrappers.pandas.arithmetic import (
    aligned,
    elementwise,
    has_same_labels,
    product,
    shared_rows,
)
from reversediff.functions.wrappers.pandas.calls import MethodCall, by_name, covers
from reversediff.functions.wrappers.pandas.labelled import IS_PANDAS_2, is_table, not_covered, pin
from reversediff.functions.wrappers.pandas.moving import is_callback
from reversediff.functions.wrappers.pandas.sharing import lent
from reversediff.functions.wrappers.pandas.table import Table, as_table, shaped_like
from reversediff.operands.coercion import as_array
from reversediff.operands.wrappers import OPERATORS, Following
from reversediff.primitives.core import Value
from reversediff.tracked.plain import as_guarded, has_derivative, mapped

SCANS: dict[str, tuple[Any, float]] = {
    "cumsum": (np.add, 0),
    "cumprod": (np.multiply, 1),
    "cummax": (np.maximum, -np.inf),
    "cummin": (np.minimum, np.inf),
}
_ARITHMETIC = {
    **{
        name: OPERATORS[name] for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
    },
    "div": np.divide,
}
_BY_NAME = {
    **_ARITHMETIC,
    **{f"r{name}": ufunc for name, ufunc in _ARITHMETIC.items()},
    **{name: OPERATORS[name] for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
}


def _number_of(axis: Any) -> int:
    return int(axis in (1, "columns"))


def _is_float(table: Table) -> bool:
    return bool(table._array.dtype.kind == "f")


def _result(call: MethodCall, array: Value) -> Any:
    """A result with the table's own rows."""
    return shaped_like(call.example(), array, call.table._digest)


# Moving elements about.


@covers("head", "tail", "take", "repeat", "drop", "shift", "reindex", "sort_index", "rename")
@covers("reset_index", "transpose", "squeeze", "to_frame")
def _moved(call: MethodCall, fill_value: Any = np.nan, **others: Any) -> Any:
    table, args, kwargs = call.table, call.args, call.kwargs
    if call.name == "reset_index" and not others.get("drop"):
        raise not_covered("reset_index makes a column of the labels")
    if has_derivative(others) or fill_value is None or any(map(is_callback, others.values())):
        raise not_covered(f"these arguments of {call.name}")
    if fill_value is not np.nan:
        if as_array(fill_value).shape or table._dtypes:
            raise not_covered("this fill_value")
        args, kwargs = (), others
    pin(table._digest)
    method = getattr(table._positions(), call.name)
    found = method(*mapped(as_guarded, tuple(args)), **mapped(as_guarded, kwargs))
    return table._at(found, fill=fill_value)


@covers("dropna", "ffill", "bfill")
def _moved_by_gaps(call: MethodCall, **others: Any) -> Any:
    table = call.table
    pin(table._digest)
    positions = table._positions().mask(as_guarded(np.isnan(table._array)))
    return table._at(getattr(positions, call.name)(*call.args, **call.kwargs))


@covers("to_numpy")
def _to_numpy(call: MethodCall, dtype: Any = None, copy: bool = False) -> Value:
    array, is_mixed = call.table._array, bool(call.table._dtypes)
    result = array.astype(array.dtype if dtype is None else dtype, copy=copy or is_mixed)
    call.table._is_lent |= result is array
    return lent(result) if result is array else result


@covers("tolist", "to_list", "item")
def _to_python(call: MethodCall) -> Any:
    return getattr(call.table._array, call.name.replace("_", ""))()


# Reductions.


@covers("sum", "prod", "mean", "median", "min", "max", "var", "std", "count", "any", "all")
def _reduced(
    call: MethodCall,
    axis: Any = 0,
    skipna: bool = True,
    ddof: int = 1,
    min_count: int = 0,
    numeric_only: bool = False,
) -> Any:
    table, name, expected = call.table, call.name, call.example()
    array, number = table._array, _number_of(axis) if is_table(expected) else None
    options = {"ddof": ddof} if name in ("var", "std") else {}
    length = array.size if number is None else array.shape[number]
    if not array.size and name not in ("sum", "prod", "count"):
        return expected
    if options and length <= ddof:
        return expected
    is_present = ~np.isnan(array)
    if name == "count":
        result = np.sum(is_present, number)
    elif name in ("any", "all"):
        result = getattr(np, name)(
            np.where(is_present | (not skipna), array != 0, name == "all"), number
        )
    else:
        result = getattr(np, "nan" * (skipna and _is_float(table)) + name)(array, number, **options)
    if min_count > 0:
        result = np.where(np.sum(is_present, number) < min_count, np.nan, result)
        result = fresh(result)
        expected = expected.astype(result.dtype)
    return shaped_like(expected, result, table._digest if number else None)


@covers("argmax", "argmin", "idxmax", "idxmin")
def _position_of_extreme(call: MethodCall, axis: Any = 0) -> Any:
    array = call.table._array
    if array.ndim > 1 or np.all(np.isnan(array)):
        raise not_covered(f"{call.name} of a frame, or of no numbers")
    position = getattr(np, f"nanarg{call.name[3:]}")(array)
    return position if call.name.startswith("arg") else call.table.index[int(position)]


@covers("argsort")
def _argsort(call: MethodCall, axis: Any = 0, kind: Any = None) -> Any:
    if np.any(np.isnan(call.table._array)):
        raise not_covered("argsort with NaN")
    return _result(call, np.argsort(call.table._array, kind=kind))


@covers(*SCANS)
def _scanned(call: MethodCall, axis: Any = 0, skipna: bool = True) -> Any:
    array, number = call.table._array, _number_of(axis)
    if not skipna or not _is_float(call.table):
        return _result(call, SCANS[call.name][0].accumulate(array, number))
    return _result(call, scan_past_gaps(array, call.name, number))


def scan_past_gaps(array: Value, name: str, axis: int) -> Value:
    (ufunc, neutral), is_missing = SCANS[name], np.isnan(array)
    totals = ufunc.accumulate(np.where(is_missing, neutral, array), axis)
    return np.where(is_missing, np.nan, totals)


@covers("quantile")
def _quantile(call: MethodCall, q: Any = 0.5, axis: Any = 0) -> Any:
    if has_derivative(q) or not call.table.size:
        raise not_covered("this quantile")
    pin(call.table._digest if _number_of(axis) else None)
    found = np.nanquantile(call.table._array, mapped(as_guarded, q), _number_of(axis))
    return shaped_like(call.example(), found)


@covers("cov", "corr")
def _covariance(call: MethodCall, other: Any = None, ddof: int = 1) -> Any:
    if call.table.ndim == 2 or not is_table(other):
        raise not_covered(f"{call.name} of a frame")
    a, b = (x._array for x in aligned(call.table, as_table(other), join="inner"))
    is_pair = ~(np.isnan(a) | np.isnan(b))
    count = np.sum(is_pair)
    a, b = (np.where(is_pair, x - np.sum(np.where(is_pair, x, 0)) / count, 0) for x in (a, b))
    scale = np.maximum(count - ddof, 0) if call.name == "cov" else np.sqrt((a @ a) * (b @ b))
    return a @ b / np.where(count > 0, scale, np.nan)


# Element by element.


@covers(*_BY_NAME)
def _arithmetic(call: MethodCall, other: Any, axis: Any = 1, fill_value: Any = None) -> Any:
    ufunc, order = _BY_NAME[call.name], -1 if call.name.startswith("r") else 1

    def filled(a: Value, b: Value) -> Value:
        if not np.ndim(other) and np.isnan(other):
            raise not_covered("fill_value with an operand of NaN")
        is_lone = np.isnan(a) != np.isnan(b)
        return ufunc(*(np.where(is_lone & np.isnan(x), fill_value, x) for x in (a, b)))

    operands = (call.table, as_table(other))[::order]
    compute = None if fill_value is None else filled
    return elementwise(ufunc, operands, call.example, compute, _number_of(axis))


@covers("dot")
def _dot(call: MethodCall, other: Any) -> Any:
    return product(call.table, as_table(other), call.example)


@covers("diff")
def _diff(call: MethodCall, periods: int = 1, axis: Any = 0) -> Any:
    table = call.table
    if any(dtype.kind not in "fi" for dtype in table._dtypes or [table._array.dtype]):
        raise not_covered("diff of truth values or unsigned integers")
    return _result(call, table._array - table.shift(periods, axis=axis)._array)


@covers("pct_change")
def _pct_change(call: MethodCall, periods: int = 1, fill_method: Any = "pad") -> Any:
    table = call.table.ffill() if IS_PANDAS_2 and fill_method == "pad" else call.table
    if fill_method not in ("pad", None):
        raise not_covered("this fill_method")
    return table / table.shift(periods) - 1


@covers("between")
def _between(call: MethodCall, left: Any, right: Any) -> Any:
    return (call.table >= left) & (call.table <= right)


@covers("abs", "isna", "isnull", "notna", "notnull")
def _mapped(call: MethodCall) -> Any:
    array = call.table._array
    if call.name == "abs":
        return call.table._with(np.abs(array))
    return _result(call, np.isnan(array) if call.name.startswith("is") else ~np.isnan(array))


@covers("round")
def _round(call: MethodCall, decimals: int = 0) -> Any:
    if type(decimals) is not int or call.table._array.dtype == bool:
        raise not_covered("this rounding")
    return _result(call, np.round(call.table._array, decimals))


@covers("astype")
def _astype(call: MethodCall, dtype: Any, copy: Any = None) -> Any:
    array = call.table._array
    target = None if isinstance(dtype, dict | pd.Series) else pd.api.types.pandas_dtype(dtype)
    if not isinstance(target, np.dtype) or target.kind not in "fib":
        raise not_covered(f"a cast to {dtype}")
    if target.kind == "i" and _is_float(call.table) and not np.all(np.isfinite(array)):
        raise pd.errors.IntCastingNaNError("Cannot convert non-finite values to integer")
    return _result(call, array.astype(target))


@covers("fillna")
def _fillna(call: MethodCall, value: Any) -> Any:
    table, value = call.table, as_table(value)
    call.example()
    if isinstance(value, dict):
        value = Table(as_array(list(value.values())), [pd.Index(list(value))])
    if type(value) is Table:
        table, value = aligned(table, value, join="left")
        if not has_same_labels(table, call.table):
            raise not_covered("labels are repeated")
    if not _is_float(table):
        return table.copy()
    array = table._array
    return table._with(np.where(np.isnan(array), as_array(value).astype(array.dtype), array))


def _conforming(table: Table, value: Any) -> Value:
    """A number, or an array that needs no aligning with `table`."""
    if type(value := as_table(value)) is Table and has_same_labels(table, value):
        shared_rows(table, value)
    elif is_table(value) or callable(value) or np.shape(value) not in ((), table.shape):
        raise not_covered("an argument has other labels than the table")
    return value if type(value) in (int, float) else as_array(value)


@covers("clip")
def _clip(call: MethodCall, lower: Any = None, upper: Any = None) -> Any:
    table = call.table
    if table._dtypes:
        raise not_covered("its columns differ in dtype")
    bounds = partial(_bound, table)
    low, high = bounds(lower, -np.inf), bounds(upper, np.inf)
    if low is not None and high is not None and not np.ndim(low) and not np.ndim(high):
        low, high = np.minimum(low, high), np.maximum(low, high)  # As pandas does.
    array = table._array.copy() if low is None else np.maximum(table._array, low)
    array = array if high is None else np.minimum(array, high)
    if low is not None and np.ndim(high):
        # Where these cross, pandas compares the upper one with what the element was at first.
        array = np.where((low > high) & (table._array <= high), low, array)
    return table._with(array.astype(table._array.dtype, copy=False) if _is_float(table) else array)


def _bound(table: Table, given: Any, unbounded: float) -> Value:
    if given is None:
        return None
    bound = as_array(_conforming(table, given))
    return np.where(np.isnan(bound), unbounded, bound) if bound.dtype.kind == "f" else bound


@covers("where", "mask")
def _where(call: MethodCall, cond: Any, other: Any = np.nan) -> Any:
    table = call.table
    if table._dtypes or not _is_float(table) or other is None:
        raise not_covered(f"{call.name} on other than floats")
    cond, other = (Following.hook(x)(table) if callable(x) else x for x in (cond, other))
    condition, choices = _conforming(table, cond), [table._array, _conforming(table, other)]
    on_examples(by_name(call.name), table, cond, other)
    return table._with(np.where(condition, *choices[:: 1 if call.name == "where" else -1]))
