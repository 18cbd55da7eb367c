"""pandas objects beside tracked values: closed over, and read afresh from `args`."""

import numpy as np
import pandas as pd
import pytest

import reversediff as rd
from tests.support import assert_close, central_differences

W = np.array([0.3, -0.7])


def frame(seed, index="abcde"):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=5) for name in ("u", "v", "y")}
    return pd.DataFrame(columns, index=list(index))


def mixed(seed, index="abcde"):
    groups = np.random.default_rng(seed).integers(2, size=5)
    return frame(seed, index).assign(group=groups, label=list("xyxyy"))


def updated_in_place(w, df):
    r = df.y - w[0]
    r -= w[1] * df.u
    s = df.v * 2
    s += w[0]
    return (r * s).sum()


# None of these looks at a row's label, so one recording serves any data.
LABEL_FREE = {
    "columns": lambda w, df: np.sum((df["y"] - w[0] * df["u"] - df.v * w[1]) ** 2),
    "values": lambda w, df: np.sum(np.exp(df[["u", "v"]].values @ w) * df["y"].to_numpy()),
    "products": lambda w, df: (
        (df[["u", "v"]] @ w - df.y).pow(2).mean() + df[["u", "v"]].dot(w).dot(df.y)
    ),
    "frame times array": lambda w, df: ((df[["u", "v"]] * w).sum(axis=1) ** 2).sum(),
    "sums by column": lambda w, df: (w * df[["u", "v"]]).sum()["v"] ** 2,
    "spread": lambda w, df: (df.y * w[0] + df.u).std() + np.std(df.y * w[1] + df.v),
    "ufuncs": lambda w, df: np.logaddexp(df.y, w[0]).var() + np.where(df.u > 0, w[1], df.v).sum(),
    "missing numbers are skipped": lambda w, df: np.sum(np.sqrt(df.y) * w[0] ** 2),
    "as an array": lambda w, df: np.dot(np.asarray(df.y), df.u * w[0]) / len(df) * df.y.iloc[1],
    "in place": updated_in_place,
}
LABELLED = {
    "labels align": lambda w, df: ((df.y * w[0]).iloc[1:] * (df.u * w[1]).iloc[::-1]).sum(),
    "by label": lambda w, df: (df.y * w[0])["b"] * (df.u - w[1]).loc["c"],
    "shifted": lambda w, df: ((df.y * w[0]).diff() * (df.u + w[1]).shift(2)).dropna().prod(),
    "masked": lambda w, df: (df[df.u > 0].y * w[0]).sum() ** 2 + (df.y - w[1])[df.v > 0].sum(),
    "frame and series": lambda w, df: (
        (df[["u", "v"]] * w - df[["v", "u"]].mean()).abs().max().sum()
    ),
    "made inside": lambda w, df: (
        pd.Series(w, ["b", "a"]).mul(df.y).var() + pd.DataFrame({"p": w, "q": [1, 2]}).prod().p
    ),
    "left to pandas": lambda w, df: (df.y.rolling(2).mean() * w[0]).sum() * df.u.rank().iloc[0],
}
CASES = LABEL_FREE | LABELLED

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


@pytest.mark.parametrize("f", CASES.values(), ids=list(CASES))
def test_closed_over(f):
    df = mixed(0)
    assert_close(rd.gradient(f, W, (df,)), central_differences(lambda w: f(w, df), W, 1e-4))


@pytest.mark.parametrize("make", [frame, mixed])
@pytest.mark.parametrize("name", CASES)
def test_read_afresh_from_args(name, make, executor):
    f = CASES[name]
    tape = executor(rd.GradientTape(f, W + 1, (make(0),)))
    for df in (make(1), make(2, "edcba")):
        value, gradient = tape.value_and_gradient(W, df)
        assert_close(value, f(W, df), 1e-12)
        assert_close(gradient, central_differences(lambda w, df=df: f(w, df), W, 1e-4))
    assert name in LABELLED or tape.stats.recordings == 1


def test_two_arguments_are_aligned_whenever_their_labels_differ():
    tape = rd.GradientTape(lambda w, a, b: np.sum(w[0] * a * b), W, (frame(0).u, frame(0).v))
    for a, b in [("abcde", "abcde"), ("vwxyz", "vwxyz"), ("abcde", "edcba"), ("abcde", "bcdef")]:
        first, second = frame(1, a).u, frame(2, b).v
        assert_close(tape.gradient(W, first, second), [(first * second).sum(), 0])
    assert tape.stats.recordings == 3


def test_integer_and_text_columns():
    def f(w, df):
        return np.sum(w[df["group"].values] * df.y * (df["label"] == "x"))

    tape = rd.GradientTape(f, W, (mixed(0),))
    for df, recordings in ((mixed(1), 1), (mixed(2).assign(label=list("yyyxx")), 2)):
        assert_close(tape.gradient(W, df), central_differences(lambda w, df=df: f(w, df), W))
        assert tape.stats.recordings == recordings


def test_a_series_may_be_the_result():
    df = frame(0)
    assert_close(rd.jacobian(lambda w: df.y - w[0] * df.u, W), np.c_[-df.u, np.zeros(5)])


def test_what_would_drop_a_derivative_is_refused():
    df = frame(0)

    def assigning(w):
        df.insert(0, "z", df.y * w[0])

    def updating_an_alias(w):
        mine = alias = df.y * 2
        mine += w[0]
        return alias.sum()

    for f in (assigning, updating_an_alias, lambda w: (df.y * w[0]).rolling(2).skew().sum()):
        with pytest.raises(rd.ReverseDiffError, match="test_tables"):
            rd.gradient(f, W)
    assert df.equals(frame(0))
