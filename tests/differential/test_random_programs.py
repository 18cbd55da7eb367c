"""A fixed sample of random programs. `long_run.py` goes through many more."""

from contextlib import suppress
from functools import cache, partial
from random import Random
from unittest.mock import create_autospec

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, reject, seed, settings
from hypothesis import strategies as st

import reversediff as rd
from reversediff.native.lower.arrays import Arrays
from reversediff.native.schedule import cases, groups, layouts, peeling
from reversediff.passes import factors, linear_recurrences, rounding
from reversediff.passes.rewrites import core
from reversediff.primitives.core import PRIMITIVES
from tests.differential import long_run
from tests.differential.checks import (
    Inconclusive,
    check,
    check_as_callback,
    check_decisions,
    check_higher_order,
    compile_as_if_large,
    keep_nan_safe,
    prefer_regions,
)
from tests.differential.deciding import deciding_program
from tests.differential.programs import large_program, random_program

pytestmark = pytest.mark.filterwarnings("ignore::reversediff.ReverseDiffWarning")


def search(count, check=check, phases=tuple(Phase), grow=random_program):
    @seed(0)
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=phases,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True).map(grow))
    def agree(program):
        try:
            check(program, np.random.default_rng(len(program.source)))
        except Inconclusive:
            reject()

    agree()


def test_random_programs_agree_everywhere():
    search(50)


def test_random_programs_agree_to_second_order():
    search(12, check_higher_order)


def test_random_programs_agree_as_regions(monkeypatch):
    prefer_regions(monkeypatch)
    search(15)


def test_deciding_programs_agree(monkeypatch):
    prefer_regions(monkeypatch)
    search(20, partial(check_decisions, executors=["numpy", "kernels"]), grow=deciding_program)
    search(3, check_decisions, grow=deciding_program)
    search(1, check_higher_order, grow=deciding_program)


def test_programs_agree_as_callbacks(monkeypatch):
    prefer_regions(monkeypatch)
    search(4, check_as_callback)
    search(4, check_as_callback, grow=deciding_program)


def test_large_random_programs_agree_everywhere():
    search(6, grow=large_program)


@pytest.mark.parametrize("threads_above", [0, 1e9], ids=["shared", "serial"])
def test_random_programs_agree_when_compiled_as_if_large(threads_above, monkeypatch):
    compile_as_if_large(monkeypatch, threads_above)
    search(14)
    search(4, check_higher_order)


@cache
def shortest_first(grow):
    return sorted((grow(Random(number)) for number in range(300)), key=lambda x: len(x.source))


@pytest.mark.parametrize(
    ("owner", "name", "sign", "grow"),
    [
        (rounding, "sum_of_product", ") @ np.resize(", random_program),
        (Arrays, "_store_transposed", ").T @ weights(", random_program),
        (groups, "_reordered", "** 2 % 11", random_program),
        (linear_recurrences, "_shortened", "for ", random_program),
        (factors, "_summed", "np.expand_dims(", random_program),
        (layouts, "_turned", ").T @ weights(", random_program),
        (peeling, "Substitution", "[1:]", random_program),
        (cases, "Cases", "while ", deciding_program),
    ],
)
def test_random_programs_reach(owner, name, sign, grow, monkeypatch):
    """Programs with a likely sign in their source are checked, until one has come to this."""
    compile_as_if_large(monkeypatch, 1e9)
    prefer_regions(monkeypatch)
    spy = create_autospec(getattr(owner, name), side_effect=getattr(owner, name))
    monkeypatch.setattr(owner, name, spy)
    for program in (x for x in shortest_first(grow) if sign in x.source):
        with suppress(Inconclusive):
            check(program, np.random.default_rng(0))
            if spy.called:
                break
    assert spy.called


def test_deciding_programs_agree_with_branches_and_safe_products(monkeypatch):
    keep_nan_safe(monkeypatch)
    test_random_programs_reach(cases, "safe_product", "while ", deciding_program, monkeypatch)


def test_a_broken_rule_is_found(monkeypatch):
    monkeypatch.setattr(PRIMITIVES["cos"], "partials", lambda x, out: np.sin(x))
    with pytest.raises(AssertionError, match="one call"):
        search(100, phases=[Phase.generate])


def test_a_broken_pass_is_found(monkeypatch):
    monkeypatch.setitem(core.REWRITES, PRIMITIVES["subtract"], lambda x, y: x + y)
    with pytest.raises(AssertionError, match="numpy"):
        search(100, phases=[Phase.generate])


def test_a_long_run_resumes_and_keeps_what_disagrees(tmp_path, monkeypatch):
    long_run.run(tmp_path, 2)
    with (tmp_path / "log").open("a") as log:
        log.write("2 ")
    monkeypatch.setattr(rd, "gradient", lambda f, x: x + 99)
    assert long_run.run(tmp_path, 4) == {"agreed": 2, "crashed": 1, "disagreed": 1}
    assert "one call" in (tmp_path / "3.txt").read_text()
