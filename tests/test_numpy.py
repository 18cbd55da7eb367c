"""NumPy's functions give on tracked values what they give on plain ones, or refuse."""

import numpy as np
import pytest

import reversediff as rd
from reversediff.tracked.base import peek
from tests.cases.numpy_functions import ROWS
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MATRIX = np.array([[2.3, -1.4, 0.6], [-3.2, 1.7, 4.4]])
VECTOR = np.array([1.3, -2.6, 3.1, 0.4])


def described(results, inputs):
    """Each result's value, and whether it is a view of each input."""
    results = results if isinstance(results, tuple | list) else [results]
    return [(np.array(peek(y)), [np.shares_memory(y, x) for x in inputs]) for y in results]


def assert_like_numpy(function, *inputs):
    """Run `function` on plain arrays, then while recording, and compare all that shows."""
    seen = []

    def observe(*floats):
        arrays = [np.array(x, like.dtype) for x, like in zip(floats, inputs, strict=True)]
        seen.append(described(function(*arrays), arrays))
        return 0.0

    floats = tuple(x.astype(float) for x in inputs)
    try:
        observe(*floats)
    except (ValueError, TypeError, IndexError):
        with pytest.raises((ValueError, TypeError, IndexError)):
            rd.gradient(observe, floats)
        return
    rd.gradient(observe, floats)
    tolerance = 1e-4 if inputs[0].dtype == np.float32 else 1e-12
    # At a tie, further calls follow at the points nearby.
    for number, ((want, views), (got, own_views)) in enumerate(zip(*seen[:2], strict=True)):
        assert (number, got.shape, got.dtype, own_views) == (number, want.shape, want.dtype, views)
        np.testing.assert_allclose(1.0 * got, 1.0 * want, tolerance, tolerance, err_msg=str(number))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("title", ROWS)
def test_values_dtypes_shapes_and_views_are_numpys(title, dtype):
    assert_like_numpy(ROWS[title], MATRIX.astype(dtype), VECTOR.astype(dtype))


OF_ONE = """sum prod mean var std max min ptp any all argmax argmin count_nonzero average median
    nansum nanprod nanmean nanvar nanstd nanmax nanmedian nancumsum cumsum cumprod argsort unique
    diff ediff1d gradient trapezoid ravel squeeze flip atleast_1d atleast_2d atleast_3d trace
    diagflat argwhere flatnonzero round nan_to_num sinc fabs radians modf frexp vander isneginf"""
OF_TWO = """dot vdot inner outer kron append convolve correlate polyval isclose array_equal
    float_power maximum meshgrid union1d isin"""
WITH_SETTINGS = {
    "tile": (2,), "repeat": (2,), "roll": (1,), "pad": (1,), "clip": (0, 1), "resize": (3,),
    "quantile": (0.25,), "delete": (0,), "insert": (0, 7), "take": ([0],), "linspace": (1, 3),
}  # fmt: skip
ODD_OPERANDS = {
    "no axes": np.array(1.5),
    "an integer": np.array(3),
    "empty": np.zeros(0),
    "no rows": np.zeros((0, 2)),
    "one element": np.array([2.5], np.float32),
    "NaN and infinity": np.array([1.0, np.nan, -np.inf, 1.0]),
}


@pytest.mark.parametrize("name", [*OF_ONE.split(), *OF_TWO.split(), *WITH_SETTINGS])
def test_odd_operands_fare_as_in_numpy(name, subtests):
    function, settings = getattr(np, name), WITH_SETTINGS.get(name, ())
    for title, x in ODD_OPERANDS.items():
        with subtests.test(title):
            count = 2 if name in OF_TWO.split() else 1
            assert_like_numpy(lambda *arrays: function(*arrays, *settings), *[x] * count)


@pytest.mark.parametrize("name", OF_ONE.split())
def test_lists_of_tracked_scalars_are_arrays(name):
    function = getattr(np, name)
    assert_like_numpy(lambda v: function([v[0], 2.0, v[1]]), VECTOR)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.pad(x, 1, lambda *_: None),
        lambda x: np.unique(x.reshape(2, 2), axis=0),
        lambda x: np.quantile(x, 0.5, weights=np.ones(4), method="inverted_cdf"),
        lambda x: np.nanquantile(x, 0.5, method="hazen"),
        lambda x: np.histogram(x, "auto"),
        lambda x: np.einsum("i->i", x, order="F"),
        lambda x: np.polyfit(x, x, 1, full=True),
        lambda x: np.pad(x * 1j, 1, "median"),
        lambda x: np.subtract.reduce(x, where=x > 0, initial=0),
    ],
)
def test_what_is_not_honoured_is_refused_at_the_users_line(call):
    with pytest.raises(rd.MissingRuleError, match=r"test_numpy\.py"):
        rd.gradient(call, VECTOR)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.median(x) + np.quantile(x, 0.3),
        lambda x: np.sum(np.interp(x, np.linspace(-3, 3, 99), np.arange(99) ** 2)),
        lambda x: np.sum(np.select([x > 1, x > 0], [x, x * x]) + np.clip(x, 0, 1)),
        lambda x: np.sum(np.delete(x, np.argmax(x))) + np.nanmax(x),
        lambda x: np.sum(x * np.digitize(x, [0, 1])),
    ],
)
def test_orders_and_selections_are_recorded_once(f, rng):
    tape = rd.GradientTape(f, VECTOR)
    for point in rng.normal(size=(5, 4)):
        assert_close(tape.value(point), f(point), 1e-12)
    assert tape.stats.recordings == 1


@pytest.mark.parametrize(
    ("f", "x", "want"),
    [
        (lambda x: np.maximum(x[0], x[1]), [1, 1], [0.5, 0.5]),
        (np.nanmax, [2, np.nan, 2], [0.5, 0, 0.5]),
        (np.fmax.reduce, [2, 2, 2], [1 / 3] * 3),
        (np.nanstd, [1, np.nan, 3], [-0.5, 0, 0.5]),
        (np.std, [1, 1], [0, 0]),
        (lambda x: np.sum(np.cumprod(x)), [2, 0, 3], [1, 8, 0]),
        (lambda x: np.sum(np.array([0.0, 2.0]) ** x), [2, 0], [0, np.log(2)]),
        (lambda x: np.sum(x ** np.arange(3)), [0, 0, 0], [0, 1, 0]),
        (lambda x: np.interp(x[0], [0, 1], [0, 3]), [1], [3]),
        (lambda x: np.sum(np.ldexp(x, -3)), [0], [0.125]),
    ],
)
def test_gradients_at_ties_zeros_and_gaps(f, x, want, executor):
    tape = executor(rd.GradientTape(f, np.arange(1.0, len(x) + 1)))
    assert_close(tape.gradient(np.array(x, float)), want, 1e-14)


@pytest.mark.parametrize("f", [np.maximum, np.minimum, lambda x, y: np.clip(x, y, 5)])
def test_replayed_extremes_keep_nan(f, executor):
    tape = executor(rd.GradientTape(lambda x: f(x[0], x[1]), np.array([1.0, 2.0])))
    assert np.isnan(tape.value(np.array([np.nan, 1.0])))
    assert np.isnan(tape.value(np.array([1.0, np.nan])))


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_long_convolutions_are_numpys(function, mode, rng):
    for lengths in (17, 17), (40, 18), (19, 33):
        a, v = (rng.normal(size=length) for length in lengths)
        assert_like_numpy(lambda a, v: function(a, v, mode), a, v)
        a[3] = np.inf
        assert_like_numpy(lambda a, v: function(a, v, mode), a, v)


def test_reshape_copies_when_told_and_only_then():
    assert_like_numpy(lambda a: [np.reshape(a, 6, copy=copy) for copy in (True, False)], MATRIX)
    assert_like_numpy(lambda a: np.reshape(a.T, 6, copy=False), MATRIX)


def test_squared_spread_is_smooth_where_all_are_equal():
    assert_close(rd.hessian(lambda x: np.std(x) ** 2, np.ones(2)), [[0.5, -0.5], [-0.5, 0.5]])


def test_einsum_diagonal_can_be_written_through():
    def add_to_diagonal(a):
        np.einsum("ii->i", a[:, 1:])[:] += a[:, 0]
        return a

    assert_like_numpy(add_to_diagonal, MATRIX)


@pytest.mark.parametrize("function", [np.unique_counts, np.unique_inverse, np.unique_all])
def test_the_unique_functions_keep_each_nan_apart(function):
    assert_like_numpy(lambda v: list(function(v * [1, np.nan, np.nan, 1])), VECTOR)


def test_no_index_is_checked_in_taking_from_no_rows():
    def f(x):
        assert np.take(x[:0, None] + x[:0], 0, axis=1).shape == (0,)
        return x[0]

    assert_close(rd.gradient(f, VECTOR), [1, 0, 0, 0])


def test_a_reduction_of_one_element_meets_the_identity():
    value, gradient = rd.value_and_grad(np.hypot.reduce)(np.array([-1.5]))
    assert (value, *gradient) == (1.5, -1)


@pytest.mark.parametrize("show", [np.array2string, np.array_str, np.array_repr])
@pytest.mark.parametrize("unit", [1, 1 + 0j])
def test_numpys_text_of_an_array_is_not_taken_for_a_constant(show, unit):
    def f(x):
        text = show(x * unit)
        return float(text[text.index("[") + 1 :][:3]) * x[0]

    with pytest.raises(rd.LostDerivativeError):
        rd.gradient(f, np.array([1.5]))
