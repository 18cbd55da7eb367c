"""Jacobians and Hessians: asv benchmarks, and a comparison with JAX and CasADi.

    python -m benchmarks.higher_order

The comparison checks that all three agree, then times them in interleaved rounds.
"""

import time
import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np

import reversediff as rd
from benchmarks import workloads
from benchmarks.workloads import WORKLOADS, Workload


def decay_fit(n: int = 1000) -> Workload:
    t = np.linspace(0, 4, n)
    y = 2.5 * np.exp(-1.3 * t) + 0.5 + 0.1 * np.random.default_rng(0).normal(size=n)
    return Workload(lambda p: p[0] * np.exp(-p[1] * t) + p[2] - y, np.ones(3), {"t": t, "y": y})


def reaction_diffusion(side: int = 100) -> Workload:
    """The right-hand side of the Brusselator on a periodic grid: 2 * side**2 unknowns."""

    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    def f(x):
        u, v = x.reshape(2, side, side)
        du = 1 + u * u * v - 4.4 * u + 10 * laplacian(u)
        dv = 3.4 * u - u * u * v + 10 * laplacian(v)
        return np.concatenate([du.ravel(), dv.ravel()])

    return Workload(f, np.random.default_rng(0).uniform(1, 2, 2 * side**2), {"side": side})


DENSE = {
    "logistic": workloads.logistic,
    "garch": workloads.garch,
    "rosenbrock_loop": partial(workloads.rosenbrock_loop, 100),
    "decay_fit": decay_fit,
}


def dense_matrix(name: str, w: Workload) -> Callable:
    if name == "decay_fit":
        return rd.JacobianTape(w.f, w.x, compile=True).jacobian
    return rd.HessianTape(w.f, w.x, compile=True).hessian


class Dense:
    params: ClassVar = list(DENSE)
    param_names: ClassVar = ["workload"]

    def setup(self, name):
        w = DENSE[name]()
        self.call = partial(dense_matrix(name, w), w.x)

    def time_matrix(self, name):
        self.call()


class HessianVectorProduct:
    params: ClassVar = list(WORKLOADS)
    param_names: ClassVar = ["workload"]

    def setup(self, name):
        w = WORKLOADS[name]()
        self.call = partial(rd.HessianTape(w.f, w.x.shape, compile=True).hvp, w.x, np.cos(w.x))
        self.call()

    def time_hvp(self, name):
        self.call()


class Sparse:
    def setup(self):
        self.grid, self.chain = reaction_diffusion(), workloads.rosenbrock_vector(100_000)
        self.tape = rd.JacobianTape(self.grid.f, self.grid.x, sparse=True, compile=True)

    def time_jacobian(self):
        self.tape.jacobian(self.grid.x)

    def time_jacobian_from_scratch(self):
        rd.jacobian(self.grid.f, self.grid.x, sparse=True)

    def time_hessian_from_scratch(self):
        rd.hessian(self.chain.f, self.chain.x, sparse=True)


def best_times(calls: dict[str, Callable], rounds: int = 9) -> dict[str, float]:
    """The least microseconds for each call, over rounds of about 20 ms."""
    # An early call may still be setting something up, which would make the rounds too short.
    once = {name: min(timeit.repeat(call, number=1)) for name, call in calls.items()}
    counts = {name: int(0.02 / seconds) + 1 for name, seconds in once.items()}
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            best[name] = min(
                best[name], 1e6 * timeit.timeit(call, number=counts[name]) / counts[name]
            )
    return best


def timed(build: Callable):
    start = time.perf_counter()
    return build(), 1e3 * (time.perf_counter() - start)


def report(title: str, figures: dict[str, float]) -> None:
    peers = [figure for name, figure in figures.items() if not name.startswith("reversediff")]
    listed = ", ".join(f"{name} {figure:,.1f}" for name, figure in figures.items())
    print(f"{title:<18}{figures['reversediff'] / min(peers):5.2f}   {listed}")


def compare_dense(peers) -> None:
    print("Dense matrices: ratio to the best peer, then microseconds")
    for name, build in DENSE.items():
        w = build()
        ours = dense_matrix(name, w)
        # CasADi writes into a buffer that it is given, so `out` is the like-for-like call.
        calls = {"reversediff": lambda f=ours, x=w.x, out=ours(w.x): f(x, out=out)}  # noqa: B008
        for title, matrix in {"reversediff without out": ours, **peers.dense(name, w)}.items():
            calls[title] = lambda f=matrix, x=w.x: f(x)
        for call in calls.values():
            np.testing.assert_allclose(call(), ours(w.x), 1e-9, 1e-9)
        report(name, best_times(calls))


def compare_sparse(peers) -> None:
    print("\nSparse Jacobian, 20,000 unknowns: ratio to the best peer, then ms or microseconds")
    w = reaction_diffusion()

    def ours(compile):
        return rd.JacobianTape(w.f, w.x, sparse=True, compile=compile).jacobian

    builders = {
        "reversediff": partial(ours, "auto"),
        "reversediff compiled": partial(ours, True),
        "CasADi MX": partial(peers.sparse_jacobian, w, scalar=False),
        "CasADi SX": partial(peers.sparse_jacobian, w, scalar=True),
    }
    calls, set_up = {}, {}
    for name, build in builders.items():
        calls[name], building = timed(lambda build=build: partial(build(), w.x))
        matrix, first_call = timed(calls[name])
        set_up[name] = building + first_call
        assert abs(matrix - calls["reversediff"]()).max() < 1e-9
    report("set up", set_up)
    calls["reversediff"] = calls.pop("reversediff compiled")
    report("evaluate compiled", best_times(calls))


def compare_products() -> None:
    print("\nA Hessian-vector product, in gradients")
    for name, build in WORKLOADS.items():
        w = build()
        gradient = partial(rd.GradientTape(w.f, w.x, compile=True).gradient, w.x)
        hvp = partial(rd.HessianTape(w.f, w.x.shape, compile=True).hvp, w.x, np.cos(w.x))
        hvp()
        times = best_times({"gradient": gradient, "hvp": hvp})
        print(f"{name:<18}{times['hvp'] / times['gradient']:5.2f}   {times['hvp']:,.1f} µs")


def show_scaling() -> None:
    print("\nSparse Hessian of rosenbrock_vector from scratch, for each non-zero")
    for n in 10_000, 100_000, 1_000_000:
        w = workloads.rosenbrock_vector(n)
        hessian, milliseconds = timed(partial(rd.hessian, w.f, w.x, sparse=True))
        tracemalloc.start()
        rd.hessian(w.f, w.x, sparse=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"n = {n:<10,}{1e3 * milliseconds / hessian.nnz:5.2f} µs {peak // hessian.nnz} bytes")


if __name__ == "__main__":
    from benchmarks import higher_order_peers

    compare_dense(higher_order_peers)
    compare_sparse(higher_order_peers)
    compare_products()
    show_scaling()
