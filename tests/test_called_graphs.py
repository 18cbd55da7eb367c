"""`subtape`, `checkpoint` and `forward`. The oracle is the same function, unwrapped."""

import math
import tracemalloc

import numpy as np
import pytest

import reversediff as rd
from tests.support import assert_close, central_differences

X, Y = np.array([0.3, 0.9, 1.4]), np.array([1.1, 0.2, 0.7])
DATA = np.linspace(0, 1, 30)


def repeated(wrap, x):
    step = wrap(lambda u, p, dt: u + dt * np.array([p[0] * u[1], -np.sin(u[0]) * p[1]]))
    u, p, total = np.array([1.0, 0.5]), x[:2], 0.0
    for t in range(30):
        u = step(u, p, 0.01 * t)
        total += np.sum((u - DATA[t]) ** 2) * x[2]
    return total


def several_results(wrap, x):
    @wrap
    def step(state, *, power):
        return {"u": np.sin(state["u"]) * state["v"], "v": state["v"] ** power}, np.argmax(x), 2.5

    state = {"u": x, "v": x[1]}
    for _ in range(9):
        state, top, constant = step(state, power=1)
    return state["u"][top] * constant + np.sum(step(state, power=2)[0]["u"])


def branches(wrap, x):
    step = wrap(lambda u: u * 0.6 if u > 1 else u * u + 0.8)
    u = x[0] * x[1]
    for _ in range(30):
        u = step(u) * x[2]
    return u


def closes_over_what_changes(wrap, x):
    work = x * 1.0
    step = wrap(lambda u: np.sin(u * k) * work + other)
    u = other = x
    for k in (1.0, 1.0, 2.0):  # noqa: B007
        u = step(u)
        work[0] = u[1]
        u = step(u)
        other = u
    return np.sum(step(u))


def view_that_is_written_between_calls(wrap, x):
    square, y = wrap(np.square), x * 1.0
    head, total = y[:2], 0.0
    for i in range(3):
        total += np.sum(square(head))
        y[i] *= x[2]
    return total


def writes_its_argument(wrap, x):
    @wrap
    def step(u):
        u[1:] += 0.1 * np.sin(u[:-1])
        return u

    u = x * x
    for _ in range(30):
        assert step(u) is u
    return np.sum(u**2)


def nested(wrap, x):
    inner = wrap(lambda u: np.tanh(u) * x)

    @wrap
    def outer(u):
        for _ in range(25):
            u = inner(u) + 0.1
        return u

    return np.sum(outer(outer(x)))


def catches_an_error(wrap, x):
    factor = wrap(lambda a: np.linalg.cholesky(a.reshape(1, 1))[0, 0])
    total = 0.0
    for i in range(3):
        try:
            total += factor(x[i] - 0.5)
        except np.linalg.LinAlgError:
            total += x[i] ** 3
    return total


def independent_calls(wrap, x):
    term = wrap(lambda a, b: np.exp(np.sin(a * b)).sum())
    return sum(term(x, DATA[t]) for t in range(30))


def passes_values_through(wrap, x):
    step = wrap(lambda a, b: (b, a * b, np.ones(3)))
    a, b = x[0], x[1] / 2
    for _ in range(9):
        a, b, ones = step(np.cos(a), b)
    return a + b + ones @ x


def arguments_change_after_many_like_calls(wrap, x):
    step = wrap(lambda u, v: np.sin(u * v) + 0.5)
    row, u = np.zeros(3), x
    for t in range(5):
        row[:] = DATA[t : t + 3]
        u = step(u, row)
    others = [np.arange(3), 0.3, np.float64(0.7), x[0], x[:1], 2, np.float32(0.5), x[:, None], x]
    for other in others:
        for _ in range(3):
            u = np.mean(np.atleast_2d(step(u, other)), axis=0) + x
    return np.sum(u) + np.sum(step(row, row) * x)


def closure_changes_after_many_like_calls(wrap, x):
    weights, k, u = np.ones(3), 1.0, x
    step = wrap(lambda u: np.sin(u * k) * weights + x)
    for t in range(12):
        weights[0] += t == 4
        k = 2.0 if t == 8 else k
        u = step(u)
    return np.sum(u)


def view_that_is_reshaped_between_calls(wrap, x):
    first, y = wrap(lambda a: np.sum(a[0] ** 2)), np.concatenate([x, x * x])
    part = y[1:5]
    total = first(part) + first(part) + first(part)
    part.shape = (2, 2)
    return total + first(part)


def state_in_several_parts(wrap, x):
    @wrap
    def step(q, p, dt):
        q += dt * p
        return p - dt * np.sin(q), np.sum(q * p), np.argmax(q)

    q, p, total = x * 1.0, x * x, 0.0
    for t in range(30):
        p, work, top = step(q, p, 0.01 * t)
        total += work * q[top]
    return total


def setting_that_is_an_array(wrap, x):
    step = wrap(lambda u, names=(): np.sin(u) * (1 + len(names)))
    names = np.array(["a", "b"])
    return np.sum(step(step(step(step(x, names), names), names)))


MODELS = [
    *(repeated, several_results, branches, closes_over_what_changes, nested, catches_an_error),
    *(view_that_is_written_between_calls, writes_its_argument, independent_calls),
    *(arguments_change_after_many_like_calls, closure_changes_after_many_like_calls),
    *(passes_values_through, view_that_is_reshaped_between_calls, state_in_several_parts),
    setting_that_is_an_array,
]
each_model = pytest.mark.parametrize("model", MODELS)
each_wrapper = pytest.mark.parametrize("wrap", [rd.subtape, rd.checkpoint])
pytestmark = pytest.mark.filterwarnings("error::reversediff.ReverseDiffWarning")


def plain(model):
    return lambda x: model(lambda g: g, x)


@each_model
@each_wrapper
def test_replay_matches_the_unwrapped_function(model, wrap, executor):
    value, gradient = executor(rd.GradientTape(lambda x: model(wrap, x), X)).value_and_gradient(Y)
    assert_close(value, plain(model)(Y), 1e-12)
    assert_close(gradient, central_differences(plain(model), Y, 1e-5))


@each_model
@each_wrapper
def test_one_call_derivatives_match_the_unwrapped_function(model, wrap):
    def f(x):
        return model(wrap, x)

    assert f(Y) == plain(model)(Y)
    assert_close(rd.gradient(f, Y), rd.gradient(plain(model), Y), 1e-11)
    expected = rd.hessian(plain(model), Y)
    assert_close(rd.hessian(f, Y), expected, 1e-11)
    assert_close(rd.gradient(lambda x: rd.gradient(f, x) @ X, Y), expected @ X, 1e-11)


@each_wrapper
def test_jacobian_in_reverse_mode(wrap, executor):
    def f(x):
        for _ in range(30):
            x = wrap(lambda u: np.sin(u * u[::-1]) + 0.5)(x)
        return x

    tape = executor(rd.JacobianTape(f, X, mode="reverse"))
    assert_close(tape.jacobian(Y), central_differences(f, Y, 1e-4))


@each_wrapper
def test_recorded_once_for_each_path_and_called_as_one_instruction(wrap):
    calls = []

    @wrap
    def step(u):
        calls.append(None)
        return np.cos(u) * 2 if u < 1 else np.sin(u) / 2

    def f(u):
        for _ in range(500):
            u = step(u)
        return u

    assert rd.GradientTape(f, 0.5).stats.instructions == 500
    assert len(calls) == 2


@each_wrapper
def test_new_recording_reads_closed_over_data_anew(wrap):
    data = np.ones(10_000)
    weigh = wrap(lambda x: np.sum(x * data))
    assert rd.gradient(weigh, 1.0) == 10_000
    data *= 2
    assert rd.gradient(weigh, 1.0) == 20_000


@each_wrapper
def test_large_closed_over_array_that_is_refilled_between_calls(wrap):
    def f(x):
        forcing, total = np.zeros(10_000), 0.0
        weigh = wrap(lambda u: np.sum(u * forcing))
        for level in (1, 2):
            forcing[:] = level
            total += weigh(x)
        return total

    assert rd.gradient(f, 1.0) == 30_000


@each_wrapper
def test_random_numbers_are_drawn_at_each_call(wrap):
    def f(x, wrap):
        rng = np.random.default_rng(0)
        noisy = wrap(lambda u: u * rng.normal(size=3))
        return np.sum(noisy(noisy(x)))

    assert_close(rd.gradient(f, X, (wrap,)), rd.gradient(f, X, (lambda g: g,)))


@each_wrapper
def test_closed_over_param(wrap):
    w = rd.Param(X)
    step = wrap(lambda u: u * w)
    assert_close(rd.differentiate(lambda: np.sum(step(step(Y)))).grad(w), 2 * X * Y)


def changes_a_dictionary(wrap, x):
    state = {"u": x}
    wrap(lambda s: s.update(u=s["u"] ** 2))(state)
    return np.sum(state["u"])


def writes_through_an_alias(wrap, x):
    @wrap
    def step(a, b):
        a *= 2
        return a @ b

    y = x * x
    return step(y, y[::-1])


def returns_a_view(wrap, x):
    y = x * x
    wrap(lambda u: u[1:])(y)[0] = 5
    return y @ x


def indexes_by_an_int(wrap, x):
    term = wrap(lambda u, t: np.sin(u * DATA[t]))
    return sum(term(x[0], t) for t in range(30))


@pytest.mark.parametrize(
    "model", [changes_a_dictionary, writes_through_an_alias, returns_a_view, indexes_by_an_int]
)
def test_call_that_no_graph_can_stand_for_is_right_and_warns(model):
    with pytest.warns(rd.ReverseDiffWarning, match="recorded like any other code"):
        gradient = rd.GradientTape(lambda x: model(rd.subtape, x), X).gradient(Y)
    assert_close(gradient, central_differences(plain(model), Y))


def test_write_into_a_closed_over_array_is_refused():
    def f(x):
        total = np.zeros(3)
        rd.subtape(lambda u: total.__iadd__(u)[0])(x)
        return np.sum(total)

    with pytest.raises(rd.ReverseDiffError, match="writes into an array that it closes over"):
        rd.gradient(f, X)


def test_unused_inputs_and_results_cost_nothing_in_the_sweep():
    pulled = []
    spy = rd.primitive(np.sin)
    spy.vjp(lambda adjoint, out, x: pulled.append(None) or (adjoint * np.cos(x),))
    step = rd.subtape(lambda u, c: (u * spy(c), spy(u)))
    f = lambda x: np.sum(step(x, Y)[0])  # noqa: E731
    assert_close(rd.gradient(f, X), np.sin(Y))
    assert_close(rd.GradientTape(f, X).gradient(X), np.sin(Y))
    assert not pulled


def simulation(wrap, blocks, steps):
    @wrap
    def block(u):
        for _ in range(steps):
            u = np.sin(u) + 0.1 * u * u
        return u

    def f(u):
        for _ in range(blocks):
            u = block(u)
        return np.sum(u)

    return f


@pytest.mark.parametrize(("blocks", "steps", "saving"), [(30, 30, 5), (12, 30, 4), (30, 6, 2)])
def test_checkpoint_saves_memory_on_a_tape(blocks, steps, saving, executor):
    x, sizes = np.linspace(0, 1, 2000), []
    for wrap in (lambda g: g, rd.checkpoint):
        tape = executor(rd.GradientTape(simulation(wrap, blocks, steps), x))
        tape.gradient(x)
        sizes.append(tape.stats.bytes)
    assert sizes[0] >= saving * sizes[1]


def test_checkpoint_saves_memory_in_one_call():
    x, peaks = np.linspace(0, 1, 2000), []
    for wrap in (lambda g: g, rd.checkpoint):
        tracemalloc.start()
        rd.gradient(simulation(wrap, 30, 30), x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] >= 5 * peaks[1]


def smooth(a, b):
    return math.exp(a * b) / (1 + a * a)


def huber(a, b):
    if abs(a) < b:
        return a * a / 2
    return b * (abs(a) - b / 2) if a > 0 else math.sqrt(-a)


def halvings(a, b):
    a = 1e4 * a * a
    while a > b + 0.5:
        a = math.sqrt(a) / 2 - 0.05 * math.tanh(a) ** 2
    return a


@pytest.mark.parametrize("g", [smooth, huber, halvings])
def test_forward_broadcasts_and_lets_each_element_branch(g, executor):
    def f(x, mapped=None):
        return np.sum(np.sin((mapped or rd.forward(g))(x[:, None] - 0.5, x[1:] ** 2)))

    def reference(x):
        return f(x, np.vectorize(g))

    tape = executor(rd.GradientTape(f, X))
    for point in (Y, -Y):
        assert f(point) == reference(point)
        assert_close(tape.value(point), reference(point), 1e-12)
        assert_close(tape.gradient(point), central_differences(reference, point, 1e-5))
    assert tape.stats.recordings == 1


@pytest.mark.parametrize("g", [smooth, huber])
def test_forward_is_one_instruction_and_differentiates_again(g):
    assert rd.JacobianTape(lambda x: rd.forward(g)(x, 1), X).stats.instructions == 1
    rd.check_gradient(lambda x: rd.forward(g)(x - 0.5, x[0]), X, order=3)


@pytest.mark.parametrize("branches", [False, True])
def test_forward_closing_over_a_tracked_value(branches, executor):
    def f(x):
        return np.sum(rd.forward(lambda t: x[0] * t if branches and t > 1 else t * t * x[1])(x))

    assert_close(executor(rd.GradientTape(f, X)).gradient(Y), central_differences(f, Y))


def test_forward_lets_an_error_out(executor):
    def checked(a):
        if a < 0:
            raise KeyError("negative")
        return a * a

    tape = executor(rd.GradientTape(lambda x: np.sum(rd.forward(checked)(x)), X))
    with pytest.raises(KeyError, match="negative"):
        tape.gradient(-Y)


def tiny_step(a, v):
    w = np.zeros(2)
    w[1:] = np.sqrt(v[0]) / v[1]
    m = (a.T @ a)[::-1] + np.where(v > 0.5, np.exp(v), abs(v) ** v)
    return np.sum(m * np.tanh(a), axis=0) + np.log(v[[1, 0]]) + w, np.cos(np.sum(m))


@pytest.mark.parametrize("v", [[0.3, 0.9], [-1.0, 2.0], [1.0, 0.0], [800.0, 1.0]])
def test_tiny_subtape_gives_numpys_values_even_where_python_would_raise(v):
    def f(a, v, step):
        vector, number = step(a, v)
        return np.concatenate([vector, [number]])

    x = np.array([[0.1, 0.2], [0.4, 0.3]]), np.array(v)
    with np.errstate(all="ignore"):
        value, pullback = rd.vjp(f, x, (rd.subtape(tiny_step),))
        np.testing.assert_allclose(value, f(*x, tiny_step), rtol=1e-13)
        if np.isfinite(value).all():
            expected = central_differences(lambda a: X @ f(a, x[1], tiny_step), x[0])
            assert_close(pullback(X)[0], expected)
