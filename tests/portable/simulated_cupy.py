"""As much of CuPy as the driver uses, on the processor: g++ builds the CUDA text, and loops run it.

This shows that the text and the calls mean what they should. It shows nothing about a GPU.
"""

import ctypes
import re
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.portable.support import gcc

_BUILT_INS = """
#include <math.h>
#include <string.h>
#define __device__
#define __global__
static struct { long long x; } blockIdx, blockDim, threadIdx;
static double __longlong_as_double(long long x) { double y; memcpy(&y, &x, 8); return y; }
static long long __double_as_longlong(double x) { long long y; memcpy(&y, &x, 8); return y; }
"""

# Backwards, since no order may be relied on.
_GRID = """
extern "C" void grid_{name}(long long groups, long long group, long long *p) {{
    blockDim.x = group;
    for (blockIdx.x = groups; blockIdx.x--;)
        for (threadIdx.x = group; threadIdx.x--;)
            {name}((char *)p[0], (char *)p[1], (char *)p[2], (double *)p[3]{numbers});
}}
"""


class ndarray:
    """Like CuPy's, it is no NumPy array and will not silently become one."""

    device = SimpleNamespace(id=0)

    def __init__(self, memory):
        self._memory = memory

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "size", "ndim", "flags"):
            raise AttributeError(name)
        return getattr(self._memory, name)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, index):
        return ndarray(self._memory[index])

    def __setitem__(self, index, value):
        self._memory[index] = value._memory

    def view(self, dtype):
        return ndarray(self._memory.view(dtype))

    def reshape(self, shape):
        return ndarray(self._memory.reshape(shape))

    def copy(self):
        return ndarray(self._memory.copy())

    def get(self):
        return self._memory.copy()

    def set(self, array):
        assert type(array) is np.ndarray and (array.shape, array.dtype) == (self.shape, self.dtype)
        self._memory[...] = array


def asarray(array):
    return ndarray(np.array(array))


def empty(size, dtype):
    return ndarray(np.full(size, 0xFF, dtype))


class RawModule:
    def __init__(self, code, options):
        grids = [
            _GRID.format(
                name=name, numbers="".join(f", p[{k}]" for k in range(4, listed.count(",") + 1))
            )
            for name, listed in re.findall(r"__global__ void (\w+)\((.*?)\)", code, re.S)
        ]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "module.cpp")
            path.write_text("".join([_BUILT_INS, code, *grids]))
            gcc("-w", "-shared", "-fPIC", "-ffp-contract=off", path, "-o", f"{path}.so", "-lm")
            self._library = ctypes.CDLL(f"{path}.so")

    def get_function(self, name):
        def launch(grid, block, arguments):
            words = [x._memory.ctypes.data if type(x) is ndarray else x for x in arguments]
            table = (ctypes.c_longlong * len(words))(*words)
            self._library[f"grid_{name}"](*map(ctypes.c_longlong, (*grid, *block)), table)

        return launch


cuda = SimpleNamespace(
    Device=nullcontext,
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda number: {
            "name": b"a simulated GPU",
            "totalGlobalMem": 2**30,
            "multiProcessorCount": 2,
            "maxThreadsPerMultiProcessor": 64,
        },
    ),
)
