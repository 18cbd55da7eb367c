"""The compiled gradient of each further program, for asv."""

from benchmarks.further import PROGRAMS
from benchmarks.further.against_jax import in_reversediff


class Further:
    params = [list(PROGRAMS)]
    param_names = ["program"]

    def setup(self, name):
        program = PROGRAMS[name]()
        self.x, self.gradient = program.x, in_reversediff(program, hessian=False)

    def time_value_and_gradient(self, name):
        self.gradient(self.x)
