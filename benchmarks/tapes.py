"""What a gradient tape costs on each workload: to record, to compile, to replay, and in memory."""

import itertools
import tracemalloc

import numpy as np

import reversediff as rd
from benchmarks.workloads import WORKLOADS


class Building:
    params = [list(WORKLOADS)]
    param_names = ["workload"]

    def setup(self, name):
        self.workload = WORKLOADS[name]()
        self.tape = rd.GradientTape(self.workload.f, self.workload.x, compile=False)

    def time_record(self, name):
        rd.GradientTape(self.workload.f, self.workload.x, compile=False)

    def time_compile(self, name):
        rd.compile(self.tape)

    def peakmem_compile_and_call(self, name):
        rd.compile(self.tape).gradient(self.workload.x)


class Replay:
    params = [list(WORKLOADS), [False, True]]
    param_names = ["workload", "compiled"]

    def setup(self, name, compiled):
        workload = WORKLOADS[name]()
        self.x, self.out = workload.x, np.empty_like(workload.x)
        self.tape = rd.GradientTape(workload.f, workload.x, compile=compiled)
        self.tape.gradient(self.x)

    def time_value_and_gradient(self, name, compiled):
        self.tape.value_and_gradient(self.x, out=self.out)

    def track_working_memory(self, name, compiled):
        return self.tape.stats.bytes

    def track_allocated_by_a_call(self, name, compiled):
        tracemalloc.start()
        self.tape.value_and_gradient(self.x, out=self.out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    track_working_memory.unit = track_allocated_by_a_call.unit = "bytes"


class LargeInput:
    """Memory as a multiple of the input, at sizes that go whole and in blocks."""

    params = [[10**5, 10**6, 10**7], [False, True]]
    param_names = ["n", "compiled"]

    def track_working_memory(self, n, compiled):
        workload = WORKLOADS["rosenbrock_vector"](n)
        tape = rd.GradientTape(workload.f, workload.x, compile=compiled)
        tape.gradient(workload.x)
        return tape.stats.bytes / workload.x.nbytes

    track_working_memory.unit = "inputs"


class Scaling:
    """Set-up at two sizes, ten times apart."""

    params = [["rosenbrock_loop", "garch", "kalman", "multilevel"], [300, 3000]]
    param_names = ["workload", "n"]

    def setup(self, name, n):
        self.workload = WORKLOADS[name](n=n)

    def time_record_and_compile(self, name, n):
        rd.GradientTape(self.workload.f, self.workload.x, compile=True)

    peakmem_record_and_compile = time_record_and_compile


class Batch:
    def setup(self):
        workload = WORKLOADS["eight_schools"]()
        self.tape = rd.GradientTape(workload.f, workload.x, compile=True)
        self.points = np.random.default_rng(0).normal(size=(100_000, workload.x.size))

    def time_100000_points(self):
        self.tape.batch(self.points)


class ManyInputs:
    """A dict of scalars at two sizes, four times apart."""

    params = [[25, 100]]
    param_names = ["n"]

    def setup(self, n):
        self.x = {f"w{k}": 1 + k / n for k in range(n)}

    @staticmethod
    def chained(p):
        values = list(p.values())
        return sum(np.sin(a * b) for a, b in itertools.pairwise(values)) + sum(values) ** 2

    def time_compile_gradient(self, n):
        rd.GradientTape(self.chained, self.x, compile=True)

    def time_compile_hessian(self, n):
        rd.HessianTape(self.chained, self.x, compile=True)


class ManyArrays:
    """Filling `out` should cost about what allocating the results does."""

    def setup(self):
        self.x = {f"w{k}": np.ones(3) for k in range(1500)}
        self.tape = rd.GradientTape(lambda p: sum(v @ v for v in p.values()), self.x, compile=False)
        self.out = self.tape.gradient(self.x)

    def time_gradient(self):
        self.tape.gradient(self.x)

    def time_gradient_into_out(self):
        self.tape.gradient(self.x, out=self.out)
