"""Noticing a singular point: a pole of some rule, or a repeated eigenvalue or singular value.

At a pole the chain rule may multiply an infinity by a zero, and `scale` lets the zero win. That is
right if the pole is *structural*, which is to say that it is there for every input nearby, as under
`sqrt(dose * x)` with a dose of zero. It need not be otherwise: `sqrt(x) ** 2` has a slope of 1.
So the infinities are counted, and counted again after a nudge.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import compress

import numpy as np

from reversediff.derivatives.reverse import passes_derivative
from reversediff.engine.singular.roots import held
from reversediff.engine.ties.nudges import Nudge, scale_of
from reversediff.errors import ReverseDiffError
from reversediff.graph.checkpoints import barrier
from reversediff.graph.loops import LOOP, Loop, all_nodes, scan, spread, spread_through
from reversediff.graph.nodes import Graph, Node, Visitor, ancestors, reapply, trace
from reversediff.passes.simplify import simplify
from reversediff.passes.unchecked import has_checks
from reversediff.primitives.core import (
    FLOAT,
    PRIMITIVES,
    Array,
    Primitive,
    Rule,
    Value,
    interleaved,
    is_float,
)
from reversediff.primitives.elementwise import (
    Elementwise,
    convert,
    scale,
    silence,
    stop_gradient,
    where,
)
from reversediff.primitives.guards import expect_error, guard
from reversediff.primitives.libm import valued
from reversediff.primitives.linalg.basic import log_abs_det
from reversediff.primitives.linalg.gaps import (
    SPECTRA,
    inverse_gap,
    inverse_or_nan,
    is_narrow,
)
from reversediff.primitives.python_maths import Asked
from reversediff.tape.columns import Kind, Tape
from reversediff.tracked.base import peek

# The finite results at which a primitive may have an infinite slope. One that is not NumPy's is
# taken to have them at 0 and 1, as a distribution function does.
_STEEP_AT: dict[Primitive, tuple[float, ...]] = {
    PRIMITIVES[name]: results
    for names, results in {
        "divide reciprocal log log2 log10 log1p arctanh": (),
        "sqrt cbrt power arccosh": (0,),
        "arcsin": (-math.pi / 2, math.pi / 2),
        "arccos": (0, math.pi),
        "arctan2": (-math.pi, 0, math.pi),
    }.items()
    for name in names.split()
} | {log_abs_det: ()}

# Its poles include 0 / 0.
_DIVIDE = PRIMITIVES["divide"]

_PASSING_ON = {scale, where, silence, convert, stop_gradient, barrier, valued}


def has_poles(primitive: Primitive) -> bool:
    """Whether a primitive or its slope may be infinite by more than an overflow."""
    if primitive in _STEEP_AT or primitive is held:
        return True
    is_foreign = isinstance(primitive, Elementwise) and primitive.library != "numpy"
    passes_on = primitive in _PASSING_ON or type(primitive) is Asked
    return is_foreign and primitive.vjp is not None and not passes_on


def singular_elements(node: Node, operands: Sequence[Value], out: Value) -> Value:
    """Where a node of a derivative is singular, or None if it cannot be."""
    if node.primitive is inverse_gap:
        return is_narrow(operands[0])
    if node.primitive is held:
        return operands[0]
    if node.primitive is _DIVIDE:
        return np.isinf(out) | (operands[1] == 0)
    return np.isinf(out) if has_poles(node.primitive) and is_float(node) else None


def may_be_singular(graph: Graph) -> bool:
    return any(has_poles(node.primitive) for node, _ in all_nodes(graph))


def without_guards(node: Node, operands: list[Value]) -> Value:
    return np.True_ if node.primitive in (guard, expect_error) else reapply(node, operands)


def counted(
    graph: Graph, inputs: Sequence[Value], visit: Visitor, mask_of: Rule = singular_elements
) -> tuple[list[Value], dict[Node, Value]]:
    """Apply `graph`, and count the singular elements of each node. A loop counts as one node.

    Args:
        mask_of: Gives those elements as a mask, or as weights.
    """
    counts: dict[Node, Value] = {}

    def count(node: Node, operands: list[Value]) -> Value:
        if node.primitive is not LOOP:
            out = operands[0] if node.primitive is held else visit(node, operands)
            if (mask := mask_of(node, operands, out)) is not None:
                counts[node] = np.sum(
                    mask if is_float(mask) else where(mask, FLOAT.type(1), FLOAT.type(0))
                )
            return out
        loop: Loop = node.params["loop"]
        if mask_of is singular_elements and not may_be_singular(loop.body):
            return loop.run(operands, count)
        first, sequences, captured = loop.split_inputs(operands)

        def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            outputs, inside = counted(loop.body, [*carried[:-1], *rows, *captured], visit, mask_of)
            state, stacked = loop.split_outputs(outputs)
            return [*state, carried[-1] + total(inside)], stacked

        start = [*first, FLOAT.type(0)]
        last, stacks = scan(step, start, sequences, loop.length, reverse=loop.reverse)
        counts[node] = last.pop()
        return (*last, *stacks)

    return graph(*inputs, visit=count), counts


def total(counts: dict[Node, Value]) -> Value:
    return sum(counts.values(), FLOAT.type(0))


def nudged(inputs: Sequence[Value], moving: Sequence[bool]) -> list[Value]:
    """A point nearby. The square of the step is well clear of rounding, as `1 - cos(x)` needs."""
    point = list(compress(inputs, moving))
    pairs = zip(point, Nudge.generic(point, is_wide=False).direction, strict=True)
    near = [x + float(np.finfo(x.dtype).eps) ** 0.3 * d * scale_of(x, 0) for x, d in pairs]
    return interleaved(moving, near, inputs)


def watched(graph: Graph, moving: Sequence[bool], structural: Collection[Node]) -> Graph:
    """`graph` with a checksum as a last output, which is NaN at a singular point.

    Args:
        structural: Nodes whose poles pass if they survive a nudge. That costs a second evaluation
            of what leads up to them.
    """

    def lowered(visit: Visitor, node: Node, operands: list[Value]) -> Value:
        return inverse_or_nan(*operands) if node.primitive is inverse_gap else visit(node, operands)

    def poles_alone(node: Node, operands: Sequence[Value], out: Value) -> Value:
        return None if node.primitive is inverse_gap else singular_elements(node, operands, out)

    def outputs(*inputs: Value) -> list[Value]:
        results, here = counted(graph, inputs, partial(lowered, reapply))
        leading = set(ancestors(structural, lambda node: False))
        part = Graph(graph.inputs, (), [node for node in graph.nodes if node in leading])
        there = counted(part, nudged(inputs, moving), partial(lowered, without_guards), poles_alone)
        is_singular = total(here) != total(there[1])
        # A NaN value is the function's answer, unless it comes of a derivative taken inside.
        if not has_checks(Graph(graph.inputs, graph.outputs[:1])):
            is_singular = is_singular & np.any(np.isfinite(results[0]))
        return [*results, where(is_singular, FLOAT.type(np.nan), FLOAT.type(0))]

    return trace(outputs, graph.input_specs)


def watching_masks(graph: Graph, moving: Sequence[bool]) -> Graph:
    """An unchecked graph, whose checksum is also NaN if the function finds a NaN of its own making.

    In forward mode `nan_to_num(sin(x) / x, nan=1)` would mask the NaN derivative with the value.
    """
    if not (tests := tests_for_nan(graph, moving)):
        return graph

    def found(node: Node, operands: Sequence[Value], out: Value) -> Value:
        tie = node.primitive.tie
        return tie.meets(*operands, out) if tie and node in tests else None

    def outputs(*inputs: Value) -> list[Value]:
        (*results, checksum), counts = counted(graph, inputs, reapply, found)
        return [*results, where(total(counts) > 0, FLOAT.type(np.nan), checksum)]

    return simplify(trace(outputs, graph.input_specs))


def tests_for_nan(graph: Graph, moving: Sequence[bool]) -> set[Node]:
    """The nodes that ask whether a moving value is finite, and bear on the outputs."""
    tests = {n for n, _ in all_nodes(graph) if n.primitive.tie and n.primitive.tie.needs_branch}
    if not tests:
        return tests
    felt = Graph(graph.inputs, graph.outputs)
    return {node for node, flags in with_flags(felt, moving) if node in tests and any(flags)}


def with_flags(graph: Graph, moving: Sequence[bool]) -> Iterator[tuple[Node, list[bool]]]:
    """Every node at any depth, and which of its operands have derivatives."""
    varying = spread(graph, moving, passes_derivative)
    for node in graph.nodes:
        flags = [operand in varying for operand in node.operands]
        if node.primitive is LOOP:
            loop = node.params["loop"]
            yield from with_flags(loop.body, spread_through(loop, flags, passes_derivative)[0])
        else:
            yield node, flags


def has_singular_step(tape: Tape) -> bool:
    """Whether a rule would be singular at the values that a tape has kept."""
    distinct = set(tape.kinds)
    if any(kind.primitive.alarm and kind.primitive.alarm.order == 1 for kind in distinct):
        return True
    tests = {kind: test for kind in distinct if (test := _test_of_results(kind))}
    if not tests:
        return False
    numbers: dict[Kind, list[int]] = {kind: [] for kind in tests}
    kinds, values = tape.kinds, tape.values
    for number in compress(range(len(kinds)), map(tests.__contains__, kinds)):
        numbers[kinds[number]].append(number)
    suspects: set[int] = set()
    with np.errstate(all="ignore"):
        for kind, found in numbers.items():
            results = [values[number] for number in found]
            if kind.is_scalar:
                suspects.update(compress(found, tests[kind](np.array(list(map(peek, results))))))
            else:
                suspects.update(compress(found, (tests[kind](x).any() for x in results)))
        return bool(suspects) and any(
            _is_steep(tape, kind, references, values[number])
            for number, (kind, references, _) in enumerate(tape.instructions())
            if number in suspects
        )


def _test_of_results(kind: Kind) -> Callable[[Value], Array] | None:
    primitive = kind.primitive
    if primitive in SPECTRA:
        return lambda results: may_be_steep(primitive, tuple(map(peek, results)))
    if primitive is inverse_gap or (has_poles(primitive) and is_float(kind.spec)):
        return lambda out: may_be_steep(primitive, peek(out))
    return None


def may_be_steep(primitive: Primitive, out: Value) -> Value:
    """A cheap test of a result, true at least where its step is singular. None if it never is."""
    if primitive in SPECTRA:
        return SPECTRA[primitive].repeats(out)
    if primitive is inverse_gap:
        return ~(abs(out) < np.finfo(out.dtype).eps ** -0.25)
    if not (has_poles(primitive) and is_float(out)):
        return None
    found = ~np.isfinite(out) if primitive is _DIVIDE else np.isinf(out)
    for result in _STEEP_AT.get(primitive, (0, 1)):
        found = found | (out == result)
    return found


def _is_steep(tape: Tape, kind: Kind, references: Sequence[int], out: Value) -> bool:
    if not isinstance(kind.primitive, Elementwise) or np.isinf(out := peek(out)).any():
        return True
    operands = [peek(tape.value_of(reference)) for reference in references]
    if kind.primitive is _DIVIDE:
        return bool(np.any(operands[1] == 0))
    wanted = [tape.carries_derivative(reference) for reference in references]
    assert kind.primitive.vjp is not None
    try:
        slopes = kind.primitive.vjp(np.ones_like(out)[()], out, operands, wanted, **kind.params)
    except ReverseDiffError:
        return False
    return not all(np.isfinite(slope).all() for slope in slopes if slope is not None)
