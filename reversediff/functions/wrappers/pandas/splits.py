"""What `groupby` and `rolling` give: a table that is about to be aggregated in parts."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from reversediff.functions.wrappers.examples import or_else_plainly
from reversediff.functions.wrappers.pandas.calls import by_name
from reversediff.functions.wrappers.pandas.columns import Columns, as_columns, is_name
from reversediff.functions.wrappers.pandas.labelled import Labelled, not_covered
from reversediff.functions.wrappers.pandas.moving import with_hooks
from reversediff.functions.wrappers.pandas.table import as_table, shaped_like
from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.core import Value
from reversediff.primitives.registry import missing_rule, public_name
from reversediff.tracked.base import seen_class
from reversediff.tracked.plain import as_guarded, has_derivative

OF_THE_KEYS = frozenset({"size", "ngroup", "cumcount", "ngroups", "groups", "indices"})


class Split(Wrapper):
    """pandas splits an example in the same way, and so gives the labels of every result.

    Args:
        split: Splits a plain table.
        selection: The column or columns that a subscript has picked, if any.
    """

    __class__ = property(seen_class)
    # The labels of the columns that are keys.
    _keys: Sequence[Any] = ()

    def __init__(self, table: Any, split: Callable[[Any], Any], selection: Any = None) -> None:
        self._table, self._split, self._selection = table, split, selection
        # The table's stamps when it was split, and when pandas would have taken its columns.
        self._at_split = self._stamps()
        self._at_taking: dict[Any, object] | None = None

    def _stamps(self) -> dict[Any, object]:
        is_traced = isinstance(self._table, Labelled)
        return dict(vars(self._table).get("_stamps", {})) if is_traced else {None: self._table}

    def _refuse_changes(self, *, takes_columns: bool = False) -> None:
        """pandas keeps the groups and the columns that it had, but here each call splits anew."""
        now, selection = self._stamps(), self._selection
        changed = [x for x in (None, *self._keys) if now.get(x) is not self._at_split.get(x)]
        if takes_columns:
            then = self._at_taking = now if self._at_taking is None else self._at_taking
            used = now if selection is None else np.atleast_1d(np.array(selection, object)).flat
            changed += [x for x in used if now.get(x) is not then.get(x)]
        if changed:
            raise not_covered("the table has changed since it was split into groups or windows")

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """One of its methods, or NotImplemented if that has no rule."""
        raise NotImplementedError

    def _of(self, plain: Any) -> Any:
        parts = self._split(plain)
        return parts if self._selection is None else parts[self._selection]

    def _arrays(self) -> list[Value]:
        return self._table._arrays() if isinstance(self._table, Labelled) else []

    def _plain_table(self) -> Any:
        return self._table._example() if isinstance(self._table, Labelled) else self._table

    def _example(self) -> Any:
        return self._of(self._plain_table())

    def _plain_type(self) -> type:
        return type(self._example())

    def _as_plain(self) -> Any:
        is_traced = isinstance(self._table, Labelled)
        return self._of(as_guarded(self._table) if is_traced else self._table)

    def __getitem__(self, key: Any) -> Self:
        (selected := type(self)(self._table, self._split, key))._example()
        vars(selected).update(vars(self), _selection=key, _at_taking=self._stamps())
        return selected

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        kind = self._plain_type()
        if not hasattr(kind, name) and self._table.ndim == 2 and is_name(name, self._table):
            return self[name]
        if inspect.isfunction(getattr(kind, name, None)):
            return partial(self._called, name)
        if hasattr(self._example(), name) and has_derivative(self):
            raise missing_rule(f"{public_name(kind)}.{name}")
        return getattr(self._as_plain(), name)

    def _called(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def attempt() -> Any:
            if (result := self._call(name, *args, **kwargs)) is NotImplemented:
                raise missing_rule(f"{public_name(self._plain_type())}.{name}")
            return result

        self._refuse_changes(takes_columns=name not in OF_THE_KEYS)
        return or_else_plainly(attempt, with_hooks(by_name(name)), (self, *args), kwargs)

    def _column(self, name: Any = None) -> Value:
        """The numbers in the column of that name, or in the one selected, if they are traced."""
        if self._table.ndim == 1:
            return as_table(self._table)._array if isinstance(self._table, Labelled) else None
        is_selected = self._selection is not None and type(self._selection) is not list
        return as_columns(self._table)._numeric.get(self._selection if is_selected else name)


def filled(expected: Any, arrays: dict[Any, Value], digest: Value = None) -> Any:
    """The result that pandas gave, with tracked arrays in place of those columns that have one.

    A Series counts as a frame with one column.
    """
    arrays = {label: array for label, array in arrays.items() if array is not None}
    if not arrays:
        return expected
    if expected.ndim == 1:
        return shaped_like(expected, arrays.popitem()[1], digest)
    source = as_columns(expected)._source
    return Columns(source, {k: x.astype(source[k].dtype) for k, x in arrays.items()}, digest)
