"""A region changes nothing about what the function does, raises or leaves behind."""

import logging
import math
import traceback
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import reversediff as rd
from tests.regions.support import DATA, POINTS, X, check, check_one_recording
from tests.support import assert_close

COUNT = 0


def in_an_arm(action):
    """The arm runs only if x[0] is over 5."""

    def f(x):
        total = 0.0
        for y in DATA[:20]:
            total += y * x[1]
            if x[0] + 0.01 * total > 5:
                action(total)
        return total

    return f


def count_globally(total):
    global COUNT
    COUNT += 1


def spin(total):
    while True:
        pass


def recurse(total):
    return recurse(total) + recurse(total)


def test_an_idle_arm_leaves_no_mark(capsys):
    log, box, table, buffer = [], SimpleNamespace(n=0), {}, np.zeros(2)
    source, generator = iter(range(5)), np.random.default_rng(0)

    class Loud:
        def __neg__(self):
            log.append("negated")

        def __bool__(self):
            return bool(log.append("tested"))

    def count(total):
        box.n += 1

    def fill(total):
        buffer[0] = 1

    def enter(total):
        table["key"] = 1

    loud = Loud()
    actions = [print, log.append, count, count_globally, fill, enter, spin, recurse]
    actions += [lambda _: next(source), lambda _: sum(source), lambda _: 3 in source]
    actions += [lambda _: generator.normal(), lambda _: -loud, lambda _: not loud]
    actions += [lambda _: np.add(buffer, 1, buffer), lambda _: np.clip(buffer, 1, 2, buffer)]
    actions += [lambda _: buffer.fill(1), lambda _: np.put(buffer, 0, 1), lambda _: 1 / 0]
    for action in actions:
        f = in_an_arm(action)
        tape = rd.GradientTape(f, X, compile=False)
        check(tape, f, POINTS[:1])
        assert tape.stats.recordings == 1
    assert not (log or box.n or COUNT or table or buffer.any() or capsys.readouterr().out)
    assert next(source) == 0 and generator.normal() == np.random.default_rng(0).normal()


def test_only_an_arm_that_is_taken_warns():
    def f(x):
        total, nothing = 0.0, np.full(2, np.nan)
        for y in DATA:
            total += y * x[0] if x[1] < 1 else np.fmax(np.nanmax(nothing), y * x[2])
        return total

    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        tape = rd.GradientTape(f, X)
        assert not caught and warnings.filters == filters
        tape.value(X + 2)
        assert "All-NaN" in str(caught[0].message)


def test_an_arm_with_an_effect_has_it_when_it_is_taken():
    log = []
    tape = rd.GradientTape(in_an_arm(lambda total: log.append(1)), X)
    tape.gradient(X + 9)
    assert len(log) == 20


def guarded_functions(x):
    total = 0.0
    for y in DATA:
        z = float(y + x[0])
        if z > 0.01:
            total += math.log(z) + z**0.3 + np.sqrt(z)
        if y != 0:
            total += x[1] / y * 1e-3
        if 0 <= z < 1:
            total += DATA[int(199.37 * z)] * x[2] + math.acos(z / 1.01)
    return total


def test_an_idle_arm_poisons_nothing(executor):
    tape = check_one_recording(guarded_functions, executor)
    assert all(x.is_unchecked for key, x in tape._path.programs.items() if key.__name__ != "value")


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda total: math.sqrt(-abs(total) - 1), ValueError),
        (lambda total: 1 / float(0 * total), ZeroDivisionError),
        (lambda total: DATA[int(abs(total)) + 200], IndexError),
        (lambda total: int((1 + abs(total)) * np.inf), OverflowError),
    ],
)
def test_an_arm_that_is_taken_raises_at_its_own_line(action, error, executor):
    tape = executor(rd.GradientTape(in_an_arm(action), X))
    with pytest.raises(error) as caught:
        tape.gradient(X + 9)
    ours = [x for x in traceback.extract_tb(caught.tb) if x.filename == __file__]
    assert [x.name for x in ours[1:]] == ["f", "<lambda>"]
    assert ours[-1].lineno == action.__code__.co_firstlineno
    assert_close(tape.gradient(X)[1], DATA[:20].sum())


def test_the_log_names_the_line_that_stopped_a_region(caplog, capsys):
    def f(x):
        total = 0.0
        for t in range(50):
            total += x[0] * t
            if t % 25 == 0:
                print(t)
        return total

    with caplog.at_level(logging.DEBUG, "reversediff"):
        tape = rd.GradientTape(f, X)
    first = f.__code__.co_firstlineno
    assert (
        f":{first + 5}: print(t)\nThis calls print.\nSo the loop at line {first + 2}" in caplog.text
    )
    assert capsys.readouterr().out == "0\n25\n"
    check(tape, f)


def factorial(x):
    total, product = 0.0, 1
    for k in range(1, 40):
        product *= k
        total += (20 * x[0]) ** k / product
    return total * 1e-6


def fibonacci(x):
    a, b = 1, 1
    for _ in range(120):
        a, b = b, a + b
    return x[0] * (b % 1000)


def one_array_under_two_names(x):
    a, b = x * 1.0, x * 2.0
    for y in DATA[:20]:
        c = a if y > x[1] else b
    c[0] = 7.0
    return a @ x + 2 * b @ x


def an_alias_that_is_written_early(x):
    start = x * 1.0
    u, total = start, 0.0
    for _ in range(10):
        total += start[0]
        u[0] += 1
        u = u * 0.9
    return total + u.sum()


def an_alias_that_an_inner_loop_makes(x):
    u, v = np.zeros(4), x * 1.0
    for y in DATA[:10]:
        for _ in range(8):
            u = v
        u[1] += y * x[0]
    return u @ x + 2 * v @ x


def a_row_taken_after_a_write(x):
    m, v = np.zeros((12, 12)), np.sin(DATA[:12] + x[1])
    for y in DATA[:10]:
        if y > x[0]:
            m[2, 10] = v[2] * x[2]
            v = m[5]
    return m.sum() + v.sum()


def a_list_of_one_array(x):
    u, history = x * 1.0, []
    for y in DATA[:10]:
        u += y
        history.append(u)
    return np.sum(np.array(history) ** 2)


def a_list_changed_afterwards(x):
    u, history = np.zeros(2), []
    for _ in range(10):
        history.append(u)
    u[0] = 3.0
    return history[4][0] * x[0]


def rows_changed_afterwards(x):
    rows = []
    for y in DATA[:10]:
        rows.append(x * y)
    rows[3][0] = 2.0
    return np.sum(np.array(rows) ** 2)


def a_plain_array_changed_afterwards(x):
    plain, chosen = np.arange(4.0), x
    for y in DATA[:10]:
        chosen = plain if y > x[0] - 0.9 else chosen
    plain[0] = 5
    return chosen @ x


def one_list_under_two_names(x):
    a, b = [x[0], 1.0], [x[1], 2.0]
    for y in DATA[:10]:
        c = a if y > x[2] else b
    c[0] = 3.0
    return a[0] * x[3] + b[0] ** 2


def identity(x):
    a, b = x * 1.0, x * 2.0
    for y in DATA[:10]:
        c = a if y > x[0] else b
    return x[0] if c is a else x[1]


def types(x):
    level = 0
    for y in DATA[:10]:
        if y > 2.5 * x[0] + 0.3:
            level = y * x[1]
    return x[0] * (1 + isinstance(level, int)) + (type(level) is np.float64)


def division_by_a_numpy_zero(x):
    level = 1.0
    for y in DATA[:10]:
        if y > x[0]:
            level = x[1] * 0
    with np.errstate(divide="ignore"):
        return x[0] + np.exp(-abs(1.0 / level))


def sums_of_truths(x):
    seen = False
    for y in DATA[:10]:
        if y > x[0]:
            seen = x[1] < 5
    return x[0] * (seen + seen)


def a_count_that_repeats_a_list(x):
    count = 0
    for y in DATA[:10]:
        count += 1 if y > x[0] else 0
    return len([0.0] * count) * x[1]


def a_named_iterator(x):
    source, total = iter(DATA), 0.0
    for y in source:
        total += y * x[0]
        if total > 0.1:
            break
    return total + next(source, 0.0) * x[1]


def pairs_from_one_iterator(x):
    source, total = iter(DATA), 0.0
    for a, b in zip(source, source, strict=True):
        total += a * x[0] + b**2 * x[1]
    return total


def a_list_that_grows_under_its_loop(x):
    queue = [x[0], x[1], x[2], x[3], 0.5]
    for item in queue:
        if len(queue) < 12:
            queue.append(item * 0.5)
    return sum(queue)


def a_caught_error(x):
    total = 0.0
    try:
        for y in DATA:
            total += math.log(y + x[0] + 0.6)
    except ValueError:
        return total * 2
    return total


def a_slice_that_runs_out(x):
    total = 0.0
    for start in range(0, 200, 7):
        total += np.sum(x[0] * DATA[start : start + 7]) ** 2
    return total


def appended_only_sometimes(x):
    kept = []
    for y in DATA:
        if y > x[0]:
            kept.append(y * x[1])
    return kept[0] + kept[-1] * len(kept)


SUBTLE = [
    *(factorial, fibonacci, one_array_under_two_names, an_alias_that_is_written_early),
    *(a_list_of_one_array, a_list_changed_afterwards, rows_changed_afterwards),
    *(a_plain_array_changed_afterwards, one_list_under_two_names, identity, types),
    *(division_by_a_numpy_zero, sums_of_truths, a_count_that_repeats_a_list, a_named_iterator),
    *(pairs_from_one_iterator, a_list_that_grows_under_its_loop, a_caught_error),
    a_row_taken_after_a_write,
    *(a_slice_that_runs_out, appended_only_sometimes, an_alias_that_an_inner_loop_makes),
]


@pytest.mark.parametrize("f", SUBTLE)
def test_python_keeps_its_meaning(f):
    check(rd.GradientTape(f, X), f, [X, *POINTS])


def test_a_recording_that_is_made_again_counts_once():
    box = SimpleNamespace(calls=0)

    def f(x):
        box.calls += 1
        return one_array_under_two_names(x)

    rd.GradientTape(f, X)
    assert box.calls == 1


def test_a_function_that_cannot_run_again_is_refused():
    state = np.zeros(1)

    def f(x):
        state[0] += 1
        return one_array_under_two_names(x) * state[0]

    with pytest.raises(rd.ImpureFunctionError, match="another name"):
        rd.GradientTape(f, X)


def box_cox(x):
    total = 0.0
    for y in DATA[:20] + 2:
        total += math.log(y) if x[0] == 0 else (y ** x[0] - 1) / x[0]
    return total


def series(x):
    total, term, k = 0.0, 1.0, 0
    while abs(term) > 1e-14:
        total, k = total + term, k + 1
        term *= x[0] / k
    return total


@pytest.mark.parametrize(
    ("f", "slope"), [(box_cox, np.sum(np.log(DATA[:20] + 2) ** 2) / 2), (series, 1)]
)
@pytest.mark.parametrize("recorded", [X, 0 * X], ids=["elsewhere", "there"])
def test_a_special_case_keeps_its_slope(f, slope, recorded, executor):
    assert_close(executor(rd.GradientTape(f, recorded)).gradient(0 * X)[0], slope, 1e-6)


def test_a_store_that_is_exactly_empty_does_not_stop_replays(executor):
    def f(x):
        store, total = 0.0, 0.0
        for y in DATA:
            store = max(store + x[0] * y - 0.1, 0.0)
            if store > 0:
                total += x[1] * store
        return total

    check_one_recording(f, executor)


def test_a_costly_arm_that_is_seldom_taken_is_not_run_idle():
    wide = np.ones((60, 60))

    def f(x):
        total = 0.0
        for t in range(100):
            total += np.sum(np.sin(wide * total)) * 1e-4 if t % 50 == 1 else x[0]
        return total

    assert "seldom" in rd.GradientTape(f, X)._path.unrolled[0]
