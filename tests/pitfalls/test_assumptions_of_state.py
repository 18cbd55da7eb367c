"""Functions that draw, count and keep values, and data that changes at no cost in recordings."""

import contextlib
import functools
import io
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import reversediff as rd

from .support import close
from .test_assumptions import X, cached_property, case_of, compare, setting

STEADY, DRAWING = {}, {}
steady, drawing = case_of(STEADY), case_of(DRAWING)


@drawing
def frozen_distribution():
    return (stats.multivariate_normal(0.0, seed=1).rvs,)


@drawing
def discrete_distribution():
    return (stats.rv_discrete(values=(range(100), np.full(100, 0.01)), seed=1).rvs,)


@drawing
def lines_of_a_file():
    lines = io.StringIO("\n".join(map(str, range(100))))
    return (lambda: float(next(lines)),)


@drawing
def count_seen_through_a_view():
    counts = {"calls": 0}
    view = counts.values()

    def weight():
        counts["calls"] += 1
        return sum(view)

    return (weight,)


@drawing
def end_of_a_log():
    log = [1.0, 1.0, 1.0]
    return (lambda: (log[-3], log.append(5.0))[0],)


@pytest.mark.parametrize("name", DRAWING)
def test_each_call_takes_the_next_number(record, name):
    (weight,), (plain,) = DRAWING[name](), DRAWING[name]()
    tape = record(lambda x: weight() * (x @ x), X)
    plain()
    for _ in range(4):
        close(tape.gradient(X), 2 * plain() * X)


@steady
def counts_and_logs_in_collections():
    counts, seen, latest, data = defaultdict(int, f=0), Counter(f=0), deque(maxlen=3), np.ones(2)

    def weight():
        counts["f"] += 1
        seen["f"] += 1
        latest.append(data[0])
        return data[0]

    return weight, data.fill


@steady
def count_spelt_in_full():
    model = SimpleNamespace(calls=0, rate=1.0)

    def weight():
        model.calls = model.calls + 1
        return model.rate

    return weight, setting(model, "rate")


@steady
def buffer_in_a_default():
    data = np.ones(2)
    return lambda link=np.exp, data=data, *, more=data: link(data[0]) + more[1], data.fill


@steady
def write_through_a_custom_setattr():
    class Model:
        rate = 1.0

        def __setattr__(self, name, value):
            super().__setattr__(name, value)

        def weight(self):
            self.latest = 2 * self.rate
            return self.latest

    model = Model()
    return model.weight, setting(model, "rate")


@steady
def errstate_and_a_pattern():
    data, pattern = np.ones(2), re.compile("a")
    return np.errstate(all="ignore")(lambda: data[0] * len(pattern.findall("aa"))), data.fill


@steady
def dict_that_is_updated():
    settings, data = {"a": 0.0, "b": 2.0}, np.ones(2)

    def weight():
        settings.update(zip("a", data, strict=False))
        return settings["a"] * settings["b"]

    return weight, data.fill


def settings_with_objects():
    settings = {"rate": 1.0, "link": np.exp, "model": SimpleNamespace(scale=1.0)}

    def weigh(rate, link, model):
        return link(rate / 10) * model.scale

    return lambda: weigh(**settings), settings


@steady
def rate_beside_objects():
    weight, settings = settings_with_objects()
    return weight, functools.partial(settings.__setitem__, "rate")


def test_the_objects_beside_an_input_are_followed(record):
    def build():
        weight, settings = settings_with_objects()
        rate, scale = (
            lambda value: settings.update(rate=value),
            lambda value: setattr(settings["model"], "scale", value),
        )
        return weight, scale, rate, lambda value: settings.update(link=lambda x: value * x)

    compare(record, build)


@pytest.mark.parametrize("name", STEADY)
def test_one_more_recording_serves_all_changes(record, name):
    assert compare(record, STEADY[name]).stats.recordings == 2


def test_a_buffer_in_a_partial_becomes_an_input(record):
    data = np.ones(2)
    tape = record(functools.partial(lambda a, x, b: a @ x + b @ x, data, b=data), X)
    for value in range(5):
        data.fill(value)
        close(tape.gradient(X), 2 * data)
    assert tape.stats.recordings == 2


def test_a_call_that_is_recorded_twice_has_its_effects_once(record):
    def build():
        state = SimpleNamespace(data=np.ones(2), rate=1.0, is_on=False, log=[])
        rng = np.random.default_rng(0)

        def f(x):
            if state.is_on:
                state.log.append(1)
                state.rate *= 1 + rng.random()
                state.data *= 2
            return state.rate * (state.data @ x)

        return f, state

    (f, state), (plain, twin) = build(), build()
    tape = record(f, X)
    for each in (state, twin):
        each.data[0], each.is_on = 3, True
    close(tape.value(X), plain(X))
    assert state.log == twin.log
    close(state.data, twin.data)


@pytest.mark.parametrize("key", [..., np.s_[::-1, 1]], ids=["whole", "column"])
@pytest.mark.parametrize("order", "CF")
def test_a_kept_view_of_changing_data_is_of_the_data_itself(record, key, order):
    model = SimpleNamespace(data=np.ones((2, 3), order=order))

    def f(x):
        model.kept = model.data[key]
        return model.kept.sum() * (x @ x)

    tape = record(f, X)
    model.data[0] = 2
    tape.gradient(X)
    model.data[:] = np.arange(6).reshape(2, 3)
    close(model.kept, model.data[key])


def test_frozen_records_closures_and_partials_are_left_plain():
    @dataclass(frozen=True)
    class Step:
        x: object

    log = []

    def f(x):
        doubled = 2 * x
        log.extend([Step(x), lambda: doubled, functools.partial(np.add, x)])
        return x @ x

    rd.gradient(f, X)
    assert [type(x) for x in (log[0].x, log[1](), log[2].args[0])] == [np.ndarray] * 3


def test_recording_does_not_read_a_half_built_object(record):
    class Labelled:
        def __init__(self, data):
            object.__setattr__(self, "labels", {"data": data})

        def __getattr__(self, name):
            with contextlib.suppress(KeyError):
                return self.labels[name]
            raise AttributeError(name)

    close(record(lambda x: Labelled(x).data @ x, X).gradient(X), 2 * X)


def test_an_object_in_a_result_is_the_one_of_this_call():
    passed_on = rd.compile(lambda x, model: (2 * x, model))
    for model in (SimpleNamespace(), SimpleNamespace()):
        assert passed_on(X, model)[1] is model


def test_filling_a_cached_property_leaves_a_recording():
    weight, _ = cached_property()
    assert rd.GradientTape(lambda x: weight() * (x @ x), X).stats.instructions


def test_preparing_gets_past_the_call_that_fills_a_cache():
    cache = {}

    def f(x):
        if "data" not in cache:
            cache["data"] = np.ones(2)
        return cache["data"] @ x

    assert rd.GradientTape(f, 2, compile=False).prepare(X).stats.instructions


def test_compiled_code_draws_at_each_call():
    numba = pytest.importorskip("numba")
    draw = numba.njit(lambda: np.random.random())
    tape = rd.GradientTape(lambda x: draw() * x[0], X)
    assert len({tape.gradient(X)[0] for _ in range(4)}) == 4


def count_in_an_object(x):
    model = SimpleNamespace(calls=0)

    @rd.subtape
    def step(x):
        model.calls += 1
        return 2 * x

    def per_call(total):
        return total / model.calls

    return per_call(step(step(step(x))).sum())


def count_in_a_cell(x):
    calls = 0

    @rd.subtape
    def step(x):
        nonlocal calls
        calls += 1
        return 2 * x

    return step(step(step(x))).sum() / calls


def length_of_a_log(x):
    log = []
    step = rd.subtape(lambda x: log.append(1) or 2 * x)
    return step(step(step(x))).sum() / len(log)


@pytest.mark.parametrize("f", [count_in_an_object, count_in_a_cell, length_of_a_log])
def test_a_caller_reads_what_a_subtape_counts(record, f):
    close(rd.gradient(f, X), [8 / 3] * 2)
    close(record(f, X).gradient(2 * X), [8 / 3] * 2)


def test_a_count_that_no_caller_reads_leaves_a_subtape_recorded_once():
    model, log = SimpleNamespace(calls=0, rate=2.0), []

    @rd.subtape
    def step(x):
        model.calls += 1
        log.append(1)
        return model.rate * x

    close(rd.gradient(lambda x: model.rate * step(step(step(x))).sum(), X), [16, 16])
    assert model.calls == len(log) == 1


@pytest.mark.parametrize("first", [1, -1], ids=["stored first", "read first"])
@pytest.mark.parametrize("kind", ["attribute", "log"])
def test_one_path_reads_what_another_stores(record, kind, first):
    model, log = SimpleNamespace(last=1.0), [1.0]

    def f(x):
        if x[0] < 0:
            return (log[-1] if kind == "log" else model.last) * x[1]
        model.last = x[0]
        log.append(x[0])
        return x[1]

    tape = record(f, first * X)
    with pytest.warns(rd.ReverseDiffWarning, match="reads what another stores"):
        tape.gradient(-first * X)
        for scale in (2, 3, 4):
            tape.gradient(scale * X)
            close(tape.gradient(-X), [0, scale])


def test_taking_a_plain_value_runs_the_function_once(record):
    last = np.array([0.7, 1.3])

    def f(x):
        before = last.copy()
        last[:] = rd.value(x)
        return before @ x

    tape = record(f, np.ones(2))
    for step in range(2, 5):
        assert list(tape.gradient(np.full(2, float(step)))) == [step - 1] * 2


@pytest.mark.parametrize("arm", [lambda x: x[1], lambda x: 5.0 + x[1]])
def test_state_at_a_tie_is_that_of_the_call(record, arm):
    state = {"scale": 1.0}

    def f(x):
        state["scale"] *= 1 + 1e-3
        return state["scale"] * (arm(x) if x[0] == 0 else np.abs(x[0]) + x[1])

    tape = record(f, np.ones(2))
    expected = state["scale"] * (1 + 1e-3)
    try:
        gradient = tape.gradient(np.array([0.0, 1.0]))
    except rd.ReverseDiffError as error:
        assert "test_assumptions_of_state.py" in str(error)
    else:
        assert gradient[1] == expected
