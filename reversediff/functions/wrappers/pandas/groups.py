"""`groupby`. The groups are constants of a recording, and pandas works them out."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.numpy.ufuncs import root_of_squares
from reversediff.functions.wrappers.pandas.calls import PREFERRED, by_name, covers
from reversediff.functions.wrappers.pandas.columns import as_columns, is_name
from reversediff.functions.wrappers.pandas.frames import CALLING_BACK, call_back, method_name
from reversediff.functions.wrappers.pandas.labelled import Labelled, not_covered, pin
from reversediff.functions.wrappers.pandas.methods import SCANS, scan_past_gaps
from reversediff.functions.wrappers.pandas.moving import Exchange, hooked, moved
from reversediff.functions.wrappers.pandas.splits import OF_THE_KEYS, Split, filled
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.movement import take_positions
from reversediff.tracked.plain import as_guarded, has_derivative, mapped

_REDUCTIONS = frozenset({"sum", "mean", "var", "std", "count", "min", "max", "prod", "median"})
_MOVING = frozenset({"shift", "head", "tail", "get_group", "nth"})
_MOVING_BY_GAPS = frozenset({"first", "last", "ffill", "bfill"})
_PROBE = "the position of each row"


class Segments:
    """Computes on each group of a vector.

    Args:
        numbers: The group of each element, which is `count` for one that is in none.
    """

    def __init__(self, numbers: Any, count: int) -> None:
        self._numbers, self._count = numbers, count

    def reduced(self, array: Value, name: str, ddof: int = 1) -> Value:
        """One number for each group, with NaN skipped."""
        if name in ("min", "max", "prod", "median"):
            reduce, empty = getattr(np, f"nan{name}"), 1.0 if name == "prod" else np.nan
            groups = [self._numbers[rows[:, 0]] for rows in self._blocks]
            parts = [reduce(take_positions(array, rows), 1) for rows in self._blocks]
            return _placed(parts, groups, self._count, empty)
        is_present = ~np.isnan(array)
        if name == "count":
            return self._totals(is_present)
        totals = self._totals(np.where(is_present, array, 0))
        if name == "sum":
            return totals
        counts = self._totals(is_present)
        means = np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
        if name == "mean":
            return means
        squares = self._totals(np.where(is_present, array - self.spread(means), 0) ** 2)
        variances = squares / np.maximum(counts - ddof, 1)
        spreads = variances if name == "var" else root_of_squares(variances)
        return np.where(counts > ddof, spreads, np.nan)

    def spread(self, results: Value) -> Value:
        """Each element's own group's result."""
        return take_positions(np.concatenate([results, [np.nan]]), self._numbers).copy()

    def scanned(self, array: Value, name: str) -> Value:
        parts = [scan_past_gaps(take_positions(array, rows), name, 1) for rows in self._blocks]
        return _placed(parts, self._blocks, len(array), np.nan)

    def _totals(self, array: Value) -> Value:
        return np.bincount(self._numbers, array, self._count + 1)[:-1]

    @cached_property
    def _blocks(self) -> list[Any]:
        """For each size of group, the positions of the members, with a row for each group."""
        sizes = np.bincount(self._numbers, minlength=self._count + 1)[:-1]
        order, starts = np.argsort(self._numbers, kind="stable"), np.cumsum(sizes) - sizes
        return [order[starts[sizes == n, None] + np.arange(n)] for n in np.unique(sizes[sizes > 0])]


def _placed(parts: list[Value], places: list[Any], length: int, otherwise: float) -> Value:
    pool = np.concatenate([*(part.reshape(-1) for part in parts), [otherwise]])
    positions = np.full(length, pool.size - 1, INDEX)
    if places:
        positions[np.concatenate([x.reshape(-1) for x in places])] = np.arange(pool.size - 1)
    return take_positions(pool, positions).copy()


class Groups(Split):
    # How pandas is asked for the groups.
    _by: Any
    _options: dict[str, Any]

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._guard_keys()
        if name in OF_THE_KEYS:
            return getattr(self._example(), name)(*args, **kwargs)
        if name in CALLING_BACK and args and type(function := method_name(args[0])) is str:
            if name == "transform" and function in _REDUCTIONS:
                return self._transformed(function, *args[1:], **kwargs)
            is_known = name != "transform" or function in (*SCANS, "shift", "diff")
            return self._call(function, *args[1:], **kwargs) if is_known else NotImplemented
        if name in ("agg", "aggregate") and not (args and callable(args[0])):
            return self._aggregated(*args, **kwargs)
        if name in CALLING_BACK:
            return call_back(self._on_plain(name), self._table, *args, **kwargs)
        if name in _MOVING | _MOVING_BY_GAPS:
            if name in ("first", "last") and args and args[0]:
                raise not_covered(f"{name} with numeric_only")
            exchange = Exchange(shows_gaps=name in _MOVING_BY_GAPS)
            return exchange.call(self._on_plain(name), self._table, *args, **kwargs)
        if name == "diff" and type(self._selection) is not list and self._column() is not None:
            self._segments(by_row=True)
            column = self._table if self._table.ndim == 1 else self._table[self._selection]
            return column - self._call("shift", *args, **kwargs).to_numpy()
        if name not in _REDUCTIONS and name not in SCANS:
            return NotImplemented
        ddof, segments = _ddof(name, args, kwargs), self._segments(by_row=name in SCANS)
        expected = getattr(self._example(), name)(*args, **kwargs)
        if name in SCANS:
            return self._each(expected, lambda array: segments.scanned(array, name))
        return self._each(expected, lambda array: segments.reduced(array, name, ddof))

    def __getattr__(self, name: str) -> Any:
        if name in ("ngroups", "groups", "indices"):
            self._guard_keys()
            return getattr(self._example(), name)
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        self._refuse_changes(takes_columns=True)
        yield from moved(lambda plain: list(self._of(plain)), self._table)

    def __len__(self) -> int:
        self._guard_keys()
        return len(self._example())

    def _on_plain(self, name: str) -> Callable[..., Any]:
        return lambda plain, *args, **kwargs: by_name(name)(self._of(plain), *args, **kwargs)

    def _guard_keys(self) -> None:
        self._refuse_changes()
        if self._table.ndim == 1:
            return pin(getattr(self._table, "_digest", None))
        (frame := as_columns(self._table))._pin()
        keys = [frame._numeric[name] for name in self._keys if name in frame._numeric]
        if has_derivative(keys):
            raise not_covered("it groups by numbers that have a derivative")
        mapped(as_guarded, keys)
        # pandas leaves a column out of its results if that very object is a key.
        given = [x.name for x in _listed(self._by) if isinstance(x, pd.Series)]
        is_told = self._selection is not None and self._options.get("as_index", True)
        if not is_told and any(is_name(name, frame) for name in given):
            raise not_covered("it groups by a Series with a column's name; give the name alone")
        return None

    def _probe(self, plain: Any) -> Any:
        """The groups of the positions of a plain table's rows."""
        rows, options = np.arange(len(plain), dtype=float), self._options | {"as_index": True}
        if plain.ndim == 1:
            return pd.Series(rows, plain.index).groupby(self._by, **options)
        return plain.assign(**{_PROBE: rows}).groupby(self._by, **options)[_PROBE]

    def _segments(self, *, by_row: bool = False) -> Segments:
        """In the order of the rows of pandas' own results, where a group may be empty.

        Args:
            by_row: Whether they are for a result that has a number for each row.
        """
        probe = self._probe(plain := self._plain_table())
        # A Grouper may sort the table first.
        order = probe.obj.to_numpy(INDEX)
        if np.any(order != np.arange(len(plain))):
            if by_row:
                raise not_covered("its Grouper puts the rows in another order; sort them first")
            probe = self._probe(plain.take(order))
        firsts, own = probe.min().to_numpy(), np.empty(len(plain))
        own[order] = probe.transform("min").to_numpy()
        is_used = ~np.isnan(firsts)
        number_of = np.full(len(plain) + 1, len(firsts), INDEX)
        number_of[firsts[is_used].astype(INDEX)] = np.flatnonzero(is_used)
        return Segments(number_of[np.nan_to_num(own, nan=-1).astype(INDEX)], len(firsts))

    def _floats(self, name: Any) -> Value:
        """As `_column`. One of other numbers is left to pandas, whose sums of them are exact."""
        if (array := self._column(name)) is None or array.dtype.kind == "f":
            return array
        as_guarded(array)
        return None

    def _each(self, expected: Any, compute: Callable[[Value], Value]) -> Any:
        is_one = self._table.ndim == 1 or type(self._selection) not in (list, type(None))
        labels = [None] if expected.ndim == 1 else list(expected.columns[-1 if is_one else 0 :])
        if not self._options.get("as_index", True) and not is_one:
            labels = [label for label in labels if label not in self._keys]
        arrays = {label: self._floats(label) for label in labels}
        return filled(expected, {k: compute(x) for k, x in arrays.items() if x is not None})

    def _transformed(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        ddof, segments = _ddof(name, args, kwargs), self._segments(by_row=True)
        expected = self._example().transform(name, *args, **kwargs)
        return self._each(expected, lambda x: segments.spread(segments.reduced(x, name, ddof)))

    def _aggregated(self, func: Any = None, **named: Any) -> Any:
        """`agg`, given the names of several reductions."""
        if isinstance(func, dict):
            pairs = [(column, f) for column, names in func.items() for f in _listed(names)]
        elif func is None:
            pairs = [_column_and_function(x) for x in named.values()]
        else:
            pairs = [(None, f) for f in _listed(func)]
        if any(method_name(f) not in (*_REDUCTIONS, "size") for _, f in pairs) or (func and named):
            raise not_covered(f"agg with several functions, unless they are {sorted(_REDUCTIONS)}")
        expected, segments = self._example().agg(func, **named), self._segments()
        if type(func) is list and expected.columns.nlevels > 1:
            pairs = [(column, f) for column, f in expected.columns if f]
        arrays = {}
        for label, (column, f) in zip(expected.columns[-len(pairs) :], pairs, strict=True):
            if f != "size" and (array := self._floats(column)) is not None:
                arrays[label] = segments.reduced(array, method_name(f))
        return filled(expected, arrays)


def _column_and_function(named: Any) -> tuple[Any, Any]:
    if getattr(named, "args", None) or getattr(named, "kwargs", None):
        raise not_covered("a NamedAgg with arguments")
    if isinstance(named, pd.NamedAgg):
        return named.column, named.aggfunc
    return named if type(named) is tuple else (None, named)


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _ddof(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    others = kwargs.keys() - {"ddof", "numeric_only"}
    if others or len(args) > (name in ("var", "std")):
        raise not_covered(f"{name} of groups with {', '.join(others) or 'these arguments'}")
    return int(args[0] if args else kwargs.get("ddof", 1))


@covers("groupby", among=PREFERRED)
def _groupby(table: Any, _: str, /, by: Any = None, **options: Any) -> Any:
    if has_derivative(by) or "axis" in options or not isinstance(table, Labelled):
        raise not_covered("it groups by numbers that have a derivative, or along the columns")
    by = mapped(as_guarded, by)
    by = [*map(hooked, by)] if type(by) is list else hooked(by)
    groups = Groups(table, lambda plain: plain.groupby(by, **options))
    names = [key.key if isinstance(key, pd.Grouper) else key for key in _listed(by)]
    groups._keys = [
        x for x in names if table.ndim == 2 and pd.api.types.is_hashable(x) and x in table.columns
    ]
    groups._by, groups._options = by, options
    groups._example()
    return groups


class Periods(Groups):
    """What `resample` gives, where it aggregates."""

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        is_grouping = name in (*_REDUCTIONS, "agg", "aggregate", "first", "last", "size")
        return super()._call(name, *args, **kwargs) if is_grouping else NotImplemented


@covers("resample", among=PREFERRED)
def _resample(table: Any, _: str, /, rule: Any, *, on: Any = None, **options: Any) -> Any:
    if options.keys() - {"closed", "label", "origin", "offset"} or not isinstance(table, Labelled):
        raise not_covered(f"resample with {', '.join(options)}")
    periods = Periods(table, lambda plain: plain.resample(rule, on=on, **options))
    periods._keys, periods._options = [on] * (on is not None), {}
    periods._by = pd.Grouper(key=on, freq=rule, **options)
    return periods
