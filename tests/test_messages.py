"""Each error names the user's own line first, and what it advises works."""

import array
import fractions
import re
import textwrap

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.optimize
import scipy.spatial
import scipy.special
import statsmodels.robust.scale

import reversediff as rd
from tests.support import assert_close, central_differences

X, GRID = np.array([0.3, 0.55, 0.9]), np.linspace(0, 1, 5)
TREE = scipy.spatial.KDTree(GRID[:, None])


def stepped(x):
    solver = scipy.integrate.ode(lambda t, y: -x[0] * y).set_integrator("dopri5", rtol=1e-12)
    return solver.set_initial_value([1.0]).integrate(1)[0]


def refusal(f):
    with pytest.raises((rd.MissingRuleError, rd.LostDerivativeError)) as failure:
        rd.gradient(f, X)
    assert str(failure.value).startswith(f"{__file__}:")
    return str(failure.value)


WITHOUT_RULES = {
    "scipy.special.struve": lambda x: np.sum(scipy.special.struve(1.0, x)),
    "scipy.spatial.KDTree.query": lambda x: np.sum(TREE.query(x[:, None])[0]),
    "scipy.optimize.nnls": lambda x: np.sum(scipy.optimize.nnls(np.eye(3), x)[0]),
    "scipy.integrate.nquad": lambda x: scipy.integrate.nquad(lambda a: x[0] * a, [[0, 1]])[0],
    "scipy.integrate.ode.integrate": stepped,
    "pandas.Series.kurt": lambda x: pd.Series(np.append(x, [0, 2])).kurt(),
    "statsmodels.robust.scale.qn_scale": lambda x: statsmodels.robust.scale.qn_scale(x),
}


@pytest.mark.parametrize("name", WITHOUT_RULES)
def test_a_call_with_no_rule_is_named_and_can_be_given_one(name):
    f = WITHOUT_RULES[name]
    message = refusal(f)
    assert name in message
    template = textwrap.dedent(re.search(r"(?s)    @reversediff.primitive.*argument\.", message)[0])
    code = template.replace("    ...", "    return f(x)").replace(
        "(...,)", "(adjoint * slopes(x),)"
    )
    names = {"reversediff": rd, "f": f, "slopes": lambda x: central_differences(f, x)}
    exec(code, names)
    gradient = rd.gradient(lambda x: names["step"](x) ** 2, X)
    assert_close(gradient, central_differences(lambda x: f(x) ** 2, X), 1e-6)

    assert "@reversediff.skip" in message
    assert_close(rd.gradient(lambda x: x[1] * rd.skip(f)(x), X), [0, f(X), 0])


def test_an_installed_package_comes_after_the_users_line():
    first, second, third, *_ = refusal(
        WITHOUT_RULES["statsmodels.robust.scale.qn_scale"]
    ).splitlines()
    assert "qn_scale(x)" in first
    assert second == "That line calls statsmodels.robust.scale.qn_scale, which stopped at"
    assert "site-packages" in third


def test_a_write_into_an_old_array():
    def solved(x, make):
        def rates(t, y):
            out = make()
            out[0] = -x[0] * y[0]
            return out

        return scipy.integrate.solve_ivp(rates, (0, 1), [1.0], rtol=1e-10, atol=1e-12).y[0, -1]

    shared = (np.zeros(1),)
    message = refusal(lambda x: solved(x, lambda: shared[0]))
    assert "out[0] =" in message and "Create that array inside the function" in message
    assert_close(rd.gradient(lambda x: solved(x, lambda: np.zeros(1)), X), [-np.exp(-X[0]), 0, 0])


@pytest.mark.parametrize(
    "plain", [lambda a: array.array("d", [a])[0], lambda a: float(fractions.Fraction(float(a)))]
)
def test_a_conversion_can_be_held_constant(plain):
    assert "stop_gradient(x)" in refusal(lambda x: x[1] * plain(x[0]))
    assert_close(rd.gradient(lambda x: x[1] * plain(rd.stop_gradient(x[0])), X), [0, X[0], 0])


def test_a_search_can_be_finished_by_a_minimiser():
    def cost(a, x):
        return (a - x[0] ** 2) ** 2

    def advised(x):
        start = scipy.optimize.golden(cost, (rd.value(x),))
        return scipy.optimize.minimize(lambda a: cost(a[0], x), [start]).x[0]

    assert "rd.value of the inputs" in refusal(lambda x: scipy.optimize.golden(cost, (x,)))
    assert_close(rd.gradient(advised, X), [2 * X[0], 0, 0], 1e-6)


def test_a_decorator_of_ours_is_not_taken_for_the_users_call():
    with pytest.raises(rd.MissingRuleError, match="kstwobign") as raised:
        rd.gradient(lambda x: scipy.stats.kstwobign.pdf(x), 1.0)
    assert "errstate" not in str(raised.value)
