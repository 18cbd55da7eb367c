"""xarray and pint hold tracked arrays as they would any other, and do their own work."""

import numpy as np
import pint
import pytest
import xarray as xr

import reversediff as rd
from tests.labelled import X, assert_as_library, cases
from tests.pitfalls.support import arr, check, close

UNITS = pint.UnitRegistry()
LENGTHS = arr([1, 2, 3, 5]) * UNITS.km
FIELD = xr.DataArray(
    arr([[1, 2, 3, 5], [4, 6, np.nan, 7], [2, 9, 1, 3]]),
    {"site": list("abc"), "day": [1, 2, 4, 8], "kind": ("site", list("uvu"))},
    ("site", "day"),
)


def described(result):
    if isinstance(result, xr.DataArray):
        return result.values, (
            result.dims,
            {k: v.values.tolist() for k, v in result.coords.items()},
        )
    if isinstance(result, UNITS.Quantity):
        return np.asarray(result.magnitude, float), str(result.units)
    return np.asarray(result, float), None


@pytest.mark.parametrize(
    "case",
    cases("""
        a; np.exp(-a); a.sum("day"); a.mean("site"); a.std(); a.max("day"); a.sum(skipna=False)
        a.sel(site="b", day=[1, 8]); a.isel(day=slice(1, 3)).T; a.where(a > 3, 0); a.fillna(x[0])
        a.weighted(FIELD.day).mean("day"); a.groupby("kind").mean(); a.diff("day"); a.shift(day=1)
        a.cumsum("day"); float(a.mean()); a[0, 1].item(); xr.concat([a, FIELD], "run"); a.dot(a.day)
        xr.Dataset({"a": a, "b": FIELD * x[0]}).mean("day").b; a.integrate("day"); a - a.mean("day")
        a.rolling(day=2).mean(); a.clip(2, 5); x * FIELD; xr.where(FIELD > 2, a, x[1])
    """),
)
def test_as_xarray(case):
    source = f"lambda x: (lambda a: {case})(FIELD * xr.DataArray(x, dims='day'))"
    assert_as_library(eval(source, globals()), described)


@pytest.mark.parametrize(
    "case",
    cases("""
        q.to("m"); x[0] * UNITS.m + q; UNITS.Quantity(x, "degC").to("K"); np.sin(x * UNITS.deg)
        (q**2).sum(); q.mean(); q.std(); q.max(); q.cumsum(); np.sqrt(q); q[1:] / LENGTHS[0].to("m")
        q.to_base_units(); q.m_as("mm"); float(q[0] / UNITS.Quantity(3, "m"))
        np.concatenate([q, x * UNITS.m]); np.dot(q, LENGTHS); np.where(x > 1, q, LENGTHS.to("m"))
        np.exp(-q / LENGTHS.to("m")); UNITS.s * x; q > LENGTHS
    """),
)
def test_as_pint(case):
    assert_as_library(eval(f"lambda x: (lambda q: {case})(x * LENGTHS)", globals()), described)


def test_a_weighted_mean():
    field = xr.DataArray(arr([[1, 2, 3], [4, 6, 8]]), dims=("site", "day"))
    weights = xr.DataArray(arr([1, 3]), dims="site")

    def f(p):
        return float(((field - xr.DataArray(p, dims="site")) ** 2).weighted(weights).mean())

    check(rd.GradientTape, f, ([0, 1], [-1, -7.5]), ([3, 2], [0.5, -6]))


def test_changed_numbers_and_labels_are_followed():
    field = FIELD.copy()
    tape = rd.GradientTape(lambda x: float((x[0] * field).sel(site="a").sum()), X[:1])
    field[0, 0] = 11
    close(tape.gradient(X[:1]), [21])
    field["site"] = list("cba")
    close(tape.gradient(X[:1]), [15])


def test_changed_numbers_and_units_are_followed_and_the_rest_is_replayed():
    length = arr([2]) * UNITS.km
    tape = rd.GradientTape(lambda x: (x**2 * length).to("m").magnitude.sum(), X[:1])
    for x in range(1, 6):
        close(tape.gradient(arr([x])), [4000.0 * x])
    assert tape.stats.recordings < 4
    length.magnitude[0] = 4
    close(tape.gradient(np.ones(1)), [8000])
    length *= UNITS.m / UNITS.km
    close(tape.gradient(np.ones(1)), [8])


def test_a_changed_system_of_units_is_followed(monkeypatch):
    tape = rd.GradientTape(lambda x: (x * UNITS.km).to_base_units().magnitude.sum(), X[:1])
    for _ in range(3):
        close(tape.gradient(np.ones(1)), [1e3])
    monkeypatch.setattr(UNITS, "default_system", "cgs")
    close(tape.gradient(np.ones(1)), [1e5])


@pytest.mark.parametrize("through", ["registry", "class", "quantity"])
def test_a_unit_that_is_defined_anew_is_followed(through):
    units = pint.UnitRegistry(None)
    units.define("kelvin = [temperature]")
    units.define("mine = 2 * kelvin; offset: 1")
    make, sample = units.Quantity, units.Quantity(1.0, "mine")
    convert = {
        "registry": lambda x: units.Quantity(x, "mine").m_as("kelvin").sum(),
        "class": lambda x: make(x, "mine").m_as("kelvin").sum(),
        "quantity": lambda x: x.sum() * sample.m_as("kelvin"),
    }[through]
    tape = rd.GradientTape(convert, X)
    before = [tape.value(X) for _ in range(4)][-1]
    units.define("mine = 3 * kelvin; offset: 1")
    assert convert(X) != pytest.approx(before)
    close(tape.value(X), convert(X))
