"""astropy's quantities against astropy itself: numbers, units and classes, at a new point."""

import math  # noqa: F401  (the cases use these)
from fractions import Fraction  # noqa: F401

import astropy.units as u
import numpy as np
import pytest
from astropy import constants  # noqa: F401
from astropy.coordinates import Angle, Distance, Latitude, Longitude  # noqa: F401

import reversediff as rd
import reversediff.optimize
from tests.labelled import X, assert_as_library, cases
from tests.pitfalls.support import arr, check, close

FAR = [1.0, 2.0, 3.0, 5.0] * u.km
NEAR = [900.0, 2500.0, 3100.0, 4000.0] * u.m


def described(result):
    if isinstance(result, u.Quantity):
        return np.asarray(result.value), (type(result), result.unit.to_string(), result.shape)
    return np.asarray(result, float), np.shape(result)


def function(case):
    return eval(f"lambda x, far=FAR, near=NEAR: (lambda q: {case})(x * far)", globals())


MADE = """
    x * u.m; u.m * x; x[0] / u.s; u.m / x; x << u.kg; float(x[0]) * u.m; [x[0], 2] * u.m; q << u.m
    u.Quantity(x, "m"); u.Quantity(x[0]); u.Quantity(q, u.m); u.Quantity([q[0], near[1]]); q / u.s
    Angle(x, u.deg); Angle(x * u.rad).degree; Latitude(x, "deg"); Distance(x, u.kpc).distmod
    Longitude(300 * x, u.deg); u.km.to(u.m, x); isinstance(q, u.Quantity) * q.isscalar * x
"""
CONVERTED = """
    q.to(u.m); q.to("mm").value; q.to_value(u.au) * 1e8; q.si; q.cgs; (q / near).decompose()
    q.to(u.kHz, u.spectral()); (x * u.deg_C).to(u.K, u.temperature()); float(q[0] / near[0])
    math.exp(q[0] / near[0]); np.asarray(q); q[0].item(); (constants.c / q).to(u.MHz); len(q) * x
"""
COMPUTED = """
    q + near; near - q; q * near; q / near; q**2; q ** Fraction(1, 3); 1 / q; q > near; q == near
    q == 1 * u.s; -q; abs(q); q % near; q @ near; np.sqrt(q); np.hypot(near, q); np.exp(q / near)
    np.sin(x * u.deg); np.arctan2(q, near); (q / far) ** x; 2 ** (q / near); q / near + 1; q + 0
    np.maximum(q, near); sum(q); max(q); q[1:]; q[q > near]; far[np.argmax(x)]; q.reshape(2, 2).T
    q.sum(); q.mean(); q.std(); q.var(); q.max(); q.cumsum(); q.dot(near); near.dot(x); q.round(1)
    np.sum(q); np.mean(q); np.median(q); np.sort(q); np.diff(q); np.linalg.norm(q); np.dot(x, near)
    np.concatenate([q, near]); np.stack([near, q]); np.where(x > 1, q, near); np.outer(q, near)
    np.clip(q, near[0], near[2]); q.clip(max=near[1]); np.linspace(q[0], near[3], 3); np.ptp(q)
    np.interp(q, near, x * u.K); np.trapezoid(q, near); np.average(q, weights=near)
    np.isclose(q, near); np.zeros_like(q); np.cross(q[:3], near[:3]); np.gradient(q, near)
    np.atleast_1d(q[0]); q.copy()
"""


@pytest.mark.parametrize("case", cases(MADE) + cases(CONVERTED) + cases(COMPUTED))
def test_as_astropy(case):
    assert_as_library(function(case), described)


@pytest.mark.parametrize(
    "case",
    cases("""
        q += near; q *= near; q /= u.s; q <<= u.m; q[0] = near[1]; q[1:][0] = 0; q.value[0] = x[1]
        q = near.copy() | q += x * u.km; q = np.zeros(4) * u.m | q[1] = x[0] * u.km
        alias = q | alias *= 2 * u.s; q = x * 1 | q *= far / far
    """),
)
def test_changes_in_place(case):
    lines = ["q = x * far", *case.split(" | "), "return q"]
    exec(f"def f(x, far=FAR, near=NEAR): {'; '.join(lines)}", globals(), found := {})
    assert_as_library(found["f"], described)


@pytest.mark.parametrize("case", cases("q + x; q.to(u.s); np.exp(q); float(q[0]); bool(q[0])"))
def test_the_errors_are_astropys(case):
    with pytest.raises(Exception) as expected:
        function(case)(X)
    with pytest.raises(expected.type):
        rd.jacobian(function(case), X)


@pytest.mark.parametrize(
    "case", cases("q; q ** x[0]; x * u.ABmag; np.max(q, initial=near[0]); np.i0(q / near)")
)
def test_what_would_lose_a_unit_is_refused(case):
    with pytest.raises(rd.MissingRuleError):
        rd.jacobian(function(case), X)


def test_metres_are_added_to_kilometres(record):
    def f(p):
        return ((p[0] * FAR + p[1] * u.m) ** 2).sum().to_value(u.km**2)

    def slopes(a, b):
        return 2 * arr([FAR.value, [1e-3] * 4]) @ (a * FAR.value + b / 1000)

    check(record, f, ([1, 2], slopes(1, 2)), ([3, 5], slopes(3, 5)))


def test_a_fit_converts_kilometres():
    def loss(p):
        return float(np.sum((p[0] * FAR / FAR.to(u.m) - 2) ** 2))

    close(reversediff.optimize.minimize(loss, [1.0]).x, [2], 1e-5)


def test_numbers_and_units_are_read_afresh(executor):
    def f(p, angles):
        return float(np.sum(np.sin(p[0] * angles)))

    held = {"angles": [10.0, 20.0] * u.deg}
    given = executor(rd.GradientTape(f, X[:1], (held["angles"],)))
    closed = executor(rd.GradientTape(lambda p: f(p, held["angles"]), X[:1]))

    def compare():
        radians = held["angles"].to_value(u.rad)
        close(given.gradient(np.ones(1), held["angles"]), [radians @ np.cos(radians)])
        close(closed.gradient(np.ones(1)), [radians @ np.cos(radians)])

    for values in ([10.0, 20.0], [30.0, 5.0], [1.0, 2.0]):
        held["angles"] = values * u.deg
        compare()
    assert (given.stats.recordings, closed.stats.recordings) == (1, 2)
    held["angles"] *= u.rad / u.deg
    compare()
    held["angles"] <<= u.arcmin
    compare()


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda x: (x * u.m).to_value(u.s).sum(), ()),
        (lambda x: (x * NEAR).to_value("s").sum(), ()),
        (lambda x, near: (x * near).to_value("s").sum(), (NEAR,)),
    ],
)
def test_equivalencies_enabled_outside_the_function_are_followed(f, args):
    def at_speed(speed):
        return u.set_enabled_equivalencies([(u.m, u.s, lambda x: x / speed, lambda x: x * speed)])

    with at_speed(2.0):
        tape = rd.GradientTape(f, X, args)
        slow = [tape.gradient(X, *args) for _ in range(4)][-1]
        assert tape.stats.recordings < 3
    with at_speed(4.0):
        close(tape.gradient(X, *args), slow / 2)
    with pytest.raises(u.UnitConversionError):
        tape.gradient(X, *args)
