"""How libraries are written: descriptors, state in old arrays, caches, and compiled helpers."""

import cmath
import gc

import numpy as np
import pytest
import scipy.integrate
import scipy.spatial
import scipy.stats

import reversediff as rd
from tests.support import assert_close, central_differences

DATA = np.array([0.5, -1.0, 2.0])
FIRST, SECOND = np.array([0.7, 1.3]), np.array([0.9, 1.1])


@pytest.fixture
def check(executor):
    def against_differences(f):
        assert_close(rd.gradient(f, FIRST), central_differences(f, FIRST))
        tape = executor(rd.GradientTape(f, FIRST))
        for x in SECOND, FIRST, FIRST:
            value, gradient = tape.value_and_gradient(x)
            assert_close(value, f(x), 1e-12)
            assert_close(gradient, central_differences(f, x))
        return tape

    return against_differences


class Number:
    def __set_name__(self, owner, name):
        self.slot = f"_{name}"

    def __get__(self, instance, owner=None):
        return float(getattr(instance, self.slot)) * instance.unit

    def __set__(self, instance, value):
        setattr(instance, self.slot, float(value))


class Signal:
    rate, unit = Number(), 2.0

    @property
    def values(self):
        return self._values

    @values.setter
    def values(self, values):
        self._values = np.asarray(values, float)

    def fill(self, name, value):
        super().__setattr__(name, value)

    def __getattr__(self, name):
        if name != "first":
            raise AttributeError(name)
        return float(self._values[0])

    def __neg__(self):
        return -float(self._values[1])

    def __abs__(self):
        return float(self._values @ self._values)


@pytest.mark.parametrize("assign", [Signal.fill, object.__setattr__, setattr])
def test_descriptors_and_special_methods_are_followed(assign, check, monkeypatch):
    def f(x):
        signal = Signal()
        assign(signal, "values", x**2)
        assign(signal, "rate", x[0])
        return np.sum(signal.values**3) * signal.rate + signal.first * -signal + abs(signal)

    tape = check(f)
    assert tape.stats.recordings == 1
    monkeypatch.setattr(Signal, "unit", 5.0)
    assert_close(tape.gradient(SECOND), central_differences(f, SECOND))


def test_a_cache_keyed_by_bytes_gives_no_result_of_another_call(check):
    cache = {}

    def energy(values):
        if (key := values.tobytes()) not in cache:
            cache[key] = np.sum(values**3)
        return cache[key]

    def f(x):
        return energy(x) * energy(x.copy()) + energy(x * x[0])

    f(FIRST)
    check(f)


@pytest.mark.parametrize("known", [{FIRST.tobytes()}, {FIRST.tobytes(): None}])
def test_a_lookup_by_bytes_that_is_no_cache(known):
    def f(x):
        return x[0] * (3 if x.tobytes() in known else 1)

    tape = rd.GradientTape(f, SECOND)
    for run in (tape.value, tape.value, lambda x: rd.gradient(f, x)):
        with pytest.raises(rd.LostDerivativeError, match="in known"):
            run(FIRST)
    assert rd.gradient(lambda x: x[0] * (rd.value(x).tobytes() in known), FIRST)[0] == 1


@pytest.mark.parametrize(("offset", "size"), [(0, 1e-14), (1e7, 1)])
def test_a_lookup_by_bytes_that_changes_the_value_by_little(offset, size):
    known = {FIRST.tobytes(): 2.0}
    with pytest.raises(rd.LostDerivativeError, match="changes the result"):
        rd.gradient(lambda x: offset + size * known.get(x.tobytes(), 1.0) * x.sum(), FIRST)


def test_a_lookup_by_bytes_on_a_jump():
    known = {(point := np.array([1.0, 2.0])).tobytes(): 0.5}
    with pytest.raises(rd.LostDerivativeError, match="changes the result"):
        rd.gradient(lambda x: known.get(x.tobytes(), 0) + np.floor(x[0]) * x[1], point)


def test_a_cache_of_a_result_that_is_mostly_rounding():
    cache, grid = {}, np.linspace(0.1, 3, 30)
    seen = scipy.stats.gamma.pdf(grid, 2.5, scale=0.7)

    def f(x):
        if (key := x.tobytes()) not in cache:
            cache[key] = np.sum((scipy.stats.gamma.pdf(grid, x[0], scale=x[1]) - seen) ** 2)
        return cache[key]

    assert f(best := np.array([2.5, 0.7])) == 0
    assert np.allclose(rd.gradient(f, best), 0, atol=1e-13)


def test_two_arrays_with_the_same_bytes_are_refused():
    with pytest.raises(rd.LostDerivativeError, match="same bytes"):
        rd.gradient(lambda x: len({x.tobytes(), (x * x).tobytes()}) * x[0], np.ones(2))


def test_real_parts_of_complex_results(check):
    def f(x):
        roots = np.roots([1, 0, x[0], -x[1]])
        return cmath.atanh(2 + x[0] * x[1]).real + roots[roots.imag == 0].real[0]

    check(f)


def test_an_update_in_place_does_not_wait_for_the_garbage_collector(check):
    def f(x):
        kernel = DATA * 2
        np.maximum(kernel, np.asarray(0.0), out=kernel)
        [].append(kernel)
        kernel *= -x[0]
        return x[1] * np.exp(kernel).sum()

    gc.disable()
    try:
        check(f)
    finally:
        gc.enable()


def assign(array, x):
    array[:] = x


def scale(array, x):
    array.fill(1)
    array *= x


def scatter(array, x):
    array.fill(0)
    np.add.at(array, [0, 1], x)


def into(array, x):
    np.positive(x, out=array)


def copy_into(array, x):
    np.copyto(array, x)


class Particles:
    def __init__(self):
        self.arrays = {"positions": np.zeros((2, 2))}
        self.last_row = self.arrays["positions"][1]

    def energy(self):
        return np.sum(self.arrays["positions"] ** 4) + self.last_row[0]


@pytest.mark.parametrize("write", [assign, scale, scatter, into, copy_into])
def test_state_in_an_array_that_was_allocated_earlier(write, check):
    particles = Particles()
    positions, row = particles.arrays["positions"], particles.last_row

    def f(x):
        write(particles.arrays["positions"][1], x)
        return particles.energy() * positions[1, 1]

    check(f)
    rd.gradient(f, SECOND)
    assert particles.arrays["positions"] is positions and particles.last_row is row
    assert positions.tolist() == [[0, 0], [0.9, 1.1]]


def test_a_computed_array_with_aliases_is_replayed(check):
    def f(x):
        table = np.exp(np.outer(DATA[:2], DATA))
        column, rows = table[:, 1], [table]
        assign(table.T[1], x**2)
        return np.sum(rows[0] ** 2) * column[0]

    assert check(f).stats.recordings == 1


def test_state_that_builds_up_over_calls(executor):
    def f(x):
        total[:] += x
        return np.sum(total**2)

    total = np.zeros(2)
    tape = executor(rd.GradientTape(f, (2,)))
    assert [tape.gradient(np.ones(2))[0] for _ in range(3)] == [2, 4, 6]
    assert type(total) is np.ndarray and total.tolist() == [3, 3]


@pytest.mark.parametrize("hold", [lambda a: (a,), memoryview, iter, lambda a: a.view(int)])
def test_an_alias_that_cannot_be_swapped_is_refused_and_nothing_changes(hold):
    def f(x):
        state["array"][:] = x
        return state["array"].sum()

    state = {"array": np.zeros(2)}
    state["alias"] = hold(state["array"])
    with pytest.raises(rd.LostDerivativeError, match="other code can reach"):
        rd.gradient(f, FIRST)
    assert type(state["array"]) is np.ndarray and not state["array"].any()


def test_nditer_over_an_object_array_of_arrays(check):
    def f(x):
        polynomials = np.empty((1, 1), dtype=object)
        polynomials[0, 0] = np.array([x[0], x[1]])
        cells = np.nditer(polynomials, flags=["refs_ok"])
        return sum(np.polyval(cell.item(), 2.0) ** 2 for cell in cells)

    check(f)


def points_at(x):
    return np.array([[0.0, 0.0], [x[0], 0.0], [0.0, x[1]], [1.9, 1.5], [9.0, 9.0]])


FIXED = scipy.spatial.KDTree(points_at([1, 1]))


@pytest.mark.parametrize(
    "pairs",
    [
        lambda p: scipy.spatial.cKDTree(p).query_pairs(1.87, output_type="ndarray"),
        lambda p: np.array(sorted(scipy.spatial.KDTree(p).query_pairs(1.87))),
        lambda p: scipy.spatial.KDTree(p).query(p, 2)[1],
        lambda p: FIXED.query(p, 2)[1],
        lambda p: scipy.spatial.Delaunay(p).simplices[:, :2],
    ],
)
def test_a_compiled_helper_that_finds_indices(pairs, check):
    def f(x):
        first, second = pairs(points := points_at(x)).T
        return np.sum(1 / np.linalg.norm(points[first] - points[second], axis=1))

    check(f)


@pytest.mark.parametrize(
    "measure",
    [
        lambda p: scipy.spatial.ConvexHull(p).volume,
        lambda p: FIXED.query(p)[0].sum(),
        lambda p: scipy.spatial.KDTree(p).query([1.0, 1.0])[0],
    ],
)
def test_its_floats_are_refused(measure):
    with pytest.raises(rd.LostDerivativeError, match=r"scipy\.spatial"):
        rd.gradient(lambda x: x[0] * measure(points_at(x)), FIRST)


@pytest.mark.parametrize("kind", [scipy.spatial.cKDTree, scipy.spatial.KDTree])
def test_a_tree_whose_points_are_written_to(kind, check):
    def f(x, copies=True):
        tree = kind(points := points_at(x), copy_data=copies)
        points[0] = 5.0
        return x[0] * (1 + tree.query([5.0, 5.0])[1])

    check(f)
    with pytest.raises(rd.MissingRuleError, match="written to since"):
        rd.gradient(f, FIRST, (False,))


def test_a_right_hand_side_that_reuses_its_buffer():
    def rates(t, y, x):
        out[0], out[1] = -x[0] * y[0], x[0] * y[0] - x[1] * y[1]
        return out

    def f(x):
        return scipy.integrate.odeint(rates, [1, 0], [0, 1], (x,), tfirst=True, **tight)[1, 1]

    out, tight = np.zeros(2), {"rtol": 1e-13, "atol": 1e-13}
    assert_close(rd.gradient(f, FIRST), central_differences(f, FIRST), 1e-6)
    assert type(out) is np.ndarray


def test_a_replay_does_not_take_two_keys_to_differ():
    def f(x):
        values = x * 1
        before = values.tobytes()
        np.maximum(values, 0, out=values)
        return values.sum() * (2 if values.tobytes() == before else 1)

    tape = rd.GradientTape(f, np.array([-1.0, 2.0]))
    assert tape.value(np.array([-1.0, 3.0])) == 3
    with pytest.raises(rd.LostDerivativeError, match="same bytes"):
        tape.value(np.array([1.0, 2.0]))


def test_a_key_is_not_taken_to_differ_from_plain_bytes():
    tape = rd.GradientTape(lambda x: x[0] * (x.tobytes() != FIRST.tobytes()), SECOND)
    assert tape.value(SECOND) == SECOND[0]
    assert tape.value(FIRST) == 0


def test_a_cache_of_the_last_key():
    last = {}

    def f(x):
        if last.get("key") != x.tobytes():
            last.update(key=x.tobytes(), result=np.sum(x**3))
        return last["result"]

    for _ in range(2):
        f(FIRST)
        assert_close(rd.gradient(f, FIRST), 3 * FIRST**2)
        assert type(last["key"]) is bytes


@pytest.mark.parametrize("read", [np.frombuffer, lambda key: key.hex(), lambda key: key[:8]])
def test_a_key_that_is_read_is_refused(read):
    with pytest.raises(rd.MissingRuleError, match="used as a key"):
        rd.gradient(lambda x: len(read(x.tobytes())) * x[0], FIRST)


def test_an_attribute_that_a_descriptor_leaves_behind():
    class Lazy:
        def __get__(self, instance, owner):
            return vars(instance).setdefault("rate", instance.half * 2)

    class Model:
        half, rate = 2.0, Lazy()

    model = Model()
    tape = rd.GradientTape(lambda x: x[0] * model.rate, FIRST)
    model.rate = 9.0
    assert tape.value(FIRST) == 9 * FIRST[0]


def test_withheld_distances_are_still_an_array(check):
    def f(x):
        points = np.outer(DATA, x)
        distances, nearest = scipy.spatial.cKDTree(points).query([[1.0, 2.0]])
        return points[nearest].sum() * (2 if isinstance(distances, np.ndarray) else 1)

    check(f)


def test_frames_by_strides(check):
    def f(x):
        signal = np.outer(x, DATA).ravel()[1:]
        frames = np.lib.stride_tricks.as_strided(signal, (2, 3), (2 * signal.strides[0], 8))
        return np.sum(frames**2 * DATA)

    check(f)
    with pytest.raises(rd.MissingRuleError, match="beyond"):
        rd.gradient(lambda x: np.lib.stride_tricks.as_strided(x, (3,), (8,)).sum(), FIRST)


@pytest.mark.parametrize("kind", [np.polynomial.Polynomial, np.polynomial.Chebyshev, np.poly1d])
def test_arithmetic_of_polynomials(kind, check):
    check(lambda x: np.sum((2 * kind(x) ** 2 - kind(DATA) * kind(x) + x[0]).deriv()(DATA)))


def test_a_correlation_coefficient(check):
    check(lambda x: scipy.stats.pearsonr(DATA * x[0] + DATA**2 * x[1], np.exp(DATA))[0])
