"""Spelling constants and single primitives as NumPy expressions."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.graph.checkpoints import barrier
from reversediff.graph.nodes import Node
from reversediff.primitives.core import DType, Shape, Value, by_primitive, compact
from reversediff.primitives.layout import Layout
from reversediff.primitives.libm import Libm, valued
from reversediff.printing.subscripts import flattened, spell_view

OPERATORS = by_primitive(
    {
        "add": "+",
        "subtract": "-",
        "multiply": "*",
        "divide": "/",
        "power": "**",
        "matmul": "@",
        "less": "<",
        "less_equal": "<=",
        "greater": ">",
        "greater_equal": ">=",
        "equal": "==",
        "not_equal": "!=",
        "bitwise_and": "&",
        "bitwise_or": "|",
    }
)

# Operands are numbered fields. Parameters are named ones, as is the result's `dtype`.
_TEMPLATES = by_primitive(
    {
        "sum": "np.sum({0}, axis={axes}, dtype={dtype})",
        "ordered_sum": "np.cumsum({0}, axis={axes[0]}, dtype={dtype}).take(-1, {axes[0]})",
        "exact_sum": "exact_sum({0}, {axes[0]})",
        "max": "np.max({0}, axis={axes})",
        "min": "np.min({0}, axis={axes})",
        "prod": "np.prod({0}, axis={axes}, dtype={dtype})",
        "cumprod": "np.cumprod({0}, axis={axis}, dtype={dtype})",
        "cumsum": "np.cumsum({0}, axis={axis}, dtype={dtype})",
        "argsort": 'np.argsort({0}, axis={axis}, kind="stable")',
        "where": "np.where({0}, {1}, {2})",
        "gather": "np.take({0}, {1})",
        "convert": "{dtype}({0})",
        "stop_gradient": "{0}",
        "roughly": "{0}",
        "det_sign": "np.linalg.slogdet({0}).sign",
        "log_abs_det": "np.linalg.slogdet({0}).logabsdet",
        "scale": "scale({0}, {1})",
        "silence": "silence({0}, {1}, {2})",
        "guard": "guard({0}, {expected})",
        "checked_index": "checked_index({0}, {length})",
        "solve_or_nan": "solve_or_nan({0}, {1})",
        "solve_triangular": "solve_triangular({0}, {1}, lower={lower})",
    }
)
_TEMPLATES |= {barrier: "{0}", valued: "{1}"}

HELPERS = {
    "scale": '''
def scale(derivative, partial):
    """A product in which a zero gives zero, even against infinity or NaN."""
    return np.where((derivative == 0) | (partial == 0), 0, derivative * partial)''',
    "silence": '''
def silence(used, factor, witness):
    """Keep infinity and NaN out of the parts of a matrix product that meet only zeros."""
    return np.where(used | np.isfinite(witness), factor, 0)''',
    "exact_sum": """
def exact_sum(x, axis):
    import math

    return np.apply_along_axis(math.fsum, axis, x)[()]""",
    "by_libm": '''
def by_libm(name, *operands):
    """With the last bit that `math` gives, on which a branch or an index may turn."""
    import math
    def one(*x):
        try:
            return getattr(math, name)(*x)
        except (ValueError, OverflowError):
            return getattr(np, name)(*x)
    return np.vectorize(one, [float])(*operands)[()]''',
    "guard": """
def guard(condition, expected):
    if np.any(condition != expected):
        raise ValueError("this input takes another path than the one that was recorded")""",
    "checked_index": """
def checked_index(index, length):
    if np.any((index < -length) | (index >= length)):
        raise IndexError(f"an index is out of bounds for an axis with size {length}")
    return index % length""",
    "solve_or_nan": """
def solve_or_nan(a, b):
    singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    return np.where(singular, np.nan, np.linalg.solve(np.where(singular, identity, a), b))""",
    "solve_triangular": """
def solve_triangular(a, b, lower):
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)""",
    "positions": '''
def positions(shape, strides):
    """Where the elements of a strided view lie in its flattened base."""
    return np.tensordot(strides, np.indices(shape), 1)''',
}

# What has no spelling, such as a user's primitive, is reached here for as long as its tape lives.
live: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()


def evaluator(serial: int) -> Callable[..., Value]:
    """The function that computes one node of a tape in this process. Generated source calls it."""
    if (node := live.get(serial)) is None:
        raise LookupError("this source calls into a tape, which no longer exists in this process")
    return lambda *operands: node.primitive.evaluate(*operands, **node.params)


def spell_dtype(dtype: DType) -> str:
    return f"np.{dtype.type.__name__}"


def spell_number(number: Any) -> str:
    return repr(number).replace("inf", "np.inf").replace("nan", "np.nan")


def spell_constant(value: Value) -> str:
    dtype, core = spell_dtype(value.dtype), compact(value)
    if not value.shape:
        return f"{dtype}({spell_number(value.item())})"
    if not value.any():
        return f"np.zeros({value.shape}, {dtype})"
    if core.shape != value.shape:
        inner = spell_constant(core.flat[0] if core.size == 1 else core)
        return f"np.broadcast_to({inner}, {value.shape})"
    if value.ndim == 1 and value.size > 3 and value.dtype == np.int64:
        layout = Layout.fitting(value)
        if layout and (step := layout.strides[0]):
            return f"np.arange({layout.offset}, {layout.offset + value.size * step}, {step})"
    return f"np.array({spell_number(value.tolist())}, {dtype})"


def spell_window(
    base: str, base_shape: Shape, offset: int | str, shape: Shape, strides: Shape
) -> str:
    """A window, which can also be assigned to. Its offset is a number, or a variable's name."""
    flat, layout = flattened(base, base_shape), Layout(0, shape, strides)
    if isinstance(offset, int):
        if text := spell_view(base, base_shape, layout._replace(offset=offset)):
            return text
    elif not shape:
        return f"{flat}[{offset}]"
    elif layout.is_contiguous:
        text = f"{flat}[{offset} : {offset} + {layout.size}]"
        return text if len(shape) == 1 else f"{text}.reshape({shape})"
    return f"{flat}[{offset} + positions({shape}, {strides})]"


def spell_pack(node: Node, parts: Sequence[str]) -> str:
    if not node.shape and len(parts) == 1:
        return f"np.ravel({parts[0]})[0]"
    if any(part.shape for part in node.operands):
        text = f"np.concatenate([{', '.join(parts)}], axis=None)"
    else:
        text = f"np.array([{', '.join(parts)}])"
    return text if node.ndim == 1 else f"{text}.reshape({node.shape})"


def spell_call(node: Node, operands: Sequence[str]) -> str | None:
    """A node as a call of NumPy, SciPy or one of the `HELPERS`, if it can be written as one."""
    primitive = node.primitive
    if isinstance(primitive, Libm):
        return f'by_libm("{primitive.symbol}", {", ".join(operands)})'
    if template := _TEMPLATES.get(primitive):
        if node.dtype.kind == "f":
            template = template.replace(", dtype={dtype}", "")
        return template.format(*operands, **{**node.params, "dtype": spell_dtype(node.dtype)})
    if node.params or primitive.library is None:
        return None
    return f"{primitive.library.replace('numpy', 'np')}.{primitive.name}({', '.join(operands)})"
