"""A region's stand-ins act as the objects and the dtypes that the plain function would hold."""

import numpy as np
import pytest

import reversediff as rd

X = np.array([0.31, -0.23, 0.47, 0.13])
N = 400  # Long enough to be a region under the default policy.
D = np.sin(np.arange(1, N + 1) ** 2.0)


def check(f):
    tape = rd.GradientTape(f, X, compile=False)
    for point in (X, X * [1.3, -0.7, 0.6, 2.1], -X):
        np.testing.assert_allclose(tape.value(point), f(point.copy()), rtol=1e-9)
    return tape


def test_one_dict_appended_to_two_lists():
    def f(x):
        a, b = [], []
        for i in range(N):
            entry = {"v": x[0] * i}
            a.append(entry)
            b.append(entry)
        a[3]["v"] = x[1]
        return b[3]["v"]

    check(f)


def test_one_dict_appended_several_times():
    def f(x):
        rows, d = [], {"a": x[0]}
        for i in range(N):
            if i % 3 == 0:
                d = {"a": x[0] * i}
            rows.append(d)
        for row in rows:
            row["a"] = row["a"] * 2
        return sum(row["a"] for row in rows)

    check(f)


def test_an_older_list_appended_in_a_loop():
    def f(x):
        shared, rows = [0.0, 0.0], []
        for i in range(N):
            rows.append((shared, x[0] * i))
        rows[0][0][1] = x[1]
        return shared[1] + rows[5][0][1] + x[0]

    check(f)


def test_any_stops_at_the_first_hit():
    def f(x):
        total, tries = 0.0, 0

        def hit(v):
            nonlocal tries
            tries += 1
            return v > 0

        for i in range(N):
            if any(hit(v * D[i]) for v in x):
                total += x[0]
        return total + tries * x[1]

    check(f)


def test_nan_is_found_in_a_tuple():
    data = [1.0, 2.0, np.nan, -999.0] * (N // 4)

    def f(x):
        total = 0.0
        for v in data:
            if v not in (np.nan, -999.0):
                total += x[0] * v
        return total

    check(f)


def test_a_float32_is_found_among_python_floats():
    data = (np.arange(N) / 10).astype(np.float32)

    def f(x):
        total = 0.0
        for v in data:
            total += x[0] if v in (0.1, 0.3, 0.7) else x[1]
        return total

    check(f)


def test_a_number_is_not_in_a_list_of_pairs():
    def f(x):
        total = 0.0
        for i in range(N):
            total += x[0] if i in [(1, 2), (3, 4)] else x[1]
        return total

    check(f)


def test_isinstance_of_a_growing_slice():
    def f(x):
        y, total = x[0] * D, 0.0
        for i in range(1, N):
            v = y[:i]
            total += v.sum() if isinstance(v, np.ndarray) else 1.0
        return total

    check(f)


def test_isinstance_of_a_varying_range():
    def f(x):
        total = 0.0
        for i in range(1, N):
            total += x[0] * i if isinstance(range(i), range) else x[1]
        return total

    check(f)


def test_max_of_an_integer_slice_after_a_write():
    def f(x):
        counts, total = np.arange(N, 0, -1), 0.0
        for i in range(1, N):
            v = counts[:i].copy()
            v -= 5
            total += np.max(v) * x[0]
        return total

    check(f)


def test_clip_of_a_growing_slice_with_a_positional_out():
    def f(x):
        y, total = D * x[0], 0.0
        for i in range(1, N):
            np.clip(y[:i], -0.1, 0.1, y[:i])
            total += y.sum()
        return total

    check(f)


def test_dot_of_growing_boolean_slices():
    def f(x):
        y, total = D > 0, 0.0
        for i in range(1, N):
            total += np.dot(y[:i], y[:i]) * x[0]
        return total

    check(f)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("reduce", [sum, lambda v: v @ v], ids=["sum", "matmul"])
def test_growing_slices_of_bytes_wrap(reduce):
    def f(x):
        y, total = np.arange(N).astype(np.uint8), 0.0
        for i in range(1, N):
            total += reduce(y[:i]) * x[0]
        return total

    check(f)


def test_an_int_merged_with_a_float_makes_an_integer_array():
    def f(x):
        total = 0.0
        for k in [1, 2.5, 3, 4] * (N // 4):
            a = np.arange(3) * k
            a[0] = 0.7
            total += a.sum() * x[0]
        return total

    check(f)


def test_an_int_that_no_arm_changed_makes_an_integer_array():
    def f(x):
        count = 0
        for i in range(N):
            if x[0] * D[i] > 0.35:
                count += 0.5
        a = np.array([count, count])
        a[0] = 0.7
        return a.sum() * x[0] + x[1]

    check(f)


def test_a_numpy_float_merged_with_a_python_float_keeps_its_precision():
    def f(x):
        total, y = 0.0, np.float32(0.1)
        for i in range(N):
            k = 1e-50 if x[0] * D[i] < 0.1 else np.float64(1e-50)
            total += float(y * k) * 1e50 * x[0]
        return total

    check(f)


def test_a_python_int_too_large_for_its_array_raises():
    def f(x):
        c, total = np.zeros(N, np.uint8), 0.0
        for i in range(N):
            c[i] = i % 200 if x[0] > 0 else i
            total += c[i] * x[1]
        return total

    tape = rd.GradientTape(f, X, compile=False)
    with pytest.raises(OverflowError):
        f(-X)
    with pytest.raises(OverflowError):
        tape.value(-X)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("add", [lambda a, b: a + b, np.add], ids=["operator", "ufunc"])
def test_a_counter_takes_the_dtype_of_the_integers_that_it_meets(add, executor):
    data = np.arange(N).astype(np.uint8)

    def f(x):
        total = 0.0
        for i in range(N):
            total += add(data[i], i % 200) * x[0] + (data[i] < i) * x[1]
        return total

    tape = executor(check(f))
    assert tape._path.unrolled == () and np.isclose(tape.value(2 * X), f(2 * X))


@pytest.mark.parametrize(
    "change", [abs, np.abs, lambda k: -k * 2 + 1, lambda k: max(k, -1), lambda k: k // 1]
)
def test_what_is_computed_from_an_int_or_a_float_may_be_an_int(change):
    def f(x):
        count = 0
        for y in D:
            if x[0] * y > 0.35:
                count += 0.5
        a = np.full(2, change(count))
        a[0] = 0.7
        return a.sum() * x[0]

    check(f)


def test_an_int_or_a_float_among_floats_is_no_obstacle():
    def f(x):
        total, flows = 0, []
        for y in D:
            flow = x[0] * y if y > x[1] else 0
            total += np.exp(flow) + np.sum(np.array([flow, x[2]]) ** 2)
            flows.append(flow)
        return total + np.array(flows) @ D

    tape = check(f)
    assert tape._path.unrolled == () and tape.stats.recordings == 1
