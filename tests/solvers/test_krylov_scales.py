"""The derivative of an iterative solve does not depend on the size of its seed."""

import numpy as np
import pytest
from scipy.sparse import linalg

import reversediff as rd


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_a_seed_whose_square_is_out_of_range(scale):
    diagonal = np.array([2.0, 4.0, 8.0])
    operator = linalg.LinearOperator((3, 3), lambda z: diagonal * z, dtype=float)
    gradient = rd.gradient(
        lambda b: scale * linalg.cg(operator, b, rtol=1e-12)[0].sum(), np.ones(3)
    )
    np.testing.assert_allclose(gradient, scale / diagonal, 1e-8)
