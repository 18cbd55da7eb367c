"""A sparse matrix with tracked entries, and the operations that only move those about.

SciPy does such an operation itself, on a matrix whose entries are their own numbers. The numbers
that come out say where each has gone.
"""

import operator
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reversediff.functions.wrappers.sparse.dense import Matrix, as_dense, not_covered
from reversediff.operands.coercion import as_array, promoted
from reversediff.operands.wrappers import ARITHMETIC, COMPARISONS, Wrapper, adapter_of
from reversediff.primitives.core import FLOAT, INDEX, Array, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import scatter_add, take_positions
from reversediff.tracked.array import TrackedArray, as_tracked_array, as_twin
from reversediff.tracked.base import current_enclosure, holds, peek, present, seen_class, snapshot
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


class Storing(IntEnum):
    """When SciPy would store just the entries that we do, and in the same order.

    It drops the zeros from a dense array or a sum, where we must keep a place for them.
    """

    UNKNOWN = 0
    WITHOUT_ZEROS = 1
    ALWAYS = 2


class Sparse(Wrapper):
    """Stands for a matrix of the class `kind`.

    Args:
        layout: A matrix in one of the flat formats, whose `data` counts from 1.
        entries: Those that it numbers. Matrices share them where SciPy's share their `data`.
    """

    __array_ufunc__ = None
    __array_priority__ = 2000.0
    __class__ = property(seen_class)

    def __init__(
        self, kind: type, layout: Any, entries: Value, storing: Storing = Storing.UNKNOWN
    ) -> None:
        self._kind, self._layout, self._storing = kind, layout, storing
        self._entries = as_tracked_array(entries) if type(entries) is np.ndarray else entries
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
        return Sparse(type(matrix), counted(flat), as_array(flat.data), Storing.ALWAYS)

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
        return (
            own if own._has_no_repeats() else Sparse.summed(self._kind, self.shape, own._triplets())
        )

    def _has_no_repeats(self) -> bool:
        return bool(self._layout.tocoo(copy=True).tocsr().nnz == self._layout.nnz)

    def _is_tidy(self) -> bool:
        return (
            not self._writes and self._layout.format != "coo" and self._layout.has_canonical_format
        )

    def _tidied(self) -> "Sparse":
        """As SciPy has it before applying a function to each entry."""
        return self if self._is_tidy() else Sparse.summed(self._kind, self.shape, self._triplets())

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

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data" and (value := as_array(value)).shape == self.data.shape:
            name = "_entries"
        if not name.startswith("_"):
            raise not_covered(f"this assigns its .{name}, which would change its pattern")
        object.__setattr__(self, name, value)

    @property
    def nnz(self) -> int:
        own = self._settled()
        if own._storing is Storing.ALWAYS and own.format in _FLAT:
            return int(own._layout.nnz)
        if not holds(np.all((own := own._canonical())._entries != 0)):
            raise not_covered("its .nnz depends on which of them are zero")
        return int(own._layout.nnz)

    def _stored(self, name: str) -> "Sparse":
        is_known = self._storing and self.format in _FLAT and not self._writes
        if not (
            is_known and (self._storing is Storing.ALWAYS or holds(np.all(self._entries != 0)))
        ):
            raise not_covered(f"what its .{name} holds depends on which of them are zero")
        self._storing = Storing.ALWAYS
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not (name in _OF_THE_LAYOUT or hasattr(self._kind, name)):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        if name in _OF_THE_LAYOUT:
            found = getattr(self._stored(name)._layout.copy(), name)
            for indices in found if name == "coords" else [found]:
                indices.flags.writeable = False
            return found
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
        values = values.A if type(values) is Matrix else values
        if not (place := self._place(key := mapped(as_guarded, key))) or np.ndim(values):
            return self._edit(
                lambda matrix, numbers: operator.setitem(matrix, key, numbers), values
            )
        value = present(snapshot(as_dtype(as_array(values), self.dtype)))
        if number := self._number_at(place):
            self._entries[number - 1] = value
            return None
        # To make room, SciPy takes new memory.
        self._entries = self._entries if self._writes else self._entries.copy()
        self._writes[place] = value
        return None

    def _edit(self, assign: Callable[[Any, Any], None], values: Any) -> None:
        def edited(matrix: Any, numbers: Any) -> Any:
            assign(matrix := matrix.tolil(copy=True), numbers)
            return matrix

        new = moved(edited, self, values)
        if self.format in ("csr", "csc") and self._canonical() is self and self._layout.nnz:
            # The entries that it has are assigned in place.
            numbers = sparse.csr_array(new._layout)[self._triplets()[:2]].astype(INDEX)
            self._entries[...] = taken(new._entries, numbers - 1)
            if new._layout.nnz == self._layout.nnz:
                return
        self._become(new)

    def _become(self, other: "Sparse") -> None:
        self._layout, self._entries = other._layout, as_dtype(other._entries, self.dtype)
        self._writes, self._storing = {}, Storing.UNKNOWN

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
        """That of the entry there, or 0."""
        if self._layout.format == "coo" or not (
            self._layout.has_canonical_format or self._has_no_repeats()
        ):
            writes, self._writes = self._writes, {}
            self._become(Sparse.summed(self._kind, self.shape, self._triplets()))
            self._writes = writes
        return int(self._layout[place]) if self._layout.nnz else 0

    def __neg__(self) -> "Sparse":
        return self._with_entries(operator.neg)

    def __abs__(self) -> "Sparse":
        return self._tidied()._with_entries(abs)

    def _with_entries(self, change: Callable[[Value], Value]) -> "Sparse":
        own = self._settled()
        return Sparse(self._kind, own._layout, change(own._entries), own._storing)

    def __copy__(self) -> "Sparse":
        return self._with_entries(lambda entries: entries)

    def __deepcopy__(self, memo: Any) -> "Sparse":
        return self._with_entries(lambda entries: entries.copy())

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
    shares = len(parts) == 1 and _shares_memory(result, numbered[0])
    # The formats that are built up by assignment share all or nothing.
    if type(first) is Sparse and (
        result is numbered[0] or (shares and first.format in ("lil", "dok"))
    ):
        return first
    entries = parts[0] if len(parts) == 1 else np.concatenate(promoted(parts))
    source = (
        first._entries
        if type(first) is Sparse
        else first
        if type(first) is TrackedArray
        else entries
    )
    if not sparse.issparse(result):
        found = taken(entries, np.asarray(result, INDEX) - 1)
        return as_dense(as_twin(source, found) if shares else found, isinstance(result, np.matrix))
    if result.ndim != 2:
        raise not_covered("the result is a sparse vector; index it with a list, or use toarray()")
    flat = result if result.format in _FLAT else result.tocoo()
    positions = flat.data.astype(INDEX) - 1
    if not (shares and source is entries and np.array_equal(positions, np.arange(entries.size))):
        entries = (
            as_twin(source, taken(entries, positions)) if shares else taken(entries, positions)
        )
    storing = min(_storing(*pair, flat) for pair in zip(operands, numbered, strict=True))
    return Sparse(type(result), counted(flat), entries, storing)


def _shares_memory(a: Any, b: Any) -> bool:
    a, b = (getattr(x, "data", None) if sparse.issparse(x) else x for x in (a, b))
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def _storing(operand: Any, numbered: Any, result: Any) -> Storing:
    if not is_sparse(operand) or operand.format in ("dia", "lil"):
        return Storing.WITHOUT_ZEROS
    own = Sparse.of(operand)
    # Compressing a matrix sums the entries at one place, as we have. Nothing else does.
    is_alike = own._layout.nnz == numbered.nnz or (operand.format == "coo" != result.format)
    return own._storing if is_alike and operand.format in _FLAT else Storing.UNKNOWN


def _numbered(operand: Any, parts: list[Value]) -> Any:
    """The operand with numbers for entries, which go on from those in `parts`, and join them."""
    start = sum(part.size for part in parts)
    if not is_sparse(operand):
        parts.append((array := as_array(operand)).reshape(-1))
        return np.arange(start + 1, start + 1 + array.size, dtype=FLOAT).reshape(array.shape)
    own = Sparse.of(operand)._canonical()
    parts.append(own._entries)
    return own._kind(own._holding(own._layout.data + start))
