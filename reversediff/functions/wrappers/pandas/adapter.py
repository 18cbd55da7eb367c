"""Where pandas' objects meet tracked values."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.pandas.arithmetic import elementwise, has_same_labels, product
from reversediff.functions.wrappers.pandas.columns import digest_of, open_table
from reversediff.functions.wrappers.pandas.table import (
    METHODS,
    Labelled,
    Table,
    as_table,
    call_method,
    is_table,
    not_covered,
    numbers_in,
    on_examples,
    or_else_plainly,
    pin,
    shaped_like,
)
from reversediff.operands.coercion import as_array, contains_traced, promoted
from reversediff.operands.wrappers import (
    ADAPTERS,
    OPERATORS,
    Adapter,
    Call,
    Keywords,
    Opened,
    python_operator,
)
from reversediff.primitives.core import Value

# NumPy writes these in terms of their first argument's own methods, or of ufuncs, so that pandas
# has its say. Its other functions compute on the bare numbers, though a few keep the labels.
_BY_METHOD = frozenset(
    {np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max, np.amin, np.amax, np.ptp}
    | {np.any, np.all, np.argmax, np.argmin, np.argsort, np.cumsum, np.cumprod}
    | {np.round, np.around, np.clip, np.isposinf, np.isneginf}
    | {np.take, np.repeat, np.squeeze, np.transpose, np.flip, np.trim_zeros}
)


class Tables(Adapter):
    package = "pandas"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, Labelled | pd.Series | pd.DataFrame)

    def as_array(self, value: Any) -> Value:
        return as_table(value)._array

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
        if isinstance(left, Labelled) and table is not left:
            raise not_covered("it changes a frame of several dtypes in place")
        if not has_same_labels(result, table):
            result = result._at(result._positions().reindex_like(table._positions()))
        table._array, table._dtypes = result._array, result._dtypes
        return table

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
            if not _may_keep_labels(result, args, kwargs):
                return result
            expected = on_examples(function, *args, **kwargs)
            return shaped_like(expected, result, as_table(args[0])._digest)

        return or_else_plainly(attempt, function, args, kwargs)

    def call(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
        if function in (pd.Series, pd.DataFrame):
            return or_else_plainly(
                partial(_new_table, function, *args, **kwargs), function, args, kwargs
            )
        name = getattr(function, "__name__", "")
        is_method = args and is_table(args[0]) and hasattr(type(args[0]), name)
        if function in (pd.isna, pd.notna):
            return np.isnan(args[0]) if function is pd.isna else ~np.isnan(args[0])
        if is_method and name in METHODS:
            return call_method(args[0], name, *args[1:], **kwargs)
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


ADAPTERS.extend((Tables(), Arrays()))


def _applied(ufunc: Any, inputs: Sequence[Any], plain: Any, compute: Any = None) -> Any:
    """`ufunc`, as pandas applies it when `plain` is called."""
    operands, example = list(map(as_table, inputs)), partial(on_examples, plain, *inputs)
    if ufunc is np.matmul and compute is None:
        return product(operands[0], operands[1], example)
    return elementwise(ufunc, operands, example, compute)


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


def _new_table(kind: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    """`Series(data, ...)` or `DataFrame(data, ...)`, of an array or a dict of arrays."""
    parts = list(data.values()) if type(data) is dict else [data]
    is_nested = type(data) is list and any(is_table(row) or type(row) is dict for row in data)
    has_dtype = kwargs.get("dtype") is not None or len(args) > (kind is pd.DataFrame) + 1
    if is_nested or has_dtype or any(map(is_table, parts)) or contains_traced((args, kwargs)):
        raise not_covered(f"give {kind.__name__} bare arrays, and no dtype")
    arrays = list(map(as_array, parts))
    starts = np.cumsum([0] + [array.size for array in arrays])
    positions = [
        s + np.arange(a.size).reshape(a.shape) for s, a in zip(starts, arrays, strict=False)
    ]
    template = dict(zip(data, positions, strict=True)) if type(data) is dict else positions[0]
    pool = np.concatenate([array.reshape(-1) for array in promoted(arrays)])
    # Seen as one row, the pool has a column for each element, which remembers its dtype.
    dtypes = [array.dtype for array in arrays for _ in range(array.size)]
    row = Table(pool[None], [range(1), range(pool.size)], dtypes=dtypes)
    return row._at(kind(template, *args, **kwargs))
