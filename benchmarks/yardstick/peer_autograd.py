"""The workloads in HIPS autograd: vectorised where possible, with lists in place of mutation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.scipy.special import logsumexp

from benchmarks.workloads import Workload

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
Objective = Callable[[Any], Any]


def build(port: Callable[[Workload], Objective], w: Workload) -> ValueAndGradient:
    return autograd.value_and_grad(port(w))


def rosenbrock(w: Workload) -> Objective:
    def f(x: Any) -> Any:
        head = x[:-1]
        a, b = x[1:] - head * head, 1.0 - head
        return 100.0 * anp.dot(a, a) + anp.dot(b, b)

    return f


def garch(w: Workload) -> Objective:
    def f(p: Any) -> Any:
        mu, omega, alpha, beta = p
        squares = (w.data["returns"] - mu) ** 2
        history = [1.0]
        for drive in omega + alpha * squares[:-1]:
            history.append(drive + beta * history[-1])
        var = anp.array(history)
        return 0.5 * anp.sum(math.log(2 * math.pi) + anp.log(var) + squares / var)

    return f


def lotka_volterra(w: Workload) -> Objective:
    observed, dt = w.data["observed"], w.data["dt"]

    def f(x: Any) -> Any:
        growth, coupling = anp.array([x[0], -x[2]]), anp.array([-x[1], x[3]])

        def rhs(u: Any) -> Any:
            return u * (growth + coupling * u[::-1])

        u, path = x[4:], []
        for _ in observed:
            k1 = rhs(u)
            k2 = rhs(u + dt / 2 * k1)
            k3 = rhs(u + dt / 2 * k2)
            k4 = rhs(u + dt * k3)
            u = u + dt / 6 * (k1 + k4 + 2 * (k2 + k3))
            path.append(u)
        return anp.sum((anp.array(path) - observed) ** 2)

    return f


def kalman(w: Workload) -> Objective:
    ys, H, dot = w.data["ys"], w.data["H"], anp.dot

    def f(x: Any) -> Any:
        A, Q, R = x[:16].reshape(4, 4), anp.diag(anp.exp(x[16:20])), anp.diag(anp.exp(x[20:]))
        At, m, P, total = A.T, np.zeros(4), np.eye(4), 0.0
        for y in ys:
            m, P = dot(A, m), dot(dot(A, P), At) + Q
            HP = dot(H, P)
            v, S = y - dot(H, m), dot(HP, H.T) + R
            inverse = anp.linalg.inv(S)
            K = dot(inverse, HP).T
            total = total + anp.linalg.slogdet(S)[1] + dot(v, dot(inverse, v))
            m, P = m + dot(K, v), P - dot(K, HP)
        return 0.5 * total

    return f


def heat(w: Workload) -> Objective:
    edge = np.zeros(1)

    def f(log_k: Any) -> Any:
        k, u = 0.2 * anp.exp(log_k), w.data["start"]
        for _ in range(w.data["steps"]):
            flux = k * (u[1:] - u[:-1])
            u = u + anp.concatenate([edge, flux[1:] - flux[:-1], edge])
        return anp.sum((u - w.data["target"]) ** 2)

    return f


def eight_schools(w: Workload) -> Objective:
    y, sigma = w.data["y"], w.data["sigma"]

    def f(x: Any) -> Any:
        mu, log_tau, z = x[0], x[1], x[2:]
        tau = anp.exp(log_tau)
        r = (y - (mu + tau * z)) / sigma
        prior = mu * mu / 50 + anp.log1p(tau * tau / 25) - log_tau
        return prior + 0.5 * (anp.dot(z, z) + anp.dot(r, r))

    return f


def logistic(w: Workload) -> Objective:
    X, y = w.data["X"], w.data["y"]

    def f(x: Any) -> Any:
        z = anp.dot(X, x)
        return anp.sum(anp.logaddexp(0.0, z)) - anp.dot(y, z) + 0.5 * anp.dot(x, x)

    return f


def multilevel(w: Workload) -> Objective:
    group, t, y = w.data["group"], w.data["t"], w.data["y"]
    slope = group + len(w.x) // 2

    def f(x: Any) -> Any:
        effects, log_s = x[:-1], x[-1]
        r = y - x[group] - x[slope] * t
        squares = anp.dot(r, r) * anp.exp(-2 * log_s) + anp.dot(effects, effects)
        return 0.5 * squares + len(y) * log_s

    return f


def lennard_jones(w: Workload) -> Objective:
    def f(x: Any) -> Any:
        r2 = w.data["eye"]
        for axis in range(3):
            gap = x[axis::3, None] - x[axis::3]
            r2 = r2 + gap * gap
        inv6 = 1.0 / (r2 * r2 * r2)
        return 2.0 * anp.sum(inv6 * (inv6 - 1.0))

    return f


def mixture(w: Workload) -> Objective:
    columns, k = np.ascontiguousarray(w.data["points"].T), w.data["k"]
    d, n = columns.shape

    def f(x: Any) -> Any:
        logits, (means, log_scale) = x[:k], x[k:].reshape(2, k, d, 1)
        z = (columns - means) * anp.exp(-log_scale)
        joint = logits[:, None] - anp.sum(log_scale, axis=1) - 0.5 * anp.sum(z * z, axis=1)
        return n * logsumexp(logits) - anp.sum(logsumexp(joint, axis=0))

    return f


def matmul_sum(w: Workload) -> Objective:
    n = math.isqrt(len(w.x) // 2)

    def f(x: Any) -> Any:
        a, b = x.reshape(2, n, n)
        return anp.sum(a.T @ b + a @ b.T)

    return f


def mlp(w: Workload) -> Objective:
    X, labels, h = w.data["X"], w.data["labels"], w.data["h"]
    n, d = X.shape
    cuts, rows = np.cumsum([d * h, h, h * 10]), np.arange(n)

    def f(x: Any) -> Any:
        W1, b1, W2, b2 = anp.split(x, cuts)
        z = anp.tanh(X @ W1.reshape(d, h) + b1) @ W2.reshape(h, 10) + b2
        return anp.mean(logsumexp(z, axis=1) - z[rows, labels])

    return f


OBJECTIVES = {
    "rosenbrock_loop": rosenbrock,
    "garch": garch,
    "lotka_volterra": lotka_volterra,
    "kalman": kalman,
    "heat": heat,
    "eight_schools": eight_schools,
    "logistic": logistic,
    "multilevel": multilevel,
    "rosenbrock_vector": rosenbrock,
    "lennard_jones": lennard_jones,
    "mixture": mixture,
    "matmul_sum": matmul_sum,
    "mlp": mlp,
}
PORTS: dict[str, Callable[[Workload], ValueAndGradient]] = {
    name: partial(build, port) for name, port in OBJECTIVES.items()
}
