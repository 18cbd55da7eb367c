"""Giving each node of a graph an array for good, and listing the steps that fill them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.graph.loops import LOOP, Loop
from reversediff.graph.nodes import Graph, Node
from reversediff.primitives.core import Array, Spec, Update, pick
from reversediff.primitives.movement import pack, strided, window
from reversediff.replay.steps import (
    LoopStep,
    Step,
    compute_step,
    copy_step,
    several_results_step,
)

# Smaller buffers are not worth sharing.
_SMALLEST_SHARED = 1024


class Pool:
    """Buffers, handed out again once their values are dead."""

    def __init__(self) -> None:
        self.bytes = 0
        self._free: dict[Spec, list[Array]] = defaultdict(list)

    def take(self, spec: Spec) -> Array:
        if free := self._free.get(Spec((spec.size,), spec.dtype)):
            return free.pop().reshape(spec.shape)
        buffer = np.zeros(spec.shape, spec.dtype)
        self.bytes += buffer.nbytes
        return buffer

    def give_back(self, buffer: Array) -> None:
        if buffer.size >= _SMALLEST_SHARED:
            self._free[Spec((buffer.size,), buffer.dtype)].append(buffer.reshape(-1))


class Planner:
    """Plans one graph, or one loop's body.

    Args:
        inputs: The arrays that will hold the inputs.
        writable: How many of them, from the first, may be overwritten.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Array], writable: int, pool: Pool) -> None:
        self.steps: list[Step | LoopStep] = []
        self._pool = pool
        self._arrays: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
        self._inputs = set(graph.inputs)
        # A view's owner is the node whose buffer it looks into. Constants have none.
        self._owners = {node: node for node in graph.inputs[:writable]}
        self._uses_left = Counter({node: len(users) for node, users in graph.users.items()})
        self._uses_left.update(graph.outputs)
        self._updated = {n.operands[0] for n in graph.nodes if isinstance(n.primitive, Update)}
        for node in graph.nodes:
            self._arrays[node] = self._plan(node)
            self._release(node)
        self.outputs: list[Array] = [self._arrays[node] for node in graph.outputs]

    def _plan(self, node: Node) -> Any:
        operands = [self._arrays[operand] for operand in node.operands]
        if node.is_constant:
            return np.asarray(node.params["value"])
        if node.primitive is pick:
            self._owners[node] = node
            return operands[0][node.params["index"]]
        if node.primitive is LOOP:
            return self._plan_loop(node, operands)
        if node.has_several_results:
            outs = [self._pool.take(spec) for spec in node.spec]
            self.steps.append(several_results_step(node, outs, operands))
            return outs
        if node.primitive is window and node.operands[1].is_constant:
            return self._plan_view(node, *operands)
        if isinstance(node.primitive, Update):
            return self._plan_update(node, node.primitive, operands)
        if node.primitive is pack:
            return self._plan_pack(node, operands)
        out = None
        if isinstance(node.primitive.evaluate, np.ufunc) and node.size >= _SMALLEST_SHARED:
            reusable = (self._inherit(node, operand) for operand in node.operands)
            out = next((buffer for buffer in reusable if buffer is not None), None)
        out = self._allocate(node) if out is None else out
        self.steps.append(compute_step(node, out, operands))
        return out

    def _allocate(self, node: Node) -> Array:
        self._owners[node] = node
        return self._pool.take(node.spec)

    def _inherit(self, node: Node, operand: Node) -> Array | None:
        """Take over the buffer of an operand that nothing else will read."""
        if self._owners.get(operand) is not operand or operand.spec != node.spec:
            return None
        if self._uses_left[operand] != 1:
            return None
        del self._owners[operand]
        self._owners[node] = node
        if operand in self._inputs:
            self._inputs.add(node)
        buffer: Array = self._arrays[operand]
        return buffer

    def _release(self, node: Node) -> None:
        for operand in node.operands:
            if (owner := self._owners.get(operand)) is not None:
                self._uses_left[owner] -= 1
                if not self._uses_left[owner] and owner not in self._inputs:
                    self._pool.give_back(self._arrays[owner])

    def _plan_view(self, node: Node, base: Array, offset: Array) -> Array:
        source = node.operands[0]
        if not base.flags.c_contiguous:
            compact = self._pool.take(source.spec)
            self.steps.append(copy_step(compact, base, node))
            return np.asarray(strided(compact, int(offset), **node.params))
        view: Array = strided(base, int(offset), **node.params)
        if source in self._updated and 2 * node.size < source.size:
            # Copying the part lets the whole be updated in place.
            self.steps.append(copy_step(part := self._allocate(node), view, node))
            return part
        if (owner := self._owners.get(source)) is not None:
            self._owners[node] = owner
            self._uses_left[owner] += self._uses_left[node]
        return view

    def _plan_update(self, node: Node, update: Update, operands: list[Array]) -> Array:
        base, where, values = operands
        if (out := self._inherit(node, node.operands[0])) is None:
            self.steps.append(copy_step(out := self._allocate(node), base, node))
        if "strides" in node.params and node.operands[1].is_constant:
            part = strided(out, int(where), values.shape, node.params["strides"])
            add = Step(partial(np.add, part, values, out=part), "add", part, (part, values), node)
            self.steps.append(add if update.name == "add_window" else copy_step(part, values, node))
        else:
            run = partial(update.in_place, out, where, values, **node.params)
            self.steps.append(Step(run, update.name, out, (where, values), node))
        return out

    def _plan_pack(self, node: Node, parts: list[Array]) -> Array:
        out = self._allocate(node)
        flat, start = out.reshape(-1), 0
        for part in parts:
            self.steps.append(copy_step(flat[start:][: part.size].reshape(part.shape), part, node))
            start += part.size
        return out

    def _plan_loop(self, node: Node, operands: list[Array]) -> list[Array]:
        loop: Loop = node.params["loop"]
        first, sequences, captured = loop.split_inputs(operands)
        state, stacks = loop.split_outputs([self._pool.take(spec) for spec in node.spec])
        rows = [self._pool.take(Spec(x.shape[1:], x.dtype)) for x in sequences]
        self.steps += [copy_step(new, old, node) for new, old in zip(state, first, strict=True)]
        body = Planner(loop.body, [*state, *rows, *captured], len(state) + len(rows), self._pool)
        new_state, results = loop.split_outputs(body.outputs)

        def set_aside(value: Array) -> Array:
            """A copy of a value that moving the state on would overwrite."""
            if not any(np.may_share_memory(value, buffer) for buffer in state):
                return value
            copy = self._pool.take(Spec(value.shape, value.dtype))
            body.steps.append(copy_step(copy, value, node))
            return copy

        results = [set_aside(result) for result in results]
        moves = [
            (old, set_aside(new))
            for old, new in zip(state, new_state, strict=True)
            if old is not new
        ]
        body.steps += [copy_step(old, new, node) for old, new in moves]
        rows_in = list(zip(rows, sequences, strict=True))
        rows_out = list(zip(results, stacks, strict=True))
        self.steps.append(LoopStep(loop.order, rows_in, body.steps, rows_out, node))
        return [*state, *stacks]
