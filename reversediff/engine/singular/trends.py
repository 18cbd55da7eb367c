"""Where a sequence is heading, element by element, when it is a sum of geometric ones.

Near a pole a derivative goes as powers of the step that nobody knows beforehand: `h ** 0.5` under a
root, `h ** 1.3` in a Hill curve, `h * log(h)` in an entropy. With steps in a fixed ratio each is a
geometric sequence, and each pair of columns in Wynn's table removes one, whatever its ratio. For
`1 + sqrt(h) + h`:

    h = 1/3     1.910684
    h = 1/9     1.444444
    h = 1/27    1.229487    1.045606
    h = 1/81    1.123457    1.020246
    h = 1/243   1.068265    1.008340    1.000000
"""

import numpy as np

from reversediff.primitives.core import Array

_MOST_TERMS = 5

# Differences that keep their ratio, over this many steps, are no rounding errors.
_STEADY = 4


def heading(samples: Array, size: float, eps: float) -> tuple[Array, Array]:
    """The limit of each column, and a bound on its error. It may be infinite, or NaN for none.

    Args:
        size: That of the largest derivative nearby, against which a limit of zero is judged.
    """
    changes = _changes(samples)
    is_shrinking = changes[1:] <= changes[:-1]
    # Two samples may agree by luck, and so the error takes in a third.
    estimates = [samples[2:]]
    errors = [np.where(is_shrinking, 4 * changes[1:] + changes[:-1], np.inf)]
    # The table also sums a sequence that diverges, and one that is all rounding errors.
    is_alive = is_shrinking & (np.diff(samples[1:], axis=0) != 0)
    for column in _even_columns(samples):
        spread = np.abs(np.diff(column, axis=0))
        spread = spread[1:] + spread[:-1] + eps * np.abs(column[2:])
        is_alive = is_alive[:-2] & is_alive[1:-1] & is_alive[2:]
        estimates.append(column[2:])
        errors.append(np.where(is_alive, spread, np.inf))
    estimate, error = np.concatenate(estimates), np.concatenate(errors)
    # Steps that are too long for the function's own scale agree on something else.
    is_near = np.abs(estimate - samples[-1]) <= 100 * changes[-3:].max(0) + error
    error = np.where(is_near & np.isfinite(error), error, np.inf)
    best = np.argmin(error, axis=0)[None]
    limit, error = (np.take_along_axis(x, best, 0)[0] for x in (estimate, error))
    # The table's spread can understate the rounding errors of the largest samples.
    early = np.abs(samples[: len(samples) // 4])
    rounding = 1e3 * eps * np.max(early, 0, initial=0, where=np.isfinite(early))
    is_zero = np.abs(limit) <= 4 * error + rounding
    scale = np.where(is_zero, size, np.abs(limit) + 1e-3 * size)
    limit = np.where(error <= eps ** (1 / 3) * scale, np.where(is_zero, 0, limit), np.nan)

    last = np.diff(samples[-_STEADY - 2 :], axis=0)
    ratios = last[1:] / last[:-1]
    diverges = (ratios.min(0) > 0.98) & (ratios.max(0) < 1.1 * ratios.min(0))
    limit = np.where(
        diverges, last[-1] * np.inf, np.where(np.isinf(samples[-1]), samples[-1], limit)
    )
    return limit, np.where(np.isfinite(limit), error, 0)


def _changes(samples: Array) -> Array:
    """The size of each difference.

    One of exactly zero may be rounding, and repeats the last. Leading ones may be of a plateau far
    from the point, and take the first that follows.
    """
    changes = np.abs(np.diff(samples, axis=0))
    rows = np.maximum.accumulate(np.arange(len(changes))[:, None] * (changes != 0))
    return np.take_along_axis(changes, np.maximum(rows, np.argmax(changes != 0, axis=0)), 0)


def _even_columns(samples: Array) -> list[Array]:
    columns = [np.zeros((len(samples) + 1, samples.shape[1])), samples]
    while len(columns[-1]) > 3 and len(columns) < 2 * _MOST_TERMS + 2:
        columns.append(columns[-2][1:-1] + 1 / np.diff(columns[-1], axis=0))
    return columns[3::2]
