"""`scipy.spatial.transform`."""

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from tests.cases import Case, positive, real, uniform, unit
from tests.cases.linalg import joined

FIXED = Rotation.from_rotvec([[0.3, -0.2, 0.9], [1, 0.4, 0], [0.2, 1.5, -1]])
PATH = Slerp([0, 1, 3], FIXED)


def every_form(r):
    forms = r.as_quat(), r.as_quat(True, scalar_first=True), r.as_matrix(), r.as_rotvec(True) / 60
    return joined(*forms, r.as_mrp(), r.as_euler("xyz"), r.as_euler("ZXZ"), r.magnitude())


def algebra(v, points, n):
    r = Rotation.from_rotvec(v)
    both = Rotation.concatenate([r[1].inv() * r[0], r[:1] * FIXED[1], r[0] ** n])
    return joined(both.apply(points), both[1].apply(points, inverse=True), FIXED.apply(points))


def aligned(a, weights):
    rotation, distance = Rotation.align_vectors(a + np.eye(3), FIXED.as_matrix()[0], weights)
    return joined(rotation.as_matrix(), distance)


CASES = {
    "from a matrix": Case(
        lambda m: Rotation.from_matrix(FIXED.as_matrix()[1:] + m).as_quat(),
        uniform(-0.1, 0.1, 3, 3),
    ),
}

COMPOSED = {
    "forms": Case(lambda q: every_form(Rotation.from_quat(q)), uniform(0.3, 1, 2, 4)),
    "constructors": Case(
        lambda v: joined(
            Rotation.from_rotvec(v * [[0.01], [3]]).as_quat(),
            Rotation.from_mrp(v).as_quat(),
            Rotation.from_euler("ZYX", 60 * v, degrees=True).as_quat(),
            Rotation.from_euler("y", v[0]).as_quat(),
            Rotation.from_rotvec(v / 100).as_rotvec(),
        ),
        unit(3),
    ),
    "algebra": Case(algebra, unit(2, 3), real(3, 3), positive()),
    "mean": Case(
        lambda v, w: (Rotation.from_rotvec(v) * FIXED).mean(w).as_rotvec(), unit(3), positive(3)
    ),
    "aligning": Case(aligned, uniform(-0.3, 0.3, 3, 3), positive(3)),
    "slerp": Case(
        lambda v, t: joined(
            Slerp([0, 1, 3], Rotation.from_rotvec(v) * FIXED)(t).as_quat(), PATH(t[1]).as_quat()
        ),
        unit(3),
        lambda rng: rng.uniform(0.1, 0.9, 2) + np.arange(2),
    ),
}
