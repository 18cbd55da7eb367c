"""The square Jacobian of a callback by the unknowns, dense or sparse."""

from functools import cached_property

import numpy as np

from reversediff.derivatives.matrices.assembly import Jacobian
from reversediff.derivatives.matrices.sparsity import Pattern
from reversediff.graph.nodes import Graph, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Value
from reversediff.primitives.linalg.basic import solve_or_nan
from reversediff.primitives.linalg.sparse import SparseSystem, sparse_solve
from reversediff.solvers.core import Values

# A larger matrix is sparse if no more than this share of it is filled.
_LARGEST_DENSE, _DENSITY = 64, 0.2


class Slopes:
    """Those of a graph's output, by the input at this position.

    Attributes:
        entries: A graph with the same inputs. It gives the matrix in the order of `pattern`.
    """

    def __init__(self, graph: Graph, position: int = 0) -> None:
        def first(values: list[Value]) -> list[Value]:
            return [values[position], *values[:position], *values[position + 1 :]]

        matrix = Jacobian(Graph(first(list(graph.inputs)), graph.outputs[:1]), 1)
        self.size = matrix.shape[1]
        self.is_sparse = self.size > _LARGEST_DENSE and matrix.thin_pattern(_DENSITY) is not None
        self._matrix, whole = matrix, matrix.sparse() if self.is_sparse else matrix.dense()
        self.entries = simplify(
            trace(lambda *x: [whole(*first(list(x)))[1].reshape(-1)], graph.input_specs)
        )

    @cached_property
    def pattern(self) -> Pattern:
        if self.is_sparse:
            return self._matrix.pattern()
        return Pattern(*np.divmod(np.arange(self.size**2), self.size), (self.size, self.size))

    @cached_property
    def _system(self) -> SparseSystem:
        return SparseSystem(self.pattern.rows, self.pattern.columns, self.size)

    def diagonal(self, inputs: Values) -> Value:
        (entries,) = self.entries(*inputs)
        places = np.flatnonzero(self.pattern.rows == self.pattern.columns)
        sources = np.full(self.size, entries.size)
        sources[self.pattern.rows[places]] = places
        return np.concatenate([entries, np.zeros(1)])[sources]

    def solve(self, inputs: Values, vector: Value, *, transposed: bool = False) -> Value:
        """Not finite if the matrix is singular."""
        (entries,), (rows, columns, _) = self.entries(*inputs), self.pattern
        if len(rows) == self.size and np.array_equal(rows, columns):
            return vector / entries
        if self.is_sparse:
            return sparse_solve(entries, vector, system=self._system, transposed=transposed)
        matrix = entries.reshape(self.size, self.size)
        return solve_or_nan(matrix.T if transposed else matrix, vector[:, None])[:, 0]
