"""Roundabout ways of reading something, after each of which a tape must still notice a change.

A case builds a number that a function reads, `weight()`, and the changes that may be made to it.
"""

import copy
import functools
import operator
import sys
import threading
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, sparse

import reversediff as rd

from .support import arr, close

X = arr([1, 2])
CASES = {}


def case_of(table):
    return lambda build: table.setdefault(build.__name__, build)


case = case_of(CASES)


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
def object_called_by_a_callback():
    class Model:
        rate = 1.0

        def __call__(self, t):
            return self.rate * t

    model = Model()
    return lambda: area(lambda t: model(t) + 1), setting(model, "rate")


@case
def caches_read_by_a_callback():
    class Model:
        table = functools.cached_property(lambda self: np.ones(1))

    model, table = Model(), functools.cache(lambda: np.ones(1))
    changes = lambda x: model.table.fill(x), lambda x: table().fill(x)
    return lambda: area(lambda t: model.table[0] * table()[0] * t), *changes


@case
def thread_local_read_by_a_callback():
    data, rate_of = threading.local(), operator.attrgetter("rate")
    data.rate = 1.0
    return lambda: area(lambda t: rate_of(data) * t), setting(data, "rate")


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
