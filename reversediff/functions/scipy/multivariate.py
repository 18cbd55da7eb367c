"""The multivariate distributions of `scipy.stats`."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError
from scipy import special, stats
from scipy.stats._multivariate import multivariate_normal_frozen, multivariate_normal_gen

import reversediff.functions.scipy.special  # noqa: F401  (registers the ufuncs used here)
from reversediff.functions.arguments import as_doubles
from reversediff.functions.numpy import linalg
from reversediff.functions.numpy.norms import vector_norm
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.basic import cholesky, solve_triangular
from reversediff.primitives.registry import implements, missing_rule, unsupported
from reversediff.primitives.special.densities import with_power
from reversediff.tracked.plain import DECLINED, call_on_guarded

# SciPy takes an eigenvalue for zero below this fraction of the largest.
_SINGULAR = 1e6 * float(np.finfo(float).eps)
_LOG_TWO_PI = math.log(2 * math.pi)


def _clearly_regular_factor(cov: Value) -> Value:
    """The Cholesky factor, or None unless a cheap bound on the condition number is small."""
    try:
        factor = cholesky(cov)
    except LinAlgError:
        return None
    inverse = solve_triangular(factor, np.eye(len(cov)), lower=True)
    return factor if np.sum(factor * factor) * np.sum(inverse * inverse) < 1 / _SINGULAR else None


def _whitened(cov: Any, rows: Value) -> Value:
    """`cov.whiten(rows)`, which would make them plain."""
    if hasattr(cov, "_factor"):
        return solve_triangular(as_doubles(cov._factor), rows.T, lower=True).T
    return cov._whiten(rows)


def _is_supported(cov: Any, rows: Value) -> Value:
    """Whether each row lies in the range of a singular covariance."""
    if hasattr(cov, "_i_zero"):
        return np.all((rows == 0) | ~cov._i_zero, axis=1)
    basis, slack = (
        (cov._psd.V, cov._psd.eps) if hasattr(cov, "_psd") else (cov._null_basis, cov._eps)
    )
    return vector_norm(rows @ basis, axis=1) < slack


class Normal:
    """A frozen multivariate normal. Like SciPy, it reads the covariance's lower triangle."""

    def __init__(
        self, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
    ) -> None:
        self._arguments = mean, cov, allow_singular, seed
        self._factored = cov if isinstance(cov, stats.Covariance) else None
        if self._factored is not None:
            # It has its own factors and has settled its rank, however ill-conditioned it is.
            self.dim, self._rank, self._log_det = cov.shape[-1], int(cov._rank), cov._log_pdet
            self.mean = np.broadcast_to(as_doubles(0 if mean is None else mean), self.dim)
            return
        cov = as_doubles(1 if cov is None else cov)
        mean = np.zeros(len(cov) if cov.ndim > 1 else 1) if mean is None else as_doubles(mean)
        self.dim = mean.size
        self.mean = mean.reshape(1) if self.dim == 1 else mean
        if self.dim == 1:
            cov = cov.reshape(1, 1)
        elif cov.ndim < 2:
            cov = np.diag(cov) if cov.ndim else cov * np.eye(self.dim)
        if self.mean.ndim != 1 or cov.shape != (self.dim, self.dim):
            raise ValueError(f"a mean of shape {mean.shape} does not match a cov of {cov.shape}")
        self.cov = cov
        self._rank = self.dim
        self._factor = _clearly_regular_factor(cov)
        if self._factor is None:
            self._examine_spectrum(allow_singular)
        if self._rank == self.dim:
            self._log_det = 2 * np.sum(np.log(np.diagonal(self._factor)))

    @cached_property
    def cov(self) -> Value:
        return self._arguments[1].covariance

    def _examine_spectrum(self, allow_singular: bool) -> None:
        values, vectors = linalg.eigh(self.cov)
        zero = _SINGULAR * np.max(abs(values))
        if not values[0] >= -zero:
            raise ValueError("the covariance must be finite and positive semidefinite")
        self._rank = int(np.sum(values > zero))
        if self._rank == self.dim:
            self._factor = cholesky(self.cov)
            return
        if not allow_singular:
            raise LinAlgError("the covariance must be positive definite unless allow_singular=True")
        nullity = self.dim - self._rank
        self._log_det = np.sum(np.log(values[nullity:]))
        self._precision = linalg.pinv(self.cov, _SINGULAR, hermitian=True)
        self._null_space, self._slack = vectors[:, :nullity], 1e3 * zero

    def logpdf(self, x: Any) -> Value:
        x = as_doubles(x)
        if x.ndim < 2:
            x = x.reshape((-1, 1) if self.dim == 1 else (1, -1))
        deviations = x - self.mean
        rows = deviations.reshape(-1, self.dim)
        if (factored := self._factored) is not None:
            squares = np.sum(np.square(_whitened(factored, rows)), axis=1)
            if self._rank < self.dim:
                squares = where(_is_supported(factored, rows), squares, np.inf)
        elif self._rank == self.dim:
            squares = np.sum(np.square(solve_triangular(self._factor, rows.T, lower=True)), axis=0)
        else:
            inside = vector_norm(rows @ self._null_space, axis=1) < self._slack
            squares = where(inside, np.sum(rows @ self._precision * rows, axis=1), np.inf)
        result = -0.5 * (self._rank * _LOG_TWO_PI + self._log_det + squares)
        return np.squeeze(result.reshape(deviations.shape[:-1])) if len(rows) != 1 else result[0]

    def pdf(self, x: Any) -> Value:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Value:
        return 0.5 * (self._rank * (_LOG_TWO_PI + 1) + self._log_det)

    @cached_property
    def _original(self) -> Any:
        return call_on_guarded(stats.multivariate_normal, self._arguments, {})

    def __getattr__(self, name: str) -> Any:
        """SciPy's other methods serve as long as the parameters have no derivative to lose."""
        if name.startswith("_") or not hasattr(multivariate_normal_frozen, name):
            raise AttributeError(name)
        if self._original is DECLINED:
            raise missing_rule(f"scipy.stats.multivariate_normal.{name}")
        return getattr(self._original, name)


@implements(multivariate_normal_gen.__call__)
def freeze(
    self: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
) -> Normal:
    return Normal(mean, cov, allow_singular, seed)


@implements(multivariate_normal_gen.logpdf)
def logpdf(
    self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False
) -> Value:
    return Normal(mean, cov, allow_singular).logpdf(x)


@implements(multivariate_normal_gen.pdf)
def pdf(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Value:
    return Normal(mean, cov, allow_singular).pdf(x)


@implements(multivariate_normal_gen.entropy)
def entropy(self: Any, mean: Any = None, cov: Any = 1) -> Value:
    return Normal(mean, cov, allow_singular=True).entropy()


@implements(multivariate_normal_frozen.logpdf)
def frozen_logpdf(self: Any, x: Any) -> Value:
    return Normal(self.mean, self.cov_object).logpdf(x)


@implements(multivariate_normal_frozen.pdf)
def frozen_pdf(self: Any, x: Any) -> Value:
    return Normal(self.mean, self.cov_object).pdf(x)


class _Powers(NamedTuple):
    """`exp(log_constant) * prod(bases ** exponents)`, along their last axis."""

    bases: Value
    exponents: Value
    log_constant: Value

    def logarithm(self) -> Value:
        return self.log_constant + np.sum(special.xlogy(self.exponents, self.bases), axis=-1)

    @np.errstate(all="ignore")
    def value(self) -> Value:
        logarithms = special.xlogy(self.exponents, self.bases)
        return with_power(self.bases, self.exponents, logarithms, self.log_constant, axis=-1)


def _dirichlet(method: Rule, x: Any, alpha: Any) -> Value:
    x, alpha = as_doubles(x), as_doubles(alpha)
    if alpha.ndim != 1 or np.any(alpha <= 0):
        raise ValueError("alpha must be a vector of positive numbers")
    if len(x) == len(alpha) - 1:
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    if len(x) != len(alpha) or x.ndim > 2:
        raise ValueError(f"points of shape {x.shape} do not match an alpha of shape {alpha.shape}")
    if np.any((x < 0) | (x > 1) | ((x.T == 0) & (alpha < 1)).T | (abs(x.sum(axis=0) - 1) > 1e-9)):
        raise ValueError("each point must lie in the simplex, where the density is finite")
    constant = special.gammaln(np.sum(alpha)) - np.sum(special.gammaln(alpha))
    result = method(_Powers(x.T, alpha - 1, constant))
    return result[0] if result.shape == (1,) else result


@implements(type(stats.dirichlet).logpdf)
def dirichlet_logpdf(self: Any, x: Any, alpha: Any) -> Value:
    return _dirichlet(_Powers.logarithm, x, alpha)


@implements(type(stats.dirichlet).pdf)
def dirichlet_pdf(self: Any, x: Any, alpha: Any) -> Value:
    return _dirichlet(_Powers.value, x, alpha)


def _multinomial(method: Rule, impossible: float, x: Any, n: Any, p: Any) -> Value:
    x, n, p = as_doubles(x), as_doubles(n), as_doubles(p)
    if x.shape[-1:] != p.shape[-1:] or np.any(x != np.floor(x)):
        raise ValueError(f"expected whole counts that match probabilities of shape {p.shape}")
    if np.any(abs(np.sum(p, axis=-1) - 1) > 1e-12):
        raise unsupported("multinomial", "the probabilities do not add up to one")
    log_ways = special.gammaln(n + 1) - np.sum(special.gammaln(x + 1), axis=-1)
    result = method(_Powers(p, x, log_ways))
    result = where(np.any(x < 0, axis=-1) | (np.sum(x, axis=-1) != n), impossible, result)
    return where(np.any(p < 0, axis=-1) | (n < 0), np.nan, result)


@implements(type(stats.multinomial).logpmf)
def multinomial_logpmf(self: Any, x: Any, n: Any, p: Any) -> Value:
    return _multinomial(_Powers.logarithm, -np.inf, x, n, p)


@implements(type(stats.multinomial).pmf)
def multinomial_pmf(self: Any, x: Any, n: Any, p: Any) -> Value:
    return _multinomial(_Powers.value, 0.0, x, n, p)
