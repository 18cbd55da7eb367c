"""Changing a table in place: its columns, its elements, and by methods with `inplace=True`.

The new contents are worked out apart, and the table then becomes them. So a plain table can be
given tracked values too, and every name for it sees them.
"""

import operator
import sys
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.examples import or_else_plainly
from reversediff.functions.wrappers.pandas.arithmetic import shared_rows
from reversediff.functions.wrappers.pandas.calls import PREFERRED, call_covered, covers
from reversediff.functions.wrappers.pandas.columns import Columns, as_columns, is_name
from reversediff.functions.wrappers.pandas.labelled import (
    IS_PANDAS_2,
    Labelled,
    become,
    has_views,
    is_table,
    not_covered,
    pin,
    rearrange,
    stamp,
)
from reversediff.functions.wrappers.pandas.moving import Exchange, moved
from reversediff.functions.wrappers.pandas.selection import resolved
from reversediff.functions.wrappers.pandas.sharing import is_shown, sharers
from reversediff.functions.wrappers.pandas.table import Table, as_table, dtypes_of, is_numeric
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.wrappers import Following
from reversediff.primitives.core import Traced, Value
from reversediff.tracked.plain import has_derivative

# With `inplace=True` these write into the table's memory. Other methods give it new memory.
_WRITING = frozenset({"fillna", "ffill", "bfill", "clip", "where", "mask", "replace"})


def can_hold(table: Any) -> bool:
    """Whether a plain object can become a traced table."""
    return type(table) is pd.DataFrame or (type(table) is pd.Series and is_numeric(table.dtype))


def write(table: Any, indexer: str | None, key: Any, value: Any) -> None:
    """`table.loc[key] = value` for the indexer `loc`, and `table[key] = value` for None."""
    key = resolved(table, key)
    if table.ndim == 2 and indexer is None and _is_label(key):
        return become(table, with_column(table, key, value), key if len(table) else None)

    column = _column_in(table, indexer, key)
    is_plain = column is not None and not contains_traced((key, value))
    if is_plain and type(table) is Columns and column not in table._numeric:
        table._pin()
        if len(source := _store(indexer, table._source.copy(deep=False), key, value)) == len(table):
            return become(table, table._with(source), column)

    def attempt() -> None:
        if table.ndim == 1 or indexer is not None or type(key) is not list:
            _refuse_views(table, column)
        result = _written(table, indexer, key, value)
        _overwrite(table, result, column if len(result) == len(table) else None)

    if isinstance(table, Labelled):
        return attempt()
    or_else_plainly(attempt, partial(_store, indexer, table), (key, value), {})
    return None


def _is_label(key: Any) -> bool:
    return isinstance(key, str | int) or (type(key) is tuple and not contains_traced(key))


def _column_in(table: Any, indexer: str | None, key: Any) -> Any:
    """The label in `frame.loc[rows, label]`, if the key has that form."""
    is_pair = table.ndim == 2 and indexer in ("loc", "at") and type(key) is tuple and len(key) == 2
    if not is_pair or not is_name(key[1], table) or not table.columns.is_unique:
        return None
    return key[1] if as_columns(table)._source.index.nlevels == 1 else None


def _store(indexer: str | None, table: Any, key: Any, value: Any) -> Any:
    operator.setitem(table if indexer is None else getattr(table, indexer), key, value)
    return table


def with_column(table: Any, name: Any, value: Any) -> Any:
    frame = as_columns(table)
    source = frame._source.copy(deep=False)
    is_simple = len(source) and source.columns.nlevels == 1
    if is_simple and not contains_traced(value):
        pin(frame._rows if is_table(value) or isinstance(value, dict) else None)
        source[name] = value
        return frame._with(source, {name: None})
    if is_simple and (array := _along_rows(frame, value)) is not None:
        source[name] = np.zeros(len(source), array.dtype)
        is_shared = is_table(value) and not has_views()
        return frame._with(source, {name: array if is_shared else array.copy()})
    return moved(
        lambda plain, *rest: _store(None, plain.copy(deep=False), *rest), table, name, value
    )


def _along_rows(frame: Columns, value: Any) -> Value:
    """`value` as an array with a number for each row, if that needs no aligning."""
    rows = Table(np.zeros(len(frame)), [frame._source.index], frame._rows)
    if is_table(value):
        if value.ndim != 1 or not (value := as_table(value))._axes[0].equals(rows._axes[0]):
            return None
        shared_rows(rows, value)
        return value._array
    if isinstance(value, dict) or (array := as_array(value)).shape not in ((), rows.shape):
        return None
    return np.broadcast_to(array, rows.shape)


def _written(table: Any, indexer: str | None, key: Any, value: Any) -> Any:
    """What `table` would be after an assignment to some of its elements."""
    is_numeric_value = contains_traced(value) or isinstance(value, float | int | np.number)
    if is_numeric_value and (result := _masked(table, indexer, key, value)) is not None:
        return result
    if _column_in(table, indexer, key) is not None and is_numeric_value:
        column = table[key[1]]
        if is_numeric(column.dtype):
            column = _written(column, indexer, key[0], value)
            if len(column) == len(table):
                return with_column(table, key[1], column)
    exchange = Exchange()
    plain = exchange.encode(table).copy()
    dtypes = dict(enumerate(dtypes_of(plain))) if has_derivative(value) else {}
    plain = _cast(plain, {number: object for number, x in dtypes.items() if is_numeric(x)})
    return exchange.call(lambda *rest: _restored(_store(indexer, plain, *rest), dtypes), key, value)


def _masked(table: Any, indexer: str | None, key: Any, value: Any) -> Any:
    """`series[mask] = value` as a choice, so that another mask needs no new recording."""
    if indexer not in (None, "loc") or not (is_table(key) or isinstance(key, Traced | np.ndarray)):
        return None
    if key.shape != table.shape or (type(table) is Columns and not table._is_all_numbers):
        return None
    if any(x != np.dtype(bool) for x in np.atleast_1d(key.dtypes if is_table(key) else key.dtype)):
        return None
    is_whole = is_table(value) and value.shape == table.shape
    if any(x.kind != "f" for x in np.atleast_1d(table.dtypes)) or (np.ndim(value) and not is_whole):
        return None
    return as_table(table).mask(key, value)


def _cast(plain: Any, dtypes: dict[int, Any]) -> Any:
    """A table of one's own, with the columns at these positions converted."""
    if plain.ndim == 1:
        return plain.astype(dtypes[0]) if dtypes else plain
    for number, dtype in dtypes.items():
        plain.isetitem(number, plain.iloc[:, number].astype(dtype))
    return plain


def _restored(plain: Any, dtypes: dict[int, Any]) -> Any:
    """Columns that were made ready for tokens and got none, as numbers again."""
    frame, found = plain.to_frame() if plain.ndim == 1 else plain, {}
    for number, dtype in dtypes.items():
        inferred = frame.iloc[:, number].infer_objects().dtype
        if is_numeric(dtype) and is_numeric(inferred):
            found[number] = dtype if dtype.kind == inferred.kind else inferred
    return _cast(plain, found)


def _overwrite(table: Any, result: Any, column: Any = None) -> None:
    """As `become`, where an array that shows the table's memory sees the change."""
    is_lent = type(table) is Table and table._is_lent
    if is_lent and all(x is result for x in sharers(table, table._array)):
        new = as_table(result)
        if (new.shape, new._array.dtype) == (table.shape, table._array.dtype):
            if not contains_traced(table._array):
                raise view_error()
            table._array[...] = new._array
            return stamp(table, column)
    return become(table, result, column)


def view_error() -> Exception:
    return not_covered("it assigns into a table that shares its memory; take a .copy() first")


def _refuse_views(table: Any, column: Any = None) -> None:
    """Before a write into a table's memory, or into that of one column."""
    plain = table
    if isinstance(table, Labelled):
        others = [x for x in (table._kin or {}).values() if x is not table]
        if any(column is None or x._origin in (None, column) for x in others):
            raise view_error()
        for array in _arrays_in(table, column):
            is_shared = bool(sharers(table, array))
            # Whether pandas 3 copies first depends on how the tables came to share.
            is_followed = type(table) is Table and table._is_lent and not is_shared
            if (is_shared and has_views()) or (not is_followed and is_shown(array)):
                raise view_error()
        plain = table._source if type(table) is Columns and column not in table._numeric else None
    if plain is not None and _shares_memory(plain):
        raise view_error()


def _arrays_in(table: Any, column: Any) -> list[Value]:
    if column is None or type(table) is Table:
        return list(table._arrays())
    return [table._numeric[column]] if column in table._numeric else []


def _shares_memory(plain: Any) -> bool:
    """Whether a write into a plain table would show in another table or in an array."""
    if has_views():
        plain._clear_item_cache()
    blocks = [block for block in plain._mgr.blocks if is_numeric(block.dtype)]
    if not has_views():  # pandas copies what another table refers to, before it writes.
        blocks = [block for block in blocks if not block.refs.has_reference()]
    bases = [id(block.values.base) for block in blocks]
    # Each count includes the call's own reference.
    return any(
        sys.getrefcount(block.values) > 2
        or (
            block.values.base is not None
            and sys.getrefcount(block.values.base) > 1 + bases.count(id(block.values.base))
        )
        for block in blocks
    )


def call_method(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name in ("insert", "pop", "update", "isetitem") or kwargs.get("inplace"):
        return _changing(table, name, *args, **kwargs)
    return call_covered(table, name, args, kwargs)


def _changing(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    def refuse() -> None:
        raise not_covered(f"{name} would change this table in place")

    if not isinstance(table, Labelled):
        return or_else_plainly(refuse, getattr(table, name), args, kwargs)
    if name == "pop" and len(args) == 1:
        item = table[args[0]]
        del table[args[0]]
        return item
    if name == "insert":
        rearrange(table, moved(_inserted, table, *args, **kwargs))
        return None
    if not kwargs.pop("inplace", False):
        refuse()
    if name in _WRITING:
        _refuse_views(table)
    (_overwrite if name in _WRITING else rearrange)(table, call_covered(table, name, args, kwargs))
    # pandas 3 gives the table back from the methods that write into it.
    return table if name in _WRITING and not IS_PANDAS_2 else None


def _inserted(plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    (plain := plain.copy(deep=False)).insert(*args, **kwargs)
    return plain


@covers("assign", among=PREFERRED)
def _assign(table: Any, _: str, /, **columns: Any) -> Any:
    result = table.copy()
    for name, value in columns.items():
        value = Following.hook(value)(result) if callable(value) else value
        result = with_column(result, name, value)
    return result
