"""The methods that serve any table, with text and dates in it too. Most are left to pandas."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.pandas.calls import (
    FALLBACKS,
    PREFERRED,
    by_name,
    covers,
    options_of,
)
from reversediff.functions.wrappers.pandas.columns import Columns, as_columns
from reversediff.functions.wrappers.pandas.labelled import IS_PANDAS_2, Labelled, not_covered
from reversediff.functions.wrappers.pandas.moving import Exchange, moved, with_hooks
from reversediff.functions.wrappers.pandas.table import as_table, is_numeric
from reversediff.operands.wrappers import Following
from reversediff.primitives.core import Value
from reversediff.tracked.plain import as_guarded, has_derivative

CALLING_BACK = frozenset({"map", "applymap", "apply", "agg", "aggregate", "transform", "filter"})


@covers("copy", among=PREFERRED)
def _copy(table: Any, _: str, /, deep: bool = True) -> Any:
    if type(table) is Columns:
        result = table._copy() if deep else table._with(table._source.copy(deep=False))
    else:
        result = (numbers := as_table(table))._with(
            numbers._array.copy() if deep else numbers._array
        )
    return result if deep else table._viewed_by(result)


@covers("pipe", among=PREFERRED)
def _pipe(table: Any, _: str, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    if type(func) is tuple:
        return Following.hook(func[0])(*args, **kwargs, **{func[1]: table})
    return Following.hook(func)(table, *args, **kwargs)


@covers("keys", among=PREFERRED)
def _keys(table: Any, _: str, /) -> Any:
    return table.index if table.ndim == 1 else table.columns


@covers("get", among=PREFERRED)
def _get(table: Any, _: str, /, key: Any, default: Any = None) -> Any:
    try:
        return table[key]
    except KeyError:
        return default


@covers("head", "tail", "take", "repeat", "drop", "shift", "squeeze", "transpose", among=FALLBACKS)
@covers("reindex", "reindex_like", "sort_index", "rename", "rename_axis", among=FALLBACKS)
@covers("reset_index", "set_index", "set_axis", "droplevel", "swaplevel", "xs", among=FALLBACKS)
@covers("merge", "join", "pivot", "melt", "unstack", "to_frame", among=FALLBACKS)
@covers("where", "mask", "filter", "truncate", "to_dict", "add_prefix", among=FALLBACKS)
@covers("add_suffix", "tz_convert", "tz_localize", "between_time", "asfreq", among=FALLBACKS)
def _moving(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name in ("where", "mask"):
        args = tuple(Following.hook(x)(table) if callable(x) else x for x in args)
        kwargs = {k: Following.hook(x)(table) if callable(x) else x for k, x in kwargs.items()}
    if name == "to_dict" and "into" in kwargs:
        raise not_covered("to_dict with into")
    result = moved(with_hooks(by_name(name)), table, *args, **kwargs)
    is_view = name in ("head", "tail", "xs") and isinstance(table, Labelled)
    return table._viewed_by(result) if is_view and isinstance(result, Labelled) else result


@covers("dropna", "ffill", "bfill", "fillna", "stack", "align", "combine_first", among=FALLBACKS)
@covers("first_valid_index", "last_valid_index", "isna", "notna", "count", among=FALLBACKS)
def _moving_by_gaps(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "count" and any(args[1:]):
        raise not_covered("count with numeric_only")
    return Exchange(shows_gaps=True).call(by_name(name), table, *args, **kwargs)


@covers("items", "iterrows", "itertuples", among=FALLBACKS)
def _iterating(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return iter(moved(lambda plain: list(getattr(plain, name)(*args, **kwargs)), table))


@covers("select_dtypes", among=FALLBACKS)
def _select_dtypes(table: Any, _: str, /, *args: Any, **kwargs: Any) -> Any:
    return table[list(table._example().select_dtypes(*args, **kwargs).columns)]


@covers("sum", "prod", "mean", "median", "min", "max", "var", "std", among=FALLBACKS)
def _of_numeric_columns(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if type(table) is not Columns or not kwargs.pop("numeric_only", False):
        raise not_covered(f"this {name}")
    dtypes = table._source.dtypes
    if any(pd.api.types.is_numeric_dtype(x) and not is_numeric(x) for x in dtypes):
        raise not_covered("it holds numbers of one of pandas' own dtypes")
    numbers = table[[label for label, dtype in dtypes.items() if is_numeric(dtype)]]
    return getattr(numbers, name)(*args, **kwargs)


@covers("sort_values", "nlargest", "nsmallest", "rank", among=FALLBACKS)
def _by_order(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """pandas is shown ranks in place of the numbers that it compares."""
    options = options_of(getattr(type(table._example()), name), args, kwargs)
    if not has_derivative(table) or "key" in options or "axis" in options:
        raise not_covered(f"this {name}")
    if table.ndim == 1:
        ranks = pd.Series(_ranks(table._array), table.index, name=table.name)
    else:
        (frame := as_columns(table))._pin()
        keys = options.get("by", options.get("columns", frame.columns))
        keys = list(keys) if pd.api.types.is_list_like(keys) and type(keys) is not tuple else [keys]
        if not all(key in frame.columns for key in keys):
            raise not_covered(f"{name} by other than its columns")
        ranks = frame._holding({k: _ranks(x) for k, x in frame._numeric.items() if k in keys})
    if name == "rank":
        return ranks.rank(**options)
    is_renumbered = options.pop("ignore_index", False)
    order = getattr(ranks.reset_index(drop=True), name)(**options).index
    return table.take(order).reset_index(drop=True) if is_renumbered else table.take(order)


def _ranks(array: Value) -> Any:
    """Plain numbers that compare as these do, for as long as their guards hold."""
    order = as_guarded(np.argsort(array, kind="stable"))
    ordered, ranks = array[order], np.zeros(len(order))
    ranks[order[1:]] = np.cumsum(as_guarded(ordered[1:] != ordered[:-1]))
    return np.where(as_guarded(np.isnan(array)), np.nan, ranks)


@covers(*CALLING_BACK - {"filter"}, among=FALLBACKS)
def _mapping(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = args[0] if args else None
    if type(function) is np.ufunc and len(args) == 1 and not kwargs:
        return function(table)
    if name in ("agg", "aggregate", "transform"):
        function = method_name(function)
    if type(function) is str and name != "map":
        return getattr(table, function)(*args[1:], **kwargs)
    return call_back(by_name(name), table, *args, **kwargs)


def method_name(function: Any) -> Any:
    """pandas 2 takes `np.std` and its kin to mean its own methods, where it aggregates."""
    is_alias = IS_PANDAS_2 and callable(function) and pd.core.common.get_cython_func(function)
    return is_alias or function


def call_back(method: Callable[..., Any], table: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method whose first argument is a function of the user's, or else a mapping to look in."""
    exchange = Exchange(shows_gaps=kwargs.get("na_action") is not None or "ignore" in args[1:2])
    function, rest = (args[0], args[1:]) if args else (kwargs.pop("func", None), ())
    is_lookup = method is by_name("map") and not callable(function)
    if not is_lookup and not callable(function):
        raise not_covered("it is given several functions, or one by a name that has no rule")
    if is_lookup and isinstance(function, dict) and type(function) is not dict:
        raise not_covered("map with a subclass of dict")
    function = function if is_lookup else exchange.calling(function)
    return exchange.call(method, table, function, *rest, **kwargs)
