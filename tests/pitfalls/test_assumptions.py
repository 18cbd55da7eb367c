"""Roundabout ways of reading something, after each of which a tape must still notice a change.

A case builds a number that a function reads, `weight()`, and the changes that may be made to it.
"""

import contextlib
import copy
import functools
import io
import operator
import re
import sys
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, sparse, stats

import reversediff as rd

from .support import arr, close

X = arr([1, 2])
CASES, STEADY, DRAWING = {}, {}, {}


def case_of(table):
    return lambda build: table.setdefault(build.__name__, build)


case, steady, drawing = map(case_of, (CASES, STEADY, DRAWING))


def setting(holder, name):
    return lambda value: setattr(holder, name, value)


def module_with(source, **variables):
    module = ModuleType("settings_of_a_test")
    vars(module).update(variables)
    exec(source, vars(module))
    return module


def area(function):
    return integrate.quad(function, 0, 1)[0]


@case
def attribute_of_a_metaclass():
    class Meta(type):
        rate = 1.0

    class Model(metaclass=Meta):
        pass

    return lambda: Model.rate, setting(Meta, "rate"), setting(Model, "rate")


@case
def property_of_a_class():
    class Doubled:
        def __get__(self, instance, kind):
            return 2 * kind.base

    class Model:
        base, rate = 1.0, Doubled()

    return lambda: Model.rate, setting(Model, "base")


@case
def singleton():
    class Once(type):
        def __call__(cls):
            if not hasattr(cls, "only"):
                cls.only = super().__call__()
            return cls.only

    class Settings(metaclass=Once):
        rate = 1.0

    return lambda: Settings().rate, setting(Settings(), "rate")


@case
def attribute_that_a_module_gains():
    module = module_with("")
    return lambda: getattr(module, "rate", 1.0), setting(module, "rate")


@case
def getattr_of_a_module():
    module = module_with("base = 1.0\ndef __getattr__(name): return 2 * base")
    return lambda: module.rate, setting(module, "base")


@case
def formula_in_a_string():
    module = module_with("rate = 1.0\ndef weight(): return eval('2 * rate')")
    return module.weight, setting(module, "rate")


@case
def property_through_super():
    class Base:
        def __init__(self):
            self._rate = 1.0

        @property
        def rate(self):
            return self._rate

    class Model(Base):
        @property
        def rate(self):
            return 2 * super().rate

    model = Model()
    return lambda: model.rate, setting(model, "_rate")


@case
def method_of_a_mixin_through_super():
    class Left:
        def rate(self):
            return 2 * super().rate()

    class Right:
        def rate(self):
            return 1.0

    model = type("Model", (Left, Right), {})()
    return model.rate, lambda value: setattr(Right, "rate", lambda self: value)


@case
def operator_that_a_subclass_gains():
    class Base:
        def __float__(self):
            return 1.0

    class Rate(Base):
        pass

    rate = Rate()
    return lambda: float(rate), lambda value: setattr(Rate, "__float__", lambda self: value)


@case
def default_of_a_class_shadowed_for_a_callback():
    class Model:
        rate = 1.0

        def density(self, t):
            return self.rate * t

    model = Model()
    return lambda: area(model.density), setting(model, "rate")


@case
def constructor_run_by_a_callback():
    module = module_with(
        "rate = 1.0\nclass Model:\n def __init__(self): self.a = rate\n"
        "def density(t): return Model().a * t"
    )
    return lambda: area(module.density), setting(module, "rate")


@case
def attribute_of_a_callback():
    def density(t):
        return density.rate * t

    density.rate = 1.0
    return lambda: area(density), setting(density, "rate")


@case
def function_in_a_ufunc():
    data = SimpleNamespace(rate=1.0)
    scaled = np.frompyfunc(lambda t: data.rate * t, 1, 1)
    return lambda: scaled(2.0), setting(data, "rate")


@case
def objects_that_a_library_gets_lazily():
    items = [SimpleNamespace(rate=1.0), SimpleNamespace(rate=2.0)]

    def weight():
        first = sum(map(operator.attrgetter("rate"), (item for item in items[:1])))
        return first * sum(map(operator.attrgetter("rate"), reversed(items[1:])))

    return weight, setting(items[0], "rate"), setting(items[1], "rate")


@case
def cached_method():
    class Model:
        rate = 1.0

        @functools.lru_cache  # noqa: B019
        def table(self, *, size):
            return np.full(size, self.rate)

    model = Model()

    def renew(value):
        model.rate = value
        Model.table.cache_clear()

    return lambda: model.table(size=2)[0], renew, lambda x: model.table(size=2).fill(x)


@case
def cached_property():
    class Model:
        @functools.cached_property
        def table(self):
            return np.ones(2)

    model = Model()
    return lambda: model.table[0], lambda value: model.table.fill(value)


@case
def object_as_text():
    class Name:
        text = "1.0"

        def __str__(self):
            return self.text

    name = Name()
    return lambda: float(f"{name}"), lambda value: setattr(name, "text", str(value))


@case
def getattr_of_a_new_object():
    data = SimpleNamespace(rate=1.0)

    class Proxy:
        def __getattr__(self, name):
            return data.rate

    return lambda: Proxy().anything, setting(data, "rate")


@case
def decorator_and_class_inside_the_function():
    data, rate = SimpleNamespace(rate=1.0), 1.0

    def scaled(function):
        factor = data.rate
        return lambda: factor * function()

    def weight():
        class Local:
            value = rate

        @scaled
        def inner():
            return Local.value

        return inner()

    def rebind(value):
        nonlocal rate
        rate = value

    return weight, setting(data, "rate"), rebind


@case
def setter_reached_by_setattr():
    class Model:
        scale = 1.0
        rate = property(None, lambda self, value: setattr(self, "scaled", self.scale * value))

    model = Model()
    return lambda: setattr(model, "rate", 2.0) or model.scaled, setting(Model, "scale")


@case
def last_item_of_a_growing_list():
    items = [1.0, 2.0]
    return lambda: items[1] * items[-1], items.append


@case
def identity_of_arrays():
    data = SimpleNamespace(a=np.ones(2), b=np.ones(2))

    def change(value):
        data.b = data.a.copy() if data.b is data.a else data.a

    return lambda: 1.0 + (data.a is data.b), change


@case
def write_that_comes_to_reach_another_dict():
    data = SimpleNamespace(a={"rate": 1.0}, b={"rate": 1.0})

    def weight():
        data.a["rate"] = 3.0
        return data.b["rate"]

    def join(value):
        data.a["rate"], data.b = 1.0, data.a

    return weight, join


@case
def error_that_only_a_copy_raises():
    data = np.ones(2)

    def weight():
        try:
            return memoryview(data)[0]
        except TypeError:
            return 0.0

    return weight, data.fill


@case
def storage_of_changing_data():
    data = np.ones((2, 2), order="F")
    return lambda: data[0, 0] + data.flags.f_contiguous, data.fill


@case
def params_of_a_model():
    model = SimpleNamespace(first=rd.Param(np.ones(2)))
    return lambda: len(rd.params(model)), lambda x: setattr(model, f"{x}", rd.Param(np.ones(2)))


@case
def state_of_a_generator_that_is_put_back():
    rng = np.random.default_rng(0)

    def weight():
        state = rng.bit_generator.state
        draw = rng.normal()
        rng.bit_generator.state = state
        return draw

    return weight, lambda _: rng.normal()


@case
def generator_in_a_deep_copy():
    model = SimpleNamespace(rng=np.random.default_rng(0))
    return lambda: copy.deepcopy(model).rng.normal(), lambda _: model.rng.normal()


@case
def sparse_dictionary():
    matrix = sparse.dok_matrix(np.eye(2))
    return lambda: matrix.sum(), functools.partial(matrix.__setitem__, (0, 1))


@case
def list_sorted_in_place_by_a_key():
    items = [SimpleNamespace(rank=3.0, rate=1.0), SimpleNamespace(rank=1.0, rate=2.0)]

    def weight():
        ranked = list(items)
        ranked.sort(key=lambda item: item.rank)
        return ranked[0].rate

    return weight, setting(items[1], "rank")


@case
def objects_as_keys():
    class Site:
        rate = 1.0

    weights = {(site := Site()): 1.0}

    def weight():
        return sum(key.rate * value for key, value in weights.items())

    return weight, setting(site, "rate"), functools.partial(weights.__setitem__, site)


@case
def one_of_many_records():
    records = [{"rate": 1.0, "count": count} for count in range(300)]
    change = functools.partial(records[7].__setitem__, "rate")
    return lambda: sum(row["rate"] for row in records), change


def compare(record, build):
    """Give a tape and the plain function a set of objects each, and change both alike."""
    (weight, *changes), (plain, *twins) = build(), build()
    tape = record(lambda x: weight() * (x @ x), X)
    plain()
    for step in range(4 * len(changes) + 1):
        if step:
            for change in (changes, twins):
                change[step % len(changes)](step + 1.5)
        for _ in range(2):
            close(tape.gradient(X), 2 * plain() * X)
    return tape


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_noticed(record, name):
    compare(record, CASES[name])


def test_a_module_that_is_imported_inside_and_then_replaced(record, monkeypatch):
    def f(x):
        import settings_of_a_test

        return settings_of_a_test.rate * (x @ x)

    monkeypatch.setitem(sys.modules, "settings_of_a_test", module_with("rate = 1.0"))
    tape = record(f, X)
    monkeypatch.setitem(sys.modules, "settings_of_a_test", module_with("rate = 3.0"))
    close(tape.gradient(X), 6 * X)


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
