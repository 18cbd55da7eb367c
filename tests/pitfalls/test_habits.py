"""What users of SciPy write without thinking."""

import numpy as np
import scipy.optimize

import reversediff.optimize
from tests.pitfalls.support import arr, close


def test_a_tuple_of_floats_for_a_vector(record):
    close(arr(record(lambda x: x @ x, np.ones(2)).gradient((1.0, 2.0))), [2, 4])


def test_the_rest_of_scipys_module_is_there():
    assert reversediff.optimize.Bounds is scipy.optimize.Bounds
    assert all(hasattr(reversediff.optimize, name) for name in scipy.optimize.__all__)
