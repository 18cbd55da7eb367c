"""Views and copies that depend on how NumPy lays an array out, or on a computed index."""

import contextlib

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import check, close
from tests.support import central_differences

X = np.arange(6.0).reshape(2, 3) + 1


def written(y):
    y[0, 0] = 3
    y[1] = y[0] * 2
    return y


def added(y, z):
    y += z
    return y


IN_ANOTHER_ORDER = {
    "product": lambda x: x.T * 2,
    "transposed back": lambda x: np.exp(x.T).T,
    "with Fortran's data": lambda x: np.asfortranarray(X) * x[0, 0],
    "copied": lambda x: np.copy(x.T),
    "cast": lambda x: x.T.astype(float),
    "written": lambda x: written(x.T * 2),
    "updated": lambda x: added(x.T * 2, 1),
    "like it": lambda x: added(np.zeros_like(x.T * 2), x.T),
}
IN_A_KNOWN_ORDER = {
    "copy": lambda x: (x.T * 2).copy(),
    "copy of a view": lambda x: x.T.copy() * 2,
    "Fortran's copy": lambda x: x.copy("F"),
    "contiguous": lambda x: np.ascontiguousarray(x.T * 2),
    "like a view": lambda x: added(np.zeros_like(x.T), x.T),
    "filled": lambda x: added(np.zeros((3, 2)), x.T),
    "sliced": lambda x: np.array(x[:, ::2]),
}


def through_ravel(make):
    def f(x):
        y = make(x)
        y.ravel()[1] = 0
        return np.sum(y**2)

    return f


@pytest.mark.parametrize("make", IN_ANOTHER_ORDER.values(), ids=list(IN_ANOTHER_ORDER))
def test_a_write_that_may_or_may_not_show_is_refused(make):
    with pytest.raises(rd.MissingRuleError, match="order in memory"):
        rd.gradient(through_ravel(make), X)


@pytest.mark.parametrize("make", IN_A_KNOWN_ORDER.values(), ids=list(IN_A_KNOWN_ORDER))
def test_a_write_through_ravel(make):
    f = through_ravel(make)
    close(rd.gradient(f, X), central_differences(f, X), 1e-7)


REORDERINGS = {
    "to Fortran's": np.asfortranarray,
    "to C's": np.ascontiguousarray,
    "asarray": lambda y: np.asarray(y, order="F"),
    "astype": lambda y: y.astype(float, order="F", copy=False),
}


def through_reordering(make, reorder):
    def f(x):
        y = make(x)
        reorder(y)[0, 1] = 0
        return np.sum(y**2)

    return f


@pytest.mark.parametrize("reorder", REORDERINGS.values(), ids=list(REORDERINGS))
def test_a_write_through_a_change_of_order(reorder):
    for make in (lambda x: x * 2, lambda x: (x * 2).T):
        f = through_reordering(make, reorder)
        close(rd.gradient(f, X), central_differences(f, X), 1e-7)
    for make in (lambda x: x.T * 2, lambda x: (x.T * 2).T):
        with pytest.raises(rd.MissingRuleError, match="order in memory"):
            rd.gradient(through_reordering(make, reorder), X)


def test_a_copy_in_another_order_shares_nothing():
    f = through_reordering(lambda x: x.T * 2, lambda y: np.array(y, order="F"))
    close(rd.gradient(f, X), 8 * X)


def test_a_write_that_cannot_show_is_allowed():
    def f(x):
        y = x.T * 2
        flat = y.reshape(-1)
        first = flat @ flat
        y[0] = 0
        other = (x.T * 3).ravel()
        other[2] = 0
        return first + np.sum(y**2) + other @ other

    close(rd.gradient(f, X), central_differences(f, X), 1e-7)


TABLES = {
    "rows": lambda: X * 1,
    "Fortran's": lambda: X.T.copy().T * 1,
    "strided": lambda: (np.arange(12.0).reshape(2, 6) + 1)[::-1, ::2],
}


@pytest.mark.parametrize("make", TABLES.values(), ids=list(TABLES))
def test_a_row_at_a_computed_index_is_a_view(record, make):
    def f(x):
        table = make()
        row = table[np.argmax(x[:2])]
        before = row @ x
        table *= 3
        return before + row @ x

    check(record, f, ([2, 1, 0], 4 * make()[0]), ([1, 2, 0], 4 * make()[1]))


WRITES = {
    "element": lambda row: row.__setitem__(0, 7),
    "update": lambda row: row.__imul__(2),
    "several": lambda row: row.__setitem__([0, 2], 7),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))
def test_a_write_through_such_a_row_of_a_plain_array_is_refused(write):
    def f(x, table):
        with contextlib.suppress(ValueError):
            write(table[np.argmax(x)])
        return np.sum(table) * x[0]

    with pytest.raises(rd.LostDerivativeError, match="tracked index"):
        rd.gradient(f, [1.0, 2.0], (X * 1,))
    close(rd.gradient(lambda x: f(x, X.copy()), [1.0, 2.0]), [f([1, 2], X.copy()), 0])
