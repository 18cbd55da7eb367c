"""The addresses of the compiled routines that SciPy ships: BLAS, LAPACK and special functions."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from reversediff.loading import load_whole
from reversediff.primitives.core import FLOAT, DType

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _exports(module: str) -> dict[str, Any]:
    return dict(load_whole(module).__pyx_capi__)


def routine_name(name: str, dtype: DType) -> str:
    return ("d" if dtype == FLOAT else "s") + name


@cache
def fortran_integer() -> DType:
    """The integers of BLAS and LAPACK. From 1.18, SciPy may be built to take `int64_t`."""
    signature = _name_of(_exports("scipy.linalg.cython_lapack")["dgetrf"])
    return np.dtype(np.int32 if signature.startswith(b"void (int *") else np.int64)


@cache
def linear_algebra_routine(name: str) -> int:
    capsule = _exports("scipy.linalg.cython_blas").get(name)
    capsule = capsule or _exports("scipy.linalg.cython_lapack")[name]
    return int(_pointer_in(capsule, _name_of(capsule)))


@cache
def special_function(name: str, arity: int) -> int | None:
    """The version of a special function for doubles. It takes a last argument, an int of 0."""
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for key, capsule in _exports("scipy.special.cython_special").items():
        # Cython numbers the versions of a function that takes several types.
        is_named = key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if is_named and _name_of(capsule) == signature:
            return int(_pointer_in(capsule, signature))
    return None
