"""Programs beyond the yardstick, which show whether its gains are general."""

from benchmarks.further import arrays, deciding, loops, models

FAMILIES = {
    "loops": loops.PROGRAMS,
    "models": models.PROGRAMS,
    "arrays": arrays.PROGRAMS,
    "deciding": deciding.PROGRAMS,
}
PROGRAMS = {build.__name__: build for builds in FAMILIES.values() for build in builds}
