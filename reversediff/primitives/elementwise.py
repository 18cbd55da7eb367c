"""Primitives that act on each element, and the chain rule that they share."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from reversediff.primitives.core import (
    BOOL,
    FLOAT,
    DType,
    Primitive,
    R,
    Rule,
    Spec,
    Traced,
    Value,
    align_batch_axes,
    compact,
    is_float,
    zeros_like,
)
from reversediff.primitives.reductions import stretched, sum_to
from reversediff.primitives.registry import IMPLEMENTATIONS

# NumPy lets these adapt to the precision of the arrays that they meet.
_WEAK = (int, float)


class Factors(NamedTuple):
    """A partial as two factors, which a derivative meets one after the other.

    Their product may be out of range where the derivative is ordinary. For `log(1 / y)` at
    `y = 1e200`, the partial of the quotient is -1e-400 and its adjoint is 1e200.
    """

    first: Value
    second: Value


class Elementwise(Primitive):
    """A broadcasting function of scalars, differentiated through its partial derivatives.

    Attributes:
        partials: `(*operands, out)` gives one partial per operand: a value, Factors, None
            where there is no derivative, or a function of no arguments where it is too costly to
            compute unasked. A function of one operand gives its partial bare.
        resolve: Maps the operands' dtypes to those it computes in, then the result's.
    """

    def __init__(
        self,
        function: Rule,
        partials: Rule | None = None,
        *,
        resolve: Rule | None = None,
        **options: Any,
    ) -> None:
        super().__init__(function.__name__.lstrip("_"), function, self._infer, **options)
        self.partials = partials
        self.resolve: Rule = lru_cache(maxsize=None, typed=True)(resolve or self._resolve_ufunc)
        self.batch = self._batch
        if partials is not None:
            self.vjp, self.jvp = self._vjp, self._jvp

    def __call__(self, *operands: Value, **params: Any) -> Value:
        owner, weak = None, False
        for operand in operands:
            if isinstance(operand, Traced):
                owner = operand
            elif type(operand) in _WEAK:
                weak = True
        if owner is None:
            return self.evaluate(*operands, **params)
        if weak:
            operands = self._made_strong(operands, params)
        return owner._apply(self, operands, params)

    def _made_strong(self, operands: Sequence[Value], params: dict[str, Any]) -> tuple[Value, ...]:
        """The operands, with each Python number in the dtype that it would be computed in."""
        kinds = [type(x) if type(x) in _WEAK else x.dtype for x in operands]
        pairs = zip(operands, self.resolve(*kinds, **params), strict=False)
        return tuple([dtype.type(x) if type(x) in _WEAK else x for x, dtype in pairs])

    def _resolve_ufunc(self, *dtypes: Any) -> tuple[DType, ...]:
        ufunc: Any = self.evaluate
        return tuple(ufunc.resolve_dtypes((*dtypes, None)))

    def _infer(self, *specs: Spec, **params: Any) -> Spec:
        shapes = {spec.shape for spec in specs}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return Spec(shape, self.resolve(*(spec.dtype for spec in specs), **params)[-1])

    def _batch(self, operands: Sequence[Value], batched: Sequence[bool], **params: Any) -> Value:
        return self(*align_batch_axes(operands, batched), **params)

    def _partials_at(self, out: Value, operands: Sequence[Value]) -> Sequence[Value]:
        assert self.partials is not None
        for operand in operands:
            if operand.dtype is not FLOAT:
                # Integer operands would wrap around or truncate in the rule's arithmetic.
                operands = [x if is_float(x) else x.astype(out.dtype) for x in operands]
                break
        partials = self.partials(*operands, out)
        return (partials,) if len(operands) == 1 and type(partials) is not tuple else partials

    def _vjp(
        self,
        adjoint: Value,
        out: Value,
        operands: Sequence[Value],
        wanted: Sequence[bool],
        **_: Any,
    ) -> list[Value]:
        terms: list[Value] = [None] * len(operands)
        for position, partial in enumerate(self._partials_at(out, operands)):
            if not wanted[position]:
                continue
            shape = operands[position].shape
            if not shape and (total := _plain_dot(adjoint, partial)) is not None:
                terms[position] = total
            elif (term := _chained(adjoint, partial)) is not None:
                terms[position] = term if term.shape == shape else sum_to(term, shape)
        return terms

    def _jvp(
        self, tangents: Sequence[Value], out: Value, operands: Sequence[Value], **_: Any
    ) -> Value:
        pairs = zip(tangents, self._partials_at(out, operands), strict=True)
        chained = [_chained(tangent, partial) for tangent, partial in pairs if tangent is not None]
        terms = [term for term in chained if term is not None]
        return np.broadcast_to(sum(terms[1:], terms[0]), out.shape) if terms else None


def _chained(derivative: Value, partial: Value) -> Value:
    """A derivative times a partial, or None where there is no partial."""
    if callable(partial):
        partial = partial()
    if partial is None:
        return None
    if type(partial) is Factors:
        return _chained(_chained(derivative, partial.first), partial.second)
    if type(partial) in _WEAK and partial == 1:
        return derivative
    is_traced = isinstance(derivative, Traced) or isinstance(partial, Traced)
    return (scale if is_traced else _scale)(derivative, partial)


def elementwise(ufunc: Any, *, builtin: bool = True) -> Callable[[R], R]:
    """Declare the decorated function to be the partial derivatives of `ufunc`."""

    def register(partials: R) -> R:
        IMPLEMENTATIONS[ufunc] = Elementwise(ufunc, partials, builtin=builtin)
        return partials

    return register


def piecewise_constant(*ufuncs: Any) -> None:
    """Declare ufuncs whose derivative is zero wherever it exists."""
    IMPLEMENTATIONS.update({ufunc: Elementwise(ufunc) for ufunc in ufuncs})


def _common(*dtypes: Any) -> DType:
    return np.result_type(*(dtype() if isinstance(dtype, type) else dtype for dtype in dtypes))


def _all_alike(*dtypes: Any) -> tuple[DType, ...]:
    return (_common(*dtypes),) * (len(dtypes) + 1)


def _scale(derivative: Value, partial: Value) -> Value:
    # Sums hand down broadcast adjoints, and those stay small for as long as possible.
    small, shape = _smallest(derivative), derivative.shape
    is_array = isinstance(partial, np.ndarray)
    product = small * (_smallest(partial) if is_array else partial)
    if is_array and partial.shape != shape:
        shape = np.broadcast(derivative, partial).shape
    # No zero can meet an infinity or a NaN if either factor is one ordinary number.
    number = small if is_array else partial
    is_settled = not (is_array and small.shape) and number != 0 and math.isfinite(number)
    if not is_settled and has_nan(product):
        product = np.where((derivative == 0) | (partial == 0), 0, product)[()]
    return product if product.shape == shape else stretched(product, shape)


def _plain_dot(adjoint: Value, partial: Value) -> Value:
    """The sum of their products in one pass, or None unless that is sure to be the same."""
    if type(adjoint) is not np.ndarray or type(partial) is not np.ndarray:
        return None
    if adjoint.shape != partial.shape or adjoint.dtype != FLOAT:
        return None
    total = np.vdot(adjoint, partial)
    return None if math.isnan(total) else total


def _smallest(x: Value) -> Value:
    """`compact`, going as far as a scalar for an array that repeats one number."""
    if 0 not in x.strides:
        return x
    return compact(x) if any(x.strides) or not x.size else x.flat[0]


def has_nan(x: Value) -> bool:
    """Whether a plain value holds a NaN, in one pass that allocates nothing."""
    flat = x.ravel("K")
    return math.isnan(flat.dot(flat))


# The product of the chain rule, in which a zero gives zero even against an infinity or a NaN. The
# arm that `where` did not take, zero data under a root and a curve that has saturated then count
# for nothing, whichever factor comes first, and so in every mode and at every order.
scale = Elementwise(_scale, lambda a, b, out: (b, a), resolve=_all_alike)


def _where(condition: Value, x: Value, y: Value) -> Value:
    chosen: Value = np.where(condition, x, y)
    return chosen[()]


def _resolve_where(condition: Any, x: Any, y: Any) -> tuple[DType, ...]:
    return (BOOL, *_all_alike(x, y))


where = Elementwise(_where, resolve=_resolve_where)


@where.define_transpose
def _where_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, ...]:
    condition, x, y = operands
    return (
        None,
        sum_to(where(condition, adjoint, 0), x.shape) if wanted[1] else None,
        sum_to(where(condition, 0, adjoint), y.shape) if wanted[2] else None,
    )


@where.define_jvp
def _where_jvp(tangents: Sequence[Value], out: Value, operands: Sequence[Value]) -> Value:
    """An arm of integers is a constant too, and not a setting as the condition is."""
    arms = zip(tangents[1:], operands[1:], strict=True)
    return where(operands[0], *(zeros_like(x) if t is None else t for t, x in arms))


def _silence(used: Value, x: Value, witness: Value) -> Value:
    if used.all():
        return np.broadcast_to(x, np.broadcast_shapes(used.shape, x.shape, witness.shape))
    return np.where(used | np.isfinite(witness), x, 0)


# Zeroes `x` where it is not `used` and `witness` is infinite or NaN. This does for a matrix
# product what `scale` does for others. Except in its own derivative, the witness is `x` itself.
silence = Elementwise(_silence, resolve=_resolve_where)


@silence.define_vjp
def _silence_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, ...]:
    used, x, witness = operands
    return None, sum_to(silence(used, adjoint, witness), x.shape) if wanted[1] else None, None


@silence.define_jvp
def _silence_jvp(tangents: Sequence[Value], out: Value, operands: Sequence[Value]) -> Value:
    """A tangent can be infinite where the value is not."""
    used, _, witness = operands
    return None if (t := tangents[1]) is None else silence(used, t, witness + t)


def _convert(x: Value, *, dtype: DType) -> Value:
    return x.astype(dtype)


convert = Elementwise(_convert, lambda x, out: 1, resolve=lambda x, *, dtype: (x, dtype))


def _stop_gradient(x: Value) -> Value:
    return x


stop_gradient = Elementwise(_stop_gradient, resolve=_all_alike)


def as_dtype(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else convert(value, dtype=dtype)
