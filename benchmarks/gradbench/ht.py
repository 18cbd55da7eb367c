"""The Jacobian of the residuals of hand tracking.

A pose is 26 numbers: a rotation vector, a translation, and four angles for each finger. It turns
22 bones, which carry the vertices of a skin. Each measured point is matched with a vertex, or with
a spot in a triangle whose two coordinates are unknown too.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import reversediff as rd
from benchmarks.gradbench.problem import Derivative, Ports, Problem, flat

POSE, BONES = 26, 22

# The wrist, four bones for each finger, and the forearm.
PARENTS = (-1, *(k - 1 if k % 4 != 1 else 0 for k in range(1, 21)), 0)

# The bones that bend, and those that also swing sideways, each with its place in the pose.
BENDS = {2 + 4 * f + k: 6 + 4 * f + (0, 2, 3)[k] for f in range(5) for k in range(3)}
SWINGS = {2 + 4 * f: 7 + 4 * f for f in range(5)}


class Hand(NamedTuple):
    """At rest: each bone in its parent's frame, the world in each bone's, and the skin."""

    relatives: Any
    inverses: Any
    vertices: Any
    weights: Any


def joint(xp, bend, swing):
    """A turn about x, then one about z."""
    c, s, d, t = xp.cos(bend), xp.sin(bend), xp.cos(swing), xp.sin(swing)
    return xp.array([[d, -t * c, t * s, 0], [t, d * c, -d * s, 0], [0, s, c, 0], [0, 0, 0, 1]])


def rotation(xp, vector):
    angle = xp.linalg.norm(vector)
    x, y, z = vector / angle
    cross = xp.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return xp.eye(3) + xp.sin(angle) * cross + (1 - xp.cos(angle)) * cross @ cross


def transforms(xp, pose, hand):
    absolutes = []
    for bone, parent in enumerate(PARENTS):
        angles = [pose[places[bone]] if bone in places else 0.0 for places in (BENDS, SWINGS)]
        relative = hand.relatives[bone] @ joint(xp, *angles)
        absolutes.append(relative if parent < 0 else absolutes[parent] @ relative)
    return xp.stack(absolutes) @ hand.inverses


def skin(xp, pose, hand):
    moved = transforms(xp, pose, hand)[:, :3] @ hand.vertices.T
    positions = xp.sum(moved * hand.weights[:, None], axis=0)
    return (rotation(xp, pose[:3]) @ positions).T + pose[3:6]


def within(corners, spots):
    u, v = spots[:, :1], spots[:, 1:]
    return u * corners[:, 0] + v * corners[:, 1] + (1 - u - v) * corners[:, 2]


def ports(jax: Any) -> Ports:
    """Each gives the columns of the pose, then any two that hold the slopes of all the spots."""
    jnp = jax.numpy

    def whole(pose, hand, chosen):
        return skin(jnp, pose, hand)[chosen]

    def blended(pose, hand, chosen):
        """The whole hand's turn goes into the bones, and one product then moves the skin."""
        turned = rotation(jnp, pose[:3]) @ transforms(jnp, pose, hand)[:, :3]
        is_few = chosen.size < len(hand.vertices)
        rows = chosen.ravel() if is_few else slice(None)
        shares = hand.weights.T[rows, :, None] * hand.vertices[rows, None]
        moved = jnp.einsum("vbk,bik->vi", shares, turned) + pose[3:6]
        return moved.reshape(*chosen.shape, 3) if is_few else moved[chosen]

    def jacobian(matched, x, hand, chosen, points):
        pose, spots = x[:POSE], x[POSE:].reshape(-1, 2)

        def residuals(pose):
            found = matched(pose, hand, chosen)
            return (points - (within(found, spots) if spots.size else found)).ravel(), found

        columns, found = jax.jacfwd(residuals, has_aux=True)(pose)
        if not spots.size:
            return columns
        return columns, (found[:, 2:] - found[:, :2]).transpose(0, 2, 1)

    return {form.__name__: partial(jacobian, form) for form in (whole, blended)}


def random_hand(rng: np.random.Generator, vertices: int) -> Hand:
    relatives, absolutes = np.tile(np.eye(4), (BONES, 1, 1)), []
    for relative, parent in zip(relatives, PARENTS, strict=True):
        relative[:3] = np.column_stack([rotation(np, rng.normal(size=3)), rng.normal(size=3)])
        absolutes.append(relative if parent < 0 else absolutes[parent] @ relative)
    positions = np.column_stack([rng.normal(size=(vertices, 3)), np.ones(vertices)])
    weights = rng.dirichlet(np.ones(BONES), vertices).T.copy()
    return Hand(relatives, np.linalg.inv(absolutes), positions, weights)


def ht(rng: np.random.Generator, n: int, vertices: int, has_spots: bool) -> Problem:
    """`n` points. With spots the Jacobian is sparse, as each moves only its own point."""
    hand, points = random_hand(rng, vertices), rng.normal(size=(n, 3))
    chosen = rng.integers(vertices, size=(n, 3) if has_spots else n)
    x = flat((rng.normal(size=POSE), rng.uniform(0, 0.5, 2 * n * has_spots)))

    def f(x):
        found = skin(np, x[:POSE], hand)[chosen]
        return (points - (within(found, x[POSE:].reshape(n, 2)) if has_spots else found)).ravel()

    def record() -> Derivative:
        return rd.JacobianTape(f, x, sparse=has_spots, compile=True).jacobian

    def entries(jacobian: Any) -> np.ndarray:
        rows = np.arange(3 * n).repeat(2)
        own = jacobian[rows, POSE + rows // 3 * 2 + np.arange(6 * n) % 2]
        assert np.count_nonzero(own) == jacobian[:, POSE:].count_nonzero(), "entries elsewhere"
        return flat((jacobian[:, :POSE].toarray(), own))

    data = hand, chosen, points
    return Problem(f, x, record, ports, data, entries=entries if has_spots else flat)
