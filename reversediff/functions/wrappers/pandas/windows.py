"""`rolling`, `expanding` and `ewm`. pandas says where each window starts and ends."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.pandas.calls import PREFERRED, covers
from reversediff.functions.wrappers.pandas.columns import as_columns
from reversediff.functions.wrappers.pandas.frames import method_name
from reversediff.functions.wrappers.pandas.labelled import not_covered, pin
from reversediff.functions.wrappers.pandas.splits import Split, filled
from reversediff.functions.wrappers.pandas.table import as_table
from reversediff.operands.coercion import contains_traced
from reversediff.primitives.core import FLOAT, INDEX, Value
from reversediff.primitives.movement import take_positions
from reversediff.tracked.base import peek
from reversediff.tracked.plain import as_guarded, has_derivative, mapped

_REDUCTIONS = frozenset({"sum", "mean", "var", "std", "min", "max", "median"})

# Windows are laid out as the rows of a matrix, which may have this many elements.
_MOST_ELEMENTS = 20_000_000


# How much of its weight an observation keeps at each step, by the setting of `ewm`.
_DECAYS: dict[str, Callable[[Value], Value]] = {
    "alpha": lambda alpha: 1 - alpha,
    "com": lambda com: com / (1 + com),
    "span": lambda span: (span - 1) / (span + 1),
    "halflife": lambda halflife: np.exp(-np.log(2) / halflife),
}


class Windows(Split):
    # For `ewm` with a tracked setting. An example has only its value at the recording.
    _decay: Value = None

    def _arrays(self) -> list[Value]:
        return super()._arrays() + [self._decay] * (self._decay is not None)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in ("agg", "aggregate") and args and type(method_name(args[0])) is str:
            return self._call(method_name(args[0]), *args[1:], **kwargs)
        example = self._example()
        is_weighted = isinstance(example, pd.api.typing.ExponentialMovingWindow)
        if name not in ({"mean"} if is_weighted else _REDUCTIONS):
            return NotImplemented
        if args or kwargs.keys() - {"ddof"} or example.win_type or example.method != "single":
            raise not_covered(f"{name} of windows with these arguments")
        expected, digest = getattr(example, name)(**kwargs), self._digest(example)
        labels = (
            [None]
            if expected.ndim == 1
            else [x for x in expected if x != example._on.name or example.on is None]
        )
        arrays = {}
        for label in labels:
            if (array := self._column(label)) is None and self._decay is not None:
                raise not_covered("ewm with a tracked setting, on a frame with plain columns")
            if array is not None:
                # pandas takes an infinity for a gap.
                array = np.where(np.isfinite(array), array.astype(FLOAT), np.nan)
                arrays[label] = (
                    _weighted_mean(array, example, self._decay)
                    if is_weighted
                    else _reduced(array, example, name, **kwargs)
                )
        return filled(expected, arrays, digest)

    def _digest(self, example: Any) -> Value:
        """Guard what the windows depend on, and give the digest of the result's rows."""
        is_by_position = type(example.window) in (int, type(None)) and example.step is None
        if self._table.ndim == 1:
            digest = getattr(self._table, "_digest", None)
        else:
            frame = as_columns(self._table)
            digest = frame._rows
            pin(frame._others)
            mapped(as_guarded, None if example.on is None else frame._numeric.get(example._on.name))
        pin(None if is_by_position else digest)
        return digest if is_by_position else None


def _reduced(array: Value, example: Any, name: str, ddof: int = 1) -> Value:
    is_present = ~np.isnan(array)
    least = example.window if example.min_periods is None else example.min_periods
    if isinstance(example, pd.api.typing.Expanding) and name in ("sum", "mean"):
        counts, result = np.cumsum(is_present), np.cumsum(np.where(is_present, array, 0))
        result = result if name == "sum" else result / np.maximum(counts, 1)
    else:
        rows = take_positions(np.concatenate([array, [np.nan]]), _positions(example, len(array)))
        counts = np.sum(~np.isnan(rows), 1)
        options = {"ddof": ddof} if name in ("var", "std") else {}
        result = getattr(np, f"nan{name}")(rows, 1, **options)
    fewest = {"sum": 0, "var": ddof + 1, "std": ddof + 1}.get(name, 1)
    return np.where(counts >= max(least or 0, fewest), result, np.nan)


def _positions(example: Any, length: int) -> Any:
    """A row of positions for each window, padded with `length`."""
    if isinstance(example.window, pd.api.indexers.BaseIndexer) and example.min_periods is None:
        raise not_covered("a window of one's own needs min_periods")
    probe = pd.Series(np.arange(length, dtype=float), example._on)
    if isinstance(example, pd.api.typing.Expanding):
        windows = probe.expanding()
    else:
        options = {name: getattr(example, name) for name in ("center", "closed", "step")}
        windows = probe.rolling(example.window, min_periods=min(1, length), **options)
    first, last = windows.min().fillna(0).to_numpy(INDEX), windows.max().fillna(-1).to_numpy(INDEX)
    width = np.max(last - first + 1, initial=1)
    if width * len(first) > _MOST_ELEMENTS:
        raise not_covered(f"its windows hold over {_MOST_ELEMENTS:,} numbers in all")
    positions = first[:, None] + np.arange(width)
    return np.where(positions <= last[:, None], positions, length)


def _weighted_mean(array: Value, example: Any, decay: Value) -> Value:
    if example.times is not None or example.ignore_na:
        raise not_covered("ewm with times or ignore_na")
    is_present = ~np.isnan(array)
    decay = _DECAYS["com"](example._com) if decay is None else decay
    counts, weights = np.cumsum(is_present), is_present.astype(FLOAT)
    if not example.adjust:
        if np.any(~is_present & (counts > 0)):
            raise not_covered("ewm with adjust=False across a gap")
        weights = weights * np.where(counts == 1, 1, 1 - decay)
    totals = np.stack([weights * np.where(is_present, array, 0), weights])
    # After each step, a total reaches twice as far back.
    for reach in 2 ** np.arange(len(array).bit_length()):
        earlier = np.concatenate([np.zeros((2, reach)), totals[:, :-reach]], axis=1)
        totals = totals + decay ** int(reach) * earlier
    if np.any((counts > 0) & (totals[1] < 1e-200)):
        raise not_covered("ewm whose weights vanish across a gap")
    means = totals[0] / np.where(counts > 0, totals[1], 1)
    return np.where(counts >= example.min_periods, means, np.nan)


@covers("rolling", "expanding", "ewm", among=PREFERRED)
def _windows(table: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    decay = None
    for setting in _DECAYS.keys() & kwargs.keys() if name == "ewm" else ():
        if has_derivative(kwargs[setting]):
            decay, table = _DECAYS[setting](kwargs[setting]), as_table(table)
            if not (decay >= 0) & (decay <= 1) & (setting == "com" or kwargs[setting] > 0):
                raise ValueError(f"{setting} is out of range")
            kwargs[setting] = float(peek(kwargs[setting]))
    if has_derivative((args, kwargs)) or "axis" in kwargs or not contains_traced(table):
        raise not_covered(f"{name} along the columns, or with a setting that has a derivative")
    args, kwargs = mapped(as_guarded, (args, kwargs))
    (windows := Windows(table, lambda plain: getattr(plain, name)(*args, **kwargs)))._example()
    windows._decay = decay
    return windows
