"""Objects in `args` that are changed in place, wherever they keep what changed."""

import dataclasses
import threading
from functools import cached_property, partial
from types import SimpleNamespace

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import close


class Locked:
    __slots__ = ("lock", "weights")

    def __init__(self):
        self.lock = threading.Lock()


class Reticent:
    def __getstate__(self):
        return {}


class Options(dict):
    pass


@dataclasses.dataclass
class Model:
    log_scale: float = 0.0

    @cached_property
    def scale(self):
        return np.exp(self.log_scale)


def with_weights(holder):
    holder.weights = np.ones(2)
    return holder


HOLDERS = {
    "slots": (lambda: with_weights(Locked()), lambda held: held.weights),
    "own pickling": (lambda: with_weights(Reticent()), lambda held: held.weights),
    "dict subclass": (lambda: with_weights(Options()), lambda held: held.weights),
    "dataclass": (lambda: with_weights(Model()), lambda held: held.weights),
    "beside a lambda": (lambda: SimpleNamespace(a=[lambda: 0, np.ones(2)]), lambda held: held.a[1]),
    "partial": (lambda: partial(lambda w: w, np.ones(2)), lambda held: held()),
    "record array": (lambda: np.ones(2, [("w", float)]), lambda held: held["w"]),
}


@pytest.mark.parametrize(("make", "weights_of"), HOLDERS.values(), ids=list(HOLDERS))
def test_a_change_in_place_records_again(record, make, weights_of):
    held, x = make(), np.ones(2)
    tape = record(lambda x, held: x @ weights_of(held), x, args=(held,))
    close(tape.gradient(x, held), [1, 1])
    assert tape.stats.recordings == 1
    weights_of(held)[:] = 5
    close(tape.gradient(x, held), [5, 5])


def test_a_cached_property_of_x_is_computed_again():
    model = Model(np.log(3))
    close(model.scale, 3)
    close(rd.gradient(lambda model: model.scale, model).log_scale, 3)


def test_a_float_argument_in_a_key(record):
    slopes = {"at 0.5": 1, "at 1.5": 2}
    tape = record(lambda x, level: x * slopes[f"at {level}"], 1.0, args=(0.5,))
    close(tape.gradient(1.0, 1.5), 2)
