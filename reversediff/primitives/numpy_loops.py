"""Stand-ins that every executor computes as NumPy's own compiled loops do, to the last bit.

They take the place of primitives in a graph that is about to run, so they have no rules.
"""

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

from reversediff.primitives.core import BOOL, DType, Primitive, Spec, Update
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.guards import GuardFailed
from reversediff.primitives.movement import scatter_add
from reversediff.primitives.reductions import Reduction


class NumPyLoop(Elementwise):
    def __init__(self, ufunc: np.ufunc) -> None:
        super().__init__(ufunc, builtin=False)
        self.ufunc = ufunc
        self.name = "numpy"


by_numpy = cache(NumPyLoop)
sum_by_numpy = Reduction("numpy_sum", np.add, may_regroup=False, builtin=False)
ordered_scatter_add = Update(
    "ordered_scatter_add", scatter_add.in_place, accumulates=True, builtin=False
)

# An executor with factorisations of its own leaves the path here, if a matrix is all but singular.
require_regular = Primitive(
    "require_regular",
    lambda a: np.True_,
    lambda a: Spec((), BOOL),
    raises=(GuardFailed,),
    builtin=False,
)


class InnerLoop(NamedTuple):
    """The address of `void loop(char **arrays, intp *length, intp *strides, void *data)`."""

    function: int
    data: int


class _UfuncHead(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's C interface."""

    _fields_ = (
        ("object", ctypes.c_byte * object.__basicsize__),
        ("nin_nout_nargs_identity", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


def inner_loop(ufunc: np.ufunc, dtype: DType) -> InnerLoop | None:
    """The loop whose operands and result all have this dtype, if there is one."""
    return loop_for(ufunc, f"{dtype.char * ufunc.nin}->{dtype.char}")


@cache
def loop_for(ufunc: np.ufunc, signature: str) -> InnerLoop | None:
    head = _UfuncHead.from_address(id(ufunc))
    if signature not in ufunc.types or not head.functions:
        return None
    k = ufunc.types.index(signature)
    function = head.functions[k]
    return InnerLoop(function, (head.data and head.data[k]) or 0) if function else None
