"""An ordinary call of `curve_fit`, with MINPACK's solver and little else around it.

Each point costs one replay, which gives the values along with their Jacobian. Whatever is out of
the ordinary, in the call or in how the fit goes, is left to SciPy's own `curve_fit`.
"""

import inspect
import math
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import leastsq

from reversediff.drop_ins.curves import Curve
from reversediff.drop_ins.differences import is_finite
from reversediff.drop_ins.models import NotDifferentiable
from reversediff.primitives.core import Array

_SETTINGS = frozenset({"ftol", "xtol", "gtol", "maxfev", "factor", "diag"})
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD

# From this many points, MINPACK's own factorisation costs more than `_compressed`.
_TALL = 4000

# Normal equations with this condition number still give a covariance to ten digits.
_WELL_POSED = 1e6


class _Misled(Exception):
    """The replay does not stand for the function."""


def ordinary_fit(
    f: Any = None,
    xdata: Any = None,
    ydata: Any = None,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    *others: Any,
    method: str | None = None,
    **settings: Any,
) -> tuple[Array, Array] | None:
    """What `curve_fit` gives, or None."""
    if others or method not in (None, "lm") or not _SETTINGS.issuperset(settings):
        return None
    try:
        start = np.array(_count_of(f) * [1] if p0 is None else p0, float, ndmin=1)
        ydata, weights = np.asarray(ydata, float), 1 / np.asarray(1 if sigma is None else sigma)
        if isinstance(xdata, list | tuple | np.ndarray):
            xdata = np.asarray(xdata, float)
    except (TypeError, ValueError):
        return None
    is_regular = start.ndim == ydata.ndim == 1 and 0 < start.size < ydata.size
    if not (is_regular and weights.shape in ((), ydata.shape) and is_finite(ydata)):
        return None
    if type(xdata) is np.ndarray and not is_finite(xdata):
        return None
    curve = Curve(f, start.size, xdata)
    try:
        if not curve.takes_replays(start, ydata.size):
            return None
        fit = _Fit(curve, ydata, None if sigma is None else weights)
        return fit.solved(start, settings, is_absolute=absolute_sigma)
    except (NotDifferentiable, _Misled):
        curve.distrust()
        return None
    finally:
        curve.give_back()


def _count_of(f: Any) -> int:
    return sum(x.kind in _POSITIONAL for x in inspect.signature(f).parameters.values()) - 1


class _Fit:
    """MINPACK asks for the residuals at a point, and then for the Jacobian if it moves there."""

    def __init__(self, curve: Curve, ydata: Array, weights: Array | None) -> None:
        self._curve, self._ydata, self._weights = curve, ydata, weights
        self._point = b""

    def solved(
        self, start: Array, settings: Any, *, is_absolute: bool
    ) -> tuple[Array, Array] | None:
        x, covariance, report, *_ = leastsq(
            self._residuals, start, Dfun=self._jacobian, full_output=True, **settings
        )
        if covariance is None or not is_finite(covariance) or not is_finite(report["fvec"]):
            return None
        if self._curve.is_rough_at(x):
            return None
        self._move_to(x)
        if not self._curve.is_confirmed_at(x, *self._model):
            raise _Misled
        variance = report["fvec"] @ report["fvec"] / (self._ydata.size - x.size)
        return x, covariance if is_absolute else covariance * variance

    def _residuals(self, x: Array) -> Array:
        self._move_to(x)
        # MINPACK keeps the first for its own work.
        return self._problem[0].copy()

    def _jacobian(self, x: Array) -> Array:
        self._move_to(x)
        return self._problem[1]

    def _move_to(self, x: Array) -> None:
        if (point := x.tobytes()) == self._point:
            return
        if (model := self._curve.linearised(x)) is None:
            raise _Misled
        residuals, matrix = model[0] - self._ydata, model[1]
        if self._weights is not None:
            residuals, matrix = residuals * self._weights, matrix * self._weights[..., None]
        is_tall = len(residuals) >= _TALL
        self._problem = _compressed(residuals, matrix) if is_tall else (residuals, matrix)
        self._point, self._model = point, model


def _compressed(residuals: Array, matrix: Array) -> tuple[Array, Array]:
    """The same problem in one row more than it has unknowns: R, in the QR of [matrix residuals].

    Least squares is unchanged by a rotation of its rows, so MINPACK takes the same steps.
    """
    size = matrix.shape[1]
    if not math.isfinite(total := np.vdot(residuals, residuals)):
        return np.full(size + 1, total), np.zeros((size + 1, size))
    with np.errstate(all="ignore"):
        gram, upper = matrix.T @ matrix, np.zeros((size + 1, size + 1))
        upper[:size, :size], failure = lapack.dpotrf(gram)
        balanced = upper[:size, :size] / np.sqrt(gram.diagonal())
    inverse = lapack.dtrtri(balanced)[0]
    if failure or not np.vdot(inverse, inverse) < _WELL_POSED:
        upper = np.triu(lapack.dgeqrf(np.column_stack([matrix, residuals]))[0][: size + 1])
    else:
        seen = upper[:size, size] = lapack.dtrtrs(upper[:size, :size], residuals @ matrix, trans=1)[
            0
        ]
        upper[size, size] = math.sqrt(max(total - seen @ seen, 0))
    return upper[:, size], upper[:, :size]
