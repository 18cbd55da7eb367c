"""What `checkpoint` saves in memory and costs in time, and what `subtape` saves in time."""

import tracemalloc

import numpy as np

import reversediff as rd
from benchmarks.workloads import lotka_volterra

WRAPPERS = {"plain": lambda g: g, "checkpoint": rd.checkpoint, "subtape": rd.subtape}


def simulation(wrap, blocks=30, steps=30):
    @wrap
    def block(u):
        for _ in range(steps):
            u = u + 0.01 * np.sin(u) * (1 - u * u)
        return u

    def f(u):
        for _ in range(blocks):
            u = block(u)
        return np.sum(u * u)

    return f


class Checkpoint:
    """30 blocks of 30 steps, on 10,000 elements."""

    params = (["plain", "checkpoint"], ["one call", "uncompiled", "compiled"])
    param_names = ("wrapper", "executor")

    def setup(self, wrapper, executor):
        f, x = simulation(WRAPPERS[wrapper]), np.linspace(-1, 1, 10_000)
        if executor == "one call":
            self.tape, self.gradient = None, lambda: rd.gradient(f, x)
        else:
            tape = rd.GradientTape(f, x, compile=executor == "compiled")
            self.tape, self.gradient = tape, lambda: tape.gradient(x)
        self.gradient()

    def time_gradient(self, wrapper, executor):
        self.gradient()

    def track_bytes(self, wrapper, executor):
        if self.tape is not None:
            return self.tape.stats.bytes
        tracemalloc.start()
        try:
            self.gradient()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    track_bytes.unit = "bytes"


def wrapped_lotka_volterra(n, wrap):
    """The workload of that name, with its Runge-Kutta step as a function of its own."""
    data = lotka_volterra(n).data
    dt, observed = data["dt"], data["observed"]

    def rhs(u, p):
        return np.array([p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1]])

    @wrap
    def step(u, p):
        k1 = rhs(u, p)
        k2 = rhs(u + 0.5 * dt * k1, p)
        k3 = rhs(u + 0.5 * dt * k2, p)
        k4 = rhs(u + dt * k3, p)
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def f(x):
        p, u = x[:4], x[4:]
        loss = 0.0
        for t in range(n):
            u = step(u, p)
            loss += np.sum((u - observed[t]) ** 2)
        return loss

    return f


class Subtape:
    """A one-call gradient of Lotka-Volterra over 2,000 steps."""

    params = (["plain", "subtape"],)
    param_names = ("wrapper",)

    def setup(self, wrapper):
        self.x, self.f = lotka_volterra(2000).x, wrapped_lotka_volterra(2000, WRAPPERS[wrapper])

    def time_gradient(self, wrapper):
        rd.gradient(self.f, self.x)
