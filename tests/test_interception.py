"""Interception does not show, and where it cannot follow, it says so."""

import functools
import logging
import math
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.linalg

import reversediff as rd
from tests.support import assert_close, central_differences

X = np.array([0.3, 1.4, 0.8])
DATA = np.array([1.0, -2.0, 4.0])
calls = 0
table = None


def test_other_threads_see_plain_numpy():
    seen = []

    def look():
        seen.extend([type(np.zeros(2)), np.zeros, math.exp, float])

    def f(x):
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return np.zeros(3) @ x

    rd.gradient(f, X)
    assert seen == [np.ndarray, np.zeros, math.exp, float]


def test_global_and_nonlocal_writes_land():
    count, before = 0, calls

    def f(x):
        global calls
        nonlocal count
        calls, count = calls + 1, count + 1
        return math.exp(x[0])

    code = f.__code__
    rd.gradient(f, X)
    assert (calls, count) == (before + 1, 1) and f.__code__ is code


def test_a_traceback_has_the_users_lines_and_nothing_between():
    def inner(x):
        return {}["missing"] + x

    def f(x):
        return inner(math.exp(x[0]))

    with pytest.raises(KeyError) as caught:
        rd.gradient(f, X)
    frames = traceback.extract_tb(caught.tb)[-2:]
    assert [(frame.name, frame.line) for frame in frames] == [
        ("f", "return inner(math.exp(x[0]))"),
        ("inner", 'return {}["missing"] + x'),
    ]


def test_a_debugger_steps_through_the_same_lines():
    def f(x):
        y = np.zeros(2)
        for i in range(2):
            y[i] += math.exp(x[i])
        return y.sum()

    def lines_of(run):
        lines = []

        def trace(frame, event, _):
            if frame.f_code.co_name == "f" and event == "line":
                lines.append(frame.f_lineno)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            run()
        finally:
            sys.settrace(previous)
        return lines

    assert lines_of(lambda: rd.gradient(f, X)) == lines_of(lambda: f(X))


def test_equal_code_from_two_files_keeps_its_own_file():
    for filename in ("first.py", "second.py"):
        f = eval(compile("lambda x: x.missing", filename, "eval"))
        with pytest.raises(AttributeError) as caught:
            rd.gradient(f, X)
        assert filename in [frame.filename for frame in traceback.extract_tb(caught.tb)]


def test_source_is_not_needed():
    program = (
        "import math, numpy as np, reversediff as rd\n"
        "print(rd.gradient(lambda x: math.exp(np.array([x, 1])[0]), 0.0))"
    )
    root = Path(__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root).strip() == b"1.0"


def test_printing_shows_numbers_and_needs_no_guard(capsys, caplog):
    def f(x):
        print(x, x[0], f"{x[1]:.2f}", "%.1f %d" % (x[2], x[1]), "{:g}".format(x[0]))  # noqa: UP031, UP032
        logging.getLogger("fit").warning("at %.1f", x[0])
        return x.prod()

    tape = rd.GradientTape(f, X)
    tape.gradient(2 * X)
    assert capsys.readouterr().out == "[0.3 1.4 0.8] 0.3 1.40 0.8 1 0.3\n"
    assert [(r.getMessage(), r.funcName) for r in caplog.records] == [("at 0.3", "f")]


def test_arrays_that_the_function_keeps_are_plain_afterwards():
    class Lazy:
        def __call__(self, x):
            global table
            if not hasattr(self, "weights"):
                self.weights = np.ones(3)
                self.weights[1] = 5
                table = np.eye(3)
                cache["pair"] = np.zeros(3), 2
            return self.weights @ table @ x + constants() @ x

    constants = functools.cache(lambda: np.ones(3))
    cache, f = {}, Lazy()
    for _ in range(2):
        assert_close(rd.gradient(f, X), [2, 6, 2])
        assert {type(a) for a in (f.weights, table, cache["pair"][0], constants())} == {np.ndarray}


def test_an_untracked_array_that_escapes_still_acts_as_an_array():
    kept = []
    rd.gradient(lambda x: kept.append(np.ones(3)) or x.sum(), X)
    kept[0][1] = 3
    assert_close(kept[0] * 2, [2, 6, 2])
    assert_close(rd.gradient(lambda x: kept[0] @ x, X), [1, 3, 1])


def test_jitted_helpers_are_followed():
    helper = numba.njit(lambda v: math.sin(v[0]))
    assert_close(rd.gradient(lambda x: helper(x), X), [math.cos(X[0]), 0, 0])


ALIASED = []
aliased = ALIASED.append


@aliased
def aliased_sum(x):
    r = DATA * 2
    alias = r
    r += x
    return alias


@aliased
def aliased_write(x):
    r = DATA * 2
    holder = [r]
    r[0] = x[0]
    return holder


@aliased
def viewed(x):
    r = DATA * 2
    head = r[:2]
    r += x
    return head


@aliased
def written_through_a_view(x):
    r = DATA * 2
    head = r[:2]
    head[0] = x[0]
    return r


@aliased
def slice_of_an_alias(x):
    r = DATA * 2
    alias = r
    r[1:] += x[1:]
    return alias


@aliased
def callers_array(x):
    def add_into(r):
        r += x

    mine = DATA * 2
    add_into(mine)
    return mine


@aliased
def aliased_item(x):
    r = DATA * 2
    parts = [r]
    parts[0] += x
    return r


@pytest.mark.parametrize("f", ALIASED, ids=lambda f: f.__name__)
def test_every_alias_sees_a_write(f, executor):
    tape = executor(rd.JacobianTape(f, X))
    value, jacobian = tape.value_and_jacobian(2 * X)
    assert_close(value, np.array(f(2 * X)))
    assert_close(jacobian, central_differences(f, 2 * X))


# No tracked array can take its place in a tuple.
BUFFERS = (BUFFER := np.zeros(3),)
REFUSED = []
refused = REFUSED.append


@refused
def buffer_from_before(x):
    BUFFER[0] = x[0]  # here


@refused
def buffer_from_before_as_a_local(x):
    local = BUFFER
    local += x  # here


@refused
def buffer_as_out(x):
    np.exp(x, out=BUFFER)  # here


@refused
def buffer_at(x):
    np.add.at(BUFFER, [0], x[0])  # here


@refused
def compiled_extension(x):
    return scipy.linalg.blas.dtrmv(np.eye(len(x)), x)  # here


@refused
def function_without_a_rule(x):
    return np.linalg.qr(np.outer(x, x) * 1j)[0].real  # here


@refused
def through_text(x):
    return float(f"{x[0]:.3f}")  # here


@refused
def through_source(x):
    return eval(f"2 * {x[0]}")  # here


@refused
def swallowed(x):
    try:
        BUFFER[:] = x  # here
    except Exception:
        return 1e10


@pytest.mark.parametrize("f", REFUSED, ids=lambda f: f.__name__)
def test_what_cannot_be_followed_is_refused_at_its_line(f):
    with pytest.raises((rd.LostDerivativeError, rd.MissingRuleError)) as caught:
        rd.jacobian(f, X)
    first_line = str(caught.value).splitlines()[0]
    assert first_line.startswith(__file__) and first_line.endswith("# here")
    assert not BUFFER.any()


def test_a_keyword_that_is_not_honoured_is_refused():
    with pytest.raises(rd.MissingRuleError, match="like"):
        rd.jacobian(lambda x: np.array([x[0], 1], like=DATA), X)


def test_a_python_float_is_still_a_float():
    def f(x, scale):
        return x * scale if type(x) is float is type(scale) else -x

    assert rd.GradientTape(f, 1.0, (2.0,)).gradient(3.0, 4.0) == 4
