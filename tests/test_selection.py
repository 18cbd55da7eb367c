"""Sweeping only the winners of an extremum, and gathering before computing."""

import numpy as np
import pytest

import reversediff as rd
from reversediff.derivatives import products
from reversediff.engine import programs
from reversediff.passes.selection import rows, winners
from reversediff.primitives.movement import gather
from tests.support import EXECUTORS, assert_close, central_differences, on_tier

rng = np.random.default_rng(0)
POINTS, WEIGHTS = rng.normal(size=(40, 5)), rng.uniform(0.5, 1, 40)
RECORDED, CENTRES, DIRECTION = rng.normal(size=(3, 7, 5))
ROWS = np.array([31, 2, 17, 2, 39, 8])


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(winners, "_FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(rows, "_FEWEST_ELEMENTS", 0)


def gaps(c, points=POINTS):
    return points[:, None] - c


def squares(c, points=POINTS):
    return np.sum(gaps(c, points) ** 2, axis=2)


def kmeans(c, points=POINTS):
    return squares(c, points).min(axis=1).sum()


def chamfer(c):
    distances = np.sqrt(squares(c))
    return WEIGHTS @ distances.min(axis=1) + np.sum(distances.min(axis=0) ** 3)


CONTESTS = {
    "chamfer": chamfer,
    "expanded": lambda c: np.sin((np.sum(c * c, 1) - 2 * POINTS @ c.T).min(axis=1)).sum(),
    "blocks": lambda c: np.sum(abs(gaps(c)).sum(axis=2).min(axis=1) ** 2),
    "nested": lambda c: squares(c).min(axis=1).max() ** 2,
    "middle": lambda c: np.sum(np.cos(np.tanh(gaps(c) * c[0]).max(axis=1))),
    "square": lambda c: np.sum(np.sin(np.outer(c[:, 0], c[::-1, 1]) + np.eye(7)).T.max(0) ** 2),
}


def sweeps_winners(tape, product=products.gradient):
    return tape._path.programs[product]._full is not None


@pytest.mark.parametrize("name", CONTESTS)
def test_winners_give_the_derivatives(name):
    f = CONTESTS[name]
    slopes = central_differences(f, CENTRES, 1e-5)
    ahead, behind = (rd.gradient(f, CENTRES + h * DIRECTION) for h in (1e-6, -1e-6))
    tape = rd.HessianTape(f, RECORDED, compile=False)
    for executor in programs.Tier if name == "middle" else [programs.Tier.NUMPY]:
        on_tier(executor)(tape)
        assert_close(tape.gradient(CENTRES), slopes)
        assert_close(tape.hvp(CENTRES, DIRECTION), (ahead - behind) / 2e-6, 1e-6)
        assert sweeps_winners(tape)
        assert sweeps_winners(tape, products.hvp)


def test_forward_mode_follows_only_the_winners():
    def nearest(c):
        return squares(c).min(axis=1)

    tape = rd.JacobianTape(nearest, RECORDED, compile=False)
    slopes = central_differences(nearest, CENTRES, 1e-5)
    assert_close(tape.jvp(CENTRES, DIRECTION)[1], np.tensordot(slopes, DIRECTION))
    assert sweeps_winners(tape, products.jvp)
    assert_close(tape.jacobian(CENTRES), slopes)


def shared_evenly(c, points=POINTS):
    is_nearest = squares(c, points) == squares(c, points).min(axis=1, keepdims=True)
    shares = is_nearest / is_nearest.sum(axis=1, keepdims=True)
    return -2 * np.einsum("nk,nkd->kd", shares, gaps(c, points))


@pytest.mark.parametrize("move", EXECUTORS.values(), ids=EXECUTORS)
def test_ties_are_split_evenly(move):
    tape, tied = move(rd.GradientTape(kmeans, RECORDED)), CENTRES[[0, 1, 2, 3, 1, 5, 1]]
    for _ in range(programs._MOST_TIES):
        assert_close(tape.gradient(CENTRES), shared_evenly(CENTRES))
        assert sweeps_winners(tape)
        assert_close(tape.gradient(tied), shared_evenly(tied))
    assert not sweeps_winners(tape)
    assert tape._path.programs[products.gradient].is_unchecked
    assert_close(tape.gradient(tied), shared_evenly(tied))
    assert tape.stats.recordings == 1


def test_a_tie_has_the_second_derivative_of_one_call():
    tape, tied = rd.HessianTape(kmeans, RECORDED, compile=False), CENTRES[[0, 1, 2, 3, 1, 5, 6]]
    tape.hvp(CENTRES, DIRECTION)
    assert_close(tape.hvp(tied, DIRECTION), np.tensordot(rd.hessian(kmeans, tied), DIRECTION))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 1], ids=["centre", "point"])
def test_what_is_not_finite_spreads_as_in_one_call(bad, place):
    arguments = CENTRES.copy(), POINTS.copy()
    arguments[place][3, 1] = bad
    tape = rd.GradientTape(kmeans, RECORDED, (POINTS,), compile=False)
    with np.errstate(all="ignore"):
        once = rd.gradient(lambda c: kmeans(c, arguments[1]), arguments[0])
    np.testing.assert_allclose(tape.gradient(*arguments), once)


def test_single_precision_keeps_its_digits():
    points, centres = np.float32(rng.uniform(1, 2, (20_000, 2))), np.float32(CENTRES[:, :2])
    tape = rd.GradientTape(kmeans, centres + 1, (points,), compile=False)
    found = tape.gradient(centres, points)
    assert found.dtype == np.float32
    assert sweeps_winners(tape)
    assert_close(found, shared_evenly(np.float64(centres), np.float64(points)), 2e-7)


def test_a_shift_by_the_maximum_supposes_nothing():
    def normalised(c):
        scores = POINTS @ c.T
        return np.log(np.exp(scores - scores.max(axis=1, keepdims=True)).sum(axis=1)).sum()

    tape = rd.GradientTape(normalised, RECORDED, compile=False)
    tape.gradient(CENTRES)
    assert not sweeps_winners(tape)


@pytest.mark.parametrize("terms", [8, 13, 27])
def test_short_sums_that_decide_have_the_bits_of_numpy(terms):
    x = rng.normal(size=(50, terms))
    tape = rd.GradientTape(lambda y: np.sum(y.sum(axis=1) == x.sum(axis=1)) * y[0, 0], x + 1)
    assert rd.compile(tape).value(x) == 50 * x[0, 0]


def test_rows_found_by_argmin():
    def f(c):
        return np.sum((POINTS - c[squares(c).argmin(axis=1)]) ** 2)

    tape = rd.GradientTape(f, RECORDED, compile=True)
    assert_close(tape.gradient(CENTRES), shared_evenly(CENTRES))


def skinned(c):
    whole = np.concatenate([POINTS[:, :4], np.ones((40, 1))], axis=1)
    moved = np.einsum("bij,vj->bvi", np.sin(c)[:, None] * c[:3], whole)
    return np.sum(np.cos(squares(RECORDED)).T[:, :, None] * moved, axis=0) @ c[:3, :3] + c[6, :3]


def joined(c):
    y = np.tanh(POINTS @ c.T)
    return np.stack([y[:, 0] * y[:, 1], y[:, 2], np.exp(y[:, 3:]).max(axis=1)], axis=1)


GATHERS = {
    "skinned": lambda c, k: skinned(c)[k],
    "joined": lambda c, k: joined(c)[k],
    "columns": lambda c, k: np.sin(c @ POINTS.T)[1:, k],
    "labels": lambda c, k: np.sin(squares(c))[np.arange(6), k % 7],
    "table": lambda c, k: np.sin(gaps(c))[::-1][k.reshape(2, 3) - 40, ::2],
    "stencil": lambda c, k: np.diff(np.sin(POINTS @ c.T), axis=0, prepend=c[:, :1].T)[k] * 2,
    "twice": lambda c, k: (y := np.sin(squares(c)))[k] * y[k[::-1]],
}


@pytest.mark.parametrize("is_known", [True, False], ids=["known", "given"])
@pytest.mark.parametrize("name", GATHERS)
def test_rows_are_gathered_first(name, is_known):
    def f(c, k):
        return np.sum(np.sin(GATHERS[name](c, ROWS if is_known else k)))

    tape = rd.GradientTape(f, RECORDED, (ROWS[::-1] // 2,), compile=False)
    slopes = central_differences(lambda c: f(c, ROWS), CENTRES, 1e-5)
    for move in EXECUTORS.values() if name == "skinned" else [EXECUTORS["numpy"]]:
        value, gradient = move(tape).value_and_gradient(CENTRES, ROWS)
        assert_close(value, f(CENTRES, ROWS), 1e-12)
        assert_close(gradient, slopes)
    assert tape.stats.recordings == 1
    bases = [node.operands[0] for node in tape._path.graph.nodes if node.primitive is gather]
    is_early = all(base.is_constant or base.size <= CENTRES.size for base in bases)
    assert is_early == (name != "stencil")


def test_an_index_out_of_range_still_raises():
    tape = rd.GradientTape(lambda c, k: skinned(c)[k].sum(), RECORDED, (ROWS,), compile=False)
    with pytest.raises(IndexError):
        tape.gradient(CENTRES, ROWS + 1)


WIDE = rng.normal(size=(21, 19)) * 10.0 ** rng.integers(-8, 8, (21, 19))
TOTALS = {
    "series": lambda x: sum(x[j] * WIDE[j] for j in range(21)),
    "running": lambda x: np.cumsum(x[:, None] * WIDE, axis=0),
    "inner": lambda x: np.cumprod(1 + x[:2, None, None] * WIDE, axis=1),
    "ragged": lambda x: np.append(x[:5], x[:, None] * WIDE)[:399].reshape(21, 19).cumsum(0),
    "joined": lambda x: np.cumsum(np.vstack([x[:19], x[:, None] * WIDE, WIDE[:3] - x[0]]), axis=0),
    "seamed": lambda x: np.cumsum(np.hstack([x[:, None] * WIDE, x[:, None]]), axis=0),
}


@pytest.mark.parametrize("name", TOTALS)
def test_terms_that_are_never_stored_keep_their_order(name):
    f, (recorded, x) = TOTALS[name], np.random.default_rng(1).normal(size=(2, 21))
    tape = rd.JacobianTape(f, recorded, compile=False)
    tape._cache = tape._cache.with_compile(True)
    np.testing.assert_array_equal(tape.value(x), f(x))
