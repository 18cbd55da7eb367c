"""The steps of a search have another derivative than the minimum that it finds."""

import numpy as np
import pytest
from scipy import optimize

import reversediff as rd
from tests.pitfalls.support import arr, close

SEARCHES = {
    "golden": optimize.golden,
    "brent": optimize.brent,
    "bounded": lambda f: optimize.fminbound(f, 0, 3),
    "by name": lambda f: optimize.fmin_powell(func=f, x0=0.5, disp=False)[0],
    "grid": lambda f: optimize.brute(f, [(0, 3)], Ns=301, finish=None),
    "leastsq": lambda f: optimize.leastsq(lambda z: f(z) + 0.1, [0.5])[0][0],
}


def objective(p):
    return lambda z: np.sum(np.exp(z) - p * z)


@pytest.mark.parametrize("search", SEARCHES.values(), ids=list(SEARCHES))
def test_a_search_is_refused_and_the_way_round_is_right(search):
    with pytest.raises(rd.LostDerivativeError, match=r"test_searches.py:\d+(.|\n)*minimize"):
        rd.gradient(lambda p: search(lambda z: objective(p[0])(z)), arr([np.e]))

    def best(p):
        start = search(objective(rd.value(p[0])))
        return optimize.minimize(objective(p[0]), start).x[0]

    close(rd.gradient(best, arr([np.e])), [1 / np.e], 1e-3)
