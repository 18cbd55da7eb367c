"""NumPy's `out=` argument, honoured once here so that no stand-in has to."""

import inspect
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from reversediff.errors import LostDerivativeError, at_user_line, own_advice
from reversediff.operands.coercion import COMPLEX, MeetsComplex
from reversediff.operands.wrappers import first_adapter
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.registry import call_implementation


def lost_write() -> LostDerivativeError:
    return LostDerivativeError(
        at_user_line(
            "This writes tracked values into a plain array that other code can reach, which would",
            "drop their derivative.",
            own_advice(
                "Create that array inside the function, with np.zeros or .copy(), or assign the",
                "result to a new name.",
            ),
        )
    )


def require_fit(target: Value, result: Value) -> None:
    if result.dtype != target.dtype and not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"cannot cast the result from {result.dtype} to {target.dtype}")
    if result.shape != target.shape != np.broadcast_shapes(result.shape, target.shape):
        raise ValueError(f"an output of shape {target.shape} cannot hold shape {result.shape}")


def store(out: Any, result: Value) -> Value:
    """Honour an `out=` argument."""
    if not isinstance(out, Traced) and not out.dtype.hasobject:
        raise lost_write()
    target: Value = out
    require_fit(target, result)
    if isinstance(out, Traced):
        target[...] = result
    else:
        target.flat = list(np.broadcast_to(result, target.shape).flat)
    return out


def call_with_out(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    """Call the stand-in for a library's function, and honour `out`, which stand-ins leave to us."""
    if adapter := first_adapter((*args, *kwargs.values()) if kwargs else args):
        return adapter.function(function, args, kwargs, _call_on_arrays)
    return _call_on_arrays(function, args, kwargs)


def _call_on_arrays(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    given, options = with_out_by_name(function, args, kwargs)
    out = options.pop("out", None)
    with suppress(MeetsComplex):
        result = call_implementation(function, given, options)
        return result if out is None else store(out, result)
    return COMPLEX.adapter.function(function, args, kwargs, None)


def with_out_by_name(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    if (position := _position_of_out(function)) < len(args):
        names = list(inspect.signature(function).parameters)[position:]
        args, kwargs = args[:position], dict(zip(names, args[position:], strict=False)) | kwargs
    # Wrappers pass NumPy's marker for an absent argument along.
    return args, {k: v for k, v in kwargs.items() if v is not np._NoValue} if kwargs else {}


@cache
def _position_of_out(function: Any) -> int:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return sys.maxsize
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names.index("out") if "out" in names else sys.maxsize
