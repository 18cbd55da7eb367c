"""The executors, and an oracle that shares no code with the derivative rules."""

import numpy as np

import reversediff as rd
from reversediff.engine.programs import Tier


def on_tier(tier):
    """Hold a tape's programs on one of the uncompiled tiers, whatever work they do."""

    def move(tape):
        tape._cache = tape._cache.with_compile(tier)
        return tape

    return move


EXECUTORS = {"numpy": on_tier(Tier.NUMPY), "kernels": on_tier(Tier.KERNELS), "compiled": rd.compile}


def central_differences(f, x, step=1e-3):
    """The Jacobian of `f` at the array `x`, by a stencil of fourth order on plain NumPy."""
    x = np.array(x, float)
    columns = []
    for unit in np.eye(x.size).reshape(x.size, *x.shape):
        at = {k: np.asarray(f(x + k * step * unit), float) for k in (-2, -1, 1, 2)}
        columns.append((8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * step))
    shape = np.shape(f(x.copy()))
    return np.moveaxis(np.reshape(columns, (x.size, *shape)), 0, -1).reshape(shape + x.shape)


def assert_close(got, want, tolerance=1e-7):
    """The same shape, no NaN, and the same numbers relative to the largest of them."""
    assert np.shape(got) == np.shape(want)
    scale = max(np.max(np.abs(want), initial=0), 1)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=False)


def assert_hessian_is_right(f, recorded, point, step, *, compile):
    """Against differences of the gradient, on a tape that was recorded elsewhere."""
    slopes = central_differences(rd.GradientTape(f, recorded).gradient, point, step)
    assert_close(rd.HessianTape(f, recorded, compile=compile).hessian(point), slopes, 1e-6)
