"""What a ufunc's `dtype=` and `casting=` do to its operands and its result."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.primitives.core import Value


def cast_operands(
    ufunc: np.ufunc, operands: Sequence[Any], options: dict[str, Any], convert: Callable[..., Value]
) -> Sequence[Any]:
    """The operands in the dtypes of the loop that NumPy would pick. This uses up those options."""
    dtype, casting = options.pop("dtype", None), options.pop("casting", "same_kind")
    options.pop("subok", None)  # Any subclass has gone to its adapter by now.
    if dtype is None and casting in ("same_kind", "unsafe"):
        return operands
    given = [type(x) if type(x) in (int, float, complex) else convert(x).dtype for x in operands]
    wanted = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=wanted, casting=casting)
    return [convert(x).astype(kind) for x, kind in zip(operands, loop, strict=False)]


def cast_result(result: Value, out: Value, casting: Any) -> Value:
    if casting in (None, "same_kind") or result.dtype == out.dtype:
        return result
    return result.astype(out.dtype, casting=casting)
