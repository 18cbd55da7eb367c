"""pandas objects among `args`, taken apart into arrays that each replay reads afresh."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.pandas.table import (
    Labelled,
    Table,
    dtypes_of,
    is_numeric,
    not_covered,
    pin,
    stacked,
)
from reversediff.operands.coercion import contains_traced
from reversediff.operands.wrappers import Opened
from reversediff.primitives.core import Traced, Value
from reversediff.tracked.base import peek
from reversediff.tracked.plain import as_guarded


def open_table(table: Any) -> Opened | None:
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


class Columns(Labelled):
    """A DataFrame whose columns differ in dtype. Each numeric one is an array of its own.

    Args:
        rows, others: Tracked hashes of the index and of the columns that are not numeric.
    """

    __slots__ = ("_numeric", "_others", "_rows", "_source")

    def __init__(self, source: Any, numeric: dict[Any, Value], rows: Value, others: Value) -> None:
        self._source, self._numeric, self._rows, self._others = source, numeric, rows, others

    shape = property(lambda self: self._source.shape)
    columns = property(lambda self: self._source.columns)

    @property
    def index(self) -> Any:
        pin(self._rows)
        return self._source.index

    def _arrays(self) -> list[Value]:
        return list(self._numeric.values())

    def _as_table(self) -> Table:
        if not self._numeric or len(self._numeric) < self.shape[1]:
            raise not_covered("some of its columns are not numbers")
        return stacked(self._arrays(), self._source.axes, self._rows)

    def _example(self) -> Any:
        table = self._source.copy(deep=False)
        for name, column in self._numeric.items():
            table[name] = np.array(peek(column))
        return table

    def _as_plain(self) -> Any:
        for part in (self._rows, self._others, *self._arrays()):
            as_guarded(part)
        return self._example()

    def __getitem__(self, key: Any) -> Any:
        if type(key) is list and key and all(_is_name(name, self._numeric) for name in key):
            axes = self._source.index, self._source.iloc[:0][key].columns
            return stacked([self._numeric[name] for name in key], axes, self._rows)
        if _is_name(key, self._numeric):
            return Table(self._numeric[key], [self._source.index], self._rows, key)
        if _is_name(key, self.columns):
            pin(self._rows)
            pin(self._others)
            return self._source[key]
        return super().__getitem__(key)


def _is_name(key: Any, names: Any) -> bool:
    return type(key) in (str, int) and key in names and getattr(names, "nlevels", 1) == 1
