"""The benchmark workloads, unedited, at a point other than the recorded one."""

import pytest

import reversediff as rd
from benchmarks.workloads import WORKLOADS
from reversediff.graph.loops import all_nodes
from tests.support import assert_close, central_differences


@pytest.mark.parametrize("name", WORKLOADS)
def test_value_and_gradient(name, executor, rng):
    f, x, _ = WORKLOADS[name]()
    tape = executor(rd.GradientTape(f, x))
    point, direction = x * rng.uniform(0.99, 1.01, x.size), rng.normal(size=x.size)
    value, gradient = tape.value_and_gradient(point)
    assert_close(value, f(point), 1e-12)
    slope = central_differences(lambda t: f(point + t * direction), 0.0, 1e-5)
    assert_close(gradient @ direction, slope, 1e-6)
    assert tape.stats.recordings == 1
    (program,) = tape._path.programs.values()
    if executor is rd.compile:
        assert not program.executor()[0].returns_to_python


@pytest.mark.parametrize("name", ["rosenbrock_loop", "garch", "lotka_volterra", "kalman"])
def test_a_longer_loop_makes_no_larger_graph(name):
    def nodes(n):
        f, x, _ = WORKLOADS[name](n=n)
        return len(list(all_nodes(rd.GradientTape(f, x)._path.graph)))

    assert nodes(900) == nodes(300)
