"""The workloads in eager PyTorch, with its fused operations wherever one fits."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.workloads import Workload

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
Objective = Callable[[Tensor], Tensor]


def build(port: Callable[[Workload], Objective], w: Workload) -> ValueAndGradient:
    f = port(w)

    def call(x: np.ndarray) -> tuple[float, np.ndarray]:
        leaf = torch.from_numpy(x).requires_grad_()
        value = f(leaf)
        return value.item(), torch.autograd.grad(value, leaf)[0].numpy()

    return call


def tensors(w: Workload, *names: str) -> list[Tensor]:
    return [torch.from_numpy(w.data[name]) for name in names]


def rosenbrock(w: Workload) -> Objective:
    def f(x: Tensor) -> Tensor:
        head = x[:-1]
        a, b = torch.addcmul(x[1:], head, head, value=-1.0), head - 1.0
        return 100.0 * (a @ a) + b @ b

    return f


def garch(w: Workload) -> Objective:
    (returns,) = tensors(w, "returns")

    def f(p: Tensor) -> Tensor:
        mu, omega, alpha, beta = p.unbind()
        squares = (returns - mu).square()
        history = [p.new_ones(())]
        for drive in (omega + alpha * squares[:-1]).unbind():
            history.append(torch.addcmul(drive, beta, history[-1]))
        var = torch.stack(history)
        return 0.5 * (math.log(2 * math.pi) + var.log() + squares / var).sum()

    return f


def lotka_volterra(w: Workload) -> Objective:
    (observed,), dt = tensors(w, "observed"), w.data["dt"]

    def f(x: Tensor) -> Tensor:
        zero = x.new_zeros(())
        growth = torch.stack([x[0], -x[2]])
        coupling = torch.stack([zero, -x[1], x[3], zero]).view(2, 2)

        def rhs(u: Tensor) -> Tensor:
            return u * torch.addmv(growth, coupling, u)

        u, path = x[4:], []
        for _ in range(len(observed)):
            k1 = rhs(u)
            k2 = rhs(u.add(k1, alpha=dt / 2))
            k3 = rhs(u.add(k2, alpha=dt / 2))
            k4 = rhs(u.add(k3, alpha=dt))
            u = u.add(k1 + k4, alpha=dt / 6).add(k2 + k3, alpha=dt / 3)
            path.append(u)
        return functional.mse_loss(torch.stack(path), observed, reduction="sum")

    return f


def kalman(w: Workload) -> Objective:
    ys, H = tensors(w, "ys", "H")

    def f(x: Tensor) -> Tensor:
        A, Q, R = x[:16].view(4, 4), x[16:20].exp().diag(), x[20:].exp().diag()
        At, Ht = A.T, H.T
        m, P = x.new_zeros(4), torch.eye(4, dtype=x.dtype)
        steps = []
        for y in ys:
            m, P = A @ m, torch.addmm(Q, A @ P, At)
            HP = H @ P
            v, S = torch.addmv(y, H, m, alpha=-1), torch.addmm(R, HP, Ht)
            K = torch.linalg.solve(S, HP).T
            m, P = torch.addmv(m, K, v), torch.addmm(P, K, HP, alpha=-1)
            steps.append((v, S))
        v, S = (torch.stack(column) for column in zip(*steps, strict=True))
        return 0.5 * (torch.linalg.slogdet(S)[1].sum() + (v * torch.linalg.solve(S, v)).sum())

    return f


def heat(w: Workload) -> Objective:
    start, target = tensors(w, "start", "target")

    def f(log_k: Tensor) -> Tensor:
        k, u = 0.2 * log_k.exp(), start
        for _ in range(w.data["steps"]):
            u = u + functional.pad((k * u.diff()).diff(), (1, 1))
        return functional.mse_loss(u, target, reduction="sum")

    return f


def eight_schools(w: Workload) -> Objective:
    y, sigma = tensors(w, "y", "sigma")

    def f(x: Tensor) -> Tensor:
        mu, log_tau, z = x.split([1, 1, 8])
        tau = log_tau.exp()
        r = torch.cat([mu / 5, z, (y - torch.addcmul(mu, tau, z)) / sigma])
        return 0.5 * (r @ r) + (tau / 5).square().log1p() - log_tau

    return f


def logistic(w: Workload) -> Objective:
    X, y = tensors(w, "X", "y")
    loss = partial(functional.binary_cross_entropy_with_logits, target=y, reduction="sum")
    return lambda x: loss(X @ x) + 0.5 * (x @ x)


def multilevel(w: Workload) -> Objective:
    group, t, y = tensors(w, "group", "t", "y")
    groups = len(w.x) // 2

    def f(x: Tensor) -> Tensor:
        a, b, log_s = x.split([groups, groups, 1])
        r = y - torch.addcmul(a.gather(0, group), b.gather(0, group), t)
        return 0.5 * ((r @ r) * (-2 * log_s).exp() + a @ a + b @ b) + len(y) * log_s

    return f


def lennard_jones(w: Workload) -> Objective:
    def f(x: Tensor) -> Tensor:
        inv6 = torch.pdist(x.view(-1, 3)).pow(-2).pow(3)
        return 4.0 * (inv6 @ (inv6 - 1.0))

    return f


def mixture(w: Workload) -> Objective:
    (points,), k = tensors(w, "points"), w.data["k"]
    n, d = points.shape
    columns = points.T.contiguous()

    def f(x: Tensor) -> Tensor:
        logits, (means, log_scale) = x[:k], x[k:].view(2, k, d)
        gap = columns - means[:, :, None]
        squares = torch.bmm((-2 * log_scale).exp()[:, None, :], gap * gap).squeeze(1)
        joint = (logits - log_scale.sum(1))[:, None] - 0.5 * squares
        return n * logits.logsumexp(0) - joint.logsumexp(0).sum()

    return f


def matmul_sum(w: Workload) -> Objective:
    n = math.isqrt(len(w.x) // 2)

    def f(x: Tensor) -> Tensor:
        a, b = x.view(2, n, n)
        return torch.addmm(a.T @ b, a, b.T).sum()

    return f


def mlp(w: Workload) -> Objective:
    (X, labels), h = tensors(w, "X", "labels"), w.data["h"]
    d = X.shape[1]

    def f(x: Tensor) -> Tensor:
        W1, b1, W2, b2 = x.split([d * h, h, h * 10, 10])
        hidden = torch.addmm(b1, X, W1.view(d, h)).tanh_()
        return functional.cross_entropy(torch.addmm(b2, hidden, W2.view(h, 10)), labels)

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
