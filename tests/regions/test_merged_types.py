"""A region holds one number where the plain function may hold any of several types."""

import math

import numpy as np
import pytest

import reversediff as rd

pytestmark = pytest.mark.filterwarnings("ignore:Bitwise inversion")

DATA = np.linspace(0.1, 1, 400)
FLOATS, COUNTS = DATA.tolist(), np.arange(400)


def check(f):
    tape = rd.GradientTape(f, np.array([0.5, 1.3]), compile=False)
    for point in ([0.5, 1.3], [0.3, 0.4], [2.0, 0.7]):
        x = np.array(point)
        assert tape.value(x) == pytest.approx(f(x))
        assert tape.gradient(x) == pytest.approx(rd.gradient(f, x))


def test_invert_of_a_comparison_with_a_merged_total():
    def f(x):
        total = 0.0
        for d in DATA:
            if d > x[0]:
                total += d * x[1]
        return x[1] * ~(total > 1e6)

    check(f)


def test_invert_of_a_comparison_picks_the_arm():
    def f(x):
        level, cost = 0.0, 0.0
        for d in DATA:
            level = level + d * x[0] if d > 0.2 else 0.0
            if ~(level > 10):
                cost += x[1] * d
        return cost

    check(f)


def test_sum_of_comparisons_with_appended_numbers():
    def f(x):
        kept = []
        for d in DATA:
            kept.append(d if d > x[0] else 0.0)
        return sum(((k > 0.6) + (k > 0.8)) * x[1] for k in kept)

    check(f)


def test_max_of_a_numpy_integer_and_an_int():
    def f(x):
        total = 0.0
        for count in COUNTS:
            k = max(count, 4)
            total += ((k > 1) + (k > 2)) * x[0]
        return total

    check(f)


def test_max_of_a_numpy_float_and_a_float():
    def f(x):
        total = 0.0
        for d in DATA:
            k = max(d, 0.5)
            total += ((k > 0) + (k > -2)) * x[1]
        return total

    check(f)


def test_loop_over_a_list_of_both_kinds_of_float():
    items = [0.0, *DATA]

    def f(x):
        total = 0.0
        for k in items:
            total += ~(k > 0.5) * x[1]
        return total

    check(f)


def last_above(x, default):
    w = default
    for d in FLOATS:
        if d > x[0]:
            w = d
    return w


def test_full_like_of_an_int_or_float():
    check(lambda x: x[1] * np.full_like(last_above(x, 1), 2.5))


def test_negated_int_zero_has_no_sign():
    check(lambda x: x[1] * math.atan2(-last_above(x, 0), -1))


def test_large_power_of_an_int_or_float():
    check(lambda x: x[1] * (last_above(x, 3) ** 40 % 7))


def test_numpy_integer_to_a_negative_power_raises():
    def f(x):
        k = 2
        for i in range(400):
            if DATA[i] < x[0]:
                k = COUNTS[i] + 2
        return x[1] * k**-1

    x = np.array([0.5, 1.3])
    with pytest.raises(ValueError):
        f(x)
    with pytest.raises(ValueError):
        rd.GradientTape(f, x).value(x)


def test_an_attribute_that_only_numpys_numbers_have():
    def f(x):
        last = 0.0
        for d in DATA:
            if d > x[0]:
                last = d * x[1]
        try:
            return last.sum()
        except AttributeError:
            return 7 * x[1]

    check(f)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: max(x[0], 0.0).sum(), AttributeError),
        (lambda x: max(x[0], 0.0) ** -1, ZeroDivisionError),
        (lambda x: pow(0.0, max(x[0], -1.0)), ZeroDivisionError),
        (lambda x: max(x[0] * 1e300, 1e200) ** 2 * 0, OverflowError),
        (lambda x: 1 / sorted([x[0], 0.0])[1], ZeroDivisionError),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_choice_that_falls_on_a_python_float_raises_as_it_does(f, error):
    tape = rd.GradientTape(f, np.ones(1))
    for run in (f, tape.value, tape.gradient):
        with pytest.raises(error):
            run(np.array([-2.0]))


def test_an_aux_that_is_an_int_or_a_float():
    def f(x):
        last = last_above(x, 0)
        return x[1] * last, last

    compiled = rd.compile(rd.value_and_grad(f, has_aux=True))
    for x in np.array([[0.5, 1.3], [2.0, 0.7], [0.3, 0.4]]):
        aux = compiled(x)[0][1]
        assert aux == f(x)[1] and isinstance(aux, type(f(x)[1]))
