"""What Python and its standard library read by themselves, with no instruction to show it."""

import abc
import bisect
import decimal
import functools
import heapq
import logging
import queue
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Protocol, runtime_checkable

import numpy as np
import pytest

import reversediff as rd

from .support import close
from .test_assumptions import X, area, case_of, compare, setting

CASES = {}
case = case_of(CASES)


@case
def first_truth_value():
    class Model:
        pass

    model = Model()
    return lambda: 2.0 if model else 3.0, lambda _: setattr(Model, "__bool__", lambda self: False)


@case
def first_constructor():
    class Model:
        rate = 1.0

    def change(value):
        Model.__init__ = lambda self: setattr(self, "rate", value)

    return lambda: Model().rate, change


@case
def hook_for_subclasses():
    settings = SimpleNamespace(rate=1.0)

    class Base:
        def __init_subclass__(cls):
            cls.rate = settings.rate

    def weight():
        class Model(Base):
            pass

        return Model.rate

    return weight, setting(settings, "rate")


@case
def protocol():
    @runtime_checkable
    class Rated(Protocol):
        rate: float

    model = SimpleNamespace()
    return lambda: 1.0 + isinstance(model, (int, Rated)), setting(model, "rate")


@case
def class_that_is_registered():
    kind, model = abc.ABCMeta("Kind", (), {"__module__": __name__}), SimpleNamespace()
    return lambda: 1.0 + isinstance(model, kind), lambda _: kind.register(SimpleNamespace)


def hashing(display):
    @dataclass(unsafe_hash=True)
    class Site:
        rank: float

    a, b = Site(1.0), Site(1.0)
    return lambda: len(display(a, b)), setting(a, "rank")


for name, display in {
    "set": lambda a, b: {a, b},
    "dict": lambda a, b: {a: 0, b: 0},
    "set_comprehension": lambda *sites: {(site, 0) for site in sites},
    "dict_comprehension": lambda *sites: {site: rank for rank, site in enumerate(sites)},
}.items():
    CASES[f"hash_in_a_{name}"] = functools.partial(hashing, display)


@case
def level_of_a_logger():
    log = logging.Logger("steering", logging.ERROR)
    log.manager = logging.Manager(log)
    log.manager.loggerDict["steering"] = log
    return lambda: 1.0 + log.isEnabledFor(logging.INFO), lambda value: log.setLevel(int(value))


@case
def order_in_memory():
    model = SimpleNamespace(data=np.arange(6.0).reshape(2, 3))

    def change(value):
        model.data = model.data.copy("CF"[int(value) % 2])

    return lambda: model.data.ravel("K")[1], change


@case
def key_that_is_equal():
    model = SimpleNamespace(rates={1: 1.0})

    def change(value):
        model.rates = {(1, True)[int(value) % 2]: 1.0}

    return lambda: 1.0 + sum(type(key) is bool for key in model.rates), change


@case
def first_default():
    def rate(*, value):
        return value

    def weight():
        try:
            return rate()
        except TypeError:
            return 1.0

    return weight, lambda value: setattr(rate, "__kwdefaults__", {"value": value})


@case
def stale_cache_keyed_by_an_input():
    model = SimpleNamespace(key=0.0, rate=1.0)
    cached = functools.cache(lambda key: key + model.rate)

    def change(value):
        model.key, model.rate = value % 2, value

    return lambda: cached(2 * model.key), change


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_noticed(record, name):
    compare(record, CASES[name])


def test_the_decimal_context(record):
    ones = [decimal.Decimal(1)] * 6
    with decimal.localcontext() as context:
        tapes = [
            (record(lambda x: float(decimal.Decimal(1) / 3) * x[0], X), ()),
            (record(lambda x: float(max(ones) / 3) * x[0], X), ()),
            (record(lambda x, one: float(one / 3) * x[0], X, args=(ones[0],)), ones[:1]),
        ]
        context.prec = 1
        for tape, args in tapes:
            close(tape.gradient(X, *args), [0.3, 0])


def test_a_library_that_is_patched_under_a_callback(record, monkeypatch):
    tape = record(lambda x: area(lambda t: np.emath.sqrt(t * t)) * x[0], X)
    monkeypatch.setattr(np.emath, "sqrt", np.positive)
    close(tape.gradient(X), [1 / 3, 0])


def test_heaps_and_queues_are_left_plain():
    heap, ranked, waiting = [], [], queue.Queue()

    def f(x):
        heapq.heappush(heap, (0, x))
        bisect.insort(ranked, (0, x))
        waiting.put(x)
        return x @ x

    rd.gradient(f, X)
    assert {type(heap[0][1]), type(ranked[0][1]), type(waiting.get())} == {np.ndarray}
