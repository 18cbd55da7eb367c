"""Each way to write a loop or a branch is recorded once, and is right at other points."""

import math
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

import reversediff as rd
from tests.regions.support import DATA, POINTS, X, check_one_recording
from tests.support import assert_close, assert_hessian_is_right, central_differences

LISTED, TABLE = DATA.tolist(), DATA.reshape(20, 10)
ORDER = np.arange(200) * 37 % 11
GAPPY = np.where(DATA > 0.5, np.nan, DATA)
State = namedtuple("State", "level trend")


def over_each_kind_of_sequence(x):
    total = 0
    for a in DATA:
        total = 0.9 * total + x[0] * a
    for k, (a, b) in enumerate(zip(LISTED, x[1] * DATA[:150], strict=False), 3):
        total += np.sin(a * b + x[2]) / k
    for row in reversed(TABLE):
        total = 0.5 * total + row[:4] @ x
    for t in range(150, 20, -7):
        total += x[3] * LISTED[t] ** 2 * (-1) ** t
    return total + t


def nested(x):
    total = 0.0
    for i in range(20):
        for j in range(i + 1, 20):
            for k in range(5):
                total += np.sin(x[k % 4] * TABLE[i, k] - TABLE[j, k])
    return total / 100


def appending(x):
    levels, pairs, rows = [x[0], x[1]], [], []
    for t in range(2, 200):
        levels.append(x[2] * levels[-1] + x[3] * levels[t - 2] + DATA[t])
        if levels[-1] > 0:
            pairs.append((t, levels[-1]))
        else:
            pairs.append((-t, x[0]))
        rows += [x * levels[-1]]
    return np.mean(np.array(levels) ** 2) + pairs[-1][1] * len(pairs) + rows[7] @ rows[-1]


def comprehension(x):
    return np.mean(np.array([x[0] * y if y > x[1] else np.sin(x[2] * y) for y in DATA]))


def lags_in_an_array(x):
    y = np.zeros(200)
    for t in range(2, 199):
        y[t] = x[0] * y[t - 1] + x[1] * y[t - 2] + y[t + 1] + DATA[t]
    return np.mean(y**2)


def a_table_of_costs(x):
    cost = np.zeros((21, 11))
    for i in range(20):
        for j in range(10):
            best = min(cost[i, j], cost[i + 1, j] + 0.11, cost[i, j + 1] + 0.23)
            cost[i + 1, j + 1] = (x[j % 4] - TABLE[i, j]) ** 2 + best
    return cost[-1, -1]


def where_the_data_points(x):
    worth, visits, bins = np.zeros(11), np.zeros(11, int), np.zeros(11)
    for t in range(200):
        visits[ORDER[t]] += 1
        worth[ORDER[t]] += x[0] * (DATA[t] - worth[ORDER[t - 1]]) / visits[ORDER[t]]
        bins[ORDER[t]] -= x[1] * DATA[t]
    return np.sum(np.sin(worth + bins) * visits)


def a_plain_array_from_inside(x):
    u = np.sin(np.linspace(0, 3, 30))
    for _ in range(50):
        u[1:-1] += 0.2 * x[0] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u @ u


def swapped_buffers(x):
    old, new = x[1] * DATA[:30], np.zeros(30)
    for _ in range(21):
        for i in range(1, 29):
            new[i] = old[i] + 0.2 * x[0] * (old[i - 1] + old[i + 1])
        old, new = new, old
    return np.sum(old - 0.3 * new)


def growing_slices(x):
    y, total = x[0] * DATA[:40], 0.0
    for i in range(1, 40):
        total += np.mean(np.exp(-x[1] * y[:i])) + DATA[:i] @ y[i - 1 :: -1] + np.max(y[i - 1 :])
        y[i:] += 0.01 * x[2] * y[i - 1]
    return total / 40


def shrinking_array(x):
    values = np.sin(x[0] * DATA[:31])
    for _ in range(28):
        values = x[1] * values[1:] + 0.9 * values[:-1]
    return values @ values * len(values)


def sliding_window(x):
    total = 0.0
    for t in range(196):
        total += np.tanh(DATA[t : t + 4] @ x)
    return total


def every_kind_of_test(x):
    level, total = x[0], 0.0
    for y in DATA:
        if (level > 0.4 and y < x[1]) or not -0.7 < y <= 0.9 + x[3]:
            level *= 0.5
        elif y > level:
            level += x[2] * y if level < 0 else 0.1
            continue
        else:
            level -= 0.1 * x[3]
        total += level**2
    return total


def bounded(r, limit):
    if abs(r) < limit:
        return r * r
    if r > 3 * limit:
        return 0
    return 2 * limit * abs(r) - limit**2


def early_returns(x):
    total = 0.0
    for y in DATA:
        total += bounded(y - x[0], limit=0.2 + x[1] ** 2)
    return total


def gaps_in_the_data(x):
    level = x[0]
    for y in GAPPY:
        level *= 0.9
        if not math.isnan(y):
            level += x[1] * np.tanh(y - level)
    return level


def to_convergence(x):
    total = 0.0
    for y in DATA[:30]:
        root, step = 1.0, 1.0
        while abs(step) > 1e-13:
            step = (root**3 + root - 5 * y * x[0] - x[1]) / (3 * root**2 + 1)
            root -= step
        total += root**2
    return total


def while_with_continue(x):
    height, count = 5 + 3 * x[0], 0
    while height > 0.1 and count < 500:
        count += 1
        if count % 3 == 0:
            height += 0.01 * x[1]
            continue
        height *= 0.8 + 0.1 * x[2]
    return height * count


def break_and_else(x):
    total = 0.0
    for row in TABLE:
        level = x[0]
        for t in range(10):
            level += row[t] * x[1]
            if level < -0.2:
                total -= level * t
                break
        else:
            total += level**2
    return total


def return_from_a_loop(x):
    level = x[0]
    for _ in range(10**12):
        level += 0.05 + x[1] ** 2
        if level > 3:
            return level**2
    return 0.0


def cells_by_value(x):
    speed, total = 5.3, 0.0
    for y in DATA:
        cell = int(speed)
        total += DATA[cell] * (speed - cell) + LISTED[math.floor(2 * speed)] * x[2]
        speed += 0.1 * (x[0] * y - 0.05 * x[1] ** 2 * speed)
    return total


def unlike_first_iteration(x):
    previous, total = None, 0
    for y in DATA:
        current = x * y
        if previous is not None:
            total = total + current * previous
        previous = current
    return np.sum(total) + current[0]


class Tank:
    def __init__(self, level):
        self.level = level

    @property
    def is_full(self):
        return self.level > 0.5

    def fill(self, amount):
        self.level += amount
        if self.is_full:
            self.level = 0.5 * self.level


def state_in_objects(x):
    tank, books, state = Tank(x[0]), {"in": 0.0}, State(x[1], 0.0)
    settings = SimpleNamespace(gain=x[2])

    def note(amount):
        nonlocal state
        books["in"] += amount * tank.level
        state = State(0.5 * state.level + amount, 0.9 * state.trend + state.level)

    for y in DATA:
        tank.fill(settings.gain * y**2)
        note(x[3] * y)
    return tank.level + books["in"] + state.trend


def libraries(x):
    total, matrix = 0.0, np.diag(x[:2] + 2)
    for y in DATA[:40]:
        if y > x[2]:
            total += np.linalg.solve(matrix * (y > x[2]), x[2:]).sum()
        total += scipy.stats.norm.logpdf(y, x[0], 1 + x[1] ** 2)
        total += sum(x[k] * y**k for k in range(3)) * rd.stop_gradient(y)
    return total


def inside_with_and_try(x):
    total = 0.0
    with np.errstate(over="ignore"):
        try:
            for y in DATA:
                total += y * x[0] if y > x[1] else x[2]
        finally:
            total *= 0.5
    return total


def branches_with_no_loop(x):
    y = x.copy()
    if x[0] > 0 and x[1] < 0.1:
        y[2] = math.log(x[0])
    elif x[3] > 0.2:
        y *= 2
    z = np.sin(y if x[2] > 0 else -y)
    return bounded(z.sum(), 0.4) + DATA[int(9 * x[0] ** 2)] * x[1]


FORMS = [
    *(over_each_kind_of_sequence, nested, appending, comprehension, lags_in_an_array),
    *(a_table_of_costs, where_the_data_points, a_plain_array_from_inside, swapped_buffers),
    *(growing_slices, shrinking_array, sliding_window, every_kind_of_test, early_returns),
    *(gaps_in_the_data, to_convergence, while_with_continue, break_and_else, return_from_a_loop),
    *(cells_by_value, unlike_first_iteration, state_in_objects, libraries, inside_with_and_try),
    branches_with_no_loop,
]


@pytest.mark.parametrize("f", FORMS)
def test_one_recording_serves_every_point(f, executor):
    check_one_recording(f, executor, most=100)


@pytest.mark.parametrize("f", [appending, growing_slices, to_convergence, break_and_else])
@pytest.mark.parametrize("compile", [False, True], ids=["uncompiled", "compiled"])
def test_hessian(f, compile):
    assert_hessian_is_right(f, X, POINTS[0], 1e-6, compile=compile)


def clipped_chain(x):
    residuals = np.zeros(len(x) - 1)
    for i in range(len(x) - 1):
        if x[i] > 0:
            residuals[i] = x[i] * x[i + 1]
        else:
            residuals[i] = x[i + 1] ** 3
    return residuals


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobian(mode, executor):
    tape = executor(rd.JacobianTape(clipped_chain, DATA[1:31], mode=mode))
    point = DATA[31:61]
    assert_close(tape.jacobian(point), central_differences(clipped_chain, point, 1e-5))
    assert tape.stats.recordings == 1


def test_a_sparse_pattern_holds_both_arms_and_no_more():
    tape, point = rd.JacobianTape(clipped_chain, DATA[1:31], sparse=True), DATA[31:61]
    assert_close(tape.jacobian(point).toarray(), central_differences(clipped_chain, point, 1e-5))
    assert tape.sparsity.nnz == 2 * 29 and tape.stats.recordings == 1
    hessian = rd.HessianTape(lambda x: clipped_chain(x).sum(), DATA[1:31], sparse=True)
    assert_close(
        hessian.hessian(point).toarray(), rd.hessian(lambda x: clipped_chain(x).sum(), point)
    )


def test_batch_and_native_take_every_arm():
    import numba

    tape, points = rd.GradientTape(break_and_else, X, compile=True), np.array(POINTS)
    expected = [central_differences(break_and_else, point, 1e-6) for point in points]
    assert_close(tape.batch(points)[1], expected, 1e-6)
    native, out = tape.native, np.empty(4)
    value = numba.njit(lambda x, out: native(x, out))(points[1], out)
    assert_close(value, break_and_else(points[1]))
    assert_close(out, expected[1], 1e-6)
    assert tape.stats.recordings == 1


def test_a_loop_may_be_far_longer_than_the_limit_on_instructions(executor):
    def f(x):
        total = 0.0
        for t in range(100_000):
            total += x[0] * t
        return total

    with rd.limits(instructions=100):
        assert executor(rd.GradientTape(f, X)).gradient(X)[0] == 99_999 * 50_000


def test_a_loop_that_needs_more_iterations_is_recorded_again_with_room_to_spare():
    def halvings(x):
        y = x[0]
        while y > 1:
            y /= 2
        return y

    tape = rd.GradientTape(halvings, np.array([3.0]))
    for count in range(1, 200):
        assert tape.gradient(np.array([0.75 * 2.0**count])) == 0.5**count
    assert tape.stats.recordings < 20


def test_a_loop_in_a_python_loop_is_one_graph():
    def f(x):
        total, seen = 0.0, set()
        for row in TABLE:
            seen.add(1)
            for y in row:
                total += y * x[0] if y > x[1] else x[2]
        return total

    tape = rd.GradientTape(f, X)
    assert_close(tape.gradient(POINTS[0]), central_differences(f, POINTS[0], 1e-6))
    assert tape.stats.recordings == 1 and str(tape).count("where") < 4


def test_a_stencil_updates_its_array_in_place():
    def f(x):
        u = np.sin(DATA * x[0])
        for _ in range(200):
            u[1:-1] += x[1] * (u[2:] - u[:-2])
        return u @ u

    listing = str(rd.GradientTape(f, X))
    assert listing.count("write_window") == 1 and "pack" not in listing


def test_data_in_args_steer_the_branches(executor):
    def f(x, data):
        total = 0.0
        for y in data:
            if y > 0:
                total += x[0] * math.log(y)
        return total

    tape = executor(rd.GradientTape(f, X, args=(DATA,)))
    for data in (DATA, -DATA, GAPPY):
        assert_close(tape.gradient(X, data)[0], np.log(data[data > 0]).sum())
    assert tape.stats.recordings == 1


def test_a_for_that_never_goes_round():
    def f(x, **options):
        for name in options:
            raise TypeError(name)
        for scale in 2.0, 3.0:
            x = x * scale
            break
        return float(x[0])

    assert rd.GradientTape(f, np.ones(1)).gradient(np.ones(1)) == [2]
