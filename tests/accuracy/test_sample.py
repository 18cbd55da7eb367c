"""A seeded part of the sweep: a few points of every row, each row in one of the ways."""

import random

import numpy as np
import pytest
from scipy import special, stats

from docs import supported
from reversediff.functions.scipy.formulas import FORMULAS
from reversediff.primitives.registry import IMPLEMENTATIONS
from tests.accuracy.sweep import ROWS, WAYS, misses_at, usable_points

pytestmark = pytest.mark.filterwarnings("ignore")

# Compiling is slow, so fewer rows draw it.
SHARES = {"numpy": 12, "kernels": 3, "nested": 4, "compiled": 1}


@pytest.mark.parametrize("name", ROWS)
def test_a_row_agrees_with_mpmath(name):
    (way,) = random.Random(name).choices(list(SHARES), list(SHARES.values()))
    points = usable_points(ROWS[name], most=2)
    assert points
    misses = misses_at(ROWS[name], points, WAYS[way])
    assert not [x for x in misses if not x.is_negligible]


def test_every_elementwise_rule_has_a_row():
    supported.tables()
    swept = {
        getattr(module, name.partition(".")[2], None)
        for prefix, module in {"numpy.": np, "special.": special}.items()
        for name in ROWS
        if name.startswith(prefix)
    }
    functions = {*supported.supported_in(special).values()} | {
        f
        for f in supported.supported_in(np).values()
        if isinstance(f, np.ufunc) and not f.signature
    }
    # A primitive with no partials is piecewise constant.
    left = {f.__name__ for f in functions - swept if getattr(IMPLEMENTATIONS[f], "partials", True)}
    # These have only the slopes 0 and 1, or several results.
    assert left == {"conjugate", "heaviside", "nextafter", "divmod", "frexp", "modf"}


def test_every_distribution_with_formulas_has_rows():
    swept = {type(getattr(stats, name.partition(".")[0], None)) for name in ROWS}
    assert set(FORMULAS) <= swept
