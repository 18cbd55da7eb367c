"""Scripts of many fits, with one import changed, against SciPy's finite differences.

    python -m benchmarks.whole_jobs [job ...]

Each side of each job runs in a fresh process, and is timed from after SciPy's import. So ours pays
for its own import, for loading its compiler, and for every recording.
"""

import importlib
import json
import subprocess
import sys
import time

import joblib
import numpy as np
import scipy.optimize  # noqa: F401  (so that neither side pays for it)


def line(energy, area, centre, width, slope):
    return area * width / ((energy - centre) ** 2 + width**2) + slope * np.exp(-energy)


def fit_line(optimize, points, seed, **options):
    energy = np.linspace(0, 10, points)
    counts = line(energy, 3, 5.2, 0.8, 1) + np.random.default_rng(seed).normal(0, 0.1, points)
    return optimize.curve_fit(line, energy, counts, [2, 5, 1, 0.5], **options)[0]


def one_fit(optimize):
    return fit_line(optimize, 200, 0)


def small_fits(optimize):
    return [fit_line(optimize, 200, seed) for seed in range(3000)]


def bounded_fits(optimize):
    return [fit_line(optimize, 200, seed, bounds=(0, 10)) for seed in range(500)]


def large_fits(optimize):
    return [fit_line(optimize, 50_000, seed) for seed in range(100)]


def ragged_fits(optimize):
    return [fit_line(optimize, 100 + seed, seed) for seed in range(300)]


def bootstrap(optimize):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1000, 12))
    signs = np.sign(0.3 * features.sum(axis=1) + rng.logistic(size=1000))

    def fit(a, b):
        def loss(w):
            return np.mean(np.log1p(np.exp(-b * (a @ w))))

        return optimize.minimize(loss, np.zeros(12), method="L-BFGS-B").x

    return [fit(features[rows], signs[rows]) for rows in rng.integers(1000, size=(500, 1000))]


def swings(p):
    angle, speed, angles = p[0], 0.0, []
    for _ in range(400):
        speed -= 0.01 * (p[1] * np.sin(angle) + p[2] * speed)
        angle += 0.01 * speed
        angles.append(angle)
    return np.array(angles)


def fit_swings(package, observed, seed):
    start = [1, 4, 0.5] * np.random.default_rng(seed).uniform(0.9, 1.1, 3)
    minimize = importlib.import_module(package).minimize
    return minimize(lambda p: np.sum((swings(p) - observed) ** 2), start, method="L-BFGS-B").x


def multistart(optimize):
    observed, task = swings([1, 4, 0.5]), joblib.delayed(fit_swings)
    return joblib.Parallel(2)(task(optimize.__name__, observed, seed) for seed in range(200))


JOBS = one_fit, small_fits, bounded_fits, large_fits, ragged_fits, bootstrap, multistart


def timed(job, package):
    start = time.perf_counter()
    answers = globals()[job](importlib.import_module(f"{package}.optimize"))
    return time.perf_counter() - start, np.array(answers).tolist()


def in_a_new_process(job, package):
    script = f"from benchmarks.whole_jobs import *; print(json.dumps(timed({job!r}, {package!r})))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script]))


if __name__ == "__main__":
    for job in sys.argv[1:] or [job.__name__ for job in JOBS]:
        rounds = [[in_a_new_process(job, x) for x in ("scipy", "reversediff")] for _ in range(3)]
        np.testing.assert_allclose(rounds[0][1][1], rounds[0][0][1], rtol=1e-2, atol=1e-3)
        theirs, ours = (min(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
        print(f"{job:<14}SciPy {theirs:6.3f} s, ours {ours:6.3f} s, ratio {ours / theirs:.2f}")
