"""Giving each node of a graph an array for good, and listing the steps that fill them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.graph.loops import LOOP, Loop
from reversediff.graph.nodes import Graph, Node
from reversediff.primitives.core import Array, Spec, Update, pick
from reversediff.primitives.movement import add_window, pack, strided, window
from reversediff.replay.blocks import block_steps
from reversediff.replay.chains import Chain, in_chains
from reversediff.replay.pool import SMALLEST_SHARED, Pool
from reversediff.replay.steps import (
    LoopStep,
    Step,
    compute_steps,
    copy_step,
    fold_step,
    several_results_step,
)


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
        for item in in_chains(graph.nodes, self._uses_left.copy()):
            if isinstance(item, Chain):
                self._plan_chain(item)
            else:
                self._arrays[item] = self._plan(item)
                self._release(item)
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
            return self._plan_update(node, *operands[1:])
        if node.primitive is pack:
            return self._plan_pack(node, operands)
        out = self._place(node)
        self.steps += compute_steps(node, out, operands, self._pool)
        return out

    def _plan_chain(self, chain: Chain) -> None:
        kept = [node for node in chain.links if node in chain.kept]
        for node in kept:
            if node.primitive is not window:
                self._arrays[node] = self._place(node)
        self.steps += block_steps(chain, self._arrays, self._pool)
        self._arrays |= {node: self._plan(node) for node in kept if node.primitive is window}
        # Every block reads the chain's operands, so none of them dies before the last.
        for node in chain.links:
            self._release(node)

    def _place(self, node: Node) -> Array:
        """The buffer for a node's result. That of an update starts as its first operand."""
        if isinstance(node.primitive, Update):
            base = node.operands[0]
            if (out := self._inherit(node, base)) is None:
                self.steps.append(copy_step(out := self._allocate(node), self._arrays[base], node))
            return out
        if isinstance(node.primitive.evaluate, np.ufunc) and node.size >= SMALLEST_SHARED:
            for operand in node.operands:
                if (out := self._inherit(node, operand)) is not None:
                    return out
        return self._allocate(node)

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

    def _plan_update(self, node: Node, where: Array, values: Array) -> Array:
        out = self._place(node)
        if "strides" in node.params and node.operands[1].is_constant:
            part = strided(out, int(where), values.shape, node.params["strides"])
            if node.primitive is add_window:
                self.steps.append(fold_step(np.add, part, values, node))
            else:
                self.steps.append(copy_step(part, values, node))
        else:
            self.steps += compute_steps(node, out, (where, values), self._pool)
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
