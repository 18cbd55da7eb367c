"""A function's writes into the arrays of its `args`, which a replay must make too."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from reversediff.derivatives import products
from reversediff.engine.programs import Program
from reversediff.graph.nodes import Graph
from reversediff.primitives.core import Value


class Writes:
    """Those of one recording, which was made on a private copy of each array.

    Args:
        positions: Of the arrays, among the recording's inputs.
        graph: Takes the recording's inputs, and gives what the function leaves in each array.
        read: The objects that the function found by itself.
    """

    def __init__(self, positions: Sequence[int], graph: Graph, read: Iterable[Any]) -> None:
        self._positions = positions
        self._program = Program(products.value, graph, 0, "auto")
        self._read = [weakref.ref(value) for value in read if isinstance(value, np.ndarray)]

    def suits(self, inputs: Sequence[Value]) -> bool:
        """Whether each write would succeed, and reach nothing else that the function reads."""
        arrays: list[Any] = [*inputs, *(array() for array in self._read)]
        for position in self._positions:
            target, others = arrays[position], arrays[:position] + arrays[position + 1 :]
            if not target.flags.writeable or any(np.shares_memory(target, x) for x in others):
                return False
        return True

    def make(self, inputs: Sequence[Value]) -> None:
        for position, contents in zip(self._positions, self._program.run(inputs), strict=True):
            inputs[position][...] = contents
