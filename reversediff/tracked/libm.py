"""Recording an elementary function that the user took from the C library, not from NumPy."""

import math

import numpy as np

from reversediff.primitives.core import FLOAT, Rule, Value
from reversediff.primitives.libm import LIBM
from reversediff.tape.columns import ELEMENT_BITS
from reversediff.tracked.base import Recorded, peek, snapshot


def by_libm(ufunc: Rule, result: Value, *operands: Value) -> Value:
    """Give what has just been recorded that library's last bit, on every tape that has it."""
    x = snapshot(result)
    while isinstance(x, Recorded) and x.reference == len(x.tape) - 1 << ELEMENT_BITS:
        tape, libm = x.tape, LIBM.get(x.tape.kinds[-1].primitive)
        if libm is None or libm.ufunc is not ufunc or x.dtype != FLOAT:
            break
        tape.sites[-1].uses_libm = True
        if type(x.primal) is np.ndarray:
            x.primal[...] = libm.evaluate(*map(peek, operands))
        elif type(x.primal) is np.float64 and math.isfinite(x.primal):
            x.primal = tape.values[-1] = np.float64(libm.of_numbers(*map(peek, operands)))
        x = snapshot(x.primal)
    return result
