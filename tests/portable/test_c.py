"""Exported files, built strictly and run under the sanitisers."""

import re
import subprocess
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, special

import reversediff as rd
from reversediff.portable.substitutes.sums import sum_as_numpy
from tests.differential.deciding import deciding_program
from tests.differential.test_random_programs import search
from tests.portable.cases import WEIGHTS, matrix
from tests.portable.checks import NAMES, assert_right, check_elsewhere, in_c, problem
from tests.portable.support import STRICT, Built, gcc
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings(
    "ignore::reversediff.ReverseDiffWarning", "ignore::RuntimeWarning"
)

X, Y = np.array([0.3, -0.8, 1.1, 0.6]), np.array([1.2, 0.4, -0.7, 0.9])


@pytest.mark.parametrize("name", NAMES)
def test_gradients_at_new_points(name):
    f, x, others = problem(name, 2)
    tape = rd.GradientTape(f, x, compile=False)
    model = Built(tape.to_c())
    for point in others:
        status, (value,), gradient = model(point)
        assert status == 0, model.statuses[status]
        assert_right(name, f, tape, point, value, gradient)


@pytest.mark.parametrize("name", ["garch", "mixture", "kepler", "ratings", "sort", "extrema"])
def test_with_every_optimisation_and_no_standard(name):
    f, x, (point,) = problem(name, 1)
    tape = rd.GradientTape(f, x, compile=False)
    status, (value,), gradient = Built(tape.to_c(), "-O3", "-march=native", "-std=gnu17")(point)
    assert status == 0
    assert_right(name, f, tape, point, value, gradient)


def test_random_programs():
    search(12, partial(check_elsewhere, in_c))
    search(5, partial(check_elsewhere, in_c), grow=deciding_program)


def residuals(x):
    return np.array([x[0] * x[1], np.sin(x[2]), x[3] / x[2]])


def energy(x):
    return np.sum(np.exp(x[1:] * x[:-1])) + np.linalg.det(x.reshape(2, 2))


def as_dense(model, entries, shape):
    pattern = model.table("model_indices"), model.table("model_indptr")
    return sparse.csr_array((entries, *pattern), shape).toarray()


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("cuts", [[], [1]], ids=["one input", "two"])
def test_jacobians_and_hessians(cuts, is_sparse):
    def exported(kind, f, height):
        tape = kind(lambda *x: f(np.concatenate(x)), (*np.split(X, cuts),), sparse=is_sparse)
        model = Built(tape.to_c())
        status, value, derivative = model(*np.split(Y, cuts))
        assert status == 0
        assert_close(value, np.atleast_1d(f(Y)), 1e-14)
        return as_dense(model, derivative, (height, 4)) if is_sparse else derivative

    assert_close(exported(rd.JacobianTape, residuals, 3), central_differences(residuals, Y))
    slopes = central_differences(partial(central_differences, energy), Y)
    assert_close(exported(rd.HessianTape, energy, 4), slopes)


def test_a_matrix_with_no_entries():
    tape = rd.JacobianTape(np.floor, X, sparse=True)
    status, value, entries = Built(tape.to_c())(Y)
    assert (status, entries.size) == (0, 0)
    assert_close(value, np.floor(Y))


@dataclass
class Rates:
    fast: float
    slow: np.ndarray


def test_args_are_pointers_and_all_else_is_built_in():
    gain, offsets = rd.Param(np.array(2.0)), np.ones(4)

    def f(p, data, rows, mask, weight, power):
        return weight * gain * np.sum(((p.fast * p.slow + offsets)[rows] * data * mask) ** power)

    rows, mask = np.array([0, 3, 3, 1]), np.array([True, True, False, True])
    tape = rd.GradientTape(f, Rates(0.5, X), (X, rows, mask, 1.5, 3))
    offsets += 1
    tape.gradient(Rates(0.5, X), X, rows, mask, 1.5, 3)
    model = Built(tape.to_c("fit"))
    assert re.search(r"x1 +in +\[4\] +x\.slow", model.source)
    args = Y, rows[::-1].copy(), ~mask, 0.25
    status, (value,), gradient = model(0.7, Y, *args)
    want, slopes = tape.value_and_gradient(Rates(0.7, Y), *args, 3)
    assert status == 0
    assert_close([value, *gradient], [want, slopes.fast, *slopes.slow], 1e-14)
    assert "[rows]" in model.statuses[model(0.7, Y, Y, rows + 1, mask, 0.25)[0]]


def test_data_that_has_changed_is_not_exported():
    offsets = np.ones(4)
    tape = rd.GradientTape(lambda x: x @ offsets, X)
    offsets += 1
    with pytest.raises(rd.ReverseDiffError, match="have changed"):
        tape.to_c()
    assert_close(Built(tape.prepare(X).to_c())(Y)[2], offsets)


def test_both_arms_of_a_branch_are_exported():
    def f(x):
        if x[0] > 1:
            return x[1] ** 2
        return np.sin(x[2]) if x[1] < 0 else x[3]

    model = Built(rd.GradientTape(f, X).to_c())
    for point in X, Y, -X:
        status, (value,), gradient = model(point)
        assert status == 0
        assert_close([value, *gradient], [f(point), *central_differences(f, point)])


def printing(x):
    if x[0] > 1:
        print("large")
    return x @ x


def halving(x):
    y = x[0]
    for _ in range(50):
        y = abs(x[0]) + 1e-3 * y
        while y > 0.1: y = y / 2  # noqa: E701  # fmt: skip
    return y


@pytest.mark.parametrize(
    ("f", "point", "words"),
    [
        (printing, Y, "if x[0] > 1"),
        (halving, Y * 1e9, "while y > 0.1"),
        (lambda x: x[int(x[0] * 9)] ** 2, Y, "int(x[0] * 9)"),
        (lambda x: x[int(x[0] * 9)] ** 2, Y * np.nan, "int(x[0] * 9)"),
        (lambda x: np.linalg.inv(x.reshape(2, 2))[0, 0], np.ones(4), "inv"),
        (lambda x: np.linalg.inv(np.diag(np.tile(x, 2)))[0, 0], X * [1, 0, 1, 1], "inv"),
        (lambda x: np.linalg.cholesky(np.diag(np.tile(x * X, 2)))[0, 0], Y, "cholesky"),
        (lambda x: np.linalg.qr(x.reshape(2, 2))[0][0, 1], np.ones(4), "qr"),
        (lambda x: np.sqrt(x[0]) ** 2, 0 * X, "singular point"),
        (lambda x: np.floor(np.exp(np.log(x[0]))) * x[1], np.full(4, 7.0), "np.floor"),
        (lambda x: np.where(2 * np.log10(x[0]) >= 6, x[1], 0), np.full(4, 1e3), "np.log10"),
    ],
)
def test_a_failure_gives_a_status_and_no_number(f, point, words):
    model = Built(rd.GradientTape(f, X).to_c())
    assert model(X)[0] == 0
    status, value, gradient = model(point)
    assert words in model.statuses[status]
    assert np.isnan([*value, *gradient]).all()


@rd.primitive
def opaque(x):
    return x


opaque.vjp(lambda adjoint, out, x: (adjoint,))


@pytest.mark.parametrize(
    ("f", "line"),
    [
        (lambda x: np.sum(opaque(x)), "opaque(x)"),
        (lambda x: np.sum(special.jv(1, x)), "special.jv"),
        (lambda x: np.sum(abs(np.fft.fft(x))), "np.fft.fft"),
        (lambda x: np.linalg.eigh(x.reshape(2, 2))[1][0, 0], "eigh"),
        (lambda x: integrate.quad(lambda t: np.cos(t * x[0]), 0, 1)[0], "integrate.quad"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_its_line(f, line):
    with pytest.raises(rd.ReverseDiffError, match="cannot be exported") as caught:
        rd.GradientTape(f, X).to_c()
    assert re.match(rf".*test_c.py:\d+: .*{re.escape(line)}", str(caught.value))


def test_what_a_function_does_besides_computing_is_refused():
    class Model:
        rate = 2.0

    def writing(x, scratch):
        scratch[0] = 1.0
        return x @ scratch

    noise = np.random.default_rng(0)
    for tape, words in [
        (rd.GradientTape(lambda x: x[0] * noise.normal(), X), "rules out C|keeps no recording"),
        (rd.GradientTape(writing, X, (np.zeros(4),)), "writes to an array"),
        (rd.GradientTape(lambda x, model: x[0] * model.rate, X, Model()), "objects in args"),
        (rd.GradientTape(lambda x, data: x[0] * data.sum(), X, pd.Series(Y)), "tables"),
        (rd.GradientTape(np.sum, (4,)), "no recording yet"),
    ]:
        with pytest.raises(rd.ReverseDiffError, match=words):
            tape.to_c()


@pytest.mark.parametrize(
    "name", ["", "a b", "1a", "f(){}int g", "é", "_x", "a\n", "int", "exp", "main", "table1"]
)
def test_a_name_must_be_free_for_use(name):
    with pytest.raises(ValueError, match="name"):
        rd.GradientTape(lambda x: np.sum(WEIGHTS * matrix(x)), np.ones(64)).to_c(name)


def test_the_users_words_stay_inside_comments(tmp_path):
    words = "*/ #error escaped /* ??/ \u202e \x0c\x0b\x85 *\\"
    path = tmp_path / "*??.py"
    path.write_text(f"def f(p):\n    return p[KEY][int(p[KEY][0])] ** 2  # {words}\n", "utf-8")
    scope = {"KEY": f"{words}\n/"}
    exec(compile(path.read_text("utf-8"), str(path), "exec"), scope)
    scope["f"].__name__ = f"{words}\n/ #error\r"
    source = rd.GradientTape(scope["f"], {scope["KEY"]: X}).to_c()
    assert "escaped" in source
    assert "escaped" not in re.sub(r"/\*.*?\*/", "", source, flags=re.S)
    assert_close(Built(source)(Y)[2], [0, 0.8, 0, 0])


def test_the_file_has_no_state_and_needs_only_the_maths_library(tmp_path):
    f, x, _ = problem("kalman", 0)
    (tmp_path / "a.c").write_text(rd.GradientTape(f, x).to_c("filter"))
    gcc(*STRICT, "-fno-stack-protector", "-c", tmp_path / "a.c", "-o", tmp_path / "a.o")
    listed = subprocess.run(["nm", tmp_path / "a.o"], capture_output=True, text=True).stdout
    symbols = {line.split()[-1]: line.split()[-2] for line in listed.splitlines()}
    assert {x for x, kind in symbols.items() if kind == "T"} == {"filter", "filter_work_size"}
    assert {x for x, kind in symbols.items() if kind == "U"} <= {"exp", "log", "memset", "memcpy"}
    assert set(symbols.values()) <= set("TtrU")


def test_loops_stay_rolled():
    def lines(steps):
        def f(x):
            u = x[0]
            for _ in range(steps):
                u = u + 0.01 * np.sin(u * x[1])
            return u

        return rd.GradientTape(f, X).to_c().count("\n")

    assert lines(100_000) == lines(1000)


def test_fast_maths_is_refused():
    with pytest.raises(AssertionError, match="without -ffast-math"):
        Built(rd.GradientTape(np.sum, X).to_c(), "-ffast-math")


@pytest.mark.parametrize("shape", [(3,), (13,), (128,), (129,), (1003,), (5, 300), (9, 4, 20)])
def test_a_decisive_sum_has_numpys_bits(shape, rng):
    x = rng.normal(size=shape) * 10.0 ** rng.integers(8, size=shape)
    for axes in {(0,), (x.ndim - 1,), tuple({0, x.ndim - 1}), tuple(range(x.ndim))}:
        np.testing.assert_array_equal(sum_as_numpy(x, axes=axes), np.sum(x, axes))
