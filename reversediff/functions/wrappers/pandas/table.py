"""The wrappers that stand for Series and DataFrames.

A bare array would not do for these: pandas aligns labels, skips NaN and divides a variance by
n - 1. As much as can be is left to pandas itself. It moves a table of positions about, and it runs
each computation on an example, which gives the labels and dtype of the result, or the error.

A call that is not covered runs in plain pandas if that loses no derivative, and is refused if not.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from reversediff.errors import MissingRuleError
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.wrappers import (
    ARITHMETIC,
    COMPARISONS,
    Adapter,
    Keywords,
    Wrapper,
    adapter_of,
    refuse_unknown_subclass,
)
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.movement import take_positions
from reversediff.primitives.registry import missing_rule, unsupported
from reversediff.tracked.base import peek, printed, seen_class
from reversediff.tracked.plain import DECLINED, as_guarded, call_on_guarded, has_derivative, mapped
from reversediff.tracked.real import is_python

# By pandas' name: a function of a `MethodCall` and of those of its options that it covers.
METHODS: dict[str, Callable[..., Any]] = {}

_MUTATORS = frozenset({"insert", "pop", "update", "isetitem"})
_DESCRIPTIONS = frozenset({"dtypes", "empty"})


def is_table(value: Any) -> bool:
    """Whether `value` is a Series or a DataFrame, plain or traced."""
    return isinstance(value, Labelled | pd.Series | pd.DataFrame)


def not_covered(what: str) -> MissingRuleError:
    return unsupported("This operation of pandas", what)


def pin(digest: Value) -> None:
    """Hold replays to what a digest stands for, because the recording is about to rely on it."""
    if digest is not None:
        as_guarded(digest)


def on_examples(function: Any, *args: Any, **kwargs: Any) -> Any:
    """What plain pandas gives here. Nothing is guarded, so its numbers must not be used."""

    def example(value: Any) -> Any:
        if isinstance(value, Wrapper):
            return value._example()
        return peek(value).item() if is_python(value) else np.array(peek(as_array(value)))[()]

    with np.errstate(all="ignore"):
        return function(*mapped(example, args), **mapped(example, kwargs))


def or_else_plainly(attempt: Callable[[], Any], function: Any, args: Any, kwargs: Keywords) -> Any:
    try:
        return attempt()
    except MissingRuleError:
        if (result := call_on_guarded(function, args, kwargs)) is DECLINED:
            raise
        return result


class MethodCall:
    """A call of a table's method."""

    def __init__(self, table: Any, name: str, args: Sequence[Any], kwargs: Keywords) -> None:
        self.table, self.name, self.args, self.kwargs = as_table(table), name, args, kwargs

    def example(self) -> Any:
        return on_examples(_by_name(self.name), self.table, *self.args, **self.kwargs)


def call_method(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    kind = pd.Series if table.ndim == 1 else pd.DataFrame
    if isinstance(table, Labelled) and (name in _MUTATORS or kwargs.get("inplace")):
        raise not_covered(f"{name} would change a table in place")

    def attempt() -> Any:
        if name not in METHODS or kwargs.get("inplace"):
            raise missing_rule(f"pandas.{kind.__name__}.{name}")
        options = _options(getattr(kind, name), args, kwargs)
        covered = _defaults(METHODS[name])
        if "others" not in covered and (others := options.keys() - covered.keys()):
            raise not_covered(f"{name} with {', '.join(map(str, others))}")
        return METHODS[name](MethodCall(table, name, args, kwargs), **options)

    return or_else_plainly(attempt, _by_name(name), (table, *args), kwargs)


def _by_name(name: str) -> Callable[..., Any]:
    return lambda table, /, *args, **kwargs: getattr(table, name)(*args, **kwargs)


@cache
def _defaults(method: Any) -> Keywords:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}


def _options(method: Any, args: Sequence[Any], kwargs: Keywords) -> Keywords:
    """The arguments that differ from pandas' defaults, by name. NumPy adds some that are None."""
    defaults = _defaults(method)
    given = dict(zip(defaults, args, strict=False)) | kwargs
    return {name: value for name, value in given.items() if value is not defaults.get(name)}


class Labelled(Wrapper):
    """The face of a Series or a DataFrame."""

    __slots__ = ()
    __array_priority__ = 2000.0
    __pandas_priority__ = 20_000
    __hash__ = None  # type: ignore[assignment]
    __class__ = property(seen_class)

    shape: tuple[int, ...]
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: int(np.prod(self.shape)))
    values = property(lambda self: self.to_numpy())
    T = property(lambda self: self.transpose())
    loc = property(lambda self: _Indexer(self, "loc"))
    iloc = property(lambda self: _Indexer(self, "iloc"))
    at = property(lambda self: _Indexer(self, "at"))
    iat = property(lambda self: _Indexer(self, "iat"))

    def _as_table(self) -> "Table":
        raise NotImplementedError

    def _plain_type(self) -> Any:
        return pd.Series if self.ndim == 1 else pd.DataFrame

    @property
    def _adapter(self) -> Adapter:
        adapter = adapter_of(self)
        assert adapter is not None
        return adapter

    def __getattr__(self, name: str) -> Any:
        kind = self._plain_type()
        if name.startswith("_") or not (hasattr(kind, name) or name in self):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        if not hasattr(kind, name):
            return self[name]
        if inspect.isfunction(getattr(kind, name)):
            return partial(call_method, self, name)
        if name in _DESCRIPTIONS:
            return getattr(self._example(), name)
        if has_derivative(self):
            raise missing_rule(f"pandas.{kind.__name__}.{name}")
        return getattr(self._as_plain(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and (name, self.ndim) != ("name", 1):
            raise _assignment()
        object.__setattr__(self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return _Indexer(self, None)[key]

    def __setitem__(self, key: Any, value: Any = None) -> None:
        raise _assignment()

    __delitem__ = __setitem__

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        yield from self.tolist() if self.ndim == 1 else self.columns

    def __contains__(self, label: Any) -> bool:
        return label in (self.index if self.ndim == 1 else self.columns)

    def __bool__(self) -> bool:
        return bool(self._example())

    def __repr__(self) -> str:
        text = repr(self._example())
        return "".join(printed(array, text) for array in self._arrays()[:1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return np.array(self.to_numpy(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._adapter.ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Keywords) -> Any:
        return self._adapter.function(function, args, kwargs, lambda f, a, k: f(*a, **k))

    def __neg__(self) -> Any:
        return self._adapter.ufunc(np.negative, "__call__", (self,), {})

    def __pos__(self) -> Any:
        return self.copy()

    def __abs__(self) -> Any:
        return np.absolute(self)

    def __invert__(self) -> Any:
        return np.invert(self)

    def __round__(self, decimals: int = 0) -> Any:
        return self.round(decimals)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: self._adapter.operate(other, name, self)
    return lambda self, other: self._adapter.operate(self, name, other)


for _name in (*ARITHMETIC, *COMPARISONS):
    setattr(Labelled, f"__{_name}__", _operator(_name))
for _name in ARITHMETIC:
    setattr(Labelled, f"__r{_name}__", _operator(_name, reflected=True))
    if hasattr(pd.Series, f"__i{_name}__"):
        setattr(Labelled, f"__i{_name}__", _operator(f"i{_name}"))


def _assignment() -> MissingRuleError:
    return unsupported("Assignment into a pandas object", "it holds tracked values")


class Table(Labelled):
    """An array with labels on its one or two axes.

    Args:
        digest: Where the rows' labels come from an argument, a tracked hash of them. Other
            labels then need no new recording, until something looks at them.
        dtypes: Those of the columns, if they differ. `array` then has one that holds them all.
    """

    __slots__ = ("_array", "_axes", "_digest", "_dtypes", "_name")

    def __init__(
        self,
        array: Value,
        axes: Sequence[Any],
        digest: Value = None,
        name: Any = None,
        dtypes: Sequence[Any] = (),
    ) -> None:
        if array.shape != tuple(map(len, axes)):
            raise not_covered(f"labels of shape {tuple(map(len, axes))} for shape {array.shape}")
        self._array, self._axes, self._digest, self._name = array, list(axes), digest, name
        self._dtypes = list(dtypes) if len(set(dtypes)) > 1 else []

    shape = property(operator.attrgetter("_array.shape"))

    # Where these do not apply, Python goes on to `__getattr__`, which looks for such a column.
    dtype = property(lambda self: self._only_in(1, self._array.dtype))
    columns = property(lambda self: self._only_in(2, self._axes[-1]))
    name = property(
        lambda self: self._only_in(1, self._name), lambda self, name: setattr(self, "_name", name)
    )

    def _only_in(self, ndim: int, value: Any) -> Any:
        if self.ndim != ndim:
            raise AttributeError
        return value

    @property
    def index(self) -> Any:
        pin(self._digest)
        return self._axes[0]

    def _arrays(self) -> list[Value]:
        return [self._array]

    def _as_table(self) -> "Table":
        return self

    def _example(self) -> Any:
        return self._restored(peek(self._array))

    def _as_plain(self) -> Any:
        pin(self._digest)
        return self._restored(as_guarded(self._array))

    def _restored(self, array: Value) -> Any:
        table = self._labelled(np.array(array))
        if self._dtypes:
            for column, dtype in enumerate(self._dtypes):
                table.isetitem(column, array[:, column].astype(dtype))
        return table

    def _labelled(self, array: Value) -> Any:
        if self.ndim == 1:
            return pd.Series(array, self._axes[0], name=self._name)
        return pd.DataFrame(array, *self._axes)

    def _positions(self) -> Any:
        return self._labelled(np.arange(self.size).reshape(self.shape))

    def _with(self, array: Value) -> "Table":
        """This table with other numbers of the same kinds."""
        return Table(array, self._axes, self._digest, self._name, self._dtypes)

    def _at(self, found: Any, digest: Value = None, fill: Any = np.nan) -> Any:
        """The elements that pandas picked out of `_positions`, with `fill` where it found none."""
        if not is_table(found):
            element = self._array.flat[int(found)]
            return (
                element.astype(self._dtypes[int(found) % self.shape[1]])
                if self._dtypes
                else element
            )
        positions = found.to_numpy(float)
        is_missing = np.isnan(positions)
        positions = np.where(is_missing, 0, positions).astype(INDEX)
        source = self._array if self.size else np.zeros(1, self._array.dtype)
        array = take_positions(source, positions)
        array = np.where(is_missing, fill, array) if is_missing.any() else array.copy()
        dtypes = []
        if self._dtypes and positions.size:
            columns = (x.reshape(len(x), -1).T for x in (positions % self.shape[1], is_missing))
            for origins, gaps in zip(*columns, strict=True):
                kinds = [self._dtypes[origin] for origin in np.unique(origins)]
                dtypes.append(array.dtype if gaps.any() else np.result_type(*kinds))
            array = array.astype(np.result_type(*dtypes), copy=False)
        return Table(array, found.axes, digest, found.name if found.ndim == 1 else None, dtypes)


def shaped_like(example: Any, array: Value, digest: Value = None) -> Any:
    """`array` with the labels and the dtype that pandas gave its own result."""
    if not is_table(example):
        return array
    dtypes = set(dtypes_of(example))
    if len(dtypes) > 1:
        raise not_covered("the columns of its result differ in dtype")
    if dtypes and is_numeric(dtype := dtypes.pop()):
        array = array.astype(dtype, copy=False)
    return Table(array, example.axes, digest, example.name if example.ndim == 1 else None)


def dtypes_of(table: Any) -> list[Any]:
    # `table.dtypes` makes a Series of these, which takes longer than a small model's gradient.
    return table._mgr.get_dtypes().tolist() if table.ndim == 2 else [table.dtype]


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def stacked(columns: Sequence[Value], axes: Sequence[Any], digest: Value = None) -> Table:
    dtypes = [column.dtype for column in columns]
    if np.result_type(*dtypes).kind == "f":
        for column in columns:
            if column.dtype.kind in "iu" and not np.all(np.abs(column.astype(float)) < 2.0**53):
                raise not_covered("it holds floats beside integers too large to become floats")
    return Table(np.stack(columns, axis=1), axes, digest, None, dtypes)


def as_table(value: Any) -> Any:
    """A plain or traced Series or DataFrame as a Table. Anything else stays as it is."""
    if isinstance(value, Labelled):
        return value._as_table()
    if not is_table(value):
        return value
    if value.ndim == 1:
        return Table(numbers_in(value), value.axes, None, value.name)
    if len(dtypes := set(value.dtypes)) <= 1 and all(map(is_numeric, dtypes)):
        return Table(value.to_numpy(), value.axes)
    return stacked([numbers_in(column) for _, column in value.items()], value.axes)


def numbers_in(column: Any) -> Value:
    """A plain Series, Index or extension array as an array."""
    if getattr(column.dtype, "na_value", None) is pd.NA and pd.isna(column).any():
        raise not_covered("it holds pd.NA, which compares otherwise than NaN; use astype(float)")
    refuse_unknown_subclass(type(getattr(column, "values", None)))
    array = np.asarray(column)
    if array.dtype.hasobject and not contains_traced(array):
        array = np.asarray(array.tolist())
    if array.dtype.kind not in "fiub" and not contains_traced(array):
        raise not_covered(f"it holds {column.dtype}, and not real numbers")
    return as_array(array)


class _Indexer:
    """The `loc` of a table or one of its kin, or with no name its own subscript."""

    def __init__(self, table: Labelled, name: str | None) -> None:
        self._table, self._name = table, name

    def __getitem__(self, key: Any) -> Any:
        # Left to pandas, a key that is a function would be shown the positions.
        parts = [
            k(self._table) if callable(k) else k for k in (key if type(key) is tuple else [key])
        ]
        key = tuple(parts) if type(key) is tuple else parts[0]
        return or_else_plainly(partial(self._select, key), self._pick, (self._table, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        raise _assignment()

    def _pick(self, table: Any, key: Any) -> Any:
        return (table if self._name is None else getattr(table, self._name))[key]

    def _select(self, key: Any) -> Any:
        table = self._table._as_table()
        if self._name is None:
            keeps_rows = all(isinstance(k, str) for k in (key if type(key) is list else [key]))
        else:
            keeps_rows = type(key) is tuple and type(key[0]) is slice and key[0] == slice(None)
        keeps_rows = keeps_rows and table.ndim == 2 and table._axes[0].nlevels == 1
        is_by_position = self._name in ("iloc", "iat")
        if not keeps_rows and not is_by_position:
            pin(table._digest)
        found = self._pick(table._positions(), mapped(as_guarded, key))
        if not keeps_rows and is_by_position and is_table(found):
            pin(table._digest)
        return table._at(found, table._digest if keeps_rows else None)
