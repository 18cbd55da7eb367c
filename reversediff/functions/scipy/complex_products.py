"""Convolutions of complex arrays, as sums of real ones."""

import inspect
from typing import Any

import numpy as np

from reversediff.functions.complex.lifting import expanded
from reversediff.functions.complex.values import as_value, for_complex
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS, public_name, unsupported


def lift_product(function: Any, *, conjugates: bool = False) -> None:
    """Declare `function` linear in each of its first two arguments, unless it fills in an edge."""
    rule = IMPLEMENTATIONS[function]

    @for_complex(function)
    def lifted(*args: Any, **kwargs: Any) -> Value:
        given = inspect.signature(rule).bind(*args, **kwargs).arguments
        a, b = (given.pop(name) for name in list(given)[:2])
        is_filled = np.any(given.get("fillvalue", 0)) or np.any(given.get("cval", 0))
        if is_filled or given.get("output") is not None:
            raise unsupported(public_name(function), "a fill or an output with complex numbers")
        factors = a, np.conjugate(as_value(b)) if conjugates else b
        return expanded(lambda x, y: rule(x, y, **given), factors)
