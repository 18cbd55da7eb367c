"""Reading and writing elements, and the views that connect the two."""

import numpy as np

from tests.cases import Case, real

ROWS, COLUMNS = np.array([2, 0, 2]), np.array([[1], [-1]])
MASK = np.array([[1, 0, 0, 1], [0, 1, 0, 0], [1, 1, 0, 1]], bool)
KEYS = {
    "element": (1, -2, 0),
    "reversed steps": (slice(None, None, -2), slice(1, None)),
    "new axes": (None, ..., None, 1),
    "repeated rows": ROWS,
    "a list": [1, 1],
    "broadcast arrays": (ROWS, COLUMNS),
    "arrays apart": (ROWS, slice(None), [0, 1, 1]),
    "an integer apart from an array": (1, slice(None), [0, 1]),
    "an array after a slice": (slice(1, None), COLUMNS, 0),
    "a mask": MASK,
    "a mask after a slice": (slice(None), MASK[0]),
    "nothing": slice(2, 1),
}


def reading(key):
    return lambda a: np.sin(a)[key] ** 2


def writing(key):
    def write(a):
        b = np.sin(a)
        b[key] = a[key] ** 2
        return b

    return write


def write_through_views(a):
    b = a * 2
    column, flat = b.T[1], b.reshape(-1)
    column *= flat[:3]
    flat[-1] = column[0] ** 2
    return b


def write_a_wide_window(x):
    y = np.zeros((3, 20))
    y[1] = x[0] * np.arange(20)
    y[2, 1:] += y[1, :-1] * x[1]
    y[0, 3] = x[2]
    return y.sum(axis=0) ** 2


def write_at_the_largest(a):
    b = a * a
    row = b[np.argmax(a[:, 0])]
    row *= a[0, 1]
    b[a > 1] = 0.5
    return b


CASES = {
    **{f"read {title}": Case(reading(key), real(3, 4, 2)) for title, key in KEYS.items()},
    **{f"write {title}": Case(writing(key), real(3, 4, 2)) for title, key in KEYS.items()},
    "writes through views": Case(write_through_views, real(3, 2)),
    "a wide window": Case(write_a_wide_window, real(3)),
    "writes at computed places": Case(write_at_the_largest, real(3, 2)),
    "a computed mask": Case(lambda x: np.sum(x[x > 0] ** 3), real(6)),
    "a computed index": Case(lambda x: x[np.argmin(x) - 1] * x, real(4)),
    "transposed then reshaped": Case(
        lambda a: a.transpose(2, 0, 1).reshape(4, 3) ** 2, real(2, 3, 2)
    ),
    "an array of scalars": Case(lambda a, b: np.array([[a, 1], [a * b, b]]), real(), real()),
    "concatenate": Case(lambda a, b: np.concatenate([a, b**2], axis=1), real(2, 1), real(2, 2)),
}
