"""SciPy's optimisers and root finders, given exact derivatives.

Each function has the signature and the result of its namesake in `scipy.optimize`, which does
the solving. A derivative that the caller passes is used as it is.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import BFGS, LinearConstraint, NonlinearConstraint

from reversediff.api.gradient_tape import GradientTape
from reversediff.api.matrix_tapes import HessianTape, JacobianTape
from reversediff.drop_ins.callbacks import (
    LARGE_SYSTEM,
    Arguments,
    MatrixCallback,
    as_vector,
    drop_in,
)
from reversediff.engine.calls import as_arguments
from reversediff.primitives.core import Value
from reversediff.recording.interception.callees import intercepted

__all__ = ["curve_fit", "least_squares", "minimize", "root"]

_WITHOUT_DERIVATIVES = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_WITH_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}


def _is_missing(derivative: Any) -> bool:
    return derivative is None or derivative is False


def _split_args(args: tuple[Any, ...], call: Arguments) -> tuple[tuple[Any, ...], int]:
    """The `args` that are fixed for the whole solve, and how many are read afresh instead.

    Only a callback could change them between one evaluation and the next.
    """
    return (args, 0) if call.get("callback") is None else ((), len(args))


@drop_in(scipy.optimize.minimize)
def minimize(call: Arguments) -> None:
    """`scipy.optimize.minimize`, with the `jac`, `hess` or `hessp` that the method uses.

    Constraints get their Jacobians too, and for "trust-constr" their Hessians. A method that uses
    no derivatives runs exactly as in SciPy.
    """
    method = call.get("method") or ("SLSQP" if call.get("constraints") else "BFGS")
    method = method.lower() if isinstance(method, str) else "custom"
    if method in _WITHOUT_DERIVATIVES:
        return
    shape, fun, jac = (np.size(call["x0"]),), call["fun"], call.get("jac")
    fixed, live = _split_args(as_arguments(call.get("args", ())), call)

    def value_alone(*inputs: Any) -> Any:
        return intercepted(fun)(*inputs)[0]

    objective = as_vector(value_alone if jac is True else fun, *fixed)
    if _is_missing(jac):
        first = GradientTape(objective, shape)
        call["fun"], call["jac"] = lambda x, *args: first.value_and_gradient(x, *args[:live]), True
    if call.get("hess") is None and not isinstance(jac, str):
        second = HessianTape(objective, shape)
        if method in _WITH_HESSIAN:
            call["hess"] = lambda x, *args: second.hessian(x, *args[:live])
        elif method in _WITH_PRODUCTS and call.get("hessp") is None:
            call["hessp"] = lambda x, p, *args: second.hvp(x, p, *args[:live])
    if method in ("slsqp", "trust-constr") and (constraints := call.get("constraints")):
        is_one = isinstance(constraints, dict | LinearConstraint | NonlinearConstraint)
        complete = _for_slsqp if method == "slsqp" else _for_trust_constr
        call["constraints"] = [
            complete(c, call) for c in ([constraints] if is_one else constraints)
        ]


def _for_slsqp(constraint: Any, call: Arguments) -> Any:
    shape = (np.size(call["x0"]),)
    if isinstance(constraint, NonlinearConstraint) and constraint.jac == "2-point":
        constraint = copy.copy(constraint)
        constraint.jac = JacobianTape(as_vector(constraint.fun), shape).jacobian
    elif isinstance(constraint, Mapping) and "fun" in constraint and constraint.get("jac") is None:
        fixed, live = _split_args(tuple(constraint.get("args", ())), call)
        tape = JacobianTape(as_vector(constraint["fun"], *fixed), shape)
        constraint = {**constraint, "jac": lambda x, *args: tape.jacobian(x, *args[:live])}
    return constraint


def _for_trust_constr(constraint: Any, call: Arguments) -> Any:
    args: tuple[Any, ...] = ()
    if isinstance(constraint, NonlinearConstraint):
        fun, constraint = constraint.fun, copy.copy(constraint)
    elif (converted := _from_dictionary(constraint)) is not None:
        fun, args, constraint = constraint["fun"], tuple(constraint.get("args", ())), converted
    else:
        return constraint
    shape, (fixed, live) = (np.size(call["x0"]),), _split_args(args, call)
    values = as_vector(fun, *fixed)

    if constraint.jac == "2-point":
        options = call.get("options") or {}
        has_chosen = options.get("sparse_jacobian") is not None or "factorization_method" in options
        if shape[0] >= LARGE_SYSTEM and not has_chosen:
            # The solver takes the Jacobians of all its constraints in one form.
            options = call["options"] = {**options, "sparse_jacobian": True}
        has_pattern = constraint.finite_diff_jac_sparsity is not None
        first = JacobianTape(values, shape, sparse=has_pattern)
        jacobian = MatrixCallback(first, may_be_sparse=bool(options.get("sparse_jacobian")))
        constraint.jac = lambda x: jacobian(x, *args[:live])
    if callable(constraint.jac) and _is_default_update(constraint.hess):
        second = HessianTape(lambda x, v, *rest: np.sum(v * values(x, *rest)), shape)
        hessian = MatrixCallback(second, may_be_sparse=True)
        constraint.hess = lambda x, v: hessian(x, v, *args[:live])
    return constraint


def _from_dictionary(constraint: Any) -> Any:
    """The constraint in the form that can carry a Hessian, or None if SciPy would refuse it."""
    if not isinstance(constraint, Mapping) or "fun" not in constraint:
        return None
    if (upper := {"eq": 0, "ineq": np.inf}.get(str(constraint.get("type")).lower())) is None:
        return None
    fun, jac, args = constraint["fun"], constraint.get("jac"), constraint.get("args", ())
    bound_jac = (lambda x: jac(x, *args)) if callable(jac) else jac or "2-point"
    return NonlinearConstraint(lambda x: fun(x, *args), 0, upper, bound_jac)


def _is_default_update(hess: Any) -> bool:
    """Whether a constraint's `hess` is what SciPy puts there when it is given none."""
    if type(hess) is not BFGS:
        return False
    settings = ("exception_strategy", "min_curvature", "init_scale")
    return all(np.array_equal(getattr(hess, name), getattr(BFGS(), name)) for name in settings)


@drop_in(scipy.optimize.least_squares)
def least_squares(call: Arguments) -> None:
    """`scipy.optimize.least_squares`, with the exact Jacobian unless `jac` is passed.

    The Jacobian is sparse if `jac_sparsity` is passed, whose contents are not needed, or if the
    problem has 500 unknowns or more, few non-zeros, and a method that can use them.
    """
    if call.get("jac") is not None:
        return
    fixed, live = _split_args(tuple(call.get("args", ())), call)
    residuals = as_vector(call["fun"], *fixed, **(call.get("kwargs") or {}))
    sparse = call.get("jac_sparsity") is not None
    tape = JacobianTape(residuals, (np.size(call["x0"]),), sparse=sparse)
    needs_dense = call.get("method") == "lm" or call.get("tr_solver") == "exact"
    jacobian = MatrixCallback(tape, may_be_sparse=not needs_dense)
    call["jac"] = lambda x, /, *args, **kwargs: jacobian(x, *args[:live])


@drop_in(scipy.optimize.curve_fit)
def curve_fit(call: Arguments) -> None:
    """`scipy.optimize.curve_fit`, with the model's exact Jacobian unless `jac` is passed."""
    if call.get("jac") is not None:
        return
    model = as_vector(call["f"])
    tapes: list[JacobianTape] = []

    def jacobian(xdata: Any, *parameters: float) -> Value:
        # SciPy has converted `xdata` by now and dropped its NaNs, and passes the same each time.
        if not tapes:
            tapes.append(JacobianTape(lambda p: model(xdata, *p), (len(parameters),)))
        matrix = tapes[0].jacobian(np.array(parameters))
        if len(matrix) > 1:
            return matrix
        # A constant model gives one number for all the points.
        points = np.shape(xdata)[-1] if call.get("nan_policy") == "omit" else np.size(call["ydata"])
        return np.repeat(matrix, points, axis=0)

    call["jac"] = jacobian
    call.get("kwargs", {}).pop("col_deriv", None)
    if call.get("sigma") is not None and np.size(call["sigma"]) == 1:
        # SciPy can weight a Jacobian only by a vector or a matrix.
        call["sigma"] = np.full(np.size(call["ydata"]), np.ravel(call["sigma"])[0])


@drop_in(scipy.optimize.root)
def root(call: Arguments) -> None:
    """`scipy.optimize.root`, with the exact Jacobian for "hybr" and "lm", which alone use one."""
    if call.get("method", "hybr").lower() in ("hybr", "lm") and _is_missing(call.get("jac")):
        equations = as_vector(call["fun"], *as_arguments(call.get("args", ())))
        tape = JacobianTape(equations, (np.size(call["x0"]),))
        call["jac"] = lambda x, *args: tape.jacobian(x)
        call["options"] = {**(call.get("options") or {}), "col_deriv": False}
