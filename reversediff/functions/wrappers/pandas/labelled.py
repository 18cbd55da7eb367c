"""The face of a Series or a DataFrame that holds tracked numbers.

A bare array would not do for these: pandas aligns labels, skips NaN and divides a variance by
n - 1. As much as can be is left to pandas itself. It moves a table of positions about, and it runs
each computation on an example, which gives the labels and dtype of the result, or the error.

A call that is not covered runs in plain pandas if that loses no derivative, and is refused if not.
"""

import inspect
import sys
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from reversediff.errors import MissingRuleError
from reversediff.functions.wrappers.pandas.sharing import TABLES, is_shown
from reversediff.operands.wrappers import (
    ARITHMETIC,
    COMPARISONS,
    Keywords,
    Wrapper,
    adapter_of,
    through_adapter,
)
from reversediff.primitives.core import Value
from reversediff.primitives.registry import missing_rule, unsupported
from reversediff.tracked.array import as_twin
from reversediff.tracked.base import printed, seen_class
from reversediff.tracked.plain import as_guarded, has_derivative

_DESCRIPTIONS = frozenset({"dtypes", "empty"})
_OURS = "_was_plain", "_kin", "_origin", "_stamps"
_SPLITS = pd.core.groupby.groupby.BaseGroupBy, pd.core.window.rolling.BaseWindow
_set_class = vars(object)["__class__"].__set__

IS_PANDAS_2 = pd.__version__.startswith("2.")


def has_views() -> bool:
    """Whether a write into a selection shows in the table that it came from, and the reverse."""
    return IS_PANDAS_2 and pd.options.mode.copy_on_write is not True


def is_table(value: Any) -> bool:
    """Whether `value` is a Series or a DataFrame, plain or traced."""
    return isinstance(value, Labelled | pd.Series | pd.DataFrame)


def not_covered(what: str) -> MissingRuleError:
    return unsupported("This operation of pandas", what)


def pin(digest: Value) -> None:
    """Hold replays to what a digest stands for, because the recording is about to rely on it."""
    if digest is not None:
        as_guarded(digest)


class _Fields:
    """Gives the layout in memory that pandas' own classes have, so that `become` can swap them."""


def stamp(table: Any, column: Any = None) -> None:
    """Note a change to one column, or to the whole, for the groups that were made before it."""
    vars(table).setdefault("_stamps", {})[column] = object()


def become(table: Any, other: Any, column: Any = None) -> None:
    """Make one table into another, plain or traced, under every name that it has.

    The user's own attributes stay. A table that was plain is so again when the recording ends.
    `column` is the only one that differs, if that is known.
    """
    fields, was_plain = vars(table), not isinstance(table, Labelled)
    kept = {
        name: value
        for name, value in fields.items()
        if not name.startswith("_") or name in ("_attrs", *_OURS)
    }
    _set_class(table, type(other))
    fields.clear()
    if isinstance(other, Labelled):
        fields.update(vars(other), _was_plain=was_plain, _kin=None, _stamps={})
        TABLES[id(table)] = table
    else:
        table.__init__(other)
        kept = {name: value for name, value in kept.items() if name not in _OURS}
    fields.update(kept)
    if isinstance(table, Labelled):
        stamp(table, column)


def rearrange(table: Any, other: Any) -> None:
    """As `become`, for a change that may leave the numbers where they are in plain pandas."""
    for old in filter(is_shown, table._arrays()):
        for new in other._arrays() if isinstance(other, Labelled) else ():
            if getattr(new, "_storage", None) is not old._storage:
                as_twin(old, new)
    become(table, other)


class Labelled(_Fields, Wrapper):
    """The face of a Series or a DataFrame."""

    _was_plain = False
    # The tables, by id, that would share their memory in plain pandas.
    _kin: Any = None
    # The label of the one column that it is a view of, if it is.
    _origin: Any = None
    __array_priority__ = 2000.0
    __pandas_priority__ = 20_000
    __hash__ = None  # type: ignore[assignment]

    shape: tuple[int, ...]
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: int(np.prod(self.shape)))
    values = property(lambda self: self.to_numpy())
    T = property(lambda self: self.transpose())
    loc = property(lambda self: Indexer(self, "loc"))
    iloc = property(lambda self: Indexer(self, "iloc"))
    at = property(lambda self: Indexer(self, "at"))
    iat = property(lambda self: Indexer(self, "iat"))

    def _as_table(self) -> Any:
        raise NotImplementedError

    def _left_over(self) -> Any:
        if not self._was_plain:
            return self._example()
        become(self, self._example())
        return self

    def _viewed_by(self, view: Any, column: Any = None) -> Any:
        if has_views():
            view._origin = self._origin if column is None else column
            self._kin = view._kin = self._kin or weakref.WeakValueDictionary({id(self): self})
            self._kin[id(view)] = view
        return view

    def _plain_type(self) -> Any:
        return pd.Series if self.ndim == 1 else pd.DataFrame

    @property
    def _adapter(self) -> Any:
        adapter = adapter_of(self)
        assert adapter is not None
        return adapter

    def _refuse_earlier_split(self) -> None:
        """pandas' own groups and windows, made while this was plain, cannot work on it now."""
        frame: Any = sys._getframe(2) if self._was_plain else None
        while frame and frame.f_globals.get("__name__", "").startswith("pandas."):
            split = frame.f_locals.get("self")
            if isinstance(split, _SPLITS) and vars(split).get("obj") is self:
                raise not_covered(
                    "the table got tracked values after it was split into groups or windows; "
                    "split it afterwards"
                )
            frame = frame.f_back

    def _seen_class(self) -> type:
        self._refuse_earlier_split()
        return seen_class(self, 2)

    __class__ = property(_seen_class)

    def __getattr__(self, name: str) -> Any:
        self._refuse_earlier_split()
        kind = self._plain_type()
        if name.startswith("_") or not (hasattr(kind, name) or name in self):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        if not hasattr(kind, name):
            return self[name]
        if inspect.isfunction(getattr(kind, name)):
            return partial(self._adapter.call_method, self, name)
        if name in _DESCRIPTIONS:
            return getattr(self._example(), name)
        if has_derivative(self):
            raise missing_rule(f"pandas.{kind.__name__}.{name}")
        return getattr(self._as_plain(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or (name, self.ndim) == ("name", 1):
            object.__setattr__(self, name, value)
        elif name == "index" or (name, self.ndim) == ("columns", 2):
            rearrange(self, self.set_axis(value, axis=name))
        elif not hasattr(self._plain_type(), name) and name in self:
            self[name] = value
        else:
            raise not_covered(f"it sets the attribute {name}")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(result := self._adapter.select(self, None, key), Labelled):
            self._refuse_earlier_split()
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        self._adapter.write(self, None, key, value)

    def __delitem__(self, key: Any) -> None:
        rearrange(self, self.drop(key, axis=self.ndim - 1))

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


for _name in (*ARITHMETIC, *COMPARISONS):
    setattr(Labelled, f"__{_name}__", through_adapter(_name))
for _name in ARITHMETIC:
    setattr(Labelled, f"__r{_name}__", through_adapter(_name, reflected=True))
    if hasattr(pd.Series, f"__i{_name}__"):
        setattr(Labelled, f"__i{_name}__", through_adapter(f"i{_name}"))


class Indexer:
    """The `loc`, `iloc`, `at` or `iat` of a table."""

    def __init__(self, table: Any, name: str) -> None:
        self._table, self._name = table, name

    def __getitem__(self, key: Any) -> Any:
        return self._table._adapter.select(self._table, self._name, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._table._adapter.write(self._table, self._name, key, value)
