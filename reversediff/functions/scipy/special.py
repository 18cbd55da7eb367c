"""The functions of `scipy.special` that are more, or less, than one primitive."""

import math
import operator
from typing import Any

import numpy as np
from scipy import special

import reversediff.primitives.special.bessel
import reversediff.primitives.special.ufuncs  # noqa: F401  (these declare the primitives used here)
from reversediff.functions.arguments import inexact
from reversediff.operands.coercion import as_array, as_operand, promoted
from reversediff.primitives.core import PRIMITIVES, Rule, Traced, Value
from reversediff.primitives.elementwise import stop_gradient, where
from reversediff.primitives.registry import implements, unsupported
from reversediff.primitives.special.polygamma import hurwitz_zeta, polygamma
from reversediff.tracked.base import carries_derivative

# SciPy's functions warn of nothing, so neither may the arms of a `where` that go unselected.
_quietly = np.errstate(all="ignore")


def _with_constant_parameters(name: str, primitive: Rule) -> Rule:
    """Refuse a derivative in any argument but the last now, while the user's line is known."""

    def implementation(*operands: Value) -> Value:
        if any(map(carries_derivative, operands[:-1])):
            raise unsupported(name, "only its last argument has a derivative rule")
        return primitive(*operands)

    return implementation


for _name in ("jv", "yv", "iv", "ive", "kv", "kve", "hyp1f1", "hyp2f1"):
    implements(getattr(special, _name))(_with_constant_parameters(_name, PRIMITIVES[_name]))

implements(special.yn)(lambda n, x: special.yv(np.trunc(n), x))
implements(special.kn)(lambda n, x: special.kv(np.trunc(n), x))
implements(special.log1p)(lambda x: np.log1p(x))
implements(special.expm1)(lambda x: np.expm1(x))
implements(special.cbrt)(lambda x: np.cbrt(x))
implements(special.exp2)(lambda x: np.exp2(x))
implements(special.exp10)(lambda x: 10.0**x)
implements(special.cosm1)(lambda x: -2 * np.square(np.sin(x / 2)))
implements(special.chdtr)(lambda df, x: special.gammainc(df / 2, x / 2))
implements(special.chdtrc)(lambda df, x: special.gammaincc(df / 2, x / 2))
implements(special.pdtr)(lambda k, mu: special.gammaincc(np.floor(k) + 1, mu))
implements(special.pdtrc)(lambda k, mu: special.gammainc(np.floor(k) + 1, mu))


@implements(special.zeta)
def zeta(x: Any, q: Any = None) -> Value:
    return _with_constant_parameters("zeta", hurwitz_zeta)(
        *promoted((inexact(x), 1 if q is None else q))
    )


@implements(special.polygamma)
def polygamma_(n: Any, x: Any) -> Value:
    n, x = as_array(n), inexact(x)
    if not isinstance(n, Traced) and not n.shape:
        return polygamma(int(n), x)
    return where(n == 0, special.psi(x), (-1.0) ** (n + 1) * special.gamma(n + 1) * zeta(n + 1, x))


@implements(special.multigammaln)
def multigammaln(a: Any, d: int) -> Value:
    a, d = inexact(a), operator.index(d)
    if np.any(a <= (d - 1) / 2):
        raise ValueError(f"the argument of multigammaln must exceed {(d - 1) / 2}")
    terms = special.gammaln(np.expand_dims(a, -1) - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(terms, axis=-1)


@implements(special.factorial)
def factorial(n: Any, exact: bool = False) -> Value:
    if exact:
        return special.factorial(as_integers("factorial", n), exact=True)
    n = inexact(n)
    return where(n < 0, 0, special.gamma(n + 1))


@implements(special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Value:
    if exact:
        N, k = as_integers("comb", N), as_integers("comb", k)
        return special.comb(N, k, exact=True, repetition=repetition)
    N, k = inexact(N), inexact(k)
    if repetition:
        return where((k == 0) & (N >= 0), 1, comb(N + k - 1, k))
    return where((k <= N) & (k >= 0), special.binom(N, k), 0)


def as_integers(name: str, value: Any) -> Value:
    """The plain value of an argument to exact arithmetic, which can have no derivative."""
    if carries_derivative(value):
        raise unsupported(name, "exact=True")
    return np.asarray(value)[()]


@implements(special.log_expit)
def log_expit(x: Value) -> Value:
    # Selecting a side, as `abs` and `minimum` would not, keeps every derivative right at zero.
    x = inexact(x)
    return where(x < 0, x, 0) - np.log1p(np.exp(where(x < 0, x, -x)))


if hasattr(special, "softplus"):
    implements(special.softplus)(lambda x: -log_expit(-inexact(x)))


@implements(special.exprel)
@_quietly
def exprel(x: Value) -> Value:
    # Near zero the quotient's derivatives would cancel, so its series takes over.
    x, series = inexact(x), 1.0
    for k in range(12, 1, -1):
        series = 1 + series * x / k
    return where(abs(x) < 0.1, series, where(x == np.inf, np.inf, np.expm1(x) / x))


def _boxcox_of_log(logarithm: Value, lmbda: Value) -> Value:
    exponent = lmbda * logarithm
    at_infinity = where(lmbda == 0, logarithm, np.expm1(exponent) / lmbda)
    return where(np.isinf(logarithm), at_infinity, logarithm * exprel(exponent))


@_quietly
def log_of_inverse_boxcox(y: Value, lmbda: Value) -> Value:
    """`log1p(lmbda * y) / lmbda`, smooth through its limit at `lmbda = 0`."""
    t, series = lmbda * y, 0.0
    for k in range(10, 0, -1):
        series = 1 / k - t * series
    return where(abs(t) < 0.02, y * series, where(lmbda == 0, y, np.log1p(t) / lmbda))


implements(special.boxcox)(_quietly(lambda x, lmbda: _boxcox_of_log(np.log(x), lmbda)))
implements(special.boxcox1p)(_quietly(lambda x, lmbda: _boxcox_of_log(np.log1p(x), lmbda)))
implements(special.inv_boxcox)(lambda y, lmbda: np.exp(log_of_inverse_boxcox(y, lmbda)))
implements(special.inv_boxcox1p)(lambda y, lmbda: np.expm1(log_of_inverse_boxcox(y, lmbda)))


@implements(special.huber)
def huber(delta: Value, r: Value) -> Value:
    loss = where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return np.where(delta < 0, np.inf, loss)[()]


@implements(special.pseudo_huber)
@_quietly
def pseudo_huber(delta: Value, r: Value) -> Value:
    loss = delta * r * r / (delta + np.hypot(delta, r))
    return np.where(delta < 0, np.inf, np.where(delta == 0, 0, loss))[()]


def _peak(a: Value, axis: Any) -> Value:
    """A shift that keeps exponentials in range. It cancels, so it needs no derivative."""
    peak = np.max(stop_gradient(a), axis, keepdims=True)
    return where(np.isfinite(peak), peak, 0)


@implements(special.logsumexp)
@_quietly
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Value:
    a = inexact(a)
    if b is not None:
        b = as_operand(b)
        a = np.broadcast_to(a, np.broadcast_shapes(a.shape, np.shape(b)))
    a = a if a.ndim else a.reshape(1)
    if not a.size:
        return special.logsumexp(np.empty(a.shape, a.dtype), axis, None, keepdims, return_sign)
    if b is None:
        peak = _peak(a, axis)
        terms = np.exp(a - peak)
    else:
        # A term with no weight counts for nothing, however large its exponent.
        peak = _peak(where(np.equal(b, 0), -np.inf, a), axis)
        terms = np.exp(a - peak)
        terms = where((b == 0) & ~np.isfinite(terms), 0, b * terms)
    total = np.sum(terms, axis, keepdims=keepdims)
    logarithm = np.log(abs(total) if return_sign else total)
    if b is None:
        # Where every term is -inf, none has a slope to pass on.
        logarithm = where(total == 0, -np.inf, logarithm)
    result = logarithm + peak.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Value:
    x = inexact(x)
    terms = np.exp(x - np.max(stop_gradient(x), axis, keepdims=True))
    return terms / np.sum(terms, axis, keepdims=True)


@implements(special.log_softmax)
@_quietly
def log_softmax(x: Any, axis: Any = None) -> Value:
    x = inexact(x)
    shifted = x - _peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
