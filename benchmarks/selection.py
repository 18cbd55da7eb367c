"""Programs that need to compute or store only a part of what they spell out."""

import numpy as np

import reversediff as rd


class MatchedVertices:
    """A whole mesh is posed by its bones, and a hundred of its vertices are compared with data."""

    def setup(self):
        rng = np.random.default_rng(0)
        mesh, weights = rng.normal(size=(2000, 4)), rng.dirichlet(np.ones(20), 2000)
        matches, seen = rng.integers(2000, size=100), rng.normal(size=(100, 3))

        def f(bones):
            posed = np.einsum("vb,bvi->vi", weights, mesh @ np.sin(bones))
            return np.sum((posed[matches] - seen) ** 2)

        self.x = rng.normal(size=(20, 4, 3))
        self.tape = rd.GradientTape(f, self.x, compile=True)

    def time_gradient(self):
        self.tape.gradient(self.x)


class PowerSeries:
    """The built-in `sum` of many arrays, which must be added in order but need not be stored."""

    def setup(self):
        t, self.x = np.linspace(-1, 1, 16_000), np.ones(128)

        def f(x):
            return np.sum((np.sign(t) - sum(x[j] * t**j for j in range(len(x)))) ** 2)

        self.tape = rd.GradientTape(f, self.x, compile=True)

    def time_gradient(self):
        self.tape.gradient(self.x)
