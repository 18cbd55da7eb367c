"""What primitives, skipped functions and scalar maps read beside their arrays."""

import numpy as np
import pytest

import reversediff as rd

from .support import arr, close

X = arr([1, 2])


class Model:
    def __init__(self, rate):
        self.rate = rate


@rd.skip
def rate_of(model, x=None):
    return model.rate


def test_two_objects_of_one_class_are_two_calls(record):
    a, b = Model(1.0), Model(10.0)
    tape = record(lambda x: rate_of(a, x) * x[0] + rate_of(b, x) * x[1], X)
    close(tape.gradient(X), [1, 10])
    b.rate = 20.0
    close(tape.gradient(X), [1, 20])
    assert tape.stats.recordings == 1


def test_an_object_that_is_swapped(record):
    model = Model(1.0)
    closing = record(lambda x: rate_of(model, x) * x[0], X)
    given = record(lambda x, model: rate_of(model, x) * x[0], X, args=(model,))
    model = Model(2.0)
    close(closing.gradient(X), [2, 0])
    close(given.gradient(X, model), [2, 0])


def test_a_call_with_nothing_tracked(record):
    model, rng, twin = Model(1.0), np.random.default_rng(0), np.random.default_rng(0)
    tape = record(lambda x: rate_of(model) * x[0], X)
    model.rate = 2.0
    close(tape.gradient(X), [2, 0])
    noisy = record(lambda x: rd.skip(lambda: rng.normal(size=2))() @ x, X)
    close([noisy.gradient(X), noisy.gradient(X)], twin.normal(size=(3, 2))[1:])


def setting_rates():
    model = Model(0.0)

    def f(x):
        total = 0
        for model.rate in (1.0, 2.0):
            total += rate_of(model, x) * x[0]
        return total

    return f


def test_what_the_function_sets_for_a_primitive(record):
    close(record(setting_rates(), X).gradient(X), [3, 0])


def test_what_a_primitive_sets_for_the_function(record):
    model = Model(1.0)

    @rd.skip
    def solve(x):
        model.rate = float(x[0])
        return 1.0

    tape = record(lambda x: solve(x) * model.rate * x[1], X)
    close(tape.gradient(3 * X), [0, 3])


def test_a_generator_that_each_call_seeds_for_a_primitive(record):
    draw = rd.skip(lambda rng, x: rng.normal(size=2))
    tape = record(lambda x: draw(np.random.default_rng(0), x) @ x, X)
    close(tape.gradient(X), np.random.default_rng(0).normal(size=2))


def test_a_primitive_may_keep_state_for_its_rule(record):
    kept = Model(None)

    @rd.primitive
    def square(x):
        kept.rate = 2 * x
        return x**2

    square.vjp(lambda adjoint, out, x: (adjoint * kept.rate,))
    tape = record(lambda x: square(x).sum(), X)
    for scale in (1, 2, 3):
        close(tape.gradient(scale * X), 2 * scale * X)
    assert tape.stats.recordings == 1


@pytest.mark.parametrize("size", [1, 3])
def test_a_scalar_map_draws_for_each_element(size):
    rng = np.random.default_rng(0)
    noisy = rd.forward(lambda value: value * rng.normal())
    gradient = rd.gradient(lambda x: noisy(x).sum(), np.ones(size))
    close(gradient, np.random.default_rng(0).normal(size=size))


def test_a_primitive_in_a_subtape_with_nothing_tracked(record):
    model = Model(1.0)
    scaled = rd.subtape(lambda a, b: rate_of(model, a) * b)
    constant = record(lambda x: scaled(1.0, 2.0) * x[0], X)
    mixed = record(lambda x: scaled(1.0, x[0]), X)
    model.rate = 3.0
    close(constant.gradient(X), [6, 0])
    close(mixed.gradient(X), [3, 0])


def test_what_a_checkpoint_sets_for_a_primitive():
    f = setting_rates()
    with pytest.warns(rd.ReverseDiffWarning, match="for a primitive to read"):
        close(rd.gradient(rd.checkpoint(f), X), [3, 0])


def test_a_checkpoint_that_keeps_its_values_has_its_effects_once():
    model, log, rng = Model(None), [], np.random.default_rng(0)

    @rd.checkpoint
    def layer(x):
        model.rate = x * rng.normal()
        log.append(x)
        return x**2

    with pytest.warns(rd.ReverseDiffWarning, match="stores tracked values"):
        gradient = rd.gradient(lambda x: layer(x).sum() + model.rate.sum(), X)
    close(gradient, 2 * X + np.random.default_rng(0).normal())
    close(log, [X])


scale = 1.0


def test_a_global_that_changes_under_a_rule_is_refused(monkeypatch):
    scaled = rd.primitive(lambda x: scale * x)
    scaled.vjp(lambda adjoint, out, x: (scale * adjoint,))

    def f(x):
        first = scaled(x)
        monkeypatch.setitem(globals(), "scale", 2.0)
        return first @ scaled(x)

    with pytest.raises(rd.ReverseDiffError, match="`scale`, which changed"):
        rd.gradient(f, X)
