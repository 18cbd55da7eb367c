"""Functions of 64 numbers, which between them reach every substitute and every kind of text."""

import math

import numpy as np
from scipy import interpolate, linalg, signal, special, stats

import reversediff as rd

SIZE = 64

_RNG = np.random.default_rng(0)
WEIGHTS = _RNG.normal(size=(8, 8))
GROUPS = _RNG.integers(SIZE, size=5000)
DOSES = np.array([0.0, 1.0, 2.0] * 20)
GRID = np.linspace(0.1, 3, 3001)


def matrix(x, size=8):
    return x[: size * size].reshape(size, size)


def definite(x, size=8):
    return matrix(x, size) @ matrix(x, size).T + np.eye(size)


def weighed(a):
    return np.sum(a * np.cos(np.arange(a.size)).reshape(a.shape))


def stack(x):
    return np.stack([matrix(x, 7), matrix(x[::-1], 7)])


def integers(x):
    cells = np.floor(x * 1000).astype(np.int64)
    mixed = (cells * 6364136223846793005 + 1442695040888963407) % 64
    small = cells.astype(np.int8) + np.int8(100)
    return np.sum(x[mixed] * (cells // 7) + x * (small * small) + x * (cells.astype(np.uint32) > 9))


def swapping(x):
    u = np.tile(x, 40)
    for _ in range(7):
        u = np.roll(u, 1) * 0.9 + np.sin(u) * x[0]
    return u @ np.cos(np.arange(u.size))


def checkpointed(x):
    step = rd.checkpoint(lambda u: np.tanh(matrix(x) @ u))
    return np.sum(step(step(x[:8])))


def single(x):
    y = x.astype(np.float32)
    return np.sum(np.exp(y) / np.sqrt(1 + y * y) + np.floor(y * 3) * abs(y)).astype(float)


def written_twice(x):
    y = np.zeros(SIZE)
    y[GROUPS] = np.sin(GRID[GROUPS] * np.arange(GROUPS.size) + x[0])
    return y @ x


def positive(x):
    return abs(x) + 0.2


CASES = {
    "solve": lambda x: weighed(np.linalg.solve(matrix(x), WEIGHTS[:, :3] * x[0])),
    "solve a constant": lambda x: weighed(np.linalg.solve(WEIGHTS, x[:8])),
    "solve a stack": lambda x: weighed(np.linalg.solve(stack(x), WEIGHTS[:7, :2])),
    "inverse": lambda x: weighed(np.linalg.inv(definite(x))),
    "triangular": lambda x: weighed(linalg.solve_triangular(definite(x), x[:8], lower=False)),
    "cholesky": lambda x: weighed(np.linalg.cholesky(definite(x))),
    "det": lambda x: np.sum(np.linalg.det(stack(x))) + np.linalg.det(matrix(x, 2)),
    "slogdet": lambda x: math.prod(np.linalg.slogdet(matrix(x))),
    "tiny": lambda x: weighed(np.linalg.cholesky(np.linalg.inv(definite(x, 3)))),
    "banded": lambda x: weighed(linalg.solve_banded((2, 1), x.reshape(4, 16), x[:16])),
    "upper band": lambda x: weighed(linalg.solve_banded((0, 1), x[:16].reshape(2, 8) + 3, x[:8])),
    "spline": lambda x: weighed(interpolate.CubicSpline(np.arange(12), x[:12])(GRID[::100] * 3)),
    "qr": lambda x: sum(map(weighed, np.linalg.qr(x[:60].reshape(2, 6, 5)))),
    "eigenvalues": lambda x: weighed(np.linalg.eigvalsh(stack(x))),
    "singular values": lambda x: weighed(np.linalg.svd(x[:40].reshape(8, 5), compute_uv=False)),
    "pinv": lambda x: weighed(np.linalg.pinv(x[:24].reshape(4, 6))),
    "expm": lambda x: weighed(linalg.expm(matrix(x, 4) * 2)),
    "sort": lambda x: weighed(np.sort(x[:60].reshape(12, 5), axis=0)) + np.median(x[:37]),
    "filter": lambda x: weighed(signal.lfilter([1, x[0]], [1, x[1] / 3, 0.1], x)),
    "decisive sum": lambda x: np.floor(np.sum(np.sin(GRID * x[0]))) * x[1],
    "exact sum": lambda x: math.fsum(x * x),
    "cumulative": lambda x: weighed(np.cumsum(x)) + weighed(np.cumprod(matrix(x), axis=1)),
    "groups": lambda x: np.sum(np.sin(x[GROUPS] * np.arange(GROUPS.size) / 999)),
    "written twice": written_twice,
    "extrema": lambda x: np.sum(np.max(np.cos(GRID[:, None] * x), axis=0) + np.min(x)),
    "convolution": lambda x: weighed(np.convolve(np.sin(GRID * x[0]), x[:3]) ** 2),
    "product": lambda x: np.sum(np.tanh(np.outer(x, x) @ np.outer(GRID[:64], x))),
    "swapping": swapping,
    "checkpoint": checkpointed,
    "integers": integers,
    "single": single,
    "complex": lambda x: abs(np.sum(np.exp(1j * x) / (x + 2j))),
    "structural pole": lambda x: np.sum(np.sqrt(DOSES * positive(x[:60]))),
    "unused arm": lambda x: np.sum(np.where(x > 0, np.sqrt(x), x * x)),
    "powers": lambda x: np.sum(positive(x) ** x[0] + x**5 + np.cbrt(x) + np.log10(positive(x))),
    "angles": lambda x: np.sum(np.arctan2(x, x[0]) + np.sinh(x) + np.hypot(x, 1) + x % 0.3),
    "gamma": lambda x: np.sum(special.gammaln(x * 3) + special.gamma(x + 5) + special.psi(x * 3)),
    "beta": lambda x: np.sum(special.betaln(positive(x), 2) + special.logit(special.expit(x))),
    "student": lambda x: np.sum(stats.t.logpdf(x, 3 + x[0]) + special.beta(np.arange(1, 65), x[1])),
    "entropy": lambda x: stats.entropy(positive(x)) + np.max(special.ndtri(special.expit(x))),
    "normal": lambda x: np.sum(special.log_ndtr(x * 5) + special.erf(x) + np.logaddexp(x, x[0])),
}


def points(count):
    """The first is for recording."""
    return np.random.default_rng(1).uniform(-1, 1, (count, SIZE))
