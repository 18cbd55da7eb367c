"""The steps of a replay, each bound to the arrays that it reads and writes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Node, evaluate_into
from reversediff.primitives.core import Array as Array
from reversediff.primitives.core import Value
from reversediff.primitives.linalg import matmul
from reversediff.primitives.movement import gather
from reversediff.primitives.reductions import Reduction


class Step(NamedTuple):
    """A call, with what it does spelt out so that a kernel can stand in for it."""

    run: Callable[[], object]
    name: str = ""
    out: Array | None = None
    operands: Sequence[Array] = ()
    node: Node | None = None


class LoopStep(NamedTuple):
    """A loop, with the (buffer, sequence) pairs that it copies rows from and to."""

    order: range
    rows_in: list[tuple[Array, Array]]
    body: list["Step | LoopStep"]
    rows_out: list[tuple[Array, Array]]
    node: Node


def copy_step(out: Array, source: Array, node: Node | None = None) -> Step:
    return Step(partial(out.__setitem__, ..., source), "convert", out, (source,), node)


def compute_step(node: Node, out: Array, operands: Sequence[Array]) -> Step:
    """A step that puts the node's result in `out`, without a temporary where NumPy allows."""
    primitive, run = node.primitive, None
    if isinstance(primitive.evaluate, np.ufunc):
        run = partial(primitive.evaluate, *operands, out=out)
    elif isinstance(primitive, Reduction) or primitive is matmul:
        run = partial(primitive.evaluate, *operands, out=out, **node.params)
    elif primitive is gather and operands[0].flags.c_contiguous:
        # Positions are in range, and only a mode that cannot raise writes straight to `out`.
        run = partial(operands[0].take, operands[1], None, out, "clip")
    elif primitive.name in _IN_PLACE_FORMS:
        run = partial(_IN_PLACE_FORMS[primitive.name], out, *operands)
    elif primitive.name == "convert":
        return copy_step(out, operands[0], node)
    run = run or partial(evaluate_into, [out], node, operands)
    name = f"guard_{node.params['expected']}" if primitive.name == "guard" else primitive.name
    return Step(run, name, out, operands, node)


def several_results_step(node: Node, outs: Sequence[Array], operands: Sequence[Array]) -> Step:
    return Step(partial(evaluate_into, outs, node, operands), node=node)


def _where_into(out: Array, condition: Array, x: Array, y: Array) -> None:
    np.copyto(out, y)
    np.copyto(out, x, where=condition if condition.dtype == bool else condition != 0)


def _scale_into(out: Array, derivative: Value, partial: Value) -> None:
    np.multiply(derivative, partial, out=out)
    if np.isnan(np.vdot(out, out)):
        np.copyto(out, 0, where=derivative == 0)


_IN_PLACE_FORMS: dict[str, Callable[..., None]] = {"where": _where_into, "scale": _scale_into}


def as_calls(steps: Sequence[Step | LoopStep]) -> list[Callable[[], object]]:
    return [
        step.run if isinstance(step, Step) else loop_call(step, as_calls(step.body))
        for step in steps
    ]


def loop_call(loop: LoopStep, body: Sequence[Callable[[], object]]) -> Callable[[], None]:
    def run() -> None:
        for t in loop.order:
            for buffer, sequence in loop.rows_in:
                buffer[...] = sequence[t]
            for call in body:
                call()
            for buffer, stack in loop.rows_out:
                stack[t] = buffer

    return run
