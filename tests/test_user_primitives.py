"""`primitive`, `skip`, `stop_gradient` and `elementwise`."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize

import reversediff as rd
from tests.support import assert_close, central_differences

X, Y = np.array([0.3, 0.9, 1.4]), np.array([1.1, 0.2, 0.7])


@rd.primitive
def solve(a, *, power=3):
    """The root of z**power + z = a. Its name is also that of a primitive of ours."""
    assert type(a) is np.ndarray
    return scipy.optimize.newton(lambda z: z**power + z - a, np.ones_like(a), tol=1e-14)


@solve.vjp
def solve_vjp(adjoint, out, a, *, power=3):
    return (adjoint / (power * out ** (power - 1) + 1),)


def through_solve(x):
    return np.sum(np.sin(solve(x * x, power=5)) * x[::-1])


def test_primitive_is_called_again_at_a_replay(executor):
    tape = executor(rd.GradientTape(through_solve, X))
    value, gradient = tape.value_and_gradient(Y)
    assert_close(value, through_solve(Y))
    assert_close(gradient, central_differences(through_solve, Y))
    assert tape.stats.recordings == 1


def test_rule_is_differentiated_again(executor):
    expected = central_differences(lambda x: rd.gradient(through_solve, x), Y)
    assert_close(executor(rd.HessianTape(through_solve, X)).hessian(Y), expected)
    assert_close(rd.jacobian(lambda x: rd.gradient(through_solve, x), Y), expected)


def test_third_derivative_through_a_rule():
    rd.check_gradient(through_solve, X, order=3)


@pytest.mark.parametrize("size", [3, 12])
@pytest.mark.parametrize("is_foreign", [False, True])
def test_forward_mode_needs_no_jvp_rule(size, is_foreign):
    running = rd.primitive(lambda x: np.cumsum(x) ** 2)

    @running.vjp
    def _(adjoint, out, x):
        weighted = 2 * adjoint * np.cumsum(x)
        if is_foreign:
            weighted = np.frombuffer(weighted.tobytes())
        return np.cumsum(weighted[::-1])[::-1]

    x = np.linspace(1, 2, size)
    jacobian = rd.JacobianTape(running, size, mode="forward").jacobian(x)
    assert_close(jacobian, central_differences(running, x))


class Polar(NamedTuple):
    radius: float
    angle: float
    quadrant: int


@rd.primitive
def polar(x, y, units):
    return Polar(math.hypot(x, y), math.atan2(y, x) * {"half": 0.5}[units], int(x < 0))


@polar.vjp
def polar_vjp(adjoint, out, x, y, units):
    along, across = adjoint.radius / out.radius, 0.5 * adjoint.angle / out.radius**2
    return along * x - across * y, along * y + across * x, None


@polar.jvp
def polar_jvp(tangents, out, x, y, units):
    dx, dy, nothing = tangents
    assert nothing is None
    return (x * dx + y * dy) / out.radius, 0.5 * (x * dy - y * dx) / out.radius**2, None


def spiral(x):
    total = 0.0
    for i in range(12):
        radius, angle, quadrant = polar(x[0] - 0.1 * i - 0.05, x[1] * x[2], "half")
        total += radius * angle + quadrant * radius + polar(x[0], 2.0, "half").angle
    return total


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_several_results_in_a_loop(mode, executor):
    tape = executor(rd.JacobianTape(spiral, X, mode=mode))
    assert_close(tape.jacobian(Y), central_differences(spiral, Y))
    assert tape.stats.recordings == 1


def test_several_results_to_second_order():
    rd.check_gradient(spiral, Y, order=2)


def test_nested_arguments():
    weigh = rd.primitive(lambda model, pair: model["w"] @ model["w"] * pair[0] * pair[1])
    weigh.vjp(lambda a, out, m, p: ({"w": 2 * a * m["w"] * p[0] * p[1]}, a * out / np.array(p)))
    rd.check_gradient(lambda x: weigh({"w": x}, [x[0], x[1]]), X, order=2)


def test_arguments_and_results_are_private(executor):
    scratch = np.zeros(3)

    @rd.primitive
    def double(x):
        x *= 2
        scratch[:] = x
        return scratch

    double.vjp(lambda adjoint, out, x: (np.multiply(adjoint, 2, out=adjoint),))

    def f(x):
        return np.sum(double(x.copy()) * double(x + 1) + x)

    assert_close(executor(rd.GradientTape(f, X)).gradient(Y), 8 * Y + 5)
    assert_close(rd.gradient(f, Y), 8 * Y + 5)


@pytest.mark.parametrize("wrap", [rd.primitive, rd.skip])
def test_an_argument_that_was_written_into_is_not_read_again(wrap, executor):
    @wrap
    def clipped_total(y):
        y[y < 0] = 0
        return y.sum()

    if wrap is rd.primitive:
        clipped_total.vjp(lambda adjoint, out, y: (adjoint * (y > 0),))

    def f(x):
        y = 2 * x
        return clipped_total(y[1:]) + y.sum()

    tape = executor(rd.GradientTape(f, np.ones(3)))
    assert tape.value(np.arange(3.0)) == 12
    with pytest.raises(rd.LostDerivativeError, match=r"y\.sum"):
        tape.value(-np.ones(3))
    with pytest.raises(rd.LostDerivativeError, match="clipped_total writes"):
        rd.gradient(lambda x, data: x * clipped_total(data), 1.0, (-np.ones(3),))


def test_a_primitive_may_use_up_the_input(executor):
    square = rd.primitive(lambda x: np.multiply(x, x, out=x))
    square.vjp(lambda adjoint, out, x: (2 * x * adjoint,))
    tape = executor(rd.GradientTape(lambda x: np.sum(square(x)), X))
    assert_close(tape.gradient(Y), 2 * Y)


def test_float32_stays_float32():
    times = rd.primitive(lambda x, k: x * k)
    times.vjp(lambda adjoint, out, x, k: (adjoint * k, None))
    value, tangent = rd.jvp(lambda x: times(x, 0.5), np.float32(X), np.float32(Y))
    assert value.dtype == tangent.dtype == np.float32
    assert_close(tangent, 0.5 * Y, 1e-6)


class Refused(Exception):
    pass


@rd.primitive
def picky(x):
    if x[0] > 1:
        raise Refused("too large")
    return x**2


picky.vjp(lambda adjoint, out, x: (2 * x * adjoint,))


def test_exception_comes_out_as_itself(executor):
    tape = executor(rd.GradientTape(lambda x: np.sum(picky(x)), X))
    with pytest.raises(Refused, match="too large"):
        tape.gradient(Y)
    assert_close(tape.gradient(X), 2 * X)


@pytest.mark.parametrize("points", [(X, Y), (Y, X)])
def test_exception_that_the_function_catches(points, executor):
    def f(x):
        try:
            return np.sum(picky(x))
        except Refused:
            return np.sum(x**3)

    tape = executor(rd.GradientTape(f, points[0]))
    for point in points * 2:
        assert_close(tape.gradient(point), central_differences(f, point))
    assert tape.stats.recordings == 2


def test_exception_in_a_rule_comes_out_as_itself(executor):
    g = rd.primitive(np.sin)

    @g.vjp
    def _(adjoint, out, x):
        raise Refused

    with pytest.raises(Refused):
        executor(rd.GradientTape(lambda x: np.sum(g(x)), X)).gradient(Y)


def test_result_that_changes_shape_records_again(executor):
    large = rd.primitive(lambda x: x[x > 0.8])

    @large.vjp
    def _(adjoint, out, x):
        found = np.zeros_like(x)
        found[x > 0.8] = adjoint
        return (found,)

    tape = executor(rd.GradientTape(lambda x: np.mean(large(x)), X))
    assert_close(tape.gradient(Y), [1, 0, 0])
    assert_close(tape.gradient(X), [0, 0.5, 0.5])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ((X,), "one entry for each of its 2 inputs, but returned 1"),
        (X, "one entry for each of its 2 inputs, but returned a single value"),
        ((X, X[:2]), r"shape \(3,\) for input 1, but returned shape \(2,\)"),
        ((1.0, X), r"shape \(3,\) for input 0, but returned shape \(\)"),
        ((X, "many"), "numbers in the form of input 1"),
    ],
)
def test_faulty_rule_is_named(entries, message, executor):
    g = rd.primitive(np.add)

    @g.vjp
    def faulty(adjoint, out, x, y):
        return entries

    with pytest.raises(ValueError, match=f"faulty, the vjp rule of add, must return {message}"):
        executor(rd.GradientTape(lambda x: np.sum(g(x, 2 * x)), X)).gradient(Y)


def test_missing_rule_names_the_line_unless_no_derivative_is_needed():
    bare = rd.primitive(np.sin)
    with pytest.raises(rd.MissingRuleError, match=r"(?s)np.sum\(bare\(x\)\).*@sin.vjp"):
        rd.gradient(lambda x: np.sum(bare(x)), X)
    assert_close(rd.gradient(lambda x: x @ bare(rd.stop_gradient(x)), X), np.sin(X))


def closed_over_by_function(x):
    return np.sum(rd.skip(lambda y: y * x)(x))


def closed_over_by_rule(x):
    g = rd.primitive(np.square)
    g.vjp(lambda adjoint, out, y: (2 * x * adjoint,))
    return np.sum(g(x))


def closed_over_to_branch_on(x):
    total = np.sum(x * x)
    return rd.skip(lambda: 1.0 if np.sum(x * x) > 0 else 2.0)() * total


@pytest.mark.parametrize(
    "f",
    [
        closed_over_by_function,
        closed_over_to_branch_on,
        closed_over_by_rule,
        lambda x: rd.skip(lambda: rd.value(x[0]))() * x[0],
        lambda x: np.sum(solve(x, power=x[0])),
    ],
)
def test_tracked_value_that_is_not_an_input_is_refused(f):
    with pytest.raises(rd.LostDerivativeError):
        rd.GradientTape(f, X).gradient(Y)


def test_closed_over_loop_variable_is_refused():
    def f(x):
        for k in (1.0, 2.0):
            x = x * rd.skip(lambda y: y + k)(x)  # noqa: B023
        return np.sum(x)

    with pytest.raises(rd.ReverseDiffError, match="closes over `k`"):
        rd.GradientTape(f, X)


def test_loop_variable_closed_over_by_a_rule_is_refused():
    def f(x):
        for k in (2.0, 3.0):
            times = rd.primitive(np.multiply)
            times.vjp(lambda adjoint, out, y, factor: (k * adjoint, None))  # noqa: B023
            x = times(x, k)
        return np.sum(x)

    with pytest.raises(rd.ReverseDiffError, match="closes over `k`"):
        rd.gradient(f, X)


def test_keyword_from_args_is_read_afresh(executor):
    shift = rd.primitive(lambda x, by: x + by)
    shift.vjp(lambda adjoint, out, x, by: (adjoint,))
    tape = executor(rd.GradientTape(lambda x, c: np.sum(shift(x, by=c) ** 2), X, args=(1.0,)))
    assert_close(tape.gradient(Y, 4.0), 2 * (Y + 4))
    assert tape.stats.recordings == 1


def test_decorated_function_pickles_and_binds():
    class Model:
        factor = 3

        @rd.skip
        def scaled(self, x):
            return self.factor * x

    assert pickle.loads(pickle.dumps(solve)) is solve
    assert_close(rd.gradient(lambda x: x @ Model().scaled(x), X), 3 * X)


def test_skip_is_replayed_but_not_differentiated(executor):
    def f(x):
        return rd.skip(np.median)(x) * np.sum(x**2) + x[rd.skip(lambda y: int(y.argmax()))(x)]

    tape = executor(rd.GradientTape(f, X))
    assert_close(tape.gradient(Y), 2 * 0.7 * Y + [1, 0, 0])
    assert tape.stats.recordings == 1


def test_stop_gradient(executor):
    def f(x):
        held = rd.stop_gradient({"x": x})["x"]
        return np.sum(held * x**2) + float(held[0]) * x[0]

    assert_close(executor(rd.GradientTape(f, X)).gradient(Y), 2 * Y**2 + [Y[0], 0, 0])
    assert_close(rd.hessian(f, Y), np.diag(2 * Y))
    assert rd.stop_gradient(X) is X


def test_stop_gradient_holds_at_every_level():
    assert rd.gradient(lambda x: rd.gradient(lambda y: y * rd.stop_gradient(x * y), x), 2.0) == 0


def test_elementwise_rule_for_a_strangers_ufunc(executor):
    def exp(x, y):
        return math.sinh(x) * y

    ufunc = np.frompyfunc(exp, 2, 1)

    @rd.elementwise(ufunc)
    def _(x, y, out):
        return np.cosh(x) * y, np.sinh(x)

    def f(x):
        return np.sum(ufunc(x[:, None], x) * ufunc(x[0], 2))

    assert_close(executor(rd.GradientTape(f, X)).gradient(Y), central_differences(f, Y))
    rd.check_gradient(f, Y, order=2)


def test_primitive_and_subtape_on_a_tape_tracked_by_hand():
    tape = rd.InstructionTape()
    x, square = rd.track(X, tape), rd.subtape(np.square)
    y = np.sum(picky(square(square(x))))
    tape.forward_pass(X / 2)
    tape.reverse_pass(y)
    assert_close(x.deriv, 8 * (X / 2) ** 7)


def test_elementwise_refuses_what_it_cannot_cover():
    with pytest.raises(TypeError, match="expected a ufunc"):
        rd.elementwise(math.sin)
    with pytest.raises(ValueError, match="one result"):
        rd.elementwise(np.modf)
    ufunc = np.frompyfunc(max, 2, 1)
    rd.elementwise(ufunc)(lambda x, y, out: 1)
    with pytest.raises(ValueError, match="each of the 2 inputs"):
        rd.gradient(lambda x: ufunc(x, x), 1.0)


@pytest.mark.parametrize("shape", [(7,), (3, 1), (1, 3)])
def test_partial_of_the_wrong_shape_is_named(shape, executor):
    ufunc = np.frompyfunc(math.sinh, 1, 1)

    @rd.elementwise(ufunc)
    def slope(x, out):
        return np.ones(shape)

    message = r"test_user_primitives.py:\d+: slope, the partials of sinh.* to \(3,\), but returned"
    with pytest.raises(ValueError, match=message):
        executor(rd.GradientTape(lambda x: np.sum(ufunc(x)), X)).gradient(Y)
    with pytest.raises(ValueError, match=message):
        rd.gradient(lambda x: np.sum(ufunc(x)), X)


def test_check_gradient_names_the_worst_entry():
    g = rd.primitive(np.square)
    g.vjp(lambda adjoint, out, x: (adjoint * x * [2, 2.1, 2.001],))
    with pytest.raises(AssertionError, match=r"at x\['w'\]\[1\] is 1.89.* 2 wrong entries"):
        rd.check_gradient(lambda p: np.sum(g(p["w"])) * p["b"], {"b": 1.0, "w": X})


def test_check_gradient_finds_faults_at_second_order_and_in_forward_mode():
    g = rd.primitive(np.square)
    g.vjp(lambda adjoint, out, x: (2 * adjoint * rd.stop_gradient(x),))
    rd.check_gradient(g, X)
    with pytest.raises(AssertionError, match="order 2"):
        rd.check_gradient(g, X, order=2)
    g.jvp(lambda tangents, out, x: tangents[0])
    with pytest.raises(AssertionError, match="forward mode"):
        rd.check_gradient(g, X)


def test_check_gradient_suits_its_step_to_the_input():
    rd.check_gradient(lambda x, k: k * np.sum(np.log(x)), np.array([1e-7, 1.0, 1e6]), args=(2.0,))
    rd.check_gradient(np.sin, np.float32(X))
    with pytest.raises(AssertionError, match="nan"):
        rd.check_gradient(np.sqrt, 0.0)
