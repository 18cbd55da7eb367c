"""`scipy.ndimage`."""

from reversediff.functions.scipy.ndimage import filters, resampling  # noqa: F401
