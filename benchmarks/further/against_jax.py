"""Compiled tapes against JAX at its best, on the further programs.

    python -m benchmarks.further.against_jax [--hessians] [program ...]

Each port is compiled with several forms of scan and several XLA settings, and the fastest counts.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import reversediff as rd
from benchmarks.further import FAMILIES, PROGRAMS
from benchmarks.further.program import Program, Toolkit
from benchmarks.yardstick import measure

# With this, XLA compiles a scan into one kernel. It is read when JAX first runs.
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
NO_YNNPACK = {"xla_cpu_experimental_ynn_fusion_type": ""}
XLA_SETTINGS = [{}, NO_YNNPACK, NO_YNNPACK | {"xla_cpu_use_fusion_emitters": False}]

# Dense Hessians are taken of the programs with no more inputs than this.
MOST_INPUTS = 300


def load_jax():
    """asv imports every module here, so JAX is imported only once it is wanted."""
    os.environ["XLA_FLAGS"] = WHOLE_LOOPS
    import jax
    import jax.scipy

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def ports(program: Program) -> Iterator[Callable]:
    jax, used = load_jax(), []

    def scan(step, *args, recompute=False, **kwargs):
        used.append(step)
        step = jax.checkpoint(step, prevent_cse=False) if recompute else step
        return jax.lax.scan(step, *args, **kwargs)

    for form in scan, partial(scan, recompute=True), partial(scan, unroll=4):
        kit = Toolkit(jax.numpy, jax.scipy.special, jax.scipy.linalg, jax, form)
        yield partial(program.port, kit)
        if not used:
            return


def in_jax(program: Program, hessian: bool) -> Iterator[Callable]:
    """Calls that give the gradient, beside the value, or the Hessian."""
    jax = load_jax()
    for port in ports(program):
        both = jax.value_and_grad(port)
        if hessian:
            forms = [jax.hessian(port)] + [jax.jacfwd(jax.jacfwd(port))] * (program.x.size < 8)
        elif program.x.size > 10_000:
            forms = [both]
        else:
            # Each output costs microseconds to hand over, so small ones travel as one.
            forms = [lambda x, both=both: jax.numpy.hstack(both(x)[::-1])]
        for form in forms:
            for settings in XLA_SETTINGS:
                compiled = jax.jit(form, compiler_options=settings)
                if form is both:
                    yield lambda x, compiled=compiled: np.asarray(compiled(x)[1])
                else:
                    yield lambda x, compiled=compiled: np.asarray(compiled(x))[: x.size]


def in_reversediff(program: Program, hessian: bool) -> Callable:
    if hessian:
        tape = rd.HessianTape(program.f, program.x, compile=True)
        return partial(tape.hessian, out=np.empty((program.x.size,) * 2))
    tape, out = rd.GradientTape(program.f, program.x, compile=True), np.empty_like(program.x)
    return lambda x: tape.value_and_gradient(x, out=out)[1]


def compare(program: Program, hessian: bool, rounds: int = 5) -> tuple[float, float, float]:
    """Our microseconds, JAX's, and our seconds of set-up."""
    points = program.x, program.x * 1.001
    start = time.perf_counter()
    ours = in_reversediff(program, hessian)
    set_up = time.perf_counter() - start

    def trial(rival: Callable) -> float:
        measure.check("reversediff against JAX", ours(points[1]), rival(points[1]), 1e-8)
        return measure.time_round(rival, points, 0.02)

    rival = min(in_jax(program, hessian), key=trial)
    times = [[measure.time_round(call, points) for call in (ours, rival)] for _ in range(rounds)]
    return *(1e6 * np.min(times, axis=0)), set_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", metavar="program", help=", ".join(PROGRAMS))
    parser.add_argument("--hessians", action="store_true")
    options = parser.parse_args()
    chosen = [b.__name__ for n in options.programs for b in FAMILIES.get(n) or [PROGRAMS[n]]]
    print(f"{'':24}{'ratio':>6}{'ours, µs':>12}{'JAX, µs':>12}{'set-up, s':>11}")
    ratios = []
    for name in chosen or PROGRAMS:
        program = PROGRAMS[name]()
        if not options.hessians or program.x.size <= MOST_INPUTS:
            ours, theirs, set_up = compare(program, options.hessians)
            ratios.append(ours / theirs)
            print(
                f"{name:24}{ratios[-1]:6.2f}{ours:12,.1f}{theirs:12,.1f}{set_up:11.2f}", flush=True
            )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
