"""Other libraries' containers, holding tracked values. See `operands/wrappers.py`."""

from reversediff.functions.wrappers.subclasses import labels  # noqa: F401
from reversediff.primitives.registry import load_after

load_after("astropy.units", f"{__name__}.subclasses.quantities")
load_after("numpy.ma", f"{__name__}.subclasses.masked")
load_after("pandas", f"{__name__}.pandas")
load_after("scipy.sparse", f"{__name__}.sparse")
load_after("scipy.sparse.linalg", f"{__name__}.sparse.solving")
