"""Telling whether two graphs compute the same."""

import hashlib
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from reversediff.graph.loops import Loop
from reversediff.graph.nodes import Graph, Node
from reversediff.primitives.core import compact

_LONGEST_KEPT = 4096


def signature(graph: Graph, blanks: Collection[Node] = ()) -> Hashable:
    """Equal for two graphs only if they differ in nothing but the values of their `blanks`."""
    numbers = {node: k for k, node in enumerate((*graph.inputs, *graph.nodes))}
    steps = tuple(
        node.spec
        if node in blanks
        else (node.primitive, *map(_key, node.params.values()), *map(numbers.get, node.operands))
        for node in graph.nodes
    )
    ends = (tuple(map(numbers.get, nodes)) for nodes in (graph.outputs, graph.effects))
    return tuple(graph.input_specs), steps, *ends


def _key(param: Any) -> Hashable:
    if type(param) is Loop:
        return signature(param.body), param.length, param.carried, param.sequences, param.reverse
    if not isinstance(param, np.ndarray | np.generic):
        return (param,)
    contents = np.ascontiguousarray(compact(param))
    is_short = contents.size <= _LONGEST_KEPT
    mark = contents.tobytes() if is_short else hashlib.sha1(contents.data).digest()
    return param.shape, contents.shape, param.dtype, mark
