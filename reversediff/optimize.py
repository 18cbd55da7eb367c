"""`scipy.optimize`, with exact derivatives for the solvers that can use them.

Each of those has the signature and the result of its namesake, which does the solving. A derivative
that the caller passes is used as it is. Every other name here is SciPy's own.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from reversediff.api.one_call import gradient, hessian
from reversediff.bounds import current_limits
from reversediff.drop_ins import reports
from reversediff.drop_ins.constraints import for_slsqp, for_trust_constr
from reversediff.drop_ins.curves import Curve
from reversediff.drop_ins.differences import Box
from reversediff.drop_ins.marquardt import ordinary_fit
from reversediff.drop_ins.models import Model, Objective, System, unbounded
from reversediff.drop_ins.solving import Arguments, Plan, chooses_step, drop_in, rest_of
from reversediff.engine.calls import Function, as_arguments
from reversediff.primitives.core import Array
from reversediff.recording.interception.callees import intercepted

__all__ = list(scipy.optimize.__all__)
__getattr__ = partial(rest_of, scipy.optimize)

_WITHOUT_DERIVATIVES = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_WITH_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}
_FOR_CONSTRAINTS = {"slsqp": for_slsqp, "trust-constr": for_trust_constr}

# A search with this little relative slope is stopped by rounding, which differences do not mend.
_STATIONARY = 1e-6

# One with this much has stalled. With few unknowns, a second search by differences is cheap.
_STEEP, _FEW = 0.1, 20

# From this many unknowns, each step of `least_squares` with a dense Jacobian takes about a minute.
_TOO_LARGE_FOR_SVD = 4000


def __dir__() -> list[str]:
    return __all__


def _is_missing(derivative: Any) -> bool:
    return not callable(derivative) and not derivative


def _with_what_it_needs(call: Arguments) -> None:
    """The derivatives without which SciPy would refuse the method, as functions to be recorded."""
    method, jac = _method_of(call), call.get("jac")
    if _runs_in_scipy(method, _is_missing(jac), _lacks_hessian(call), call.get("hess")):
        return
    fun = partial(_value_alone, call["fun"]) if jac is True else call["fun"]
    if _is_missing(jac):
        call["jac"] = lambda x, *args: gradient(fun, x, args=args)
    if _lacks_hessian(call):
        call["hess"] = lambda x, *args: hessian(fun, x, args=args)


def _lacks_hessian(call: Arguments) -> bool:
    method = _method_of(call)
    return call.get("hess") is None and (
        method in _WITH_HESSIAN or (method in _WITH_PRODUCTS and call.get("hessp") is None)
    )


@drop_in(scipy.optimize.minimize, when_recorded=_with_what_it_needs)
def minimize(call: Arguments) -> Plan | None:
    """`scipy.optimize.minimize`, with the `jac`, `hess` or `hessp` that the method uses.

    Constraints get their Jacobians too, and for "trust-constr" their Hessians. A method that uses
    no derivatives runs exactly as in SciPy.
    """
    method, jac, lacks_hessian = _method_of(call), call.get("jac"), _lacks_hessian(call)
    is_optional = _runs_in_scipy(method, _is_missing(jac), lacks_hessian, call.get("hess"))
    if method in _WITHOUT_DERIVATIVES or (is_optional and chooses_step(call.get("options"))):
        return None
    size, models = np.size(call["x0"]), list[Model]()
    settings: dict[str, Any] = {
        "box": partial(_box_of_pairs, call.get("bounds")),
        "may_change": call.get("callback") is not None,
    }

    def system(fun: Function, args: Any = ()) -> System:
        models.append(made := System(fun, size, args, **settings))
        return made

    if (constraints := call.get("constraints")) is not None and method in _FOR_CONSTRAINTS:
        is_one = isinstance(constraints, dict | LinearConstraint | NonlinearConstraint)
        listed = [constraints] if is_one else constraints
        call["constraints"] = [_FOR_CONSTRAINTS[method](each, system, call) for each in listed]

    fun = partial(_value_alone, call["fun"]) if jac is True else call["fun"]
    objective = Objective(
        fun, size, as_arguments(call.get("args", ())), subject=call["fun"], **settings
    )
    gets_hessian = lacks_hessian and not isinstance(jac, str)
    if not (models or gets_hessian or _is_missing(jac)):
        return None
    if _is_missing(jac):
        call["fun"], call["jac"] = objective.value_and_gradient, True
    if gets_hessian and method in _WITH_HESSIAN:
        call["hess"] = objective.hessian
    elif gets_hessian:
        call["hessp"] = objective.hessian_product

    def is_solved(result: Any) -> bool:
        if method not in ("bfgs", "cg"):
            return False
        change = np.abs(result.jac) * np.maximum(1, np.abs(result.x))
        return bool(change.max() <= _STATIONARY * abs(result.fun))

    def is_stalled(result: Any) -> bool:
        # One short step passes for convergence, and rounding decides whether there is one.
        has_chosen = (
            call.get("tol") or call.get("callback") or "ftol" in (call.get("options") or ())
        )
        if method != "l-bfgs-b" or has_chosen or size > _FEW or "REL" not in str(result.message):
            return False
        lower, upper = settings["box"]()
        is_free = np.where(result.jac > 0, result.x > lower, result.x < upper)
        change = is_free * np.abs(result.jac) * np.maximum(1, np.abs(result.x))
        return bool(change.max() > _STEEP * max(abs(result.fun), 1))

    def cost(result: Any) -> float:
        may_be_infeasible = not result.success and constraints is not None
        return math.inf if may_be_infeasible else float(np.sum(result.fun))

    models.append(objective)
    # What a method of the user's own does with its result is unknown, so it is never tried twice.
    if method == "custom":
        return Plan(size, models, is_solved=lambda result: True)
    return Plan(size, models, cost, is_optional, is_solved, is_stalled)


def _method_of(call: Arguments) -> str:
    if (method := call.get("method")) is not None:
        return method.lower() if isinstance(method, str) else "custom"
    if call.get("constraints"):
        return "slsqp"
    return "bfgs" if call.get("bounds") is None else "l-bfgs-b"


def _runs_in_scipy(method: str, lacks_gradient: bool, lacks_hessian: bool, hess: Any) -> bool:
    """Whether SciPy can estimate whatever this call of `minimize` lacks."""
    if method == "trust-constr":
        return not (lacks_gradient and isinstance(hess, str))
    if method == "newton-cg":
        return not lacks_gradient
    return method not in _WITH_HESSIAN | _WITH_PRODUCTS or not (lacks_gradient or lacks_hessian)


def _value_alone(fun: Function, *args: Any) -> Any:
    return intercepted(fun)(*args)[0]


def _box_of_pairs(bounds: Any) -> Box:
    """Bounds as `minimize` takes them: a pair for each variable, with None for an open end."""
    if bounds is None or isinstance(bounds, Bounds):
        return _box_of_ends(bounds)
    lower = [-np.inf if low is None else np.asarray(low).item() for low, _ in bounds]
    upper = [np.inf if high is None else np.asarray(high).item() for _, high in bounds]
    return np.array(lower), np.array(upper)


def _box_of_ends(bounds: Any) -> Box:
    """Bounds as `least_squares` takes them: all the lower ends, then all the upper."""
    if bounds is None:
        return unbounded()
    lower, upper = (bounds.lb, bounds.ub) if isinstance(bounds, Bounds) else bounds
    return np.asarray(lower, float), np.asarray(upper, float)


@drop_in(scipy.optimize.least_squares)
def least_squares(call: Arguments) -> Plan | None:
    """`scipy.optimize.least_squares`, with the exact Jacobian unless `jac` is passed.

    The Jacobian is sparse if `jac_sparsity` is passed, whose contents are not needed, or if it has
    few non-zeros and is too large to factorise in dense form.
    """
    if call.get("jac") is not None or chooses_step(call):
        return None
    residuals = System(
        call["fun"],
        np.size(call["x0"]),
        call.get("args", ()),
        call.get("kwargs"),
        box=partial(_box_of_ends, call.get("bounds")),
        may_change=call.get("callback") is not None,
    )
    residuals.is_sparse = call.get("jac_sparsity") is not None
    if call.get("method") != "lm" and call.get("tr_solver") != "exact":
        # A sparse Jacobian makes SciPy solve each step by LSMR, which stalls if it is ill-posed.
        residuals.may_be_sparse = lambda height, width: (
            width >= _TOO_LARGE_FOR_SVD or 8 * height * width > current_limits().dense_bytes
        )
    call["jac"] = residuals.jacobian
    return Plan(residuals.size, [residuals], lambda result: float(result.cost))


@drop_in(scipy.optimize.curve_fit, reporting=reports.of_curve_fit, shortcut=ordinary_fit)
def curve_fit(call: Arguments) -> Plan | None:
    """`scipy.optimize.curve_fit`, with the model's exact Jacobian unless `jac` is passed."""
    options = call.get("kwargs", {})
    if call.get("jac") is not None or chooses_step(options):
        return None
    f, curves = call["f"], list[System]()

    def jacobian(xdata: Any, *parameters: float) -> Array:
        # SciPy has converted `xdata` by now and dropped its NaNs, and passes the same each time.
        if not curves:
            box = partial(_box_of_ends, call.get("bounds"))
            curves.append(Curve(f, len(parameters), xdata, box))
        matrix: Array = curves[0].jacobian(np.array(parameters))
        if len(matrix) > 1:
            return matrix
        # A constant model gives one number for all the points.
        points = np.shape(xdata)[-1] if call.get("nan_policy") == "omit" else np.size(call["ydata"])
        return np.repeat(matrix, points, axis=0)

    call["jac"] = jacobian
    call["kwargs"] = {name: value for name, value in options.items() if name != "col_deriv"}
    if call.get("sigma") is not None and np.size(call["sigma"]) == 1:
        _spell_out_sigma(call)
    # Without `p0` there is an unknown for each named argument of `f`, which is never many.
    return Plan(np.size(call.get("p0", 0)), curves, lambda result: float(result.cost))


def _spell_out_sigma(call: Arguments) -> None:
    """SciPy can weight a Jacobian only by a vector or a matrix, from which 1.14 drops no NaNs."""
    if call.get("nan_policy") == "omit" and not call.get("check_finite"):
        x, y = np.asarray(call["xdata"], float), np.asarray(call["ydata"], float)
        if (gaps := np.isnan(y) | np.isnan(x).reshape(-1, y.size).any(axis=0)).any():
            call["xdata"], call["ydata"] = x[..., ~gaps], y[~gaps]
    call["sigma"] = np.full(np.size(call["ydata"]), np.ravel(call["sigma"])[0])


@drop_in(scipy.optimize.root)
def root(call: Arguments) -> Plan | None:
    """`scipy.optimize.root`, with the exact Jacobian for "hybr" and "lm", which alone use one."""
    uses_jacobian = str(call.get("method", "hybr")).lower() in ("hybr", "lm")
    if not uses_jacobian or not _is_missing(call.get("jac")) or chooses_step(call.get("options")):
        return None
    equations = System(call["fun"], np.size(call["x0"]), as_arguments(call.get("args", ())))
    call["jac"] = equations.jacobian
    call["options"] = {**(call.get("options") or {}), "col_deriv": False}
    return Plan(equations.size, [equations], lambda result: float(np.linalg.norm(result.fun)))


@drop_in(scipy.optimize.fsolve, reporting=reports.of_fsolve)
def fsolve(call: Arguments) -> Plan | None:
    """`scipy.optimize.fsolve`, with the exact Jacobian unless `fprime` or `band` is passed."""
    return None if call.get("band") is not None else _for_minpack(call, "fprime")


@drop_in(scipy.optimize.leastsq, reporting=reports.of_leastsq)
def leastsq(call: Arguments) -> Plan | None:
    """`scipy.optimize.leastsq`, with the exact Jacobian unless `Dfun` is passed."""
    return _for_minpack(call, "Dfun")


def _for_minpack(call: Arguments, jacobian: str) -> Plan | None:
    if call.get(jacobian) is not None or chooses_step(call):
        return None
    system = System(call["func"], np.size(call["x0"]), as_arguments(call.get("args", ())))
    call[jacobian], call["col_deriv"] = system.jacobian, False
    return Plan(system.size, [system], lambda result: float(result.cost))


@drop_in(scipy.optimize.basinhopping)
def basinhopping(call: Arguments) -> Plan | None:
    """`scipy.optimize.basinhopping`, with the exact gradient in its local steps."""
    local = call.get("minimizer_kwargs") or {}
    return _for_local_steps(call, np.size(call["x0"]), local.get("args", ()), local)


@drop_in(scipy.optimize.dual_annealing)
def dual_annealing(call: Arguments) -> Plan | None:
    """`scipy.optimize.dual_annealing`, with the exact gradient in its local steps."""
    lower, upper = _box_of_pairs(call["bounds"])
    # SciPy's defaults, which it drops once it is given any setting.
    options = {"maxiter": min(max(6 * lower.size, 100), 1000)}
    default = {"method": "L-BFGS-B", "bounds": Bounds(lower, upper), "options": options}
    local = call.get("minimizer_kwargs") or default
    return _for_local_steps(call, lower.size, tuple(call.get("args", ())), local)


@drop_in(scipy.optimize.shgo)
def shgo(call: Arguments) -> Plan | None:
    """`scipy.optimize.shgo`, with the exact gradient in its local steps."""
    if "jac" in (options := call.get("options") or {}) or chooses_step(options):
        return None
    if (local := call.get("minimizer_kwargs")) is None:
        local = {"options": {"ftol": 1e-12}}
    size = _box_of_pairs(call["bounds"])[0].size
    return _for_local_steps(call, size, tuple(call.get("args") or ()), {"method": "SLSQP", **local})


def _for_local_steps(call: Arguments, size: int, args: Any, local: Arguments) -> Plan | None:
    """`local` is what a global search passes to `minimize`."""
    method = _method_of(local)
    if method in _WITHOUT_DERIVATIVES or not _is_missing(local.get("jac")):
        return None
    is_optional = _runs_in_scipy(method, True, _lacks_hessian(local), local.get("hess"))
    if not is_optional or chooses_step(local.get("options")):
        return None
    box = partial(_box_of_pairs, local.get("bounds", call.get("bounds")))
    has_callback = call.get("callback") is not None or local.get("callback") is not None
    objective = Objective(call["func"], size, as_arguments(args), box=box, may_change=has_callback)
    call["minimizer_kwargs"] = {**local, "jac": objective.gradient}
    # One local step that fails is no reason to repeat a whole search.
    return Plan(size, [objective], lambda result: float(result.fun), is_solved=lambda result: True)
