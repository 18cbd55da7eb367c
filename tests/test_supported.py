"""The generated tables of supported functions."""

import pkgutil
from pathlib import Path

import numpy as np

from docs import supported
from reversediff.primitives.registry import IMPLEMENTATIONS


def test_the_page_is_filled_from_the_registry():
    source = [Path(supported.__file__).with_suffix(".md").read_text(encoding="utf-8")]
    supported.fill_in(None, "supported", source)
    for entry in (
        "`einsum`",
        "`gammaln`",
        "| `weibull_min` |",
        "`numpy.polyfit` | `full`, `cov`",
    ):
        assert entry in source[0]


def test_no_public_function_is_left_off_the_page():
    supported.tables()
    listed = {
        function
        for name in supported.MODULES
        for function in supported.supported_in(pkgutil.resolve_name(name)).values()
    }
    functions = (f for f in IMPLEMENTATIONS if not isinstance(f, str | np.ufunc))
    missing = [f for f in functions if f not in listed and "." not in f.__qualname__]
    assert missing == []
