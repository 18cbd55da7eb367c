"""Time one value-and-gradient call of each workload in reversediff, its peers and by hand.

    python -m benchmarks.yardstick.measure [workload ...] [--peers jax,casadi,...] [--json FILE]

Every contender must first agree with by_hand at two points, and by_hand with the NumPy function
and its central differences. A disagreement makes the exit status non-zero.
"""

import argparse
import importlib
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import WORKLOADS, Workload

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
Builder = Callable[[Workload], ValueAndGradient]
Points = tuple[Any, Any]
Clock = Callable[[], float]

# Contender: (package it needs, module of ports, table in that module).
PORTED = {
    "by_hand": ("numba", "by_hand", "PORTS"),
    "jax": ("jax", "peer_jax", "PORTS"),
    "casadi": ("casadi", "peer_casadi", "PORTS"),
    "casadi_jit": ("casadi", "peer_casadi", "JIT_PORTS"),
    "torch": ("torch", "peer_torch", "PORTS"),
    "autograd": ("autograd", "peer_autograd", "PORTS"),
}
PEERS = tuple(name for name in PORTED if name != "by_hand")
OURS = ("tape", "compiled")
RATIOS = (("compiled", "best_peer"), ("compiled", "by_hand"), ("tape", "autograd"))
TOLERANCE = 1e-9


class Mismatch(Exception):
    """A contender computed something other than the workload's value and gradient."""


class Unavailable(Exception):
    """A contender cannot run this workload here."""


def find_builder(contender: str, name: str) -> Builder:
    """Import what the contender needs, so that imports stay out of the set-up time."""
    if contender in OURS:
        try:
            reversediff = importlib.import_module("reversediff")
        except ImportError as error:
            raise Unavailable(f"cannot import reversediff ({error})") from error

        def build(w: Workload) -> ValueAndGradient:
            tape, out = reversediff.GradientTape(w.f, w.x, compile=False), np.empty_like(w.x)
            if contender == "compiled":
                tape = reversediff.compile(tape)
            return lambda x: tape.value_and_gradient(x, out=out)

        return build
    package, module, table = PORTED[contender]
    if importlib.util.find_spec(package) is None:
        raise Unavailable(f"{package} is not installed")
    ports = getattr(importlib.import_module(f"{__package__}.{module}"), table)
    if name not in ports:
        raise Unavailable("no port")
    return ports[name]


def check(label: str, got: Any, expected: Any, tolerance: float = TOLERANCE) -> float:
    """Return the relative error in the max norm, or raise if it is above the tolerance."""
    if np.shape(got) != np.shape(expected):
        raise Mismatch(f"{label}: shape {np.shape(got)}, expected {np.shape(expected)}")
    error = float(np.max(np.abs(got - expected)) / np.max(np.abs(expected)))
    if not error <= tolerance:
        raise Mismatch(f"{label}: relative error {error:.1e}")
    return error


def check_differences(label: str, w: Workload, gradient: np.ndarray, step: float = 1e-6) -> float:
    """Compare a gradient at w.x with central differences of w.f in three random directions."""
    directions = np.random.default_rng(1).normal(size=(3, w.x.size))
    slopes = [(w.f(w.x + step * v) - w.f(w.x - step * v)) / (2 * step) for v in directions]
    return check(f"{label} against differences", directions @ gradient, np.array(slopes), 1e-6)


def settle(limit: float = 1.0, nap: float = 0.02) -> None:
    """Sleep until the previous contender's BLAS, OpenMP or XLA threads have stopped spinning."""
    for _ in range(round(limit / nap)):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < 0.1 * nap:
            return


def seconds_per_call(call: Callable[[Any], Any], points: Points, pairs: int, clock: Clock) -> float:
    first, second = points
    start = clock()
    for _ in range(pairs):
        call(first)
        call(second)
    return (clock() - start) / (2 * pairs)


def time_round(
    call: Callable[[Any], Any],
    points: Points,
    budget: float = 0.04,
    clock: Clock = time.perf_counter,
) -> float:
    """Let other threads go idle, warm up for `budget` seconds, then time about as long."""
    settle()
    pairs, deadline = 1, clock() + budget
    estimate = seconds_per_call(call, points, pairs, clock)
    while clock() < deadline:
        pairs = min(2 * pairs, 1000)
        estimate = seconds_per_call(call, points, pairs, clock)
    return seconds_per_call(call, points, max(1, round(budget / (2 * estimate))), clock)


def measure(
    name: str,
    contenders: Iterable[str] = (*PEERS, *OURS),
    size_kwargs: Mapping[str, int] | None = None,
    rounds: int = 7,
) -> dict[str, Any]:
    """Build, check and time the contenders, always with by_hand and the plain function.

    The result maps "us" (best round), "median_us", "setup_s", "error" and "skipped" to
    dictionaries by contender, where "numpy" is f(x) without a gradient. "best_peer" names the
    fastest peer, and "ratios" holds time ratios such as "compiled/best_peer" where both sides
    ran. Raises Mismatch on a wrong value or gradient.
    """
    w = WORKLOADS[name](**(size_kwargs or {}))
    points = w.x, w.x * (1 + 0.01 * np.random.default_rng(0).uniform(-1, 1, w.x.size))
    values, gradients = [w.f(x) for x in points], []
    calls: dict[str, Callable[[np.ndarray], Any]] = {"numpy": w.f}
    setup, errors, skipped = {}, {}, {}

    for contender in dict.fromkeys(("by_hand", *contenders)):
        try:
            build = find_builder(contender, name)
        except Unavailable as reason:
            if contender == "by_hand":
                raise
            skipped[contender] = str(reason)
            continue
        settle()
        start = time.perf_counter()
        calls[contender] = call = build(w)
        call(w.x)
        setup[contender] = time.perf_counter() - start
        label = f"{name}, {contender}"
        if contender == "by_hand":
            gradients = [call(x)[1].copy() for x in points]
            check_differences(label, w, gradients[0])
        errors[contender] = 0.0
        for x, value, gradient in zip(points, values, gradients, strict=True):
            got = call(x)
            errors[contender] = max(
                errors[contender],
                check(f"{label}, value", got[0], value),
                check(f"{label}, gradient", got[1], gradient),
            )

    samples: dict[str, list[float]] = {contender: [] for contender in calls}
    for _ in range(rounds):
        for contender, call in calls.items():
            samples[contender].append(1e6 * time_round(call, points))
    us = {contender: min(times) for contender, times in samples.items()}
    best_peer = min((peer for peer in PEERS if peer in us), key=us.__getitem__, default=None)
    known = us | ({"best_peer": us[best_peer]} if best_peer else {})
    return {
        "us": us,
        "median_us": {contender: statistics.median(t) for contender, t in samples.items()},
        "setup_s": setup,
        "error": errors,
        "skipped": skipped,
        "best_peer": best_peer,
        "ratios": {f"{a}/{b}": known[a] / known[b] for a, b in RATIOS if a in known and b in known},
    }


def print_table(title: str, results: Mapping[str, dict[str, Any]], key: str) -> None:
    present = dict.fromkeys(column for result in results.values() for column in result[key])
    order = ["numpy", *PORTED, *OURS, *(f"{a}/{b}" for a, b in RATIOS)]
    widths = {column: max(len(column), 9) + 2 for column in order if column in present}
    if not widths:
        return
    print(f"\n{title:<18}" + "".join(column.rjust(width) for column, width in widths.items()))
    for name, result in results.items():
        cells = {
            c: f"{v:,.{2 if v < 10 else 1 if v < 100 else 0}f}" for c, v in result[key].items()
        }
        print(f"{name:<18}" + "".join(cells.get(c, "-").rjust(w) for c, w in widths.items()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    peers = [peer for peer in args.peers.split(",") if peer]
    if unknown := (set(args.workloads) - set(WORKLOADS)) | (set(peers) - {*PORTED, *OURS}):
        parser.error(f"unknown workload or peer: {', '.join(sorted(unknown))}")

    note = partial(print, file=sys.stderr, flush=True)
    results, failures = {}, []
    for name in args.workloads or WORKLOADS:
        note(f"measuring {name}")
        try:
            results[name] = measure(name, [*peers, *OURS], rounds=args.rounds)
        except Mismatch as error:
            failures.append(error)
    print_table("µs per call", results, "us")
    print_table("set-up seconds", results, "setup_s")
    print_table("time ratios", results, "ratios")
    for ratio in (f"{a}/{b}" for a, b in RATIOS):
        if found := [r["ratios"][ratio] for r in results.values() if ratio in r["ratios"]]:
            print(f"geometric mean of {ratio}: {statistics.geometric_mean(found):.2f}")
    sys.stdout.flush()
    skipped = {item for result in results.values() for item in result["skipped"].items()}
    for contender, reason in sorted(skipped):
        note(f"skipped {contender}: {reason}")
    for failure in failures:
        note(f"MISMATCH {failure}")
    if args.json:
        args.json.write_text(json.dumps(results, indent=2) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
