"""Subclasses of ndarray that only carry a label keep it, and compute as plain arrays do."""

import numpy as np
import pytest
from scipy import special  # noqa: F401  (the cases use it)

import reversediff as rd
from tests.labelled import X, assert_as_library, cases
from tests.pitfalls.support import check, close


class Signal(np.ndarray):
    gain = 2.0

    def __new__(cls, values, names):
        signal = np.asarray(values).view(cls)
        signal.names = names
        return signal

    def __array_finalize__(self, source):
        self.names = getattr(source, "names", None)

    def __getitem__(self, key):
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    @property
    def power(self):
        return self.gain * np.sum(self**2)


NOISE = Signal([0.1, 0.4, 0.2, 0.3], list("wxyz"))


def described(result):
    kind = Signal if isinstance(result, Signal) else None
    return np.asarray(result, float), (kind, getattr(result, "names", None), np.shape(result))


@pytest.mark.parametrize(
    "case",
    cases("""
        s; s - 1; noise * x; x + noise; s * noise; np.exp(s); s["b"]; s[1:]; s.power; float(s.sum())
        np.mean(s); s.reshape(2, 2).T; np.dot(s, noise); noise.dot(x); np.concatenate([s, noise])
        np.asarray(s); s.view(np.ndarray); special.expit(s); list(s); np.diff(s); s[s > 1]; -s
        np.abs(np.fft.rfft(s)).view(np.ndarray); s.tolist(); np.asanyarray(s); (x * 2).view(Signal)
    """),
)
def test_as_numpy(case):
    source = f"lambda x, noise=NOISE: (lambda s: {case})(Signal(x * x[0], list('abcd')))"
    assert_as_library(eval(source, globals()), described)


def test_changes_in_place_reach_the_array_that_it_views(record):
    def f(x):
        values = x * 1
        signal = Signal(values, ["a", "b"])
        signal *= x
        signal[0] = 3 * x[0]
        return values.sum()

    check(record, f, ([1, 2], [3, 4]), ([2, 5], [3, 10]))


def test_numbers_labels_and_class_attributes_are_read_afresh(record, monkeypatch):
    def f(x, signal):
        return (signal * x).power + x[0] * signal["a"]

    tape = record(f, X[:2], args=(Signal([1.0, 2.0], ["a", "b"]),))
    close(tape.gradient(np.ones(2), Signal([2.0, 3.0], ["a", "b"])), [18, 36])
    assert tape.stats.recordings == 1
    close(tape.gradient(np.ones(2), Signal([2.0, 3.0], ["b", "a"])), [19, 36])
    monkeypatch.setattr(Signal, "gain", 1.0)
    close(tape.gradient(np.ones(2), Signal([2.0, 3.0], ["b", "a"])), [11, 18])


class Peaked(np.ndarray):
    def __array_finalize__(self, source):
        self.peak = np.asarray(source).max()


class Shifted(np.ndarray):
    def __getitem__(self, key):
        return super().__getitem__(key) + 1


@pytest.mark.parametrize(
    "f", [lambda x: (x.view(Peaked) * 2).peak, lambda x: np.flip(x.view(Shifted)).sum()]
)
def test_a_label_or_a_subscript_that_computes_is_refused(f):
    with pytest.raises(rd.MissingRuleError):
        rd.gradient(f, X)
