"""The little that differs between C, OpenCL C and CUDA."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reversediff.primitives.core import DType


class Dialect(NamedTuple):
    """How one language spells things.

    Attributes:
        integers: The signed types of 1, 2, 4 and 8 bytes, and then the unsigned ones.
        helper: What the definition of a small function opens with.
        bit_casts: The bodies that turn a double `x` into its bits, and those into a double.
        library: The elementary functions that the language supplies. The others are printed.
        muladd: A multiply-add that may or may not be fused.
        memory: The qualifier of a pointer to a buffer.
        kernel: What the definition of a kernel opens with.
        looping: What that of a function with loops opens with, if not as a `helper` does.
        work_item: The number of the running one.
        before_sums: A line that lets the compiler vectorise a loop in spite of its running totals.
    """

    preamble: str
    integers: tuple[str, ...]
    helper: str
    bit_casts: tuple[str, str]
    library: Mapping[str, str]
    muladd: str = "fma({}, {}, {})"
    memory: str = ""
    restrict: str = "restrict"
    kernel: str = ""
    looping: str = ""
    work_item: str = ""
    before_sums: str = ""

    def type_of(self, dtype: DType, *, in_memory: bool = False) -> str:
        if dtype.kind == "f":
            return "float" if dtype == np.float32 else "double"
        if dtype.kind == "b":
            return self.integers[4] if in_memory else "int"
        return self.integers[dtype.itemsize.bit_length() - 1 + 4 * (dtype.kind == "u")]


_LIBM = "exp expm1 exp2 log log1p log2 log10 sin cos sinh cosh tanh erf erfc"

# Each keeps products and sums apart. The derivative of a maximum finds its winner by comparing,
# so a value must have the same bits wherever it is computed.
C = Dialect(
    preamble="""\
#include <math.h>
#include <stddef.h>
#include <stdint.h>

/* Each operation must round by itself, and NaN must be seen. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "compile this file without -ffast-math or -Ofast"
#elif defined(_MSC_VER) && !defined(__clang__)
#pragma fp_contract(off)
#elif defined(__clang__) || !defined(__GNUC__)
#pragma STDC FP_CONTRACT OFF
#elif !defined(__STRICT_ANSI__)
#pragma GCC optimize("fp-contract=off")
#endif""",
    integers=tuple(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    helper="static inline",
    bit_casts=(
        "union { double from; int64_t to; } both = {x};\n    return both.to;",
        "union { int64_t from; double to; } both = {x};\n    return both.to;",
    ),
    library={name: name for name in _LIBM.split()} | {"power": "pow", "log_of_base": "log"},
    muladd="({} * {} + {})",
)

# Devices get our own elementary functions, so that all of them give the same bits.
OPENCL = Dialect(
    preamble="#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#pragma OPENCL FP_CONTRACT OFF",
    integers=("char", "short", "int", "long", "uchar", "ushort", "uint", "ulong"),
    helper="static inline __attribute__((always_inline))",
    bit_casts=("return as_long(x);", "return as_double(x);"),
    library={},
    memory="__global ",
    kernel="__kernel",
    work_item="get_global_id(0)",
)

# PoCL 7 cuts a kernel at its loops, and may then read memory again that has since been written.
# It leaves alone the loops of a function that is not inlined.
OPENCL_ON_CPU = OPENCL._replace(
    looping="static __attribute__((noinline))", before_sums="#pragma clang loop vectorize(enable)"
)

_WIDTHS = "char", "short", "int", "long long"
CUDA = Dialect(
    preamble="""\
#undef HUGE_VAL
#undef NAN
#define HUGE_VAL __longlong_as_double(0x7ff0000000000000LL)
#define NAN __longlong_as_double(0x7ff8000000000000LL)""",
    integers=tuple(f"{sign} {width}" for sign in ("signed", "unsigned") for width in _WIDTHS),
    helper="static __device__ inline",
    bit_casts=("return __double_as_longlong(x);", "return __longlong_as_double(x);"),
    library={},
    restrict="__restrict__",
    kernel='extern "C" __global__',
    work_item="blockIdx.x * (long long)blockDim.x + threadIdx.x",
)
CUDA_OPTIONS = ("--fmad=false",)
