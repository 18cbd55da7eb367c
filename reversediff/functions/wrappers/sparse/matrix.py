"""A sparse matrix with tracked entries, and the operations that only move those about.

SciPy does such an operation itself, on a matrix whose entries are their own numbers. The numbers
that come out say where each has gone.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from reversediff.errors import MissingRuleError
from reversediff.operands.coercion import as_array, promoted
from reversediff.operands.wrappers import ARITHMETIC, COMPARISONS, Wrapper, adapter_of
from reversediff.primitives.core import FLOAT, INDEX, Array, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import scatter_add, take_positions
from reversediff.primitives.registry import unsupported
from reversediff.tracked.base import current_enclosure, holds, peek, seen_class
from reversediff.tracked.plain import as_guarded, mapped

# What the methods that compute are, by name. The others are in this file.
METHODS: dict[str, Callable[..., Any]] = {}

_MOVING = frozenset(
    {"tocsr", "tocsc", "tocoo", "tolil", "todok", "todia", "tobsr", "asformat", "copy", "toarray"}
    | {"transpose", "reshape", "diagonal", "getrow", "getcol", "conj", "conjugate"}
)
_OF_THE_LAYOUT = frozenset({"indices", "indptr", "row", "col", "coords"})

# The formats whose `data` is a vector with one element for each entry.
_FLAT = "csr", "csc", "coo"


class Triplets(NamedTuple):
    rows: Array
    columns: Array
    entries: Value


def not_covered(what: str) -> MissingRuleError:
    return unsupported("A sparse matrix with tracked entries", what)


class Sparse(Wrapper):
    """Stands for a matrix of the class `kind`.

    Args:
        layout: A matrix in one of the flat formats, whose `data` counts from 1.
        entries: Those that it numbers.
        is_exact: Whether SciPy would store just those, in that order. It drops the zeros from a
            sum or a dense array, where we must keep a place for them.
    """

    __array_ufunc__ = None
    __array_priority__ = 2000.0
    __class__ = property(seen_class)

    def __init__(self, kind: type, layout: Any, entries: Value, *, is_exact: bool = False) -> None:
        self._kind, self._layout, self._entries, self._is_exact = kind, layout, entries, is_exact
        # Single entries that have been assigned since, which are merged in at the next other use.
        self._writes: dict[tuple[int, int], Value] = {}

    @staticmethod
    def of(matrix: Any) -> "Sparse":
        """A plain matrix as one of these."""
        if type(matrix) is Sparse:
            return matrix._settled()
        if matrix.ndim != 2:
            raise not_covered("it does not have two dimensions")
        flat = matrix if matrix.format in _FLAT else matrix.tocoo()
        return Sparse(
            type(matrix), counted(flat), as_array(flat.data.copy()), is_exact=flat is matrix
        )

    @staticmethod
    def summed(kind: type, shape: tuple[int, ...], triplets: Triplets) -> "Sparse":
        """With one entry at each place, row by row."""
        rows, columns, entries = triplets
        places, targets = np.unique(rows.astype(INDEX) * shape[1] + columns, return_inverse=True)
        if len(places) < len(targets):
            entries = scatter_add(np.zeros(len(places), entries.dtype), targets, entries)
        else:
            entries = taken(entries, np.argsort(targets))
        layout = sparse.csr_array(
            (np.ones(len(places)), np.divmod(places, max(shape[1], 1))), shape
        )
        return Sparse(kind, counted(layout), entries)

    def _arrays(self) -> list[Value]:
        return [self._entries, *self._writes.values()]

    def _plain_type(self) -> type:
        return self._kind

    def _example(self) -> Any:
        matrix = self._holding(np.array(peek(self._entries)))
        if self._writes:
            matrix = matrix.tolil()
            for place, value in self._writes.items():
                matrix[place] = peek(value)
        return self._kind(matrix)

    def _as_plain(self) -> Any:
        own = self._settled()
        return self._kind(own._holding(np.array(as_guarded(own._entries))))

    def _holding(self, data: Array) -> Any:
        matrix = self._layout.copy()
        matrix.data = data
        return matrix

    def _triplets(self) -> Triplets:
        own = self._settled()
        rows, columns = own._layout.tocoo().coords
        return Triplets(rows.astype(INDEX), columns.astype(INDEX), own._entries)

    def _canonical(self) -> "Sparse":
        """With no place stored twice, so that the numbers of entries are never added up."""
        own = self._settled()
        if own._layout.tocoo(copy=True).tocsr().nnz == own._layout.nnz:
            return own
        return Sparse.summed(self._kind, self.shape, own._triplets())

    def _settled(self) -> "Sparse":
        if not self._writes:
            return self
        (rows, columns), width = self._layout.tocoo().coords, self.shape[1]
        new_rows, new_columns = np.array(list(self._writes)).T
        kept = np.flatnonzero(
            ~np.isin(rows.astype(INDEX) * width + columns, new_rows * width + new_columns)
        )
        entries = np.concatenate(
            [taken(self._entries, kept), as_array(list(self._writes.values()))]
        )
        triplets = Triplets(
            np.append(rows[kept], new_rows), np.append(columns[kept], new_columns), entries
        )
        settled = Sparse.summed(self._kind, self.shape, triplets)
        # What a solver's callback computes does not outlast it.
        if current_enclosure.get() is None:
            vars(self).update(vars(settled))
        return settled

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._layout.shape)

    @property
    def dtype(self) -> Any:
        return self._entries.dtype

    @property
    def format(self) -> str:
        return self._kind.__name__[:3]

    ndim = 2

    @property
    def T(self) -> Any:
        return moved(operator.attrgetter("T"), self)

    @property
    def data(self) -> Value:
        return self._stored("data")._entries

    @data.setter
    def data(self, entries: Any) -> None:
        if (entries := as_array(entries)).shape != self._stored("data")._entries.shape:
            raise not_covered("its .data is given another length")
        self._entries = entries

    @property
    def nnz(self) -> int:
        own = self._settled()
        if not own._is_exact and not holds(np.all(own._entries != 0)):
            raise not_covered("its .nnz depends on which of them are zero")
        return int(own._layout.nnz)

    def _stored(self, name: str) -> "Sparse":
        if self._writes or not self._is_exact:
            raise not_covered(f"what its .{name} holds depends on which of them are zero")
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name in _OF_THE_LAYOUT or hasattr(self._kind, name)):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        if name in _OF_THE_LAYOUT:
            return getattr(self._stored(name)._layout.copy(), name)
        if name in METHODS:
            return partial(METHODS[name], self)
        if name in _MOVING:
            return lambda *args, **kwargs: moved(operator.methodcaller(name, *args, **kwargs), self)
        raise not_covered(f"its .{name} has no rule")

    def __getitem__(self, key: Any) -> Any:
        if (place := self._place(key := mapped(as_guarded, key))) is None:
            return moved(operator.itemgetter(key), self)
        if place in self._writes:
            return self._writes[place]
        return taken(self._entries, np.asarray(self._number_at(place) - 1))

    def __setitem__(self, key: Any, values: Any) -> None:
        if (place := self._place(key := mapped(as_guarded, key))) and not np.ndim(values):
            self._number_at(place)
            self._writes[place] = as_dtype(as_array(values), self.dtype)
            return

        def assign(matrix: Any, numbers: Any) -> Any:
            (matrix := matrix.tolil(copy=True))[key] = numbers
            return matrix

        self._become(moved(assign, self, values))

    def _become(self, other: "Sparse") -> None:
        self._layout, self._entries = other._layout, as_dtype(other._entries, self.dtype)
        self._writes, self._is_exact = {}, False

    def _place(self, key: Any) -> tuple[int, int] | None:
        if (
            type(key) is not tuple
            or len(key) != 2
            or self.format not in ("csr", "csc", "lil", "dok")
        ):
            return None
        if not all(type(k) is int or isinstance(k, np.integer) for k in key):
            return None
        return range(self.shape[0])[key[0]], range(self.shape[1])[key[1]]

    def _number_at(self, place: tuple[int, int]) -> int:
        if self._layout.format == "coo" or not self._layout.has_canonical_format:
            writes, self._writes = self._writes, {}
            self._become(Sparse.summed(self._kind, self.shape, self._triplets()))
            self._writes = writes
        return int(self._layout[place]) if self._layout.nnz else 0

    def __neg__(self) -> "Sparse":
        return self._with_entries(operator.neg)

    def __abs__(self) -> "Sparse":
        return self._canonical()._with_entries(abs)

    def _with_entries(self, change: Callable[[Value], Value]) -> "Sparse":
        own = self._settled()
        return Sparse(self._kind, own._layout, change(own._entries), is_exact=own._is_exact)

    def __repr__(self) -> str:
        return repr(self._example())


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Sparse, other: Any) -> Any:
        adapter: Any = adapter_of(self)
        return (
            adapter.operate(other, name, self) if reflected else adapter.operate(self, name, other)
        )

    return method


for _name in ARITHMETIC:
    setattr(Sparse, f"__{_name}__", _operator(_name))
    setattr(Sparse, f"__r{_name}__", _operator(_name, reflected=True))
    setattr(Sparse, f"__i{_name}__", _operator(f"i{_name}"))
for _name in COMPARISONS:
    setattr(Sparse, f"__{_name}__", _operator(_name))


def is_sparse(value: Any) -> bool:
    return type(value) is Sparse or bool(sparse.issparse(value))


def counted(matrix: Any) -> Any:
    """A copy of one in a flat format, with its entries numbered."""
    (layout := matrix.copy()).data = np.arange(1.0, matrix.data.size + 1)
    return layout


def taken(entries: Value, positions: Array) -> Value:
    """A copy of the entries at these positions, where -1 stands for a zero."""
    if not positions.size or positions.max() < 0:
        return np.zeros(positions.shape, entries.dtype)[()]
    if positions.min() < 0:
        entries, positions = np.concatenate([np.zeros(1, entries.dtype), entries]), positions + 1
    return take_positions(entries, positions.astype(INDEX)).copy()


def moved(function: Callable[..., Any], *operands: Any) -> Any:
    """What a function makes of sparse or dense operands, if it only moves their entries about."""
    parts: list[Value] = []
    numbered = [_numbered(x, parts) for x in operands]
    result, first = function(*numbered), operands[0]
    if result is numbered[0] and type(first) is Sparse:
        return first
    entries = parts[0] if len(parts) == 1 else np.concatenate(promoted(parts))
    if not sparse.issparse(result):
        return as_dense(
            taken(entries, np.asarray(result, INDEX) - 1), isinstance(result, np.matrix)
        )
    if result.ndim != 2:
        raise not_covered("the result is a sparse vector; index it with a list, or use toarray()")
    flat = result if result.format in _FLAT else result.tocoo()
    positions = flat.data.astype(INDEX) - 1
    # A write into one of two matrices that share their `data` must show in the other.
    shares = len(parts) == 1 and np.shares_memory(flat.data, getattr(numbered[0], "data", ()))
    is_shared = shares and np.array_equal(positions, np.arange(entries.size))
    # Compressing a matrix sums the entries at one place, as we have. Nothing else does.
    is_whole = flat.format != "coo" and getattr(first, "format", None) == "coo"
    is_exact = flat is result and all(
        is_sparse(x) and Sparse.of(x)._is_exact and (is_whole or x.nnz == twin.nnz)
        for x, twin in zip(operands, numbered, strict=True)
    )
    return Sparse(
        type(result),
        counted(flat),
        entries if is_shared else taken(entries, positions),
        is_exact=is_exact,
    )


def _numbered(operand: Any, parts: list[Value]) -> Any:
    """The operand with numbers for entries, which go on from those in `parts`, and join them."""
    start = sum(part.size for part in parts)
    if not is_sparse(operand):
        parts.append((array := as_array(operand)).reshape(-1))
        return np.arange(start + 1, start + 1 + array.size, dtype=FLOAT).reshape(array.shape)
    own = Sparse.of(operand)._canonical()
    parts.append(own._entries)
    return own._kind(own._holding(own._layout.data + start))


class Matrix(Wrapper):
    """The `np.matrix` that the older sparse classes give, which is good only for converting."""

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
