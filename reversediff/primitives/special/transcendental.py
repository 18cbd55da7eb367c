"""Integrals of elementary functions, Airy's functions and their kin. Importing this loads SciPy."""

import math

import numpy as np
from scipy import special

from reversediff.primitives.composite import held
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import Elementwise, elementwise, scale, where
from reversediff.primitives.special.boxcox import boxcox
from reversediff.primitives.special.polygamma import no_partial


def result_of(ufunc: np.ufunc, index: int, partials: Rule) -> Elementwise:
    """One result of a ufunc that has several."""

    def evaluate(*operands: Value) -> Value:
        return ufunc(*operands)[index]

    def resolve(*dtypes: Value) -> Value:
        return ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))[: ufunc.nin + 1]

    evaluate.__name__ = f"{ufunc.__name__}_{index}"
    return Elementwise(evaluate, partials, resolve=resolve, builtin=False)


def _results(ufunc: np.ufunc, *slopes: Rule) -> list[Elementwise]:
    return [result_of(ufunc, k, lambda x, out, f=f: f(x)) for k, f in enumerate(slopes)]


def _exprel(x: Value) -> Value:
    return boxcox(0)(math.e, 1, x)


def _phase(x: Value) -> Value:
    """`pi / 2 * x**2`, less whole turns, which are taken off before `pi` rounds it."""
    return math.pi / 2 * (x * x - 4 * np.rint(held(x * x) / 4))


def _airy(index: int, x: Value) -> Value:
    return RESULTS[special.airy][index](x)


RESULTS: dict[np.ufunc, list[Elementwise]] = {
    ufunc: _results(ufunc, *slopes)
    for ufunc, slopes in {
        special.sici: (lambda x: np.sinc(x / math.pi), lambda x: np.cos(x) / x),
        special.shichi: (lambda x: (_exprel(x) + _exprel(-x)) / 2, lambda x: np.cosh(x) / x),
        special.fresnel: (lambda x: np.sin(_phase(x)), lambda x: np.cos(_phase(x))),
        special.airy: (
            lambda x: _airy(1, x),
            lambda x: x * _airy(0, x),
            lambda x: _airy(3, x),
            lambda x: x * _airy(2, x),
        ),
    }.items()
}


@elementwise(special.expn)
def expn_partials(n: Value, x: Value, out: Value) -> Value:
    is_first = n < 1
    lower = special.expn(where(is_first, 0, np.trunc(n) - 1), x)
    return None, -where(is_first, out + out / where(is_first, x, 1), lower)


@elementwise(special.spence)
def spence_partial(x: Value, out: Value) -> Value:
    return -1 / _exprel(np.log(x))


@elementwise(special.wrightomega)
def wrightomega_partial(x: Value, out: Value) -> Value:
    return where(held(out) > 1, 1 - 1 / (1 + out), out / (1 + out))


@elementwise(special.hyp0f1)
def hyp0f1_partials(b: Value, x: Value, out: Value) -> Value:
    return no_partial(b), special.hyp0f1(b + 1, x) / b


@elementwise(special.hyperu)
def hyperu_partials(a: Value, b: Value, x: Value, out: Value) -> Value:
    return no_partial(a), no_partial(b), scale(-a, special.hyperu(a + 1, b + 1, x))
