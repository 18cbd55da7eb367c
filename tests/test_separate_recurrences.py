"""A dense Hessian takes few sweeps when long scalar recurrences each use a few of the inputs."""

import numpy as np
import pytest

import reversediff as rd
from reversediff.derivatives.matrices import assembly
from reversediff.derivatives.matrices.directions import count_of
from tests.support import assert_close, central_differences

GROUPS = 12
DATA = np.sin(np.arange(600.0) ** 2)
TURNS = np.arange(DATA.size) ** 2 // 7 % GROUPS


def taking_turns(x):
    levels, total = list(x[:GROUPS]), 0.0
    for group, y in zip(TURNS, DATA, strict=True):
        rate = x[GROUPS + group]
        drive = levels[group] * rate + y if y > 0 else levels[group] * y - rate
        levels[group] = np.sin(drive)
        total += np.cos(levels[group])
    return total / 100


def handing_on(x):
    """Only the last step of one stretch links it to the next."""
    total, level = 0.0, 0.0
    for t, y in enumerate(DATA):
        group, step = divmod(t, 50)
        level = np.sin((level if step or group == 5 else x[group]) * x[GROUPS + group] + y)
        total += level**2 if y > 0 else level
    return total / 100


@pytest.mark.parametrize("f", [taking_turns, handing_on])
def test_the_hessian_is_right(f, executor, rng):
    recorded, point = rng.uniform(0.5, 0.9, (2, 2 * GROUPS))
    gradient = rd.GradientTape(f, point).gradient
    tape = executor(rd.HessianTape(f, recorded))
    assert_close(tape.hessian(point), central_differences(gradient, point, 1e-4))


@pytest.mark.parametrize("f", [taking_turns, handing_on])
def test_the_coarse_pattern_holds_the_whole_one(f, rng):
    hessian = assembly.Hessian(rd.GradientTape(f, rng.uniform(size=2 * GROUPS))._path.graph, 1)
    coarse, whole = hessian.thin_pattern(1 / 3), hessian.pattern()
    assert set(zip(*coarse[:2], strict=True)) >= set(zip(*whole[:2], strict=True))
    ((_, colours),) = hessian.dense().sweeps
    assert count_of(colours) <= 6
