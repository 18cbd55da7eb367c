"""`scipy.integrate`, with the exact Jacobian for its ODEs. Every other name is SciPy's own."""

from functools import partial
from typing import Any

import numpy as np
import scipy.integrate
from numpy.lib import NumpyVersion
from scipy.integrate import BDF, LSODA, Radau

from reversediff.drop_ins.rates import Rates
from reversediff.drop_ins.solving import Arguments, Plan, drop_in, rest_of
from reversediff.engine.calls import Function
from reversediff.errors import warn_user
from reversediff.primitives.core import Array
from reversediff.recording.interception.callees import intercepted

__all__ = list(scipy.integrate.__all__)
__getattr__ = partial(rest_of, scipy.integrate)

_IMPLICIT = {"Radau": Radau, "BDF": BDF, "LSODA": LSODA}
_ODEINT_ATOL = 1.49012e-8

# LSODA's factorisation needs spare rows below the bands, which SciPy adds only from this version.
_PADS_BANDS = NumpyVersion(scipy.__version__) >= "1.16.0rc1"


def __dir__() -> list[str]:
    return __all__


@drop_in(scipy.integrate.solve_ivp)
def solve_ivp(call: Arguments) -> Plan | None:
    """`scipy.integrate.solve_ivp`, with the exact Jacobian for "Radau", "BDF" and "LSODA".

    For the first two it is sparse if `jac_sparsity` is passed, whose contents are not needed, or
    if the system has 500 unknowns or more and few non-zeros. For "LSODA" it is banded if `lband`
    or `uband` is passed. Explicit methods, and calls that pass `jac`, run exactly as in SciPy.
    """
    method, options, size = call.get("method"), dict(call.get("options", {})), np.size(call["y0"])
    solver: Any = _IMPLICIT.get(method) if isinstance(method, str) else method
    is_implicit = isinstance(solver, type) and issubclass(solver, tuple(_IMPLICIT.values()))
    if not is_implicit or options.get("jac") is not None or not size:
        return None
    if np.iscomplexobj(call["y0"]):
        warn_user("complex values are not differentiated, so SciPy will estimate this Jacobian")
        return None
    args = call["args"] if np.iterable(call.get("args")) else ()
    is_vectorized, atol = bool(call.get("vectorized")), options.get("atol", 1e-6)
    rates = Rates(call["fun"], size, args, is_vectorized=is_vectorized, atol=atol)
    options["jac"] = rates.jacobian_at
    lower, upper = options.get("lband"), options.get("uband")
    if not issubclass(solver, LSODA):
        rates.is_sparse = options.pop("jac_sparsity", None) is not None
        rates.may_be_sparse = lambda height, width: True
    elif lower is not None or upper is not None:
        rates.is_sparse = True
        options["jac"] = lambda t, y, *_: _banded(rates.jacobian_at(t, y), lower or 0, upper or 0)
    call["options"] = options
    return Plan(size, [rates])


@drop_in(scipy.integrate.odeint)
def odeint(call: Arguments) -> Plan | None:
    """`scipy.integrate.odeint`, with the exact Jacobian unless `Dfun`, `ml` or `mu` is passed."""
    size, args, func = np.size(call["y0"]), call.get("args", ()), call["func"]
    is_given = any(call.get(name) is not None for name in ("Dfun", "ml", "mu"))
    if is_given or not size or not isinstance(args, tuple):
        return None
    atol = _ODEINT_ATOL if call.get("atol") is None else call["atol"]
    if call.get("tfirst"):
        rates = Rates(func, size, args, atol=atol)
        call["Dfun"] = rates.jacobian_at
    else:
        rates = Rates(partial(_time_first, func), size, args, atol=atol, subject=func)
        call["Dfun"] = lambda y, t, *_: rates.jacobian_at(t, y)
    call["col_deriv"] = False
    return Plan(size, [rates])


def _time_first(func: Function, t: Any, y: Any, *args: Any) -> Any:
    return intercepted(func)(y, t, *args)


def _banded(matrix: Any, lower: int, upper: int) -> Array:
    """The diagonals as rows, the highest first, with each entry in its own column."""
    size = matrix.shape[1]
    packed = np.zeros((lower + upper + 1 + (0 if _PADS_BANDS else lower), size))
    for offset in range(-lower, upper + 1):
        packed[upper - offset, max(offset, 0) : size + min(offset, 0)] = matrix.diagonal(offset)
    return packed
