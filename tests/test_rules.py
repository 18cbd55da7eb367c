"""Every rule, recorded at one point and replayed at another."""

import numpy as np
import pytest

import reversediff as rd
from reversediff.graph.loops import all_nodes
from reversediff.primitives.core import PRIMITIVES
from reversediff.primitives.registry import load_waiting
from tests.cases import all_cases
from tests.support import assert_close, central_differences

CASES = all_cases()
each_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def weighted(f):
    """A scalar function in which every result of `f` counts differently."""

    def total(x):
        y = np.ravel(f(x))
        return np.sum(y * np.cos(np.arange(y.size)))

    return total


@each_case
def test_replayed_jacobian_matches_differences(case, executor, rng):
    tape = executor(rd.JacobianTape(case.f, case.draw(rng), mode="reverse"))
    point = case.draw(rng)
    value, jacobian = tape.value_and_jacobian(point)
    assert_close(value, case.f(point.copy()), 1e-12)
    assert_close(jacobian, central_differences(case.f, point, 1e-4))


@each_case
def test_forward_mode_matches_differences(case, rng):
    tape = rd.JacobianTape(case.f, case.draw(rng), mode="forward")
    point = case.draw(rng)
    assert_close(tape.jacobian(point), central_differences(case.f, point, 1e-4))


@each_case
def test_one_call_gradient_matches_differences(case, rng):
    f, point = weighted(case.f), case.draw(rng)
    assert_close(rd.gradient(f, point), central_differences(f, point, 1e-4))


@each_case
@pytest.mark.parametrize("compile", [False, True], ids=["uncompiled", "compiled"])
def test_replayed_hessian_matches_differences_of_the_gradient(case, compile, rng):
    f = weighted(case.f)
    tape = rd.HessianTape(f, case.draw(rng), compile=compile)
    point = case.draw(rng)
    direction = rng.normal(size=point.size)
    slope = central_differences(lambda t: rd.gradient(f, point + t * direction), 0.0, 1e-5)
    assert_close(tape.hessian(point) @ direction, slope, 1e-6)


def test_every_primitive_has_a_row(rng):
    load_waiting(everything=True)
    reached = set()
    for case in CASES.values():
        path = rd.HessianTape(weighted(case.f), case.draw(rng))._path
        graphs = path.graph, rd.derivatives.products.hvp(path.graph, 1)
        reached |= {node.primitive.name for graph in graphs for node, _ in all_nodes(graph)}
    # These have no derivative to compare, and have tests of their own.
    without_rule = {"expect_error", "stop_gradient", "pick", "vouched"}
    assert set(PRIMITIVES) - reached - without_rule == set()


def test_hessian_of_least_squares_at_a_zero_residual():
    a = np.arange(6.0).reshape(3, 2)
    assert_close(rd.hessian(lambda x: np.sum((a @ x) ** 2), np.zeros(2)), 2 * a.T @ a)
