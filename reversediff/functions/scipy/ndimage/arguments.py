"""The arguments that the functions of `scipy.ndimage` have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.functions.numpy.repeating import pad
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
    return pad(x, margins, way, **options)  # NumPy's own would not see a tracked `cval`.


def for_each(setting: Any, count: int) -> list[Any]:
    """One setting for each of so many axes."""
    if isinstance(setting, str) or not (isinstance(setting, list | tuple) or np.ndim(setting)):
        return [setting] * count
    require(len(setting) == count, "sequence argument must have length equal to input rank")
    return list(setting)


def axes_of(x: Value, axes: Any) -> Sequence[int]:
    return range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)


def refuse_in_place(given: Any, output: Any) -> None:
    """For where SciPy reads its input again after it has begun to write its output."""
    if isinstance(output, Traced) and np.shares_memory(as_array(given), as_array(output)):
        raise unsupported("scipy.ndimage", "this output would overwrite input that is still needed")


def _is_same_view(a: Value, b: Value) -> bool:
    corner = (slice(1),) * a.ndim
    return (a.shape, a.strides) == (b.shape, b.strides) and np.shares_memory(a[corner], b[corner])


def delivered(result: Value, given: Any, output: Any) -> Value:
    """Honour `output`: an array, a dtype, or None for that of the array which was given."""
    is_array = isinstance(output, np.ndarray | Traced)
    dtype = output.dtype if is_array else np.dtype(output or as_array(given).dtype)
    if dtype.kind != "f":
        raise unsupported("scipy.ndimage", f"a result of dtype {dtype} is not honoured")
    if not is_array:
        return as_dtype(result, dtype).copy()
    require(output.shape == result.shape, "output shape not correct")
    if isinstance(given, Traced) and not _is_same_view(given, output):
        refuse_in_place(given, output)
    return store(output, result)
