"""Evaluating a derivative with care, so that it is right at a singular point too."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.forward import push_forward
from reversediff.derivatives.reverse import linearise
from reversediff.engine.singular.detection import (
    counted,
    has_poles,
    nudged,
    singular_elements,
    tests_for_nan,
    total,
    without_guards,
)
from reversediff.engine.singular.poles import Approaches
from reversediff.engine.singular.repeated_values import limit_of_spread, spread
from reversediff.engine.singular.roots import held
from reversediff.errors import MissingRuleError, raise_if_from_signal
from reversediff.graph.checkpoints import without_markers
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, building, throughout, trace
from reversediff.passes.simplify import simplify
from reversediff.passes.unchecked import UNCHECKED
from reversediff.primitives.composite import beyond_support
from reversediff.primitives.core import (
    FLOAT,
    Array,
    Primitive,
    Spec,
    Value,
    interleaved,
    is_float,
    spec_of,
)
from reversediff.primitives.linalg.gaps import inverse_gap
from reversediff.tracked.base import peek

Run: TypeAlias = Callable[[Sequence[Array]], list[Array]]

_NO_LIMIT_AT_A_POLE = (
    "This has an infinite slope here, which meets a zero, and the derivative has no one limit\n"
    "from the points nearby. Start a little way inside the domain, or spell the formula so that\n"
    "the two cancel."
)
_NO_LIMIT_AT_A_GAP = (
    "This has a repeated eigenvalue or singular value, and the derivative has no limit there.\n"
    "The result must treat the values that repeat alike, and their vectors too, as a function\n"
    "of the matrix does. Otherwise start from a point where they differ."
)


class _Found(NamedTuple):
    """One run: its outputs, how many gaps were narrow, and how many poles each node met."""

    outputs: list[Array]
    gaps: float
    poles: Array


@dataclass(eq=False)
class Derivative:
    """A NaN-safe graph, whose first output is a function's value and whose last are derivatives.

    Attributes:
        source: The graph as it may be differentiated again.
        moving: Which inputs it differentiates by.
        sure: How many of the first outputs owe nothing to a derivative.
        runner: Makes the executor of a graph.
    """

    source: Graph
    moving: Sequence[bool]
    sure: int
    runner: Callable[[Graph], Run]

    def __repr__(self) -> str:
        return f"{len(self.graph.nodes)} nodes"

    @cached_property
    def graph(self) -> Graph:
        return simplify(without_markers(self.source))

    @cached_property
    def _probe(self) -> tuple[Run, list[Node]]:
        """Runs the graph with a spread as a last input, and the nodes whose poles it counts."""
        nodes: list[Node] = []

        def outputs(*inputs: Value) -> list[Value]:
            run = partial(counted, self.graph, inputs[:-1], partial(spread, inputs[-1]))
            results, counts = run(partial(_elements, False))
            gaps = total(run(partial(_elements, True))[1]) if self._gaps else FLOAT.type(0)
            nodes.extend(counts)
            return [*results, np.stack([gaps, *counts.values()])]

        return self.runner(trace(outputs, [*self.graph.input_specs, Spec((), FLOAT)])), nodes

    @cached_property
    def _count_beyond_support(self) -> Callable[[Sequence[Array]], float]:
        if all(node.primitive is not beyond_support for node, _ in all_nodes(self.source)):
            return lambda inputs: 0

        def flags(node: Node, operands: Sequence[Value], out: Value) -> Value:
            return out > 0 if node.primitive is beyond_support else None

        def outputs(*inputs: Value) -> list[Value]:
            return [total(counted(self.source, inputs, without_guards, flags)[1])]

        run = self.runner(simplify(trace(outputs, self.source.input_specs)))
        return lambda inputs: float(run(inputs)[0])

    @cached_property
    def _gaps(self) -> list[Node]:
        return [node for node, _ in all_nodes(self.graph) if node.primitive is inverse_gap]

    @cached_property
    def _places(self) -> list[int]:
        """The outputs that a limit is about: the value, and all that may be wrong."""
        outputs = enumerate(self.graph.outputs)
        return [k for k, node in outputs if is_float(node) and not 0 < k < self.sure]

    @cached_property
    def _eps(self) -> float:
        nodes = (*compress(self.graph.inputs, self.moving), *self.graph.outputs, *self._gaps)
        return max(float(np.finfo(node.dtype).eps) for node in nodes if is_float(node))

    def evaluate(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Node]]:
        """The outputs, and the nodes that are at a pole. The guards are known to hold.

        Raises:
            MissingRuleError: If the derivative has no limit at this point.
        """
        with building(None), np.errstate(all="ignore"):
            here = self._run(inputs, 0)
            steep = list(compress(self._probe[1], here.poles))
            if self.sure and not np.isfinite(here.outputs[0]).any():
                return here.outputs, steep
            flat = self._across_gaps(inputs, here)
            there = self._attempt(nudged(inputs, self.moving), 0) if steep else here
            if there is None or (there.poles != here.poles).any():
                flat = self._at_poles(inputs, flat)
        for k in self._places:
            output = here.outputs[k]
            part, flat = np.split(flat, [output.size])
            here.outputs[k] = part.reshape(output.shape).astype(output.dtype)
        return here.outputs, steep

    def _run(self, inputs: Sequence[Array], step: float) -> _Found:
        *outputs, counts = self._probe[0]([*inputs, np.array(step, FLOAT)])
        return _Found(outputs, counts[0], counts[1:])

    def _attempt(self, inputs: Sequence[Array], step: float) -> _Found | None:
        try:
            return self._run(inputs, step)
        except self._exits as error:
            raise_if_from_signal(error)
            return None

    @cached_property
    def _exits(self) -> tuple[type[BaseException], ...]:
        return tuple({e for node, _ in all_nodes(self.graph) for e in node.primitive.raises})

    def _flat(self, outputs: Sequence[Array]) -> Array:
        return np.concatenate([outputs[k] for k in self._places], axis=None, dtype=FLOAT)

    def _nothing(self) -> Array:
        return np.full(sum(self.graph.outputs[k].size for k in self._places), np.nan)

    def _across_gaps(self, inputs: Sequence[Array], here: _Found) -> Array:
        if not here.gaps:
            return self._flat(here.outputs)

        def sample(step: float) -> Array:
            found = self._attempt(inputs, step)
            return self._flat(found.outputs) if found else self._nothing()

        size = self.graph.outputs[0].size if self.sure else 0
        if (found := limit_of_spread(sample, self._flat(here.outputs), size, self._eps)) is None:
            raise _refusal(self._gaps, _NO_LIMIT_AT_A_GAP)
        return found

    def _at_poles(self, inputs: Sequence[Array], own: Array) -> Array:
        beyond = self._count_beyond_support(inputs)

        def sample(point: Sequence[Array]) -> tuple[Array, float]:
            near = interleaved(self.moving, point, inputs)
            found = self._attempt(near, 0)
            if found is None or self._count_beyond_support(near) > beyond:
                return self._nothing(), 0
            return self._across_gaps(near, found), found.poles.sum()

        point, size = list(compress(inputs, self.moving)), self.graph.outputs[0].size
        ways = Approaches(sample, point, own, size, self._eps, is_value_sure=bool(self.sure))
        is_masked = bool(tests_for_nan(self.graph, self.moving))
        if is_masked and (quotient := ways.quotient_limit()) is not None:
            found, is_lost = quotient, np.zeros(own.shape, bool)
        else:
            found, is_lost = ways.limit()
        # What ordinary products give needs no limit, and has more digits than one.
        plain = self._flat(self.graph(*inputs, visit=throughout(plainly)))
        found = np.where(np.isclose(plain, found, self._eps ** (1 / 3), 0), plain, found)
        if is_lost.any() and (not self.sure or np.isfinite(own[:size]).all()):
            found = np.where(is_lost, plain, found)
            # Where the function masks its own NaN, it masks that of a derivative too.
            if np.isnan(found[is_lost]).any() or is_masked:
                raise _refusal(singular_nodes(self.graph, inputs)[1], _NO_LIMIT_AT_A_POLE)
        return found

    def derived(self, outputs: Callable[..., list[Value]], extra: Sequence[Value]) -> "Derivative":
        """A further derivative, which takes `extra` inputs after these."""
        source = simplify(trace(outputs, [*self.graph.input_specs, *map(spec_of, extra)]))
        moving = [*self.moving, *[False] * len(extra)]
        return replace(self, source=source, moving=moving, sure=min(self.sure, 1))


def plainly(node: Node, operands: list[Value]) -> Value:
    """Evaluate a node with no root held and no zero winning."""
    if node.primitive is held:
        return np.zeros_like(operands[0])[()]
    substitute = UNCHECKED.get(node.primitive)
    return substitute(*operands) if substitute else without_guards(node, operands)


def _elements(of_gaps: bool, node: Node, operands: Sequence[Value], out: Value) -> Value:
    is_gap = node.primitive is inverse_gap
    return singular_elements(node, operands, out) if is_gap == of_gaps else None


def singular_nodes(graph: Graph, inputs: Sequence[Value]) -> tuple[list[Value], list[Node]]:
    """Run a graph with no guards on plain or tracked values, and give its singular nodes too."""
    found: dict[Node, None] = {}

    def visit(node: Node, operands: list[Value]) -> Value:
        out = without_guards(node, operands)
        if has_poles(node.primitive):
            mask = singular_elements(node, list(map(peek, operands)), peek(out))
            if mask is not None and mask.any():
                found[node] = None
        return out

    with building(None), np.errstate(all="ignore"):
        return graph(*inputs, visit=throughout(visit)), list(found)


def _refusal(nodes: Iterable[Node], reason: str) -> MissingRuleError:
    lines = dict.fromkeys(repr(node.site) for node in nodes if node.site)
    return MissingRuleError("\n".join([*lines, reason]))


def _carefully(*inputs: Array, derivative: Derivative) -> tuple[Value, ...]:
    return tuple(output[()] for output in derivative.evaluate(inputs)[0])


# A Derivative as one instruction, so that an enclosing recording takes limits of its own.
carefully = Primitive(
    "carefully",
    _carefully,
    lambda *specs, derivative: [node.spec for node in derivative.graph.outputs],
    builtin=False,
)


def _also_moving(derivative: Derivative, flags: Sequence[bool]) -> Derivative:
    return replace(
        derivative, moving=[a or b for a, b in zip(derivative.moving, flags, strict=True)]
    )


@carefully.define_vjp
def _carefully_vjp(
    adjoints: Sequence[Value],
    out: Value,
    operands: Sequence[Value],
    wanted: Sequence[bool],
    *,
    derivative: Derivative,
) -> list[Value]:
    graph, arity = derivative.source, len(operands)
    seeded = [adjoint is not None for adjoint in adjoints]

    def pull(*inputs: Value) -> list[Value]:
        outputs, pullback = linearise(graph, inputs[:arity], wanted, seeded)
        found = pullback(interleaved(seeded, inputs[arity:]))
        return [outputs[0], *compress(map(dense, found, graph.input_specs), wanted)]

    seeds = list(compress(adjoints, seeded))
    further = _also_moving(derivative, wanted).derived(pull, seeds)
    return interleaved(wanted, carefully(*operands, *seeds, derivative=further)[1:])


@carefully.define_jvp
def _carefully_jvp(
    tangents: Sequence[Value], out: Value, operands: Sequence[Value], *, derivative: Derivative
) -> list[Value]:
    graph, arity = derivative.source, len(operands)
    flags, floats = [t is not None for t in tangents], list(map(is_float, graph.outputs))

    def push(*inputs: Value) -> list[Value]:
        directions = interleaved(flags, inputs[arity:])
        outputs, found = push_forward(graph, inputs[:arity], directions)
        specs = (node.spec for node in graph.outputs)
        return [outputs[0], *compress(map(dense, found, specs), floats)]

    given = list(compress(tangents, flags))
    further = _also_moving(derivative, flags).derived(push, given)
    return interleaved(floats, carefully(*operands, *given, derivative=further)[1:])
