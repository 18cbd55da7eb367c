"""Sums over a short last axis, which take their own route."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reversediff.primitives.reductions import reduce_sum


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (1, 2), (0, 2)])
@pytest.mark.parametrize("order", "CF")
def test_a_sum_fills_its_destination(axes, order, rng):
    x = rng.normal(size=(40, 50, 3))
    expected = x.sum(axes)
    out = np.full(expected.shape, np.nan, order=order)
    assert reduce_sum.evaluate(x, axes=axes, out=out) is out
    assert_allclose(out, expected, atol=1e-11)
    assert_allclose(reduce_sum.evaluate(x, axes=axes), expected, atol=1e-11)


@pytest.mark.parametrize("axes", [(0,), (2,), (0, 1)])
def test_a_sum_with_a_destination_allocates_no_array(axes):
    x = np.ones((100, 500, 3))
    out = reduce_sum.evaluate(x, axes=axes)
    tracemalloc.start()
    try:
        reduce_sum.evaluate(x, axes=axes, out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4096
