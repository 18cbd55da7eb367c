"""The solution of an ODE as a primitive.

With few parameters, one more solve gives its sensitivities to all of them, and those serve both
modes. With many, forward mode solves for one tangent, and reverse mode for an adjoint.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import compress

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.batch import batch
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.graph.nodes import trace
from reversediff.primitives.core import FLOAT, Array, Spec, Value, interleaved, spec_of
from reversediff.primitives.elementwise import as_dtype, scale, stop_gradient, where
from reversediff.primitives.guards import vouched
from reversediff.solvers.core import Flags, Origin, Solver, Values, joined, parted
from reversediff.solvers.odes.marching import Start, Stop, march, pull_back
from reversediff.solvers.odes.methods import Method, first_to_succeed
from reversediff.solvers.odes.steppers import Outputs, kernel, run_of
from reversediff.solvers.odes.systems import Backward, System

# Sensitivities are found for up to this many numbers, or for as many as keep the system this small.
_FEW_DIRECTIONS, _SMALL_SYSTEM = 12, 256

# An adjoint costs several solves as it is, so its tolerance is looser than that of sensitivities.
_LOOSEST_ADJOINT = 1e-5

# In elements times steps. A longer solve returns to Python now and then, so that Ctrl-C works.
_UNBROKEN_WORK = 30_000_000

# The places of a flow's operands. The parameters follow.
START, END, TIMES, STATE, ATOL, PARAMETERS = range(6)

_UNSETTLED = (
    "The solution that {solver} gave changes greatly when it is solved more closely for its",
    "derivative. Tighten rtol and atol, or limit the step if the equation has a short pulse.",
)


class Flow(Solver):
    """Gives a row for each of the times, which must lie in order from the start.

    The solve goes on to the end, where it may yet fail. That decides its last step, and no more.
    """

    is_approximate = True

    def __init__(
        self, origin: Origin, system: System, method: Method, count: int, *, is_primal: bool = False
    ) -> None:
        super().__init__(origin, Spec((count, system.size), FLOAT), is_primal=is_primal)
        self.system, self.method, self._count = system, method, count
        self._with_tangents = cache(self._tangent_flow)

    def solve(self, operands: Values, natively: bool) -> Value:
        (t0, end, times, y0), system, method = operands[:ATOL], self.system, self.method
        # A time that was found as a root may lie a rounding beyond the end.
        end = float(max(end, times[-1], key=lambda t: abs(t - t0)))
        equation = method.equation(system, [t0, end, *operands[TIMES:]], natively)

        def by_steps(start: Start) -> Array:
            outputs = Outputs(times, system.size)
            for _ in march(start, equation, Stop(float(t0), np.array(y0)), end, outputs):
                pass
            return outputs.states

        def attempts() -> Iterator[Callable[[], Array]]:
            starts = method.steppers(system, natively)
            if natively and method.kernel_settings(system):
                # Otherwise the routine has already found it stiff.
                start = next(starts)
                if system.integrand.pattern or self._has_breaks or method.is_explicit:
                    yield partial(by_steps, start)
            if method.wants_odeint(system, natively):
                yield partial(method.by_odeint, equation, t0, end, times, y0)
            yield from (partial(by_steps, start) for start in starts)

        return first_to_succeed(attempts())

    def routine(self) -> tuple[int, Value] | None:
        settings = self.method.kernel_settings(self.system)
        if not settings or self._has_breaks or not kernel().routine:
            return None
        context = run_of(self.system, *settings)
        context["count"], context["budget"] = self._count, _UNBROKEN_WORK // self.system.size + 1
        context["longest_share"] = self.method.longest_share(self.system)
        return kernel().routine, context

    @property
    def _has_breaks(self) -> bool:
        return not self.method.is_as_written and bool(self.system.base.integrand.timetable)

    def push(self, tangents: Values, out: Value, operands: Values) -> Value:
        of_start, _, of_times, of_state, _, *given = tangents
        if of_start is not None:
            moved = scale(-of_start, self._first_rates(operands))
            of_state = moved if of_state is None else of_state + moved
        terms = [] if of_times is None else [scale(of_times[:, None], self._rates(out, operands))]
        flags = [x is not None for x in (of_state, *given)]
        if any(flags) and self._has_few(flags, operands):
            direction = joined(list(compress([of_state, *given], flags)))
            terms.append(
                np.sum(scale(direction[:, None], self._sensitivities(out, operands, flags)), 1)
            )
        elif any(flags):
            rows = [x if x is None else x[None] for x in (of_state, *given)]
            terms.append(self._along(out, operands, rows)[:, 0])
        return sum(terms[1:], terms[0]) if terms else None

    def pull(self, adjoint: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        flags = [wanted[STATE] or wanted[START], *wanted[PARAMETERS:]]
        found: Values = [None] * len(flags)
        if any(flags) and self._has_few(flags, operands):
            products = scale(adjoint[:, None], self._sensitivities(out, operands, flags))
            found = parted(np.sum(products, axis=(0, 2)), _varied(operands), flags)
        elif any(flags):
            flat = Adjoint(self, flags[1:], operands)(*operands, adjoint)
            found = parted(flat, _varied(operands), [True, *flags[1:]])
        of_start = -np.sum(scale(found[0], self._first_rates(operands))) if wanted[START] else None
        of_times = np.sum(scale(adjoint, self._rates(out, operands)), 1) if wanted[TIMES] else None
        return [of_start, None, of_times, found[0], None, *found[1:]]

    def _first_rates(self, operands: Values) -> Value:
        return self.system.integrand.graph(operands[START], *_varied(operands))[0]

    def _rates(self, out: Value, operands: Values) -> Value:
        inputs = [operands[TIMES], out, *operands[PARAMETERS:]]
        flags = [k < 2 for k in range(len(inputs))]
        return batch(self.system.integrand.graph, inputs, flags, self._count)[0]

    def _has_few(self, flags: Flags, operands: Values) -> bool:
        count = sum(x.size for x in compress(_varied(operands), flags))
        return bool(count <= _FEW_DIRECTIONS or count * self.system.size <= _SMALL_SYSTEM)

    def _sensitivities(self, out: Value, operands: Values, flags: Flags) -> Value:
        """By time, by element of the flagged state and parameters, and by element of the state."""
        count = sum(x.size for x in compress(_varied(operands), flags))
        return self._along(out, operands, parted(np.eye(count), _varied(operands), flags))

    def _along(self, out: Value, operands: Values, directions: Values) -> Value:
        """The tangents for several of the state and the parameters, which have a row for each."""
        t0, _, times, y0, atol = operands[:PARAMETERS]
        pairs = [
            (x, d) for x, d in zip(_varied(operands), directions, strict=True) if d is not None
        ]
        count = pairs[0][1].shape[0]
        # A tangent is held to what a change of its parameters by their own size would do.
        shares = [abs(d / np.maximum(abs(x), 1)).reshape(count, -1) for x, d in pairs]
        share = stop_gradient(as_dtype(np.max(np.concatenate(shares, axis=1), axis=1), FLOAT))
        atol = np.maximum(
            stop_gradient(atol) * self.method.tightening(self.method.tight_rtol), 1e-30
        )
        atols = np.concatenate([atol[None], where(share > 0, share, 1)[:, None] * atol])
        first = dense(directions[0], Spec((count, y0.size), FLOAT))
        flow = self._with_tangents(tuple(x is not None for x in directions[1:]), count)
        both = flow(
            *(
                t0,
                times[-1],
                times,
                np.concatenate([y0[None], first]).reshape(-1),
                atols.reshape(-1),
            ),
            *(*operands[PARAMETERS:], *(x for x in directions[1:] if x is not None)),
        ).reshape(self._count, 1 + count, y0.size)
        return vouched(
            both[:, 1:],
            self._agrees(both[:, 0], out, operands),
            message=self.origin.says(*_UNSETTLED),
        )

    def _agrees(self, closer: Value, out: Value, operands: Values) -> Value:
        closer, out, y0, atol = map(stop_gradient, (closer, out, operands[STATE], operands[ATOL]))
        rtol, size = float(np.max(self.method.rtol)), np.maximum(np.max(abs(out), axis=0), abs(y0))
        allowed = max(500 * rtol, 1e-2) * np.maximum(size, 1e-3 * np.max(size)) + 1e3 * atol
        return np.all(abs(closer - out) <= allowed)

    def _tangent_flow(self, moving: Flags, count: int) -> "Flow":
        system = self.system.with_tangents(moving, count, self.origin)
        return Flow(self.origin, system, self.method.for_derivatives(), self._count)


class Adjoint(Solver):
    """Takes a flow's operands and then the adjoint of its result.

    It gives the adjoints of the first state and of the flagged parameters, end to end. Those are
    the gradient of `sum(adjoint * flow)`, so its own rules are gradients of the flow's tangent.
    """

    def __init__(self, flow: Flow, moving: Flags, operands: Values) -> None:
        self._flow, self._moving, self._specs = flow.secondary, moving, list(map(spec_of, operands))
        self._system = Backward(flow.system, moving, flow.origin)
        self._method = flow.method.for_derivatives(_LOOSEST_ADJOINT)
        super().__init__(flow.origin, Spec((self._system.size,), FLOAT))

    def solve(self, operands: Values, natively: bool) -> Value:
        t0, _, times, y0, atol, *captured, seeds = operands
        if not seeds.any() or not np.isfinite(seeds).all():
            return np.full(self._system.size, 0 * seeds.sum())
        atol = atol * self._flow.method.tightening(self._method.rtol)
        given = t0, times[-1], times, y0, atol, *captured
        equation = self._method.equation(self._flow.system, given, natively)
        scales = np.maximum(abs(joined([[], *compress(captured, self._moving)])), 1)
        return first_to_succeed(
            partial(pull_back, start, equation, self._system, float(t0), times, y0, seeds, scales)
            for start in self._method.steppers(self._flow.system, natively)
        )

    def push(self, tangents: Values, out: Value, operands: Values) -> Value:
        *given, of_seeds = tangents
        terms = [] if of_seeds is None else [self(*operands[:-1], of_seeds)]
        if any(x is not None for x in given):
            wanted = [*(k == STATE for k in range(PARAMETERS)), *self._moving]
            found = self._through_tangent(operands, given, wanted)[1]
            pairs = compress(zip(found, self._specs, strict=True), wanted)
            terms.append(joined([dense(*pair) for pair in pairs]))
        return sum(terms[1:], terms[0])

    def pull(self, adjoint: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        of_state, *given = parted(adjoint, _varied(operands[:-1]), [True, *self._moving])
        tangents = [*(of_state if k == STATE else None for k in range(PARAMETERS)), *given]
        tangent, found = self._through_tangent(operands, tangents, wanted[:-1])
        return [*found, tangent]

    def _through_tangent(
        self, operands: Values, tangents: Values, wanted: Flags
    ) -> tuple[Value, Values]:
        """The flow's tangent, and the gradient of its product with the seeds."""
        flags, count = [x is not None for x in tangents], len(self._specs)
        flow = trace(lambda *x: [self._flow(*x)], self._specs)

        def tangent(*x: Value) -> list[Value]:
            (states,), (change,) = push_forward(flow, x[:count], interleaved(flags, x[count:]))
            return [dense(change, spec_of(states))]

        inputs = [*operands[:-1], *compress(tangents, flags)]
        graph = trace(tangent, list(map(spec_of, inputs)))
        (value,), pullback = linearise(graph, inputs, [*wanted, *[False] * sum(flags)])
        return value, pullback([operands[-1]])[:count]


def _varied(operands: Values) -> list[Value]:
    return [operands[STATE], *operands[PARAMETERS:]]
