"""Compiling should be no loss on an x86 processor that has no fused multiply-add."""

import os
import subprocess
import sys

# LLVM and the C library each choose their code once, so this needs a process of its own.
_SCRIPT = """
import timeit
import llvmlite.binding as llvm
import numpy as np

features = llvm.get_host_cpu_features()
newer = "avx", "fma", "f16c", "vaes", "vpclmulqdq"
features.update({name: False for name in features if name.startswith(newer)})
llvm.get_host_cpu_features, llvm.get_host_cpu_name = lambda: features, lambda: "nehalem"

import reversediff as rd

def seconds(compile):
    x = np.linspace(0.1, 3, 50_000)
    tape = rd.GradientTape(lambda x: np.sum(np.logaddexp(0, x)), x, compile=compile)
    return min(timeit.repeat(lambda: tape.gradient(x), number=1, repeat=20))

print(seconds(True) / seconds(False))
"""


class WithoutFMA:
    unit = "ratio"

    def setup(self):
        if sys.platform != "linux" or os.uname().machine != "x86_64":
            raise NotImplementedError  # This is how asv is told to skip.

    def track_compiled_time_over_uncompiled(self):
        settings = os.environ | {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-FMA4,-AVX2"}
        return float(subprocess.check_output([sys.executable, "-c", _SCRIPT], env=settings))
