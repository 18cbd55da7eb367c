"""`RBFInterpolator`, by its values, its sites, its settings and the point."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate, special

from reversediff.functions.arguments import as_doubles
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.objects import Interpolant, kept, methods_of
from reversediff.primitives.composite import held
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements, unsupported
from reversediff.tracked.plain import mapped, shown

_NAME = "scipy.interpolate.RBFInterpolator"


def _from_zero(kernel: Rule) -> Rule:
    """For a kernel that is zero at no distance, where its formula has no derivative."""
    return lambda s: where(held(s) == 0, 0, kernel(where(held(s) == 0, 1, s)))


# Each takes the square of the scaled distance.
_KERNELS: dict[str, Callable[[Value], Value]] = {
    "linear": _from_zero(lambda s: -np.sqrt(s)),
    "thin_plate_spline": lambda s: special.xlogy(s, s) / 2,
    "cubic": _from_zero(lambda s: s * np.sqrt(s)),
    "quintic": _from_zero(lambda s: -s * s * np.sqrt(s)),
    "multiquadric": lambda s: -np.sqrt(1 + s),
    "inverse_multiquadric": lambda s: 1 / np.sqrt(1 + s),
    "inverse_quadratic": lambda s: 1 / (1 + s),
    "gaussian": lambda s: np.exp(-s),
}


def _design(fit: Any, x: Value) -> Value:
    """A row for each point: the kernel about each site, and then the monomials."""
    squares = sum((x[:, k, None] - fit.y[:, k]) ** 2 for k in range(x.shape[1]))
    columns, unit = [_KERNELS[fit.kernel](squares * fit.epsilon**2)], (x - fit._shift) / fit._scale
    for powers in fit.powers.tolist():
        monomial = np.ones((len(x), 1))
        for k in np.repeat(range(len(powers)), powers):
            monomial = monomial * unit[:, k, None]
        columns.append(monomial)
    return np.concatenate(columns, axis=1)


@methods_of(interpolate.RBFInterpolator, "__call__")
class Radial(Interpolant):
    _FIELDS = "y", "d", "smoothing", "epsilon", "_coeffs"

    def _built(self, *fields: Any) -> Any:
        fit = copy.copy(self._model)
        vars(fit).update(zip(self._FIELDS, fields, strict=True))
        return fit

    def __call__(self, x: Any) -> Value:
        if self.neighbors is not None or np.dtype(self.d_dtype).kind == "c":
            raise unsupported(_NAME, "neighbors= and complex values are not honoured")
        x = as_doubles(x)
        require(x.shape[1:] == self.y.shape[1:], f"x must have {self.y.shape[1]} columns")
        return (_design(self, x) @ self._coeffs).reshape(len(x), *self.d_shape)


@implements(interpolate.RBFInterpolator)
def radial(
    y: Any,
    d: Any,
    neighbors: None = None,
    smoothing: Any = 0.0,
    kernel: str = "thin_plate_spline",
    epsilon: Any = None,
    degree: int | None = None,
) -> Radial:
    if neighbors is not None:
        raise unsupported(_NAME, "neighbors= is not honoured")
    y, d, smoothing = kept(y), kept(d), as_doubles(smoothing)
    # SciPy checks the arguments. Its centre and scale serve any sites, as they only spare digits.
    example = mapped(shown, [y, d, None, smoothing, kernel, epsilon, degree])
    model = interpolate.RBFInterpolator(*example)
    epsilon = as_doubles(model.epsilon if epsilon is None else epsilon)
    smoothing, d = np.broadcast_to(smoothing, len(y)), d.reshape(len(y), -1)
    fit = Radial(interpolate.RBFInterpolator, y, d, smoothing, epsilon, None)
    vars(fit).update(vars(model) | vars(fit), _model=model)
    rows, extra = _design(fit, y), len(model.powers)
    constraints = np.pad(rows[:, len(y) :].T, [(0, 0), (0, extra)])
    system = np.concatenate([rows + np.eye(*rows.shape) * smoothing[:, None], constraints])
    vars(fit)["_coeffs"] = np.linalg.solve(system, np.pad(d, [(0, extra), (0, 0)]))
    return fit
