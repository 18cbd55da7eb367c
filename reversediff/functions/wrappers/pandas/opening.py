"""pandas objects among `args`, taken apart into arrays that each replay reads afresh."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.pandas.columns import Columns
from reversediff.functions.wrappers.pandas.labelled import Labelled, pin
from reversediff.functions.wrappers.pandas.table import Table, dtypes_of, is_numeric
from reversediff.operands.coercion import contains_traced
from reversediff.operands.wrappers import Opened
from reversediff.primitives.core import Traced, Value


def open_table(table: Any) -> Opened | None:
    if type(table) is Columns and not table._is_all_numbers:
        return _open_columns(table)
    if isinstance(table, Labelled):
        table = table._as_table()
        pin(table._digest)
        key = digest_of([table._axes, table._name, table._dtypes]).item()
        unpinned = Table(table._array, table._axes, None, table._name, table._dtypes)
        return key, [table._array], lambda new: _holding(unpinned, new[0])
    dtypes = dtypes_of(table)
    names = (tuple(table.columns), *table.columns.names) if table.ndim == 2 else (table.name,)
    index = table.index
    is_range = type(index) is pd.RangeIndex
    rows = digest_of((index.start, index.stop, index.step, index.name) if is_range else index)
    if len(set(dtypes)) == 1 and is_numeric(dtypes[0]):
        name, leaves = table.name if table.ndim == 1 else None, [table.to_numpy(), rows]
        rebuilt = _rebuilt(
            table, leaves, lambda values, rows: Table(values, table.axes, rows, name)
        )
        return (names, index.nlevels), leaves, rebuilt
    if table.ndim == 1 or not table.columns.is_unique:
        return None
    numeric = [name for name, dtype in zip(names[0], dtypes, strict=True) if is_numeric(dtype)]
    others = digest_of([table[name].array for name in names[0] if name not in numeric])

    def build(rows: Value, others: Value, *arrays: Value) -> Columns:
        return Columns(table, dict(zip(numeric, arrays, strict=True)), rows, others)

    leaves = [rows, others, *(table[name].to_numpy() for name in numeric)]
    return (names, index.nlevels, tuple(numeric)), leaves, _rebuilt(table, leaves, build)


def _open_columns(table: Columns) -> Opened:
    pin(table._rows)
    pin(table._others)
    source, names = table._source.copy(), list(table._numeric)
    key = digest_of([source.axes, source.drop(columns=names)]).item()

    def rebuild(new: list[Value]) -> Any:
        if not all(isinstance(leaf, Traced | np.ndarray) for leaf in new):
            return new
        result = Columns(source.copy(), dict(zip(names, new, strict=True)))
        return result if contains_traced(new) else result._example()

    return key, table._arrays(), rebuild


def _holding(table: Table, leaf: Any) -> Any:
    """Plain numbers, as a primitive is given, make a plain table. Other leaves stand for it."""
    if isinstance(leaf, Traced):
        return table._with(leaf)
    return table._restored(leaf) if type(leaf) is np.ndarray else leaf


def _rebuilt(table: Any, leaves: list[Value], build: Callable[..., Any]) -> Callable[..., Any]:
    """What makes a table of new leaves. If they are the old ones, that is the table itself."""

    def rebuild(new: list[Value]) -> Any:
        if contains_traced(new):
            return build(*new)
        pairs = zip(new, leaves, strict=True)
        is_other = any(type(a) is np.ndarray and not _is_same(a, b) for a, b in pairs)
        return build(*new)._example() if is_other else table

    return rebuild


def _is_same(a: Value, b: Value) -> bool:
    return a is b or np.array_equal(a, b, equal_nan=True)


def digest_of(value: Any) -> Value:
    digest = hashlib.blake2b(pickle.dumps(value), digest_size=8).digest()
    return np.frombuffer(digest, np.int64).copy()
