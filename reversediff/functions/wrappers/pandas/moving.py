"""Leaving to plain pandas whatever only moves numbers about: joins, reshaping, `map` and `apply`.

Each number that has a derivative is swapped for a token. pandas moves the tokens, and the numbers
are then gathered from where the tokens came from:

    concat([a, b])  with  a = [a₀ a₁], b = [7.0]      pandas is given  [T0 T1], [7.0]
    pandas gives    [T0 T1 7.0]                       and so           [a₀ a₁ 7.0]

A token notes any look at its value, as a sort or a sum would take, and the call is then refused.
"""

import weakref
from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from reversediff.errors import MissingRuleError
from reversediff.functions.wrappers.pandas.columns import Columns, as_columns
from reversediff.functions.wrappers.pandas.labelled import Labelled, not_covered, pin
from reversediff.functions.wrappers.pandas.sharing import view_at
from reversediff.functions.wrappers.pandas.table import Table
from reversediff.operands.coercion import as_array
from reversediff.operands.wrappers import ARITHMETIC, COMPARISONS, Following
from reversediff.primitives.core import FLOAT, INDEX, Traced, Value
from reversediff.primitives.movement import take_positions
from reversediff.sites import NUMERICAL_PACKAGES
from reversediff.tracked.plain import as_guarded, has_derivative, mapped


class _Token:
    """Stands for the element at a flat position in an array, or for a scalar."""

    __slots__ = ("exchange", "position", "source")

    def __init__(self, exchange: "Exchange", source: Value, position: int) -> None:
        self.exchange, self.source, self.position = exchange, source, position

    @property
    def number(self) -> Value:
        return self.source.flat[self.position] if self.source.ndim else self.source

    def refuse(self, *_: Any) -> NoReturn:
        # pandas' hash tables swallow errors, so raising is not enough.
        self.exchange.was_read = True
        raise _read_error()


for _name in (*ARITHMETIC, *COMPARISONS, *(f"r{name}" for name in ARITHMETIC)):
    setattr(_Token, f"__{_name}__", _Token.refuse)
for _name in ("hash", "bool", "float", "int", "neg", "abs", "str"):
    setattr(_Token, f"__{_name}__", _Token.refuse)


def _read_error() -> MissingRuleError:
    return not_covered("it uses numbers that have a derivative as keys, or computes with them")


class Exchange:
    """The tokens of one call.

    Args:
        shows_gaps: Leave NaN for pandas to see, and guard where it is.
    """

    def __init__(self, *, shows_gaps: bool = False) -> None:
        self._shows_gaps = shows_gaps
        self._names: list[Any] = []
        self.was_read = False
        # The memory of the tables that pandas was given, and the array that each source copies.
        self._memory: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._originals: dict[int, tuple[Value, Value]] = {}

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("numeric_only"):  # pandas would drop the columns of tokens.
            raise not_covered("it is given numeric_only")
        try:
            result = function(*self.encode(args), **self.encode(kwargs))
        finally:
            if self.was_read:
                raise _read_error()
        return self.decode(result)

    def calling(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A user's function, as pandas must call it on tokens."""

        @wraps(function)
        def callback(*args: Any, **kwargs: Any) -> Any:
            return self.encode(Following.hook(function)(*self.decode(args), **self.decode(kwargs)))

        return callback

    def encode(self, value: Any) -> Any:
        return mapped(self._encoded, value)

    def _encoded(self, value: Any) -> Any:
        if not has_derivative(value):
            plain = as_guarded(value)
            return plain.item() if getattr(value, "_is_python", False) else plain
        if not isinstance(value, Labelled):
            return self._tokens(as_array(value))[()]
        if type(value) is Table and not value._dtypes:
            pin(value._digest)
            self._names += [value._name] if value.ndim == 1 else list(value.columns)
            return self._noted(value._labelled(self._tokens(value._array)))
        (frame := as_columns(value))._pin()
        self._names += [name for name, x in frame._numeric.items() if has_derivative(x)]
        return self._noted(frame._holding({k: self._encoded(x) for k, x in frame._numeric.items()}))

    def _noted(self, plain: Any) -> Any:
        for block in plain._mgr.blocks:
            if block.dtype == object:
                owner = _owner(block.values)
                self._memory[id(owner)] = owner
        return plain

    def _gathered(self, cells: Any) -> Value:
        """As `_numbers`, but a view where pandas made one."""
        if id(_owner(cells)) in self._memory and all(type(x) is _Token for x in cells):
            sources = {id(x.source) for x in cells}
            if len(sources) == 1:
                positions = np.array([x.position for x in cells], INDEX)
                if (view := view_at(self._originals[sources.pop()][1], positions)) is not None:
                    return view
        return _numbers(cells)

    def _tokens(self, array: Value) -> Any:
        source = array.copy() if array.ndim else array
        self._originals[id(source)] = source, array
        tokens = (_Token(self, source, position) for position in range(array.size))
        cells = np.fromiter(tokens, object, array.size).reshape(array.shape)
        if self._shows_gaps:
            cells[as_guarded(np.isnan(array))] = np.nan
        return cells

    def decode(self, value: Any) -> Any:
        kind = type(value)
        if kind is _Token:
            return value.number
        if kind is dict:
            return {key: self.decode(item) for key, item in value.items()}
        if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return getattr(kind, "_make", kind)(map(self.decode, value))
        if kind is np.ndarray and _has_tokens(value):
            return _numbers(value.reshape(-1)).reshape(value.shape)
        if not issubclass(kind, pd.Series | pd.DataFrame):
            return value
        if any(_has_tokens(np.asarray(axis)) for axis in value.axes if axis.dtype == object):
            raise _read_error()
        return self._series(value) if value.ndim == 1 else self._frame(value)

    def _series(self, series: Any) -> Any:
        if series.dtype != object:
            return series
        if not _has_tokens(cells := series.to_numpy()):
            return series.astype(float) if self._was_encoded(series) else series
        if all(map(_is_number, cells)):
            return Table(self._gathered(cells), series.axes, None, series.name)
        # A row of a frame that has text too. pandas can tell only a plain NaN.
        items = map(self.decode, cells)
        known = (np.nan if _is_number(x) and _is_tracked(x) and np.isnan(x) else x for x in items)
        return pd.Series(np.fromiter(known, object, len(cells)), series.index, name=series.name)

    def _was_encoded(self, column: Any) -> bool:
        """Whether a column with no tokens is of objects only because it once had some."""
        return column.name in self._names and all(map(_is_number, column))

    def _frame(self, frame: Any) -> Any:
        source, arrays = frame.copy(deep=False), {}
        for number, (_, column) in enumerate(frame.items()):
            if column.dtype == object and _has_tokens(cells := column.to_numpy()):
                arrays[number] = self._gathered(cells)
                source.isetitem(number, np.zeros(len(frame), arrays[number].dtype))
            elif column.dtype == object and self._was_encoded(column):
                source.isetitem(number, column.to_numpy(float))
        if not arrays and self._names and "name" in vars(frame):
            vars(source)["name"] = frame.name
        if not arrays:
            return source if self._names else frame
        if not frame.columns.is_unique:
            if len(arrays) < frame.shape[1]:
                raise not_covered("two of its columns have one label")
            return Table(np.stack(list(arrays.values()), axis=1), frame.axes)
        result = Columns(source, {frame.columns[number]: x for number, x in arrays.items()})
        if "name" in vars(frame):  # As a group has.
            vars(result)["name"] = frame.name
        return result


def _owner(cells: Any) -> Any:
    return cells if cells.base is None else cells.base


def _is_tracked(cell: Any) -> bool:
    return type(cell) is _Token or isinstance(cell, Traced)


def _has_tokens(cells: Any) -> bool:
    return cells.dtype == object and any(map(_holds_token, cells.flat))


def _holds_token(cell: Any) -> bool:
    if isinstance(cell, np.ndarray | pd.Series | pd.DataFrame):
        return _has_tokens(np.asarray(cell))
    if isinstance(cell, list | tuple | dict):
        return any(map(_holds_token, cell.values() if isinstance(cell, dict) else cell))
    return _is_tracked(cell)


def _is_number(cell: Any) -> bool:
    is_real = isinstance(cell, int | float | np.integer | np.floating) and type(cell) is not bool
    return is_real or cell is None or (_is_tracked(cell) and not getattr(cell, "ndim", 0))


def _numbers(cells: Any) -> Value:
    """A vector of tokens and plain numbers, as one tracked array."""
    if not all(map(_is_number, cells)):
        raise not_covered("a column mixes tracked numbers with other things")
    arrays = {id(x.source): x.source for x in cells if type(x) is _Token and x.source.ndim}
    ends = np.cumsum([0, *(array.size for array in arrays.values())])
    starts = dict(zip(arrays, ends.tolist(), strict=False))
    singles: list[Any] = []
    positions = np.empty(len(cells), INDEX)
    for number, cell in enumerate(cells):
        if type(cell) is _Token and cell.source.ndim:
            positions[number] = starts[id(cell.source)] + cell.position
        else:
            positions[number] = ends[-1] + len(singles)
            singles.append(
                cell.source if type(cell) is _Token else np.nan if cell is None else cell
            )
    dtype = np.result_type(*{x.dtype for x in (*arrays.values(), *filter(_is_tracked, singles))})
    constants = np.array([x for x in singles if not _is_tracked(x)], float)
    if not np.array_equal(constants.astype(dtype), constants, equal_nan=True):
        dtype = FLOAT
    parts = [*arrays.values(), *([as_array(singles)] if singles else [])]
    pool = np.concatenate([part.reshape(-1).astype(dtype) for part in parts])
    return take_positions(pool, positions).copy()


def moved(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return Exchange().call(function, *args, **kwargs)


def is_callback(value: Any) -> bool:
    """Whether it may run Python code of the user's."""
    is_object = callable(value) and type(type(value).__call__) is FunctionType
    if not is_object and type(value) not in (FunctionType, MethodType, partial):
        return False
    return str(getattr(value, "__module__", "")).partition(".")[0] not in NUMERICAL_PACKAGES


def hooked(value: Any) -> Any:
    return Following.hook(value) if is_callback(value) else value


def with_hooks(method: Callable[..., Any]) -> Callable[..., Any]:
    """A plain method, whose callbacks run with hooks so that what they read is assumed."""

    def followed(value: Any) -> Any:
        if not is_callback(value):
            return value
        function = Following.hook(value)
        return wraps(value, updated=())(lambda *args, **kwargs: _plain(function(*args, **kwargs)))

    return lambda *args, **kwargs: method(
        *map(followed, args), **{name: followed(value) for name, value in kwargs.items()}
    )


def _plain(result: Any) -> Any:
    if has_derivative(result):
        raise not_covered("its callback gives numbers that have a derivative")
    return mapped(as_guarded, result)
