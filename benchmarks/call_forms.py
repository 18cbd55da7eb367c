"""What one small model costs in each form of call. As a script, it prints the manual's table."""

import timeit
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd

import reversediff as rd

TIMES, X = np.linspace(0, 4, 40), np.array([2.0, 1.3, 0.1])
OBSERVED = np.cos(TIMES)


@dataclass
class Decay:
    height: float
    rate: float
    floor: float


def misfit(p, times, observed):
    height, rate, floor = p
    return np.sum((height * np.exp(-rate * times) + floor - observed) ** 2)


def closed_over(p):
    return misfit(p, TIMES, OBSERVED)


def gradient_of(f, x, *args):
    return partial(rd.GradientTape(f, x, args, compile=True).gradient, x, *args)


def with_a_param():
    observed = rd.Param(OBSERVED)
    return gradient_of(lambda p: misfit(p, TIMES, observed), X)


def after_a_change():
    held = SimpleNamespace(observed=OBSERVED)
    call = gradient_of(lambda p: misfit(p, TIMES, held.observed), X)
    held.observed = 2 * OBSERVED
    return call


FORMS = {
    "an array, with the data closed over": lambda: gradient_of(closed_over, X),
    "a list": lambda: gradient_of(closed_over, X.tolist()),
    "a dict of floats": lambda: gradient_of(
        lambda p: closed_over(p.values()), vars(Decay(*X.tolist()))
    ),
    "a dataclass": lambda: gradient_of(
        lambda p: closed_over((p.height, p.rate, p.floor)), Decay(*X.tolist())
    ),
    "arrays in `args`": lambda: gradient_of(misfit, X, TIMES, OBSERVED),
    "a DataFrame in `args`": lambda: gradient_of(
        lambda p, d: misfit(p, d["t"], d["y"]), X, pd.DataFrame({"t": TIMES, "y": OBSERVED})
    ),
    "a Param": with_a_param,
    "closed-over data that has changed": after_a_change,
    "`compile(grad(f))`": lambda: partial(rd.compile(rd.grad(misfit)), X, TIMES, OBSERVED),
}


def warmed(form):
    timeit.timeit(call := FORMS[form](), number=30)
    return call


class CallForms:
    params = [list(FORMS)]
    param_names = ["form"]

    def setup(self, form):
        self.call = warmed(form)

    def time_gradient(self, form):
        self.call()


if __name__ == "__main__":
    calls = list(map(warmed, FORMS))
    rounds = [[timeit.timeit(call, number=300) / 300 for call in calls] for _ in range(9)]
    best = np.min(rounds, axis=0)
    print("| Form | µs | Against the first |\n| --- | --: | --: |")
    for form, seconds in zip(FORMS, best, strict=True):
        print(f"| {form} | {1e6 * seconds:.2f} | {seconds / best[0]:.1f} |")
