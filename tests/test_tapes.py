"""What a GradientTape takes, gives and refuses."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest

import reversediff as rd
from tests.support import assert_close

X = np.array([1.0, 2.0, 3.0])


def cubes(x):
    return np.sum(x**3)


def residuals(w, A, y):
    return 0.5 * np.sum((A @ w - y) ** 2)


@pytest.mark.parametrize(
    ("shape", "x"), [(3, X), (np.int64(3), X), ((3,), X), ((1, 3), X[None]), ((), 2.0), (0, X[:0])]
)
def test_a_shape_waits_for_the_first_call(executor, shape, x):
    tape = executor(rd.GradientTape(cubes, shape))
    assert tape.stats == (0, 0, False, 0)
    assert_close(tape.gradient(x), 3 * np.square(x))
    assert tape.stats.recordings == 1


def test_a_tuple_of_shapes_is_several_inputs(executor):
    tape = executor(rd.GradientTape(lambda a, b: np.sum(a * a) * b, ((3,), ())))
    by_a, by_b = tape.gradient((X, 2.0))
    assert_close(by_a, 4 * X)
    assert_close(by_b, 14)


@pytest.mark.parametrize("x", [3.0, [3], np.array(3), np.array([3, 2])])
def test_anything_else_is_an_example_and_is_recorded_at_once(x):
    tape = rd.GradientTape(cubes, x)
    assert tape.stats.recordings == 1
    assert_close(tape.gradient(x), 3 * np.square(x))
    assert tape.stats.recordings == 1


@pytest.mark.parametrize("x", [((3,), X), (X, 3), (2.0, ()), ((3,), 2)])
def test_shapes_and_examples_do_not_mix(x):
    with pytest.raises(TypeError, match="either shapes"):
        rd.GradientTape(lambda a, b: 0.0, x)


def test_bad_options_are_refused():
    with pytest.raises(TypeError, match="expected a function"):
        rd.GradientTape(X, cubes)
    with pytest.raises(ValueError, match="True, False or 'auto', got 'yes'"):
        rd.GradientTape(cubes, X, compile="yes")
    with pytest.raises(TypeError, match="positional"):
        rd.GradientTape(cubes, X, (), True)
    with pytest.raises(ValueError, match=r"one number, but returned shape \(3,\)"):
        rd.GradientTape(np.sin, X)
    with pytest.raises(TypeError, match="returned a NoneType"):
        rd.GradientTape(lambda x: None, X)


def test_what_needs_a_recording_names_prepare():
    with pytest.raises(rd.ReverseDiffError, match="prepare"):
        rd.JacobianTape(np.sin, 3).sparsity  # noqa: B018


@pytest.mark.parametrize("compile", ["auto", True])
def test_prepare_leaves_the_path_at_its_point_compiled(compile):
    tape = rd.GradientTape(lambda x: cubes(x) if x[0] > 0 else np.sum(x), 3, compile=compile)
    for recordings, x, want in [(1, X, 3 * X**2), (2, -X, np.ones(3))]:
        assert tape.prepare(x) is tape
        assert tape.stats.compiled
        assert_close(tape.gradient(x), want)
        assert tape.stats.recordings == recordings


def test_prepare_leaves_uncompiled_what_must_be():
    stats = rd.GradientTape(cubes, 3, compile=False).prepare(X).stats
    assert (stats.recordings, stats.instructions, stats.compiled) == (1, 2, False)
    assert stats.bytes >= X.nbytes


def test_a_compiled_tape_is_a_new_one():
    tape = rd.GradientTape(cubes, X)
    fast = rd.compile(tape)
    assert type(fast) is rd.GradientTape
    assert fast.stats.compiled and not tape.stats.compiled
    assert rd.GradientTape(cubes, X, compile=True).stats.compiled
    fast.reset()
    assert tape.stats.recordings == 1


def test_reset_forgets_the_recordings(executor):
    weights = np.ones(3)
    tape = executor(rd.GradientTape(lambda x: weights @ x, X))
    weights *= 2
    assert_close(tape.gradient(X), weights)
    tape.reset()
    assert tape.stats.recordings == 0
    assert_close(tape.gradient(X), weights)


def test_array_and_float_args_are_read_afresh(executor, rng):
    def f(x, A, rows, scale):
        return scale * np.sum((A @ x)[rows])

    tape = executor(rd.GradientTape(f, X, (np.ones((4, 3)), np.array([0, 1]), 1.0)))
    for rows, scale in [([3, 3], 2.0), ([-1, 0], np.float64(-1)), ([2, 1], 0.5)]:
        A = np.asfortranarray(rng.normal(size=(4, 3)))
        assert_close(tape.gradient(X, A, np.array(rows), scale), scale * A[rows].sum(axis=0))
    assert tape.stats.recordings == 1
    with pytest.raises(IndexError):
        tape.gradient(X, A, np.array([0, 4]), 1.0)


def test_other_changes_of_args_record_again(executor):
    tape = executor(rd.GradientTape(lambda x, data, n: np.sum(data) * np.sum(x**n), 3))
    calls = [(np.ones(2), 2), (np.ones(4), 2), (np.ones(4, int), 2), (np.ones(4), 3)]
    for data, n in calls * 2:
        assert_close(tape.gradient(X, data, n), data.size * n * X ** (n - 1))
    assert tape.stats.recordings == 4


def test_an_object_changed_in_place_records_again(executor):
    class Model:
        data = None

    tape, model = executor(rd.GradientTape(lambda x, model: model.data @ x, 3)), Model()
    model.data = np.ones(3)
    assert_close(tape.gradient(X, model), np.ones(3))
    model.data[0] = 5
    assert_close(tape.gradient(X, model), [5, 1, 1])


@pytest.mark.parametrize("f", [residuals, lambda w, *rest: residuals(w, *rest)])
def test_args_are_learnt_from_the_first_call(executor, f, rng):
    tape, A, y = executor(rd.GradientTape(f, X)), rng.normal(size=(4, 3)), rng.normal(size=4)
    assert_close(tape.gradient(X, A, y), A.T @ (A @ X - y))


def test_an_argument_that_is_not_a_tuple_is_one_argument():
    tape = rd.GradientTape(np.dot, X, args=X)
    assert_close(tape.gradient(X, 2 * X), 2 * X)
    assert tape.stats.recordings == 1


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    power: int
    name: str


Pair = namedtuple("Pair", "first second")


def test_structures_nest_and_settings_pass_through(executor):
    def f(model):
        layer, pair = model["layer"], model["pair"]
        return np.sum(layer.weights**layer.power) + pair.first * np.sum(pair.second[1])

    def model(power):
        return {"layer": Layer(X, power, "a"), "pair": Pair(2.0, [np.ones(2), X])}

    tape = executor(rd.GradientTape(f, model(2)))
    for power in (2, 3, 2):
        found = tape.gradient(model(power))
        assert (found["layer"].power, found["layer"].name) == (power, "a")
        assert_close(found["layer"].weights, power * X ** (power - 1))
        assert_close(found["pair"].first, 6)
        assert_close(found["pair"].second[0], np.zeros(2))
        assert_close(found["pair"].second[1], np.full(3, 2))
    assert tape.stats.recordings == 2


def test_a_new_dtype_records_again_and_float32_stays(executor):
    tape = executor(rd.GradientTape(cubes, X))
    for dtype, want in [(np.float32, np.float32), (int, np.float64), (bool, np.float64)]:
        x = X.astype(dtype)
        value, gradient = tape.value_and_gradient(x)
        assert np.asarray(value).dtype == gradient.dtype == want
        assert_close(gradient, 3.0 * x * x)
    assert tape.stats.recordings == 2


def misaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(float).reshape(values.shape)
    array[...] = values
    return array


LAYOUTS = {
    "plain": np.copy,
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "misaligned": misaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "float32": lambda a: a.astype(np.float32),
}


def test_x_and_out_may_have_any_layout(executor):
    base, weights = np.arange(6.0).reshape(2, 3), np.arange(6.0)
    tape = executor(rd.GradientTape(lambda x: x.ravel() ** 2 @ weights + x[0, 0] * x[1, 2], base))
    want = 2 * base**2 + [[5, 0, 0], [0, 0, 0]]
    for name, layout in LAYOUTS.items():
        x, out = layout(base.copy()), layout(np.full((2, 3), np.nan))
        assert tape.gradient(x, out=out) is out
        assert np.array_equal(x, base), name
        assert_close(out, want)
        assert rd.gradient_(x, tape, x) is x
        assert_close(x, want)


def test_x_may_be_read_only_or_broadcast(executor):
    tape = executor(rd.GradientTape(cubes, X))
    assert_close(tape.gradient(np.broadcast_to(2.0, 3)), np.full(3, 12))


def test_out_may_overlap_x_or_args(executor):
    tape = executor(rd.GradientTape(lambda x, w: np.sum(x[::-1] * x * w), X, (X,)))
    buffer = np.array([1.0, 2.0, 3.0, 4.0])
    value, _ = tape.value_and_gradient(buffer[:3], w := X.copy(), out=buffer[1:])
    assert_close([value, *buffer], [20, 1, 12, 8, 4])
    assert_close(tape.gradient(X, w, out=w), [12, 8, 4])


def test_out_has_the_form_of_x(executor):
    tape = executor(rd.GradientTape(lambda a, b: a @ b, (X, X)))
    out = np.zeros(3), np.zeros(3)
    assert tape.gradient((X, -X), out=out) is out
    assert_close(out, [-X, X])


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(4), ValueError, r"shape \(3,\), got shape \(4,\)"),
        (np.broadcast_to(0.0, 3), ValueError, "read-only"),
        (np.zeros(3, int), TypeError, "float array, got ndarray of int"),
        (np.zeros(3, complex), TypeError, "complex"),
        (np.ma.zeros(3), TypeError, "MaskedArray"),
        ([0.0, 0.0, 0.0], TypeError, "got a list"),
    ],
)
def test_an_unfit_out_is_refused(out, error, message):
    tape = rd.GradientTape(cubes, X)
    with pytest.raises(error, match=message):
        tape.gradient(X, out=out)
    assert_close(tape.gradient(X), 3 * X**2)


def test_a_call_that_fails_leaves_x_alone_even_as_out(executor):
    def f(x):
        if x[0] < 0:
            raise KeyError("negative")
        return cubes(x)

    tape, x = executor(rd.GradientTape(f, X)), -X
    with pytest.raises(KeyError, match="negative"):
        tape.gradient(x, out=x)
    assert x.tolist() == [-1, -2, -3]


def test_an_unfit_x_is_refused(executor):
    tape = executor(rd.GradientTape(cubes, X))
    for x, error, message in [
        (np.ones(4), ValueError, r"shape \(3,\), got shape \(4,\)"),
        (2.0, ValueError, r"got shape \(\)"),
        (X + 0j, TypeError, "real numbers, got complex128"),
        ([1, 2, 3j], TypeError, "complex"),
        (np.ma.masked_less(X, 2), TypeError, "MaskedArray"),
        (np.array(["1", "2", "3"]), TypeError, "real numbers"),
        ("abc", TypeError, "got 'abc'"),
        (None, TypeError, "got None"),
        ({"x": X}, TypeError, "an array or a number, got a dict"),
        ((X, X), TypeError, "got a tuple"),
    ]:
        assert_close(tape.gradient(X), 3 * X**2)
        with pytest.raises(error, match=message):
            tape.gradient(x)


def test_a_masked_argument_is_not_read_as_its_data(executor):
    tape = executor(rd.GradientTape(np.dot, X, (X,)))
    assert_close(tape.gradient(X, X), X)
    with pytest.raises(rd.MissingRuleError, match="MaskedArray"):
        tape.gradient(X, np.ma.masked_less(X, 2))


def test_results_share_memory_with_nothing(executor):
    tape = executor(rd.GradientTape(lambda a, b, w: (a + b) @ w, (X, X), (X,)))
    arrays = [X, *tape.gradient((X, X), X), *tape.gradient((X, X), X)]
    for index, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


def test_scalars_come_back_as_scalars(executor):
    tape = executor(rd.GradientTape(lambda x: x**3, ()))
    assert all(isinstance(x, float) for x in (tape.value(2), *tape.value_and_gradient(2)))


def test_a_tape_can_be_differentiated(executor):
    tape = executor(rd.GradientTape(cubes, X))
    assert_close(
        rd.gradient(lambda x: np.sum(tape.gradient(x)) + tape.value(x), X), 6 * X + 3 * X**2
    )
    assert_close(executor(rd.JacobianTape(tape.gradient, X)).jacobian(-X), np.diag(-6 * X))


@pytest.mark.parametrize("example", [(), 1.0])
def test_a_tape_may_close_over_a_tracked_value(example):
    def outer(a):
        return a * rd.GradientTape(lambda b: a * b * b, example).gradient(3.0)

    assert_close(rd.gradient(outer, 2.0), 24)
    by_hand = rd.InstructionTape()
    by_hand.reverse_pass(outer(a := rd.track(2.0, by_hand)))
    assert_close(a.deriv, 24)
