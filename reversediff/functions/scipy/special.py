"""The functions of `scipy.special` that are more, or less, than one primitive."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from scipy import special

import reversediff.functions.scipy.harmonics
import reversediff.functions.scipy.orthogonal
import reversediff.functions.scipy.special_complex
import reversediff.primitives.special.ufuncs  # noqa: F401  (this declares the primitives used here)
from reversediff.functions.arguments import as_doubles, inexact
from reversediff.operands.coercion import as_array, as_operand, promoted
from reversediff.primitives.composite import composite, held, roughly
from reversediff.primitives.core import PRIMITIVES, Rule, Traced, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements, unsupported
from reversediff.primitives.special.bessel import SPHERICAL, Spherical
from reversediff.primitives.special.boxcox import boxcox, log_of_inverse_boxcox
from reversediff.primitives.special.densities import with_power
from reversediff.primitives.special.elliptic import jacobi_functions
from reversediff.primitives.special.faddeeva import faddeeva
from reversediff.primitives.special.polygamma import hurwitz_zeta, polygamma, riemann_zeta
from reversediff.primitives.special.transcendental import RESULTS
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


for _name in ("hyp0f1", "hyp1f1", "hyp2f1", "hyperu"):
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
implements(special.chdtri)(lambda df, p: 2 * special.gammainccinv(df / 2, p))
implements(special.gdtr)(lambda a, b, x: special.gammainc(b, a * _not_negative(x)))
implements(special.gdtrc)(lambda a, b, x: special.gammaincc(b, a * _not_negative(x)))
implements(special.jve)(lambda v, x: special.jv(v, x))
implements(special.yve)(lambda v, x: special.yv(v, x))
implements(special.sindg)(lambda x: _of_degrees(x, 0))
implements(special.cosdg)(lambda x: _of_degrees(x, 1))
implements(special.ellipj)(lambda u, m: jacobi_functions(*_in_dtype_of(special.ellipj, u, m)))

for _ufunc, _results in RESULTS.items():
    implements(_ufunc)(lambda x, results=_results: tuple(result(x) for result in results))


def _not_negative(x: Value) -> Value:
    return x if type(x) in (int, float) and x >= 0 else where(np.less(held(x), 0), np.nan, x)


def _in_dtype_of(ufunc: np.ufunc, *operands: Value) -> list[Value]:
    kinds = (type(x) if type(x) in (int, float) else x.dtype for x in operands)
    dtype = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))[-1]
    return [as_dtype(as_array(x), dtype) for x in operands]


def _of_degrees(x: Value, quarter_turns: int) -> Value:
    """A sine that is exact at each right angle."""
    (x,) = _in_dtype_of(special.sindg, x)
    nearest = np.rint(held(x) / 90)
    angle, quadrant = np.radians(x - 90 * nearest), (nearest + quarter_turns) % 4
    value = where(quadrant % 2 == 0, np.sin(angle), np.cos(angle))
    return where(quadrant < 2, value, -value)


def _fisher_tail(side: int) -> Rule:
    @_quietly
    def tail(dfn: Value, dfd: Value, x: Value) -> Value:
        dfn, dfd, x = _in_dtype_of(special.fdtr, dfn, dfd, x)
        # The lesser of the two shares keeps its digits.
        is_low = held(dfn * x) < held(dfd)
        a, b = where(is_low, dfn, dfd) / 2, where(is_low, dfd, dfn) / 2
        share = where(is_low, dfn * x, dfd) / (dfn * x + dfd)
        tails = special.betainc(a, b, share), special.betaincc(a, b, share)
        return where(is_low, *tails[::side])

    return tail


implements(special.fdtr)(_fisher_tail(1))
implements(special.fdtrc)(_fisher_tail(-1))


@implements(special.fdtri)
@_quietly
def fdtri(dfn: Value, dfd: Value, p: Value) -> Value:
    dfn, dfd, p = _in_dtype_of(special.fdtri, dfn, dfd, p)
    odds = special.betaincinv(dfn / 2, dfd / 2, p) / special.betainccinv(dfd / 2, dfn / 2, p)
    return dfd / dfn * odds


@implements(special.powm1)
@_quietly
def powm1(x: Value, y: Value) -> Value:
    x, y = _in_dtype_of(special.powm1, x, y)
    power = x**y
    is_near = (abs(held(power) - 1) < 0.5) & (held(x) > 0) & np.isfinite(held(x) + held(y))
    return where(is_near, np.expm1(y * np.log(where(is_near, x, 1))), power - 1)


def _spherical(primitive: Spherical) -> Rule:
    @_quietly
    def implementation(n: Any, z: Any, derivative: bool = False) -> Value:
        z = inexact(z)
        n = as_dtype(np.trunc(inexact(n)), z.dtype)
        return where(n < 0, np.nan, primitive.slope(n, z)) if derivative else primitive(n, z)

    return implementation


for _function, _primitive in SPHERICAL.items():
    implements(_function)(_spherical(_primitive))


@implements(special.voigt_profile)
def voigt_profile(x: Value, sigma: Value, gamma: Value) -> Value:
    dtype = _in_dtype_of(special.voigt_profile, x, sigma, gamma)[0].dtype
    x, sigma, gamma = map(as_doubles, (x, sigma, gamma))
    profile = faddeeva(0, "real")(x, gamma, math.sqrt(2) * sigma) * (1 / math.sqrt(math.pi))
    is_spike = (held(sigma) == 0) & (held(gamma) == 0) & (held(x) == 0)
    return as_dtype(where(is_spike, np.inf, profile), dtype)


@implements(special.zeta)
def zeta(x: Any, q: Any = None) -> Value:
    if q is None:
        return _with_constant_parameters("zeta", lambda s, _: riemann_zeta(s))(inexact(x), 1)
    return _with_constant_parameters("zeta", hurwitz_zeta)(*promoted((inexact(x), q)))


@implements(special.polygamma)
def polygamma_(n: Any, x: Any) -> Value:
    n, x = as_array(n), inexact(x)
    if not isinstance(n, Traced) and not n.shape and n >= 0 and n % 1 == 0:
        return polygamma(int(n), x)
    return where(n == 0, special.psi(x), (-1.0) ** (n + 1) * special.gamma(n + 1) * zeta(n + 1, x))


@implements(special.multigammaln)
def multigammaln(a: Any, d: int) -> Value:
    a, d = inexact(a), operator.index(d)
    if np.any(held(a) <= (d - 1) / 2):
        raise ValueError(f"the argument of multigammaln must exceed {(d - 1) / 2}")
    terms = special.gammaln(np.expand_dims(a, -1) - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(terms, axis=-1)


@implements(special.factorial)
def factorial(n: Any, exact: bool = False) -> Value:
    if exact:
        return special.factorial(as_integers("factorial", n), exact=True)
    n = inexact(n)
    return where(held(n) < 0, 0, special.gamma(n + 1))


@implements(special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Value:
    if exact:
        N, k = as_integers("comb", N), as_integers("comb", k)
        return special.comb(N, k, exact=True, repetition=repetition)
    N, k = inexact(N), inexact(k)
    if repetition:
        return where((k == 0) & (held(N) >= 0), 1, comb(N + k - 1, k))
    return where((held(k) <= held(N)) & (held(k) >= 0), special.binom(N, k), 0)


def as_integers(name: str, value: Any) -> Value:
    """The plain value of an argument to exact arithmetic, which can have no derivative."""
    if carries_derivative(value):
        raise unsupported(name, "exact=True")
    return np.asarray(value)[()]


@implements(special.log_expit)
@composite(lambda x, out: special.expit(-x))
def log_expit(x: Value) -> Value:
    return where(x < 0, x, 0) - np.log1p(np.exp(-abs(x)))


if hasattr(special, "softplus"):
    implements(special.softplus)(lambda x: -log_expit(-inexact(x)))


@implements(special.exprel)
def exprel(x: Value) -> Value:
    return where(held(x) == np.inf, np.inf, boxcox(0)(math.e, 1, inexact(x)))


@_quietly
def inverse_boxcox(y: Value, lmbda: Value, less: int = 0) -> Value:
    """`(1 + lmbda * y) ** (1 / lmbda - less)`, which is `exp(y)` in the limit `lmbda = 0`."""
    logarithm = log_of_inverse_boxcox(0)(y, lmbda)
    # Only a base near zero needs its exponent, and `lmbda` is not zero there.
    base = 1 + lmbda * y
    exponent = 1 / where(held(base) < 0.5, lmbda, 1) - less
    base = where(held(base) < 0, np.nan, base)
    return with_power(base, exponent, logarithm * (1 - less * lmbda) if less else logarithm, 0.0)


@implements(special.inv_boxcox1p)
def inv_boxcox1p(y: Value, lmbda: Value) -> Value:
    near_zero = np.expm1(log_of_inverse_boxcox(0)(y, lmbda))
    return where(held(lmbda * y) < -0.99, inverse_boxcox(y, lmbda) - 1, near_zero)


implements(special.boxcox)(_quietly(lambda x, lmbda: boxcox(0)(x, np.log(x), lmbda)))
implements(special.boxcox1p)(_quietly(lambda x, lmbda: boxcox(0)(1 + x, np.log1p(x), lmbda)))
implements(special.inv_boxcox)(lambda y, lmbda: inverse_boxcox(y, lmbda))


@implements(special.huber)
def huber(delta: Value, r: Value) -> Value:
    size = np.sign(held(r)) * r
    loss = where(held(size) <= held(delta), r * r / 2, delta * (size - delta / 2))
    return where(np.less(held(delta), 0), np.inf, loss)


def _pseudo_huber_curvatures(delta: Value, r: Value) -> tuple[Value, Value, Value]:
    """In `delta` twice, in both, and in `r` twice."""
    length = np.hypot(delta, r)
    flat, steep = delta / length, r / length
    return -np.square(steep * steep / (1 + flat)) * (2 + flat), steep**3, flat**3


@composite(lambda delta, r, out: _pseudo_huber_curvatures(delta, r)[:2])
def _pseudo_huber_by_delta(delta: Value, r: Value) -> Value:
    length = np.hypot(delta, r)
    return np.square(r * r / (length + delta)) / length


@composite(lambda delta, r, out: _pseudo_huber_curvatures(delta, r)[1:])
def _pseudo_huber_by_r(delta: Value, r: Value) -> Value:
    return delta * r / np.hypot(delta, r)


@composite(
    lambda *args: (
        partial(_pseudo_huber_by_delta, *args[:2]),
        partial(_pseudo_huber_by_r, *args[:2]),
    )
)
def _pseudo_huber(delta: Value, r: Value) -> Value:
    return delta * r * r / (delta + np.hypot(delta, r))


@implements(special.pseudo_huber)
def pseudo_huber(delta: Value, r: Value) -> Value:
    is_invalid = held(delta) < 0
    is_plain = is_invalid | ((held(delta) == 0) & (held(r) == 0))
    return where(is_plain, np.where(is_invalid, np.inf, 0.0), _pseudo_huber(delta, r))


@composite(lambda value, equal, out: (None, 1))
def moving_with(value: Value, equal: Value) -> Value:
    """`value`, with the slopes of something equal to it, which then need not be computed."""
    return value


class _Shifted:
    """An array less its winner along some axes: the mean of the elements of the highest rank.

    The shift keeps exponentials in range. It also makes the winner's term a constant, so that the
    winner's slopes are the sum of the others', and not a difference of near equals. Where the
    highest rank is not finite the shift is zero.
    """

    def __init__(self, a: Value, axis: Any, ranks: Value) -> None:
        self._sum = partial(np.sum, axis=axis, keepdims=True)
        peak = np.max(ranks := held(roughly(ranks)), axis, keepdims=True)
        self.has_winner = np.isfinite(peak)
        peak = where(self.has_winner, peak, 0)
        self._is_winner = ranks == peak
        self._count = self._sum(as_dtype(self._is_winner, a.dtype))
        mean = self._sum(where(self._is_winner, a, 0)) / where(self._count > 0, self._count, 1)
        self.winner = moving_with(peak, mean)
        self.gaps = a - self.winner

    def log_of_total(self) -> Value:
        terms = np.exp(self.gaps) - as_dtype(self._is_winner, self.gaps.dtype)
        return np.log1p(self._sum(terms) + (self._count - 1))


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
    if b is None and not return_sign:
        shifted = _Shifted(a, axis, a)
        result = shifted.log_of_total() + shifted.winner
        return result if keepdims else np.squeeze(result, axis)[()]
    # A term with no weight counts for nothing, however large its exponent.
    b = 1 if b is None else b
    shifted = _Shifted(a, axis, where(np.equal(held(b), 0), -np.inf, a))
    terms = np.exp(shifted.gaps)
    total = np.sum(
        where((held(b) == 0) & ~np.isfinite(held(terms)), 0, b * terms), axis, keepdims=keepdims
    )
    result = np.log(abs(total) if return_sign else total) + shifted.winner.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Value:
    shifted = _Shifted(x := inexact(x), axis, x)
    terms = np.exp(shifted.gaps)
    return terms / where(shifted.has_winner, np.sum(terms, axis, keepdims=True), np.nan)


@implements(special.log_softmax)
@_quietly
def log_softmax(x: Any, axis: Any = None) -> Value:
    shifted = _Shifted(x := inexact(x), axis, x)
    return shifted.gaps - shifted.log_of_total()
