"""`scipy.interpolate`, by the values, the knots and the point."""

from reversediff.functions.scipy.interpolate import (  # noqa: F401
    bsplines,
    cubics,
    fitpack,
    grids,
    lines,
    pieces,
    radial,
    scattered,
)
