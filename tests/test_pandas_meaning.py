"""Tracked tables against pandas itself: numbers, labels and dtypes, replayed at a new point."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import reversediff as rd
from tests.labelled import X, assert_as_library, cases
from tests.support import central_differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROWS = list("abcd")
GAPPED = pd.Series([1.0, np.nan, 3.0, 2.0], ROWS, name="g")
WHOLE = pd.Series([1.0, 4.0, 3.0, 2.0], ROWS)
BACKWARDS = pd.Series([10.0, 20.0, 30.0, 40.0], ROWS[::-1])
FRAME = pd.DataFrame({"p": [1.0, np.nan, 3, 4], "q": [20.0, 50, np.nan, 10]}, ROWS)
MIXED = FRAME.assign(code=[2, 0, 1, 3], keep=[False, True, False, True])


def described(result):
    """The numbers of a result, and all else about it."""
    if not isinstance(result, pd.Series | pd.DataFrame):
        return np.asarray(result, float), np.shape(result)
    rest = (result.name, result.dtype) if result.ndim == 1 else list(result.dtypes.items())
    return result.to_numpy(float), (list(result.index), rest)


def assert_as_pandas(f, *args):
    assert_as_library(f, described, *args)


OF_EITHER = """
    t.sum(); t.prod(); t.mean(); t.median(); t.min(); t.max(); t.var(); t.std(ddof=0); t.count()
    t.sum(skipna=False); t.sum(min_count=4); t.var(ddof=3); t.var(ddof=9); t.mean(numeric_only=True)
    t.iloc[:0].sum(); t.iloc[:0].max(); (t > 3).any(); t.all(); (t > 2).mean(); (t > 2).sum()
    t.cumsum(); t.cumprod(); t.cummax(); t.cummin(); t.cumsum(skipna=False); t.diff(); t.diff(-2)
    t.shift(1, None, 0, 0.0); t.shift(-1, fill_value=x[0]); t.reindex(list("bze"), fill_value=7)
    t.head(2); t.tail(-1); t.take([2, 0]); t.drop("a"); t.sort_index(ascending=False); t.T
    t.dropna(); t.ffill(); t.bfill(limit=1); t.fillna(x[1]); t.reset_index(drop=True); t.copy()
    t.clip(2); t.clip(upper=2 * x[0]); t.clip(3, 2); t.clip(np.nan, 3); t.clip(t * 0 + 3, 2)
    t.where(t > 2); t.mask(t > 2, x[0]); t.where(t > 2, -t); t.abs(); t.isna(); pd.notna(t)
    t.round(1); round(t); t.astype("float64"); +t; -t; t // 0.7; divmod(t, 0.7)[1]; 2**t / 1e20
    t.rsub(1); t.rdiv(x[0]); t.add(1, fill_value=3); t.add(t.shift(), fill_value=0); t.lt(t[::-1])
    t[t > 2]; t[1:]; t.loc["b":"c"]; t.iloc[[3, 0]]; t.loc[lambda t: t.index > "a"]; t + t[::-1]
    np.sum(t); np.mean(t); np.var(t, 0, None, None, 1); np.std(t, axis=0); np.max(t); np.prod(t, 0)
    np.cumsum(t); np.cumprod(t); np.round(t, 1); np.clip(t, 2, 3); np.transpose(t); np.squeeze(t)
    np.exp(-t, dtype=float); np.maximum.accumulate(t); np.add.reduce(t); np.maximum(t, x[0])
    np.median(t); np.nansum(t); np.sort(t); np.where(t > 2, t, 0); np.diff(t); np.isposinf(t)
    np.polynomial.polynomial.polyval(t, x); np.nan_to_num(t)
    special.softmax(t); special.expit(t); stats.norm.logpdf(t, x[0]); np.dot(x, t); x @ t.fillna(0)
"""
OF_A_SERIES = """
    t.fillna(BACKWARDS); t.fillna({"b": x[0]}); (WHOLE * x).clip(lower=GAPPED); WHOLE.clip(x[0], t)
    np.argmax(t); t.argmin(); t[t.idxmax()]; np.argsort(WHOLE * x); np.ptp(WHOLE * x); np.flip(t)
    np.clip(WHOLE, x[0], 3); np.clip(x, 0, WHOLE); t + BACKWARDS; BACKWARDS - t; t * WHOLE[1:]
    t.mul(WHOLE[1:], fill_value=2); t.fillna(0) @ BACKWARDS; t.fillna(0).dot(FRAME.fillna(1))
    t.repeat(2); t.to_frame(); t.rename("z"); t.at["c"]; t.c; t[:1].item(); t.tolist(); list(t)
    (t > 2) & (WHOLE > 2); t * [1, 2, 3, 4]; t + pd.Index([1, 2, 3, 4])
    sum(x * WHOLE.astype("Int64"))
    WHOLE[x > 1]; WHOLE.iloc[np.argmax(x)]; WHOLE.where(x > 1, t); pd.Series(x, ROWS, name="n")
"""
OF_A_FRAME = """
    t.sum(axis=1); t.std(axis="columns"); t.max(axis=None); t.cumsum(axis="columns"); t.diff(axis=1)
    t.fillna(t[["q", "p"]].mean()); t.fillna({"p": 0.0}); t.fillna(FRAME[::-1].shift())
    t.div(t["q"], axis=0); t.sub(BACKWARDS, axis="index"); t.mul(x, axis=0); t.add(x[:2]); t * x[:2]
    t.dropna(subset=["p"]); t.dropna(axis=1, thresh=3); t.dropna(how="all"); t.loc[:, "q"]
    t.fillna(0) @ x[:2]; t.fillna(0) @ t.sum()[::-1]; t.fillna(0).T @ FRAME.fillna(1)[::-1]; t.p
    pd.DataFrame({"w": x, "code": [1, 0, 1, 2], "keep": WHOLE.to_numpy() > 2}).head(3); MIXED * x[0]
    pd.DataFrame({"name": x, "dtype": -x}).name; t - t.mean(); t.iat[0, 1]
"""
OF_AN_ARGUMENT = """
    t.p[t.loc[:, "keep"]]; t.p[t[["q", "keep"]]["keep"]]; x[t.dropna()["code"]]; x[t.iloc[1:].code]
    x[t.loc["c", "code"]]; t[t.keep]; t.head(2); t.fillna(0); t.shift()[["p", "code"]]; t.mean()
    t[["p", "code"]] * 2; t[["p", "code"]] * x[0]; t.code // (t.code - 1); t.keep.diff().iloc[1]
    t.sort_values("code"); t.groupby("keep").q.sum(); t.p.add(t.q, level=None); t.keep + t.keep
    t.assign(z=t.p * 2).z; t.code.astype("category").cat.codes; t.p.rank(); t.code.round(); ~t.keep
"""


def function(source):
    return eval(source, {**globals(), "special": special, "stats": stats})


@pytest.mark.parametrize("case", cases(OF_EITHER) + cases(OF_A_SERIES))
def test_a_series(case):
    assert_as_pandas(function(f"lambda x: (lambda t: {case})(GAPPED * x)"))


@pytest.mark.parametrize("case", cases(OF_EITHER) + cases(OF_A_FRAME))
def test_a_frame(case):
    assert_as_pandas(function(f"lambda x: (lambda t: {case})(FRAME * x[:, None])"))


@pytest.mark.parametrize("case", cases(OF_AN_ARGUMENT))
def test_a_frame_of_several_dtypes_in_args(case):
    assert_as_pandas(function(f"lambda x, t: {case}"), MIXED)


@pytest.mark.parametrize(
    "case",
    cases("""
        t < BACKWARDS; t @ WHOLE[1:]; t.astype(int); t["z"]; t.nothing
        bool(t); t + np.ones(3)
    """),
)
def test_the_errors_are_those_of_pandas(case):
    f = function(f"lambda x: (lambda t: {case})(GAPPED * x)")
    with pytest.raises(Exception) as expected:
        f(X)
    with pytest.raises(expected.type):
        rd.jacobian(f, X)


@pytest.mark.parametrize(
    "case",
    cases("""
        GAPPED.copy().fillna(x[0], inplace=True); (x * GAPPED).update(WHOLE)
        setattr(x * GAPPED, "flags", None); (x * GAPPED).clip(BACKWARDS); (x * WHOLE).sem()
        x * GAPPED.astype("Float64"); np.exp(x * WHOLE, out=x * WHOLE)
    """),
)
def test_what_is_not_covered_is_refused(case):
    with pytest.raises(rd.MissingRuleError):
        rd.JacobianTape(function(f"lambda x, t: {case}"), X, (MIXED,))


def test_an_input_that_is_a_series_keeps_its_meaning(executor):
    def f(s):
        return s.var() + (s * BACKWARDS).sum() + s["a"]

    slopes = central_differences(lambda x: f(pd.Series(x, ROWS)), X)
    tape = executor(rd.GradientTape(f, WHOLE))
    np.testing.assert_allclose(tape.gradient(pd.Series(X, ROWS)), slopes)


def test_an_array_updated_by_a_series_becomes_one():
    def f(x):
        total = x * 2
        total += GAPPED
        return total.sum()

    assert_as_pandas(f)


def test_a_primitive_takes_and_gives_tables(executor):
    @rd.primitive
    def scaled(table, factor):
        return table["p"].fillna(5.0)[::-1] * factor

    scaled.vjp(lambda adjoint, out, table, factor: (None, adjoint @ out / factor))

    def f(x, table):
        return (scaled(table, x[0]) * WHOLE).var()

    tape = executor(rd.GradientTape(f, X, (MIXED,)))
    for table in MIXED, MIXED.assign(p=[2.0, 7, np.nan, 1]):
        slopes = central_differences(lambda x, table=table: f(x, table), 2 * X)
        np.testing.assert_allclose(tape.gradient(2 * X, table), slopes, 1e-6)
