"""Each elementwise primitive as an expression."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.block import TINY
from reversediff.native.ir.expressions import Expr, combined, safe_product
from reversediff.native.ir.target import Target
from reversediff.native.lower import powers
from reversediff.native.maths import DEFINITIONS, QUICK, elementary
from reversediff.native.symbols import special_function
from reversediff.primitives.core import BOOL, FLOAT, PRIMITIVES, DType, by_primitive
from reversediff.primitives.elementwise import Elementwise, silence, where
from reversediff.primitives.libm import Libm
from reversediff.primitives.linalg.gaps import is_narrow
from reversediff.primitives.special.faddeeva import Faddeeva

Formula = Callable[..., Expr]


def is_native(dtype: DType) -> bool:
    return dtype.kind in "iub" or dtype in (np.float32, np.float64)


def _in_double(formula: Formula) -> Formula:
    return lambda *args: formula(*(x.cast(FLOAT) for x in args)).cast(args[0].dtype)


def _external(symbol: str | int) -> Formula:
    """A C function of doubles, by name or by address."""
    return _in_double(lambda x, *others: x.apply("call", *others, detail=symbol))


def _operation(op: str) -> Formula:
    return lambda x, *others: x.apply(op, *others)


def _sign(x: Expr) -> Expr:
    return (x > 0).select(1, (x < 0).select(-1, x.eq(0).select(0, x)))


def _ignoring_nan(combine: str) -> Formula:
    return lambda x, y: x.ne(x).select(y, y.ne(y).select(x, combined(combine, x, y)))


def _float_remainder(x: Expr, y: Expr) -> Expr:
    rest = _external("fmod")(x, y)
    moved = ((rest < 0) ^ (y < 0)).select(rest + y, rest)
    return rest.eq(0).select(x.like(0).apply("copysign", y), moved)


def _float_floor_divide(x: Expr, y: Expr) -> Expr:
    rest = _external("fmod")(x, y)
    is_short = rest.ne(0) & ((rest < 0) ^ (y < 0))
    quotient = (x.apply("sub", rest) / y).apply("rint")
    return y.eq(0).select(x / y, is_short.select(quotient - 1, quotient))


def _integer_floor_divide(x: Expr, y: Expr) -> Expr:
    # The processor traps on a zero divisor, and on the one quotient that overflows.
    divisor = (y.eq(0) | y.eq(-1)).select(1, y)
    quotient = x / divisor
    is_short = (quotient * divisor).ne(x) & ((x < 0) ^ (divisor < 0))
    return y.eq(0).select(0, y.eq(-1).select(-x, is_short.select(quotient - 1, quotient)))


def _checked_index(index: Expr, *, length: int) -> Expr:
    """An index that is out of range fails the run, and is made harmless until that is seen."""
    return is_out_of_range(index, length).select(0, (index < 0).select(index + length, index))


def is_out_of_range(index: Expr, length: int) -> Expr:
    return (index < -length) | (index >= length)


def _zero_times(x: Expr, y: Expr, logarithm: Expr) -> Expr:
    return (x.eq(0) & y.eq(y)).select(0, x * logarithm)


def _logical(formula: Formula) -> Formula:
    return lambda *args: formula(*(x.cast(BOOL) for x in args))


_ANY_KIND: dict[str, Formula] = {
    "add": partial(combined, "add"),
    "maximum": partial(combined, "max"),
    "minimum": partial(combined, "min"),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Expr.eq,
    "not_equal": Expr.ne,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "isnan": lambda x: x.ne(x),
    "multiply": operator.mul,
    "where": Expr.select,
    "convert": lambda x, *, dtype: x.cast(dtype),
    "stop_gradient": lambda x: x,
}
_SIGNED: dict[str, Formula] = {
    "subtract": operator.sub,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "absolute": abs,
    "sign": _sign,
}
_INTEGER: dict[str, Formula] = {
    "floor_divide": _integer_floor_divide,
    "remainder": lambda x, y: y.eq(0).select(0, x - _integer_floor_divide(x, y) * y),
    "checked_index": _checked_index,
}
_INVERTED = "sin cos tan sinh cosh tanh"
_LIBM = "tan sinh cosh exp2 log2 log10 cbrt hypot fmod"
_FLOAT: dict[str, Formula] = {
    "divide": operator.truediv,
    "reciprocal": lambda x: x.like(1) / x,
    "inverse_gap": lambda x: is_narrow(x).select(np.nan, x.like(1) / x),
    "scale": safe_product,
    "silence": lambda used, x, witness: (used | (abs(witness) < np.inf)).select(x, 0),
    "isinf": lambda x: abs(x).eq(np.inf),
    "isfinite": lambda x: abs(x) < np.inf,
    "signbit": lambda x: x.like(1).apply("copysign", x) < 0,
    "heaviside": lambda x, y: (x > 0).select(1, (x < 0).select(0, x.eq(0).select(y, x))),
    "fmax": _ignoring_nan("max"),
    "fmin": _ignoring_nan("min"),
    "remainder": _float_remainder,
    "floor_divide": _float_floor_divide,
    "power": _external("pow"),
    "arctan2": _external("atan2"),
    **{f"arc{name}": _external(f"a{name}") for name in _INVERTED.split()},
    **{name: _external(name) for name in _LIBM.split()},
    **{name: _operation(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
}
_BY_KIND = {
    "f": by_primitive(_ANY_KIND | _SIGNED | _FLOAT) | powers.FORMULAS,
    "i": by_primitive(_ANY_KIND | _SIGNED | _INTEGER),
    **dict.fromkeys("ub", by_primitive(_ANY_KIND)),
}

# SciPy's primitives exist only once it is imported, so these go by the names that it exports.
_SPECIAL: dict[str, Formula] = {
    "xlogy": lambda x, y: _zero_times(x, y, elementary("log", y)),
    "xlog1py": lambda x, y: _zero_times(x, y, elementary("log1p", y)),
}


def scalar_form(node: Node, target: Target) -> Formula | None:
    """The function from an elementwise node's operands to its result, if it has one."""
    primitive = node.primitive
    assert isinstance(primitive, Elementwise)
    *dtypes, _ = primitive.resolve(*(x.dtype for x in node.operands), **node.params)
    is_uniform = len(set(dtypes)) == 1 or primitive in (where, silence)
    if not all(map(is_native, dtypes)) or not is_uniform:
        return None
    kind = dtypes[-1].kind
    formula = _BY_KIND[kind].get(primitive)
    if kind == node.dtype.kind == "f":
        formula = _library_function(node, target) or formula
    if formula is None:
        return None

    def apply(*args: Expr) -> Expr:
        cast = (x.cast(dtype) for x, dtype in zip(args, dtypes, strict=True))
        return formula(*cast, **node.params).cast(node.dtype)

    return apply


def _library_function(node: Node, target: Target) -> Formula | None:
    """A function of floats from NumPy or SciPy: in our own arithmetic, or else as SciPy has it."""
    primitive, name = node.primitive, node.primitive.name
    if isinstance(primitive, Libm):
        return _external(primitive.symbol)
    if _is_trigamma(node):
        return lambda order, x: elementary("trigamma", x)
    if isinstance(primitive, Faddeeva) and name in DEFINITIONS:
        return partial(elementary, name)
    prefers_library = target.has_libraries and node.size <= TINY
    if primitive.library and name in (QUICK if prefers_library else DEFINITIONS):
        return partial(elementary, name)
    if primitive.library != "scipy.special":
        return None
    if name in _SPECIAL:
        return _SPECIAL[name]
    if not target.has_libraries:
        return _external("tgamma") if name == "gamma" else None
    address = special_function(name, len(node.operands))
    return None if address is None else _external(address)


def _is_trigamma(node: Node) -> bool:
    order = node.operands[0]
    is_known = node.primitive is PRIMITIVES.get("hurwitz_zeta") and order.is_constant
    return is_known and bool(np.all(order.params["value"] == 2))


def cost_of(name: str) -> int:
    """Roughly how many simple operations an elementwise primitive is worth."""
    if name in ("divide", "reciprocal", "sqrt"):
        return 20 if name == "sqrt" else 10
    return 1 if name in _ANY_KIND or name in _SIGNED or name == "scale" else 30
