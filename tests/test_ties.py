"""Derivatives at exact ties: special cases, caches, and smooth functions spelt with kinks."""

import math

import numpy as np
import pytest
from scipy import special, stats

import reversediff as rd
from tests.support import assert_close, central_differences

DATA = np.array([0.4, 0.9, 1.3, 2.2, 6.5])
LOGS = np.log(DATA)


def box_cox(p, data=DATA):
    return np.log(data) if p == 0 else (data**p - 1) / p


def skipped_term(x):
    total = x[0] ** 2
    if x[1] != 0:
        total += 3 * x[1]
    return total


class Spring:
    def __init__(self, **settings):
        self.settings = {"stiffness": 1.0, "length": 2.0}
        for name, value in settings.items():
            if value != self.settings[name]:
                self.settings[name] = value

    def energy(self, position):
        return self.settings["stiffness"] * (position - self.settings["length"]) ** 2


def three_arms(x):
    if x[0] > 0:
        return np.sin(x[0])
    return np.expm1(x[0]) if x[0] < 0 else 0.0


def masked(x):
    y = np.ones(3)
    y[x != 0] = np.expm1(x[x != 0]) / x[x != 0]
    return y.sum()


def from_inside(x):
    if x[0] < 0:
        raise ValueError("a rate cannot be negative")
    return 2.0 if x[0] == 0 else -np.expm1(-2 * x[0]) / x[0]


def between_bounds(x):
    if np.any((x[:2] < 0) | (x[:2] > 1)):
        raise ValueError("out of bounds")
    return x[0] + 2 * x[1] + box_cox(x[2]).sum()


def rotated(w):
    angle, v = np.linalg.norm(w), np.array([1.0, 2.0, 3.0])
    if angle < 1e-8:
        return v[0]
    axis = w / angle
    turned = np.cross(axis, v) * np.sin(angle) + axis * (axis @ v) * (1 - np.cos(angle))
    return (v * np.cos(angle) + turned)[0]


def by_exception(x):
    try:
        return math.expm1(x[0]) / float(x[0])
    except ZeroDivisionError:
        return 1.0


def interpolated(x):
    table, share = np.arange(5.0) * 3, x[0] - math.floor(x[0])
    return (1 - share) * table[math.floor(x[0])] + share * table[math.ceil(x[0])]


def determinant(x):
    sign, logarithm = np.linalg.slogdet(np.diag(x))
    return sign * np.exp(logarithm)


def largest(x):
    best = x[0]
    for value in x[1:]:
        if value > best:
            best = value
    return best


SLOPE = np.sum(LOGS**2) / 2

# The function, a tie, and the gradient there.
SMOOTH = {
    "skipped term": (skipped_term, [2, 0], [4, 3]),
    "default": (lambda x: Spring(stiffness=x[0], length=x[1]).energy(5.0), [1, 2], [9, -6]),
    "box-cox": (lambda x: box_cox(x[0]).sum(), [0], [SLOPE]),
    "small scale": (lambda x: box_cox(1e6 * x[0]).sum() / 1e6, [0], [SLOPE]),
    "not": (lambda x: 1.0 if not x[0] else np.exp(x[0]), [0], [1]),
    "any": (lambda x: x @ DATA[:2] if np.any(x) else 0.0, [0, 0], DATA[:2]),
    "astype": (lambda x: np.sum(x[x.astype(bool)]), [0, 1], [1, 1]),
    "where": (lambda x: np.where(x == 0, 1, np.expm1(x) / x).sum(), [0, 0], [0.5, 0.5]),
    "mask": (masked, [0, 1, 0], [0.5, 1, 0.5]),
    "three arms": (three_arms, [0], [1]),
    "square": (lambda x: np.expm1(x[0]) / x[0] if x[0] ** 2 > 0 else 1.0, [0], [0.5]),
    "equal rates": (
        lambda x: np.exp(x[0]) if x[0] == x[1] else (np.exp(x[0]) - np.exp(x[1])) / (x[0] - x[1]),
        [1e-3, 1e-3],
        [math.exp(1e-3) / 2] * 2,
    ),
    "tolerance": (lambda x: box_cox(0 if abs(x[0]) < 1e-9 else x[0]).sum(), [0], [SLOPE]),
    "isclose": (lambda x: box_cox(0 if np.isclose(x[0], 0) else x[0]).sum(), [1e-13], [SLOPE]),
    "rotation": (rotated, [0, 0, 0], [0, 3, -2]),
    "relative tolerance": (
        lambda x: x[0] if math.isclose(*x) else (x[0] - x[1]) / math.log(x[0] / x[1]),
        [2, 2],
        [0.5, 0.5],
    ),
    "tolerance beside one": (lambda x: 0.0 if np.cos(x[0]) > 1 - 1e-12 else np.sin(x[0]), [0], [1]),
    "the Poisson limit": (
        lambda x: (
            stats.nbinom.logpmf(3, 1 / x[0], 1 / (1 + 2 * x[0]))
            if x[0]
            else stats.poisson.logpmf(3, 2)
        ),
        [0],
        [-1],
    ),
    "isnan": (lambda x: 1.0 if np.isnan(y := np.expm1(x[0]) / x[0]) else y, [0], [0.5]),
    "sign of a determinant": (determinant, [0, 1, 2], [2, 0, 0]),
    "order of a norm": (lambda x: np.linalg.norm(np.ones(4), x[0]), [2], [-math.log(2)]),
    "exception": (by_exception, [0], [0.5]),
    "from inside": (from_inside, [0], [-2]),
    "between bounds": (between_bounds, [0, 1, 0], [1, 2, SLOPE]),
    "floor and ceil": (interpolated, [2], [3]),
    "sign": (lambda x: np.sign(x[0]) * abs(x[0]), [0], [1]),
    "copysign": (lambda x: np.copysign(np.log1p(abs(x[0])), x[0]), [0], [1]),
    "two ramps": (lambda x: np.maximum(x[0], 0) - np.maximum(-x[0], 0), [0], [1]),
    "beside a kink": (lambda x: np.sign(x[0]) * abs(x[0]) + abs(x[1]), [0, 0], [1, 0]),
    "on a kink": (lambda x: box_cox(x[0]).sum() + 9 * abs(x[0]), [0], [SLOPE]),
    "beside a step": (lambda x: box_cox(x[0]).sum() + np.sign(x[1]), [0, 0], [SLOPE, 0]),
    "beside a max": (lambda x: skipped_term(x) + x.max(), [0, 0, 0], [1 / 3, 10 / 3, 1 / 3]),
}

KINKS = {
    "where": (lambda x: np.where(x > 0, x, 0).sum(), [0, 0], [0, 0]),
    "opposed": (
        lambda x: np.where(x[0] > 0, x[0], 0) + np.where(x[1] < 0, x[1], 0),
        [0, 0],
        [0, 0],
    ),
    "largest": (largest, [1, 1, 1], [1, 0, 0]),
    "jump": (lambda x: 0.0 if x[0] == 0 else 1 + x[0], [0], [0]),
    "length": (lambda x: np.sqrt(x @ x) if np.any(x) else 0.0, [0, 0], [0, 0]),
    "bound": (lambda x: from_inside(x) + abs(x[1]), [0, 0], [-2, 0]),
}
FIRST_ORDER = SMOOTH | {f"kink: {name}": case for name, case in KINKS.items()}

X, Y = np.array([[1, 2], [1, -1], [1, 0.5]]), np.array([1.0, 0, 0])


def logistic_loss(w):
    z = X @ w
    return np.sum(np.maximum(z, 0) - Y * z + np.log1p(np.exp(-np.abs(z))))


def matern(distance):
    return (1 + math.sqrt(3) * distance) * np.exp(-math.sqrt(3) * distance)


def radial(profile):
    return lambda x: profile(np.linalg.norm(x))


def stepwise(x):
    for _ in range(12):
        x = x + 0.1 * abs(x) * abs(x)
    return x[0]


# The function, a tie, and the Hessian there.
SECOND_ORDER = {
    "logistic": (logistic_loss, [0, 0], X.T @ X / 4),
    "lasso": (lambda w: logistic_loss(w) + np.abs(w).sum(), [0, 0], X.T @ X / 4),
    "matern": (lambda x: matern(abs(x[0])), [0], [[-3]]),
    "matern of a norm": (lambda x: matern(np.linalg.norm(x)), [0, 0], -3 * np.eye(2)),
    "smoother matern": (radial(lambda r: (1 + r + r * r / 3) * np.exp(-r)), [0, 0], -np.eye(2) / 3),
    "narrow": (radial(lambda r: r * np.tanh(1e4 * r) / 1e4), [0, 0], 2 * np.eye(2)),
    "far from zero": (lambda x: matern(np.hypot(*(x - 1e4))), [1e4, 1e4], -3 * np.eye(2)),
    "fractional power": (radial(lambda r: r**2.5 + r * r), [0, 0], 2 * np.eye(2)),
    "sinc": (lambda x: np.where(x == 0, 1, np.sin(x) / x)[0], [0], [[-1 / 3]]),
    "cancelling": (lambda x: np.log(1 + x[0]) / x[0] if x[0] else 1.0, [0], [[2 / 3]]),
    "odd part": (lambda x: x[0] + np.sin(9 * x[0]) / x[0] if x[0] else 9.0, [0], [[-243]]),
    "beside a pole": (
        lambda x: abs(x[0]) * abs(x[0]) + np.sqrt(np.arange(2) * x[1]).sum(),
        [0, 1],
        np.diag([2, -0.25]),
    ),
    "huber": (lambda x: special.huber(1, abs(x[0])), [0], [[1]]),
    "hypot": (lambda x: np.cos(np.hypot(x[0], x[1])), [0, 0], -np.eye(2)),
    "product": (lambda x: abs(x[0]) * abs(x[0]), [0], [[2]]),
    "halved norm": (lambda x: (np.linalg.norm(x) / 2) ** 2, [0, 0], np.eye(2) / 2),
    "max by min": (lambda x: x.max() * x.min(), [1, 1], [[0, 1], [1, 0]]),
    "loop": (stepwise, [0], [[2.4]]),
    "box-cox": (lambda x: box_cox(x[0]).sum(), [0], [[np.sum(LOGS**3) / 3]]),
    "kink: hinge": (lambda x: np.maximum(x[0], 0) ** 2, [0], [[0.5]]),
    "kink: norm": (lambda x: np.linalg.norm(x) + x @ x, [0, 0], 2 * np.eye(2)),
    "kink: product": (lambda x: abs(x[0] * x[1]), [0, 0], np.zeros((2, 2))),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", FIRST_ORDER)
def test_a_gradient_at_a_tie(name):
    f, x, slopes = FIRST_ORDER[name]
    value, gradient = rd.value_and_grad(f)(x := np.array(x, float))
    assert value == f(x)
    assert_close(gradient, slopes, 1e-9)


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_a_hessian_at_a_tie(name):
    f, x, curvature = SECOND_ORDER[name]
    assert_close(rd.hessian(f, np.array(x, float)), curvature, 1e-8)


@pytest.mark.parametrize(
    "name",
    ["logistic", "matern", "product", "max by min", "box-cox", "sinc", "beside a pole"],
)
def test_a_gradient_of_a_gradient_at_a_tie(name):
    f, x, curvature = SECOND_ORDER[name]
    assert_close(rd.jacobian(rd.grad(f), np.array(x, float)), curvature, 1e-8)


@pytest.mark.parametrize(
    "name",
    ["skipped term", "default", "order of a norm", "where", "sign", "tolerance", "kink: opposed"],
)
def test_a_replay_that_lands_on_a_tie(name, executor):
    f, x, slopes = FIRST_ORDER[name]
    x = np.array(x, float)
    tape = executor(rd.GradientTape(f, x + 0.25))
    assert_close(tape.gradient(x + 0.5), central_differences(f, x + 0.5))
    assert_close(tape.gradient(x), slopes, 1e-9)
    recordings = tape.stats.recordings
    assert_close(tape.gradient(x + 0.75), central_differences(f, x + 0.75))
    assert tape.stats.recordings == recordings


@pytest.mark.parametrize("name", ["logistic", "matern", "product", "loop"])
def test_a_replayed_hessian_that_lands_on_a_tie(name, executor):
    f, x, curvature = SECOND_ORDER[name]
    tape = executor(rd.HessianTape(f, x := np.array(x, float)))
    assert_close(tape.hessian(x), curvature, 1e-9)
    assert_close(tape.hessian(x + 0.25), central_differences(rd.grad(f), x + 0.25), 1e-6)
    assert_close(tape.hessian(x), curvature, 1e-9)


def test_an_odd_part_that_only_the_outer_derivative_sees():
    f, x, curvature = SECOND_ORDER["odd part"]
    assert_close(rd.jacobian(rd.grad(f), np.array(x, float)), curvature, 1e-6)


def test_every_product_at_a_tie():
    x, v = np.zeros(1), np.array([2.0])

    def f(p):
        return box_cox(p[0])

    assert_close(rd.jacobian(f, x)[:, 0], LOGS**2 / 2, 1e-9)
    assert_close(rd.jacobian(f, x, sparse=True).toarray()[:, 0], LOGS**2 / 2, 1e-9)
    assert_close(rd.jvp(f, x, v)[1], LOGS**2, 1e-9)
    assert_close(rd.vjp(f, x)[1](DATA), [DATA @ LOGS**2 / 2], 1e-9)
    assert_close(rd.hvp(logistic_loss, np.zeros(2), DATA[:2]), X.T @ X @ DATA[:2] / 4, 1e-12)
    assert_close(rd.gradient(lambda p: f(p).sum(), x.astype(np.float32)), [SLOPE], 1e-3)


def test_the_aux_of_a_tie_is_that_of_the_point():
    def f(p):
        return box_cox(p).sum(), {"is_log": p == 0}

    (_, aux), slope = rd.value_and_grad(f, has_aux=True)(0.0)
    assert aux["is_log"]
    assert_close(slope, SLOPE, 1e-9)


def test_an_inner_tie_that_the_outer_derivative_does_not_move():
    def slope(y):
        return rd.grad(lambda p: box_cox(p, y))(0.0)

    assert_close(rd.grad(slope)(3.0), math.log(3) / 3, 1e-9)


def test_params_at_a_tie():
    gate, weight = rd.Param(0.0), rd.Param([2.0, 3.0])
    array = gate.value
    run = rd.differentiate(lambda: 1 + gate * weight.sum() if gate != 0 else 1.0)
    assert (run.value, run.grad(gate)) == (1, 5)
    assert_close(run.grad(weight), [0, 0])
    assert gate.value is array
    assert array == 0


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: stats.boxcox_llf(x[0], DATA), [0]),
        (lambda x: stats.genextreme.nnlf(x, DATA), [0, 1, 1]),
        (lambda x: special.i0e(x[0]) * np.exp(abs(x[0])) + x[0], [0]),
        (lambda x: stats.kappa4.ppf(0.3, 0.5, x[0]), [0]),
    ],
    ids=["boxcox_llf", "genextreme", "i0e", "kappa4"],
)
def test_scipys_own_special_cases(f, x, executor):
    slopes = central_differences(f, x := np.array(x, float))
    assert_close(rd.gradient(f, x), slopes, 1e-7)
    assert_close(executor(rd.GradientTape(f, x + 0.1)).gradient(x), slopes, 1e-7)


def test_an_iteration_that_converges_exactly_is_no_special_case():
    times, calls = np.linspace(1, 300, 200), []

    def anomalies(period):
        calls.append(period)
        total = 0.0
        for mean in 2 * math.pi * times / period:
            anomaly, change = mean, 1.0
            while abs(change) > 1e-12:
                change = (anomaly - 0.3 * math.sin(anomaly) - mean) / (1 - 0.3 * math.cos(anomaly))
                anomaly -= change
            total += anomaly
        return total

    slope = rd.grad(anomalies)(11.0)
    assert len(calls) == 1
    assert_close(slope, central_differences(anomalies, 11.0, 1e-5))


def test_a_series_that_ends_at_a_term_of_zero():
    def exponential(x):
        total, term, count = 0.0, 1.0, 0
        while abs(term) > 1e-15:
            total, count = total + term, count + 1
            term = term * x / count
        return total

    assert_close(rd.grad(exponential)(0.0), 1)


def test_a_small_slope_beside_a_huge_one():
    def f(x):
        return np.sin(1e9 * x[0]) + (np.expm1(x[1]) / x[1] if x[1] else 1)

    assert_close(rd.gradient(f, np.array([1e-9, 0]))[1], 0.5, 1e-9)


@pytest.mark.parametrize("size", [1, 100], ids=["the last point", "every point"])
def test_a_cache_that_an_earlier_plain_call_filled(size, executor):
    known = []

    def f(x):
        for point, result in known:
            if np.array_equal(point, x):
                return result
        known[:] = [(x.copy(), np.sum(x**3)), *known][:size]
        return known[0][1]

    f(DATA)
    assert_close(rd.gradient(f, DATA), 3 * DATA**2, 1e-12)
    assert_close(rd.gradient(f, DATA), 3 * DATA**2, 1e-12)
    assert_close(executor(rd.GradientTape(f, DATA)).gradient(DATA), 3 * DATA**2, 1e-12)


# A function of a scalar, and its first two derivatives at zero.
ENCLOSED = {
    "branch": (lambda v: 1.0 if v == 0 else np.expm1(v) / v, 1 / 2, 1 / 3),
    "kink": (lambda v: np.maximum(v, 0) + np.log1p(np.exp(-abs(v))), 1 / 2, 1 / 4),
    "where": (lambda v: np.where(v == 0, 1, np.expm1(v) / v), 1 / 2, 1 / 3),
    "pole": (lambda v: np.cos(np.sqrt(v)), -1 / 2, 1 / 12),
}


@pytest.mark.parametrize("enclose", [rd.subtape, rd.checkpoint, rd.forward])
@pytest.mark.parametrize("name", ENCLOSED)
def test_a_tie_inside_one_instruction(name, enclose):
    (g, slope, curvature), x = ENCLOSED[name], np.array([1.0, 0])
    g = enclose(g)

    def f(x):
        return g(x[0]) + g(x[1])

    assert_close(rd.gradient(f, x)[1], slope)
    assert_close(rd.GradientTape(f, x + 1).gradient(x)[1], slope)
    assert_close(rd.hessian(f, x)[1, 1], curvature)
    assert_close(rd.grad(lambda x: rd.grad(f)(x)[1])(x)[1], curvature)


def test_a_harmless_tie_inside_a_subtape_is_replayed(executor):
    ramp = rd.subtape(lambda v: np.where(v > 0, v * v, 0))
    tape = executor(rd.GradientTape(lambda x: ramp(x[0] * np.arange(3)).sum(), np.ones(1)))
    for x in DATA:
        assert_close(tape.gradient(np.array([x])), [10 * x])
    assert tape.stats.recordings == 1


def test_a_special_case_with_no_finite_slope_is_refused():
    def entropy(p):
        return 0.0 if p == 0 else -p * math.log(p)

    with pytest.raises(rd.LostDerivativeError, match="if p == 0"):
        rd.grad(entropy)(0.0)
