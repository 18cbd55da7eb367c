"""Series and DataFrames that hold tracked numbers. Importing this registers their adapter."""

from reversediff.functions.wrappers.pandas import adapter, groups, methods, windows  # noqa: F401
