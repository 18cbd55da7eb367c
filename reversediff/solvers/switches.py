"""The steps in a callback, such as `t < p` or `floor(y)`, at which its value may jump.

Each has a *side*, which is constant between its jumps, and a *level*, a smooth quantity that it
jumps at some fixed value of. For `t < p` those are the truth of it and `t - p`.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from reversediff.engine.singular.detection import with_flags
from reversediff.graph.loops import LOOP, Loop, all_nodes, scan
from reversediff.graph.nodes import Graph, Node, reapply, throughout, trace
from reversediff.passes.rounding import Flow
from reversediff.primitives.composite import choosing
from reversediff.primitives.core import BOOL, FLOAT, PRIMITIVES, Primitive, Value, filled, is_float
from reversediff.primitives.elementwise import as_dtype, convert, stop_gradient, where
from reversediff.solvers.core import Flags, Values, joined

# From the result and the operands, these give the side and the level.
_Reading = Callable[..., tuple[Value, Value]]


def _unknown_level(side: Value) -> tuple[Value, Value]:
    return side, filled(side.shape, np.nan, FLOAT)


def _winner(out: Value, x: Value, *, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """The level is the later of the two best elements less the earlier."""
    lined_up = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*out.shape, -1)
    places, behind = np.arange(lined_up.shape[-1]), abs(lined_up - out[..., None])
    first = np.argmin(behind, axis=-1)[..., None]
    second = np.argmin(where(places == first, np.inf, behind), axis=-1)[..., None]
    signs = np.sign(second - first) * ((places == second) * 1.0 - (places == first))
    return first[..., 0], np.sum(where(signs != 0, lined_up, 0) * signs, axis=-1)


def _table(readings: dict[str, _Reading]) -> dict[Primitive, _Reading]:
    return {PRIMITIVES[name]: x for names, x in readings.items() for name in names.split()}


_STEPS = _table(
    {
        "less less_equal greater greater_equal": lambda out, a, b: (out, a - b),
        "floor ceil trunc rint sign signbit convert": lambda out, x, **_: (out, x),
        "floor_divide remainder": lambda out, x, y: (np.floor(x / y), x / y),
        "fmod": lambda out, x, y: (np.trunc(x / y), x / y),
        "heaviside": lambda out, x, at_zero: (np.sign(x), x),
        "copysign": lambda out, x, y: (np.signbit(y), y),
        "arctan2": lambda out, y, x: (np.signbit(y), y),
        "argsort": lambda out, x, **_: _unknown_level(out),
    }
)

# The value is continuous at these, but a derivative jumps.
_KINKS = _table(
    {
        "maximum minimum fmax fmin": lambda out, a, b: (a > b, a - b),
        "absolute": lambda out, x: (x > 0, x),
        "max min": _winner,
    }
)


# These are smooth wherever they are finite, but not where that ends.
_EDGES = _table(
    {
        "sqrt log log2 log10 reciprocal": lambda out, x: (x > 0, x),
        "power": lambda out, x, y: (x > 0, x),
        "divide": lambda out, x, y: (y > 0, y),
    }
)
_READINGS = _STEPS | _KINKS | _EDGES

# The tests that hold at a point, and so over a stretch only past a kink or an edge.
_EXACT_TESTS = frozenset(
    PRIMITIVES[name]
    for names in ("equal not_equal isnan isinf isfinite", "logical_not logical_and logical_or")
    for name in names.split()
)
_ABSOLUTE, _ARCTAN, _DIVIDE, _SQRT, _SQUARE = (
    PRIMITIVES[name] for name in ("absolute", "arctan", "divide", "sqrt", "square")
)
_JUMPING_PAIRS = {(_DIVIDE, _ABSOLUTE), (_ARCTAN, _DIVIDE)}


def with_choices_exposed(graph: Graph) -> Graph:
    """The same values, in which what the library has `held` varies like anything else."""

    def visit(node: Node, operands: list[Value]) -> Value:
        inner = node.operands[0].primitive
        if node.primitive is choosing or (node.primitive is stop_gradient and inner is choosing):
            return operands[0]
        if node.primitive is _SQRT and getattr(operands[0], "primitive", None) is _SQUARE:
            return abs(operands[0].operands[0])
        return reapply(node, operands)

    return graph.rebuilt(throughout(visit))


def is_exact_test(node: Node) -> bool:
    is_test = node.primitive in _EXACT_TESTS or (node.primitive is convert and node.dtype == BOOL)
    return is_test and any(map(is_float, node.operands))


def is_switch(node: Node) -> bool:
    """Whether it is a step or a kink."""
    if node.primitive is convert:
        return node.dtype.kind not in "fb" and is_float(node.operands[0])
    return node.primitive in _STEPS or node.primitive in _KINKS


def steps_of(graph: Graph, moving: Flags, *, with_kinks: bool = False) -> set[Node]:
    """Those whose level varies smoothly with the flagged inputs."""
    hidden = _hidden_steps(graph)
    return {
        node
        for node, flags in with_flags(graph, moving)
        if any(flags)
        and (node in hidden or (is_switch(node) and (with_kinks or node.primitive in _STEPS)))
        and node.size
    }


def _hidden_steps(graph: Graph) -> set[Node]:
    """The kinks and edges that make jumps: `max(x, 0) == 0`, `abs(x) / x`, `arctan(1 / x)`."""
    flow, found = Flow(graph), set[Node]()
    for node in flow.upstream(filter(is_exact_test, flow.nodes)):
        if node.primitive in _KINKS or node.primitive in _EDGES:
            found.add(node)
    for node in flow.nodes:
        found.update(x for x in node.operands if (node.primitive, x.primitive) in _JUMPING_PAIRS)
    return found


def gauges(graph: Graph, steps: Collection[Node]) -> tuple[Graph, list[Node]]:
    """A graph that gives two vectors, the sides and the levels, and the step of each element."""
    owners: list[Node] = []

    def outputs(*inputs: Value) -> list[Value]:
        found = _read(graph, inputs, steps)[1]
        owners.extend(node for node, side, _ in found for _ in range(np.size(side)))
        _, sides, levels = zip(*found, strict=True)
        return [joined(sides), joined(levels)]

    return trace(outputs, graph.input_specs), owners


def fingerprint(sides: Value, counted: Sequence[bool]) -> Value:
    """A number that changes with any of the counted sides. It is whole, so no rounding can."""
    weights = np.random.default_rng(0).integers(1, 2**20, len(counted)) * np.array(counted)
    return np.sum(where(np.isfinite(sides), sides, 0) * weights)


def _read(
    graph: Graph, inputs: Values, steps: Collection[Node]
) -> tuple[list[Value], list[tuple[Node, Value, Value]]]:
    found: list[tuple[Node, Value, Value]] = []

    def through(loop: Loop, operands: Values) -> tuple[Value, ...]:
        first, sequences, captured = loop.split_inputs(operands)
        nodes: list[Node] = []

        def step(carried: list[Value], rows: list[Value]) -> tuple[Values, Values]:
            outputs, inside = _read(loop.body, [*carried, *rows, *captured], steps)
            nodes.extend(node for node, _, _ in inside)
            new, results = loop.split_outputs(outputs)
            return new, [*results, *(part for _, *parts in inside for part in parts)]

        last, stacks = scan(step, first, sequences, loop.length, reverse=loop.reverse)
        count = len(stacks) - 2 * len(nodes)
        found.extend(zip(nodes, stacks[count::2], stacks[count + 1 :: 2], strict=True))
        return (*last, *stacks[:count])

    def visit(node: Node, operands: list[Value]) -> Value:
        if node.primitive is LOOP and any(
            x in steps for x, _ in all_nodes(node.params["loop"].body)
        ):
            return through(node.params["loop"], operands)
        out = reapply(node, operands)
        if node in steps:
            floats = [x if is_float(x) else as_dtype(x, FLOAT) for x in operands]
            side, level = _READINGS[node.primitive](out, *floats, **node.params)
            found.append(
                (node, np.broadcast_to(side, np.shape(out)), np.broadcast_to(level, np.shape(out)))
            )
        return out

    return graph(*inputs, visit=visit), found
