"""The `flat` attribute of a tracked array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from reversediff.operands.coercion import COMPLEX, as_array
from reversediff.primitives.core import Value


class FlatView:
    """An array's elements in C order, to read or to write."""

    def __init__(self, array: Value) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Value]:
        return map(self._array.__getitem__, np.ndindex(self._array.shape))

    def __getitem__(self, key: Any) -> Value:
        return self._array.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.flatten()
        values = COMPLEX.adapter.as_value(value) if flat.dtype.kind == "c" else as_array(value)
        if values.shape:
            # Here NumPy repeats or cuts short the values, where elsewhere it would broadcast.
            selected = flat[key]
            turns = np.arange(selected.size).reshape(selected.shape) % values.size
            values = values.reshape(-1)[turns]
        flat[key] = values
        self._array[...] = flat.reshape(self._array.shape)
