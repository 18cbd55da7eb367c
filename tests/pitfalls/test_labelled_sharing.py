"""Tables and masked arrays that share memory, change after they are split, or call back."""

import contextlib
from functools import partial  # noqa: F401  (the cases use it)

import numpy as np
import pandas as pd
import pytest

import reversediff as rd
from tests.labelled import X, assert_as_library
from tests.pitfalls.support import close

ma = np.ma
TIMES = pd.to_datetime(["2020-01-05", "2020-01-01", "2020-01-03", "2020-01-02"])


def frame(x):
    return pd.DataFrame({"k": [1, 2, 2, 1], "t": TIMES}).assign(v=x**2)


def masked(x):
    return ma.array(x * 1, mask=[0, 1, 0, 0])


def function(case):
    *steps, result = case.split("; ")
    exec("; ".join(["def f(x): d = frame(x)", *steps, f"return {result}"]), globals(), made := {})
    return made["f"]


def described(result):
    return np.asarray(result.filled(-1) if ma.isMaskedArray(result) else result, float), None


@pytest.mark.parametrize(
    "case",
    [
        "pd.Series(x, TIMES).resample('2D').sum()",
        "d.resample('2D', on='t')['v'].max()",
        "d.groupby(pd.Grouper(key='t', freq='2D'))['v'].mean()",
        "g = d.groupby('k')['v']; d['m'] = g.transform('mean'); d['m'] + g.transform('std')",
        "g = d.groupby('k'); d['v'] = d['v'] * 2; g['v'].sum()",
        "d['v'].clip(1, x / 1.1 + 0.07)",
        "d['v'].clip(2, x + 1 / x - 0.3 * x**2)",
        "a = x * 1; s = pd.Series(a, copy=False); a[0] = 5; s",
        "s = pd.Series(x * 1); a = np.asarray(s); s.iloc[0] = 5.0; a",
        "s = pd.Series(x * 1); a = s.values; s[s > 1.605] = 0.0; a",
        "y = d['v'].values * 2; d.loc[d['v'] > 1, 'v'] = 0.0; d['v'] + y",
        "a = d.at[1, 'v'] + d['v'].values[2]; d.loc[0, 'v'] = d.loc[3, 'v']; d['v'] * a",
        "a = d['v'].values[2]; d.loc[2, 'v'] = 1.0; d['v'] * a",
        "s = d['v']; s += 1; d['v']",
        "a = x * 1; s = pd.Series(a); s += 1; a",
        "a = d['v'].values; d['v'] *= 2; a + d['v']",
        "a = masked(x); b = ma.array(a); a[1] = 3.0; b",
        "a = masked(x); b = ma.array(a, copy=True); a[1] = 3.0; b",
        "k = x > 1; a = ma.array(x * 1, mask=k); b = ma.array(x * 2, mask=k); a[1] = ma.masked; b",
        "a = masked(x); b = -a; b[0] = ma.masked; a",
        "a = masked(x); b = np.log(a); b[0] = ma.masked; a",
        "a = masked(x); b = a.round(1); b[0] = ma.masked; a",
    ],
)
def test_gives_what_the_library_does(case):
    assert_as_library(function(case), described)


@pytest.mark.parametrize(
    "case",
    [
        "g = d.groupby('k'); d['k'] = [1, 1, 2, 2]; g['v'].sum()",
        "g = d.groupby('k')['v']; d['v'] = d['v'] * 2; g.sum()",
        "g = d.groupby('k'); d.sort_values('v', inplace=True); g['v'].sum()",
        "d.groupby(pd.Grouper(key='t', freq='2D'))['v'].cumsum()",
        "d.groupby(pd.Grouper(key='t', freq='2D'))['v'].transform('sum')",
        "d.groupby(pd.Grouper(key='t', freq='2D'))['v'].diff()",
        "d.groupby('k').first(numeric_only=True)",
        "d.groupby('k').last(True)",
        "d.count(numeric_only=True) * x[0]",
        "a = d['v'].to_numpy(); d.loc[0, 'v'] = 5.0; a",
        "a = d['v'].values[:2]; d.loc[0, 'v'] = 5.0; a",
        "a = np.asarray(d['v']); d.loc[0, 'v'] = 5.0; a",
        "masked(x).take(ma.array([0, 2], mask=[1, 0]))",
    ],
)
def test_is_refused(case):
    f = function(case)
    with pytest.raises(rd.MissingRuleError):
        rd.jacobian(lambda x: described(f(x))[0], X)


SHIFT = [0]


def halved(label):
    return (label + SHIFT[0]) // 2


@pytest.mark.parametrize(
    "case",
    [
        "d['v'].sort_index(key=lambda i: (i + SHIFT[0]) % 4).iloc[0]",
        "d['v'].rename(halved).loc[[0]].sum()",
        "d['v'].groupby([halved]).sum().iloc[0]",
        "d['v'].groupby(partial(halved)).sum().iloc[0]",
    ],
)
def test_what_a_function_of_the_labels_reads_is_followed(case):
    tape = rd.GradientTape(f := function(case), X)
    for SHIFT[0] in (0, 0, 1, 0):
        close(tape.value(X), f(X))


def assert_right_or_refused(case):
    with contextlib.suppress(rd.MissingRuleError):
        assert_as_library(function(case), described)


@pytest.mark.parametrize(
    "case",
    [
        "a = ma.array(x * 1, mask=k); k[0] = True; a",
        "a = ma.array(x * 1, mask=k)[:2]; k[0] = True; a",
        "a = ma.array(x.reshape(2, 2) * 1, mask=k); k[0] = True; a",
        "a = ma.array(x * 1, mask=k, copy=True); k[0] = True; a",
        "a = ma.array(x * 1, mask=k); a[0] = ma.masked; x * k",
        "a = ma.array(x * 1, mask=k.copy()); a[x > 1] = ma.masked; a",
    ],
)
def test_a_plain_mask_is_shared(case):
    assert_as_library(function(f"k = np.arange(4) > 2; {case}"), described)


def test_a_plain_mask_that_is_still_held_takes_no_tracked_values():
    f = function("k = np.arange(4) > 2; a = ma.array(x * 1, mask=k); a /= x; a.sum() * k.sum()")
    with pytest.raises(rd.LostDerivativeError):
        rd.gradient(f, X)


@pytest.mark.parametrize(
    "derived",
    [
        *("s[:2]", "s.copy(deep=False)", "s.to_frame()", "s.reset_index(drop=True)", "s.copy()"),
        *("s.astype(float)", "pd.Series(s)", "s.iloc[[0, 2, 1]]", "d.assign(w=s)['w']"),
        *("e[0]", "e.T", "e.iloc[0]", "pd.DataFrame({'w': a}, copy=False).iloc[:2]"),
    ],
)
def test_a_derived_table_follows_a_write_through_an_array(derived):
    tables = "s = pd.Series(a, copy=False); e = pd.DataFrame(a.reshape(2, 2), copy=False)"
    assert_as_library(function(f"a = x * 1; {tables}; t = {derived}; a[0] = 5; t"), described)


@pytest.mark.parametrize(
    "case",
    [
        "s = pd.Series(x * 1); a = s.values; t = s.copy(deep=False); s.iloc[0] = 5.0; a",
        "s = pd.Series(x * 1); a = s[:2].values; s.iloc[0] = 5.0; a",
        "s = d['v']; a = s.values; s.iloc[0] = 5.0; a",
        "a = x * 1; t = pd.Series(a, copy=False)[:2]; t.iloc[0] = 5.0; a",
        "a = x * 1; s = pd.Series(a, copy=False); s.index = list('abcd'); a[0] = 5; s",
        "a = x * 1; s = pd.Series(a, copy=False); t = s.fillna(0); a[0] = 5; t",
        "a = x * 1; s = pd.Series(a, copy=False); d['w'] = s; t = d[['w']]; a[0] = 5; t",
    ],
)
def test_a_write_to_memory_that_may_be_shared_is_never_missed(case):
    assert_right_or_refused(case)


@pytest.mark.parametrize(
    "case", ["s = e['w']; s += 1; e", "s = e.iloc[0]; s += 1; e", "e['w'] += 1; a + e"]
)
def test_an_operator_in_place_on_part_of_a_frame_of_one_array(case):
    start = "a = np.outer(x, x); e = pd.DataFrame(a, columns=list('wabc'))"
    assert_as_library(function(f"{start}; {case}"), described)


@pytest.mark.parametrize("split", ["groupby('k')", "rolling(2)", "ewm(2)"])
@pytest.mark.parametrize("use", ["g.mean()", "g['v'].mean()"])
def test_a_split_of_a_frame_that_was_then_plain_is_refused(split, use):
    f = function(f"e = pd.DataFrame({{'k': [1, 2, 2, 1]}}); g = e.{split}; e['v'] = x; {use}")
    with pytest.raises(rd.MissingRuleError, match="split it afterwards"):
        rd.jacobian(lambda x: described(f(x))[0], X)


def test_the_sizes_of_groups_of_a_frame_that_was_then_plain_are_refused():
    f = function("e = pd.DataFrame({'k': [1, 2, 2, 1]}); g = e.groupby('k'); e['v'] = x; g.size()")
    with pytest.raises(rd.MissingRuleError, match="split it afterwards"):
        rd.gradient(lambda x: f(x).sum() * x[0], X)


def test_a_prefix_that_is_defined_anew_is_followed():
    units = pytest.importorskip("pint").UnitRegistry(None)
    units.define("meter = [length]")
    units.define("two- = 2 = p-")
    units.define("three- = 3")

    def f(x):
        return units.Quantity(x, units.get_name("pmeter")).m_as("meter").sum()

    tape = rd.GradientTape(f, X)
    before = [tape.value(X) for _ in range(4)][-1]
    units.define("three- = 3 = p-")
    assert f(X) != pytest.approx(before)
    close(tape.value(X), f(X))


@pytest.mark.skipif(not pd.__version__.startswith("2."), reason="later, values are read-only")
@pytest.mark.parametrize(
    "case",
    [
        "s = e.iloc[:2]; e['v'].values[...] = x[1]; s",
        "a = e.values; e['v'].values[...] = x[1]; a",
        "e.values[0, 0] = x[1]; e['v']",
        "e.values[0, 1] = x[1]; e['w'] * x",
        "e.iloc[:2].values[0, 0] = x[1]; e",
    ],
)
def test_a_write_to_a_frame_of_one_block_is_never_missed(case):
    assert_right_or_refused(f"e = pd.DataFrame({{'v': x * 2, 'w': np.ones(4)}}); {case}")
