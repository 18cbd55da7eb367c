"""The stand-ins for Krylov's methods. Their solution is a root of `A x - b`."""

import operator
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
from scipy.sparse import linalg

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.graph.nodes import Graph, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import FLOAT, Spec, Value
from reversediff.solvers.callbacks.callback import Callback
from reversediff.solvers.callbacks.capture import Invocation
from reversediff.solvers.callbacks.function import Closure, Function
from reversediff.solvers.core import Failure, Origin, Solver, Values
from reversediff.solvers.roots.implicit import Implicit, as_root
from reversediff.solvers.roots.search import searched
from reversediff.solvers.stand_ins import Call, floats, stand_in
from reversediff.tracked.base import snapshot

# Relative to the right-hand side: the residual that a derivative aims for, and the most allowed.
_AIM, _MOST = 1e-10, 1e-7
_RESTART = 200


class _Iterate(Solver):
    """The root of a linear `residual(z, rhs, *others)`, by the user's method. It has no rule."""

    def __init__(self, origin: Origin, residual: Graph) -> None:
        super().__init__(origin, residual.inputs[0].spec)
        self.vjp = self.jvp = None
        self._residual = Function(residual)

    def solve(self, operands: Values, natively: bool) -> Value:
        rhs, *others = operands
        largest = np.max(abs(rhs), initial=0)
        if not largest or not np.isfinite(largest):
            return np.full_like(rhs, np.nan if largest else 0)
        # Squares could leave the range.
        size = largest * np.linalg.norm(rhs / largest)
        times = self._residual.bound([np.zeros_like(rhs), *others], natively)
        matrix, z = linalg.LinearOperator((len(rhs),) * 2, times, dtype=FLOAT), None
        last_resort = linalg.gmres, {"restart": _RESTART, "maxiter": 10 + len(rhs) // _RESTART}
        for method, options in (getattr(linalg, self.origin.solver), {}), last_resort:
            z = np.nan_to_num(method(matrix, rhs / size, z, rtol=_AIM, **options)[0])
            if np.linalg.norm(times(z) - rhs / size) <= _MOST:
                return z * size
        raise Failure("The iterations for it do not converge. Is the matrix singular?")


class _MatrixFree:
    """Solves with the Jacobian of a residual through its products with vectors."""

    def __init__(self, origin: Origin, residual: Graph) -> None:
        self._origin, self._residual = origin, residual

    def solve(self, inputs: Values, vector: Value, *, transposed: bool = False) -> Value:
        residual, rest = self._residual, len(inputs) - 1

        def linear(z: Value, rhs: Value, *at: Value) -> list[Value]:
            if transposed:
                image = linearise(residual, at, [True, *[False] * rest])[1]([z])[0]
            else:
                image = push_forward(residual, at, [z, *[None] * rest])[1][0]
            return [dense(image, z.spec) - rhs]

        graph = simplify(trace(linear, [residual.inputs[0].spec] * 2 + residual.input_specs))
        root = Implicit(self._origin, graph, is_exact=True, matrix=_MatrixFree(self._origin, graph))
        return root(_Iterate(self._origin, graph)(vector, *inputs), vector, *inputs)


def _of_system(origin: Origin, function: Function, is_preconditioned: bool) -> Implicit:
    """After the callback's own, the operands are `b` and the shift."""
    graph = function.unguarded
    specs = [*graph.input_specs, graph.inputs[0].spec, Spec((), FLOAT)]
    residual = trace(lambda x, *rest: [graph(x, *rest[:-2])[0] - rest[-1] * x - rest[-2]], specs)
    # What needs a preconditioner is factorised instead, since that one need not suit the transpose.
    if is_preconditioned:
        return Implicit(origin, residual)
    return Implicit(origin, residual, is_exact=True, matrix=_MatrixFree(origin, residual))


@cache
def _on_functions(solver: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(solver)
    def solve(A: Any, b: Any, M: Any = None, **options: Any) -> Any:
        def as_operator(times: Any) -> Any:
            return linalg.LinearOperator((len(b),) * 2, lambda v: times(v.ravel()), dtype=FLOAT)

        return solver(as_operator(A), b, M=M and as_operator(M), **options)

    return solve


def _product_with(matrix: Any) -> Callback:
    if isinstance(matrix, linalg.LinearOperator):
        return Callback(Invocation(matrix.matvec))
    return Callback(Invocation(operator.matmul, arrange=lambda v: (matrix, v)))


@stand_in()
def cg(call: Call) -> Any:
    call.refuse("callback")
    b = call["b"] = floats(call["b"])
    if call["A"].shape != (len(b), len(b)):
        raise ValueError(f"shapes of A {call['A'].shape} and b {b.shape} are incompatible")
    times = call["A"] = _product_with(call["A"])
    if call["M"] is not None:
        call["M"] = _product_with(call["M"])
    call.solver = _on_functions(call.solver)
    x = searched(call, attempt := call.attempt(lambda result: not result[1]), _solution)
    times(attempt.result[0])  # With b = 0, nothing has called it yet.
    function, captured = times.closure
    shift = floats(0.0 if call["shift"] is None else call["shift"])
    closure = Closure(function, [*captured, snapshot(b.reshape(-1)), snapshot(shift)])
    return as_root(call, x, closure, _of_system, call["M"] is not None), 0


def _solution(result: Any) -> Any:
    if result[1]:
        raise Failure("It has not converged.")
    return result[0]


gmres = minres = bicgstab = cg
