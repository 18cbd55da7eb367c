"""The operations that tapes are made of, each beside its derivative rule."""

from reversediff.primitives import products, ties, ufuncs  # noqa: F401
