"""`scipy.spatial.transform`: a rotation with tracked numbers is an array of quaternions."""

from reversediff.functions.scipy.rotations import stand_ins  # noqa: F401
