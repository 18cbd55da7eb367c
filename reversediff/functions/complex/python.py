"""`complex` and the `cmath` module."""

import cmath
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from reversediff.functions.complex.values import (
    as_python,
    as_value,
    for_complex,
    is_complex,
    joined,
    parts_of,
)
from reversediff.operands.coercion import contains_traced
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.core import FLOAT
from reversediff.primitives.registry import IMPLEMENTATIONS
from reversediff.tracked.base import holds
from reversediff.tracked.plain import shown


def _parts(x: Any) -> Pair:
    if (value := as_value(x)).ndim:
        complex(np.zeros(value.shape))  # Whichever shapes this version of NumPy refuses.
    return parts_of(value.reshape(1)[0] if value.ndim else value, FLOAT)


def as_complex(real: Any = 0, imag: Any = None) -> Any:
    z = _parts(real)
    if imag is not None:
        w = _parts(imag)
        re = z.re - w.im if is_complex(as_value(imag)) else z.re
        z = Pair(re, z.im + w.re if is_complex(as_value(real)) else w.re)
    return as_python(joined(z))


def _stand_in(function: Any, rule: Callable[..., Any]) -> None:
    IMPLEMENTATIONS[function] = for_complex(function)(rule)


def _checked(function: Callable[..., complex], compute: Callable[..., Any]) -> None:
    """Python raises where NumPy gives infinity or NaN."""

    def rule(*args: Any) -> Any:
        with np.errstate(all="ignore"):
            result = compute(*(joined(_parts(x)) for x in args))
        if not holds(np.isfinite(result)):
            # Between them, these guards settle whether it raises, and what.
            for x in (part for arg in args for part in _parts(arg)):
                for test in (np.isnan(x), np.isinf(x), x == 0, abs(x) == 1):
                    bool(test)
            function(*(shown(x) if contains_traced(x) else x for x in args))
        return as_python(result)

    _stand_in(function, rule)


def _passes(test: np.ufunc, z: Any) -> bool:
    return bool(test(as_complex(z)))


for _name in ("exp", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _checked(getattr(cmath, _name), getattr(np, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _checked(getattr(cmath, f"a{_name}"), getattr(np, f"arc{_name}"))
_checked(cmath.log, lambda z, base=None: np.log(z) if base is None else np.log(z) / np.log(base))
for _name in ("isnan", "isinf", "isfinite"):
    _stand_in(getattr(cmath, _name), partial(_passes, getattr(np, _name)))


def _phase(z: Any) -> Any:
    re, im = _parts(z)
    return as_python(np.arctan2(im, re))


def _rect(r: Any, phi: Any) -> Any:
    length, angle = _parts(r).re, _parts(phi).re
    return as_python(joined(Pair(np.cos(angle), np.sin(angle)).scaled(length)))


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = as_complex(a), as_complex(b)
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return bool(np.isclose(a, b, 0, tolerance))


_stand_in(cmath.phase, _phase)
_stand_in(cmath.polar, lambda z: (abs(as_complex(z)), _phase(z)))
_stand_in(cmath.rect, _rect)
_stand_in(cmath.isclose, _isclose)
_stand_in(complex, as_complex)
