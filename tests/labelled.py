"""Holding a function of labelled data to the library itself, replayed at a new point."""

import numpy as np

import reversediff as rd

X = np.array([0.7, 1.3, 0.9, 1.6])


def cases(text):
    """Several to a line, with semicolons between them."""
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def assert_as_library(f, described, *args):
    """`described` gives the numbers of a result, and all else about it."""
    seen = []

    def numbers(x, *args):
        array, description = described(f(x, *args))
        seen.append(description)
        return array

    tape, x = rd.JacobianTape(numbers, X, args), X[::-1] + 0.0123
    np.testing.assert_allclose(tape.value(x, *args), numbers(x, *args), 1e-12, 1e-12)
    assert seen[-2] == seen[-1]
    direction = X**2
    slopes = (numbers(x + 1e-6 * direction, *args) - numbers(x - 1e-6 * direction, *args)) / 2e-6
    found = np.where(np.isnan(slopes), np.nan, tape.jacobian(x, *args) @ direction)
    np.testing.assert_allclose(found, slopes, 1e-6, 1e-6)
    return tape
