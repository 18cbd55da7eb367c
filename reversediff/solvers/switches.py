"""The steps in a callback, such as `t < p` or `floor(y)`, at which its value may jump.

Each has a *side*, which is constant between its jumps, and a *level*, a smooth quantity that it
jumps at some fixed value of. For `t < p` those are the truth of it and `t - p`.
"""

from collections.abc import Callable, Collection

import numpy as np

from reversediff.engine.singular.detection import with_flags
from reversediff.graph.loops import LOOP, Loop, all_nodes, scan
from reversediff.graph.nodes import Graph, Node, reapply, throughout, trace
from reversediff.primitives.composite import choosing
from reversediff.primitives.core import FLOAT, PRIMITIVES, Primitive, Value, filled, is_float
from reversediff.primitives.elementwise import as_dtype, convert, stop_gradient
from reversediff.solvers.core import Flags, Values, joined

# From the result and the operands, these give the side and the level.
_Reading = Callable[..., tuple[Value, Value]]


def _unknown_level(side: Value) -> tuple[Value, Value]:
    return side, filled(side.shape, np.nan, FLOAT)


def _winner(out: Value, x: Value, *, axes: tuple[int, ...]) -> tuple[Value, Value]:
    lined_up = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*out.shape, -1)
    return _unknown_level(np.argmax(lined_up == out[..., None], axis=-1))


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


def with_choices_exposed(graph: Graph) -> Graph:
    """The same values, in which what the library has `held` varies like anything else."""

    def visit(node: Node, operands: list[Value]) -> Value:
        is_held = node.primitive is stop_gradient and node.operands[0].primitive is choosing
        return operands[0] if is_held or node.primitive is choosing else reapply(node, operands)

    return graph.rebuilt(throughout(visit))


def steps_of(graph: Graph, moving: Flags, *, with_kinks: bool = False) -> set[Node]:
    """Those whose level varies smoothly with the flagged inputs."""
    return {
        node
        for node, flags in with_flags(graph, moving)
        if any(flags)
        and (node.primitive in _STEPS or (with_kinks and node.primitive in _KINKS))
        and not (node.primitive is convert and node.dtype.kind in "fb")
        and node.size
    }


def gauges(graph: Graph, steps: Collection[Node]) -> tuple[Graph, list[Node]]:
    """A graph that gives two vectors, the sides and the levels, and the step of each element."""
    owners: list[Node] = []

    def outputs(*inputs: Value) -> list[Value]:
        found = _read(graph, inputs, steps)[1]
        owners.extend(node for node, side, _ in found for _ in range(np.size(side)))
        _, sides, levels = zip(*found, strict=True)
        return [joined(sides), joined(levels)]

    return trace(outputs, graph.input_specs), owners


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
            reading = _STEPS.get(node.primitive) or _KINKS[node.primitive]
            floats = [x if is_float(x) else as_dtype(x, FLOAT) for x in operands]
            side, level = reading(out, *floats, **node.params)
            found.append(
                (node, np.broadcast_to(side, np.shape(out)), np.broadcast_to(level, np.shape(out)))
            )
        return out

    return graph(*inputs, visit=visit), found
