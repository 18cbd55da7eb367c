"""Finding the chains of large operations that can be run a few rows at a time.

What passes along such a chain then stays in the cache, and never needs a whole array. With a
million elements, `sum(exp(x) * y)` is one chain, which runs in 16 blocks:

    for rows in blocks: e = exp(x[rows]); total += sum(e * y[rows])

`exp(x) / sum(exp(x))` is two, since the division must wait for the last block of the sum.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from reversediff.graph.nodes import Node
from reversediff.primitives.core import pick
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import add_window, window
from reversediff.primitives.reductions import Reduction

# In elements. A few blocks stay in the cache, and smaller ones cost more in calls than they save.
_BLOCK = 2**16
_LARGE = 2 * _BLOCK


def is_total(node: Node) -> bool:
    """Whether a node folds the rows together, and so is complete only after the last block."""
    return isinstance(node.primitive, Reduction) and 0 in node.params["axes"]


def space_of(node: Node) -> tuple[int, ...]:
    """The shape that a link of a chain works through."""
    if node.primitive is add_window:
        return node.operands[2].shape
    return node.operands[0].shape if isinstance(node.primitive, Reduction) else node.shape


def is_cut(operand: Node, reader: Node) -> bool:
    """Whether each row of `reader` needs only that row of `operand`, rather than all of it."""
    space = space_of(reader)
    return operand.ndim == len(space) and operand.shape[0] == space[0]


class Chain:
    """Nodes of equally many rows, each of which needs only the same row of the earlier ones.

    Attributes:
        links: The nodes in order, each with the one whose memory it lies in.
    """

    def __init__(self, rows: int, uses: Counter[Node]) -> None:
        self.rows = rows
        self.links: dict[Node, Node] = {}
        self._uses = uses

    @cached_property
    def kept(self) -> set[Node]:
        """The links that are needed whole: updates, and what is read outside the chain."""
        inside = Counter(operand for node in self.links for operand in node.operands)
        whole = {x for x in self.links if x.primitive is add_window or inside[x] < self._uses[x]}
        return whole | {self.links[node] for node in whole}

    @property
    def rows_in_a_block(self) -> int:
        blocks = math.ceil(max(math.prod(space_of(node)) for node in self.links) / _BLOCK)
        return math.ceil(self.rows / blocks)

    def accepts(self, node: Node) -> bool:
        if not _goes_by_rows(node) or space_of(node)[0] != self.rows:
            return False
        base, operands = node.operands[0], node.operands
        if node.primitive is window:
            return self._has_rows(base) and _stays_in_rows(node, base)
        if node.primitive is add_window:
            # Additions may come in any order, provided that nothing looks in between.
            is_ready = base not in self.links or base.primitive is add_window
            if not (base.is_constant or (is_ready and self._uses[base] == 1)):
                return False
            operands = operands[1:]
        linked = [operand for operand in operands if operand in self.links]
        if not linked:
            return math.prod(space_of(node)) >= _LARGE
        return all(self._has_rows(operand) and is_cut(operand, node) for operand in linked)

    def add(self, node: Node) -> None:
        self.links[node] = node.operands[0] if node.primitive is window else node

    def _has_rows(self, node: Node) -> bool:
        """Whether a node is a link whose rows are complete block by block."""
        return node in self.links and node.primitive is not add_window and not is_total(node)


def in_chains(nodes: Sequence[Node], uses: Counter[Node]) -> list[Node | Chain]:
    """The nodes in an order of evaluation, with chains of them gathered up.

    A small node does not break a chain. It goes ahead of it if it can, and otherwise waits.
    """
    order: list[Node | Chain] = []
    chain, waiting = Chain(0, uses), dict[Node, None]()
    for node in nodes:
        is_ready = waiting.keys().isdisjoint(node.operands)
        if chain.links and is_ready and chain.accepts(node):
            chain.add(node)
        elif _is_small(node):
            is_free = is_ready and chain.links.keys().isdisjoint(node.operands)
            if not chain.links or (is_free and _is_harmless(node)):
                order.append(node)
            else:
                waiting[node] = None
        else:
            order += [*_finished(chain), *waiting]
            chain, waiting = Chain(space_of(node)[0] if _goes_by_rows(node) else 0, uses), {}
            if chain.accepts(node):
                chain.add(node)
            else:
                order.append(node)
    return [*order, *_finished(chain), *waiting]


def _finished(chain: Chain) -> list[Node | Chain]:
    """The chain, or its bare nodes if it would spare no array."""
    return [*chain.links] if chain.kept.issuperset(chain.links.values()) else [chain]


def _is_view(node: Node) -> bool:
    return node.primitive is window and node.operands[1].is_constant


def _is_small(node: Node) -> bool:
    """Whether moving a node keeps no large array alive for longer."""
    if node.is_constant or node.primitive is pick or _is_view(node):
        return True
    return not node.has_several_results and all(x.size < _LARGE for x in (node, *node.operands))


def _is_harmless(node: Node) -> bool:
    """Whether a node may run ahead of a guard: it raises nothing, and calls no code of a user's."""
    primitive = node.primitive
    if isinstance(primitive, Elementwise | Reduction):
        return not primitive.raises and primitive.is_builtin
    if primitive is add_window:
        return node.operands[1].is_constant
    return node.is_constant or primitive is pick or _is_view(node)


def _goes_by_rows(node: Node) -> bool:
    if node.is_constant or node.primitive is pick or not _is_harmless(node):
        return False
    if isinstance(node.primitive, Reduction) and not node.primitive.may_regroup:
        return False
    space = space_of(node)
    return bool(space) and space[0] > 1 and 0 not in space


def _stays_in_rows(view: Node, base: Node) -> bool:
    """Whether each row of a view lies within that row of a base which is no view itself."""
    first, (down, *strides) = int(view.operands[1].params["value"]), view.params["strides"]
    low, high = Layout(first, view.shape[1:], tuple(strides)).bounds()
    return base.primitive is not window and 0 <= low <= high < down == math.prod(base.shape[1:])
