"""The problems of `higher_order` in JAX and CasADi, each in several of the peer's best forms.

The peers are imported where they are used, since asv imports every module in this folder.
"""

import math
import os
import shutil
import tempfile
from collections.abc import Callable

import numpy as np
import scipy.sparse

from benchmarks.further.against_jax import load_jax
from benchmarks.workloads import Workload


def dense(name: str, w: Workload) -> dict[str, Callable]:
    return _in_jax(name, w) | _in_casadi(name, w)


def _in_jax(name: str, w: Workload) -> dict[str, Callable]:
    jax = load_jax()
    jnp = jax.numpy

    def logistic(x):
        z = w.data["X"] @ x
        return jnp.sum(jnp.logaddexp(0, z) - w.data["y"] * z) + 0.5 * x @ x

    def garch(p):
        squares = (w.data["returns"] - p[0]) ** 2
        _, var = jax.lax.scan(lambda v, d: (d + p[3] * v, v), 1.0, p[1] + p[2] * squares, unroll=4)
        return 0.5 * jnp.sum(jnp.log(var) + squares / var)

    def rosenbrock_loop(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def decay_fit(p):
        return p[0] * jnp.exp(-p[1] * w.data["t"]) + p[2] - w.data["y"]

    f = {g.__name__: g for g in (logistic, garch, rosenbrock_loop, decay_fit)}[name]
    forms = {"JAX": jax.jacfwd(f) if f is decay_fit else jax.hessian(f)}
    if f is garch:
        forms["JAX forward"] = jax.jacfwd(jax.jacfwd(f))

    def on_arrays(compiled):
        return lambda x: np.asarray(compiled(x))

    return {title: on_arrays(jax.jit(form)) for title, form in forms.items()}


def _in_casadi(name: str, w: Workload) -> dict[str, Callable]:
    import casadi as ca

    x = ca.MX.sym("x", w.x.size)
    if name == "logistic":
        z = ca.DM(w.data["X"]) @ x
        y = ca.sum1(ca.log1p(ca.exp(z)) - w.data["y"] * z) + 0.5 * ca.sumsqr(x)
    elif name == "garch":
        y = _garch(ca, w.data["returns"], x)
    elif name == "rosenbrock_loop":
        y = 100 * ca.sumsqr(x[1:] - x[:-1] ** 2) + ca.sumsqr(1 - x[:-1])
    else:
        y = x[0] * ca.exp(-x[1] * w.data["t"]) + x[2] - w.data["y"]

    def derivative(x, y):
        matrix = ca.jacobian(y, x) if y.numel() > 1 else ca.hessian(y, x)[0]
        return ca.Function("matrix", [x], [ca.cse(ca.densify(matrix))])

    scalars = ca.SX.sym("x", w.x.size)
    forms = {"MX": derivative(x, y), "SX": derivative(scalars, ca.Function("f", [x], [y])(scalars))}
    if shutil.which("gcc"):
        # Only a short scalar graph compiles in reasonable time.
        forms["JIT"] = _through_gcc(ca, forms["SX" if name == "rosenbrock_loop" else "MX"])
    results = {kind: np.empty(form.size_out(0), order="F") for kind, form in forms.items()}
    return {
        f"CasADi {kind}": _buffered(form, results[kind].ravel("F"), results[kind])
        for kind, form in forms.items()
    }


def _garch(ca, returns, x):
    """Blocks of observations share one step of the loop, which spreads its cost."""
    size = math.gcd(len(returns), 40)
    first, block, p = ca.SX.sym("first"), ca.SX.sym("block", size), ca.SX.sym("p", 4)
    var, total = first, 0
    for square in ca.vertsplit((block - p[0]) ** 2):
        total += 0.5 * (ca.log(var) + square / var)
        var = p[1] + p[2] * square + p[3] * var
    steps = ca.Function("step", [first, block, p], [var, total]).mapaccum(len(returns) // size)
    return ca.sum2(steps(1.0, returns.reshape(-1, size).T, x)[1])


def sparse_jacobian(w: Workload, *, scalar: bool) -> Callable:
    import casadi as ca

    side = w.data["side"]
    x = (ca.SX if scalar else ca.MX).sym("x", w.x.size)
    u, v = ca.horzsplit(x.reshape((side, 2 * side)), side)

    def laplacian(a):
        down, up = ca.vertcat(a[-1, :], a[:-1, :]), ca.vertcat(a[1:, :], a[0, :])
        right, left = ca.horzcat(a[:, -1], a[:, :-1]), ca.horzcat(a[:, 1:], a[:, 0])
        return down + up + right + left - 4 * a

    du = 1 + u * u * v - 4.4 * u + 10 * laplacian(u)
    dv = 3.4 * u - u * u * v + 10 * laplacian(v)
    function = ca.Function("matrix", [x], [ca.jacobian(ca.vec(ca.horzcat(du, dv)), x)])
    pattern = function.sparsity_out(0)
    matrix = scipy.sparse.csc_array((np.empty(pattern.nnz()), pattern.row(), pattern.colind()))
    return _buffered(function, matrix.data, matrix)


def _through_gcc(ca, function):
    with tempfile.TemporaryDirectory() as folder:
        generator = ca.CodeGenerator("matrix.c")
        generator.add(function)
        options = {"flags": ["-O3", "-march=native"], "directory": folder + os.sep}
        source = generator.generate(folder + os.sep)
        return ca.external("matrix", ca.Importer(source, "shell", options | {"cleanup": False}))


def _buffered(function, numbers: np.ndarray, result) -> Callable:
    """CasADi's quickest call, which writes `numbers` in place. `result` is a view of them."""
    buffer, evaluate = function.buffer()
    point = np.empty(function.nnz_in(0))
    buffer.set_arg(0, memoryview(point))
    buffer.set_res(0, memoryview(numbers))

    def call(x, _keep_alive=(function, buffer)):
        point[...] = x
        evaluate()
        return result

    return call
