"""An integral as a primitive. Its derivative is another, and the integrand at the limits."""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.graph.nodes import Graph
from reversediff.loading import load_whole
from reversediff.primitives.core import FLOAT, Spec, Value, spec_of
from reversediff.primitives.elementwise import scale, stop_gradient, where
from reversediff.solvers.core import Flags, Origin, Solver, Values, interleaved, joined, parted
from reversediff.solvers.jumps import Integrand
from reversediff.solvers.quadrature.pieces import MOST_PANELS, integrated_closely

_SCALAR = Spec((), FLOAT)


class Tolerance(NamedTuple):
    absolute: float
    relative: float
    limit: int


# From the function and the edges, this gives what the user's own call would: a value and an error.
AsWritten = Callable[[Callable[..., Any], Value], tuple[Value, Value]]


class Integral(Solver):
    """Takes the edges, which are the limits with any break points between, and the parameters.

    It gives the integral and an estimate of its error. For the user's own, the tolerance is as in
    SciPy. For a derivative, whose scale is unknown, it is relative to the integral of each
    element's magnitude.
    """

    is_approximate = True

    def __init__(
        self,
        origin: Origin,
        integrand: Integrand,
        edges: int,
        tolerance: Tolerance,
        as_written: AsWritten | None = None,
    ) -> None:
        super().__init__(origin, [integrand.function.spec, _SCALAR], is_primal=bool(as_written))
        self._integrand, self._edges, self._tolerance = integrand, edges, tolerance
        self._as_written = as_written
        self._gradients: dict[tuple[bool, ...], Integral] = {}

    def solve(self, operands: Values, natively: bool) -> Value:
        edges, *captured = operands
        if self._as_written is None:
            relative = self._tolerance.relative
            return integrated_closely(
                self._integrand, captured, edges, relative, natively
            ), FLOAT.type(0)
        value, error = self._as_written(self._integrand.function.bound(captured, natively), edges)
        return np.reshape(value, self._integrand.function.spec.shape)[()], FLOAT.type(error)

    def routine(self) -> tuple[int, Value] | None:
        if self._integrand.pattern or self._edges > 2:
            return None
        kernel, function = (
            load_whole("reversediff.solvers.kernels.kronrod"),
            self._integrand.function,
        )
        found: tuple[int, Value] | None = kernel.routine_for(
            function.native, *self._tolerance, is_derivative=self._as_written is None
        )
        return found

    def push(self, tangents: Values, out: Value, operands: Values) -> Value:
        (of_edges, *given), size = tangents, out[0].size
        moving = [x is not None for x in given]
        terms = (
            []
            if of_edges is None
            else self._at_limits(operands, lambda f, k: scale(of_edges[k], f))
        )
        if any(moving) and size == 1:
            pairs = zip(self._gradient(operands, moving), given, strict=True)
            terms += [np.sum(scale(t, slope)) for slope, t in pairs if t is not None]
        elif any(moving):
            terms.append(self._pushed(operands, given)[size:].reshape(out[0].shape))
        return np.broadcast_to(sum(terms[1:], terms[0]), out[0].shape), None

    def pull(self, adjoints: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        if (adjoint := adjoints[0]) is None:
            return [None] * len(operands)
        lower, upper = self._at_limits(operands, lambda f, k: np.sum(scale(adjoint, f)))
        of_edges = np.stack([lower, *[FLOAT.type(0)] * (self._edges - 2), upper])
        if not any(moving := wanted[1:]):
            return [of_edges, *[None] * len(moving)]
        if adjoint.size > 1:
            return [of_edges, *self._pulled(self._pulling(moving), operands, moving, adjoint)]
        slopes = self._gradient(operands, moving)
        return [of_edges, *(x if x is None else scale(adjoint.reshape(()), x) for x in slopes)]

    def _at_limits(self, operands: Values, use: Callable[[Value, int], Value]) -> list[Value]:
        """What `use` makes of the slope by each limit, and its place among the edges."""
        (edges, *captured), found = operands, []
        for place, other, sign in (0, -1, -1), (-1, 0, 1):
            is_finite = np.isfinite(stop_gradient(x := edges[place]))
            if self._integrand.has_steps_in_time:
                # A step that moves with the limit must be met from inside.
                inward = np.clip(edges[other] - x, -1 - abs(x), 1 + abs(x))
                x = x + stop_gradient(1e-12 * np.copysign(np.maximum(abs(inward), abs(x)), inward))
            (value,) = self._integrand.graph(where(is_finite, x, 1.0), *captured)
            found.append(use(where(is_finite, sign * value, 0), place))
        return found

    def _gradient(self, operands: Values, moving: Flags) -> Values:
        """That of a single integral, which serves every direction and every adjoint."""
        if (key := tuple(moving)) not in self._gradients:
            self._gradients[key] = self._pulling(moving)
        seed = np.ones(self._integrand.function.spec.shape)[()]
        return self._pulled(self._gradients[key], operands, moving, seed)

    def _pulling(self, moving: Flags) -> "Integral":
        """Takes an adjoint as well. It gives its product with the integral, and the gradients."""

        def derive(graph: Graph, fixed: Values, _: Values, parameters: Values) -> Value:
            *captured, seed = parameters
            inputs, active = [*fixed, *captured], [*[False] * len(fixed), *moving]
            (value,), pullback = linearise(graph, inputs, active)
            found = compress(zip(pullback([seed]), inputs, strict=True), active)
            return joined([np.sum(value * seed), *(dense(g, spec_of(x)) for g, x in found)])

        return self._derived(moving, [self._integrand.function.spec], derive)

    def _pulled(self, integral: "Integral", operands: Values, moving: Flags, seed: Value) -> Values:
        return parted(integral(*operands, seed)[0][1:], operands[1:], moving)

    def _pushed(self, operands: Values, tangents: Values) -> Value:
        """The integral and its tangent, end to end."""
        moving = [x is not None for x in tangents]

        def derive(graph: Graph, fixed: Values, _: Values, parameters: Values) -> Value:
            given = [*[None] * len(fixed), *interleaved(moving, parameters[len(moving) :])]
            (value,), (change,) = push_forward(graph, [*fixed, *parameters[: len(moving)]], given)
            return joined([value, dense(change, spec_of(value))])

        directions = list(compress(tangents, moving))
        return self._derived(moving, list(map(spec_of, directions)), derive)(
            *operands, *directions
        )[0]

    def _derived(self, moving: Flags, more: list[Spec], derive: Callable[..., Value]) -> "Integral":
        specs = self._integrand.graph.input_specs + more
        integrand = self._integrand.derived(moving, self.origin, specs, derive)
        relative = min(
            max(self._tolerance.relative or 1e-10, 1e-12), math.sqrt(np.finfo(float).eps)
        )
        return Integral(self.origin, integrand, self._edges, Tolerance(0, relative, MOST_PANELS))
