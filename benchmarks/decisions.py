"""Models that decide as they go: `if` on the state, `while`, `break` and indexed updates."""

import math

import numpy as np

from benchmarks.workloads import Workload


def bucket(days: int = 3650) -> Workload:
    """Rainfall and runoff, with snow, a soil store that overflows and two outlets."""
    rng = np.random.default_rng(0)
    rain = rng.gamma(0.4, 8.0, days)
    temperature = 6 - 11 * np.cos(2 * np.pi * np.arange(days) / 365) + rng.normal(0, 3, days)
    observed = rng.gamma(2.0, 1.0, days)

    def f(p):
        freezing, melt_rate, capacity, threshold, fast, slow = p
        snow, soil, store, loss = 0.0, 50.0, 10.0, 0.0
        for t in range(days):
            if temperature[t] < freezing:
                snow += rain[t]
                water = 0.0
            else:
                melt = min(snow, melt_rate * (temperature[t] - freezing))
                snow -= melt
                water = rain[t] + melt
            soil += water - 0.02 * soil
            if soil > capacity:
                store += soil - capacity
                soil = capacity
            flow = slow * store
            if store > threshold:
                flow += fast * (store - threshold)
            store -= flow
            loss += (flow - observed[t]) ** 2
        return loss / days

    return Workload(f, np.array([0.5, 3.0, 120.0, 15.0, 0.3, 0.05]), {})


def kepler(n: int = 500) -> Workload:
    """An orbit fit that solves Kepler's equation to convergence for every observation."""
    rng = np.random.default_rng(1)
    times, speeds = np.sort(rng.uniform(0, 300, n)), rng.normal(0, 10, n)

    def f(p):
        period, eccentricity, amplitude, start = p
        loss = 0.0
        for i in range(n):
            mean = 2 * math.pi * (times[i] - start) / period
            anomaly, change = mean, 1.0
            while abs(change) > 1e-12:
                miss = anomaly - eccentricity * math.sin(anomaly) - mean
                change = miss / (1 - eccentricity * math.cos(anomaly))
                anomaly -= change
            cosine = math.cos(anomaly)
            loss += (
                amplitude * (cosine - eccentricity) / (1 - eccentricity * cosine) - speeds[i]
            ) ** 2
        return loss

    return Workload(f, np.array([37.0, 0.5, 12.0, 4.0]), {})


def robust(n: int = 5000) -> Workload:
    """A regression whose loss, in a helper with early returns, has three pieces."""
    rng = np.random.default_rng(2)
    u = rng.normal(size=n)
    y = 1 + 2 * u + rng.standard_t(2, n)

    def penalty(r):
        if abs(r) <= 1.0:
            return 0.5 * r * r
        if r > 6.0 or r < -6.0:
            return 5.5
        return abs(r) - 0.5

    def f(p):
        loss = 0.0
        for i in range(n):
            loss += penalty((y[i] - p[0] - p[1] * u[i]) / p[2])
        return loss + n * math.log(p[2])

    return Workload(f, np.array([0.9, 2.1, 1.2]), {})


def barrier(paths: int = 200, steps: int = 50) -> Workload:
    """A Monte Carlo option price, each path ending early if it falls through a barrier."""
    shocks = np.random.default_rng(3).normal(size=(paths, steps))

    def f(p):
        spot, volatility, rate = p
        dt, total = 1.0 / steps, 0.0
        for i in range(paths):
            price = spot
            for t in range(steps):
                price *= math.exp(
                    (rate - volatility**2 / 2) * dt + volatility * math.sqrt(dt) * shocks[i, t]
                )
                if price < 85.0:
                    break
            else:
                total += price - 100.0 if price > 100.0 else 0.0
        return math.exp(-rate) * total / paths

    return Workload(f, np.array([100.0, 0.25, 0.03]), {})


def lookup(steps: int = 4000) -> Workload:
    """A vehicle whose force comes from a table, at a cell that `int` picks from its speed."""
    rng = np.random.default_rng(4)
    force, throttle = 3.0 - 0.05 * np.arange(64) + rng.normal(0, 0.1, 64), rng.uniform(0, 1, steps)

    def f(p):
        gain, drag = p
        speed, loss = 5.3, 0.0
        for t in range(steps):
            cell = int(speed)
            pull = force[cell] + (speed - cell) * (force[cell + 1] - force[cell])
            speed += 0.1 * (gain * throttle[t] * pull - drag * speed * speed)
            loss += (speed - 20.0) ** 2
        return loss / steps

    return Workload(f, np.array([1.5, 0.004]), {})


def ratings(matches: int = 20_000, teams: int = 200) -> Workload:
    """Elo ratings: a recurrence that reads and writes where the data points."""
    rng = np.random.default_rng(5)
    home = rng.integers(teams, size=matches)
    away = (home + rng.integers(1, teams, size=matches)) % teams
    won = rng.integers(2, size=matches).astype(float)

    def f(p):
        k, advantage = p
        rating, loss = np.zeros(teams), 0.0
        for m in range(matches):
            chance = 1 / (1 + math.exp(rating[away[m]] - rating[home[m]] - advantage))
            loss += (won[m] - chance) ** 2
            rating[home[m]] += k * (won[m] - chance)
            rating[away[m]] -= k * (won[m] - chance)
        return loss

    return Workload(f, np.array([0.1, 0.2]), {})


DECISIONS = {build.__name__: build for build in (bucket, kepler, robust, barrier, lookup, ratings)}
