"""A program in NumPy, beside its port to JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Toolkit(NamedTuple):
    """What a port is written with. Only a port needs `jax` and `scan`."""

    np: Any
    special: Any
    linalg: Any
    jax: Any = None
    scan: Any = None


class Program(NamedTuple):
    f: Callable[[Any], Any]
    x: np.ndarray
    port: Callable[[Toolkit, Any], Any]


def in_both(port: Callable[[Toolkit, Any], Any], x: np.ndarray) -> Program:
    """A program that reads the same in NumPy as in JAX."""
    import scipy.linalg
    import scipy.special

    plain = Toolkit(np, scipy.special, scipy.linalg)
    return Program(lambda x: port(plain, x), x, port)


def seeded(name: str) -> np.random.Generator:
    return np.random.default_rng(list(name.encode()))
