"""Where sparse matrices meet tracked values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from reversediff.functions.wrappers.sparse.algebra import combined
from reversediff.functions.wrappers.sparse.dense import Matrix, not_an_array, not_covered
from reversediff.functions.wrappers.sparse.matrix import Sparse, is_sparse
from reversediff.operands.coercion import as_operand
from reversediff.operands.wrappers import ADAPTERS, OPERATORS, Adapter, Call, Keywords
from reversediff.primitives.core import Value
from reversediff.primitives.registry import unsupported

_CONVERTING = frozenset({np.asarray, np.array, np.ravel})
_BY_METHOD = frozenset({np.sum, np.mean, np.transpose})


class SparseMatrices(Adapter):
    def owns(self, kind: type) -> bool:
        return issubclass(kind, Sparse | sparse.sparray | sparse.spmatrix)

    def as_array(self, value: Any) -> Value:
        raise unsupported("A sparse matrix in place of an array", "it needs its toarray() first")

    def as_wrapper(self, value: Any) -> Any:
        # The other formats may share their memory with an array.
        return Sparse.of(value) if value.format in ("lil", "dok") and value.ndim == 2 else value

    def operate(self, left: Any, name: str, right: Any) -> Any:
        if any(not is_sparse(x) and as_operand(x) is NotImplemented for x in (left, right)):
            return NotImplemented
        if name in OPERATORS:
            return combined(name, left, right)
        result = combined(name[1:], left, right)
        is_scaled = name in ("imul", "itruediv") and not is_sparse(right) and not np.ndim(right)
        if type(left) is not Sparse or not is_sparse(result):
            return result
        # SciPy scales a matrix in place. It adds in place only to those that are built up so.
        if is_scaled:
            Sparse.of(left)._entries[...] = result._entries
        elif left.format in ("lil", "dok") and name in ("iadd", "isub"):
            left._become(result)
        else:
            return result
        return left

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
        raise not_covered(f"np.{ufunc.__name__} has no rule for it")

    def function(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        if function in _BY_METHOD and args and type(args[0]) is Sparse:
            return getattr(args[0], function.__name__)(*args[1:], **kwargs)
        return proceed(function, args, kwargs)


class Matrices(Adapter):
    def owns(self, kind: type) -> bool:
        return kind is Matrix

    def as_array(self, value: Any) -> Value:
        raise not_an_array()

    def function(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        if function not in _CONVERTING or type(args[0]) is not Matrix:
            raise not_an_array()
        return proceed(function, (args[0].A, *args[1:]), kwargs)


ADAPTERS.extend([SparseMatrices(), Matrices()])
