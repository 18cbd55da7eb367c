"""The dense results of sparse matrices, which for the older classes are of `np.matrix`."""

from typing import Any, NoReturn

import numpy as np

from reversediff.errors import MissingRuleError
from reversediff.operands.wrappers import ARITHMETIC, COMPARISONS, Wrapper
from reversediff.primitives.core import Value
from reversediff.primitives.registry import unsupported
from reversediff.tracked.base import peek
from reversediff.tracked.plain import as_guarded


def not_covered(what: str) -> MissingRuleError:
    return unsupported("A sparse matrix with tracked entries", what)


class Matrix(Wrapper):
    """It is good only for converting to an array."""

    __array_ufunc__ = None

    def __init__(self, array: Value) -> None:
        self.A, self.shape = array, array.shape

    def _arrays(self) -> list[Value]:
        return [self.A]

    def _plain_type(self) -> type:
        return np.matrix

    def _example(self) -> Any:
        return np.array(peek(self.A)).view(np.matrix)

    def _as_plain(self) -> Any:
        return as_guarded(self.A).view(np.matrix)

    @property
    def A1(self) -> Value:
        return self.A.reshape(-1)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        raise not_an_array()


def not_an_array() -> MissingRuleError:
    return not_covered("this uses an np.matrix that it gave; convert that by np.asarray() first")


def _refuse(*_: Any) -> NoReturn:
    raise not_an_array()


for _name in (*ARITHMETIC, *(f"r{x}" for x in ARITHMETIC), *COMPARISONS, "neg", "getitem"):
    setattr(Matrix, f"__{_name}__", _refuse)


def as_dense(array: Value, is_matrix: bool) -> Any:
    return Matrix(array) if is_matrix else array
