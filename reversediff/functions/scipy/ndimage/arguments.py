"""The arguments that the functions of `scipy.ndimage` have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.operands.coercion import as_array
from reversediff.operands.out_argument import store
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import unsupported

# What `np.pad` calls each mode.
_PADDINGS = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}


def require(condition: Any, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def check_mode(mode: Any) -> None:
    require(isinstance(mode, str) and mode in _PADDINGS, "boundary mode not supported")


def extended(x: Value, margins: Sequence[tuple[int, int]], mode: str, cval: Any) -> Value:
    check_mode(mode)
    way: Any = _PADDINGS[mode]
    options = {"constant_values": as_array(cval)} if way == "constant" else {}
    return np.pad(x, margins, way, **options)


def for_each(setting: Any, count: int) -> list[Any]:
    """One setting for each of so many axes."""
    if isinstance(setting, str) or not (isinstance(setting, list | tuple) or np.ndim(setting)):
        return [setting] * count
    require(len(setting) == count, "sequence argument must have length equal to input rank")
    return list(setting)


def axes_of(x: Value, axes: Any) -> Sequence[int]:
    return range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)


def delivered(result: Value, given: Any, output: Any) -> Value:
    """Honour `output`: an array, a dtype, or None for that of the array which was given."""
    is_array = isinstance(output, np.ndarray | Traced)
    dtype = output.dtype if is_array else np.dtype(output or as_array(given).dtype)
    if dtype.kind != "f":
        raise unsupported("scipy.ndimage", f"a result of dtype {dtype} is not honoured")
    if not is_array:
        return as_dtype(result, dtype).copy()
    require(output.shape == result.shape, "output shape not correct")
    return store(output, result)
