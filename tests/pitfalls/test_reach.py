"""Models from many fields, each with a slope that is known in closed form."""

import numpy as np
import pytest
from scipy import integrate, interpolate, linalg, optimize, signal, sparse, special, stats
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

import reversediff as rd
from tests.pitfalls.support import arr, close

KNOTS = arr([0, 0.4, 1.1, 2, 3.5])
PARABOLA = interpolate.CubicSpline(KNOTS, KNOTS**2)
SADDLE = interpolate.RegularGridInterpolator((KNOTS, KNOTS), np.outer(KNOTS, 1 - KNOTS))
STIFFNESS = sparse.csr_matrix([[3.0, -1.0], [-1.0, 2.0]])
ARM, TORQUE = arr([2, -1, 0.5]), arr([1, 3, -2])
GUMBEL = -np.log(-np.log(0.9))


def decayed(p):
    run = integrate.solve_ivp(lambda t, u: -p[0] * u, (0, 2), [3.0], rtol=1e-9, atol=1e-11)
    return run.y[0, -1]


# The model, its gradient, and the points. The first is recorded.
MODELS = {
    "newton, also from the root itself": (
        lambda p: optimize.newton(lambda r: r**3 - p[0], 1.0, lambda r: 3 * r * r),
        lambda a: [a ** (-2 / 3) / 3],
        [[2], [1]],
    ),
    "brentq": (
        lambda p: optimize.brentq(lambda r: np.sinh(r) - p[0], -5, 5),
        lambda a: [1 / np.hypot(1, a)],
        [[1], [-3]],
    ),
    "fsolve": (
        lambda p: optimize.fsolve(lambda z: [z[0] * z[1] - p[0], z[0] - z[1]], [1.0, 2.0])[1],
        lambda a: [0.5 / np.sqrt(a)],
        [[2], [7]],
    ),
    "minimize_scalar": (
        lambda p: optimize.minimize_scalar(lambda z: np.cosh(z) - p[0] * z).x,
        lambda a: [1 / np.hypot(1, a)],
        [[2], [0.5]],
    ),
    "quad": (
        lambda p: integrate.quad(lambda t: np.cos(p[0] * t), 0, p[1])[0],
        lambda k, b: [b * np.cos(k * b) / k - np.sin(k * b) / k**2, np.cos(k * b)],
        [[1, 2], [3, 0.4]],
    ),
    "odeint": (
        lambda p: integrate.odeint(lambda u, t, k: k * u, [p[0]], [0, 1], (p[1],))[1, 0],
        lambda a, k: np.exp(k) * arr([1, a]),
        [[1, -1], [3, 0.2]],
    ),
    "solve_ivp from a plain state": (decayed, lambda k: [-6 * np.exp(-2 * k)], [[1], [0.3]]),
    "a spline by its values": (
        lambda p: interpolate.CubicSpline(KNOTS, p[0] * KNOTS**3 + p[1])(1.5),
        lambda *_: [1.5**3, 1],
        [[1, 2], [-1, 0]],
    ),
    "a spline by its point": (lambda p: PARABOLA(p[0]), lambda t: [2 * t], [[0.2], [2.5]]),
    "a table by its point": (lambda p: SADDLE(p)[0], lambda u, v: [1 - v, -u], [[0.1, 3], [3, 1]]),
    "a quantile by a bound": (
        lambda p: stats.truncnorm.ppf(0.4, -1, p[0]),
        lambda b: [0.4 * stats.norm.pdf(b) / stats.norm.pdf(stats.truncnorm.ppf(0.4, -1, b))],
        [[2], [0.5]],
    ),
    "a quantile by a shape of zero": (
        lambda p: stats.genextreme.ppf(0.9, p[0]),
        lambda c: [((1 + c * GUMBEL) * np.exp(-c * GUMBEL) - 1) / c**2 if c else -(GUMBEL**2) / 2],
        [[-0.3], [0]],
    ),
    "the order of a Bessel function": (
        lambda p: special.kv(p[0], 2),
        lambda order: [np.sign(order) * special.kv(0.5, 2) * np.exp(4) * special.exp1(4)],
        [[0.5], [-0.5]],
    ),
    "a spectral radius": (
        lambda p: np.abs(np.linalg.eigvals(np.array([[1, p[0]], [p[1], 1]]))).max(),
        lambda a, b: arr([b, a]) / (2 * np.sqrt(a * b) if a * b > 0 else -2 * np.sqrt(1 - a * b)),
        [[2, 3], [2, -3]],
    ),
    "a Sylvester equation": (
        lambda p: linalg.solve_sylvester(np.diag(p), np.diag([1.0, 2.0]), np.ones((2, 2)))[0, 1],
        lambda a, b: [-1 / (a + 2) ** 2, 0],
        [[1, 2], [3, 0.5]],
    ),
    "a recursive filter": (
        lambda p: signal.lfilter([p[0]], [1, p[1]], [1.0, 0, 0, 0])[3],
        lambda b, a: [-(a**3), -3 * b * a * a],
        [[1, 0.5], [2, -0.8]],
    ),
    "a blurred image": (
        lambda p: signal.convolve(np.arange(6.0).reshape(2, 3), np.diag(p), "valid")[0, 1],
        lambda *_: [5, 1],
        [[1, 2], [0, -1]],
    ),
    "the power in a spectrum": (
        lambda p: np.sum(np.abs(np.fft.fft(p)) ** 2),
        lambda *p: 6 * arr(p),
        [[1, 2, 4], [0, -1, 3]],
    ),
    "an odd reflection": (
        lambda p: np.pad(p, 1, "reflect", reflect_type="odd") @ arr([1, 10, 100, 1000]),
        lambda *_: [12 - 1000, 2100 - 1],
        [[1, 2], [5, 3]],
    ),
    "a rotation at the identity": (
        lambda p: Rotation.from_rotvec(p).apply(ARM) @ TORQUE,
        lambda *_: np.cross(ARM, TORQUE),
        [[0, 0, 0]],
    ),
    "duplicates in a sparse matrix": (
        lambda p: sparse.coo_matrix((p, ([1, 0, 1], [0, 0, 0]))).toarray().prod(),
        lambda a, b, c: [b, a + c, b],
        [[1, 2, 3], [4, -1, 2]],
    ),
    "the load on a plain sparse system": (
        lambda p: spsolve(STIFFNESS, p) @ p,
        lambda a, b: arr([2 * a + b, a + 3 * b]) * 0.4,
        [[1, 2], [-3, 1]],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_against_the_closed_form(name, record):
    f, slope, points = MODELS[name]
    tape = record(f, arr(points[0]))
    for point in map(arr, points + points[:1]):
        value, gradient = tape.value_and_gradient(point)
        close(value, f(point), 1e-6)
        close(gradient, arr(slope(*point)), 1e-5)
    close(rd.gradient(f, arr(points[-1])), arr(slope(*points[-1])), 1e-5)
