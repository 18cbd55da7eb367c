"""Frames whose tracked columns are arrays of their own, beside plain columns of any kind."""

import gc
import sys
import weakref
from typing import Any

import numpy as np

from reversediff.functions.wrappers.pandas.labelled import Labelled, has_views, not_covered, pin
from reversediff.functions.wrappers.pandas.table import Table, dtypes_of, is_numeric, stacked
from reversediff.primitives.core import Value
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import peek
from reversediff.tracked.plain import as_guarded
from reversediff.tracked.real import TrackedReal


class Columns(Labelled):
    """A DataFrame whose columns have distinct labels.

    Args:
        source: A plain frame with the labels and the other columns. It is never changed.
        numeric: The arrays that take the place of some of its columns.
        rows, others: For an argument, tracked hashes of the index and of the other columns.
    """

    def __init__(
        self, source: Any, numeric: dict[Any, Value], rows: Value = None, others: Value = None
    ) -> None:
        self._source, self._numeric, self._rows, self._others = source, numeric, rows, others

    shape = property(lambda self: self._source.shape)
    columns = property(lambda self: self._source.columns)

    @property
    def index(self) -> Any:
        pin(self._rows)
        return self._source.index

    @property
    def _is_all_numbers(self) -> bool:
        return bool(self.shape[1]) and all(map(is_numeric, dtypes_of(self._source)))

    def _arrays(self) -> list[Value]:
        return list(self._numeric.values())

    def _as_table(self) -> Table:
        if not self._is_all_numbers:
            raise not_covered("some of its columns are not numbers")
        columns = [
            self._numeric[name] if name in self._numeric else column.to_numpy()
            for name, column in self._source.items()
        ]
        return stacked(columns, self._source.axes, self._rows)

    def _example(self) -> Any:
        return self._holding({name: np.array(peek(x)) for name, x in self._numeric.items()})

    def _as_plain(self) -> Any:
        self._pin()
        return self._holding({name: np.array(as_guarded(x)) for name, x in self._numeric.items()})

    def _holding(self, columns: dict[Any, Any]) -> Any:
        table = self._source.copy(deep=False)
        for name, column in columns.items():
            table.isetitem(table.columns.get_loc(name), column)
        return table

    def _pin(self) -> None:
        pin(self._rows)
        pin(self._others)

    def _with(self, source: Any, arrays: dict[Any, Value] | None = None) -> "Columns":
        """A frame with the same rows, and with the columns that `source` has."""
        arrays = self._numeric | (arrays or {})
        kept = {name: x.copy() for name in source.columns if (x := arrays.get(name)) is not None}
        return Columns(source, kept, self._rows, self._others)

    def _column(self, name: Any) -> Any:
        if name not in self._numeric:
            self._pin()
            return self._source[name]
        array = self._numeric[name] if has_views() else self._numeric[name].copy()
        column = Table(array, [self._source.index], self._rows, name)
        given = vars(self).setdefault("_given", {})
        kept = [x for x in given.get(name, ()) if x[0]() is not None or self._is_shown(name, x[1])]
        given[name] = [*kept, (weakref.ref(column), vars(column))]
        return self._viewed_by(column, name)

    def _lends(self, column: Any) -> bool:
        """Whether an array would show a write into that column, or into any for None.

        While a Series refers to the column too, pandas 3 writes into a copy.
        """
        return any(
            all(series() is None for series, _ in given)
            and any(self._is_shown(name, fields) for _, fields in given)
            for name, given in vars(self).get("_given", {}).items()
            if column in (None, name)
        )

    def _is_shown(self, name: Any, fields: dict[str, Any]) -> bool:
        """Whether the user still has the array of a Series that is gone, or a view of it."""
        if not fields.get("_is_lent") or type(fields["_array"]) is not TrackedArray:
            return False
        ours = [id(x.get("_array")) for _, x in vars(self)["_given"][name]]
        ours.append(id(self._numeric.get(name)))
        # Each count includes the call's own reference, and that of the array or the list.
        views = [fields["_array"]]
        if sys.getrefcount(views[0]._storage) > 2:
            views = [x for x in gc.get_referrers(views[0]._storage) if type(x) is TrackedArray]
        for k in range(len(views)):
            others = sys.getrefcount(views[k]) - 2 - ours.count(id(views[k]))
            # An element that was read refers to its array too, but shows no write.
            kinds = map(type, gc.get_referrers(views[k]) if others else ())
            if others > sum(issubclass(kind, TrackedReal) for kind in kinds):
                return True
        return False


def as_columns(frame: Any) -> Columns:
    """A plain or traced DataFrame as a Columns."""
    if type(frame) is Columns:
        return frame
    if not frame.columns.is_unique:
        raise not_covered("two of its columns have one label")
    if type(frame) is not Table:
        return Columns(frame.copy(deep=False), {})
    dtypes = frame._dtypes or [frame._array.dtype] * frame.shape[1]
    arrays = [frame._array[:, number].astype(dtype) for number, dtype in enumerate(dtypes)]
    return Columns(frame._example(), dict(zip(frame.columns, arrays, strict=True)), frame._digest)


def is_name(key: Any, frame: Any) -> bool:
    """Whether `key` is the label of one of its columns."""
    return type(key) in (str, int, np.str_) and frame.columns.nlevels == 1 and key in frame.columns
