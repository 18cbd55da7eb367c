"""Layers as operations in PyTensor's graphs."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.utils import MissingInputError

from reversediff.interop.layers import Layer, Model
from reversediff.primitives.core import Spec

# Stands in for a length that is not known while the graph is built.
_SOME = 3


def call(model: Model, args: Any, kwargs: Any) -> Any:
    layer, variables = model.layer(args, kwargs, Variable)
    outputs = _Operation(layer)(*variables, return_list=True)
    return layer.form.filled_with(outputs)


class _Operation(Op):  # type: ignore[misc]
    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def __str__(self) -> str:
        name = getattr(self.layer.model.f, "__name__", "function")
        return name + "'" * len(self.layer.steps)

    def make_node(self, *operands: Any) -> Any:
        inputs = list(map(pt.as_tensor_variable, operands))
        if self.layer.steps:
            return Apply(
                self, inputs, [x.type() for x in self.layer.steps[-1].like_results(inputs)]
            )
        is_fixed = all(None not in x.type.shape for x in inputs)
        if all(isinstance(x, Constant) for x in inputs):
            self.layer.run([np.asarray(x.data) for x in inputs])
        specs = self.layer.output_specs(list(map(_likely_spec, inputs)), are_guesses=not is_fixed)
        outputs = [
            pt.tensor(dtype=dtype.name, shape=shape if is_fixed else (None,) * len(shape))
            for shape, dtype in specs
        ]
        return Apply(self, inputs, outputs)

    def perform(self, node: Any, arrays: Sequence[Any], cells: Sequence[list[Any]]) -> None:
        outputs = self.layer.run_as([y.type for y in node.outputs], list(map(np.asarray, arrays)))
        for cell, output in zip(cells, outputs, strict=True):
            cell[0] = output

    def L_op(self, inputs: Sequence[Any], outputs: Sequence[Any], adjoints: Sequence[Any]) -> Any:
        moving = list(map(_can_move, inputs))
        seeds = [
            pt.zeros_like(y) if isinstance(adjoint.type, DisconnectedType) else adjoint
            for adjoint, y in zip(adjoints, outputs, strict=True)
        ]
        derivative = _Operation(self.layer.derivative(moving, is_reverse=True))
        found = iter(derivative(*inputs, *outputs, *seeds, return_list=True))
        return [next(found) if flag else DisconnectedType()() for flag in moving]

    def R_op(self, inputs: Sequence[Any], tangents: Sequence[Any]) -> Any:
        moving, outputs = [x is not None for x in tangents], self(*inputs, return_list=True)
        derivative = _Operation(self.layer.derivative(moving, is_reverse=False))
        return derivative(*inputs, *outputs, *compress(tangents, moving), return_list=True)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[_can_move(x)] * len(node.outputs) for x in node.inputs]


def _can_move(variable: Any) -> bool:
    return variable.dtype.startswith("float") and not isinstance(variable, Constant)


def _likely_spec(variable: Any) -> Spec:
    """In PyMC, a shape that is not in a variable's type often follows from the model's data."""
    if None in (shape := variable.type.shape):
        try:
            shape = variable.shape.eval(mode="FAST_COMPILE").tolist()
        except MissingInputError:
            shape = [_SOME if length is None else length for length in shape]
    return Spec(tuple(shape), np.dtype(variable.dtype))
