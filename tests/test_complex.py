"""Complex values mean what NumPy's and Python's do, and complex inputs have a gradient."""

import cmath
import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.linalg

import reversediff as rd
from reversediff.primitives.complex.analytic import FUNCTIONS
from tests.cases.complex_numbers import parts
from tests.support import assert_close, central_differences


def check(f, x0, x1, executor=lambda tape: tape):
    """Recorded at one point and replayed at another."""
    x1 = np.array(x1, float)
    value, jacobian = executor(rd.JacobianTape(f, np.array(x0, float))).value_and_jacobian(x1)
    assert_close(value, f(x1), 1e-12)
    assert_close(jacobian, central_differences(f, x1, 1e-4))


def replayed(f, x):
    return rd.JacobianTape(f, x.shape).value(x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("ufunc", FUNCTIONS, ids=lambda ufunc: ufunc.__name__)
def test_values_on_both_sides_of_each_cut_and_far_out(ufunc):
    coordinates = [0.0, -0.0, 1e-9, 0.5, -0.5, 2.0, -2.0, 30.0, -300.0]
    x = np.array(list(itertools.product(coordinates, repeat=2))).ravel()
    want = ufunc(x.view(complex))
    got = replayed(lambda x: ufunc(x.view(complex)).view(float), x).view(complex)
    np.testing.assert_allclose(got[np.isfinite(want)], want[np.isfinite(want)], 1e-13, 1e-15)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(x + 0j),
        lambda x: np.sqrt(-(-x + 0j)),
        lambda x: np.sqrt((x + 0j) * (x + 0j) - 9),
        lambda x: np.log(1 / (x + 0j)),
        lambda x: np.arcsin(x / (-0.5 + 0j)),
        lambda x: (x + 0j) ** 1.5,
    ],
)
def test_a_real_number_keeps_to_numpys_side_of_a_cut(f, executor):
    check(lambda x: parts(f(x)), [-1.2, -2.5], [-1.5, -2.0], executor)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_division_and_modulus_stay_in_range(size):
    def f(x):
        z = size * (x[0] + 1j * x[1])
        return parts(size / z, abs(z) / size, np.sqrt(z) / size**0.5, np.log(z))

    check(f, [1, 2], [3, -1])


def test_the_square_of_a_modulus_is_smooth_at_zero():
    assert_close(rd.hessian(lambda x: abs(x[0] + 2j * x[1]) ** 2, np.zeros(2)), np.diag([2, 8]))


def test_types_are_those_of_the_plain_function():
    def kinds(x):
        single, number = x.astype(np.float32), float(x[0])
        values = x * 1j, single * 1j, single * np.complex128(1j), x[0] * 1j, number * 1j
        values += cmath.exp(x[0]), cmath.exp(x[0]).real, np.fft.rfft(single), np.exp(number * 1j)
        seen.append([(type(z), np.result_type(z), np.shape(z), np.isscalar(z)) for z in values])
        return x[0]

    seen = []
    kinds(np.ones(2))
    rd.gradient(kinds, np.ones(2))
    assert seen[0] == seen[1]


def test_pythons_numbers_raise_where_numpys_do_not(executor):
    def f(x):
        try:
            return (1 / complex(x[0] - 1, 0)).real + cmath.log(x[1] - 1).real
        except ZeroDivisionError:
            return 7.0
        except ValueError:
            return 8.0

    tape = executor(rd.GradientTape(f, np.array([2.0, 2.0])))
    assert [tape.value(np.array(x)) for x in ([1.0, 2.0], [2.0, 1.0], [3.0, 2.0])] == [7, 8, 0.5]


def test_views_share_their_elements(executor):
    def f(x):
        z = x * (1 + 2j)
        alias, real = z[::-1], z.real
        real[0] = x[1] ** 2
        z *= 1j
        z[:] = alias
        work = np.exp(1j * np.arange(2))
        work[1] = z[0]
        return parts(alias, real, work, z.conj())

    check(f, [1, 2], [3, -1], executor)


def test_an_allocated_array_is_plain_until_it_is_tracked(executor):
    def f(x):
        table = np.zeros(4, complex)
        np.random.default_rng(0).random(out=table.view(float))
        table[:2] = np.sort_complex(table[2:])
        table[3] += x[0] * x[1]
        return parts(table)

    check(f, [1, 2], [3, -1], executor)


def test_a_loop_that_branches_on_complex_values(executor):
    def f(x):
        z, total = 0j, 0.0
        for step in range(300):
            z = z * z / 4 + complex(x[0], x[1])
            total += abs(z) if z.real > 0.3 else (x[0] * 1j * step).imag / 300
        return total

    check(f, [0.1, 0.2], [0.4, 0.3], executor)


def test_complex_data_that_changes(executor):
    data = np.array([1 + 1j, 2j])
    tape = executor(rd.GradientTape(lambda x, w: np.sum(x * data * w).imag, (2,)))
    assert tape.gradient(np.ones(2), 1j).tolist() == [1, 0]
    data[1] = 3
    assert tape.gradient(np.ones(2), 2j).tolist() == [2, 6]


def test_a_callback_with_complex_numbers_inside():
    def power(x):
        return scipy.integrate.quad(lambda w: abs(1 / (1 + 1j * w * x[0])) ** 2, 0, np.inf)[0]

    assert_close(rd.gradient(power, np.array([2.0])), [-np.pi / 8])


@pytest.mark.parametrize("z", [1 + 2j, np.complex64(1 + 2j), np.array([1 + 2j, 3j]), [1j, 2]])
def test_the_gradient_by_a_complex_input_points_uphill(z, executor):
    def f(z):
        return np.sum(abs(z - 1j) ** 2) + np.sum(np.imag(z))

    want = 2 * (np.asarray(z) - 1j) + 1j
    assert_close(rd.gradient(f, z), want, 1e-6)
    tape = executor(rd.GradientTape(f, z))
    for _ in range(3):
        assert_close(tape.gradient(z), want, 1e-6)
    assert np.result_type(tape.gradient(z)) == np.result_type(np.asarray(z))


def test_products_and_nests_with_complex_inputs():
    def f(p):
        return (p["z"] ** 3).real * p["a"]

    point = {"z": 1 + 2j, "a": 2.0}
    assert rd.gradient(f, point) == {"z": 6 * (1 - 2j) ** 2, "a": -11}
    assert rd.jvp(f, point, {"z": 1j, "a": 0.0})[1] == -24
    assert rd.hvp(f, point, {"z": 1 + 0j, "a": 0.0})["z"] == 12 * (1 - 2j)
    assert rd.jacobian(lambda z: (z * z).imag, np.array([1 + 2j])).tolist() == [[4 + 2j]]
    assert rd.gradient(lambda x: rd.gradient(lambda z: (z**2).real, x * 1j).imag, 3.0) == -2
    with pytest.raises(rd.MissingRuleError, match="an input is complex"):
        rd.hessian(f, point)


def test_a_complex_result_is_refused_with_advice():
    with pytest.raises(TypeError, match=r"its \.real and its \.imag"):
        rd.jacobian(lambda x: x * 1j, np.ones(2))


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_each_fourier_transform(name, norm, rng):
    def f(x):
        z = x[0] if name in ("rfft", "ihfft") else x[0] + 1j * x[1]
        one, many = getattr(scipy.fft, name), getattr(scipy.fft, f"{name}n")
        results = one(z, norm=norm), one(z, 5, 1, norm), many(z, (2, 6), (2, 0), norm)
        return parts(*results, many(z, norm=norm), np.fft.ifftshift(getattr(np.fft, name)(z, 2)))

    x, v = rng.normal(size=(2, 2, 2, 3, 4))
    seed = rng.normal(size=f(x).shape)
    tape = rd.JacobianTape(f, x.shape, compile=norm is None)
    value, pulled = tape.vjp(x, seed)
    assert_close(value, f(x), 1e-13)
    assert_close(np.sum(pulled * v), seed @ f(v), 1e-12)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_each_cosine_and_sine_transform(name, rng):
    def f(x):
        one, many = getattr(scipy.fft, name), getattr(scipy.fft, f"{name}n")
        settings = itertools.product((1, 2, 3, 4), (None, "ortho", "forward"), (None, False))
        results = [one(x, kind, 3, 0, norm, orthogonalize=flag) for kind, norm, flag in settings]
        return parts(*results, many(x * 1j, norm="ortho"))

    x = rng.normal(size=(2, 4))
    assert_close(replayed(f, x), f(x), 1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_compiled_transform_stays_in_native_code(dtype):
    x = np.arange(48, dtype=dtype).reshape(6, 8)
    tape = rd.GradientTape(
        lambda x: np.sum(abs(np.fft.fft2(x, norm="ortho")) ** 2), x, compile=True
    )
    assert_close(tape.gradient(x), 2 * x, 1e-5)
    assert not any(p.executor()[0].returns_to_python for p in tape._path.programs.values())


def test_eigenvalues_turn_from_real_to_complex(executor):
    def f(x):
        values = np.linalg.eigvals(np.array([[0, 1], [-x[0], -x[1]]]))
        return np.max(values.real) + np.iscomplexobj(values)

    check(f, [1, 3], [4, 1], executor)
    check(f, [4, 1], [1, 3], executor)


def test_a_double_root_is_refused():
    with pytest.raises(rd.ConvergenceError, match="full set of eigenvectors"):
        rd.gradient(lambda p: np.max(np.roots([1, *p]).real), np.array([2.0, 1.0]))


def test_the_phases_of_eigenvectors_do_not_disturb_a_projector(executor):
    def f(x):
        hamiltonian = np.diag([0.0, 1, 3]) + np.array([[0, 0, 0], [0, 0, 1j], [0, -1j, 0]]) * x[0]
        hamiltonian[0, 1], hamiltonian[1, 0] = x[1], x[1]
        state = np.linalg.eigh(hamiltonian)[1][:, 2]
        return parts(np.outer(state, state.conj()))

    check(f, [0.3, 0.2], [0.5, 0], executor)


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_a_determinant_to_second_order_at_any_rank(rank, executor):
    rng = np.random.default_rng(rank)
    a, b, c = rng.normal(size=(3, 4, 4)) + 1j * rng.normal(size=(3, 4, 4))
    matrix = a[:, :rank] @ b[:rank]

    def f(x):
        return (np.linalg.det(matrix + x[0] * c + x[1] * a) * (1 + 2j)).real

    x = np.zeros(2)
    gradient = executor(rd.GradientTape(f, np.ones(2))).gradient
    np.testing.assert_allclose(gradient(x), central_differences(f, x), 1e-6, 1e-6)
    assert_close(
        executor(rd.HessianTape(f, np.ones(2))).hessian(x), central_differences(gradient, x)
    )


@pytest.mark.parametrize("coupling", [[[0, 1], [1, 0]], [[0, 1j], [-1j, 0]], [[0, 1], [2, 0]]])
def test_smooth_functions_of_a_repeated_eigenvalue(coupling, executor):
    coupling = np.array(coupling)

    def exponential(x):
        values, vectors = np.linalg.eig(np.eye(2) + x[0] * coupling)
        return parts((vectors * np.exp(values)) @ np.linalg.inv(vectors))

    def determinant(x):
        return np.linalg.eigvals(np.eye(2) + x[0] * coupling).prod().real

    zero = np.zeros(1)
    slopes = executor(rd.JacobianTape(exponential, zero)).jacobian(zero)[:, 0]
    np.testing.assert_allclose(slopes, parts(np.e * coupling), 1e-6, 1e-7)
    assert_close(rd.hessian(determinant, zero)[0, 0], 2 * np.linalg.det(coupling).real)


@pytest.mark.parametrize("copied", [np.ascontiguousarray, np.ravel])
def test_a_part_is_not_contiguous(copied, executor):
    def f(x):
        z = x + 1j * x[0]
        re, im = copied(z.real), copied(z.imag)
        z *= 2
        im[0] = 5
        return parts(z, re, im)

    check(f, [1, 2], [0.5, 3], executor)


def test_views_by_einsum_and_the_first_power(executor):
    def f(x):
        a = np.outer(x, x) * 1j
        np.einsum("ii->i", a)[:] = 0
        np.linalg.matrix_power(a, 1)[0, 1] = x[0]
        return parts(a)

    check(f, [1, 2], [0.5, 3], executor)


@pytest.mark.parametrize(
    "f",
    [
        *(scipy.fft.fft, scipy.fft.ifft, scipy.fft.rfft, scipy.fft.ihfft, np.fft.fft),
        lambda x: np.kron(x + 0j, x),
        lambda x: np.outer(x + 0j, x),
    ],
)
def test_the_angle_of_a_negative_result(f, executor):
    check(lambda x: np.angle(f(x)).ravel(), [1, 2, 4, 3], [-1, -0.2, -2, 0.5], executor)


def test_a_ufuncs_dtype_and_casting(executor):
    def f(x):
        z, out = x + 1j, np.zeros(2, np.complex64)
        np.multiply(z, 0.5, out=out, casting="same_kind")
        whole = np.add(x, x, out=np.zeros_like(x, int), casting="unsafe")
        flags = np.equal(z, x, dtype=bool), np.less(x, 1, dtype=bool), out.real > 1
        return np.abs(z, dtype=float) + sum(flags) + whole

    check(f, [1.2, 2.2], [0.7, 3.1], executor)


@pytest.mark.parametrize(
    "f", [lambda x: np.insert(x, 1, x[0] + 1j), lambda x: np.pad(x, 1, constant_values=1j)]
)
def test_complex_numbers_are_not_put_into_a_real_array(f):
    with pytest.raises(rd.MissingRuleError, match="into a real array"):
        rd.jacobian(lambda x: f(x).real, np.ones(2))


@pytest.mark.parametrize("assume_a", ["her", "sym", "pos"])
@pytest.mark.parametrize("lower", [True, False])
def test_a_solve_reads_one_triangle(assume_a, lower):
    def f(x):
        a = np.array([[3 + x[0], x[1] + 1j], [0.5j * x[0], 4]])
        by_factor = scipy.linalg.cho_solve(scipy.linalg.cho_factor(a, lower), x + 1j)
        return parts(scipy.linalg.solve(a, x + 1j, assume_a=assume_a, lower=lower), by_factor)

    check(f, [1, 2], [0.5, 0.3])


def test_sinc_near_zero_and_away_from_it(executor):
    check(lambda x: parts(np.sinc(x * (1 + 1j))), [1, 2, 3], [0, 0.02, 0.7], executor)


def test_real_if_close_keeps_the_slope_of_an_imaginary_part_that_is_zero():
    def f(x):
        return np.imag(np.real_if_close(np.exp(1j * x)))

    assert rd.gradient(f, 0.0) == pytest.approx(1)
    assert rd.GradientTape(f, 0.5).gradient(0.0) == pytest.approx(1)


def test_a_compiled_function_is_told_how_to_return_something_complex():
    with pytest.raises(TypeError, match=r"Return its \.real and its \.imag"):
        rd.compile(lambda x: (x, x * 1j))(np.ones(2))
