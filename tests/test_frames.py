"""Frames as models use them: assigned into, grouped, joined, mapped and rolled."""

import math  # noqa: F401  (the cases use it)

import numpy as np
import pandas as pd
import pytest

import reversediff as rd
from tests.labelled import X, assert_as_library, cases
from tests.pitfalls.support import right_or_refused
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)

TRIAL = pd.DataFrame(
    {
        "site": ["b", "a", "b", None, "c", "a", "b"],
        "day": [1, 1, 2, 2, 1, 2, 2],
        "dose": [1.0, 2.5, np.nan, 4.0, np.nan, 0.5, 3.0],
        "when": pd.to_datetime("2020-01-01") + pd.to_timedelta([0, 1, 2, 5, 6, 9, 10], "D"),
    },
    index=list("pqrstuv"),
)
BASIS = np.cos(np.arange(28.0).reshape(7, 4) ** 2)
KINDS = pd.Categorical(list("zxzxzxx"), list("zyx"))


def predicted(x, table):
    work = table.copy()
    work["y"] = work["dose"] * x[0] + BASIS @ x
    work["w"] = np.exp(BASIS @ x)
    return work


def described(result):
    if isinstance(result, pd.Series):
        return result.to_numpy(float), (list(map(str, result.index)), result.name, result.dtype)
    if not isinstance(result, pd.DataFrame):
        return np.asarray(result, float), np.shape(result)
    numeric = [name for name, dtype in result.dtypes.items() if dtype.kind in "fib"]
    text = {name: str(list(result[name])) for name in result.columns if name not in numeric}
    labels = list(map(str, result.index)), list(result.dtypes.items()), text
    return np.stack([result[name].to_numpy(float) for name in numeric]), labels


def function(case):
    return eval(f"lambda x, table=TRIAL: (lambda t: {case})(predicted(x, table))", globals())


GROUPED = """
    t.groupby("site").y.sum(); t.groupby("site")["y"].mean(); t.groupby("site").y.count()
    t.groupby("site").y.var(); t.groupby("site").y.std(ddof=0); t.groupby("day").y.median()
    t.groupby("site").y.min(); t.groupby("site").y.max(); t.groupby("site").y.prod()
    t.groupby("site", sort=False, dropna=False).w.sum(); t.groupby(["site", "day"]).w.mean()
    t.groupby("site", as_index=False).y.mean(); t.groupby("day", as_index=False)[["y", "w"]].max()
    t.groupby("site").mean(numeric_only=True); t.groupby("day")[["w", "dose"]].sum()
    t.w.groupby(t.site).sum(); t.w.groupby(KINDS, observed=False).mean(); t.groupby("site").size()
    t.w.groupby(KINDS, observed=False, sort=False).prod(); t.w.groupby(t.w > 1).sum()
    t.set_index("site").w.groupby(level=0).sum()
    t.groupby(pd.Grouper(key="when", freq="2D")).w.sum(); t.groupby("site").y.transform("mean")
    t.groupby("day")[["y", "w"]].transform("max"); t.groupby("site").y.cumsum()
    t.groupby("day").y.cummax(); t.groupby("day").w.cumprod(); t.groupby("site").w.shift()
    t.groupby("day").w.diff(); t.groupby("day").y.first(); t.groupby("day").y.agg("std")
    t.groupby("day").y.agg(np.std); t.groupby("day").head(1)
    t.groupby("day").y.agg(["sum", "size", "var"]); t.groupby("day")[["y", "w"]].agg(["min", "sum"])
    t.groupby("site").agg({"y": "mean", "day": "sum"}); t.groupby("day").w.agg(low="min")
    t.groupby("day", as_index=False).agg(top=("w", "max"), n=("site", "count"))
    t.groupby("day").y.agg(lambda s: (s**2).mean()); t.groupby("day").w.apply(lambda s: s / s.sum())
    t.groupby("day").y.transform(lambda s: s - s.mean()); t.groupby("site").get_group("b")
    t.groupby("site")[["y", "w"]].apply(lambda g: (g.y * g.w).sum())
    t.groupby("day").filter(lambda g: len(g) > 3); [k * g.w.std() for k, g in t.groupby("day")]
    table.groupby("site").dose.apply(lambda s: np.exp(x[0] * s).sum())
"""
MAPPED = """
    t; t.site.map({"a": x[0], "b": 2.0}); t.day.map(pd.Series(x, range(4))); t.w.map(np.log)
    t.y.map(lambda v: math.sin(v)); t.y.map(lambda v: 2 * v, na_action="ignore"); t.w.agg("sum")
    table.dose.apply(lambda v: v * x[1]); table.apply(lambda row: x[row.day] * row.dose, axis=1)
    t.apply(lambda row: row.w * len(str(row.site)), axis=1); t[["y", "w"]].apply(np.mean)
    table.assign(z=x[0], k=lambda d: d.z * d.dose); table.assign(z=lambda d: x[2] * d.day)
    t.assign(z=t.w[::-1], label="k", y=0.0); t.pipe(lambda d, k: d.w * k, x[1])
    t.y.where(lambda s: s > 1, x[0]); t.day.where(t.dose > 1, t.w); t.w.mask(t.y[::-1] > 1, 0.0)
    [row.w * row.day for row in t.itertuples()]; [row["w"] for _, row in t.iterrows()]
    t.w.to_dict()["q"]; t.y.quantile(0.3); t.y.corr(t.w); t.y.cov(t.w[1:]); t.w.pct_change()
    t.w.between(0.5, 2); t.groupby("day").w.apply(list).iloc[0]; pd.to_numeric(t.w)
    pd.api.types.is_float_dtype(t.w) * x
"""
MOVED = """
    t[t.day > 1]; t[t.w > 1]; t.loc["q":"t"]; t.loc[t.site == "b", "w"]; t.at["q", "w"]
    t.iloc[1, 4]; t[["site", "w"]]; t.dropna(); t.drop(columns="y"); t.reset_index()
    t.w.reset_index(name="k"); t.rename(columns=str.upper); t.sort_values("day", kind="stable")
    t.sort_values(["day", "w"]); t.y.sort_values(ascending=False); t.w.nlargest(2); t.y.rank()
    t.fillna({"y": x[0]}); t.merge(pd.DataFrame({"site": list("abd"), "k": x[:3]}), how="left")
    t.sum(numeric_only=True); table.join(t.w); pd.concat([t.w, table.dose])
    pd.concat([t.w, t.y[2:]], axis=1); pd.concat([t, table], ignore_index=True)
    t.iloc[:3].pivot(index="site", columns="day", values="w"); t.melt("site", ["dose", "w"])
    t.groupby(["site", "day"]).w.sum().unstack()
    pd.DataFrame({"a": t.w, "b": t.y[::-1], "c": x[0], "d": "text"}); pd.Series({"a": x[0], "b": 1})
    pd.DataFrame([{"a": x[0], "k": 1}, {"a": x[1], "k": 2}])
    pd.Series(x[0], list("ab"), dtype=float)
    pd.DataFrame({"k": [1.5, 1.5, 2.5, 2.5], "v": x}).groupby("k").v.sum(); t.select_dtypes("float")
"""
ROLLED = """
    t.y.rolling(2).sum(); t.y.rolling(3, min_periods=1).mean(); t.y.rolling(3, 0, True).sum()
    t.y.rolling(4, min_periods=2).std(); t.w.rolling(3, center=True).var(ddof=0)
    t.y.rolling(3, 1, closed="left").max(); t.w.rolling(2, step=2).min(); t.w.rolling(4).median()
    t.rolling("3D", on="when").w.mean(); t[["when", "y", "dose"]].rolling("2D", on="when").sum()
    t[["y", "w"]].rolling(2).agg("mean"); t.y.expanding().mean(); t.y.expanding(3).std()
    t.y.ewm(span=3).mean(); table.dose.ewm(alpha=x[0] / 2).mean()
    t.w.ewm(halflife=x[1], adjust=False).mean(); t.resample("2D", on="when").y.mean()
    t.set_index("when").w.resample("W").agg(["sum", "max"])
    t.resample("2D", on="when", closed="right")[["y", "w"]].sum()
    t.w.ewm(alpha=0.3, adjust=False, min_periods=2).mean()
"""


@pytest.mark.parametrize("case", cases(GROUPED) + cases(MAPPED) + cases(MOVED) + cases(ROLLED))
def test_as_pandas(case):
    assert_as_library(function(case), described)


@pytest.mark.parametrize("case", cases(GROUPED)[::8] + cases(MOVED)[::8] + cases(ROLLED)[::6])
def test_changed_data_are_followed(case):
    f, table = function(case), TRIAL.copy()
    given = rd.JacobianTape(lambda x, table: described(f(x, table))[0], X, (table,))
    closed = rd.JacobianTape(lambda x: described(f(x, table))[0], X)
    for column, values in (
        ("dose", np.arange(7.0)),
        ("site", list("aabbbca")),
        ("day", [1, 2, 2] * 2 + [1]),
    ):
        table[column] = values
        if "pivot" not in case or column == "dose":
            expected = described(f(X, table))[0]
            np.testing.assert_allclose(given.value(X, table), expected, 1e-12)
            np.testing.assert_allclose(closed.value(X), expected, 1e-12)


# `s` starts as a computed Series and `t` as a frame. A case gives the one that it starts with.
ASSIGNED = """
    s[s < 1] = 0; s[table.dose.isna()] = x[0]; s.loc[s > 1] = -s; s["q"] = x[1]; s["new"] = 2.0
    s.iloc[1:3] = x[:2]; s.at["p"] = 5; s[s > 1] *= 2; s.index = range(7); s.clip(1, inplace=True)
    s = table.dose * 2 | s[s > 3] = x[0]; s = pd.Series(0.0, list("abc")) | s.iloc[1] = x[0]
    t.loc[t.w > 1, "y"] = 0; t.loc[t.day > 1, "dose"] = t.w; t.iloc[0, 2] = x[0]; del t["y"]
    t.loc["p", "site"] = "k"; t.loc[t.day > 1, "new"] = x[1]; t.y = 2 * t.w; t["w"] += x[0]
    t[["a", "b"]] = np.outer(t.w, x[:2]); t["k"] = t.pop("w"); t.insert(0, "k", t.w)
    t.dropna(inplace=True); s = t[["y", "w"]] * 1 | s[s < 1] = 0; s = s.to_frame() | s["k"] = "text"
    s = s.to_frame() | s.columns = ["a"]; s = pd.DataFrame() | s["a"] = x | s["b"] = x[0]
    s = table.copy() | s.loc["q", "dose"] = x[0]; s = alias = table.copy() | alias["k"] = x[0]
    s = table.assign(k=0.0) | s.at["r", "k"] = x[0] | s.at["p", "k"] = x[1] * s.at["r", "k"]
    v = s.values | s["q"] = 7.0 | s = v
"""


@pytest.mark.parametrize("case", cases(ASSIGNED))
def test_assignment(case):
    result = "s" if case[0] in "sv" else "t"
    lines = ["t = predicted(x, table)", "s = t.w * 1", *case.split(" | "), f"return {result}"]
    exec(f"def f(x, table=TRIAL): {'; '.join(lines)}", globals(), found := {})
    assert_as_library(found["f"], described)


def loss(x, table):
    work = predicted(x, table)
    work.loc[work.w > 1, "y"] = 0.0
    return (work.groupby("site").y.mean() ** 2).sum() + work.w.rolling(3).std().sum()


def test_one_recording_serves_other_points_and_other_measurements(executor):
    tape = executor(rd.GradientTape(loss, X, (TRIAL,)))
    for x, table in ((X[::-1], TRIAL), (-X, TRIAL.assign(dose=np.arange(7.0)))):
        slopes = central_differences(lambda x, table=table: loss(x, table), x, 1e-4)
        assert_close(tape.gradient(x, table), slopes)
    assert tape.stats.recordings == 1


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_frame_that_outlives_the_call_gets_its_column(is_argument):
    table = TRIAL.copy()

    def f(x, frame=table):
        frame["fit"] = x[0] * frame["day"]
        return (frame["fit"] ** 2).sum()

    args = (table,) * is_argument
    tape = rd.GradientTape(f, X[:1], args)
    for slope in (0.7, 0.7, 0.7, 2.0):
        assert_close(tape.gradient(np.array([slope]), *args), [38 * slope])
        assert type(table) is pd.DataFrame
        pd.testing.assert_frame_equal(table, TRIAL.assign(fit=slope * TRIAL.day))


def test_what_a_callback_reads_is_followed():
    settings = {"power": 2}
    tape = rd.GradientTape(lambda x: pd.Series(x).map(lambda v: v ** settings["power"]).sum(), X)
    settings["power"] = 3
    assert_close(tape.gradient(X), 3 * X**2)


def through_a_column(x):
    frame = predicted(x, TRIAL)
    column = frame["w"]
    column["p"] = x[0]
    return frame["w"].sum()


def through_a_plain_view(x):
    series = TRIAL.dose * 2
    numbers = series.values
    series["p"] = x[0]
    return numbers[0] * x[1]


@pytest.mark.parametrize("f", [through_a_column, through_a_plain_view])
def test_a_write_into_shared_memory_is_followed_or_refused(f):
    right_or_refused(lambda: rd.gradient(f, X), central_differences(f, X, 1e-4).round(10))


@pytest.mark.parametrize(
    "case",
    cases("""
        t.groupby("w").y.sum(); t.set_index("w").y; t.merge(t, on="w"); t.w.map({1.0: 2.0})
        t.groupby("day").y.sem(); t.groupby("day").y.sum(min_count=4); t.groupby(t.day).sum()
        t.groupby("day").y.agg(["sum", "first"]); t.y.rolling(2).skew(); t.y.ewm(2).std()
        t.y.ewm(2, adjust=False).mean(); t.w.drop_duplicates(); t.y.agg(["sum", "max"])
    """),
)
def test_what_is_not_covered_is_refused(case):
    with pytest.raises(rd.MissingRuleError):
        rd.jacobian(function(case), X)
