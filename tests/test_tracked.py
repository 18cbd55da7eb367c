"""Views, writes, broadcasting and indexing of tracked arrays, with NumPy as the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

import reversediff as rd
from tests.support import assert_close

SHAPE = (3, 4, 5)
VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1, 1:],
    lambda a: a.reshape(6, 10)[1::2],
    lambda a: a.transpose(1, 0, 2)[..., ::-2],
    lambda a: a[1].ravel(),
    lambda a: a[:, 2].ravel(),
    lambda a: a.T.reshape(20, 3),
    lambda a: a.reshape(12, 5, order="F"),
]
examples = settings(max_examples=100, deadline=None, derandomize=True, database=None)


@st.composite
def keys(draw, shape):
    """Any index: basic, by integer arrays, by a mask, or a mixture."""
    kind = draw(st.sampled_from(["basic", "arrays", "mask", "mixed"]))
    if kind == "basic":
        return draw(shapes.basic_indices(shape, allow_newaxis=True))
    if kind == "mask":
        return draw(shapes.arrays(bool, shape[: draw(st.integers(1, len(shape)))]))
    arrays = draw(shapes.integer_array_indices(shape, result_shape=shapes.array_shapes(max_dims=2)))
    if kind == "arrays":
        return arrays
    pairs = zip(arrays, shape, strict=True)
    return tuple(draw(st.just(a) | st.slices(n) | st.integers(-n, n - 1)) for a, n in pairs)


def check_linear(f):
    """Replay a linear function at a new point. Its Jacobian is found by running it plainly."""
    first, x = np.random.default_rng(0).normal(size=(2, *SHAPE))
    value, jacobian = rd.JacobianTape(f, first, compile=False).value_and_jacobian(x)
    assert_close(value, f(x.copy()), 1e-14)
    columns = [f(unit) - f(np.zeros(SHAPE)) for unit in np.eye(x.size).reshape(-1, *SHAPE)]
    assert_close(jacobian, np.stack(columns, -1).reshape(value.shape + SHAPE), 1e-14)


@examples
@given(st.sampled_from(VIEWS), st.data())
def test_reading(view, data):
    key = data.draw(keys(view(np.empty(SHAPE)).shape))
    check_linear(lambda x: view(x)[key])


@examples
@given(st.data(), st.booleans())
def test_writes_are_seen_through_every_alias(data, starts_untracked):
    steps = []
    for view in data.draw(st.lists(st.sampled_from(VIEWS), min_size=1, max_size=3)):
        key = data.draw(keys(view(np.empty(SHAPE)).shape))
        steps.append((view, key, data.draw(st.sampled_from(["=", "+=", "row", "constant"]))))

    def f(x):
        y = np.ones(SHAPE) if starts_untracked else 2 * x
        earlier, copy = y[1], y.copy()
        for view, key, how in steps:
            target, source = view(y), 3 * view(x)[key]
            if how == "+=":
                target[key] += source
            elif how == "row" and source.size and source.ndim:
                target[key] = source[0]
            else:
                target[key] = 7 if how == "constant" else source
        return y + 10 * earlier + 100 * copy

    check_linear(f)


@examples
@given(shapes.broadcastable_shapes(SHAPE, min_dims=0, max_dims=4, max_side=5))
def test_broadcasting(shape):
    weights = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    check_linear(lambda x: x * weights + x[:, :1] - x[0, 0] + x[0, 0, 0])


def test_flat_repeats_its_values():
    def f(x):
        y = x[0].copy()
        y.flat[::3] = x[1, 0, :2]
        y.T.flat[1] = x.flat[7]
        return y

    check_linear(f)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x[3],
        lambda x: x[0, 0, 0, 0],
        lambda x: x[0, 0, -6],
        lambda x: x[[0, 5]],
        lambda x: x[0.5],
        lambda x: x[np.ones(2, bool)],
        lambda x: x[0, 0, 0][0],
        lambda x: x + x.T,
        lambda x: x.reshape(7),
        lambda x: x.__setitem__(0, x[:2]),
        lambda x: x[0].__iadd__(x),
        lambda x: np.broadcast_to(x, (2, *SHAPE)).fill(0),
        lambda x: float(x),
        lambda x: bool(x),
        lambda x: len(x.sum()),
    ],
)
def test_mistakes_raise_what_numpy_raises(mistake):
    with pytest.raises((IndexError, ValueError, TypeError)) as expected:
        mistake(np.ones(SHAPE))
    with pytest.raises(expected.type):
        rd.jacobian(mistake, np.ones(SHAPE))


def test_tracking_by_hand():
    tape = rd.InstructionTape()
    x = rd.track(np.array([1.0, 2.0, 3.0]), tape)
    s = x[1]
    assert (type(x), type(s)) == (rd.TrackedArray, rd.TrackedReal)
    assert s.origin is x and s.index == 1 and len(tape) == 0
    y = s * np.sum(x)
    assert y.origin is None and y.index is None
    tape.reverse_pass(y)
    assert_close(x.deriv, [2, 8, 2])
    tape.forward_pass(np.array([2.0, 1.0, 0.0]))
    assert y.value == rd.value(y) == 3
    tape.reverse_pass(y)
    assert_close(x.deriv, [1, 4, 1])
    assert rd.is_tracked(x) and rd.is_tracked(s) and not rd.is_tracked(x.value)
    assert [instruction.name for instruction in tape][-1] == "multiply"
    assert {instruction.site.line for instruction in tape} == {"y = s * np.sum(x)"}


@pytest.mark.parametrize("view", VIEWS)
def test_an_index_is_flat_in_the_c_order_of_its_origin(view):
    origin = view(rd.track(np.zeros(SHAPE), rd.InstructionTape()))
    assert [origin[key].index for key in np.ndindex(origin.shape)] == list(range(origin.size))


def test_a_forward_pass_down_another_path_is_refused_and_loses_nothing():
    tape = rd.InstructionTape()
    x = rd.track(2.0, tape)
    y = x * x if x > 0 else -x
    with pytest.raises(rd.PathChangedError, match="if x > 0"):
        tape.forward_pass(-1.0)
    assert y.value == 4


@given(shapes.arrays(float, st.integers(0, 12), elements=st.floats(-1e300, 1e300)))
def test_a_total_has_the_same_bits_as_numpys(x):
    assert rd.vjp(np.sum, x)[0].tobytes() == np.sum(x).tobytes()


def test_a_total_that_overflows_warns_as_numpys_does():
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert rd.vjp(np.sum, np.full(2, 1e308))[0] == np.inf
