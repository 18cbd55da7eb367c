"""The steps of a replay, each bound to the arrays that it reads and writes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Node, evaluation
from reversediff.primitives.bound_calls import Call, ufunc_call
from reversediff.primitives.core import Array, Update, spec_of
from reversediff.primitives.elementwise import convert
from reversediff.primitives.guards import guard
from reversediff.primitives.in_place import LAYOUTS
from reversediff.replay.pool import Pool


class Step(NamedTuple):
    """A call, with what it does spelt out so that a kernel can stand in for it."""

    run: Call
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


def fold_step(ufunc: np.ufunc, total: Array, values: Array, node: Node) -> Step:
    run = ufunc_call(ufunc, total, total, values)
    return Step(run, ufunc.__name__, total, (total, values), node)


def compute_steps(node: Node, out: Array, operands: Sequence[Array], pool: Pool) -> list[Step]:
    """The steps that put a node's result in `out`. For an update, `out` holds the first operand."""
    primitive, steps, operands = node.primitive, [], list(operands)
    if primitive is convert:
        return [copy_step(out, operands[0], node)]
    name = f"guard_{node.params['expected']}" if primitive is guard else primitive.name
    if isinstance(primitive.evaluate, np.ufunc):
        return [Step(ufunc_call(primitive.evaluate, out, *operands), name, out, operands, node)]
    with pool.lending() as borrow:
        for position, is_fit in enumerate(LAYOUTS.get(primitive, ())):
            if not is_fit(unfit := operands[position]):
                operands[position] = borrow(spec_of(unfit))
                steps.append(copy_step(operands[position], unfit, node))
        if isinstance(primitive, Update):
            run: Call = partial(primitive.in_place, out, *operands, **node.params)
        else:
            run = evaluation([out], node, operands, borrow)
    return [*steps, Step(run, name, out, operands, node)]


def several_results_step(node: Node, outs: Sequence[Array], operands: Sequence[Array]) -> Step:
    return Step(evaluation(outs, node, operands), node=node)


def as_calls(steps: Sequence[Step | LoopStep]) -> list[Call]:
    return [
        step.run if isinstance(step, Step) else loop_call(step, as_calls(step.body))
        for step in steps
    ]


def loop_call(loop: LoopStep, body: Sequence[Call]) -> Callable[[], None]:
    def run() -> None:
        for t in loop.order:
            for buffer, sequence in loop.rows_in:
                buffer[...] = sequence[t]
            for call in body:
                call()
            for buffer, stack in loop.rows_out:
                stack[t] = buffer

    return run
