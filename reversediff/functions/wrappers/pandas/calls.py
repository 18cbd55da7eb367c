"""Which of the rules for a table's method serves a call."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from reversediff.errors import MissingRuleError
from reversediff.functions.wrappers.examples import on_examples, or_else_plainly
from reversediff.functions.wrappers.pandas.labelled import has_views, not_covered
from reversediff.functions.wrappers.pandas.moving import with_hooks
from reversediff.functions.wrappers.pandas.sharing import is_lent, overlap
from reversediff.functions.wrappers.pandas.table import Table, as_table
from reversediff.operands.wrappers import Keywords
from reversediff.primitives.core import R
from reversediff.primitives.registry import missing_rule
from reversediff.tracked.array import as_twin

# By pandas' name, in the order in which they are tried. Those of METHODS need a table of numbers,
# and take a `MethodCall` and the options that they cover. The others serve any table, and take it,
# the name and the arguments as they were given.
PREFERRED: dict[str, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
FALLBACKS: dict[str, Callable[..., Any]] = {}

# Whether these have anything to change depends on the numbers, which a replay has others of.
_BY_VALUE = frozenset({"fillna", "ffill", "bfill", "clip", "where", "mask"})


def covers(*names: str, among: dict[str, Any] = METHODS) -> Callable[[R], R]:
    def register(method: R) -> R:
        among.update(dict.fromkeys(names, method))
        return method

    return register


class MethodCall:
    """A call of a table's method."""

    def __init__(self, table: Any, name: str, args: Sequence[Any], kwargs: Keywords) -> None:
        self.table, self.name, self.args, self.kwargs = as_table(table), name, args, kwargs

    def example(self) -> Any:
        return on_examples(by_name(self.name), self.table, *self.args, **self.kwargs)

    def share_with(self, result: Table) -> None:
        """pandas may give a table on the same memory where a method has nothing to change."""
        array = self.table._array
        if (self.name != "astype" and not is_lent(array)) or overlap(array, result._array):
            return
        if self.name in _BY_VALUE and not has_views():
            as_twin(array, result._array)
            return
        plain = self.table._example()
        expected = on_examples(by_name(self.name), plain, *self.args, **self.kwargs)
        if np.may_share_memory(plain.to_numpy(), expected.to_numpy()):
            result._array = array if self.name == "astype" else as_twin(array, result._array)


def call_covered(table: Any, name: str, args: Sequence[Any], kwargs: Keywords) -> Any:
    """A method that leaves its table as it is."""
    kind = pd.Series if table.ndim == 1 else pd.DataFrame

    def on_numbers(*_: Any, **__: Any) -> Any:
        options = options_of(getattr(kind, name), args, kwargs)
        covered = _defaults(METHODS[name])
        if "others" not in covered and (others := options.keys() - covered.keys()):
            raise not_covered(f"{name} with {', '.join(map(str, others))}")
        result = METHODS[name](call := MethodCall(table, name, args, kwargs), **options)
        if type(result) is Table and result.shape == table.shape:
            call.share_with(result)
        return result

    def attempt() -> Any:
        rules = PREFERRED.get(name), on_numbers if name in METHODS else None, FALLBACKS.get(name)
        refusals = []
        for rule in filter(None, rules):
            try:
                return rule(table, name, *args, **kwargs)
            except MissingRuleError as refusal:
                refusals.append(refusal)
        raise refusals[0] if refusals else missing_rule(f"pandas.{kind.__name__}.{name}")

    return or_else_plainly(attempt, with_hooks(by_name(name)), (table, *args), kwargs)


@cache
def by_name(name: str) -> Callable[..., Any]:
    return lambda table, /, *args, **kwargs: getattr(table, name)(*args, **kwargs)


@cache
def _defaults(method: Any) -> Keywords:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}


def options_of(method: Any, args: Sequence[Any], kwargs: Keywords) -> Keywords:
    """The arguments that differ from pandas' defaults, by name. NumPy adds some that are None."""
    defaults = _defaults(method)
    given = dict(zip(defaults, args, strict=False)) | kwargs
    return {name: value for name, value in given.items() if value is not defaults.get(name)}
