"""Masked arrays against NumPy itself: masks, data and dtypes, replayed at a new point."""

import numpy as np
import pytest

import reversediff as rd
from tests.labelled import X, assert_as_library, cases
from tests.pitfalls.support import check
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ma = np.ma
SEEN = ma.masked_invalid([1.0, np.nan, 3.0, 2.0])
GRID = ma.array(np.arange(1.0, 13).reshape(3, 4), mask=[[0, 1, 0, 0], [0, 1, 1, 0], [0, 1, 0, 1]])
WHOLE = ma.array([4.0, 3.0, 1.0, 2.0])


def described(result):
    if not isinstance(result, ma.MaskedArray):
        return np.asarray(result, float), (np.shape(result), np.asarray(result).dtype)
    parts = [
        result.filled(0),
        ma.getmaskarray(result),
        np.where(abs(result.data) < 1e9, result.data, 0),
    ]
    return np.array(parts, float), (result.shape, result.dtype, float(result.fill_value))


def function(case):
    source = f"lambda x, s=SEEN, g=GRID: (lambda m, t: {case})(s * x, g - x)"
    return eval(source, globals())


ARITHMETIC = """
    m; x - s; s / x; x[0] / (s - 1); t**2; x**g; (t - 2) ** 0.5; -m; abs(t); m + t; m % 1.1
    m // 0.7; m > 2; m == s; np.exp(m); np.log(m - 2); np.sqrt(t - 2); np.maximum(x, s)
    np.divide(x, s - 1); ma.log(x - 1); ma.sqrt(m - 2); ma.divide(x, s - 1); ma.power(x - 1, 0.5)
    ma.exp(m); ma.add(x, s); m.clip(1, 3); np.clip(m, x[0], None); m.round(1)
    m.astype(np.float32).dtype.itemsize * x
"""
REDUCED = """
    m.sum(); m.mean(); m.var(); m.std(ddof=1); m.min(); m.max(); m.prod(); m.count(); m.argmax()
    t.sum(0); t.mean(axis=0); t.var(1); t.std(axis=0); t.max(0); t.min(1, keepdims=True); t.count(0)
    np.sum(m); np.mean(t, 1); np.std(t); np.amax(t); np.cumsum(t, 1); m.cumprod(); t.anom(0)
    m.ptp(); (m > 2).any(); (m > 2).sum(); ma.sum(m**2); ma.mean(t, axis=0); ma.median(t)
    ma.average(m); ma.average(t, 1, x); t.dot(x); g.dot(x); ma.dot(x, t.T); float(m.sum())
    t[:, 1].sum() is ma.masked
"""
MOVED = """
    m[0]; m[1] is ma.masked; t[1:, ::2]; t.T; t.ravel(); np.reshape(t, (2, 6)); m.take([1, 3])
    list(m[2:]); m.filled(0); m.filled(x[0]); s.filled(x[0]); ma.filled(m, 7); m.compressed()
    m[~m.mask]; np.diff(t); t.data; np.asarray(t); ma.getdata(t); np.where(x > 1, t, 0)
    ma.where(x > 1, m, x); t[t > 5]; ma.array(x, mask=[0, 1, 0, 0])
    ma.masked_array(m, x > 1, fill_value=-1); ma.asarray(x); s[np.argmax(x)]
    ma.masked_where(x > 1, s); ma.masked_invalid(np.log(x - 1)); ma.masked_less(x, 1)
    ma.is_masked(m) * x; ma.concatenate([m, x]); ma.vstack([m, t]); np.dot(np.outer(x, x), WHOLE)
    WHOLE @ x; ma.maximum(m, 2)
"""


@pytest.mark.parametrize("case", cases(ARITHMETIC) + cases(REDUCED) + cases(MOVED))
def test_as_numpy(case):
    assert_as_library(function(case), described)


@pytest.mark.parametrize(
    "case",
    cases("""
        m += x; m /= g[1] - 5; m[1] = x[0]; m[0] = ma.masked; m[m > 2] = 0; m[1:][0] = 5
        m.mask = x > 1; m = s.copy() | m *= x; m = s * 1 | m[1] = x[0]; m = x * 1 | m += g[0]
        m[:2] = g[0, :2] * x[0]
    """),
)
def test_changes_in_place(case):
    lines = ["m = s * x", *case.split(" | "), "return m"]
    exec(f"def f(x, s=SEEN, g=GRID): {'; '.join(lines)}", globals(), found := {})
    assert_as_library(found["f"], described)


def test_masked_observations(record):
    check(record, lambda p: ((SEEN - p[0]) ** 2).mean(), ([0], [-4]), ([5], [6]))


@pytest.mark.parametrize("use", [lambda z, x: z - x, lambda z, x: np.dot(np.outer(x, x), z)])
def test_rows_with_nothing_masked(use):
    def f(x):
        rows = [z for z in ma.asarray(GRID.data) if not np.any(ma.getmask(z))]
        return sum(np.sum(use(z, x) ** 2) for z in rows)

    assert_close(rd.gradient(f, X), central_differences(f, X))


def test_data_and_masks_are_read_afresh(executor):
    def f(x, seen):
        return np.log(seen - x).std()

    seen = SEEN.copy()
    given = executor(rd.GradientTape(f, X, (seen,)))
    closed = executor(rd.GradientTape(lambda x: f(x, seen), X))
    for key, value in ((1, 5.0), (0, ma.masked), (0, 0.1), (2, 7.0)):
        seen[key] = value
        slopes = central_differences(lambda x: f(x, seen), X)
        assert_close(given.gradient(X, seen), slopes)
        assert_close(closed.gradient(X), slopes)
    assert given.stats.recordings == 1


@pytest.mark.parametrize(
    "case", cases("m; np.dot(x, s); np.sort(m); np.linalg.norm(m); m.sum(dtype=int); t @ x")
)
def test_what_would_lose_a_mask_is_refused(case):
    with pytest.raises(rd.MissingRuleError, match="MaskedArray"):
        rd.jacobian(function(case), X)


def test_a_plain_array_is_assigned_the_data(record):
    def f(x):
        rows = np.zeros((2, 4))
        rows[0], rows[1] = x * WHOLE, ma.array(x * x, mask=[0, 1, 0, 0])
        return rows.sum()

    check(record, f, ([1, 2, 3, 4], [6, 7, 7, 10]), ([0, 1, 0, 1], [4, 5, 1, 4]))
