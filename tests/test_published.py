"""Other projects' functions, as installed, against their own analytic derivatives."""

import numpy as np
import pytest
from scipy import optimize
from statsmodels.discrete import discrete_model

import reversediff as rd
from tests.support import assert_close, central_differences


def test_rosen(executor, rng):
    tape = executor(rd.HessianTape(optimize.rosen, rng.normal(size=6)))
    x = rng.normal(size=6)
    value, gradient, hessian = tape.value_gradient_and_hessian(x)
    assert_close(value, optimize.rosen(x), 1e-13)
    assert_close(gradient, optimize.rosen_der(x), 1e-13)
    assert_close(hessian, optimize.rosen_hess(x), 1e-13)
    assert_close(rd.jacobian(optimize.rosen_der, x), optimize.rosen_hess(x), 1e-13)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Logit", {}),
        ("Probit", {}),
        ("Poisson", {"offset": np.linspace(0, 1, 40)}),
        ("NegativeBinomial", {}),
        ("NegativeBinomial", {"loglike_method": "nb1"}),
        ("NegativeBinomialP", {}),
        ("GeneralizedPoisson", {}),
    ],
)
def test_statsmodels_loglike(name, options, executor, rng):
    outcomes = rng.integers(2 if name in ("Logit", "Probit") else 6, size=40)
    model = getattr(discrete_model, name)(outcomes, rng.normal(size=(40, 3)), **options)
    first, params = rng.uniform(0.1, 0.5, (2, 3 + model.k_extra))
    tape = executor(rd.HessianTape(model.loglike, first))
    value, gradient, hessian = tape.value_gradient_and_hessian(params)
    assert_close(value, model.loglike(params), 1e-12)
    assert_close(gradient, model.score(params), 1e-10)
    # NegativeBinomial's own `hessian` is by alpha, where `loglike` and `score` take its logarithm.
    assert_close(hessian, central_differences(model.score, params, 1e-4))
    if name != "NegativeBinomial":
        assert_close(hessian, model.hessian(params), 1e-9)
    assert tape.stats.recordings == 1
