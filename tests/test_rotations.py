"""`Rotation` at the identity, at its edges, and as data that changes."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import reversediff as rd
from tests.support import assert_close, central_differences

A, B = np.array([1.0, 2, -1]), np.array([0.5, -3, 2])


def test_a_rotation_vector_is_smooth_through_the_identity(executor):
    def f(r):
        turn = Rotation.from_rotvec(r)
        back = Rotation.from_matrix(turn.as_matrix())
        return turn.apply(A) @ B + back.as_rotvec() @ A + turn.magnitude() ** 2

    tape = executor(rd.HessianTape(f, np.ones(3)))
    value, gradient, hessian = tape.value_gradient_and_hessian(np.zeros(3))
    assert value == A @ B
    assert_close(gradient, np.cross(A, B) + A, 1e-15)
    assert_close(hessian, (np.outer(A, B) + np.outer(B, A)) / 2 + (2 - A @ B) * np.eye(3), 1e-14)
    assert tape.stats.recordings == 1


def test_a_matrix_is_differentiated_off_the_rotations_too():
    def f(m):
        return Rotation.from_matrix(m).as_rotvec()

    for matrix in np.eye(3), Rotation.from_rotvec(A / 2).as_matrix():
        assert_close(rd.jacobian(f, matrix), central_differences(f, matrix))


@pytest.mark.parametrize("sequence", ["xyz", "XZY", "zxz", "YXY", "yxz", "zyz"])
def test_euler_angles_are_scipys(sequence, rng):
    def f(q):
        return Rotation(q).as_euler(sequence)

    points = rng.normal(size=(2, 20, 4))
    assert_close(rd.JacobianTape(f, points[0]).value(points[1]), f(points[1]), 1e-12)


def test_a_gimbal_lock_is_refused():
    tape = rd.GradientTape(lambda r: Rotation.from_rotvec(r).as_euler("zxz")[0], A)
    with pytest.raises(rd.MissingRuleError, match="gimbal"):
        tape.gradient(np.zeros(3))


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_plain_rotation_that_changes_is_followed(is_argument):
    turns = Rotation.from_rotvec([A, B])

    def f(x, given=None):
        given = turns if given is None else given
        return np.sum(given.apply(x) @ B) + np.sum((Rotation.from_mrp(x) * given[0]).as_matrix())

    args = (turns,) if is_argument else ()
    tape = rd.GradientTape(f, A, args=args)
    for k in range(4):
        turns[0] = Rotation.from_rotvec(k * B)
        assert_close(tape.gradient(A, *args), central_differences(f, A))


@pytest.mark.skipif(not hasattr(Rotation, "shape"), reason="before 1.17, SciPy raises TypeError")
def test_a_plain_rotation_may_come_first_in_a_product():
    def f(r):
        return (Rotation.from_rotvec(B) * Rotation.from_rotvec(r)).as_quat()

    assert_close(rd.jacobian(f, A), central_differences(f, A))


def test_it_passes_for_scipys_class():
    def f(r):
        turns = Rotation.from_rotvec(np.outer([1, 2, 3], r))
        assert isinstance(turns, Rotation) and len(turns) == 3 and turns[0].single
        turns[1] = Rotation.identity()
        chosen = turns[turns.magnitude() > 0.5]
        return sum(turn.apply(A) @ B for turn in chosen) + turns[[2, 0]].as_quat()[0, 1]

    assert_close(rd.gradient(f, A), central_differences(f, A))


def test_a_method_with_no_rule_is_refused_by_name():
    with pytest.raises(rd.MissingRuleError, match="as_davenport"):
        rd.gradient(lambda r: Rotation.from_rotvec(r).as_davenport(np.eye(3), "e")[0], A)


def test_a_subclass_may_give_its_quaternions_in_another_order():
    class ScalarFirst(Rotation):
        def as_quat(self):
            return np.roll(super().as_quat(), 1)

    turn = ScalarFirst([1.0, 2, 3, 4])
    assert_close(rd.jacobian(lambda v: turn.apply(v), A), turn.as_matrix())


def test_vectors_along_one_line_are_not_aligned():
    def f(v):
        return Rotation.align_vectors(np.outer([1, 2], v), [[1.0, 2, 3], [3, 6, 9]])[0].as_quat()

    with pytest.raises(rd.MissingRuleError, match="one line"):
        rd.jacobian(f, A)
