"""pandas objects among `args`, taken apart into arrays that each replay reads afresh."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from reversediff.functions.wrappers.tables import Table, as_table, pin
from reversediff.operands.coercion import Labelled, contains_traced
from reversediff.primitives.core import Value
from reversediff.tracked.plain import as_guarded

Opened = tuple[Hashable, Sequence[Value], Callable[[list[Value]], Any]]


def open_table(table: Any) -> Opened | None:
    """What a recording depends on, the arrays, and how to make a table of their tracked kin."""
    if isinstance(table, Labelled):
        table = as_table(table)
        axes = [table.index, *table._axes[1:]]
        return (
            _digest(axes).item(),
            [table.values],
            lambda new: Table(new[0], axes, None, table.name),
        )
    dtypes = list(table.dtypes) if table.ndim == 2 else [table.dtype]
    names = tuple(table.columns) if table.ndim == 2 else table.name
    index = table.index
    is_range = type(index) is sys.modules["pandas"].RangeIndex
    rows = _digest((index.start, index.stop, index.step, index.name) if is_range else index)
    if len(set(dtypes)) == 1 and _is_numeric(dtypes[0]):
        name = names if table.ndim == 1 else None
        return (
            (names,),
            [table.to_numpy(), rows],
            _if_traced(table, lambda values, rows: Table(values, table.axes, rows, name)),
        )
    if table.ndim == 1 or not table.columns.is_unique:
        return None
    numeric = [name for name, dtype in zip(names, dtypes, strict=True) if _is_numeric(dtype)]
    others = _digest([table[name].array for name in names if name not in numeric])

    def build(rows: Value, others: Value, *arrays: Value) -> Columns:
        return Columns(table, dict(zip(numeric, arrays, strict=True)), rows, others)

    arrays = [table[name].to_numpy() for name in numeric]
    return (names, tuple(numeric)), [rows, others, *arrays], _if_traced(table, build)


def _if_traced(table: Any, build: Callable[..., Any]) -> Callable[[list[Value]], Any]:
    return lambda arrays: build(*arrays) if contains_traced(arrays) else table


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _digest(value: Any) -> Value:
    digest = hashlib.blake2b(pickle.dumps(value), digest_size=8).digest()
    return np.frombuffer(digest, np.int64).copy()


class Columns(Labelled):
    """A DataFrame whose columns differ in dtype. Each numeric one is an array of its own.

    Args:
        rows, others: Tracked hashes of the index and of the columns that are not numeric.
    """

    def __init__(self, source: Any, numeric: dict[Any, Value], rows: Value, others: Value) -> None:
        self._source, self._numeric, self._rows, self._others = source, numeric, rows, others
        self.shape, self.ndim, self.columns = source.shape, 2, source.columns

    @property
    def values(self) -> Value:
        return self._as_table().values

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Value:
        return self._as_table().to_numpy(dtype, copy)

    def _arrays(self) -> list[Value]:
        return list(self._numeric.values())

    def _as_table(self) -> Any:
        """With text among its columns it can be nothing but plain pandas."""
        is_numeric = len(self._numeric) == self.shape[1]
        return self._stacked(list(self.columns)) if is_numeric else self._as_pandas()

    def _stacked(self, names: list[Any]) -> Table:
        values = np.stack([self._numeric[name] for name in names], axis=1)
        columns = sys.modules["pandas"].Index(names)
        return Table(values, [self._source.index, columns], self._rows)

    def _as_pandas(self) -> Any:
        for part in (self._rows, self._others, *self._arrays()):
            as_guarded(part)
        return self._source

    def __getitem__(self, key: Any) -> Any:
        if type(key) is list and key and all(self._is_name(name, self._numeric) for name in key):
            return self._stacked(key)
        if self._is_name(key, self._numeric):
            return Table(self._numeric[key], [self._source.index], self._rows, key)
        if self._is_name(key, self.columns):
            pin(self._rows)
            pin(self._others)
            return self._source[key]
        return self._as_pandas()[as_guarded(key) if contains_traced(key) else key]

    @staticmethod
    def _is_name(key: Any, names: Any) -> bool:
        return type(key) in (str, int) and key in names

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(type(self._source), name) and name in self.columns:
            return self[name]
        is_covered = name in vars(Table) and len(self._numeric) == self.shape[1]
        return getattr(self._as_table() if is_covered else self._as_pandas(), name)

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        yield from self.columns

    def __contains__(self, name: Any) -> bool:
        return name in self.columns


def _as_whole(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self._as_table(), name)(*args, **kwargs)


for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    setattr(Columns, f"__{_name}__", _as_whole(f"__{_name}__"))
    setattr(Columns, f"__r{_name}__", _as_whole(f"__r{_name}__"))
for _name in ("__array__", "__setitem__", "__neg__", "__array_ufunc__"):
    setattr(Columns, _name, _as_whole(_name))
