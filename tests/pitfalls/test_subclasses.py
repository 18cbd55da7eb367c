"""Subclasses of ndarray whose meaning is unknown are refused by name, wherever they come in."""

import numpy as np
import pytest
from scipy import special, stats

import reversediff as rd
import reversediff.optimize
from tests.pitfalls.support import arr, check, close
from tests.support import central_differences

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

X = arr([0.5, 2])


class Degrees(np.ndarray):
    """Converts itself for ufuncs and functions, as an array with units does."""

    def __new__(cls, values):
        return np.asarray(values).view(cls)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return _wrapped(getattr(ufunc, method)(*map(_bare, inputs), **kwargs))

    def __array_function__(self, function, types, args, kwargs):
        return _wrapped(function(*map(_bare, args), **kwargs))


def _bare(value):
    return value.view(np.ndarray) if isinstance(value, Degrees) else value


def _wrapped(value):
    return value.view(Degrees) if type(value) is np.ndarray else value


SUBCLASSES = {
    "Degrees": Degrees,
    "matrix": np.matrix,
}


def added_into(a, b):
    a += b
    return a


def assigned(a, b):
    a[...] = b
    return a


@rd.primitive
def total(a, b):
    return a + b


WAYS_IN = {
    "right": lambda x, a: x * a,
    "left": lambda x, a: a * x,
    "scalar": lambda x, a: x[0] / a,
    "left of a scalar": lambda x, a: a - float(x[0]),
    "comparison": lambda x, a: a < x,
    "product": lambda x, a: a @ x,
    "in place": lambda x, a: added_into(x, a),
    "into it": lambda x, a: added_into(a.copy(), x),
    "assigned": lambda x, a: assigned(x, a),
    "assigned into it": lambda x, a: assigned(a.copy(), x),
    "ufunc": lambda x, a: np.hypot(x, a),
    "ufunc, first": lambda x, a: np.hypot(a, x),
    "outer": lambda x, a: np.add.outer(a, x),
    "function": lambda x, a: np.dot(a, x),
    "keyword": lambda x, a: np.average(x, weights=a),
    "method": lambda x, a: a.dot(x),
    "list": lambda x, a: np.concatenate([x, a]),
    "nested list": lambda x, a: np.array([[x, a]]),
    "key": lambda x, a: x[a.astype(int)],
    "out": lambda x, a: np.exp(x, out=a.copy()),
    "out of a function": lambda x, a: np.cumsum(x, out=a.copy()),
    "special": lambda x, a: special.xlogy(a, x),
    "distribution": lambda x, a: stats.norm.logpdf(a, x),
    "constructor": lambda x, a: type(a)(x),
    "view": lambda x, a: x.view(type(a)),
    "result": lambda x, a: a,
    "primitive": lambda x, a: total(x, a),
    "result of a primitive": lambda x, a: rd.primitive(lambda v: a * v[0])(x),
    "subtape": lambda x, a: rd.subtape(lambda u, v: u * v)(x, a),
}


@pytest.mark.parametrize("name", SUBCLASSES)
@pytest.mark.parametrize("f", WAYS_IN.values(), ids=list(WAYS_IN))
def test_meeting_a_tracked_value(f, name):
    with pytest.raises(rd.MissingRuleError, match=f"got a {name}") as caught:
        rd.jacobian(f, X, (SUBCLASSES[name]([0.0, 1.0]),))
    assert "test_subclasses.py" in str(caught.value)


AT_THE_DOOR = {
    "x": lambda tape, a: tape.gradient(a),
    "x of one call": lambda tape, a: rd.gradient(np.sum, a),
    "inside x": lambda tape, a: rd.grad(lambda p: p["a"].sum())({"a": a}),
    "args": lambda tape, a: rd.GradientTape(lambda x, a: x @ a, X, (X,)).gradient(X, a),
    "out": lambda tape, a: tape.gradient(X, out=a),
    "batch": lambda tape, a: tape.batch(a[None]),
    "vector": lambda tape, a: rd.hvp(np.prod, X, a),
    "Param": lambda tape, a: rd.Param(a),
    "tracked by hand": lambda tape, a: rd.track(a, rd.InstructionTape()),
}


@pytest.mark.parametrize("enter", AT_THE_DOOR.values(), ids=list(AT_THE_DOOR))
def test_at_the_door(record, enter):
    tape = record(lambda x: x @ x, X)
    tape.gradient(X)
    with pytest.raises(rd.MissingRuleError, match="got a Degrees"):
        enter(tape, Degrees(X.copy()))


def test_a_drop_in_leaves_one_to_scipy():
    angles = Degrees([0.5, 1.5])
    with pytest.warns(rd.ReverseDiffWarning, match="got a Degrees"):
        fit = reversediff.optimize.minimize(lambda x: np.sum((x[0] - angles) ** 2), [0.0])
    np.testing.assert_allclose(fit.x, [1], atol=1e-5)


def test_one_that_meets_no_tracked_value_keeps_its_meaning(record):
    masked = np.ma.masked_greater([1.0, 9.0], 5)

    def f(x):
        weights = np.ones(2)
        weights += masked
        return x[0] * (masked * np.ones(2)).sum() + x[1] * np.ma.array(weights, mask=[0, 1]).sum()

    check(record, f, ([1, 2], [1, 2]))


def test_a_memory_map_is_a_plain_array(record, tmp_path):
    data = np.memmap(tmp_path / "data", float, "w+", shape=2)
    data[:] = 3, 4
    check(record, lambda x: data @ x + np.sum(x * data) + data.dot(x), ([1, 2], [9, 12]))
    close(record(lambda x, d: x @ d, data, args=(data,)).gradient(data, data), [3, 4])


def test_another_array_that_answers_ufuncs_is_not_read_as_its_numbers():
    class Metres:
        def __array__(self, dtype=None, copy=None):
            return X

        def __array_ufunc__(self, ufunc, method, *inputs):
            return ufunc(*(1000 * X if x is self else x for x in inputs))

        def __rmul__(self, other):
            return np.multiply(other, self)

    close(rd.gradient(lambda x: np.sum(x * Metres() + np.add(x, Metres())), X), 1000 * X + 1)
    with pytest.raises(rd.MissingRuleError, match="Metres"):
        rd.gradient(lambda x: np.dot(x, Metres()), X)


class Percent:
    """Like pint's quantities, it answers in its own unit through a ufunc and in none otherwise."""

    def __array__(self, dtype=None, copy=None):
        return np.array(50.0)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        return ufunc(*(50.0 if x is self else 100 * x for x in inputs))

    def __radd__(self, other):
        return other + 0.5


@pytest.mark.parametrize(
    "add",
    [
        lambda x: x + Percent(),
        lambda x: Percent() + x,
        lambda x: x[0] + Percent(),
        lambda x: float(x[0]) + Percent(),
        lambda x: added_into(x * 1, Percent()),
    ],
    ids=["array", "reflected", "scalar", "float", "in place"],
)
def test_another_array_is_asked_in_the_way_that_numpy_asks(record, add):
    def f(x):
        return np.sum(add(x))

    check(record, f, ([1, 2], central_differences(f, X).round()))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, a: np.where(x > 1, x, a),
        lambda x, a: np.select([x > 1], [a], x),
        lambda x, a: np.clip(x, 0, a),
        lambda x, a: np.isclose(x, a) * x,
        lambda x, a: np.array_equal(x, a) * x,
        lambda x, a: np.trapezoid(x, dx=a),
        lambda x, a: np.linspace(x[0], a),
        lambda x, a: np.r_[x, a],
        lambda x, a: rd.primitive(lambda v: a)(x),
    ],
)
def test_another_array_is_refused_where_it_cannot_be_asked(use):
    with pytest.raises(rd.MissingRuleError, match="got a Percent"):
        rd.jacobian(use, X, (Percent(),))


def test_code_that_strips_a_unit_does_not_strip_the_derivative(record):
    class Unitless:
        def __array_ufunc__(self, ufunc, method, *inputs):
            return ufunc(*(3.0 if x is self else getattr(x, "value", x) for x in inputs))

    w = rd.Param(X)
    check(record, lambda x: np.sum(np.multiply(Unitless(), x)), ([1, 2], [3, 3]))
    close(rd.differentiate(lambda: np.sum(np.multiply(Unitless(), w))).grad(w), [3, 3])
