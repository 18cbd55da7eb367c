"""Exported C against CasADi's, and a batch on a device against one on the CPU.

    python -m benchmarks.portable c
    python -m benchmarks.portable opencl|cuda [points]

Both sides of the first are built by `gcc -O3 -march=native` and timed in a loop in C, so that no
call from Python counts. Each comparison checks its results, then takes the best of several rounds.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import reversediff as rd
from benchmarks.workloads import FAMILIES, WORKLOADS

_OURS = """
void repeat(long count, const double *x, double *value, double *gradient) {
    int (*volatile call)(const double *, double *, double *, double *) = model;
    static double *work;
    if (!work) work = __builtin_malloc(sizeof(double) * model_work_size());
    while (count--) call(x, value, gradient, work);
}
"""

_CASADI = """
void repeat(long count, const double *x, double *value, double *gradient) {
    __typeof__(objective) *volatile call = objective;
    static const double **arg;
    static double **res, *w;
    static casadi_int *iw, n[4];
    if (!arg) {
        objective_work(n, n + 1, n + 2, n + 3);
        arg = __builtin_malloc(8 * n[0]), res = __builtin_malloc(8 * n[1]);
        iw = __builtin_malloc(8 * n[2]), w = __builtin_malloc(8 * n[3]);
    }
    while (count--) {
        arg[0] = x, res[0] = value, res[1] = gradient;
        call(arg, res, iw, w, 0);
    }
}
"""


def built(source, x, *flags):
    """A function that makes so many calls, and gives the value and the gradient."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.c")).write_text(source)
        options = ["-O3", "-march=native", *flags, "-shared", "-fPIC"]
        subprocess.run(["gcc", *options, path, "-o", f"{path}.so", "-lm"], check=True)
        repeat = ctypes.CDLL(f"{path}.so").repeat
    results = np.empty(1 + x.size)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, results, results[1:])]

    def run(count):
        repeat(ctypes.c_long(count), *pointers)
        return results

    return run


def casadi_source(name, workload):
    """What the yardstick's port would compile."""
    import casadi

    from benchmarks.yardstick import peer_casadi

    generator = casadi.CodeGenerator("objective.c")

    def keep(x, outputs, flags):
        generator.add(function := casadi.Function("objective", [x], outputs))
        return function

    with mock.patch.object(peer_casadi, "compile_function", keep):
        peer_casadi.JIT_PORTS[name](workload)
    return generator.dump()


def best(calls, rounds=7):
    seconds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)]
    return np.min(seconds, 0)


def against_casadi():
    ratios = []
    for build in (*FAMILIES["loops"], *FAMILIES["models"]):
        name, w = build.__name__, build()
        sides = [
            built(rd.GradientTape(w.f, w.x).to_c() + _OURS, w.x, "-std=c99"),
            built(casadi_source(name, w) + _CASADI, w.x),
        ]
        np.testing.assert_allclose(*(run(1) for run in sides), 1e-8, 1e-10)
        count = int(0.02 / best([partial(sides[0], 10)])[0] * 10) + 1
        ours, theirs = best([partial(run, count) for run in sides]) / count * 1e6
        ratios.append(ours / theirs)
        print(f"{name:<16}{ours:10.3f} µs, CasADi {theirs:10.3f}: {ratios[-1]:.2f}", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")


def against_cpu(device, count=100_000):
    for name in "garch", "eight_schools":
        f, x, _ = WORKLOADS[name]()
        points = x * np.random.default_rng(0).uniform(0.95, 1.05, (int(count), x.size))
        tapes = [rd.GradientTape(f, x, compile=True, device=where) for where in (device, "cpu")]
        np.testing.assert_allclose(*(tape.batch(points)[1] for tape in tapes), 1e-7, 1e-9)
        there, here = best([partial(tape.batch, points) for tape in tapes]) * 1e3
        print(f"{name:<16}{there:10.2f} ms, CPU {here:10.2f}: {there / here:.2f}", flush=True)


if __name__ == "__main__":
    against_casadi() if sys.argv[1] == "c" else against_cpu(*sys.argv[1:])
