"""Series and DataFrames that hold tracked numbers.

A bare array would not do for these: pandas aligns labels, skips NaN and divides a variance by
n - 1. Whatever only moves elements is left to pandas, which does it to a table of positions.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial, partialmethod
from typing import Any

import numpy as np

from reversediff.operands.coercion import Labelled, as_array, contains_traced, is_table, promoted
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.movement import take_positions
from reversediff.primitives.registry import implements, missing_rule, unsupported
from reversediff.tracked.plain import DECLINED, as_guarded, call_on_guarded, has_derivative, mapped

_REDUCTIONS = ("sum", "prod", "mean", "median", "var", "std", "min", "max")
_MOVES = ("head", "tail", "shift", "reindex", "reset_index", "transpose", "squeeze", "to_frame")
_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


def _pandas_object(values: Value, axes: Sequence[Any], name: Any = None) -> Any:
    pandas = sys.modules["pandas"]
    if len(axes) == 1:
        return pandas.Series(values, axes[0], name=name)
    return pandas.DataFrame(values, *axes)


def pin(digest: Value) -> None:
    """Hold replays to what a digest stands for, because the recording is about to rely on it."""
    if digest is not None:
        as_guarded(digest)


class Table(Labelled):
    """An array with labels on its one or two axes.

    Args:
        digest: Where the rows' labels come from an argument, a tracked hash of them. Other
            labels then need no new recording, until something looks at them.
    """

    __slots__ = ("_axes", "_digest", "name", "values")
    __array_priority__ = 2000.0
    __pandas_priority__ = 20_000
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, values: Value, axes: Sequence[Any], digest: Value = None, name: Any = None
    ) -> None:
        if values.shape != tuple(map(len, axes)):
            raise ValueError(f"shape {values.shape} does not fit labels {tuple(map(len, axes))}")
        self.values, self._axes, self._digest, self.name = values, list(axes), digest, name

    shape = property(operator.attrgetter("values.shape"))
    ndim = property(operator.attrgetter("values.ndim"))
    size = property(operator.attrgetter("values.size"))
    dtype = property(operator.attrgetter("values.dtype"))
    T = property(lambda self: self.transpose())
    iloc = property(lambda self: _Indexer(self, "iloc"))
    loc = property(lambda self: _Indexer(self, "loc"))

    @property
    def index(self) -> Any:
        pin(self._digest)
        return self._axes[0]

    def _arrays(self) -> list[Value]:
        return [self.values]

    def _as_pandas(self) -> Any:
        pin(self._digest)
        return _pandas_object(np.array(as_guarded(self.values)), self._axes, self.name)

    def _like(self, values: Value) -> "Table":
        return Table(values, self._axes, self._digest, self.name)

    def _positions(self) -> Any:
        return _pandas_object(np.arange(self.size).reshape(self.shape), self._axes, self.name)

    def _at(self, found: Any, digest: Value = None) -> Any:
        """The elements that pandas picked out of `_positions`, with NaN where it found none."""
        if not is_table(found):
            return self.values.flat[int(found)]
        positions = found.to_numpy(float)
        is_missing = np.isnan(positions)
        values = take_positions(self.values, np.where(is_missing, 0, positions).astype(INDEX))
        values = np.where(is_missing, np.nan, values) if is_missing.any() else values.copy()
        return Table(values, found.axes, digest, found.name if found.ndim == 1 else None)

    def _moved(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if "fill_value" in kwargs or (name == "reset_index" and not kwargs.get("drop")):
            return self.__getattr__(name)(*args, **kwargs)
        pin(self._digest)
        return self._at(getattr(self._positions(), name)(*args, **kwargs))

    def _reduced(self, name: str, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        if name in ("var", "std"):
            options.setdefault("ddof", 1)
        labels = getattr(self._positions(), name)(axis=axis)
        number = int(axis in (1, "columns")) if is_table(labels) else None
        is_skipping = skipna and self.dtype.kind == "f"
        result = getattr(np, "nan" * is_skipping + name)(self.values, axis=number, **options)
        if number is None:
            return result
        return Table(result, labels.axes, self._digest if number else None)

    def cumsum(self, axis: int | None = 0) -> "Table":
        is_missing = np.isnan(self.values)
        totals = np.cumsum(np.where(is_missing, 0, self.values), axis or 0)
        return self._like(
            np.where(is_missing, np.nan, totals) if self.dtype.kind == "f" else totals
        )

    def diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)

    def dropna(self) -> Any:
        is_missing = np.isnan(self.values)
        return self.iloc[~(is_missing.any(axis=1) if self.ndim == 2 else is_missing)]

    def fillna(self, value: float) -> "Table":
        return self._like(np.where(np.isnan(self.values), value, self.values))

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        result = self if lower is None else np.maximum(self, lower)
        return result if upper is None else np.minimum(result, upper)

    def astype(self, dtype: Any) -> "Table":
        return self._like(self.values.astype(dtype))

    def copy(self, deep: bool = True) -> "Table":
        return self._like(self.values.copy())

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Value:
        return self.values.astype(self.dtype if dtype is None else dtype, copy=copy)

    def tolist(self) -> Any:
        return self.values.tolist()

    def __len__(self) -> int:
        return len(self._axes[0])

    def __iter__(self) -> Iterator[Any]:
        yield from self.values if self.ndim == 1 else self._axes[1]

    def __contains__(self, label: Any) -> bool:
        return label in (self.index if self.ndim == 1 else self._axes[1])

    def __bool__(self) -> bool:
        return bool(self._positions())

    def __getitem__(self, key: Any) -> Any:
        names = key if type(key) is list else [key]
        if self.ndim == 2 and all(isinstance(name, str) for name in names):
            return self._at(self._positions()[key], self._digest)
        pin(self._digest)
        return self._at(self._positions()[mapped(as_guarded, key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        raise unsupported("Assignment into a pandas object", "it holds tracked values")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "columns" and self.ndim == 2:
            return self._axes[1]
        if not hasattr(type(self._positions()), name):
            if name in self:
                return self[name]
            raise AttributeError(f"a pandas object has no attribute {name!r}")
        if has_derivative(self):
            raise missing_rule(f"pandas.{type(self._positions()).__name__}.{name}")
        return getattr(self._as_pandas(), name)

    def __repr__(self) -> str:
        return f"{type(self._positions()).__name__}({self.values})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return np.array(self.values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            return labelled_ufunc(ufunc, *inputs)
        return getattr(ufunc, method)(*map(_bare, inputs), **kwargs)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name = {"amin": "min", "amax": "max"}.get(function.__name__, function.__name__)
        # NumPy hands these to the pandas methods of the same name.
        if args and args[0] is self and name in _REDUCTIONS and name != "median":
            options = {"axis": args[1] if args[1:] else None, **kwargs}
            return self._reduced(
                name, **{"ddof": 0} | options if name in ("var", "std") else options
            )
        if args and args[0] is self and name in ("cumsum", "clip", "transpose", "squeeze"):
            return getattr(self, name)(*args[1:], **kwargs)
        return function(*mapped(_bare, tuple(args)), **mapped(_bare, kwargs))


class _Indexer:
    """The `loc` or `iloc` of a Table."""

    def __init__(self, table: Table, name: str) -> None:
        self._table, self._name = table, name

    def __getitem__(self, key: Any) -> Any:
        table = self._table
        found = getattr(table._positions(), self._name)[mapped(as_guarded, key)]
        keeps_rows = type(key) is tuple and type(key[0]) is slice and key[0] == slice(None)
        if not keeps_rows and (self._name == "loc" or is_table(found)):
            pin(table._digest)
        return table._at(found, table._digest if keeps_rows else None)


def _bare(value: Any) -> Any:
    return value.values if isinstance(value, Labelled) else value


def as_table(value: Any) -> Any:
    """A plain or traced pandas object as a Table. Anything else stays as it is."""
    if isinstance(value, Labelled):
        return value if type(value) is Table else value._as_table()  # type: ignore[attr-defined]
    if not is_table(value):
        return value
    return Table(as_array(value), value.axes, None, value.name if value.ndim == 1 else None)


def new_table(kind: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
    """`Series(data, ...)` or `DataFrame(data, ...)`, of an array or a dict of arrays."""
    parts = list(data.values()) if type(data) is dict else [data]
    if any(map(is_table, parts)) or "dtype" in kwargs or not contains_traced(parts):
        given = call_on_guarded(kind, (data, *args), kwargs)
        if given is DECLINED:
            raise unsupported(f"pandas.{kind.__name__}", "give it bare arrays, and no dtype")
        return given
    arrays = promoted(parts)
    starts = np.cumsum([0] + [array.size for array in arrays])
    positions = [
        s + np.arange(a.size).reshape(a.shape) for s, a in zip(starts, arrays, strict=False)
    ]
    template = dict(zip(data, positions, strict=True)) if type(data) is dict else positions[0]
    pool = np.concatenate([array.reshape(-1) for array in arrays])
    found = kind(template, *args, **kwargs)
    return Table(pool, [range(pool.size)])._at(found)


def _shared_rows(a: Table, b: Table) -> Value:
    """Guard that two tables' rows stay labelled alike, and give the digest of their labels."""
    if a._digest is b._digest:
        return a._digest
    if a._digest is not None and b._digest is not None and np.all(a._digest == b._digest):
        return a._digest
    pin(a._digest)
    pin(b._digest)
    return None


def _aligned(a: Table, b: Table) -> tuple[Table, Table]:
    if a.ndim < b.ndim:
        return _aligned(b, a)[::-1]
    if a.ndim == b.ndim and all(x.equals(y) for x, y in zip(a._axes, b._axes, strict=True)):
        return Table(a.values, a._axes, _shared_rows(a, b), a.name), b
    # Beside a frame, the labels of a series name columns.
    axis, digest = (None, None) if a.ndim == b.ndim else (1, a._digest)
    pin(a._digest if axis is None else None)
    pin(b._digest)
    left, right = a._positions().align(b._positions(), axis=axis)
    return a._at(left, digest), b._at(right)


def _product(a: Any, b: Any) -> Any:
    if type(a) is Table is type(b):
        if a.ndim == b.ndim == 1 and a._axes[0].equals(b._axes[0]):
            _shared_rows(a, b)
        elif not (inner := a.index if a.ndim == 1 else a._axes[1]).equals(b.index):
            if set(inner) != set(b.index):
                raise ValueError("matrices are not aligned")
            b = b.reindex(inner)
    result = np.matmul(as_array(a), as_array(b))
    frames = [x for x in (a, b) if type(x) is Table and x.ndim == 2]
    if not frames:
        return result
    axes: list[Any] = [sys.modules["pandas"].RangeIndex(length) for length in result.shape]
    if frames[0] is a:
        axes[0] = a._axes[0]
    if frames[-1] is b:
        axes[-1] = b._axes[1]
    return Table(result, axes, a._digest if frames[0] is a else None)


@implements("labelled_ufunc")
def labelled_ufunc(ufunc: np.ufunc, *inputs: Any) -> Any:
    """A ufunc of which some operands are Series or DataFrames."""
    operands = list(map(as_table, inputs))
    if ufunc is np.matmul:
        return _product(*operands)
    slots = [slot for slot, x in enumerate(operands) if type(x) is Table]
    for slot in slots[1:] * (1 + (len(slots) > 2)):
        operands[slots[0]], operands[slot] = _aligned(operands[slots[0]], operands[slot])
    widest = max((operands[slot] for slot in slots), key=lambda table: table.ndim)
    result = ufunc(*(as_array(x) if contains_traced(x) else x for x in map(_bare, operands)))
    return tuple(map(widest._like, result)) if type(result) is tuple else widest._like(result)


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., Any]:
    apply = partial(labelled_ufunc, ufunc)
    return (lambda self, other: apply(other, self)) if reflected else lambda *pair: apply(*pair)


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Table, other: Any) -> Table:
        result = labelled_ufunc(ufunc, self, other)
        is_aligned = all(x.equals(y) for x, y in zip(result._axes, self._axes, strict=True))
        self.values = (result if is_aligned else result.reindex(*self._axes[:1])).values
        return self

    return method


_methods: dict[str, Any] = {
    **{name: partialmethod(Table._reduced, name) for name in _REDUCTIONS},
    **{name: partialmethod(Table._moved, name) for name in _MOVES},
    **{f"__{name}__": _operator(ufunc) for name, ufunc in (_OPERATORS | _COMPARISONS).items()},
    **{f"__r{name}__": _operator(ufunc, reflected=True) for name, ufunc in _OPERATORS.items()},
    **{f"__i{name}__": _in_place(_OPERATORS[name]) for name in ("add", "sub", "mul", "truediv")},
    **{name: _operator(_OPERATORS[name]) for name in ("add", "sub", "mul", "truediv", "pow")},
    "div": _operator(np.divide),
    "dot": _operator(np.matmul),
    "abs": _operator(np.absolute),
    "__neg__": _operator(np.negative),
    "__abs__": _operator(np.absolute),
    "__invert__": _operator(np.invert),
}
for _name, _method in _methods.items():
    setattr(Table, _name, _method)
