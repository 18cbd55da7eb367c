"""An integral as a primitive. Its derivative is another, and the integrand at the limits."""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph
from reversediff.loading import load_whole
from reversediff.primitives.core import FLOAT, Spec, Value, interleaved, spec_of
from reversediff.primitives.elementwise import scale, stop_gradient, where
from reversediff.primitives.guards import vouched
from reversediff.solvers.core import Flags, Origin, Solver, Values, joined, parted
from reversediff.solvers.jumps import Integrand
from reversediff.solvers.quadrature.pieces import MOST_PANELS, integrated_closely
from reversediff.solvers.switches import is_exact_test

_SCALAR = Spec((), FLOAT)

# The tolerance of a derivative is no looser than the default of `quad`.
_LOOSEST = 1.49e-8

_UNSETTLED = (
    "The integral that {solver} gave changes greatly when it is found more closely for its",
    "derivative. If the integrand has a narrow peak or a jump, name that place in points=.",
)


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
    element's magnitude, and it starts with the `undifferentiated` elements of the earlier one.
    """

    is_approximate = True

    def __init__(
        self,
        origin: Origin,
        integrand: Integrand,
        edges: int,
        tolerance: Tolerance,
        as_written: AsWritten | None = None,
        undifferentiated: int = 0,
    ) -> None:
        super().__init__(origin, [integrand.function.spec, _SCALAR], is_primal=bool(as_written))
        self._integrand, self._edges, self._tolerance = integrand, edges, tolerance
        self._as_written, self._undifferentiated = as_written, undifferentiated
        self._gradients: dict[tuple[bool, ...], Integral] = {}

    def solve(self, operands: Values, natively: bool) -> Value:
        edges, *captured = operands
        if self._as_written is None:
            how = self._tolerance.relative, self._undifferentiated, natively
            return integrated_closely(self._integrand, captured, edges, *how), FLOAT.type(0)
        value, error = self._as_written(self._integrand.function.bound(captured, natively), edges)
        return np.reshape(value, self._integrand.function.spec.shape)[()], FLOAT.type(error)

    def routine(self) -> tuple[int, Value] | None:
        is_vector = self._as_written and self.origin.solver == "quad_vec"
        if self._integrand.pattern or self._edges > 2 or is_vector:
            return None
        kernel = load_whole("reversediff.solvers.kernels.kronrod")
        found: tuple[int, Value] | None = kernel.routine_for(
            self._integrand.function.native,
            *self._tolerance,
            is_derivative=self._as_written is None,
            declines_jumps=self._as_written is None and self._may_hide_a_jump(),
        )
        return found

    def _may_hide_a_jump(self) -> bool:
        """Otherwise its own conditions account for any that is met."""
        nodes = all_nodes(self._integrand.graph)
        return not self._integrand.timetable or any(not x.primitive.is_builtin for x, _ in nodes)

    def push(self, tangents: Values, out: Value, operands: Values) -> Value:
        (of_edges, *given), terms = tangents, []
        moving = [x is not None for x in given]
        if of_edges is not None:
            terms += self._at_limits(operands, lambda f, k: scale(of_edges[k], f))
        if any(moving) and out[0].size == 1:
            pairs = zip(self._gradient(out, operands, moving), given, strict=True)
            terms += [np.sum(scale(t, slope)) for slope, t in pairs if t is not None]
        elif any(moving):
            value, change = self._pushed(operands, given).reshape(2, *out[0].shape)
            terms.append(self._if_alike(change, value, *out))
        return np.broadcast_to(sum(terms[1:], terms[0]), out[0].shape), None

    def pull(self, adjoints: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        if (adjoint := adjoints[0]) is None:
            return [None] * len(operands)
        lower, upper = self._at_limits(operands, lambda f, k: np.sum(scale(adjoint, f)))
        of_edges = np.stack([lower, *[FLOAT.type(0)] * (self._edges - 2), upper])
        if not any(moving := wanted[1:]):
            return [of_edges, *[None] * len(moving)]
        if adjoint.size > 1:
            return [of_edges, *self._pulled(self._pulling(moving), out, operands, moving, adjoint)]
        slopes = self._gradient(out, operands, moving)
        return [of_edges, *(x if x is None else scale(adjoint.reshape(()), x) for x in slopes)]

    def _at_limits(self, operands: Values, use: Callable[[Value, int], Value]) -> list[Value]:
        """What `use` makes of the slope by each limit, and its place among the edges."""
        (edges, *captured), found, graph = operands, [], self._integrand.graph
        for place, other, sign in (0, -1, -1), (-1, 0, 1):
            is_finite = np.isfinite(stop_gradient(x := edges[place]))
            if self._integrand.timetable or any(
                is_exact_test(node) for node, _ in all_nodes(graph)
            ):
                # A step that moves with the limit must be met from inside.
                inward = np.clip(edges[other] - x, -1 - abs(x), 1 + abs(x))
                x = x + stop_gradient(1e-12 * np.copysign(np.maximum(abs(inward), abs(x)), inward))
            (value,) = graph(where(is_finite, x, 1.0), *captured)
            found.append(use(where(is_finite, sign * value, 0), place))
        return found

    def _gradient(self, out: Value, operands: Values, moving: Flags) -> Values:
        """That of a single integral, which serves every direction and every adjoint."""
        if (key := tuple(moving)) not in self._gradients:
            self._gradients[key] = self._pulling(moving)
        seed = np.ones(self._integrand.function.spec.shape)[()]
        return self._pulled(self._gradients[key], out, operands, moving, seed)

    def _pulling(self, moving: Flags) -> "Integral":
        """Takes an adjoint as well. It gives its product with the integral, and the gradients."""

        def derive(graph: Graph, fixed: Values, _: Values, parameters: Values) -> Value:
            *captured, seed = parameters
            inputs, active = [*fixed, *captured], [*[False] * len(fixed), *moving]
            (value,), pullback = linearise(graph, inputs, active)
            found = compress(zip(pullback([seed]), inputs, strict=True), active)
            return joined([np.sum(value * seed), *(dense(g, spec_of(x)) for g, x in found)])

        return self._derived(moving, [self._integrand.function.spec], derive, 1)

    def _pulled(
        self, integral: "Integral", out: Value, operands: Values, moving: Flags, seed: Value
    ) -> Values:
        flat, terms, weight = integral(*operands, seed)[0], out[0] * seed, np.sum(abs(seed))
        gradients = self._if_alike(
            flat[1:], flat[0], np.sum(terms), out[1], weight, np.sum(abs(terms))
        )
        return parted(gradients, operands[1:], moving)

    def _if_alike(
        self,
        derivative: Value,
        again: Value,
        value: Value,
        error: Value,
        weight: Value = 1,
        size: Value = None,
    ) -> Value:
        """Of two rules for one integral, either may step over a narrow peak."""
        if self._as_written is None:
            return derivative
        allowed = 1e-2 * (np.max(abs(value)) if size is None else size)
        allowed += 100 * weight * (error + self._tolerance.absolute)
        is_alike = ~np.any(stop_gradient(abs(again - value) - allowed) > 0)
        return vouched(derivative, is_alike, message=self.origin.says(*_UNSETTLED))

    def _pushed(self, operands: Values, tangents: Values) -> Value:
        """The integral and its tangent, end to end."""
        moving = [x is not None for x in tangents]

        def derive(graph: Graph, fixed: Values, _: Values, parameters: Values) -> Value:
            given = [*[None] * len(fixed), *interleaved(moving, parameters[len(moving) :])]
            (value,), (change,) = push_forward(graph, [*fixed, *parameters[: len(moving)]], given)
            return joined([value, dense(change, spec_of(value))])

        directions = list(compress(tangents, moving))
        size = self._integrand.function.spec.size
        integral = self._derived(moving, list(map(spec_of, directions)), derive, size)
        return integral(*operands, *directions)[0]

    def _derived(
        self, moving: Flags, more: list[Spec], derive: Callable[..., Value], undifferentiated: int
    ) -> "Integral":
        specs = self._integrand.graph.input_specs + more
        integrand = self._integrand.derived(moving, self.origin, specs, derive)
        relative = float(np.clip(self._tolerance.relative or 1e-10, 1e-12, _LOOSEST))
        tolerance = Tolerance(0, relative, MOST_PANELS)
        return Integral(self.origin, integrand, self._edges, tolerance, None, undifferentiated)
