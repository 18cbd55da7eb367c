"""The compiled elementary functions, against mpmath."""

import mpmath
import numpy as np
import pytest

import reversediff as rd

TINY, HUGE = np.finfo(float).smallest_subnormal, np.finfo(float).max
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, TINY, -TINY, 1e-310, HUGE, -HUGE, 1.0, -1.0, -2.0]
EDGES += [709.78, 709.79, -745.1, -745.2, -708.5, 1e22, 2.0**20, np.pi, np.pi / 2, 355.0]
FUNCTIONS = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"]


def compiled_values(function, x):
    """Values by native code, with no derivative built."""
    tape = rd.JacobianTape(function, x.shape, compile=True)
    with np.errstate(all="ignore"):
        return tape.value(x)


def samples(name, rng, count=400):
    signs = rng.choice([-1, 1], count)
    everywhere = signs * np.exp(rng.uniform(-740, 709, count))
    x = np.concatenate([everywhere, *(rng.uniform(-r, r, count) for r in (0.4, 1.2, 20, 740, 1e6))])
    if name in ("sin", "cos"):
        return np.concatenate([x, rng.integers(1, 600_000, count) * (np.pi / 2)])
    if name == "log":
        return np.concatenate([abs(x), 1 + rng.normal(size=count) * 1e-8])
    return x[x > -1] if name == "log1p" else x[abs(x) < 745] if "exp" in name else x


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_two_ulp(name, rng):
    x = samples(name, rng)
    got = compiled_values(getattr(np, name), x)
    with mpmath.workprec(120):
        exact = [getattr(mpmath, name)(mpmath.mpf(entry)) for entry in x]
        pairs = [(a, b) for a, b in zip(got, exact, strict=True) if abs(b) < HUGE]
        assert max(abs(a - b) / np.spacing(abs(float(b))) for a, b in pairs) <= 2


@pytest.mark.parametrize("name", FUNCTIONS)
def test_edges_agree_with_numpy(name):
    x = np.array(EDGES)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x)
    got = compiled_values(getattr(np, name), x)
    np.testing.assert_allclose(got, want, rtol=5e-16, atol=TINY)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_logaddexp_at_the_edges():
    pairs = np.array(np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        want = np.logaddexp(*pairs)
    got = compiled_values(lambda p: np.logaddexp(p[0], p[1]), pairs)
    np.testing.assert_allclose(got, want, rtol=1e-15, atol=TINY)
