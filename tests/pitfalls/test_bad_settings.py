"""A setting means what it does to NumPy or SciPy, and one that they reject gives no number."""

import numpy as np
import pytest
from scipy import fft, linalg, signal, special

import reversediff as rd

X = np.array([[3.0, 1, 2], [0.5, 4, 1], [1, 2, 7]])

REJECTED = {
    "detrend": lambda x: signal.detrend(x, bp=[1.5]),
    "savgol_filter": lambda x: signal.savgol_filter(x, 3, 1.5),
    "rfft": lambda x: abs(fft.rfft(x, 2.5)),
    "rfftn": lambda x: abs(fft.rfftn(x, axes=[0.5, 1])),
    "tridiagonal": lambda x: linalg.eigvalsh_tridiagonal(x[0], x[1, :2], "i", (0.5, 1)),
    "round": lambda x: np.round(x, 1.5),
    "cov": lambda x: np.cov(x, fweights=[1.5, 2, 3]),
    "bincount": lambda x: np.bincount([0, 1, 1], x[0], 0.5),
    "vander": lambda x: np.vander(x[0], -1),
    "resize": lambda x: np.resize(x, -1),
    "order": lambda x: np.array(x, order="Z"),
    "casting": lambda x: np.stack([x, x], casting="any"),
    "kind": lambda x: np.sort(x, kind="bubble"),
}


@pytest.mark.parametrize("f", REJECTED.values(), ids=list(REJECTED))
def test_what_the_library_rejects_raises(f):
    for run in (f, lambda x: rd.vjp(f, x)):
        with pytest.raises((TypeError, ValueError)):
            run(X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.ravel("f"),
        lambda x: x[np.unravel_index(np.argmin(x), x.shape, "f")],
        lambda x: special.polygamma(1.5, x),
    ],
)
def test_an_odd_setting_means_what_it_does_to_the_library(f):
    np.testing.assert_array_equal(rd.vjp(f, X)[0], f(X))
