"""Python loops over scalars and small arrays. Their ports are scans or array code."""

import math

import numpy as np

from benchmarks.further.program import Program, seeded


def hidden_markov(n=500, states=8, symbols=5):
    rng = seeded("hidden_markov")
    seen = rng.integers(symbols, size=n)

    def matrices(xp, x):
        rows = xp.exp(x.reshape(states, states + symbols))
        moves, emits = rows[:, :states], rows[:, states:]
        return moves / moves.sum(1, keepdims=True), emits / emits.sum(1, keepdims=True)

    def f(x):
        moves, emits = matrices(np, x)
        belief, total = np.ones(states) / states, 0.0
        for symbol in seen:
            belief = (belief @ moves) * emits[:, symbol]
            evidence = belief.sum()
            total += np.log(evidence)
            belief = belief / evidence
        return -total

    def port(k, x):
        moves, emits = matrices(k.np, x)

        def step(belief, likelihood):
            belief = (belief @ moves) * likelihood
            return belief / belief.sum(), belief.sum()

        return -k.np.log(k.scan(step, k.np.ones(states) / states, emits.T[seen])[1]).sum()

    return Program(f, rng.normal(size=states * (states + symbols)), port)


def recurrent_network(n=200, hidden=32, features=12):
    rng = seeded("recurrent_network")
    inputs, targets = rng.normal(size=(n, features)), rng.normal(size=n)

    def unpack(xp, x):
        own, fed, readout = xp.split(x, [hidden**2, hidden * (hidden + features)])
        return own.reshape(hidden, hidden), fed.reshape(hidden, features), readout

    def f(x):
        own, fed, readout = unpack(np, x)
        h, loss = np.zeros(hidden), 0.0
        for t in range(n):
            h = np.tanh(own @ h + fed @ inputs[t])
            loss += (readout @ h - targets[t]) ** 2
        return loss

    def port(k, x):
        own, fed, readout = unpack(k.np, x)

        def step(h, drive):
            return (k.np.tanh(own @ h + drive),) * 2

        states = k.scan(step, k.np.zeros(hidden), inputs @ fed.T)[1]
        return k.np.sum((states @ readout - targets) ** 2)

    return Program(f, 0.1 * rng.normal(size=hidden * (hidden + features + 1)), port)


def plate(side=32, steps=100):
    def change(u):
        middle = u[1:-1, 1:-1]
        spread = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * middle
        return 0.1 * spread - 0.01 * middle**3

    def f(x):
        u = x.reshape(side, side).copy()
        for _ in range(steps):
            u[1:-1, 1:-1] += change(u)
        return np.sum(u**2)

    def port(k, x):
        def step(u, _):
            return (u + k.np.pad(change(u), 1), None)

        return k.np.sum(k.scan(step, x.reshape(side, side), length=steps)[0] ** 2)

    return Program(f, seeded("plate").uniform(size=side**2), port)


def burgers(n=200, steps=200):
    def advance(xp, u):
        left, right = xp.roll(u, 1), xp.roll(u, -1)
        return u - 0.1 * u * (u - left) + 0.1 * (right - 2 * u + left)

    def f(u):
        for _ in range(steps):
            u = advance(np, u)
        return np.sum(u**2)

    def port(k, u):
        return k.np.sum(k.scan(lambda u, _: (advance(k.np, u), None), u, length=steps)[0] ** 2)

    return Program(f, seeded("burgers").uniform(size=n), port)


def wave(n=200, steps=300):
    rng = seeded("wave")
    pulse, heard = np.exp(-0.01 * (np.arange(n) - 60.0) ** 2), 0.1 * rng.normal(size=steps)

    def f(speed):
        old, u, misfit = pulse.copy(), pulse.copy(), 0.0
        for t in range(steps):
            new = np.zeros(n)
            new[1:-1] = 2 * u[1:-1] - old[1:-1] + speed**2 * (u[2:] - 2 * u[1:-1] + u[:-2])
            old, u = u, new
            misfit += (u[n // 2] - heard[t]) ** 2
        return misfit

    def port(k, speed):
        def step(state, _):
            old, u = state
            new = k.np.pad(2 * u[1:-1] - old[1:-1] + speed**2 * k.np.diff(u, 2), 1)
            return (u, new), new[n // 2]

        return k.np.sum((k.scan(step, (pulse, pulse), length=steps)[1] - heard) ** 2)

    return Program(f, rng.uniform(0.5, 0.7, n - 2), port)


def pair_loop(n=30):
    first, second = np.triu_indices(n, 1)

    def f(x):
        positions, energy = x.reshape(n, 3), 0.0
        for i in range(n):
            for j in range(i + 1, n):
                gap = positions[i] - positions[j]
                energy += 1 / np.sqrt(gap @ gap)
        return energy

    def port(k, x):
        squares = sum((c[first] - c[second]) ** 2 for c in x.reshape(n, 3).T)
        return k.np.sum(1 / k.np.sqrt(squares))

    return Program(f, seeded("pair_loop").normal(size=3 * n), port)


def triangle(n=120):
    below = np.tri(n, k=-1)

    def f(x):
        total = 0.0
        for i in range(n):
            row = x[i] ** 2
            for j in range(i):
                row += math.exp(-((x[i] - x[j]) ** 2))
            total += math.log(1 + row)
        return total

    def port(k, x):
        return k.np.log1p(x**2 + (below * k.np.exp(-((x[:, None] - x) ** 2))).sum(1)).sum()

    return Program(f, seeded("triangle").normal(size=n), port)


def epidemic(days=100, substeps=10):
    cases = seeded("epidemic").uniform(size=days)

    def advance(p, well, ill):
        infections = 0.1 * p[0] * well * ill
        return well - infections, ill + infections - 0.1 * p[1] * ill

    def f(p):
        well, ill, loss = 0.99, 0.01, 0.0
        for t in range(days * substeps):
            well, ill = advance(p, well, ill)
            if t % substeps == 0:
                loss += (p[2] * ill - cases[t // substeps]) ** 2
        return loss

    def port(k, p):
        def step(state, _):
            return (new := advance(p, *state), new[1])

        ill = k.scan(step, (0.99, 0.01), length=days * substeps)[1]
        return k.np.sum((p[2] * ill[::substeps] - cases) ** 2)

    return Program(f, np.array([0.4, 0.1, 2.0]), port)


def pendulum(steps=1000):
    angles = seeded("pendulum").normal(size=steps)

    def f(p):
        angle, speed, loss = p[0], p[1], 0.0
        for t in range(steps):
            speed += 0.01 * (-p[2] * math.sin(angle) - p[3] * speed)
            angle += 0.01 * speed
            loss += (angle - angles[t]) ** 2
        return loss

    def port(k, p):
        def step(state, _):
            angle, speed = state
            speed += 0.01 * (-p[2] * k.np.sin(angle) - p[3] * speed)
            angle += 0.01 * speed
            return (angle, speed), angle

        return k.np.sum((k.scan(step, (p[0], p[1]), length=steps)[1] - angles) ** 2)

    return Program(f, np.array([1.0, 0.1, 9.8, 0.2]), port)


def lorenz96(n=40, steps=100):
    def advance(xp, u, forcing):
        def rhs(u):
            return (xp.roll(u, -1) - xp.roll(u, 2)) * xp.roll(u, 1) - u + forcing

        k1 = rhs(u)
        k2 = rhs(u + 0.005 * k1)
        k3 = rhs(u + 0.005 * k2)
        k4 = rhs(u + 0.01 * k3)
        return u + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def f(x):
        u = x[1:]
        for _ in range(steps):
            u = advance(np, u, x[0])
        return np.sum(u**2)

    def port(k, x):
        def step(u, _):
            return (advance(k.np, u, x[0]), None)

        return k.np.sum(k.scan(step, x[1:], length=steps)[0] ** 2)

    return Program(f, 3 + seeded("lorenz96").normal(size=n + 1), port)


def seasonal_smoothing(n=1000, period=12):
    series = 10 + seeded("seasonal_smoothing").normal(size=n)

    def update(p, level, trend, season, y):
        error = y - (level + trend + season)
        return level + trend + p[0] * error, trend + p[1] * error, season + p[2] * error, error

    def f(p):
        level, trend, seasons, loss = series[0], 0.0, list(p[3:]), 0.0
        for t in range(n):
            level, trend, season, error = update(p, level, trend, seasons[t], series[t])
            seasons.append(season)
            loss += error**2
        return loss

    def port(k, p):
        def step(state, y):
            level, trend, seasons = state
            level, trend, season, error = update(p, level, trend, seasons[0], y)
            return (level, trend, k.np.append(seasons[1:], season)), error

        return k.np.sum(k.scan(step, (series[0], 0.0, p[3:]), series)[1] ** 2)

    return Program(f, np.r_[0.3, 0.02, 0.1, np.linspace(-1, 1, period)], port)


def arma(n=2000):
    y = seeded("arma").normal(size=n)

    def f(p):
        e = np.zeros(n)
        for t in range(2, n):
            e[t] = (
                y[t] - p[0] - p[1] * y[t - 1] - p[2] * y[t - 2] - p[3] * e[t - 1] - p[4] * e[t - 2]
            )
        return n * np.log(np.mean(e**2))

    def port(k, p):
        def step(last, surprise):
            e = surprise - p[3] * last[0] - p[4] * last[1]
            return (e, last[0]), e

        e = k.scan(step, (0.0, 0.0), y[2:] - p[0] - p[1] * y[1:-1] - p[2] * y[:-2])[1]
        return n * k.np.log(k.np.sum(e**2) / n)

    return Program(f, np.array([0.1, 0.4, 0.1, 0.3, -0.2]), port)


def missing_data(n=2000):
    rng = seeded("missing_data")
    series = np.where(rng.uniform(size=n) < 0.15, np.nan, rng.normal(size=n))

    def f(p):
        mean, variance, nll = 0.0, 1.0, 0.0
        for y in series:
            mean, variance = p[0] * mean, p[0] ** 2 * variance + p[1]
            if not np.isnan(y):
                spread, surprise = variance + p[2], y - mean
                nll += np.log(spread) + surprise**2 / spread
                gain = variance / spread
                mean, variance = mean + gain * surprise, (1 - gain) * variance
        return nll

    def port(k, p):
        def step(state, row):
            (mean, variance), (y, is_seen) = state, row
            mean, variance = p[0] * mean, p[0] ** 2 * variance + p[1]
            spread, surprise = variance + p[2], y - mean
            gain = is_seen * variance / spread
            return (mean + gain * surprise, (1 - gain) * variance), (spread, surprise)

        seen = 1.0 * ~np.isnan(series)
        spread, surprise = k.scan(step, (0.0, 1.0), (np.nan_to_num(series), seen))[1]
        return k.np.sum(seen * (k.np.log(spread) + surprise**2 / spread))

    return Program(f, np.array([0.8, 0.3, 0.5]), port)


def row_by_row(n=2000, d=12):
    rng = seeded("row_by_row")
    X, is_positive = rng.normal(size=(n, d)), rng.uniform(size=n) < 0.5

    def f(w):
        total = 0.0
        for i in range(n):
            p = 1 / (1 + math.exp(-(X[i] @ w)))
            total -= math.log(p) if is_positive[i] else math.log(1 - p)
        return total

    def port(k, w):
        return k.np.log1p(k.np.exp(np.where(is_positive, -1.0, 1.0) * (X @ w))).sum()

    return Program(f, 0.3 * rng.normal(size=d), port)


def tridiagonal(n=500):
    load = seeded("tridiagonal").normal(size=n)

    def f(diagonal):
        c, d = np.zeros(n), np.zeros(n)
        c[0], d[0] = -1 / diagonal[0], load[0] / diagonal[0]
        for i in range(1, n):
            pivot = diagonal[i] + c[i - 1]
            c[i], d[i] = -1 / pivot, (load[i] + d[i - 1]) / pivot
        for i in range(n - 2, -1, -1):
            d[i] -= c[i] * d[i + 1]
        return np.sum(d**2)

    def port(k, diagonal):
        def down(last, row):
            pivot = row[0] + last[0]
            return ((-1 / pivot, (row[1] + last[1]) / pivot),) * 2

        rows = k.scan(down, (0.0, 0.0), (diagonal, load))[1]

        def up(last, row):
            return (row[1] - row[0] * last,) * 2

        return k.np.sum(k.scan(up, 0.0, rows, reverse=True)[1] ** 2)

    return Program(f, seeded("diagonal").uniform(2.5, 3, n), port)


def linear_system(n=150, states=8, sensors=6):
    rng = seeded("linear_system")
    ys, H = rng.normal(size=(n, sensors)), rng.normal(size=(sensors, states))

    def update(xp, x, m, P, y):
        A = x[: states**2].reshape(states, states)
        m, P = A @ m, A @ P @ A.T + xp.exp(x[-2]) * np.eye(states)
        v, S = y - H @ m, H @ P @ H.T + xp.exp(x[-1]) * np.eye(sensors)
        inverse = xp.linalg.inv(S)
        K = P @ H.T @ inverse
        return m + K @ v, P - K @ S @ K.T, xp.linalg.slogdet(S)[1] + v @ inverse @ v

    def f(x):
        m, P, nll = np.zeros(states), np.eye(states), 0.0
        for y in ys:
            m, P, term = update(np, x, m, P, y)
            nll += term
        return nll

    def port(k, x):
        def step(state, y):
            m, P, term = update(k.np, x, *state, y)
            return (m, P), term

        return k.scan(step, (np.zeros(states), np.eye(states)), ys)[1].sum()

    return Program(f, np.r_[0.2 * rng.normal(size=states**2), -1, -1], port)


def q_learning(n=800):
    """Choices in a two-armed bandit, with separate learning rates for wins and losses."""
    rng = seeded("q_learning")
    choices, rewards = rng.integers(2, size=n), 1.0 * (rng.uniform(size=n) < 0.6)
    chosen = np.eye(2)[choices]

    def f(p):
        win_rate, loss_rate, beta, bias = p
        q, nll = np.zeros(2), 0.0
        for choice, reward in zip(choices, rewards, strict=True):
            right = 1 / (1 + np.exp(-beta * (q[1] - q[0]) - bias))
            nll -= np.log(right if choice == 1 else 1 - right)
            rate = win_rate if reward > 0 else loss_rate
            q[choice] += rate * (reward - q[choice])
        return nll

    def port(k, p):
        rates = chosen * k.np.where(rewards > 0, p[0], p[1])[:, None]

        def step(q, trial):
            return q + trial[0] * (trial[1] - q), q

        q = k.scan(step, k.np.zeros(2), (rates, rewards))[1]
        logit = p[2] * (q[:, 1] - q[:, 0]) + p[3]
        return k.np.logaddexp(0.0, (1.0 - 2 * choices) * logit).sum()

    return Program(f, np.array([0.3, 0.15, 2.0, 0.1]), port)


PROGRAMS = [
    *(hidden_markov, recurrent_network, plate, burgers, wave, pair_loop, triangle, epidemic),
    *(pendulum, lorenz96, seasonal_smoothing, arma, missing_data, row_by_row, tridiagonal),
    *(linear_system, q_learning),
]
