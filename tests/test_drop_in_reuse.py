"""A recording serves later solves, follows whatever differs in them, and keeps no data alive."""

import functools
import gc
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.optimize

import reversediff as rd
from reversediff import integrate, optimize
from reversediff.drop_ins import shelf
from reversediff.engine.paths import PathCache
from tests.support import assert_close, central_differences


@pytest.fixture(autouse=True)
def recordings(monkeypatch):
    """Grows by one item at each recording, from an empty shelf."""
    made, record = [], PathCache.record
    monkeypatch.setattr(shelf, "_shelf", shelf._Shelf())
    monkeypatch.setattr(PathCache, "record", lambda *a, **k: made.append(0) or record(*a, **k))
    return made


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def assert_fit_is_exact(model, t, truth, sigma=None, **options):
    """The gradient is zero at the estimates, and the covariance is that of the true Jacobian."""
    y = model(t, *truth) + 0.01 * np.random.default_rng(len(t)).normal(size=len(t))
    start, tight = np.add(truth, 0.1), {"xtol": 1e-14, "ftol": 1e-14}
    x, covariance = optimize.curve_fit(model, t, y, start, sigma, **tight, **options)
    weights = np.ones(len(t)) / (1 if sigma is None else sigma)
    jacobian = weights[:, None] * central_differences(lambda p: model(t, *p), x)
    residuals = weights * np.asarray(model(t, *x) - y)
    assert_close(np.linalg.lstsq(jacobian, residuals)[0], 0 * x, 1e-7)
    variance = 1 if options.get("absolute_sigma") else residuals @ residuals / (len(t) - len(x))
    inverse = np.linalg.pinv(jacobian)
    np.testing.assert_allclose(covariance, variance * inverse @ inverse.T, rtol=1e-6)


def test_one_recording_serves_many_fits(recordings):
    for end in range(2, 12):
        assert_fit_is_exact(decay, np.linspace(0, end, 30), [2, 0.5])
    assert len(recordings) <= 2


def test_data_of_many_lengths_shares_a_recording(recordings):
    for length in range(20, 60):
        assert_fit_is_exact(decay, np.linspace(0, 3, length), [2, 0.5])
    assert len(recordings) <= 3


@pytest.mark.parametrize(
    "model",
    [
        lambda t, a, b: a * np.exp(-b * (t - t.mean())),
        lambda t, a, b: a * np.sin(b * t) + b / len(t),
        lambda t, a, b: a * np.cos(b * t)[::-1],
        lambda t, a, b: np.convolve(decay(t, a, b), np.ones(3), "same"),
        lambda t, a, b: np.cumsum(decay(t, a, b)),
        lambda t, a, b: decay(t, a, b) / np.sum(np.exp(-b * t)) * 20,
        lambda t, a, b: a + np.gradient(np.sin(b * t), t),
        lambda t, a, b: a * np.exp(-t) + 1e-4 * b * len(t) + b * t,
    ],
)
def test_a_model_whose_points_depend_on_each_other(model):
    for length in 20, 21, 22, 700:
        assert_fit_is_exact(model, np.linspace(0, 3, length), [2, 0.5])


def test_a_slope_that_depends_on_the_length_where_the_value_does_not():
    def model(t, a, b):
        return a * t + b * len(t)

    for length in 10, 11, 12:
        t = np.arange(length, dtype=float)
        covariance = optimize.curve_fit(model, t, 2 * t, [2, 0], absolute_sigma=True)[1]
        jacobian = np.column_stack([t, np.full(length, length)])
        np.testing.assert_allclose(covariance, np.linalg.inv(jacobian.T @ jacobian))


@pytest.mark.parametrize("length", [40, 6000])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_weights_and_tall_problems(length, is_absolute):
    t = np.linspace(0, 3, length)
    for sigma in None, 0.3, 0.1 + t:
        assert_fit_is_exact(decay, t, [2, 0.5], sigma, absolute_sigma=is_absolute)


def test_a_tall_problem_that_is_ill_conditioned():
    t = np.linspace(50, 51, 6000)
    powers = t[:, None] ** np.arange(3)
    x, covariance = optimize.curve_fit(
        lambda t, a, b, c: a + b * t + c * t**2, t, np.sin(t), absolute_sigma=True
    )
    inverse = np.linalg.pinv(powers)
    np.testing.assert_allclose(x, inverse @ np.sin(t), rtol=1e-6)
    np.testing.assert_allclose(covariance, inverse @ inverse.T, rtol=1e-6)


def test_a_model_that_keeps_something_from_its_first_call():
    class Line:
        centre = basis = None

        def __call__(self, t, level, slope):
            if self.centre is None:
                self.centre, self.basis = t.mean(), np.sin(t)
            return level + slope * (t - self.centre) + 0 * self.basis

    for length in 50, 300, 400:
        t = np.linspace(0, 10, length)
        assert_close(
            optimize.curve_fit(Line(), t, 1 + 2 * t + 1e-9 * np.cos(t), [1, 1])[0], [11, 2]
        )


def test_a_column_for_the_data():
    for length in 20, 21:
        assert_fit_is_exact(decay, pd.Series(np.linspace(0, 3, length)), [2, 0.5])


def test_seventeen_lengths_in_turn():
    tape = rd.GradientTape(lambda x, data: np.sum(np.sin(x * data)), (1,))
    with warnings.catch_warnings(action="ignore"):
        for length in [*range(1, 18)] * 20:
            assert_close(tape.gradient(np.zeros(1), np.ones(length)), [length])
    assert tape.stats.recordings < 40


def nearest(target, power=2):
    return lambda x: np.sum((x - target) ** 2) + np.sum(x**power)


def test_a_new_closure_over_other_data(recordings, rng):
    for target in rng.normal(size=(8, 3)):
        assert_close(optimize.minimize(nearest(target), np.zeros(3)).x, target / 2, 1e-5)
    assert len(recordings) <= 2
    assert_close(optimize.minimize(nearest(target, 1), np.zeros(3)).x, target - 0.5, 1e-5)


def test_a_closure_over_another_function():
    def shifted(g):
        return lambda x: (x[0] - g(1.0)) ** 2

    for g in np.sin, np.cos, lambda a: 2 * a, lambda a: 3 * a, np.sin:
        assert_close(optimize.minimize(shifted(g), [0.0]).x, [g(1.0)], 1e-5)


def test_a_closure_that_reads_its_cell_by_eval():
    def shifted(target):
        return lambda x: eval("(x[0] - target) ** 2") if x.size else target

    for target in 1.0, 2.0, 3.0:
        assert_close(optimize.minimize(shifted(target), [0.0]).x, [target], 1e-5)


def test_a_function_that_arrives_in_a_pickle_each_time(recordings):
    for target in 1.0, 2.0, 3.0, 4.0:
        names = {"__name__": "__main__", "TARGET": np.full(2, target)}
        exec("def loss(x): return ((x - TARGET) ** 2).sum()", names)
        loss = pickle.loads(cloudpickle.dumps(names["loss"]))
        assert_close(optimize.minimize(loss, np.zeros(2)).x, [target, target], 1e-5)
    assert len(recordings) <= 2


def through_a_cache(values):
    return optimize.minimize(lambda x: np.mean((x[0] - values()) ** 2), [0.0]).x


class Sample:
    def __init__(self, values):
        self.values = values

    def loss(self, x):
        return np.mean((x[0] - self.values) ** 2)


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize(
    "solve",
    [
        lambda sample: optimize.minimize(sample.loss, [0.0]).x,
        lambda sample: optimize.minimize(lambda x: sample.loss(x), [0.0]).x,
        lambda sample: optimize.minimize(lambda x, s: s.loss(x), [0.0], (sample,)).x,
        lambda sample: through_a_cache(functools.cache(lambda: sample.values)),
        lambda sample: optimize.least_squares(np.subtract, [0.0], args=(sample.values,)).x,
        lambda sample: optimize.curve_fit(np.multiply, sample.values, sample.values**2, [0])[0],
    ],
)
def test_no_data_is_kept_alive(solve, size):
    for level in 1.0, 2.0, 3.0:
        sample = Sample(np.full(size, level))
        references = weakref.ref(sample), weakref.ref(sample.values)
        assert_close(solve(sample), [level], 1e-5)
        del sample
        gc.collect()
        assert [reference() for reference in references] == [None, None]


def test_the_shelf_is_bounded():
    for size in range(1, 40):
        optimize.minimize(nearest(np.ones(size)), np.zeros(size))
    assert len(shelf._shelf._loans) == shelf._MOST_TAPES


def test_solves_that_overlap():
    def solve(target):
        return optimize.minimize(nearest(np.full(2, target)), np.zeros(2)).x[0]

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(solve, range(40))), np.arange(40) / 2, 1e-5)


def valley(x, depth):
    return depth * (x[0] - 0.7) ** 2 + np.cosh(x[1] - x[0])


@pytest.mark.parametrize(
    "search",
    [
        lambda f: optimize.basinhopping(f, [0, 0], 3, minimizer_kwargs={"args": (3,)}, seed=0),
        lambda f: optimize.dual_annealing(f, [(-2, 2)] * 2, (3,), maxiter=5, seed=0),
        lambda f: optimize.shgo(f, [(-2, 2)] * 2, (3,)),
    ],
)
def test_a_global_search_gets_the_gradient(search, recordings):
    assert_close(search(valley).x, [0.7, 0.7], 1e-4)
    assert len(recordings) == 1
    assert_close(search(lambda x, depth: valley(np.round(x, 10), depth)).x, [0.7, 0.7], 1e-2)


def test_a_global_search_is_still_refused_inside_a_recording():
    with pytest.raises(rd.LostDerivativeError, match="basinhopping"):
        rd.gradient(lambda d: optimize.basinhopping(lambda x: valley(x, d), [0, 0], 1).fun, 3.0)


def equations(x, level):
    return [x[0] ** 2 + x[1] ** 2 - level, x[0] - np.sin(x[1])]


@pytest.mark.parametrize("name", ["fsolve", "leastsq"])
@pytest.mark.parametrize("full", [False, True])
def test_the_older_solvers(name, full, recordings):
    ours, theirs = (
        getattr(module, name)(equations, [1, 1], 2.0, None, full)
        for module in (optimize, scipy.optimize)
    )
    assert type(ours) is type(theirs) and len(ours) == len(theirs) and len(recordings) == 1
    assert_close(ours[0], theirs[0])


def test_fsolve_warns_as_scipy_does():
    with pytest.warns(RuntimeWarning, match="not making good progress") as caught:
        optimize.fsolve(equations, [1, 1], -1.0)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error::scipy.integrate.ODEintWarning")
@pytest.mark.parametrize("tfirst", [False, True])
def test_odeint_gets_the_jacobian(tfirst, recordings):
    def rates(first, second, stiffness):
        t, y = (first, second) if tfirst else (second, first)
        return [stiffness * (np.cos(t) - y[0]), y[0] - y[1] ** 3]

    call = {"func": rates, "y0": [0, 0], "t": [0, 1, 5], "args": (1e3,), "tfirst": tfirst}
    call["mxstep"] = 50_000
    assert_close(integrate.odeint(**call), scipy.integrate.odeint(**call), 1e-5)
    assert len(recordings) == 1


@pytest.mark.parametrize(
    "solve",
    [
        lambda m, f: m[0].curve_fit(lambda t, a: f(a * t), [1, 2, 3], [0.1, 0.5, 0.9], [1])[0],
        lambda m, f: m[0].fsolve(lambda x: f(x) - 0.3, [1.0]),
        lambda m, f: m[0].leastsq(lambda x: f(x) - 0.3, [1.0])[0],
        lambda m, f: m[0].basinhopping(lambda x: (f(x[0]) - 0.3) ** 2, [1.0], 2, seed=0).x,
        lambda m, f: m[1].odeint(lambda y, t: 1e5 * (0.3 - f(y)), [1.0], [0, 1]),
    ],
)
def test_what_cannot_be_differentiated_gets_scipys_answer_and_one_warning(solve):
    def opaque(x):
        return scipy.special.struve(1.0, x)

    with pytest.warns(rd.ReverseDiffWarning, match="struve") as caught:
        ours = solve((optimize, integrate), opaque)
    assert len(caught) == 1 and __file__ in str(caught[0].message)
    assert ours.tolist() == solve((scipy.optimize, scipy.integrate), opaque).tolist()
