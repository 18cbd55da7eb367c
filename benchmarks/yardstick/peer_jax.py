"""The workloads in JAX: float64, jit, lax.scan for recurrences and array forms elsewhere."""

import math
import os
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.workloads import Workload

# Compile each scan as one kernel instead of dispatching its operations one by one: up to ten
# times faster here. XLA reads this once, so import this module before running anything in JAX.
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {WHOLE_LOOPS}".strip()
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # The caller waits for every result.

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
Objective = Callable[[Array], Array]
Options = dict[str, str | bool]

# Per-workload XLA settings, kept where they measured faster than the defaults.
NO_YNNPACK: Options = {"xla_cpu_experimental_ynn_fusion_type": ""}
OLD_EMITTERS: Options = {"xla_cpu_use_fusion_emitters": False}

recompute = partial(jax.checkpoint, prevent_cse=False)  # Cheaper than storing a step's residuals.


def build(port: Callable[[Workload], Objective], options: Options, w: Workload) -> ValueAndGradient:
    both = jax.value_and_grad(port(w))
    if w.x.size > 10_000:
        separate = jax.jit(both, compiler_options=options)

        def call(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = separate(x)
            return float(np.asarray(value)), np.asarray(gradient)

        return call

    # Each output array costs microseconds to hand over, so small results travel as one.
    packed = jax.jit(lambda x: jnp.hstack(both(x)), compiler_options=options)

    def call_packed(x: np.ndarray) -> tuple[float, np.ndarray]:
        out = np.asarray(packed(x))
        return float(out[0]), out[1:]

    return call_packed


def rosenbrock(w: Workload) -> Objective:
    return lambda x: jnp.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def garch(w: Workload) -> Objective:
    def f(p: Array) -> Array:
        mu, omega, alpha, beta = p
        squares = (w.data["returns"] - mu) ** 2
        drives = omega + alpha * squares
        _, var = lax.scan(lambda v, drive: (drive + beta * v, v), 1.0, drives, unroll=4)
        return 0.5 * jnp.sum(math.log(2 * math.pi) + jnp.log(var) + squares / var)

    return f


def lotka_volterra(w: Workload) -> Objective:
    observed, dt = w.data["observed"], w.data["dt"]

    def f(x: Array) -> Array:
        growth, coupling = jnp.array([x[0], -x[2]]), jnp.array([-x[1], x[3]])

        def rhs(u: Array) -> Array:
            return u * (growth + coupling * u[::-1])

        @recompute
        def step(u: Array, _: None) -> tuple[Array, Array]:
            k1 = rhs(u)
            k2 = rhs(u + dt / 2 * k1)
            k3 = rhs(u + dt / 2 * k2)
            k4 = rhs(u + dt * k3)
            u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return u, u

        _, path = lax.scan(step, x[4:], length=len(observed))
        return jnp.sum((path - observed) ** 2)

    return f


def kalman(w: Workload) -> Objective:
    """The 2x2 inverse is written out: a LAPACK call per step costs more than the filter."""
    ys, H = w.data["ys"], w.data["H"]

    def f(x: Array) -> Array:
        A, Q, R = x[:16].reshape(4, 4), jnp.diag(jnp.exp(x[16:20])), jnp.diag(jnp.exp(x[20:]))

        @recompute
        def step(state: tuple[Array, Array], y: Array) -> tuple[tuple[Array, Array], Array]:
            m, P = state
            m, P = A @ m, A @ P @ A.T + Q
            HP = H @ P
            v, S = y - H @ m, HP @ H.T + R
            det = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
            inverse = S[::-1, ::-1].T * np.array([[1.0, -1.0], [-1.0, 1.0]]) / det
            K = (inverse @ HP).T
            return (m + K @ v, P - K @ HP), jnp.log(det) + v @ inverse @ v

        return 0.5 * jnp.sum(lax.scan(step, (jnp.zeros(4), jnp.eye(4)), ys)[1])

    return f


def heat(w: Workload) -> Objective:
    def f(log_k: Array) -> Array:
        k = 0.2 * jnp.exp(log_k)

        def step(u: Array, _: None) -> tuple[Array, None]:
            return u + jnp.pad(jnp.diff(k * jnp.diff(u)), 1), None

        u, _ = lax.scan(step, w.data["start"], length=w.data["steps"])
        return jnp.sum((u - w.data["target"]) ** 2)

    return f


def eight_schools(w: Workload) -> Objective:
    y, sigma = w.data["y"], w.data["sigma"]

    def f(x: Array) -> Array:
        mu, log_tau, z = x[0], x[1], x[2:]
        tau = jnp.exp(log_tau)
        prior = 0.5 * (mu / 5) ** 2 + jnp.log1p((tau / 5) ** 2) - log_tau
        return prior + 0.5 * jnp.sum(z**2 + ((y - (mu + tau * z)) / sigma) ** 2)

    return f


def logistic(w: Workload) -> Objective:
    X, y = w.data["X"], w.data["y"]

    def f(x: Array) -> Array:
        z = X @ x
        return jnp.sum(jnp.logaddexp(0.0, z) - y * z) + 0.5 * x @ x

    return f


def multilevel(w: Workload) -> Objective:
    group, t, y = w.data["group"].astype(np.int32), w.data["t"], w.data["y"]

    def f(x: Array) -> Array:
        a, b = (v.at[group].get(mode="promise_in_bounds") for v in x[:-1].reshape(2, -1))
        squares = jnp.sum((y - a - b * t) ** 2) * jnp.exp(-2 * x[-1]) + jnp.sum(x[:-1] ** 2)
        return 0.5 * squares + len(y) * x[-1]

    return f


def lennard_jones(w: Workload) -> Objective:
    def f(x: Array) -> Array:
        r2 = w.data["eye"] + sum((c[:, None] - c) ** 2 for c in x.reshape(-1, 3).T)
        inv6 = (1.0 / r2) ** 3
        return 2.0 * jnp.sum(inv6**2 - inv6)

    return f


def mixture(w: Workload) -> Objective:
    columns, k = np.ascontiguousarray(w.data["points"].T), w.data["k"]
    d, n = columns.shape

    def f(x: Array) -> Array:
        logits, (means, log_scale) = x[:k], x[k:].reshape(2, k, d, 1)
        z = (columns - means) * jnp.exp(-log_scale)
        joint = logits[:, None] - jnp.sum(log_scale, axis=1) - 0.5 * jnp.sum(z**2, axis=1)
        return n * jax.nn.logsumexp(logits) - jnp.sum(jax.nn.logsumexp(joint, axis=0))

    return f


def matmul_sum(w: Workload) -> Objective:
    n = math.isqrt(len(w.x) // 2)

    def f(x: Array) -> Array:
        a, b = (half.reshape(n, n) for half in jnp.split(x, 2))
        return jnp.sum(a.T @ b + a @ b.T)

    return f


def mlp(w: Workload) -> Objective:
    X, labels, h = w.data["X"], w.data["labels"], w.data["h"]
    d, one_hot = X.shape[1], np.eye(10)[labels]

    def f(x: Array) -> Array:
        W1, b1, W2, b2 = jnp.split(x, np.cumsum([d * h, h, h * 10]))
        z = jnp.tanh(X @ W1.reshape(d, h) + b1) @ W2.reshape(h, 10) + b2
        return -jnp.sum(jax.nn.log_softmax(z) * one_hot) / len(X)

    return f


PORTS: dict[str, Callable[[Workload], ValueAndGradient]] = {
    "rosenbrock_loop": partial(build, rosenbrock, {}),
    "garch": partial(build, garch, {}),
    "lotka_volterra": partial(build, lotka_volterra, {}),
    "kalman": partial(build, kalman, {}),
    "heat": partial(build, heat, {}),
    "eight_schools": partial(build, eight_schools, {}),
    "logistic": partial(build, logistic, NO_YNNPACK),
    "multilevel": partial(build, multilevel, {}),
    "rosenbrock_vector": partial(build, rosenbrock, NO_YNNPACK | OLD_EMITTERS),
    "lennard_jones": partial(build, lennard_jones, {}),
    "mixture": partial(build, mixture, {}),
    "matmul_sum": partial(build, matmul_sum, {}),
    "mlp": partial(build, mlp, {}),
}
