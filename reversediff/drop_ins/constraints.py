"""The constraints of `minimize`, given the derivatives that its method uses."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import BFGS, NonlinearConstraint

from reversediff.drop_ins.models import LARGE_SYSTEM, System
from reversediff.drop_ins.solving import Arguments

# Makes the System for a constraint's function and `args`.
MakeSystem = Callable[..., System]


def for_slsqp(constraint: Any, system: MakeSystem, call: Arguments) -> Any:
    if isinstance(constraint, NonlinearConstraint) and _lacks_jacobian(constraint):
        constraint = copy.copy(constraint)
        constraint.jac = system(constraint.fun).jacobian
    elif isinstance(constraint, Mapping) and "fun" in constraint and constraint.get("jac") is None:
        jacobian = system(constraint["fun"], constraint.get("args", ())).jacobian
        constraint = {**constraint, "jac": jacobian}
    return constraint


def for_trust_constr(constraint: Any, system: MakeSystem, call: Arguments) -> Any:
    if isinstance(constraint, NonlinearConstraint):
        fun, args, constraint = constraint.fun, (), copy.copy(constraint)
    elif (converted := _from_dictionary(constraint)) is not None:
        fun, args, constraint = constraint["fun"], constraint.get("args", ()), converted
    else:
        return constraint
    lacks_jacobian = _lacks_jacobian(constraint)
    lacks_hessian = _is_default_update(constraint.hess)
    if not lacks_jacobian and not (lacks_hessian and callable(constraint.jac)):
        return constraint
    values = system(fun, args)
    if lacks_jacobian:
        options = call.get("options") or {}
        has_chosen = options.get("sparse_jacobian") is not None or "factorization_method" in options
        if values.size >= LARGE_SYSTEM and not has_chosen:
            # The solver takes the Jacobians of all its constraints in one form.
            options = call["options"] = {**options, "sparse_jacobian": True}
        values.is_sparse = constraint.finite_diff_jac_sparsity is not None
        values.may_be_sparse = lambda height, width: bool(options.get("sparse_jacobian"))
        constraint.jac = values.jacobian
    if lacks_hessian:
        constraint.hess = values.weighted_hessian
    return constraint


def _lacks_jacobian(constraint: Any) -> bool:
    return bool(constraint.jac == "2-point" and constraint.finite_diff_rel_step is None)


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
