"""`scipy.signal`."""

from reversediff.functions.scipy.signal import convolution, filters, smoothing  # noqa: F401
