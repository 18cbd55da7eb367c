"""The workloads in CasADi, called through Function.buffer().

PORTS runs on CasADi's virtual machine: scalar graphs (SX) for loops and small models, matrix
graphs (MX) for large arrays. JIT_PORTS compiles generated C with gcc. It keeps recurrences
rolled (mapaccum over an SX step), since gcc needs minutes for their unrolled graphs.
"""

import math
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial

import casadi as ca
import numpy as np
from casadi import MX, SX

from benchmarks.workloads import Workload

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
Port = Callable[[Workload, MX], MX]


def compile_function(x: MX | SX, outputs: list[MX | SX], flags: str) -> ca.Function:
    with tempfile.TemporaryDirectory() as folder:
        source = ca.CodeGenerator("objective.c")
        source.add(ca.Function("objective", [x], outputs))
        options = {"flags": flags.split(), "directory": folder + os.sep, "cleanup": False}
        library = ca.Importer(source.generate(folder + os.sep), "shell", options)
        return ca.external("objective", library)


def build(port: Port, w: Workload, *, scalar: bool, flags: str = "") -> ValueAndGradient:
    symbol = MX.sym("x", w.x.size)
    y = port(w, symbol)
    if scalar:
        expanded = ca.Function("f", [symbol], [y]).expand()
        symbol = SX.sym("x", w.x.size)
        y = expanded(symbol)
    outputs = [y, ca.densify(ca.gradient(y, symbol))]
    if scalar:
        outputs = ca.cse(outputs)
    if flags:
        function = compile_function(symbol, outputs, flags)
    else:
        function = ca.Function("objective", [symbol], outputs)

    buffer, evaluate = function.buffer()
    point, value, gradient = np.empty_like(w.x), memoryview(np.empty(1)), np.empty_like(w.x)
    buffer.set_arg(0, memoryview(point))
    buffer.set_res(0, value)
    buffer.set_res(1, memoryview(gradient))

    def call(x: np.ndarray, _keep_alive: object = (function, buffer)) -> tuple[float, np.ndarray]:
        point[...] = x
        evaluate()
        return value[0], gradient

    return call


def gemm(a: MX, b: MX) -> MX:
    """CasADi 3.8 can hand a dense product to BLAS; earlier versions always use a triple loop."""
    return ca.mtimes(a, b, "blasfeo") if hasattr(ca, "has_blas") else a @ b


def rosenbrock(w: Workload, x: MX) -> MX:
    head = x[:-1]
    return 100.0 * ca.sumsqr(x[1:] - head**2) + ca.sumsqr(1.0 - head)


def garch(w: Workload, x: MX) -> MX:
    """A step covers a block of observations, which spreads the cost of the loop around it."""
    returns = w.data["returns"]
    n = len(returns)
    size = math.gcd(n, 40)
    start, block, p = SX.sym("start"), SX.sym("block", size), SX.sym("p", 4)
    mu, omega, alpha, beta = ca.vertsplit(p)
    var, total = start, 0
    for square in ca.vertsplit((block - mu) ** 2):
        total += ca.log(var) + square / var
        var = omega + alpha * square + beta * var
    run = ca.Function("step", [start, block, p], [var, total]).mapaccum(n // size)
    return 0.5 * (n * math.log(2 * math.pi) + ca.sum2(run(1.0, returns.reshape(-1, size).T, x)[1]))


def lotka_volterra(w: Workload, x: MX) -> MX:
    observed, dt = w.data["observed"], w.data["dt"]
    u, p = SX.sym("u", 2), SX.sym("p", 4)

    def rhs(u: SX) -> SX:
        return u * ca.vertcat(p[0] - p[1] * u[1], p[3] * u[0] - p[2])

    k1 = rhs(u)
    k2 = rhs(u + dt / 2 * k1)
    k3 = rhs(u + dt / 2 * k2)
    k4 = rhs(u + dt * k3)
    step = ca.Function("step", [u, p], [u + dt / 6 * (k1 + k4 + 2 * (k2 + k3))])
    return ca.sumsqr(step.mapaccum(len(observed))(x[4:], x[:4]) - observed.T)


def kalman(w: Workload, x: MX) -> MX:
    ys, H = w.data["ys"], ca.DM(w.data["H"])
    state, y, p = SX.sym("state", 20), SX.sym("y", 2), SX.sym("p", 22)
    A, Q, R = p[:16].reshape((4, 4)).T, ca.diag(p[16:20]), ca.diag(p[20:])
    m, P = A @ state[:4], A @ state[4:].reshape((4, 4)) @ A.T + Q
    HP = H @ P
    v, S = y - H @ m, HP @ H.T + R
    det = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
    inverse = ca.blockcat(S[1, 1], -S[0, 1], -S[1, 0], S[0, 0]) / det
    K = (inverse @ HP).T
    outputs = [ca.vertcat(m + K @ v, ca.vec(P - K @ HP)), ca.log(det) + ca.dot(v, inverse @ v)]
    run = ca.Function("step", [state, y, p], outputs).mapaccum(len(ys))
    start = np.concatenate([np.zeros(4), np.eye(4).ravel()])
    return 0.5 * ca.sum2(run(start, ys.T, ca.vertcat(x[:16], ca.exp(x[16:])))[1])


def heat(w: Workload, x: MX) -> MX:
    u, k = SX.sym("u", x.numel() + 1), SX.sym("k", x.numel())
    step = ca.Function("step", [u, k], [u + ca.vertcat(0, ca.diff(k * ca.diff(u)), 0)])
    final = step.fold(w.data["steps"])(w.data["start"], 0.2 * ca.exp(x))
    return ca.sumsqr(final - w.data["target"])


def eight_schools(w: Workload, x: MX) -> MX:
    mu, log_tau, z = x[0], x[1], x[2:]
    tau = ca.exp(log_tau)
    prior = 0.5 * (mu / 5) ** 2 + ca.log1p((tau / 5) ** 2) - log_tau + 0.5 * ca.sumsqr(z)
    return prior + 0.5 * ca.sumsqr((mu + tau * z - w.data["y"]) / w.data["sigma"])


def logistic(w: Workload, x: MX) -> MX:
    z = ca.DM(w.data["X"]) @ x
    softplus = ca.fmax(z, 0) + ca.log1p(ca.exp(-ca.fabs(z)))
    return ca.sum1(softplus) - ca.dot(z, ca.DM(w.data["y"])) + 0.5 * ca.sumsqr(x)


def multilevel(w: Workload, x: MX) -> MX:
    group, t, y = w.data["group"], w.data["t"], w.data["y"]
    r = x[group.tolist()] + x[(group + x.numel() // 2).tolist()] * t - y
    return 0.5 * (ca.sumsqr(r) * ca.exp(-2 * x[-1]) + ca.sumsqr(x[:-1])) + len(y) * x[-1]


def lennard_jones(w: Workload, x: MX) -> MX:
    i, j = np.triu_indices(x.numel() // 3, 1)
    inv2 = 1.0 / sum((x[(3 * i + c).tolist()] - x[(3 * j + c).tolist()]) ** 2 for c in range(3))
    inv6 = inv2 * inv2**2
    return 4.0 * ca.dot(inv6, inv6 - 1.0)


def mixture(w: Workload, x: MX) -> MX:
    points, k = w.data["points"], w.data["k"]
    n, d = points.shape
    logits = x[:k]
    means, log_scale = ca.horzsplit(x[k:].reshape((d, 2 * k)), k)
    half, offset, data = 0.5 * ca.exp(-2 * log_scale), logits - ca.sum1(log_scale).T, MX(points)
    joint = [
        offset[c] - (data - ca.repmat(means[:, c].T, n, 1)) ** 2 @ half[:, c] for c in range(k)
    ]
    top = joint[0]
    for column in joint[1:]:
        top = ca.fmax(top, column)
    mass = sum(ca.exp(column - top) for column in joint)
    return n * ca.logsumexp(logits) - ca.sum1(ca.log(mass) + top)


def matmul_sum(w: Workload, x: MX) -> MX:
    n = math.isqrt(x.numel() // 2)
    a, b = ca.horzsplit(x.reshape((n, 2 * n)), n)  # Column-major: these are the transposes.
    return ca.sum1(ca.vec(gemm(a, b.T) + gemm(a.T, b)))


def mlp(w: Workload, x: MX) -> MX:
    X, labels, h = w.data["X"], w.data["labels"], w.data["h"]
    n, d = X.shape
    W1, b1, W2, b2 = ca.vertsplit(x, np.cumsum([0, d * h, h, h * 10, 10]).tolist())
    hidden = ca.tanh(gemm(W1.reshape((h, d)), MX(X.T)) + ca.repmat(b1, 1, n))
    z = W2.reshape((10, h)) @ hidden + ca.repmat(b2, 1, n)
    normaliser = sum(ca.logsumexp(column) for column in ca.horzsplit(z))
    return (normaliser - ca.dot(z, MX(np.eye(10)[labels].T))) / n


sx, mx = partial(build, scalar=True), partial(build, scalar=False)
NATIVE, VECTORISED = "-O2 -march=native", "-O3 -march=native"

PORTS: dict[str, Callable[[Workload], ValueAndGradient]] = {
    "rosenbrock_loop": partial(mx, rosenbrock),
    "garch": partial(sx, garch),
    "lotka_volterra": partial(sx, lotka_volterra),
    "kalman": partial(sx, kalman),
    "heat": partial(sx, heat),
    "eight_schools": partial(sx, eight_schools),
    "logistic": partial(mx, logistic),
    "multilevel": partial(mx, multilevel),
    "rosenbrock_vector": partial(mx, rosenbrock),
    "lennard_jones": partial(mx, lennard_jones),
    "mixture": partial(mx, mixture),
    "matmul_sum": partial(mx, matmul_sum),
    "mlp": partial(mx, mlp),
}
JIT_PORTS: dict[str, Callable[[Workload], ValueAndGradient]] = {
    "rosenbrock_loop": partial(mx, rosenbrock, flags=VECTORISED),
    "garch": partial(mx, garch, flags=NATIVE),
    "lotka_volterra": partial(mx, lotka_volterra, flags=NATIVE),
    "kalman": partial(mx, kalman, flags=NATIVE),
    "heat": partial(mx, heat, flags=VECTORISED),
    "eight_schools": partial(sx, eight_schools, flags=NATIVE),
    "logistic": partial(mx, logistic, flags=NATIVE),
    "multilevel": partial(mx, multilevel, flags=NATIVE),
}
if shutil.which("gcc") is None:
    JIT_PORTS.clear()
