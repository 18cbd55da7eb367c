"""Pickles as an earlier release wrote them. They must open for ever, so never regenerate them."""

import pickle
from pathlib import Path

import numpy as np

import reversediff as rd
from tests.support import assert_close

STORED = Path(__file__).parent / "stored"
X = np.array([1.0, 2.0])


def cubes(x, weight=1.0):
    return np.sum(weight * x**3)


def stored(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def test_tapes_of_format_1():
    gradient, jacobian, hessian = stored("tapes_1")
    assert gradient.stats.recordings == 0
    assert_close(gradient.gradient(X), 3 * X**2)
    assert gradient.stats.compiled
    assert_close(jacobian.jacobian(X).toarray(), [3 * X**2])
    assert_close(hessian.hessian(X, 2.0), np.diag(12 * X))


def test_what_a_function_of_format_1_may_hold():
    weight, grad, compiled, called = stored("functions_1")
    assert_close(rd.differentiate(cubes, X, weight).grad(weight), X**3)
    assert_close(grad(X), 3 * X**2)
    assert_close(compiled(X), 3 * X**2)
    assert_close(rd.gradient(called, X), 3 * X**2)


def test_a_tape_is_pickled_under_public_names_alone():
    for kind in (rd.GradientTape, rd.JacobianTape, rd.HessianTape):
        assert b"reversediff." not in pickle.dumps(kind(cubes, 2))
