"""Other libraries' containers, holding tracked values. See `operands/wrappers.py`."""

from reversediff.primitives.registry import load_after

load_after("pandas", f"{__name__}.pandas")
