"""The rows of the rule tests. Each module here has a dictionary named CASES."""

import importlib
import math
import pkgutil

import numpy as np


def uniform(low, high, *shape):
    return lambda rng: rng.uniform(low, high, shape)


def real(*shape):
    return uniform(-2, 2, *shape)


def positive(*shape):
    return uniform(0.5, 2, *shape)


def unit(*shape):
    return uniform(0.1, 0.9, *shape)


class Case:
    """A function, and how to draw each of its inputs. `f` takes them all as one flat vector."""

    def __init__(self, function, *draws):
        self._draws = draws
        shapes = [np.shape(draw(np.random.default_rng(0))) for draw in draws]

        def f(x):
            inputs, start = [], 0
            for shape in shapes:
                size = math.prod(shape)
                inputs.append(x[start : start + size].reshape(shape) if shape else x[start])
                start += size
            return function(*inputs)

        self.f = f

    def draw(self, rng):
        return np.concatenate([np.ravel(draw(rng)) for draw in self._draws])


def all_cases():
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {
        f"{name}: {title}": case
        for name in names
        for title, case in importlib.import_module(f"{__name__}.{name}").CASES.items()
    }
