"""Other libraries' containers, holding tracked values. See `operands/wrappers.py`."""

from reversediff.primitives.registry import load_after

load_after("pandas", f"{__name__}.pandas")
load_after("scipy.sparse", f"{__name__}.sparse")
load_after("scipy.sparse.linalg", f"{__name__}.sparse.solving")
