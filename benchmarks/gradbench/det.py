"""The gradient of a determinant that is expanded in minors, none of which is shared."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Ports, Problem, compiled_gradient

# JAX takes too long to compile the scalar products of a larger matrix.
_LARGEST_TRACED = 5


def expansion(matrix):
    if len(matrix) == 1:
        return matrix[0, 0]
    total = 0.0
    for k in range(len(matrix)):
        total += (-1) ** k * matrix[0, k] * expansion(np.delete(matrix[1:], k, axis=1))
    return total


def ports(n: int, jax: Any) -> Ports:
    # The columns that each row gives to the tree of products, from left to right.
    paths = np.array(list(itertools.permutations(range(n))))
    chosen = [paths[:: math.factorial(n - 1 - row), row] for row in range(n)]

    def levels(matrix):
        minors = 1.0
        for row in reversed(range(n)):
            signs = (-1.0) ** np.arange(n - row)
            minors = (matrix[row][chosen[row]] * minors).reshape(-1, n - row) @ signs
        return minors[0]

    def minor(rows, columns):
        if len(rows) == 1:
            return rows[0][columns[0]]
        terms = [rows[0][k] * minor(rows[1:], [j for j in columns if j != k]) for k in columns]
        return sum(terms[2::2], terms[0]) - sum(terms[3::2], terms[1])

    def traced(matrix):
        return minor(list(map(list, matrix)), range(n))

    forms = [levels, traced] if n <= _LARGEST_TRACED else [levels]
    return {form.__name__: jax.grad(form) for form in forms}


def det(rng: np.random.Generator, n: int) -> Problem:
    x = rng.random((n, n))
    return Problem(expansion, x, partial(compiled_gradient, expansion, x), partial(ports, n))
