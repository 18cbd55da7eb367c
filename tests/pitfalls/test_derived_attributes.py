"""An attribute that a dataclass computed from a differentiated field is not a constant."""

import functools
import math
from dataclasses import InitVar, dataclass

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import reversediff as rd
from tests.pitfalls.support import arr, close


def prepare(model):
    model.outside = model.scale**2


@dataclass
class Base:
    scale: float

    def __post_init__(self):
        self.inherited = 1 / self.scale


@dataclass
class Model(Base):
    weights: np.ndarray
    size: int = 3
    given: InitVar[float] = 5.0

    def __post_init__(self, given):
        super().__post_init__()
        if self.scale < 0:
            raise ValueError("the scale must be positive")
        np.testing.assert_array_less(0, self.weights)
        self.variance = self.scale**2
        twice = 2 * self.scale
        self.by_a_local, self.count = math.exp(twice), int(twice)
        self.view = self.weights[::-1]
        self.filled = np.zeros(2)
        self.filled[0] = self.scale
        self.appended = []
        for weight in self.weights:
            self.appended.append(weight)
        self.closure = lambda t: self.scale * t
        self.spline = CubicSpline([0, 1], self.weights)
        self.returned = self.cubed()
        self.store(self.scale)
        object.__setattr__(self, "frozen", self.scale + 1)
        self.grid = np.linspace(0, 1, self.size)
        self.as_long = np.arange(1.0, len(self.weights) + self.weights.shape[0])
        self.kept = given

    def cubed(self):
        return self.scale**3

    def store(self, value):
        self.stored = value

    @functools.cached_property
    def cached(self):
        return self.scale**2


@dataclass
class Prepared:
    scale: float

    def __post_init__(self):
        prepare(self)


@dataclass(init=False)
class ByHand:
    scale: float

    def __init__(self, scale):
        self.scale, self.variance = scale, scale**2


USES = {
    "arithmetic": lambda m: m.variance + m.scale,
    "reflected": lambda m: m.scale * m.inherited,
    "math": lambda m: math.log(m.by_a_local),
    "ufunc": lambda m: np.hypot(m.scale, m.frozen),
    "function": lambda m: np.dot(m.view, m.weights),
    "array": lambda m: np.sum(np.ones(2) * m.filled),
    "method": lambda m: m.filled.sum(),
    "iteration": lambda m: sum(m.appended),
    "closure": lambda m: m.closure(2.0),
    "object": lambda m: m.spline(0.5),
    "result": lambda m: m.returned,
    "list": lambda m: np.sum([m.stored, m.scale]),
}


@pytest.mark.parametrize("use", USES.values(), ids=list(USES))
def test_using_one_is_refused(use):
    model = Model(3.0, arr([1, 2]))
    use(model)
    with pytest.raises(rd.LostDerivativeError, match=r"uses Model\.\w+") as caught:
        rd.grad(lambda nest: use(nest["model"]))({"model": model})
    assert "test_derived_attributes.py" in str(caught.value)
    assert model.variance == 9


@pytest.mark.parametrize(("kind", "name"), [(Prepared, "outside"), (ByHand, "variance")])
def test_one_set_by_other_code_is_refused(kind, name):
    with pytest.raises(rd.LostDerivativeError, match=name):
        rd.GradientTape(lambda m: m.scale * getattr(m, name), kind(3.0))


def test_with_no_source_every_float_is_refused():
    scope = {}
    exec("def __post_init__(self): self.variance = self.scale**2", scope)
    kind = dataclass(type("Typed", (Base,), {"__post_init__": scope["__post_init__"]}))
    with pytest.raises(rd.LostDerivativeError, match="variance"):
        rd.grad(lambda m: m.scale * m.variance)(kind(3.0))


def test_other_attributes_serve_as_they_are(record):
    def f(m):
        return m.scale * (m.grid.sum() + m.as_long.sum() + m.kept + m.later + m.count) + m.cached

    def made(scale):
        model = Model(scale, arr([1, 2]))
        model.later = 0.25
        return model

    tape = record(f, made(3.0))
    close(tape.gradient(made(3.0)).scale, 12.75 + 6 + 6)
    close(tape.gradient(made(4.0)).scale, 12.75 + 8 + 8)


def test_a_dataclass_that_is_not_differentiated_keeps_them(record):
    tape = record(lambda x, m: x[0] * m.variance, (1,))
    for scale in 3.0, 4.0:
        close(tape.gradient(np.ones(1), Model(scale, arr([1, 2]))), [scale**2])
