"""Programs that narrow special cases exist for. Each such case names its benchmark."""

import numpy as np

import reversediff as rd
from benchmarks import workloads


class BandedHessian:
    def setup(self):
        f, self.x, _ = workloads.rosenbrock_vector(100_000)
        self.tape = rd.HessianTape(f, self.x, sparse=True, compile=True)

    def time_hessian(self):
        self.tape.hessian(self.x)


class SortedGroups:
    def setup(self):
        f, self.x, data = workloads.multilevel()
        data["group"].sort()
        self.tape = rd.GradientTape(f, self.x, compile=True)

    def time_gradient(self):
        self.tape.gradient(self.x)


class SeparateRecurrences:
    """Fifty scalar recurrences take turns, and each uses two of the inputs."""

    def setup(self):
        count, steps = 50, np.arange(3000)
        data, turns = np.sin(steps**2), steps**2 // 7 % count

        def f(x):
            levels, total = list(x[:count]), 0.0
            for group, y in zip(turns, data, strict=True):
                level, rate = levels[group], x[count + group]
                levels[group] = np.sin(level * rate + y if y > 0 else level * y - rate)
                total += np.cos(levels[group])
            return total

        self.x = np.full(2 * count, 0.7)
        self.tape = rd.HessianTape(f, self.x, compile=True)

    def time_hessian(self):
        self.tape.hessian(self.x)


class ShortScalarLoop:
    def setup(self):
        self.f, self.x, _ = workloads.rosenbrock_loop(20)
        rd.gradient(self.f, self.x)

    def time_gradient(self):
        rd.gradient(self.f, self.x)
