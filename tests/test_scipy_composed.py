"""The parts of SciPy that are composed of primitives with rows of their own.

Each is replayed at a new point to second order, on one executor, since compiling them is slow.
"""

import numpy as np
import pytest
from scipy import stats

import reversediff as rd
from tests.cases import (
    Case,
    positive,
    real,
    scipy_equations,
    scipy_rotations,
    scipy_special,
    scipy_stats,
)
from tests.cases.linalg import joined
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FIXED = stats.gaussian_kde(np.array([0.5, -1, 1, 0.3]))


def kernel_densities(data, weights, factor, points):
    estimate, line = stats.gaussian_kde(data, factor, weights), stats.gaussian_kde(data[0])
    return joined(
        *(estimate(points), estimate.logpdf(points[:, 0])),
        *(FIXED.pdf(points[0]), line.integrate_box_1d(0, factor)),
    )


COMPOSED = {
    **scipy_equations.COMPOSED,
    **scipy_rotations.COMPOSED,
    **scipy_special.COMPOSED,
    **scipy_stats.COMPOSED,
    "gaussian_kde": Case(kernel_densities, real(2, 4), positive(4), positive(), real(2, 2)),
}


@pytest.mark.parametrize("case", COMPOSED.values(), ids=list(COMPOSED))
def test_two_derivatives_match_differences(case, rng):
    def total(x):
        y = np.ravel(case.f(x))
        return np.sum(y * np.cos(np.arange(y.size)))

    tape, point = rd.GradientTape(total, case.draw(rng)), case.draw(rng)
    value, gradient = tape.value_and_gradient(point)
    assert_close(value, total(point), 1e-12)
    assert_close(gradient, central_differences(total, point, 1e-4))
    direction = rng.normal(size=point.size)
    slope = central_differences(lambda t: tape.gradient(point + t * direction), 0.0, 1e-5)
    assert_close(rd.gradient(lambda x: rd.gradient(total, x) @ direction, point), slope, 1e-6)
