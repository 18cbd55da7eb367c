"""What the primitives that stand for solvers have in common."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from itertools import accumulate, compress
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.errors import ConvergenceError, ReverseDiffError, raise_if_from_signal
from reversediff.graph.nodes import Graph, building, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import (
    FLOAT,
    Compiled,
    Primitive,
    Spec,
    Value,
    interleaved,
    is_float,
    spec_of,
    zeros_like,
)
from reversediff.primitives.elementwise import as_dtype, stop_gradient
from reversediff.primitives.guards import GuardFailed, vouched
from reversediff.sites import Site

Values: TypeAlias = Sequence[Value]
Flags: TypeAlias = Sequence[bool]


class Origin(NamedTuple):
    """The user's call that a primitive comes from.

    Attributes:
        work: The microseconds that it took, as estimated from a count of its steps.
    """

    solver: str
    site: Site
    work: float = 0

    def says(self, *lines: str) -> str:
        return "\n".join((repr(self.site), *lines)).replace("{solver}", self.solver)


class Failure(Exception):
    """A solver has given up. The text says why."""


class _Diverted(GuardFailed, ConvergenceError):
    """The user's own call has failed. That ends a replay, and is an error anywhere else."""


class Solver(Primitive):
    """A primitive that runs a numerical method, and whose rules are graphs of further ones.

    One that `is_primal` is the user's own call. If it fails, a replay has left its path, and the
    function runs again to meet the failure in its own way. Any other serves a derivative: it goes
    if that is unused, and its failure is an error.
    """

    def __init__(self, origin: Origin, specs: Any, *, is_primal: bool = False) -> None:
        super().__init__(origin.solver, self._evaluate, lambda *_: specs, builtin=False)
        self.origin, self.work = origin, origin.work
        self.raises = (GuardFailed,) if is_primal else ()
        self.vjp, self.jvp = self._vjp, self._jvp
        self._rules: dict[Hashable, tuple[Graph, Flags]] = {}

    @property
    def is_primal(self) -> bool:
        return bool(self.raises)

    @cached_property
    def secondary(self) -> Self:
        """The same method, for use inside a derivative."""
        if not self.is_primal:
            return self
        twin = copy.copy(self)
        twin.raises, twin.evaluate = (), twin._evaluate
        return twin

    def solve(self, operands: Values, natively: bool) -> Value:
        """The result, from plain arrays. `natively`, callbacks run as machine code."""
        raise NotImplementedError

    def routine(self) -> tuple[int, Value] | None:
        """The address and the context of machine code for the usual case, if there is any."""
        return None

    def pull(self, adjoint: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        """As `vjp`, but always on nodes."""
        raise NotImplementedError

    def push(self, tangents: Values, out: Value, operands: Values) -> Value:
        """As `jvp`, but always on nodes."""
        raise NotImplementedError

    def compiled(self) -> Compiled:
        return Compiled(partial(self._evaluate, natively=True), *self.routine() or ())

    def _evaluate(self, *operands: Value, natively: bool = False) -> Value:
        try:
            with np.errstate(all="ignore"), building(None):
                return self.solve(operands, natively)
        except MemoryError:
            raise
        except Exception as error:
            raise_if_from_signal(error)
            if isinstance(error, ReverseDiffError) and not self.is_primal:
                raise
            reason = str(error) or "Its callback went a way that was not recorded."
            message = self.origin.says("The derivative of {solver} could not be found.", reason)
            raise (_Diverted if self.is_primal else ConvergenceError)(message) from error

    def _vjp(self, adjoint: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        def rule(seeds: Values, out: Value, operands: Values) -> Values:
            found = self.pull(seeds if type(out) is tuple else seeds[0], out, operands, wanted)
            pairs = zip(found, operands, wanted, strict=True)
            return [None if c is None or not flag else dense(c, x.spec) for c, x, flag in pairs]

        seeds = adjoint if type(out) in (tuple, list) else [adjoint]
        return self._applied(tuple(wanted), rule, seeds, out, operands)

    def _jvp(self, tangents: Values, out: Value, operands: Values) -> Value:
        def rule(tangents: Values, out: Value, operands: Values) -> Values:
            found = self.push(tangents, out, operands)
            return list(found) if type(out) is tuple else [found]

        found = self._applied(None, rule, tangents, out, operands)
        return found if type(out) is tuple else found[0]

    def _applied(
        self,
        key: Hashable,
        rule: Callable[..., Values],
        seeds: Values,
        out: Value,
        operands: Values,
    ) -> Values:
        """A rule's graph is built once, and then serves plain values and tracked ones too."""
        are_given, several = [x is not None for x in seeds], type(out) in (tuple, list)
        inputs = [*compress(seeds, are_given), *(out if several else [out]), *operands]
        if (key := (key, *are_given)) not in self._rules:
            are_found: list[bool] = []

            def outputs(*nodes: Value) -> Values:
                results = nodes[sum(are_given) : len(nodes) - len(operands)]
                found = rule(
                    interleaved(are_given, nodes),
                    results if several else results[0],
                    nodes[len(nodes) - len(operands) :],
                )
                are_found.extend(x is not None for x in found)
                return list(compress(found, are_found))

            self._rules[key] = simplify(trace(outputs, list(map(spec_of, inputs)))), are_found
        graph, flags = self._rules[key]
        return interleaved(flags, graph(*inputs))


def joined(parts: Values) -> Value:
    """The values end to end, as one vector of doubles."""
    return np.concatenate([as_dtype(np.reshape(part, -1), FLOAT) for part in parts])


def parted(flat: Value, values: Values, flags: Flags) -> list[Value]:
    """The last axis, cut into the shapes of the flagged values."""
    chosen = list(compress(values, flags))
    starts = accumulate((x.size for x in chosen), initial=0)
    parts = (
        as_dtype(flat[..., k : k + x.size].reshape(flat.shape[:-1] + x.shape), x.dtype)
        for k, x in zip(starts, chosen, strict=False)
    )
    return interleaved(flags, list(parts))


class Unfounded(Solver):
    """Passes on its first operand, which depends on the others in no way that has a derivative."""

    is_marker = True

    def __init__(self, origin: Origin, specs: Sequence[Spec], reason: Sequence[str]) -> None:
        super().__init__(origin._replace(work=0), specs[0])
        self._message = origin.says(*reason)

    def solve(self, operands: Values, natively: bool) -> Value:
        return operands[0]

    def pull(self, adjoint: Value, out: Value, operands: Values, wanted: Flags) -> Values:
        zeros = (self._zero(x, [adjoint]) if is_float(x) else None for x in operands[1:])
        return [None, *zeros]

    def push(self, tangents: Values, out: Value, operands: Values) -> Value:
        return self._zero(out, [tangent for tangent in tangents if tangent is not None])

    def _zero(self, like: Value, seeds: Values) -> Value:
        is_idle = np.all(np.stack([np.all(stop_gradient(seed) == 0) for seed in seeds]))
        return vouched(zeros_like(like), is_idle, message=self._message)
