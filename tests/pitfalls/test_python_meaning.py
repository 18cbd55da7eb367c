"""Python's builtins, statements and warnings mean what they do in a plain run."""

import functools
import io
import itertools
import json
import logging
import math
import operator
import pdb
import re
import statistics
import subprocess
import sys
import warnings
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import reversediff as rd
from tests.pitfalls.support import arr, check, close

ROUNDINGS = [2.675, 0.125, 0.375, 1.2345, -2.665, 1250.0, 1e300, 0.285, 5e15 + 1]


@pytest.mark.parametrize("digits", [2, 0, -2, 30])
def test_a_python_float_rounds_as_python_does(record, digits):
    tape = record(lambda x: round(x, digits), 0.123)
    assert [tape.value(x) for x in ROUNDINGS[:4]] == [round(x, digits) for x in ROUNDINGS[:4]]
    for x in ROUNDINGS[4:]:
        assert rd.value_and_grad(lambda x: round(x, digits))(x) == (round(x, digits), 0)


def test_the_remainder_is_exact(record):
    tape = record(lambda x: math.remainder(x[0], x[1]), np.ones(2))
    for x, y in itertools.product([7e16, 4.5, 7.5, -7.5, 0, -1e308, 2], [3, -3, 1e308, math.inf]):
        assert tape.value(arr([x, y])) == math.remainder(x, y)
    close(tape.gradient(arr([8, 3])), [1, -3])


PICKS = {
    "max": max,
    "min of negatives": lambda items: min(items, key=operator.neg),
    "pairs": lambda items: functools.reduce(max, items),
    "sorted": lambda items: sorted(items)[-1],
    "sorted backwards": lambda items: sorted(items, reverse=True)[0],
}


@pytest.mark.parametrize("pick", PICKS.values(), ids=list(PICKS))
def test_a_choice_is_one_of_the_objects_given(record, pick):
    def f(x):
        largest = pick(items := x.tolist())
        others = sum(v * v for v in items if v is not largest)
        return others + sum(v for v in items if id(v) == id(largest))

    check(record, f, ([1, 3, 2], [2, 1, 4]), ([5, 3, 2], [1, 6, 4]))


def test_a_choice_has_the_type_of_the_winner(record):
    check(record, lambda x: x[0] * (2 + isinstance(max(x[0], 0), int)), ([1], [2]), ([-1], [3]))


GIVE_PYTHON_FLOATS = {
    "sum": sum,
    "sum of a generator": lambda items: sum(v for v in items),
    "max": max,
    "min of two": lambda items: min(*items),
    "sorted": lambda items: sorted(items)[0],
    "prod": math.prod,
    "reduce": lambda items: functools.reduce(operator.add, items),
    "accumulate": lambda items: list(itertools.accumulate(items))[-1],
    "pow": lambda items: pow(items[0], 3),
    "divmod": lambda items: divmod(items[0], 7)[1],
    "plus": lambda items: +items[0],
    "round": lambda items: round(items[0], 1),
    "modf": lambda items: math.modf(items[0])[1],
    "mean": statistics.mean,
}


@pytest.mark.parametrize("combine", GIVE_PYTHON_FLOATS.values(), ids=list(GIVE_PYTHON_FLOATS))
def test_builtins_give_python_floats_for_python_floats(combine):
    def f(x):
        result = combine(x.tolist())
        return x[0] * ((result > 0) + (result > 1))

    close(rd.gradient(f, arr([2, 3])), [2, 0])


def reciprocal_or_seven(k):
    try:
        return 1 / (k - 0.5)
    except ZeroDivisionError:
        return 7.0


def carried_through_a_loop(k):
    for _ in range(200):
        k = k * 1.0
    return ~(k > 5)


USES_OF_A_TYPE = {
    "inverted": lambda k: ~(k > 5),
    "counted": lambda k: (k > 0) + (k < 9),
    "after arithmetic": lambda k: ~(abs(-k) * 2 + 1 > 50) + (min(k, 4.0) ** 1 > 0),
    "with NumPy's": lambda k: ~(k > np.float64(5)),
    "divided by": reciprocal_or_seven,
    "in a loop": carried_through_a_loop,
}


@pytest.mark.parametrize("use", USES_OF_A_TYPE.values(), ids=list(USES_OF_A_TYPE))
def test_max_of_both_kinds_of_float_has_the_type_of_the_winner(record, use):
    def f(x):
        return x[1] * use(max(x[0], 0.5))

    tape = record(f, arr([2, 1]))
    for point in arr([3, 2]), arr([0.2, 2]), arr([2, 3]):
        close(tape.value(point), f(point))
        close(rd.gradient(f, point)[1], f(point) / point[1])


def stored(v):
    y = np.zeros(1)
    y[0] = v
    return y[0]


@pytest.mark.parametrize(
    "convert", [np.float64, np.asarray, np.sum, np.max, np.positive, np.squeeze, np.real, stored]
)
def test_numpy_gives_its_own_scalars_for_python_floats(convert):
    def f(v):
        result = convert(v)
        return v * ((result > 0) + (result > 1))

    assert rd.gradient(f, 2.0) == f(2.0) / 2


def test_an_input_that_is_a_python_float_raises_as_one(record):
    tape = record(lambda x: 1 / x["a"] + x["b"] ** 0.5, {"a": 1.0, "b": 1.0})
    assert tape.gradient({"a": 2.0, "b": 4.0}) == {"a": -0.25, "b": 0.25}
    with pytest.raises(ZeroDivisionError):
        tape.gradient({"a": 0.0, "b": 4.0})
    with pytest.raises(rd.MissingRuleError, match="complex"):
        tape.gradient({"a": 2.0, "b": -4.0})


def written(v):
    print(v, file=(buffer := io.StringIO()))
    return buffer.getvalue()


def printed_first(v):
    print(message := f"x={v}")
    return message


TEXTS = {
    "f-string": lambda v: f"x={v:.1f}",
    "of a list": lambda v: f"{[v]}",
    "plus": lambda v: "x=" + str(v),
    "percent": lambda v: "%s=%.1f" % ("x", v),  # noqa: UP031
    "percent of text": lambda v: "%s=%s" % ("x", str(v)),  # noqa: UP031
    "format": lambda v: "x={}".format(v),  # noqa: UP032
    "join": lambda v: ",".join(repr(item) for item in [v, v]).upper(),
    "split": lambda v: f"x={v}".split("=")[1],
    "array": lambda v: f"x={v * np.ones(2)}",
    "buffer": written,
    "printed": printed_first,
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=list(TEXTS))
@pytest.mark.parametrize("is_negative", [lambda s: "-" in s, lambda s: re.search("-", s)])
def test_a_branch_on_text(text, is_negative):
    def f(x):
        return x[0] ** 2 if is_negative(text(x[0])) else x[0]

    close(rd.GradientTape(f, arr([1])).gradient(arr([-2])), [-4])


PARSERS = {
    "float": lambda v: float(f"{v}e0"),
    "piece": lambda v: float(f"x={v}".partition("=")[2]),
    "match": lambda v: float(re.search("=(.*)", f"x={v}").group(1)),
    "Decimal": lambda v: float(Decimal(str(v))),
    "Fraction": lambda v: float(Fraction(f"{v:.3f}")),
    "NumPy": lambda v: np.array([f"{v}"], float)[0],
    "json": lambda v: json.loads(f'{{"a": {v}}}')["a"],
}


@pytest.mark.parametrize("parse", PARSERS.values(), ids=list(PARSERS))
def test_a_number_is_not_read_back_from_text(parse):
    with pytest.raises(rd.LostDerivativeError, match="text"):
        rd.gradient(lambda x: parse(x[0]), arr([1.5]))


def test_text_that_is_only_displayed_needs_no_new_recording(capsys):
    history = []

    def f(x):
        message = f"at {x[0]:.1f}, {list(x)}"
        history.append("step: " + message)
        print(message, f"{x}", "{:g}".format(x[0]))  # noqa: UP032
        logging.getLogger("fit").debug(f"at {x}")
        sys.stderr.write(f"{x[0]:.1f}")
        return float("1.5") * x[0]

    tape = rd.GradientTape(f, arr([1.5]))
    close(tape.gradient(arr([2])), [1.5])
    assert tape.stats.recordings == 1 and capsys.readouterr().err == "1.5"


def by_a_filter(v):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.log(v)
        except Exception:
            return 7 * v


def by_a_record(v):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        result = np.log(v)
    return 7 * v if seen else result


def by_the_callers_filter(v):
    try:
        return np.log(v)
    except (ValueError, RuntimeWarning):
        return 7 * v


def by_a_callback(v):
    seen = []
    with np.errstate(invalid="call", call=lambda *error: seen.append(error)):
        result = np.log(v)
    return 7 * v if seen else result


def by_scipy(v):
    try:
        with special.errstate(domain="raise"):
            return 0 * special.k0(v) + np.log(v)
    except Exception:
        return 7 * v


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "log", [by_a_filter, by_a_record, by_the_callers_filter, by_a_callback, by_scipy]
)
def test_a_fallback_on_a_floating_point_error(record, log):
    check(record, lambda x: log(x[0]), ([2], [0.5]), ([-1], [7]))


def test_silencing_warnings_leaves_replays_alone():
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            warnings.simplefilter("error", DeprecationWarning)
            return np.log(x[0])

    tape = rd.GradientTape(f, arr([1]))
    close(tape.gradient(arr([2])), [0.5])
    assert tape.stats.recordings == 1


def test_exec_does_not_assign_the_variables_of_a_function():
    def f(x):
        weight = 2.0
        exec("weight = 5.0")
        return weight * x

    assert rd.gradient(f, 1.0) == 2


def test_a_property_is_read_through_getattribute():
    class InMillimetres:
        length = property(lambda self: 2.0)

        def __getattribute__(self, name):
            value = super().__getattribute__(name)
            return 1000 * value if name == "length" else value

    assert rd.gradient(lambda x: InMillimetres().length * x, 1.0) == 2000


def test_a_debugger_makes_no_alias():
    def f(x):
        first, second = arr([1, 2]) ** 2, arr([1, 2]) ** 2
        debugger.set_trace()
        first += x
        second[0] = x[0]
        return first.sum() + second.sum()

    commands = io.StringIO("next\nnext\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False)
    close(rd.gradient(f, np.ones(2)), [2, 1])


def test_an_array_matches_a_sequence_pattern_if_a_plain_one_does():
    def f(x):
        match x:
            case [a, b]:
                return a * b
        return np.sum(x)

    x = arr([2, 3])
    assert rd.value_and_grad(f)(x)[0] == f(rd.Param(x)) == f(x)


def test_a_thread_that_inherits_its_context_can_replay_later():
    program = """if True:
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, reversediff as rd

        with ThreadPoolExecutor(1) as pool:
            rd.gradient(lambda x: x * pool.submit(abs, 2.0).result(), 1.0)
            tape = rd.GradientTape(lambda x: print("run") or x @ x, 2, compile=False)
            pool.submit(tape.gradient, np.ones(2)).result()
    """
    command = [sys.executable, "-X", "thread_inherit_context=1", "-c", program]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2]).split() == [b"run"]


@pytest.mark.parametrize(
    "make",
    [lambda x: x, lambda x: x[0], lambda x: float(x[0]), lambda x: x[0] > 0, pd.Series],
    ids=["array", "scalar", "float", "truth", "series"],
)
def test_a_type_test_in_code_without_hooks(make):
    class Kinds:
        def __init__(self, value):
            self.value = value

        def __iter__(self):
            kinds = np.ndarray, np.generic, np.floating, float, bool, pd.Series, Sequence
            seen.append([isinstance(self.value, kind) for kind in kinds])
            return iter(())

    def f(x):
        return x[0] + sum(Kinds(make(x)))

    seen = []
    f(np.ones(2))
    rd.gradient(f, np.ones(2))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("join", [lambda x: x + [3.0], lambda x: [3.0] + x[1:]])  # noqa: RUF005
def test_a_list_input_is_not_added_where_it_would_be_joined(join):
    with pytest.raises(rd.ReverseDiffError, match="lists join"):
        rd.gradient(lambda x: sum(item**2 for item in join(x)), [1.0, 2.0])
    close(rd.gradient(lambda x: sum(item**2 for item in [*x, 3.0]), [1.0, 2.0]), [2, 4])
    close(rd.gradient(lambda x: np.sum(x * [3.0, 4.0] + [1.0]), [1.0, 2.0]), [3, 4])
