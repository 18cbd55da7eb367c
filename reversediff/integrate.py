"""SciPy's solver of initial value problems, given the exact Jacobian."""

from typing import Any

import numpy as np
import scipy.integrate
from scipy.integrate import BDF, LSODA, Radau

from reversediff.api.matrix_tapes import JacobianTape
from reversediff.drop_ins.callbacks import Arguments, MatrixCallback, as_vector, drop_in
from reversediff.errors import warn_user
from reversediff.primitives.core import Value

__all__ = ["solve_ivp"]

_IMPLICIT = {"Radau": Radau, "BDF": BDF, "LSODA": LSODA}


@drop_in(scipy.integrate.solve_ivp)
def solve_ivp(call: Arguments) -> None:
    """`scipy.integrate.solve_ivp`, with the exact Jacobian for "Radau", "BDF" and "LSODA".

    For the first two it is sparse if `jac_sparsity` is passed, whose contents are not needed, or
    if the system has 500 unknowns or more and few non-zeros. For "LSODA" it is banded if `lband`
    or `uband` is passed. Explicit methods, and calls that pass `jac`, run exactly as in SciPy.
    """
    method, options = call.get("method"), call.setdefault("options", {})
    solver = _IMPLICIT.get(method) if isinstance(method, str) else method
    is_implicit = isinstance(solver, type) and issubclass(solver, tuple(_IMPLICIT.values()))
    if not is_implicit or options.get("jac") is not None:
        return
    if np.iscomplexobj(call["y0"]):
        warn_user("complex values are not differentiated, so SciPy will estimate this Jacobian")
        return
    args = call.get("args")
    rates = as_vector(call["fun"], *(args if np.iterable(args) else ()))
    shape = (np.size(call["y0"]),)

    def of_state(y: Value, t: Value) -> Value:
        return np.broadcast_to(rates(t, y[:, None] if call.get("vectorized") else y), shape)

    lower, upper = options.get("lband"), options.get("uband")
    is_lsoda = issubclass(solver, LSODA)  # type: ignore[arg-type]
    if is_lsoda and (lower is not None or upper is not None):
        tape = JacobianTape(of_state, shape, sparse=True)
        options["jac"] = lambda t, y, *_: _banded(
            tape.jacobian(y, float(t)), lower or 0, upper or 0
        )
    else:
        sparse = not is_lsoda and options.pop("jac_sparsity", None) is not None
        tape = JacobianTape(of_state, shape, sparse=sparse)
        jacobian = MatrixCallback(tape, may_be_sparse=not is_lsoda)
        options["jac"] = lambda t, y, *_: jacobian(y, float(t))


def _banded(matrix: Any, lower: int, upper: int) -> Value:
    """The diagonals as rows, the highest first, with each entry in its own column."""
    size = matrix.shape[1]
    packed = np.zeros((lower + upper + 1, size))
    for offset in range(-lower, upper + 1):
        packed[upper - offset, max(offset, 0) : size + min(offset, 0)] = matrix.diagonal(offset)
    return packed
