"""The problems from GradBench, made small, at a point other than the recorded one."""

import numpy as np
import pytest

from benchmarks.gradbench import ba, det, gmm, ht, kmeans, llsq, lse, lstm, ode
from benchmarks.gradbench.problem import flat
from tests.support import assert_close, central_differences


@pytest.mark.parametrize(("build", "sizes"), [(gmm, (3, 2, 30)), (lstm, (2, 20, 3))])
def test_a_gradient(build, sizes, rng):
    problem = build(rng, *sizes)
    x, direction = ([rng.uniform(size=part.shape) for part in problem.x] for _ in range(2))
    slope = central_differences(
        lambda t: problem.f([part + t * way for part, way in zip(x, direction, strict=True)]), 0.0
    )
    assert_close(flat(problem.record()(tuple(x))) @ flat(tuple(direction)), slope)


@pytest.mark.parametrize(("build", "sizes"), [(llsq, (40, 20)), (lse, (50,)), (ode, (20, 6))])
def test_the_gradient_by_one_vector(build, sizes, rng):
    problem = build(rng, *sizes)
    x = 1.01 * problem.x
    assert_close(problem.record()(x), central_differences(problem.f, x))


def test_the_jacobian_of_hand_tracking(rng):
    problem = ht(rng, 4, 20, has_spots=True)
    x = 1.01 * problem.x
    assert_close(problem.record()(x).toarray(), central_differences(problem.f, x))


def test_the_gradient_of_a_determinant(rng):
    x = rng.normal(size=(4, 4))
    assert_close(det(rng, 4).record()(x), np.linalg.det(x) * np.linalg.inv(x).T)


def test_the_jacobian_of_bundle_adjustment(rng):
    problem = ba(rng, 2, 5, 7)
    x = 1.01 * problem.x
    jacobian, expected = problem.record()(x), central_differences(problem.f, x)
    assert_close(jacobian.toarray(), expected)
    entries = problem.entries(jacobian)
    assert_close(entries[entries != 0], expected[expected != 0])


def test_newtons_step_takes_each_centre_to_the_mean_of_its_points(rng):
    problem = kmeans(rng, 3, 40, 2)
    (points,), x = problem.data, 0.9 * problem.x
    nearest = np.linalg.norm(points[:, None] - x, axis=2).argmin(axis=1)
    assert_close(x - problem.record()(x), [points[nearest == k].mean(axis=0) for k in range(3)])
