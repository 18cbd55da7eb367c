"""SciPy's solvers that call back, each differentiated by a rule and never through its steps."""

from reversediff.primitives.registry import SOLVERS

for _package, _module, _names in (
    ("optimize", "roots.scalar", "brentq brenth bisect ridder toms748 newton root_scalar"),
    ("optimize", "roots.systems", "fsolve root fixed_point"),
    ("optimize", "roots.minima", "minimize minimize_scalar least_squares"),
    ("optimize", "roots.elementwise", "find_root find_minimum bracket_root bracket_minimum"),
    ("sparse", "roots.linear", "cg gmres minres bicgstab"),
    ("integrate", "quadrature.calls", "quad quad_vec fixed_quad dblquad tplquad"),
    ("integrate", "odes.calls", "solve_ivp odeint"),
):
    SOLVERS.update(dict.fromkeys(_names.split(), (f"scipy.{_package}.", f"{__name__}.{_module}")))
