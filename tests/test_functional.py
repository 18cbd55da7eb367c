"""grad, value_and_grad, and compile on functions."""

import dataclasses
import types

import numpy as np
import pytest

import reversediff as rd
from tests.support import EXECUTORS, assert_close

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(params=["eager", *EXECUTORS])
def made(request):
    """Leaves a function as it is, or keeps its recordings on one executor."""

    def make(function):
        if request.param == "eager":
            return function
        kept = rd.compile(function)
        kept._tape = EXECUTORS[request.param](kept._tape)
        return kept

    return make


def weighted(a, b, power=2, *, scale=1.0):
    """A docstring."""
    return scale * np.sum(a**power * b)


def test_argnums_choose_and_order_the_gradients(made):
    assert_close(made(rd.grad(weighted))(X, -X), -2 * X**2)
    assert_close(made(rd.grad(weighted, -1))(X, -X), X**2)
    by_b, by_a = made(rd.grad(weighted, (1, 0)))(X, 2, 3)
    assert_close(by_a, 6 * X**2)
    assert_close(by_b, 36)
    (by_a,) = made(rd.grad(weighted, [0]))(X, 1.0)
    assert_close(by_a, 2 * X)


def test_keywords_reach_the_function(made):
    both = made(rd.value_and_grad(weighted))
    for scale, power in [(2.0, 2), (3.0, 2), (3.0, 1)]:
        value, gradient = both(X, b=X, power=power, scale=scale)
        assert_close(value, weighted(X, X, power, scale=scale))
        assert_close(gradient, scale * power * X**power)


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    is_squared: bool


def test_a_tuple_is_one_structure_and_settings_pass_through(made):
    def f(model):
        (layer, _), bias = model
        return np.sum(layer.weights**2 if layer.is_squared else layer.weights) * bias["b"]

    gradient = made(rd.grad(f))
    for is_squared, want in [(True, 4 * X), (False, np.full(3, 2))]:
        (layer, unused), bias = gradient(([Layer(X, is_squared), X], {"b": 2.0, "name": "n"}))
        assert (layer.is_squared, bias["name"]) == (is_squared, "n")
        assert_close(layer.weights, want)
        assert_close(unused, np.zeros(3))


def test_a_constant_has_a_zero_gradient(made):
    assert made(rd.value_and_grad(lambda x: 7))(2) == (7, 0)


def test_aux_is_plain_current_and_follows_the_path(made):
    def f(x):
        aux = {"twice": 2 * x, "top": np.argmax(x), "same": x} if x[0] > 0 else ["negative", x[0]]
        return np.sum(x**2), aux

    both = made(rd.value_and_grad(f, has_aux=True))
    for x in (X, X[::-1]):
        (value, aux), gradient = both(x)
        assert type(aux["twice"]) is np.ndarray and not np.shares_memory(aux["same"], x)
        assert (value, aux["top"]) == (14, np.argmax(x))
        assert_close([aux["twice"], gradient], [2 * x, 2 * x])
        assert both(-x)[0] == (14, ["negative", -x[0]])


def test_misuse_is_named(made):
    with pytest.raises(TypeError, match=r"a pair, \(value, aux\)"):
        made(rd.value_and_grad(np.sum, has_aux=True))(X)
    hidden = rd.value_and_grad(lambda x: (x[0], types.SimpleNamespace(x=x)), has_aux=True)
    with pytest.raises(TypeError, match="cannot be taken apart"):
        made(hidden)(X)
    with pytest.raises(TypeError, match="more positional arguments than the 1 given"):
        made(rd.grad(weighted, 1))(X, b=X)
    with pytest.raises(ValueError, match="twice"):
        made(rd.grad(weighted, (0, -2)))(X, X)
    with pytest.raises(TypeError, match="numbers or arrays"):
        made(rd.grad(len))("text")
    with pytest.raises(ValueError, match="one number"):
        made(rd.grad(np.sin))(X)


def test_what_is_not_a_function_is_refused_at_once():
    for make in (rd.grad, rd.compile):
        with pytest.raises(TypeError, match="got a ndarray"):
            make(X)
    with pytest.raises(TypeError, match="argnums"):
        rd.grad(weighted, 1.0)


def test_functions_nest(made):
    assert_close(made(rd.grad(rd.grad(rd.grad(np.sin))))(1.0), -np.cos(1))
    assert_close(rd.grad(made(rd.grad(np.sin)))(1.0), -np.sin(1))
    outer = made(rd.grad(lambda a: a * made(rd.grad(lambda b: a * b * b))(3.0)))
    assert_close([outer(2.0), outer(1.0)], [24, 12])


def test_aux_can_be_differentiated_from_outside(made):
    inner = made(rd.value_and_grad(lambda x: (x, x**3), has_aux=True))
    assert_close(rd.grad(lambda x: inner(x)[0][1])(2.0), 12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_function_compiles_even_one_that_takes_gradients(made):
    def loss(w):
        return np.sum(np.where(w > 0, np.sqrt(w), w))

    step = made(lambda state, rate: {"w": state["w"] - rate * rd.grad(loss)(state["w"]), "n": 1})
    for w, rate, want in [([1, 4], 1.0, [0.5, 3.75]), ([-1, 0], 0.5, [-1.5, -0.5])]:
        state = step({"w": np.array(w, float)}, rate)
        assert_close(state["w"], want)
        assert state["n"] == 1


def test_a_compiled_function_keeps_a_bounded_cache_of_signatures():
    calls = []
    gradient = rd.compile(rd.grad(lambda x: calls.append(x.shape) or np.sum(x**2)))
    with rd.limits(paths=2):
        for size in (1, 2, 1, 2, 3, 2, 1):
            for _ in range(10):
                assert_close(gradient(X[:size]), 2 * X[:size])
    assert calls == [(1,), (2,), (3,), (1,)]
    assert gradient.stats.compiled
    gradient.cache_clear()
    gradient(X[:1])
    assert len(calls) == 5


def test_wrappers_pass_for_their_function_and_bind_as_methods(made):
    class Model:
        scale = 2.0
        gradient = made(rd.grad(lambda self, x: self.scale * x**2, 1))

    assert_close(Model().gradient(3.0), 12)
    function = made(rd.grad(weighted))
    assert (function.__name__, function.__doc__) == ("weighted", "A docstring.")


def test_a_compiled_gradient_shows_its_source():
    gradient = rd.compile(rd.grad(weighted, 1))
    gradient(X, X)
    exec(gradient.source(), namespace := {})
    assert_close(namespace["derivative"](X, 2 * X)[1], 4 * X**2)
    assert gradient.to_dot().startswith("digraph")
