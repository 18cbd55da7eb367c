"""Einstein summation, as a chain of matrix products."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from reversediff.functions.arguments import cast
from reversediff.functions.numpy.shaping import fresh, index
from reversediff.functions.numpy.triangles import diagonal_view
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives.core import Value
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.reductions import careful_sum
from reversediff.primitives.registry import implements

# A letter's place here is its label. The axes under an ellipsis count back from -1.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
Labels = list[int]


class _Term(NamedTuple):
    """An array with a label for each axis."""

    array: Value
    labels: Labels

    def without_repeats(self) -> "_Term":
        array, labels = self
        for first, second in itertools.combinations(range(len(labels)), 2):
            if (label := labels[first]) == labels[second]:
                if array.shape[first] != array.shape[second]:
                    raise ValueError("einsum: the axes of a diagonal must have the same length")
                others = [other for k, other in enumerate(labels) if k not in (first, second)]
                diagonal = diagonal_view(array, 0, first, second)
                return _Term(diagonal, [*others, label]).without_repeats()
        return self

    def without_stretched(self, lengths: dict[int, int]) -> "_Term":
        """Drop each axis of length one that other terms broadcast."""
        pairs = zip(self.labels, self.array.shape, strict=True)
        labels = [label for label, length in pairs if length == lengths[label]]
        if labels == self.labels:
            return self
        return _Term(self.array.reshape([lengths[label] for label in labels]), labels)

    def summed_to(self, needed: Collection[int]) -> "_Term":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        labels = [label for label in self.labels if label in needed]
        return _Term(careful_sum(self.array, axes), labels) if axes else self

    def arranged(self, *groups: Labels) -> Value:
        """The array with one axis for each group of labels. Labels that it lacks count as one."""
        axes = [[self.labels.index(x) for x in group if x in self.labels] for group in groups]
        shape = [math.prod(self.array.shape[axis] for axis in group) for group in axes]
        return self.array.transpose(list(itertools.chain(*axes))).reshape(shape)


def _contract(a: _Term, b: _Term, needed: Collection[int], lengths: dict[int, int]) -> _Term:
    """The product of two terms, summed over every label that is not needed afterwards."""
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    stacked, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (a, b))
    if not inner or not (rows or columns):
        labels = a.labels + columns
        axes = [[label] for label in labels]
        return _Term(a.arranged(*axes) * b.arranged(*axes), labels).summed_to(needed)
    stack = [stacked] if stacked else []
    product = matmul(a.arranged(*stack, rows, inner), b.arranged(*stack, inner, columns))
    labels = stacked + rows + columns
    return _Term(product.reshape([lengths[label] for label in labels]), labels)


def _contract_all(terms: list[_Term], output: Labels, lengths: dict[int, int]) -> _Term:
    """Contract pairs, each time the one that takes the fewest multiplications."""

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(lengths[x] for x in {x for k in pair for x in terms[k].labels})

    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=cost)
        b, a = terms.pop(second), terms.pop(first)
        needed = {*output, *(label for term in terms for label in term.labels)}
        terms.append(_contract(a, b, needed, lengths))
    return terms[0].summed_to(output)


def _parse(text: str) -> list[Any]:
    letters = text.replace(" ", "").replace("...", "…")
    if not set(letters) <= {*_LETTERS, "…"}:
        raise ValueError(f"einsum: the subscripts {text!r} must be letters or an ellipsis")
    return [Ellipsis if letter == "…" else _LETTERS.index(letter) for letter in letters]


def _split(arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Any]:
    """The operands, their subscripts and the output's (or None), from either way of calling."""
    if isinstance(arguments[0], str):
        inputs, arrow, output = arguments[0].partition("->")
        return (
            arguments[1:],
            list(map(_parse, inputs.split(","))),
            _parse(output) if arrow else None,
        )
    if len(arguments) % 2:
        return arguments[:-1:2], arguments[1::2], arguments[-1]
    return arguments[::2], arguments[1::2], None


def _labels(subscripts: Sequence[Any], ndim: int) -> Labels:
    unnamed = range(len(subscripts) - 1 - ndim, 0)
    labels = [x for item in subscripts for x in (unnamed if item is Ellipsis else [int(item)])]
    if len(labels) != ndim:
        raise ValueError(f"einsum: {len(labels)} subscripts were given for {ndim} axes")
    return labels


def _output_labels(subscripts: Any, terms: list[_Term]) -> Labels:
    counts = Counter(label for term in terms for label in term.labels)
    if subscripts is None:
        return sorted(label for label, count in counts.items() if label < 0 or count == 1)
    named = sum(item is not Ellipsis for item in subscripts)
    labels = _labels(subscripts, named + sum(label < 0 for label in counts))
    if len(set(labels)) < len(labels) or not set(labels) <= set(counts):
        raise ValueError("einsum: each output subscript must appear once, and in some operand")
    return labels


@implements(np.einsum)
def einsum(
    *operands: Any, dtype: Any = None, casting: str = "safe", optimize: Any = False
) -> Value:
    # `optimize` only chooses an order of contraction, and one is always chosen here.
    arrays, inputs, output = _split(operands)
    if len(arrays) != len(inputs):
        raise ValueError(f"einsum: subscripts for {len(inputs)} operands, but {len(arrays)} given")
    arrays = promoted([cast(as_array(array), dtype, casting) for array in arrays])
    terms = [_Term(a, _labels(s, a.ndim)) for a, s in zip(arrays, inputs, strict=True)]
    output = _output_labels(output, terms)
    lengths: dict[int, int] = {}
    for array, labels in terms:
        for label, length in zip(labels, array.shape, strict=True):
            (lengths[label],) = np.broadcast_shapes(lengths.get(label, 1), length)
    terms = [term.without_repeats().without_stretched(lengths) for term in terms]
    result, labels = _contract_all(terms, output, lengths)
    if not output:
        return index(result, ())
    # Of a single operand with nothing summed, the result is a view.
    arranged = result.transpose([labels.index(label) for label in output])
    return arranged if len(arrays) == 1 else fresh(arranged)
