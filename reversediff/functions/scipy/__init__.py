"""SciPy, each part loaded once the user has imported what it covers."""

from reversediff.primitives.registry import load_after

load_after("scipy.special", f"{__name__}.special")
load_after("scipy.linalg", f"{__name__}.linalg")
load_after("scipy.spatial.distance", f"{__name__}.distance")
load_after("scipy.integrate", f"{__name__}.integrate")
load_after("scipy.stats", f"{__name__}.stats")
load_after("scipy.stats", f"{__name__}.multivariate")
load_after("scipy.interpolate", f"{__name__}.interpolate")
load_after("scipy.signal", f"{__name__}.signal")
load_after("scipy.ndimage", f"{__name__}.ndimage")
load_after("scipy.linalg", f"{__name__}.matrix_equations")
load_after("scipy.stats", f"{__name__}.kernel_density")
load_after("scipy.spatial.transform", f"{__name__}.rotations")
