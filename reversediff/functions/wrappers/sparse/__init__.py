"""`scipy.sparse` matrices with a fixed pattern and tracked entries."""

from reversediff.functions.wrappers.sparse import adapter, construction  # noqa: F401
