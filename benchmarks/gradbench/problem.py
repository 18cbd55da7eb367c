"""A derivative that is wanted, as reversediff and JAX each compute it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import reversediff as rd

Derivative = Callable[[Any], Any]
Ports = dict[str, Callable[..., Any]]


def flat(result: Any) -> np.ndarray:
    if isinstance(result, tuple):
        return np.concatenate([np.ravel(part) for part in result])
    return np.ravel(result)


class Problem(NamedTuple):
    """A function, a point and the ways to differentiate one at the other.

    Attributes:
        f: The plain function, of `x` alone.
        x: An array, or a tuple of them.
        record: Makes a compiled tape, and gives the derivative as a function of `x`.
        ports: Given the module `jax`, the forms of that derivative in it, by name.
        data: What a port takes after `x`.
        for_ports: Puts a point in the form that the ports take.
        entries: Lists our result in the order of theirs.
    """

    f: Callable[[Any], Any]
    x: Any
    record: Callable[[], Derivative]
    ports: Callable[[Any], Ports]
    data: tuple[Any, ...] = ()
    for_ports: Callable[[Any], Any] = lambda x: x
    entries: Callable[[Any], np.ndarray] = flat


def compiled_gradient(f: Callable[..., Any], x: Any, *args: Any) -> Derivative:
    gradient = rd.GradientTape(f, x, args, compile=True).gradient
    return (lambda x: gradient(x, *args)) if args else gradient
