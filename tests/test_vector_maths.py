"""The compiled elementary functions, against mpmath."""

import mpmath
import numpy as np
import pytest
from scipy import special

import reversediff as rd

TINY, HUGE = np.finfo(float).smallest_subnormal, np.finfo(float).max
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, TINY, -TINY, 1e-310, HUGE, -HUGE, 1.0, -1.0, -2.0]
EDGES += [709.78, 709.79, -745.1, -745.2, -708.5, 1e22, 2.0**20, np.pi, np.pi / 2, 355.0]
FUNCTIONS = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"]
FUNCTIONS += ["exp2", "log2", "log10", "sinh", "cosh"]
EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "gammaln": mpmath.loggamma,
    "psi": mpmath.digamma,
    "trigamma": lambda x: mpmath.polygamma(1, x),
    "erfcx": lambda x: mpmath.exp(x * x) * mpmath.erfc(x),
    "ndtr": mpmath.ncdf,
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
}
SPECIAL = {f.__name__: f for f in (special.gammaln, special.psi, special.erf, special.erfc)}
SPECIAL |= {f.__name__: f for f in (special.erfcx, special.ndtr, special.log_ndtr)}
SPECIAL["trigamma"] = lambda x: special.polygamma(1, x)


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
    if name in ("log", "log2", "log10"):
        return np.concatenate([abs(x), 1 + rng.normal(size=count) * 1e-8])
    return (
        x[x > -1]
        if name == "log1p"
        else x[abs(x) < 745]
        if "exp" in name or name in ("sinh", "cosh")
        else x
    )


def worst_ulp(got, name, *arguments, floor=0):
    """The largest error, in units of the last place of the exact value or of `floor`."""
    function = EXACT.get(name) or getattr(mpmath, name)
    with mpmath.workprec(120):
        exact = [function(*map(mpmath.mpf, entry)) for entry in zip(*arguments, strict=True)]
        pairs = [(a, b) for a, b in zip(got, exact, strict=True) if abs(b) < HUGE]
        return max(abs(a - b) / np.spacing(max(abs(float(b)), floor)) for a, b in pairs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_two_ulp(name, rng):
    x = samples(name, rng)
    assert worst_ulp(compiled_values(getattr(np, name), x), name, x) <= 2


def test_power_within_two_ulp(rng):
    x = np.concatenate([samples("log", rng), rng.uniform(0.7, 1.42, 2000)])
    y = np.where(rng.random(x.size) < 0.5, rng.uniform(-740, 709, x.size) / np.log(x), np.sin(x))
    assert worst_ulp(compiled_values(lambda p: p[0] ** p[1], np.array([x, y])), "power", x, y) <= 2


def test_whole_powers_of_negative_numbers_within_two_ulp(rng):
    x, y = -rng.uniform(0.1, 5, 400), rng.integers(-60, 60, 400).astype(float)
    assert worst_ulp(compiled_values(lambda p: p[0] ** p[1], np.array([x, y])), "power", x, y) <= 2


def test_whole_powers_and_logarithms_are_exact():
    k = np.arange(-1074.0, 1024)
    assert np.array_equal(compiled_values(np.exp2, k), 2**k)
    assert np.array_equal(compiled_values(np.log2, 2**k), k)
    assert np.array_equal(compiled_values(np.log10, 10 ** np.arange(23.0)), np.arange(23))
    pairs = np.array(np.meshgrid(np.arange(1.0, 30), np.arange(11.0)))
    assert np.array_equal(compiled_values(lambda p: p[0] ** p[1], pairs), np.power(*pairs))


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_within_ten_ulp(name, rng):
    x = np.concatenate([rng.uniform(-r, r, 150) for r in (1e-9, 0.4, 1.2, 3, 12, 40)])
    if name in ("gammaln", "psi", "trigamma"):
        x = np.concatenate([x if name == "trigamma" else abs(x), np.exp(rng.uniform(-99, 99, 150))])
    # Near its root, psi is a difference of two numbers of this size.
    floor = 2 * (name == "psi")
    assert worst_ulp(compiled_values(SPECIAL[name], x), name, x, floor=floor) <= 10


@pytest.mark.parametrize("name", SPECIAL)
def test_edges_agree_with_scipy(name):
    x = np.array([*EDGES, 2.0, 3.0, 0.5, -2.5, 9.0, 1.4616321449683623, 1.46])
    got = compiled_values(SPECIAL[name], x)
    np.testing.assert_allclose(got, SPECIAL[name](x), rtol=1e-14, atol=TINY)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_edges_agree_with_numpy(name):
    x = np.array(EDGES)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x)
    got = compiled_values(getattr(np, name), x)
    np.testing.assert_allclose(got, want, rtol=5e-16, atol=TINY)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize("ufunc", [np.logaddexp, np.power])
def test_pairs_of_edges(ufunc):
    pairs = np.array(np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        want = ufunc(*pairs)
    got = compiled_values(lambda p: ufunc(p[0], p[1]), pairs)
    np.testing.assert_allclose(got, want, rtol=1e-15, atol=TINY)


def power_and_its_partials(p):
    x, y = p
    return np.stack([x**y, x ** (y - 1), x ** (y - 1 - 1), np.log(x)])


def test_what_shares_work_with_a_power_is_within_four_ulp(rng):
    x = samples("log", rng)
    y = rng.integers(-300, 300, x.size) / 64
    got = compiled_values(power_and_its_partials, np.array([x, y]))
    assert worst_ulp(got[1], "power", x, y - 1) <= 3
    assert worst_ulp(got[2], "power", x, y - 2) <= 4
    assert worst_ulp(got[3], "log", x) <= 1


def test_edges_of_what_shares_work_with_a_power():
    exponents = [np.nan, np.inf, -np.inf, 0.0, 1.0, 2.0, 3.0, 1.25, -1.5, 1e22]
    pairs = np.array(np.meshgrid(EDGES, exponents))
    with np.errstate(all="ignore"):
        want = power_and_its_partials(pairs)
    got = compiled_values(power_and_its_partials, pairs)
    np.testing.assert_allclose(got, want, rtol=1e-15, atol=TINY)
