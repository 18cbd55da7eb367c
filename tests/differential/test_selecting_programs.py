"""Random chains of array steps, each of which ends by choosing a few elements of its result."""

import random

import numpy as np
import pytest

import reversediff as rd
from reversediff.engine import programs
from tests.differential.checks import compile_as_if_large
from tests.support import assert_close

# `{0}` is an axis, and `{1}` the slices that come before it.
STEPS = [
    *("np.sin(y)", "y * np.cos(y)", "y / (2 + np.sin(y))", "abs(y - 0.1234)"),
    *("np.where(y > 0.2345, y * y, np.sin(y))", "y[..., None, :] - x[:3, :1]"),
    *("np.sin(y[..., None] * weights(6) + x[0, 0])", "y - 0.7 * y.mean({0}, keepdims=True)"),
    *("y.T", "np.moveaxis(y, {0}, 0)", "y.reshape(-1, y.shape[-1])", "0.3 * np.sum(y**2, {0})"),
    *("0.3 * y @ np.sin(weights(y.shape[-1], 6) * x[1, 1])", "0.2 * y @ y.mT"),
    *("0.3 * weights(5, y.shape[-2]) @ y", "y[{1}::-1]", "y[{1}1:] * y[{1}:-1]"),
    *("np.stack([y, np.sin(y)], {0})", "np.concatenate([y, np.cos(y[{1}:1])], {0})"),
]
CHOICES = [
    *("(y + weights(*y.shape)).min({0})", "(y * weights(*y.shape)).max({0}, keepdims=True)") * 3,
    *("y[{1}k]", "y[{1}[1, 0, 1]]", "y[{1}k, 1:]", "y[{1}k[0]]", "y[{1}np.arange(3), [1, 0, 1]]"),
    "np.take_along_axis(y, np.argmax(y + weights(*y.shape), {0}, keepdims=True), {0})",
]
RECORDED_ROWS, ROWS = np.array([0, 1, 0]), np.array([1, -1, 0])


def weights(*shape):
    return np.cos(0.2 + 1.3 * np.arange(np.prod(shape, dtype=int)) ** 1.1).reshape(shape)


def selecting_program(chance, x):
    names, lines = {"np": np, "weights": weights, "x": x, "y": x, "k": ROWS}, []
    for forms in [STEPS, STEPS, STEPS, CHOICES] * chance.randint(1, 2):
        for form in chance.sample(forms, len(forms)):
            axis = chance.randrange(max(names["y"].ndim, 1))
            try:
                result = np.asarray(eval(line := form.format(axis, ":, " * axis), names))
            except (ValueError, IndexError):
                continue
            if 0 < result.size < 2000:
                names["y"] = result
                lines.append(f"    y = {line}")
                break
    ending = "    return np.sum(np.sin(y + weights(*np.shape(y))))"
    exec("\n".join(["def f(x, k):", "    y = x", *lines, ending]), names)
    return names["f"]


@pytest.mark.parametrize("name", ["unchecked_by_winners", "with_rows_selected_first"])
def test_selecting_programs_agree(name, monkeypatch):
    compile_as_if_large(monkeypatch, 1e9)
    rewrite, changed = getattr(programs, name), []

    def noting(graph, *rest):
        changed.append((found := rewrite(graph, *rest)) not in (None, graph))
        return found

    monkeypatch.setattr(programs, name, noting)
    for seed in range(len(name), 200, 16):
        recorded, point, direction = np.random.default_rng(seed).normal(size=(3, 6, 5))
        f = selecting_program(random.Random(seed), point)
        tape = rd.HessianTape(f, recorded, (RECORDED_ROWS,), compile=False)
        slope = (f(point + 1e-6 * direction, ROWS) - f(point - 1e-6 * direction, ROWS)) / 2e-6
        assert_close(np.vdot(tape.gradient(point, ROWS), direction), slope, 1e-5)
        bend = rd.gradient(
            lambda x, f=f, v=direction: np.sum(rd.gradient(f, x, (ROWS,)) * v), point
        )
        assert_close(tape.hvp(point, direction, ROWS), bend)
    assert any(changed)
