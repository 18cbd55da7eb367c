"""Programs on large arrays."""

import itertools

import numpy as np

from benchmarks.further.program import in_both, seeded


def total_variation(side=512):
    rng = seeded("total_variation")
    noisy = rng.uniform(size=(side, side))

    def energy(k, x):
        u = x.reshape(side, side)
        down, across = k.np.diff(u, axis=0)[:, :-1], k.np.diff(u, axis=1)[:-1]
        return k.np.sum(k.np.sqrt(down**2 + across**2 + 1e-3)) + k.np.sum((u - noisy) ** 2)

    return in_both(energy, rng.uniform(size=side**2))


def ackley(n=200_000):
    def f(k, x):
        bowl = k.np.exp(-0.2 * k.np.sqrt(k.np.mean(x**2)))
        return -20 * bowl - k.np.exp(k.np.mean(k.np.cos(2 * np.pi * x)))

    return in_both(f, seeded("ackley").normal(size=n))


def ratings(users=300, rank=8, n=20_000):
    rng = seeded("ratings")
    (who, what), stars = rng.integers(users, size=(2, n)), rng.normal(size=n)

    def loss(k, x):
        tastes, traits = x.reshape(2, users, rank)
        return k.np.sum((k.np.sum(tastes[who] * traits[what], axis=1) - stars) ** 2)

    return in_both(loss, 0.3 * rng.normal(size=2 * users * rank))


def low_rank(rows=300, columns=200, rank=10):
    rng = seeded("low_rank")
    counts = rng.poisson(3, (rows, columns)).astype(float)

    def divergence(k, x):
        left, right = k.np.split(k.np.exp(x), [rows * rank])
        model = left.reshape(rows, rank) @ right.reshape(rank, columns)
        return k.np.sum(model - counts * k.np.log(model))

    return in_both(divergence, 0.3 * rng.normal(size=(rows + columns) * rank))


def embedding(n=300):
    rng = seeded("embedding")
    affinity, off_diagonal = rng.uniform(size=(n, n)) / n**2, 1 - np.eye(n)

    def divergence(k, x):
        y = x.reshape(n, 2)
        closeness = 1 / (1 + k.np.sum((y[:, None] - y) ** 2, axis=-1))
        return -k.np.sum(affinity * k.np.log(closeness / k.np.sum(off_diagonal * closeness)))

    return in_both(divergence, rng.normal(size=2 * n))


def attention(n=128, d=64):
    rng = seeded("attention")
    tokens, target = rng.normal(size=(2, n, d))

    def loss(k, x):
        queries, keys, values = (tokens @ weights for weights in x.reshape(3, d, d))
        scores = queries @ keys.T / np.sqrt(d)
        weights = k.np.exp(scores - scores.max(axis=1, keepdims=True))
        return k.np.mean((weights / weights.sum(axis=1, keepdims=True) @ values - target) ** 2)

    return in_both(loss, 0.1 * rng.normal(size=3 * d * d))


def autoencoder(n=256, widths=(100, 64, 16, 64, 100)):
    rng = seeded("autoencoder")
    data, shapes = rng.normal(size=(n, widths[0])), list(itertools.pairwise(widths))
    ends = np.cumsum([(a + 1) * b for a, b in shapes])

    def loss(k, x):
        h = data
        for layer, (a, b) in zip(k.np.split(x, ends[:-1]), shapes, strict=True):
            z = h @ layer[b:].reshape(a, b) + layer[:b]
            h = k.np.maximum(z, 0)
        return k.np.mean((z - data) ** 2)

    return in_both(loss, 0.1 * rng.normal(size=ends[-1]))


def deblur(side=200):
    rng = seeded("deblur")
    blurred = rng.uniform(size=(side - 2, side - 2))

    def misfit(k, x):
        kernel, image = x[:9].reshape(3, 3), x[9:].reshape(side, side)
        shifts = np.ndindex(3, 3)
        model = sum(kernel[i, j] * image[i : side - 2 + i, j : side - 2 + j] for i, j in shifts)
        return k.np.sum((model - blurred) ** 2)

    return in_both(misfit, rng.uniform(size=9 + side**2))


def springs(nodes=5000, edges=20_000):
    rng = seeded("springs")
    first = rng.integers(nodes, size=edges)
    second = (first + rng.integers(1, 50, size=edges)) % nodes

    def energy(k, x):
        positions = x.reshape(nodes, 3)
        return k.np.sum((k.np.linalg.norm(positions[first] - positions[second], axis=1) - 1) ** 2)

    return in_both(energy, rng.normal(size=3 * nodes))


def oscillators(n=300):
    rng = seeded("oscillators")
    coupling = rng.normal(size=(n, n))
    return in_both(lambda k, x: k.np.sum(coupling * k.np.cos(x[:, None] - x)), rng.normal(size=n))


def transport(n=150, sweeps=10):
    rng = seeded("transport")
    targets = rng.normal(size=(n, 2))

    def cost(k, x):
        distances = k.np.sum((x.reshape(n, 1, 2) - targets) ** 2, axis=-1)
        kernel, v = k.np.exp(-distances), np.ones(n)
        for _ in range(sweeps):
            u = 1 / (kernel @ v)
            v = 1 / (u @ kernel)
        return u @ (kernel * distances) @ v

    return in_both(cost, rng.normal(size=2 * n))


def wide_regression(n=4000, d=500):
    rng = seeded("wide_regression")
    X, y = rng.normal(size=(n, d)), rng.normal(size=n)

    def loss(k, w):
        r = k.np.abs(X @ w - y)
        return k.np.sum(k.np.where(r < 1, 0.5 * r**2, r - 0.5)) + k.np.sum(k.np.abs(w))

    return in_both(loss, 0.05 * rng.normal(size=d))


def phase_field(side=48):
    def energy(k, x):
        u = x.reshape(side, side, side)
        stiffness = sum(k.np.sum((k.np.roll(u, 1, axis) - u) ** 2) for axis in range(3))
        return 0.5 * stiffness + 0.25 * k.np.sum((u**2 - 1) ** 2)

    return in_both(energy, seeded("phase_field").normal(size=side**3))


def clusters(n=1000, d=5, count=8):
    rng = seeded("clusters")
    points = rng.normal(size=(n, d))

    def nll(k, x):
        means, roots = x[: count * d].reshape(count, d), x[count * d :].reshape(count, d, d)
        white = k.np.einsum("kij,nkj->nki", k.np.tril(roots), points[:, None] - means)
        log_det = k.np.sum(k.np.log(k.np.abs(k.np.diagonal(roots, axis1=1, axis2=2))), axis=1)
        return -k.np.sum(k.special.logsumexp(log_det - 0.5 * k.np.sum(white**2, axis=2), axis=1))

    return in_both(nll, rng.uniform(0.2, 0.8, count * d * (d + 1)))


def bundle(cameras=10, points=2000, n=10_000):
    rng = seeded("bundle")
    camera, point = rng.integers(cameras, size=n), rng.integers(points, size=n)
    pixels = rng.normal(size=(n, 2))

    def misfit(k, x):
        poses, p = x[: 7 * cameras].reshape(-1, 7)[camera], x[7 * cameras :].reshape(-1, 3)[point]
        angle = k.np.linalg.norm(poses[:, :3], axis=1, keepdims=True)
        axis, cos = poses[:, :3] / angle, k.np.cos(angle)
        along = axis * k.np.sum(axis * p, axis=1, keepdims=True)
        q = p * cos + k.np.cross(axis, p) * k.np.sin(angle) + along * (1 - cos) + poses[:, 3:6]
        return k.np.sum((poses[:, 6:] * q[:, :2] / (5 + q[:, 2:]) - pixels) ** 2)

    return in_both(misfit, rng.uniform(0.1, 1, 7 * cameras + 3 * points))


def rayleigh_quotient(n=1000):
    rng = seeded("rayleigh_quotient")
    matrix = rng.normal(size=(n, n))
    return in_both(lambda k, x: x @ matrix @ x / (x @ x), rng.normal(size=n))


def kriging(n=400):
    rng = seeded("kriging")
    places, y = rng.normal(size=(n, 3)), rng.normal(size=n)

    def nll(k, x):
        scaled = places * k.np.exp(x[:3])
        K = k.np.exp(-k.np.sum((scaled[:, None] - scaled) ** 2, axis=-1)) + x[3] * np.eye(n)
        return y @ k.np.linalg.solve(K, y) + k.np.linalg.slogdet(K)[1]

    return in_both(nll, np.array([0.1, 0.2, -0.1, 0.4]))


def elastic_cells(n=5000):
    def energy(k, x):
        strains = x.reshape(n, 3, 3)
        return k.np.sum(strains**2) + k.np.sum((k.np.linalg.det(strains) - 1) ** 2)

    noise = seeded("elastic_cells").normal(size=(n, 3, 3))
    return in_both(energy, (np.eye(3) + 0.1 * noise).ravel())


PROGRAMS = [
    *(total_variation, ackley, ratings, low_rank, embedding, attention, autoencoder, deblur),
    *(springs, oscillators, transport, wide_regression, phase_field, clusters, bundle),
    *(rayleigh_quotient, kriging, elastic_cells),
]
