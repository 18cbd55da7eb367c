"""Subscripts of a table, and of its `loc` and the like."""

from functools import partial
from typing import Any

from reversediff.functions.wrappers.examples import or_else_plainly
from reversediff.functions.wrappers.pandas.columns import Columns, is_name
from reversediff.functions.wrappers.pandas.labelled import Labelled, has_views, is_table, pin
from reversediff.functions.wrappers.pandas.moving import moved
from reversediff.functions.wrappers.pandas.sharing import is_lent
from reversediff.operands.wrappers import Following
from reversediff.tracked.array import as_twin
from reversediff.tracked.plain import as_guarded, mapped


def select(table: Any, indexer: str | None, key: Any) -> Any:
    """`table.loc[key]` for the indexer `loc`, and `table[key]` for None."""
    key, pick = resolved(table, key), partial(picked, indexer)
    if type(table) is Columns:
        if indexer == "loc" and is_every_row(key):
            indexer, key = (None, key[1]) if _are_names(key[1], table) else (indexer, key)
        if indexer is None and is_name(key, table):
            return table._column(key)
        if indexer is None and _are_names(key, table) and len(set(key)) == len(key):
            return _some_columns(table, key)
        if indexer in ("loc", "at") and type(key) is tuple and is_name(key[-1], table):
            column = table._column(key[-1])
            if len(key) == 2 and isinstance(column, Labelled) and column._axes[0].nlevels == 1:
                return select(column, indexer, key[0])
        # Stacking the columns would copy them, and so miss a write through an array of one.
        if not table._is_all_numbers or (_has_slice(key) and any(map(is_lent, table._arrays()))):
            result = moved(pick, table, key)
            is_view = isinstance(result, Labelled) and type(key) in (slice, tuple)
            return table._viewed_by(result) if is_view else result
    return or_else_plainly(partial(_of_numbers, table, indexer, key), pick, (table, key), {})


def resolved(table: Any, key: Any) -> Any:
    """Left to pandas, a key that is a function would be shown positions in place of numbers."""
    parts = [
        Following.hook(part)(table) if callable(part) else part
        for part in (key if type(key) is tuple else [key])
    ]
    return tuple(parts) if type(key) is tuple else parts[0]


def picked(indexer: str | None, table: Any, key: Any) -> Any:
    return (table if indexer is None else getattr(table, indexer))[key]


def is_every_row(key: Any) -> bool:
    return type(key) is tuple and len(key) == 2 and type(key[0]) is slice and key[0] == slice(None)


def _some_columns(table: Columns, names: list[Any]) -> Columns:
    """pandas 3 copies these or not, by how they lie in its blocks. pandas 2 always does."""
    result = table._with(table._source[names])._copy()
    for name, copy in result._numeric.items():
        if not has_views() and is_lent(array := table._numeric[name]):
            as_twin(array, copy)
    return result


def _has_slice(key: Any) -> bool:
    return slice in map(type, key if type(key) is tuple else [key])


def _are_names(key: Any, frame: Any) -> bool:
    return all(is_name(name, frame) for name in (key if type(key) is list and key else [key]))


def _of_numbers(labelled: Any, indexer: str | None, key: Any) -> Any:
    table = labelled._as_table()
    if indexer is None:
        keeps_rows = all(isinstance(k, str) for k in (key if type(key) is list else [key]))
    else:
        keeps_rows = is_every_row(key)
    keeps_rows = keeps_rows and table.ndim == 2 and table._axes[0].nlevels == 1
    is_by_position = indexer in ("iloc", "iat")
    if not keeps_rows and not is_by_position:
        pin(table._digest)
    found = picked(indexer, table._positions(), mapped(as_guarded, key))
    if not keeps_rows and is_by_position and is_table(found):
        pin(table._digest)
    result = table._at(found, table._digest if keeps_rows else None)
    if not is_table(result) or not result._kin:
        return result
    return labelled._viewed_by(result, result._name if keeps_rows and result.ndim == 1 else None)
