"""Partial derivatives for a ufunc that the library does not cover."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.api.extending.annotation import wrong_result
from reversediff.primitives.core import R, Rule, Shape, Value
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.registry import IMPLEMENTATIONS, load_waiting


def elementwise(ufunc: Any) -> Callable[[R], R]:
    """Declare the decorated `partials(*inputs, out)` to be the derivatives of `ufunc`.

    It returns one partial for each input, or None for one with no derivative. It is written in
    NumPy, and uses `np.where` in place of `if`. Calls of `ufunc` then work as they stand.
    """
    inner = getattr(ufunc, "ufunc", ufunc)  # numba's `vectorize` wraps its ufunc.
    if not isinstance(inner, np.ufunc):
        raise TypeError(
            f"expected a ufunc, got a {type(ufunc).__name__}; for any other function, "
            "use reversediff.primitive"
        )
    if inner.nout != 1 or inner.signature:
        raise ValueError(
            f"expected a ufunc of scalars with one result, which {inner.__name__} is not; "
            "use reversediff.primitive"
        )

    def register(partials: R) -> R:
        # Rules of ours that are still to be loaded must not replace this one.
        load_waiting()
        primitive = _primitive(ufunc, inner, _checked(partials, inner))
        IMPLEMENTATIONS.update(dict.fromkeys((ufunc, inner), primitive))
        return partials

    return register


def _primitive(ufunc: Any, inner: np.ufunc, partials: Rule) -> Elementwise:
    name = inner.__name__
    if any(getattr(sys.modules.get(m), name, None) is inner for m in ("numpy", "scipy.special")):
        return Elementwise(inner, partials, builtin=False)

    # The ufunc may give Python objects, or compile its loops only as they are called for.
    def evaluate(*operands: Value) -> Value:
        return np.asarray(ufunc(*operands), resolve(*(x.dtype for x in operands))[-1])[()]

    def resolve(*dtypes: Any) -> tuple[Any, ...]:
        common = np.result_type(*(x() if isinstance(x, type) else x for x in dtypes), 0.0)
        return *(common if x is float else np.dtype(x) for x in dtypes), common

    primitive = Elementwise(evaluate, partials, resolve=resolve, builtin=False)
    # Passes know primitives by name, and the space keeps a stranger's `exp` apart from NumPy's.
    primitive.name = f"ufunc {name}"
    return primitive


def _checked(partials: Rule, ufunc: np.ufunc) -> Rule:
    what = f"the partials of {ufunc.__name__}"

    def checked(*operands: Value) -> tuple[Value, ...]:
        found, shape = partials(*operands), operands[-1].shape
        entries = tuple(found) if isinstance(found, tuple | list) else (found,)
        if len(entries) != ufunc.nin:
            expected = f"one partial for each of the {ufunc.nin} inputs"
            raise wrong_result(partials, what, expected, len(entries))
        for entry in entries:
            if not _stretches(own := getattr(entry, "shape", ()), shape):
                raise wrong_result(partials, what, f"what broadcasts to {shape}", f"shape {own}")
        return entries

    return checked


def _stretches(shape: Shape, to: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(length in (1, goal) for length, goal in pairs)
