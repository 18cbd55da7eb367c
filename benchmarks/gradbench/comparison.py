"""Compiled tapes against tuned JAX, on the problems of GradBench.

    python -m benchmarks.gradbench [--tune] [workload or problem ...]

Each workload has a process of its own, on one core, and all times are CPU times. The two sides
must agree at two points, and are timed at those in turn. Set-up runs to the end of the first
call, and leaves out imports.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from benchmarks.further.against_jax import XLA_SETTINGS, load_jax
from benchmarks.gradbench import WORKLOADS
from benchmarks.gradbench.problem import Derivative, Problem, compiled_gradient, flat
from benchmarks.yardstick import measure

TOLERANCE = 1e-8


class Contender(NamedTuple):
    call: Derivative
    points: tuple[Any, Any]
    entries: Callable[[Any], np.ndarray] = flat


def two_points(x: Any) -> tuple[Any, Any]:
    return x, tuple(1.001 * part for part in x) if isinstance(x, tuple) else 1.001 * x


def start_compilers() -> Any:
    """Gives the module `jax`."""
    jax = load_jax()
    os.environ["XLA_FLAGS"] += " --xla_cpu_multi_thread_eigen=false"
    jax.jit(jax.grad(jax.numpy.sum))(np.ones(3))
    compiled_gradient(np.sum, np.ones(3))(np.ones(3))
    return jax


def in_reversediff(problem: Problem) -> Contender:
    return Contender(problem.record(), two_points(problem.x), problem.entries)


def in_jax(jax: Any, problem: Problem, port: str, setting: int) -> Contender:
    """Its inputs are on the device already, and its results stay there."""
    compiled = jax.jit(problem.ports(jax)[port], compiler_options=XLA_SETTINGS[setting])
    points, data = jax.device_put((two_points(problem.for_ports(problem.x)), problem.data))

    def call(x: Any) -> Any:
        result = compiled(x, *data)
        (result[0] if isinstance(result, tuple) else result).block_until_ready()
        return result

    return Contender(call, points)


def set_up(build: Callable[..., Contender], *args: Any) -> tuple[Contender, float]:
    """A contender, and the seconds that it took to give its first result."""
    start = time.process_time()
    contender = build(*args)
    contender.call(contender.points[0])
    return contender, time.process_time() - start


def microseconds(contenders: list[Contender], rounds: int = 5) -> list[float]:
    """The best time of each. Raises Mismatch unless they all agree."""
    first, *others = ([each.entries(each.call(x)) for x in each.points] for each in contenders)
    for results in others:
        measure.check("derivatives", np.array(results), np.array(first), TOLERANCE)
    times = [
        [
            measure.time_round(call, points, clock=time.process_time)
            for call, points, _ in contenders
        ]
        for _ in range(rounds)
    ]
    return list(1e6 * np.min(times, axis=0))


def compare(name: str) -> tuple[float, ...]:
    """Our microseconds and JAX's, then our seconds of set-up and JAX's."""
    jax, workload = start_compilers(), WORKLOADS[name]
    problem = workload.problem()
    ours, our_set_up = set_up(in_reversediff, problem)
    theirs, their_set_up = set_up(in_jax, jax, problem, workload.port, workload.setting)
    return *microseconds([ours, theirs]), our_set_up, their_set_up


def tune(name: str) -> list[tuple[float, tuple[str, int]]]:
    """The microseconds of each port under each XLA setting, from the quickest."""
    jax, problem = start_compilers(), WORKLOADS[name].problem()
    choices = [(port, k) for port in problem.ports(jax) for k in range(len(XLA_SETTINGS))]
    times = microseconds([in_jax(jax, problem, *choice) for choice in choices], rounds=3)
    return sorted(zip(times, choices, strict=True))


def apart(work: Callable[[str], Any], names: list[str]) -> Iterator[tuple[str, Any]]:
    """Each result, from a new process. Libraries size their threads by what that inherits."""
    os.environ.update({f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")})
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield name, pool.submit(work, name).result()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gradbench", None, __doc__.split("\n")[0])
    parser.add_argument("names", nargs="*", metavar="name", help="such as gmm, or gmm_small")
    parser.add_argument("--tune", action="store_true", help="time each port under each setting")
    options = parser.parse_args()
    known = {name: {name, workload.build.__name__} for name, workload in WORKLOADS.items()}
    if unknown := set(options.names).difference(*known.values()):
        parser.error(f"no {', '.join(sorted(unknown))} among {', '.join(WORKLOADS)}")
    chosen = [name for name in WORKLOADS if known[name] & set(options.names or WORKLOADS)]
    if options.tune:
        for name, ranked in apart(tune, chosen):
            print(f"{name:16}" + "; ".join(f"{port} {k}: {us:,.1f}" for us, (port, k) in ranked))
        return
    print(f"{'':16}{'ratio':>6}{'ours, µs':>12}{'JAX, µs':>12}{'set-up, s':>11}{'JAX, s':>8}")
    ratios = []
    for name, (ours, theirs, our_set_up, their_set_up) in apart(compare, chosen):
        ratios.append(ours / theirs)
        times = f"{ours:12,.1f}{theirs:12,.1f}{our_set_up:11.2f}{their_set_up:8.2f}"
        print(f"{name:16}{ratios[-1]:6.2f}{times}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
