"""Where pandas' objects meet tracked values."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.examples import on_examples, or_else_plainly
from reversediff.functions.wrappers.pandas.arithmetic import elementwise, has_same_labels, product
from reversediff.functions.wrappers.pandas.assignment import (
    call_method,
    can_hold,
    view_error,
    write,
)
from reversediff.functions.wrappers.pandas.calls import by_name
from reversediff.functions.wrappers.pandas.columns import Columns
from reversediff.functions.wrappers.pandas.frames import CALLING_BACK, call_back
from reversediff.functions.wrappers.pandas.labelled import (
    Labelled,
    become,
    has_views,
    is_table,
    not_covered,
    pin,
    stamp,
)
from reversediff.functions.wrappers.pandas.moving import moved
from reversediff.functions.wrappers.pandas.opening import digest_of, open_table
from reversediff.functions.wrappers.pandas.selection import select
from reversediff.functions.wrappers.pandas.sharing import is_lent, lent, overlap, sharers
from reversediff.functions.wrappers.pandas.splits import Split
from reversediff.functions.wrappers.pandas.table import Table, as_table, numbers_in, shaped_like
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.operand import Operand
from reversediff.operands.wrappers import (
    ADAPTERS,
    OPERATORS,
    Adapter,
    Call,
    Keywords,
    Opened,
    python_operator,
)
from reversediff.primitives.core import Traced, Value

# NumPy writes these in terms of their first argument's own methods, or of ufuncs, so that pandas
# has its say. Its other functions compute on the bare numbers, though a few keep the labels.
_BY_METHOD = frozenset(
    {np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max, np.amin, np.amax, np.ptp}
    | {np.any, np.all, np.argmax, np.argmin, np.argsort, np.cumsum, np.cumprod}
    | {np.round, np.around, np.clip, np.isposinf, np.isneginf}
    | {np.take, np.repeat, np.squeeze, np.transpose, np.flip, np.trim_zeros}
)

GROUPS = pd.api.typing.SeriesGroupBy, pd.api.typing.DataFrameGroupBy
_INDEXERS = {type(getattr(pd.Series(), name)): name for name in ("loc", "iloc", "at", "iat")}


class Tables(Adapter):
    package = "pandas"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, Labelled | pd.Series | pd.DataFrame)

    def as_array(self, value: Any) -> Value:
        return as_table(value)._array

    def holder(self, container: Any) -> Any:
        return container if can_hold(container) else None

    def assign(self, container: Any, key: Any, value: Any) -> None:
        write(container, None, key, value)

    # What a `Labelled` asks of the modules that are built on it.
    select = staticmethod(select)
    write = staticmethod(write)
    call_method = staticmethod(call_method)

    def operate(self, left: Any, name: str, right: Any) -> Any:
        if name not in OPERATORS:
            return self._in_place(left, name, right)
        function = python_operator(name)
        attempt = partial(_applied, OPERATORS[name], (left, right), function)
        return or_else_plainly(attempt, function, (left, right), {})

    def _in_place(self, left: Any, name: str, right: Any) -> Any:
        result = self.operate(left, name[1:], right)
        if not is_table(left) or not is_table(result) or name == "imatmul":
            return result
        table, result = as_table(left), as_table(result)
        if not has_same_labels(result, table):
            result = result._at(result._positions().reindex_like(table._positions()))
        if not _writes_through(table, result):
            table._array, table._dtypes = result._array, result._dtypes
        stamp(table)
        if not isinstance(left, Labelled) or table is left:
            return table
        become(left, table)
        return left

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
        function = getattr(ufunc, method)
        written = inputs[:1] if method == "at" else kwargs.get("out", ())
        if any(map(is_table, written)):
            raise not_covered("it writes into a table")
        if method == "at" or not any(map(is_table, inputs)):
            return super().ufunc(ufunc, method, inputs, kwargs)
        options = {name: value for name, value in kwargs.items() if name not in ("out", "where")}

        def attempt() -> Any:
            if method == "__call__":
                compute = partial(ufunc, **self.bare(kwargs)) if kwargs else None
                return _applied(ufunc, inputs, partial(ufunc, **options), compute)
            pin((table := as_table(inputs[0]))._digest if is_table(inputs[0]) else None)
            expected = on_examples(function, *inputs, **options)
            return shaped_like(
                expected, function(*self.bare((table, *inputs[1:])), **self.bare(kwargs))
            )

        return attempt() if written else or_else_plainly(attempt, function, inputs, kwargs)

    def function(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        def attempt() -> Any:
            if function in _BY_METHOD and is_table(first := args[0] if args else kwargs.get("a")):
                options = {name: value for name, value in kwargs.items() if name != "a"}
                table = first if isinstance(first, Labelled) else as_table(first)
                return function._implementation(table, *args[1:], **options)
            if function is np.clip:
                return _clip_by_tables(*args, **kwargs)
            result = proceed(function, self.bare(tuple(args)), self.bare(kwargs))
            if args and type(args[0]) is Table and overlap(result, args[0]._array):
                args[0]._is_lent, result = True, lent(result)
            if not _may_keep_labels(result, args, kwargs):
                return result
            expected = on_examples(function, *args, **kwargs)
            return shaped_like(expected, result, as_table(args[0])._digest)

        return or_else_plainly(attempt, function, args, kwargs)

    def call(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
        name = getattr(function, "__name__", "")
        if function in (pd.Series, pd.DataFrame):
            attempt = partial(_new_table, function, *args, **kwargs)
            return or_else_plainly(attempt, function, args, kwargs)
        if function in (pd.concat, pd.merge) or name in ("from_dict", "from_records"):
            return moved(function, *args, **kwargs)
        if function in (pd.isna, pd.notna):
            return np.isnan(args[0]) if function is pd.isna else ~np.isnan(args[0])
        if function is pd.to_numeric and len(args) == 1 and not is_table(args[0]):
            return as_array(args[0])
        if function is pd.to_numeric and len(args) == 1 and "downcast" not in kwargs:
            return args[0].copy()
        if name.startswith("is_") and getattr(pd.api.types, name, None) is function:
            return on_examples(function, *args, **kwargs)
        if args and is_table(args[0]) and getattr(type(args[0]), name, None) is function:
            return call_method(args[0], name, *args[1:], **kwargs)
        if args and isinstance(args[0], GROUPS) and name in CALLING_BACK:
            return call_back(by_name(name), *args, **kwargs)
        return NotImplemented

    def open(self, value: Any) -> Opened | None:
        return open_table(value)

    def like(self, value: Any) -> tuple[Hashable, Callable[[Value], Any]]:
        table = as_table(value)
        pin(table._digest)
        axes, name, dtypes, shape = table._axes, table._name, table._dtypes, table.shape

        def wrap(array: Value) -> Any:
            if array.shape != shape:
                return array
            if contains_traced(array):
                return Table(array, axes, None, name, dtypes)
            return pd.DataFrame(array, *axes) if axes[1:] else pd.Series(array, *axes, name=name)

        return digest_of([axes, name, dtypes]).item(), wrap

    def labels(self, value: Any) -> list[Hashable]:
        return list(value.keys())


class Arrays(Adapter):
    """An Index or an extension array, which have no labels to align."""

    def owns(self, kind: type) -> bool:
        return issubclass(kind, pd.Index | pd.api.extensions.ExtensionArray)

    def as_array(self, value: Any) -> Value:
        return numbers_in(value)


class Accessories(Adapter):
    """What a table gives out to be assigned through, or to be aggregated."""

    def owns(self, kind: type) -> bool:
        return kind in _INDEXERS or issubclass(kind, (Split, *GROUPS))

    def as_array(self, value: Any) -> Value:
        raise not_covered("groups and windows must be aggregated first")

    def holder(self, container: Any) -> Any:
        return container.obj if type(container) in _INDEXERS and can_hold(container.obj) else None

    def assign(self, container: Any, key: Any, value: Any) -> None:
        write(container.obj, _INDEXERS[type(container)], key, value)


ADAPTERS.extend((Tables(), Arrays(), Accessories()))


def _applied(ufunc: Any, inputs: Sequence[Any], plain: Any, compute: Any = None) -> Any:
    """`ufunc`, as pandas applies it when `plain` is called."""
    operands, example = list(map(as_table, inputs)), partial(on_examples, plain, *inputs)
    if ufunc is np.matmul and compute is None:
        return product(operands[0], operands[1], example)
    return elementwise(ufunc, operands, example, compute)


def _writes_through(table: Table, result: Table) -> bool:
    """pandas 2 puts the result of `series += x` into the memory that the Series has."""
    if not has_views() or table.ndim == 2 or result._array.dtype != table._array.dtype:
        return False
    array, kin = table._array, [x for x in (table._kin or {}).values() if x is not table]
    others = sharers(table, array)
    apart = [x for x in kin if not any(x is other for other in others)]
    if any(x._origin in (None, table._origin) for x in apart):
        raise view_error()
    is_shared = contains_traced(array) and (is_lent(array) or others)
    if is_shared:
        array[...] = result._array
    return bool(is_shared)


def _may_keep_labels(result: Any, args: Sequence[Any], kwargs: Keywords) -> bool:
    """Whether that is worth asking the function itself, and can be asked with no side effect."""
    is_alike = args and is_table(args[0]) and getattr(result, "shape", None) == args[0].shape
    given = (*args, *kwargs.values())
    return bool(is_alike) and not any(x is result or callable(x) for x in given)


def _clip_by_tables(a: Any, a_min: Any = None, a_max: Any = None, **others: Any) -> Any:
    if others:
        raise not_covered(f"clip with {', '.join(others)}")
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


def _new_table(kind: Any, data: Any = None, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """`Series(data, ...)` or `DataFrame(data, ...)`."""
    if len(args) > (kind is pd.DataFrame) + 1:
        raise not_covered(f"give {kind.__name__} its dtype by name")
    if type(data) is list and data and all(isinstance(x, Traced) for x in data):
        data = as_array(data) if len({x.shape for x in data}) == 1 else data
    if isinstance(data, Operand) and data.ndim and not contains_traced((args, kwargs)):
        array: Value = data
        example = on_examples(kind, array, *args, **kwargs)
        is_view = has_views() if kwargs.get("copy") is None else not kwargs["copy"]
        table = shaped_like(
            example, (lent(array) if is_view else array.copy()).reshape(example.shape)
        )
        table._is_lent = is_view
    else:
        table = moved(kind, data, *args, **kwargs)
        if type(data) is dict and type(table) is Columns and kwargs.get("copy") is False:
            for name, x in data.items():
                if isinstance(x, Operand) and x.ndim == 1 and name in table._numeric:
                    table._numeric[name] = lent(x)
    return table if dtype is None else table.astype(dtype)
