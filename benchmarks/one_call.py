"""What a gradient costs with no tape kept, and what the first one costs a fresh process."""

import reversediff as rd
from benchmarks.workloads import WORKLOADS


class OneCall:
    params = (list(WORKLOADS),)
    param_names = ("workload",)

    def setup(self, name):
        self.f, self.x, _ = WORKLOADS[name]()
        rd.gradient(self.f, self.x)  # The first call also rewrites the function's bytecode.

    def time_gradient(self, name):
        rd.gradient(self.f, self.x)

    def time_recording(self, name):
        rd.vjp(self.f, self.x)

    def time_plain_function(self, name):
        self.f(self.x)


_FIRST_USE = """
import numpy as np
import reversediff as rd

def f(x):
    return np.sum(np.sin(x) ** 2)

x = np.ones(3)
"""


def timeraw_import_numpy():
    """The yardstick for the two below, which include it."""
    return "import numpy"


def timeraw_import_and_first_gradient():
    return _FIRST_USE + "rd.gradient(f, x)"


def timeraw_import_and_first_tape():
    return _FIRST_USE + "rd.GradientTape(f, x).gradient(x)"
