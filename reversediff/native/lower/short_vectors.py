"""Choosing the tiny arrays of a loop's body that stay vectors, and are not taken apart.

As scalars, `tanh(a * h + b)` on 14 elements is 14 times the work. As a vector it is twice the work
of one, but passes through memory wherever it meets a step that goes element by element. So the
arrays of one shape stay whole if the work on them outweighs those meetings.

Without this, the benchmark `lstm` takes five times as long, and `kalman` 1.25 times.
"""

from collections import defaultdict

from reversediff.graph.loops import Loop
from reversediff.graph.nodes import Node
from reversediff.native.ir.block import SHORT_AXIS, TINY
from reversediff.native.lower.elementwise import cost_of
from reversediff.primitives.core import Shape
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import window

# In scalar operations: a step on a vector of an odd width, and passing one through memory.
_VECTOR_STEP, _MEETING = 4, 32


def short_vectors(loop: Loop) -> set[Node]:
    body = loop.body
    inputs = set(body.inputs)
    groups: dict[Shape, set[Node]] = defaultdict(set)
    for node in (*body.inputs, *body.nodes):
        if _is_short(node) and (node in inputs or _has_any_element(node)):
            groups[tuple(n for n in node.shape if n > 1)].add(node)

    def is_worth_it(group: set[Node]) -> bool:
        steps = [node for node in group if node not in inputs and not node.is_constant]
        carried = zip(body.inputs[: loop.carried], body.outputs, strict=False)
        sources = [x for node in steps for x in node.operands]
        sources += [new for old, new in carried if old in group]
        joined = {x for x in sources if x not in group and not x.has_several_results}
        joined = {x for x in joined - inputs if 1 < x.size <= TINY and not x.is_constant}
        parted = [node for node in steps if not group.issuperset(body.users[node])]
        saved = sum(_work(node) * (node.size - _VECTOR_STEP) for node in steps)
        return bool(saved > _MEETING * (1 + len(joined) + len(parted)))

    return set[Node]().union(*filter(is_worth_it, groups.values()))


def is_read_by_columns(matrix: Node, users: list[Node], vectors: set[Node]) -> bool:
    """Whether it multiplies a column into one of the `vectors`, as in `W @ h`."""
    products = (user for user in users if user in vectors and user.primitive is matmul)
    is_left = any(x.operands[0] is matrix and x.shape[-1] == 1 for x in products)
    return is_left and matrix.ndim == 2


def _is_short(node: Node) -> bool:
    return not node.has_several_results and SHORT_AXIS <= max((0, *node.shape)) <= node.size <= TINY


def _has_any_element(node: Node) -> bool:
    """Whether its recipe serves for a position that varies."""
    if node.primitive is matmul:
        return bool(node.operands[0].shape[-1] <= TINY)
    return node.is_constant or node.primitive is window or isinstance(node.primitive, Elementwise)


def _work(node: Node) -> int:
    if node.primitive is matmul:
        return int(2 * node.operands[0].shape[-1])
    return 0 if node.primitive is window else cost_of(node.primitive.name)
