"""The sparse Jacobian of the residuals of bundle adjustment.

A camera is 11 numbers: a rotation vector, a position, a focal length, the centre of its image and
two coefficients of distortion. Each observation is of one point by one camera, and has a weight.
"""

from functools import partial
from typing import Any

import numpy as np

import reversediff as rd
from benchmarks.gradbench.problem import Derivative, Ports, Problem, flat


def residuals(cameras, points, weights, camera_of, point_of, features):
    camera = cameras[camera_of]
    rotation, relative = camera[:, :3], points[point_of] - camera[:, 3:6]
    angle = np.linalg.norm(rotation, axis=1, keepdims=True)
    axis = rotation / angle
    along = np.sum(axis * relative, axis=1, keepdims=True)
    cos, sin = np.cos(angle), np.sin(angle)
    turned = cos * relative + sin * np.cross(axis, relative) + (1 - cos) * along * axis
    projected = turned[:, :2] / turned[:, 2:]
    squared = np.sum(projected**2, axis=1)
    scale = camera[:, 6] * (1 + camera[:, 9] * squared + camera[:, 10] * squared**2)
    miss = projected * scale[:, None] + camera[:, 7:9] - features
    return np.concatenate([(weights[:, None] * miss).ravel(), 1 - weights**2])


def ports(jax: Any) -> Ports:
    """Each gives a 2 × 15 block for each observation, then the slopes of `1 - weights**2`."""
    jnp = jax.numpy

    def observation(numbers, feature):
        r0, r1, r2, c0, c1, c2, focal, u, v, k1, k2, p0, p1, p2, weight = numbers
        angle = jnp.sqrt(r0 * r0 + r1 * r1 + r2 * r2)
        axis, gap = (r0 / angle, r1 / angle, r2 / angle), (p0 - c0, p1 - c1, p2 - c2)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        along = (1 - cos) * (axis[0] * gap[0] + axis[1] * gap[1] + axis[2] * gap[2])
        cross = [axis[i - 2] * gap[i - 1] - axis[i - 1] * gap[i - 2] for i in range(3)]
        x, y, z = (cos * gap[i] + sin * cross[i] + along * axis[i] for i in range(3))
        x, y = x / z, y / z
        squared = x * x + y * y
        scale = focal * (1 + squared * (k1 + k2 * squared))
        return weight * (x * scale + u - feature[0]), weight * (y * scale + v - feature[1])

    def by_blocks(jacobian, x, camera_of, point_of, features):
        cameras, points, weights = x
        rows = jnp.hstack([cameras[camera_of], points[point_of], weights[:, None]])
        block = jacobian(lambda numbers, feature: jnp.stack(observation(numbers, feature)))
        return jax.vmap(block)(rows, features), -2 * weights

    def by_columns(x, camera_of, point_of, features):
        cameras, points, weights = x
        columns = [*cameras[camera_of].T, *points[point_of].T, weights]
        _, pull = jax.vjp(lambda numbers: observation(numbers, features.T), columns)
        ones, zeros = jnp.ones_like(weights), jnp.zeros_like(weights)
        (first,), (second,) = pull((ones, zeros)), pull((zeros, ones))
        return jnp.stack([*first, *second], axis=1), -2 * weights

    return {
        "reverse": partial(by_blocks, jax.jacrev),
        "forward": partial(by_blocks, jax.jacfwd),
        "columns": by_columns,
    }


def ba(rng: np.random.Generator, n: int, m: int, p: int) -> Problem:
    """`n` cameras, `m` points and `p` observations, as the one vector that a solver would pass."""
    middle = np.array([0, 0, 0, 0, 0, -40, 400, 0, 0, 0.1, 0.01])
    deviation = np.array([0.2, 0.2, 0.2, 3, 3, 3, 20, 5, 5, 0.01, 0.001])
    cameras = middle + deviation * rng.normal(size=(n, 11))
    x = flat((cameras, 3 * rng.normal(size=(m, 3)), rng.uniform(0.1, 1, p)))
    data = np.arange(p) % n, np.arange(p) % m, 100 * rng.normal(size=(p, 2))

    def parts(x):
        cameras, points, weights = np.split(x, [11 * n, 11 * n + 3 * m])
        return cameras.reshape(n, 11), points.reshape(m, 3), weights

    def f(x):
        return residuals(*parts(x), *data)

    def record() -> Derivative:
        return rd.JacobianTape(f, x, sparse=True, compile=True).jacobian

    def entries(jacobian: Any) -> np.ndarray:
        cameras, points, weights = parts(np.arange(x.size))
        blocks = np.column_stack([cameras[data[0]], points[data[1]], weights]).repeat(2, axis=0)
        rows = flat((np.arange(2 * p).repeat(15), np.arange(2 * p, 3 * p)))
        found = jacobian[rows, flat((blocks, weights))]
        assert np.count_nonzero(found) == jacobian.count_nonzero(), "entries outside the blocks"
        return found

    return Problem(f, x, record, ports, data, parts, entries)
