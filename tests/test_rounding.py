"""A replay computes what the plain function does, wherever quicker arithmetic would show."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import reversediff as rd
from reversediff.primitives.guards import GuardFailed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def replayed_value(executor, f, recorded, point):
    return executor(rd.JacobianTape(f, recorded, compile=False)).value(point)


@pytest.mark.parametrize("states", [5, 8, 12])
def test_value_iteration_finds_its_winners(states, executor):
    rewards = np.cos(np.arange(states**2) ** 2).reshape(states, states)

    def total_value(discount):
        values = np.zeros(states)
        for _ in range(30):
            values = np.max(rewards + discount[0] * values, axis=1)
        return values.sum()

    values, slope = np.zeros((2, states))
    for _ in range(30):
        best = np.argmax(rewards + 0.9 * values, axis=1)
        slope = values[best] + 0.9 * slope[best]
        values = rewards[np.arange(states), best] + 0.9 * values[best]
    tape = executor(rd.GradientTape(total_value, np.array([0.5])))
    assert_allclose(tape.gradient(np.array([0.9])), [slope.sum()], rtol=1e-12)


def test_a_product_is_rounded_before_it_is_added(executor):
    def branching(x):
        rest = 1 - 10 * x[0]
        return x[0] if rest == 0 else np.log(abs(rest))

    tape = executor(rd.GradientTape(branching, np.array([0.2])))
    value, gradient = tape.value_and_gradient(np.array([0.1]))
    assert (value, gradient[0]) == (0.1, 1)
    for size in (1, 50):
        at_the_edge = np.full(size, 0.1)
        root = replayed_value(executor, lambda x: np.sqrt(1 - 10 * x), at_the_edge / 2, at_the_edge)
        assert_array_equal(root, 0)


def test_a_negative_power_keeps_its_slope_in_single_precision(executor):
    r = np.array([100], np.float32)
    tape = executor(rd.GradientTape(lambda r: np.sum(1e24 * r**-12), r / 2))
    assert_allclose(tape.gradient(r), [-0.12], rtol=1e-5)


def test_a_half_power_has_its_curvature_at_zero(executor):
    tape = executor(rd.HessianTape(lambda x: np.sum(x**2.5), np.ones(2)))
    assert_allclose(tape.hessian(np.array([0.0, 4.0])), [[0, 0], [0, 7.5]], equal_nan=False)


@pytest.mark.parametrize("exponent", [-16, -3, -2.5, -1.5, -1, -0.5, 0.5, 1.5, 3, 7.5])
def test_a_small_power_has_the_range_of_numpys(exponent, executor):
    def f(x):
        return np.power(x, exponent)

    x = np.array([0, -0.0, -2, 5e-324, 1e-200, 1e-19, 0.1, 2e19, 1e103, 1e200, np.inf, np.nan])
    with np.errstate(all="ignore"):
        want = np.float_power(x, exponent)
    assert_allclose(replayed_value(executor, f, np.ones(12), x), want, rtol=1e-13, atol=1e-320)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [4, 8])
def test_a_few_columns_of_a_tall_matrix_are_negated(width, dtype, executor):
    table, w = np.tile(np.arange(width, dtype=dtype), (3000, 1)), np.ones(2, dtype)
    tape = executor(rd.GradientTape(lambda w, table: np.sum(-table[:, :2] @ w), w, args=(table,)))
    assert_array_equal(tape.gradient(w, table), [0, -3000])


POINTS = np.arange(1, 301) / 10
FUNCTIONS = {
    "exponentials": lambda x: np.exp(x) + np.expm1(x) * np.tanh(x / 10),
    "logarithms": lambda x: np.log(x) / np.log10(x + 1) + np.log1p(x),
    "angles": lambda x: np.sin(x) * np.arctan2(np.cos(x), x[:1]),
    "powers": lambda x: x**3 + x**-2 + x**1.5 + 2.5**x + x**0.5,
    "special": lambda x: special.gammaln(x) * special.ndtr(x / 10) + special.expit(x),
    "sums": lambda x: np.sum(x[:, None] * POINTS[:50], axis=1) + np.mean(x) + np.sum(x[:7]),
    "sums down columns": lambda x: np.sum(x * POINTS[:50, None], axis=0) + np.sum(x[:12]),
    "sums of blocks": lambda x: np.sum(x[:, None] * POINTS[:27].reshape(3, 1, 9), axis=(0, 2)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_is_compared_has_numpys_last_bit(name, dtype, executor):
    compute, x = FUNCTIONS[name], POINTS.astype(dtype)
    want = compute(x)
    is_equal = replayed_value(executor, lambda x: np.where(compute(x) == want, x, 0), x + 1, x)
    assert_array_equal(is_equal, x)


def test_a_recurrence_of_scalars_is_floored_as_numpy_does_it(executor):
    def orbit(x):
        # Each step doubles any error, so a single wrong bit shows in the end.
        state = x[0]
        for _ in range(200):
            state = np.exp(np.tanh(state)) * 3 + state**3
            state = state - np.floor(state)
        return state

    tape, x = executor(rd.GradientTape(orbit, np.array([0.2]))), np.array([0.3])
    assert tape.value(x) == orbit(x)


def test_a_total_of_positive_terms_meets_its_threshold_as_in_the_loop(executor):
    def total(x):
        found = 0.0
        for value in x:
            found += value * value
        return found

    # The loop drops every small term, where any other order would keep some.
    x = np.array([1, *[2.0**-27] * 299])
    threshold = total(x)
    tape = executor(rd.GradientTape(lambda x: np.where(total(x) == threshold, x[0], 0), x + 1))
    assert tape.gradient(x)[0] == 1


def or_infinity(routine):
    def f(a):
        try:
            return np.sum(routine(a))
        except np.linalg.LinAlgError:
            return np.inf

    return f


SINGULAR_AT_INFINITY = {
    "inv": or_infinity(np.linalg.inv),
    "cholesky": or_infinity(np.linalg.cholesky),
    "slogdet": lambda a: -np.linalg.slogdet(a).logabsdet,
    "det": lambda a: np.inf if np.linalg.det(a) == 0 else a[0, 0],
}


@pytest.mark.parametrize(("size", "dtype"), [(3, np.float64), (4, np.float32), (7, np.float64)])
@pytest.mark.parametrize("name", SINGULAR_AT_INFINITY)
def test_native_code_does_not_answer_where_numpy_finds_a_singular_matrix(name, size, dtype, rng):
    f = SINGULAR_AT_INFINITY[name]
    tape = rd.GradientTape(f, np.eye(size, dtype=dtype), compile=True)
    program = tape._path.program(tape._main_product)
    halves = rng.integers(-9, 10, (300, size, size - 1)).astype(dtype)
    singular = [a for a in halves @ halves.mT if f(a) == np.inf]
    assert singular
    for a in singular:
        with pytest.raises(GuardFailed):
            program.run([a])
    assert tape.value(singular[0]) == np.inf
    regular = singular[0] + np.eye(size, dtype=dtype) / 1000
    assert_allclose(program.run([regular])[0], f(regular), rtol=1e-4)


def test_a_call_at_the_very_edge_of_a_step_rounds_as_the_function_does():
    def f(x):
        return (np.floor(x[0] ** (1 / 3)) + np.ceil(x[0] ** (1 / 3)) / 2) * x[1]

    point = np.array([27.0, 1.0])
    assert rd.GradientTape(f, point * 1.01).value_and_gradient(point)[0] == f(point)


WHOLE = np.arange(2.0, 402)
ON_EDGES = {
    "operator": lambda k: (k * k * k) ** (1 / 3),
    "reflected": lambda k: 10 ** math.log10(k),
    "ufunc": lambda k: np.power(k * k * k, 1 / 3),
    "no axes": lambda k: (k * k * k) ** np.array(1 / 3),
    "float_power": lambda k: np.float_power(np.array([k * k * k]), 1 / 3)[0],
    "math": lambda k: math.cbrt(k * k * k),
    "NumPy": lambda k: np.cbrt(k * k * k),
    "two steps": lambda k: math.exp(math.log(k)),
    "erf": lambda k: math.erf(k / 64) * 2**53 % 8,
    "erfc": lambda k: math.erfc(k / 64) * 2**53 % 8,
    "gamma": lambda k: math.gamma(k / 4 + 1) / math.gamma(k / 4) * 4,
    "lgamma": lambda k: math.exp(math.lgamma(k + 1) - math.lgamma(k)),
    "hypot": lambda k: math.hypot(k, 2 * k, 2 * k),
    "dist": lambda k: math.dist((k, 0, 0), (3 * k, 3 * k, 6 * k)),
}


@pytest.mark.parametrize("count", [3, len(WHOLE)], ids=["unrolled", "a loop"])
@pytest.mark.parametrize("name", ON_EDGES)
def test_a_floor_has_the_last_bit_of_the_library_that_was_called(name, count, executor):
    """`math` and NumPy differ at these points on processors with AVX-512."""
    near, x = ON_EDGES[name], WHOLE[1 : 1 + count]

    def f(x):
        total = 0.0
        for k in x:
            total += np.floor(near(k)) * k * k
        return total

    floors = np.floor([near(k) for k in x])
    assert_array_equal(executor(rd.GradientTape(f, x + 0.5)).gradient(x), 2 * floors * x)
    if executor is rd.compile:
        assert_array_equal(rd.gradient(f, x), 2 * floors * x)
        assert_array_equal(rd.hvp(f, x, np.ones_like(x)), 2 * floors)
        assert_array_equal(rd.gradient(lambda x: rd.gradient(f, x).sum(), x), 2 * floors)
        exec(rd.GradientTape(f, x + 0.5).source(), scope := {})
        assert_array_equal(scope["derivative"](x)[1], 2 * floors * x)


@pytest.mark.parametrize("name", ON_EDGES)
def test_a_floor_of_data_in_a_loop_has_that_bit_too(name, executor):
    near = ON_EDGES[name]

    def f(x):
        total = 0.0
        for k in WHOLE:
            total += math.floor(near(k)) * x[0]
        return total

    assert executor(rd.GradientTape(f, np.ones(1))).gradient([2.0]) == f([1.0])


def test_a_first_power_leaves_the_step_before_it_alone():
    value, gradient = rd.value_and_grad(lambda x: np.float_power(np.arctan2(*x), 1))([3.0, 4.0])
    assert_allclose([value, *gradient], [np.arctan2(3, 4), 4 / 25, -3 / 25])


@pytest.mark.parametrize("size", [1e-310, 1e-160, 1.0, 1e160, 5e307])
def test_a_decisive_length_is_rounded_as_math_rounds_it(size, rng, executor):
    points = size * rng.uniform(-1, 1, (200, 3))
    points[:3] = [0, 0, 0], [np.inf, np.nan, 1], [np.nan, 1, 1]
    lengths = np.array([math.hypot(*point) for point in points])

    def matches(x):
        count = 0.0
        for point, length in zip(x, lengths, strict=True):
            count += math.hypot(point[0], point[1], point[2]) == length
        return count

    assert executor(rd.GradientTape(matches, points / 2)).value(points) == 199


def test_a_divisor_needs_only_its_sign_from_math():
    def f(x):
        total = 0.0
        for k in WHOLE:
            total = 0.5 * total + 1 / (2 * math.gamma(x[0] + k / 100))
        return total

    def g(x):
        return 1 / (math.gamma(x[0]) - 2)

    assert "by_libm" not in rd.GradientTape(f, np.ones(1)).source()
    assert "by_libm" in rd.GradientTape(g, np.ones(1)).source()


@pytest.mark.parametrize("modf", [math.modf, np.modf])
@pytest.mark.parametrize("x", [-2.0, -0.0, 0.0, 3.0, -np.inf, np.inf, -2.25])
def test_a_fraction_has_the_sign_of_its_number(modf, x, executor):
    got = replayed_value(executor, lambda x: np.array(modf(x[0])), np.array([0.5]), np.array([x]))
    assert_array_equal(got, modf(x))
    assert_array_equal(np.signbit(got), np.signbit(modf(x)))


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
def test_a_decisive_gamma_function_has_the_bits_of_math(function, rng, executor):
    wide, near, halves = rng.uniform(-170, 171, 300), rng.uniform(-6, 6, 300), np.arange(-5.5, 0)
    points = np.concatenate([wide, near, halves, np.arange(1, 30), [1e-30, -1e-30, 2 - 2**-52]])
    expected = np.array([function(point) for point in points])

    def matches(x):
        count = 0.0
        for point, value in zip(x, expected, strict=True):
            count += function(point) == value
        return count

    assert executor(rd.GradientTape(matches, abs(points) / 2)).value(points) == len(points)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: math.log(math.erfc(x[0])), 26.8),
        (lambda x: math.erfc(x[0] + 0.01) / math.erfc(x[0]), 26.8),
        (lambda x: x[0] if math.erfc(x[0]) > 0 else -x[0], 27.0),
        (lambda x: x[0] if math.lgamma(x[0]) > 0 else -x[0], 2 - 2**-52),
    ],
)
def test_where_scipy_and_math_differ_in_sign(f, x, executor):
    assert_allclose(replayed_value(executor, f, np.array([0.5]), np.array([x])), f([x]), 1e-9)


@pytest.mark.parametrize(("function", "x"), [(math.gamma, -171.5), (math.lgamma, 1e-310)])
def test_beyond_scipys_range_is_refused(function, x, executor):
    with pytest.raises(rd.MissingRuleError, match="its argument is"):
        replayed_value(executor, lambda x: function(x[0]), np.array([0.5]), np.array([x]))


def test_a_decisive_length_of_zero_is_no_tie(executor):
    def f(x):
        return x[2] ** 2 if math.hypot(x[0], x[1]) < 1 else x[2]

    tape = executor(rd.GradientTape(f, np.full(3, 0.1)))
    assert_array_equal(tape.gradient(np.array([0, 0, 3.0])), [0, 0, 6])
    assert tape.stats.recordings == 1


def test_a_distance_in_many_dimensions():
    assert_allclose(rd.gradient(lambda x: math.dist(x, np.zeros(100)), np.ones(100)), 0.1)
