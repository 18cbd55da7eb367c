"""Running a graph of tiny arrays as Python floats, which beat NumPy calls several times over.

It makes a one-call gradient of `benchmarks.called_graphs.Subtape` more than twice as fast.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.graph.nodes import Graph, Node
from reversediff.primitives.core import BOOL, FLOAT, Value, by_primitive
from reversediff.primitives.elementwise import where
from reversediff.primitives.guards import GuardFailed, guard
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import add_window, gather, pack, window, write_window
from reversediff.primitives.reductions import reduce_sum
from reversediff.printing.spelling import OPERATORS

_LARGEST = 16

# Python's `**` would give a complex number where NumPy gives NaN.
_TEMPLATES = {key: f"{{0}} {x} {{1}}" for key, x in OPERATORS.items() if x not in ("**", "@")}
_TEMPLATES |= by_primitive(
    {
        **{name: f"math.{name}({{0}})" for name in ("sin", "cos", "tanh", "exp", "log", "sqrt")},
        "negative": "-{0}",
        "square": "{0} * {0}",
        "absolute": "abs({0})",
        "power": "math.pow({0}, {1})",
        "where": "{1} if {0} else {2}",
        "scale": "{0} * {1} if {0} and {1} else 0.0",
        "stop_gradient": "{0}",
    }
)
_MOVES = (window, gather, pack, write_window)

Function = Callable[..., tuple[Value, ...]]


class _Unroller:
    """Each array is held as an array of integers, which number its scalars' variables."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"np": np, "math": math, "GuardFailed": GuardFailed}
        self._count = 0

    def variables(self, value: Value) -> Value:
        self._count += value.size
        return np.arange(self._count - value.size, self._count).reshape(value.shape)

    def numbered(self, value: Value) -> Value:
        """An operand's numbers. Constants are given variables as they are met."""
        if type(value) is _Scalars:
            return value.numbers
        numbers = self.variables(value)
        self.namespace.update(zip(_names(numbers), np.ravel(value).tolist(), strict=True))
        return numbers

    def each(self, template: str, *operands: Value) -> Value:
        spread = np.broadcast_arrays(*operands)
        numbers = self.variables(spread[0])
        for name, *names in zip(*map(_names, (numbers, *spread)), strict=True):
            self.lines.append(f"{name} = {template.format(*names)}")
        return numbers

    def total(self, terms: Value) -> Value:
        """The sums over the first axis."""
        return self.each(" + ".join(f"{{{i}}}" for i in range(len(terms))), *terms)

    def visit(self, node: Node, values: list[Value]) -> Value:
        primitive = node.primitive
        is_index = [x.dtype.kind == "i" for x in node.operands]
        operands = [x if flag else self.numbered(x) for x, flag in zip(values, is_index)]  # noqa: B905
        if primitive is guard:
            test = "not " * node.params["expected"]
            self.lines += [f"if {test}{name}: raise GuardFailed" for name in _names(operands[0])]
            return None
        if primitive in _MOVES:
            return _Scalars(np.asarray(primitive.evaluate(*operands, **node.params)))
        if primitive is add_window:
            base, offset, added = operands
            part = window(base, offset, shape=added.shape, **node.params)
            sums = self.each("{0} + {1}", part, added)
            return _Scalars(np.asarray(write_window(base, offset, sums, **node.params)))
        if primitive is reduce_sum:
            axes = node.params["axes"]
            terms = np.moveaxis(operands[0], axes, range(len(axes)))
            return _Scalars(self.total(terms.reshape(-1, *node.shape)))
        if primitive is matmul:
            products = self.each("{0} * {1}", operands[0][..., None], operands[1][..., None, :, :])
            return _Scalars(self.total(np.moveaxis(products, -2, 0)))
        return _Scalars(self.each(_TEMPLATES[primitive], *operands))


class _Scalars:
    def __init__(self, numbers: Value) -> None:
        self.numbers = numbers


def _names(numbers: Value) -> list[str]:
    return [f"s{number}" for number in np.ravel(numbers).tolist()]


def _is_unrollable(node: Node) -> bool:
    if node.has_several_results or not 0 < node.size <= _LARGEST:
        return False
    primitive, dtypes = node.primitive, [x.dtype for x in node.operands]
    if node.is_constant or primitive is guard:
        return all(dtype == BOOL for dtype in dtypes)
    if primitive in (window, gather, write_window, add_window):
        return node.operands[1].is_constant and node.dtype == FLOAT
    if OPERATORS.get(primitive) in ("&", "|"):
        return node.dtype == BOOL
    is_known = primitive in (pack, reduce_sum, matmul) or primitive in _TEMPLATES
    expected = [BOOL, FLOAT, FLOAT] if primitive is where else [FLOAT] * len(dtypes)
    return is_known and dtypes == expected


def as_unrolled(graph: Graph, general: Callable[[], Function]) -> Function | None:
    """The graph as a function of plain arrays, if it is made of simple steps on tiny ones.

    Where Python raises and NumPy would give infinity or NaN, it calls what `general` returns.
    """
    ends = [x.spec for x in (*graph.inputs, *graph.outputs)]
    if not all(spec.dtype == FLOAT and 0 < spec.size <= _LARGEST for spec in ends):
        return None
    if not all(map(_is_unrollable, graph.nodes)):
        return None
    unroller = _Unroller()
    parameters = [f"x{index}" for index in range(len(graph.inputs))]
    inputs = [_Scalars(unroller.variables(node)) for node in graph.inputs]
    for parameter, scalars in zip(parameters, inputs, strict=True):
        flat = parameter if scalars.numbers.ndim == 1 else f"{parameter}.ravel()"
        unroller.lines.append(f"{', '.join(_names(scalars.numbers))}, = {flat}.tolist()")
    outputs = [unroller.numbered(x) for x in graph(*inputs, visit=unroller.visit)]
    signature = ", ".join(parameters)
    source = [
        f"def run({signature}):",
        "    try:",
        *(f"        {line}" for line in unroller.lines or ["pass"]),
        "    except (ArithmeticError, ValueError):",
        f"        return general()({signature})",
        f"    return ({''.join(f'{_assembled(numbers)}, ' for numbers in outputs)})",
    ]
    namespace = {**unroller.namespace, "general": general, "__name__": __name__}
    exec("\n".join(source), namespace)
    run: Function = namespace["run"]
    return run


def _assembled(numbers: Value) -> str:
    listed = ", ".join(_names(numbers))
    if not numbers.shape:
        return f"np.float64({listed})"
    flat = f"np.array([{listed}])"
    return flat if numbers.ndim == 1 else f"{flat}.reshape({numbers.shape})"
