"""What is given beside `x`: where results go, and the directions of products."""

import math

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import arr, close


def test_a_call_that_raises_leaves_out_alone(record):
    tape = record(lambda x: np.sum(x**2) + math.log(x[0]), np.ones(3))
    out = np.full(3, 7.0)
    with pytest.raises(ValueError, match=r"domain|positive"):
        tape.gradient(-np.ones(3), out=out)
    close(out, [7, 7, 7])


def weighted(d):
    return np.sum(d["a"] ** 2 + 10 * d["b"] ** 2)


def test_out_is_matched_by_key(record):
    x = {"a": arr([1]), "b": arr([1])}
    out = record(weighted, x).gradient(x, out={"b": np.empty(1), "a": np.empty(1)})
    close([out["a"], out["b"]], [[2], [20]])

    blocks = {row: {column: np.empty((1, 1)) for column in "ba"} for row in "ba"}
    record(weighted, x, rd.HessianTape).hessian(x, out=blocks)
    assert [blocks[row][column].item() for row in "ab" for column in "ab"] == [2, 0, 0, 20]


def test_a_key_that_x_lacks_is_refused():
    x = {"a": arr([1]), "b": arr([1])}
    with pytest.raises(ValueError, match="got 'c'"):
        rd.GradientTape(weighted, x).gradient(x, out={"a": np.empty(1), "c": np.empty(1)})


def test_directions_are_matched_by_key(record):
    x, v = {"a": 1.0, "b": 1.0}, {"b": 1.0, "a": 0.0}
    assert rd.jvp(weighted, x, v) == record(weighted, x, rd.JacobianTape).jvp(x, v) == (11, 20)
    assert rd.hvp(weighted, x, v) == {"a": 0, "b": 20}
    assert record(weighted, x, rd.HessianTape).hvp(x, v) == {"a": 0, "b": 20}
    out = rd.gradient(weighted, x, out={"b": np.empty(()), "a": np.empty(())})
    assert out == {"a": 2, "b": 20}
