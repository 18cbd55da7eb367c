"""Looking inside a tape: its source, listing, drawing, profile and NaNs."""

import logging
import re

import numpy as np
import pytest
from scipy.sparse import csr_array

import reversediff as rd
from benchmarks import workloads
from reversediff.primitives.layout import Layout
from reversediff.printing.spelling import spell_window
from tests.cases import all_cases
from tests.support import assert_close

CASES = all_cases()
X = np.array([0.3, 0.9, 1.4])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def defined_by(source):
    namespace = {}
    exec(source, namespace)
    return namespace["derivative"]


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_source_of_every_rule_gives_the_tapes_numbers(case, rng):
    tape = rd.GradientTape(lambda x: np.sum(np.sin(case.f(x))), case.draw(rng), compile=False)
    point = case.draw(rng)
    value, gradient = tape.value_and_gradient(point)
    found = defined_by(tape.source())(point)
    assert_close(found[0], value, 1e-9)
    assert_close(found[1], gradient, 1e-9)


@pytest.mark.parametrize(
    "workload",
    [
        *(workloads.garch(50), workloads.lotka_volterra(50), workloads.kalman(20)),
        *(workloads.heat(40, 30), workloads.multilevel(50, 4), workloads.lennard_jones(8)),
        *(workloads.mixture(20, 2, 3), workloads.mlp(6, 5, 4), workloads.rosenbrock_loop(30)),
    ],
)
def test_source_of_a_model_needs_only_numpy(workload):
    tape = rd.GradientTape(workload.f, workload.x, compile=False)
    source, point = tape.source(), workload.x * 1.01
    assert re.findall(r"^(?:import|from) .*", source, re.MULTILINE) == ["import numpy as np"]
    found = defined_by(source)(point)
    assert_close(found[0], workload.f(point), 1e-12)
    assert_close(found[1], rd.gradient(workload.f, point), 1e-10)
    assert np.array_equal(point, workload.x * 1.01)


def test_source_of_a_jacobian_and_a_hessian_with_several_inputs():
    def f(a, b, scale):
        rows = np.zeros((30, 20))
        for t in range(1, 30):
            rows[t] = np.sin(rows[t - 1] * a[t % 3] + b) * scale
        return np.sum(rows**2)

    tape = rd.HessianTape(f, (X, 0.5), args=(2.0,), compile=False)
    value, _, _, *blocks = defined_by(tape.source())(X[::-1], 0.25, 0.5)
    assert_close(value, f(X[::-1], 0.25, 0.5))
    expected = rd.hessian(f, (X[::-1], 0.25), (0.5,))
    for block, wanted in zip(blocks, (*expected[0], *expected[1]), strict=True):
        assert_close(block, wanted)
    tape = rd.HessianTape(f, (X, 0.5), args=(2.0,), compile=False, sparse=True)
    parts = defined_by(tape.source())(X[::-1], 0.25, 0.5)[3:]
    for k, block in enumerate(blocks):
        assert_close(csr_array(tuple(parts[3 * k :][:3])).toarray().ravel(), np.ravel(block))
    value, jacobian = defined_by(rd.JacobianTape(np.cumsum, np.float32(X)).source())(X)
    assert value.dtype == jacobian.dtype == np.float32
    assert_close(jacobian, np.tri(3))


def test_source_checks_its_path_and_calls_the_users_primitives():
    def f(x):
        return rd.skip(np.median)(x) * np.sum(x) if x[0] > 0 else x[0]

    tape = rd.GradientTape(f, X)
    derivative = defined_by(tape.source())
    assert_close(derivative(2 * X)[1], [1.8] * 3)
    with pytest.raises(ValueError, match="another path"):
        derivative(-X)


def test_every_window_is_spelt_rightly(rng):
    base = np.arange(60).reshape(3, 4, 5)
    positions = {"np": np, "positions": lambda shape, steps: Layout(0, shape, steps).positions()}
    for _ in range(3000):
        shape = tuple(rng.integers(1, 5, rng.integers(4)).tolist())
        strides = tuple(
            rng.choice([0, 1, 1, -1, 2, 3, 4, 5, 5, -5, 6, 20, 20], len(shape)).tolist()
        )
        expected = Layout(offset := int(rng.integers(60)), shape, strides).positions()
        if expected.min() >= 0 and expected.max() < 60:
            text = spell_window("a", base.shape, offset, shape, strides)
            assert np.array_equal(eval(text, positions, {"a": base}), expected), text


@pytest.mark.parametrize(
    "text",
    ["x[1:]", "x[:, ::-1]", "x[2, 1:3]", "x.T", "x[::2, 1:].T", "x.reshape((2, 6))", "x[1, 2]"],
)
def test_windows_are_spelt_as_they_were_written(text):
    tape = rd.JacobianTape(eval(f"lambda x: np.sin({text})"), np.ones((3, 4)))
    assert f"= {text}\n" in str(tape)


def pendulum(x):
    angle, speed = x[0], x[1]
    for _ in range(1000):
        speed = speed - 0.01 * x[2] * np.sin(angle)
        angle = angle + 0.01 * speed
    return angle


def test_listing_and_source_keep_loops_rolled_and_quote_their_lines():
    tape = rd.GradientTape(pendulum, X)
    for text, loop in ((str(tape), r"repeat \d+ times:"), (tape.source(), r"for t in range")):
        assert re.search(loop, text)
        assert re.search(r"# test_inspection.py:\d+: angle = angle \+ 0.01 \* speed", text)
        assert text.count("\n") < 100


def test_drawing_declares_every_vertex_and_boxes_loops():
    dot = rd.GradientTape(pendulum, X).to_dot()
    declared = set(re.findall(r"^ *(n\d+) \[", dot, re.MULTILINE))
    assert {name for edge in re.findall(r"(\S+) -> (n\d+)", dot) for name in edge} == declared
    assert dot.startswith("digraph") and dot.count("{") == dot.count("}") == 2


def test_notebook_display_escapes_the_source():
    page = rd.GradientTape(lambda x: x[0] if x[1] < 2 else x[1], X)._repr_html_()
    assert "&lt;lambda&gt;" in page and "x[1] &lt; 2" in page


def test_tape_with_no_recording_names_prepare():
    tape = rd.GradientTape(pendulum, 3)
    assert "prepare" in str(tape)
    for method in (tape.source, tape.to_dot):
        with pytest.raises(rd.ReverseDiffError, match="prepare"):
            method()


def test_profile_lists_each_line_in_both_sweeps(executor):
    profile = executor(rd.GradientTape(pendulum, 3)).profile(X)
    rows = [row for row in profile if "0.01" in row.line]
    assert len(rows) == 2 and all(row.forward > 0 and row.reverse > 0 for row in rows)
    assert list(profile) == sorted(profile, key=lambda row: -row.total)
    assert f"test_inspection.py:{rows[0].lineno}: {rows[0].line}" in str(profile)


def risky(x):
    harmless = np.where(x > 5, np.log(x - 5), 0)
    root = np.sqrt(x[0] - 0.1)
    for _ in range(30):
        gap = 3 * x[1] - x[1]
        root = root + np.sqrt(gap)
    return root * x[2] + np.sum(harmless)


def test_find_nan(executor):
    tape = executor(rd.GradientTape(risky, X))
    assert tape.find_nan(X) is None

    found = tape.find_nan([0.0, 1.0, 1.0])
    assert (found.line, found.sweep) == ("root = np.sqrt(x[0] - 0.1)", "forward")
    assert f"{__file__}:{found.lineno}" in str(found)

    found = tape.find_nan([1.0, 0.0, 1.0])
    assert (found.line, found.sweep) == ("gap = 3 * x[1] - x[1]", "reverse")
    assert found.infinity.line == "root = root + np.sqrt(gap)"

    assert tape.find_nan([1.0, 1.0, np.nan]).operation == "input"


def test_find_nan_late_in_a_loop_and_in_data():
    data = np.array([1.0, np.nan])

    def f(x, with_data):
        for _ in range(40):
            x = x - 0.1
            x = x + 0.01 * np.log(x)
        return x * data[int(with_data)]

    tape = rd.GradientTape(f, 9.0, args=(False,))
    assert tape.find_nan(2.0, False).line == "x = x + 0.01 * np.log(x)"
    assert tape.find_nan(9.0, True).operation == "constant"


def test_find_nan_blames_the_derivative_for_a_partial_that_the_forward_loop_keeps(executor):
    def f(x):
        for _ in range(30):
            half = x * 0.5
            x = np.sqrt(x - half)
        return np.sum(x)

    found = executor(rd.GradientTape(f, X)).find_nan([0.0, 1.0, 1.0])
    assert (found.infinity.line, found.infinity.sweep) == ("x = np.sqrt(x - half)", "reverse")


def test_recordings_are_logged(caplog):
    with caplog.at_level(logging.DEBUG, "reversediff"):
        rd.GradientTape(lambda x: np.sum(rd.subtape(np.sin)(x)), X)
    assert sum("recorded" in message for message in caplog.messages) == 2


def test_source_holds_the_data_as_they_are_now():
    weights = np.ones(3)
    tape = rd.GradientTape(lambda x: weights @ x, X)
    weights *= 2
    with pytest.raises(rd.ReverseDiffError, match="have changed"):
        tape.source()
    tape.gradient(X)
    weights *= 2
    assert_close(defined_by(tape.source())(X)[1], weights)


def test_a_kink_is_reported_and_a_smooth_pole_is_not():
    x = np.array([0.5, 0.0])
    found = rd.GradientTape(lambda x: x[0] * np.sqrt(x[1] * x[1]), x + 1).find_nan(x)
    assert found.sweep == "reverse" and found.infinity.operation == "divide"
    assert rd.GradientTape(lambda x: x[0] * np.cos(np.sqrt(x[1] * x[1])), x + 1).find_nan(x) is None
