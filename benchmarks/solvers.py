"""Models that call SciPy's solvers, each against one plain call of itself."""

import time
import timeit
import tracemalloc
from functools import partial

import numpy as np
from scipy import integrate, optimize, sparse
from scipy.sparse.linalg import spsolve

import reversediff as rd


def epidemic():
    days = np.arange(1.0, 121)
    cases = 0.05 * np.exp(-(((days - 60) / 20) ** 2))

    def rates(t, u, contact, onset, recovery):
        new = contact * u[0] * u[2]
        return [-new, new - onset * u[1], onset * u[1] - recovery * u[2]]

    def f(p):
        start, options = [1 - p[3], p[3], 0], {"args": tuple(p[:3]), "rtol": 1e-7, "atol": 1e-10}
        run = integrate.solve_ivp(rates, (0, 120), start, t_eval=days, **options)
        return np.sum((run.y[2] - cases) ** 2)

    return f, np.array([0.45, 0.25, 0.2, 1e-3])


def enzyme():
    """Binding is ten thousand times as quick as turnover, so it is stiff."""
    times = np.linspace(1, 40, 20)

    def f(p):
        binding, release, turnover = np.exp(p)

        def rates(t, u):
            net = binding * u[0] * (0.1 - u[1]) - release * u[1]
            return [-net, net - turnover * u[1]]

        run = integrate.solve_ivp(rates, (0, 40), [1, 0], "Radau", times, rtol=1e-7, atol=1e-10)
        return np.sum((run.y[0] - np.exp(-times / 15)) ** 2)

    return f, np.log([2e4, 1e4, 1.0])


def orbit():
    times = np.linspace(0, 30, 80)

    def f(p):
        rate, eccentricity = p

        def kepler(angle, mean):
            return angle - eccentricity * np.sin(angle) - mean

        angles = [optimize.brentq(kepler, m - 1, m + 1, args=(m,)) for m in rate * times]
        return np.sum((np.cos(angles) - np.cos(0.5 * times)) ** 2)

    return f, np.array([0.52, 0.4])


def radiance():
    edges = np.linspace(0.5, 12, 41)

    def f(p):
        def planck(x):
            return x ** (3 + p[1]) / np.expm1(x / p[0])

        bands = [integrate.quad(planck, edges[k], edges[k + 1])[0] for k in range(40)]
        return np.sum((np.log(bands) + 0.3 * edges[1:]) ** 2)

    return f, np.array([1.4, 0.3])


def equilibrium():
    totals = np.linspace(0.2, 3, 20)

    def f(p):
        def balance(free, total):
            pair, trio = p[0] * free[0] * free[1], p[1] * free[0] * free[1] ** 2
            return [free[0] + pair + trio - 1, free[1] + pair + 2 * trio - total]

        return sum(optimize.fsolve(balance, [0.5, 0.5], args=(x,))[0] ** 2 for x in totals)

    return f, np.array([2.0, 0.7])


def membrane(side=50):
    line = sparse.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(side + 1, side))
    across = sparse.eye_array(side)
    slopes = sparse.vstack([sparse.kron(line, across), sparse.kron(across, line)]).tocsr()

    def f(tension):
        stiffness = slopes.T @ sparse.diags_array(tension) @ slopes
        return np.mean(spsolve(stiffness.tocsc(), np.ones(side**2)) ** 2)

    return f, np.random.default_rng(0).uniform(1, 2, slopes.shape[0])


def ring(end=100, rtol=1e-8, size=1000):
    """A parameter for each state, so that the gradient takes an adjoint."""
    start = np.random.default_rng(0).uniform(0, 1, size)

    def rates(t, u, decay):
        return np.tanh(np.roll(u, 1)) - decay * u + np.sin(t)

    def f(decay):
        run = integrate.solve_ivp(rates, (0, end), start, args=(decay,), rtol=rtol, atol=rtol / 100)
        return np.sum(run.y[:, -1] ** 2)

    return f, np.linspace(0.5, 0.8, size)


MODELS = {x.__name__: x for x in (epidemic, enzyme, orbit, radiance, equilibrium, membrane, ring)}


class Solvers:
    params = [list(MODELS)]
    param_names = ["model"]

    def setup(self, model):
        f, self.x = MODELS[model]()
        self.tape = rd.GradientTape(f, self.x, compile=True)
        self.tape.gradient(self.x)

    def time_gradient(self, model):
        at_two_points(self.tape.value_and_gradient, self.x)


def at_two_points(f, x):
    """So that nothing that was kept from one call can serve the next."""
    return f(x), f(1.01 * x)


def best_of(functions, x):
    """Microseconds for a call of each, from interleaved rounds."""
    calls = [partial(at_two_points, f, x) for f in functions]
    return 5e5 * np.min([[timeit.timeit(f, number=1) for f in calls] for _ in range(9)], axis=0)


def against_plain_calls():
    print("| Model | Plain call, µs | Value and gradient, µs | Ratio | Set-up, s |")
    for name, make in MODELS.items():
        (f, x), began = make(), time.perf_counter()
        tape = rd.GradientTape(f, x, compile=True)
        slope, set_up = tape.gradient(1.01 * x) @ x, time.perf_counter() - began
        assert np.isclose(slope, (f(1.0101 * x) - f(1.0099 * x)) / 2e-4, rtol=1e-3), name
        plain, ours = best_of([f, tape.value_and_gradient], x)
        print(f"| {name} | {plain:,.0f} | {ours:,.0f} | {ours / plain:.2f} | {set_up:.1f} |")


def adjoints():
    print("| End | rtol | Value, ms | Gradient / value | Peak, MB |")
    for end, rtol in (10, 1e-3), (10, 1e-8), (100, 1e-8), (1000, 1e-8), (10_000, 1e-8):
        f, x = ring(end, rtol)
        tape = rd.GradientTape(f, x, compile=True)
        value, gradient = best_of([tape.value, tape.gradient], x)
        tracemalloc.start()
        tape.gradient(x)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"| {end:,} | {rtol} | {value / 1e3:.2f} | {gradient / value:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    against_plain_calls()
    adjoints()
