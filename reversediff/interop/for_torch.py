"""Layers as functions of PyTorch's autograd."""

from functools import reduce
from itertools import compress
from typing import Any

import torch

from reversediff.interop.layers import Layer, Model


def call(model: Model, args: Any, kwargs: Any) -> Any:
    layer, tensors = model.layer(args, kwargs, torch.Tensor)
    # NumPy has no bfloat16.
    outputs = _Function.apply(
        layer, *(x.float() if x.dtype == torch.bfloat16 else x for x in tensors)
    )
    dtypes = [x.dtype for x in tensors if x.is_floating_point()] or [torch.float64]
    # The outputs are saved for the backward pass, so the caller gets its own to write into.
    dtype = reduce(torch.promote_types, dtypes)
    return layer.form.filled_with([y.to(dtype, copy=True) for y in outputs])


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(layer: Layer, *tensors: Any) -> tuple[Any, ...]:
        outputs = layer.run([x.numpy(force=True) for x in tensors])
        device = tensors[0].device if tensors else None
        return tuple(torch.as_tensor(y, device=device) for y in outputs)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        context.layer, *tensors = inputs
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors, *outputs)
        context.save_for_forward(*tensors, *outputs)

    @staticmethod
    def backward(context: Any, *adjoints: Any) -> tuple[Any, ...]:
        saved, moving = context.saved_tensors, context.needs_input_grad[1:]
        pairs = zip(adjoints, saved[len(moving) :], strict=True)
        seeds = [torch.zeros_like(y) if adjoint is None else adjoint for adjoint, y in pairs]
        derivative = context.layer.derivative(moving, is_reverse=True)
        found = iter(_Function.apply(derivative, *saved, *seeds))
        return None, *(next(found) if flag else None for flag in moving)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> Any:
        moving = [x is not None and x.is_floating_point() for x in tangents]
        derivative = context.layer.derivative(moving, is_reverse=False)
        return _Function.apply(derivative, *context.saved_tensors, *compress(tangents, moving))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], layer: Layer, *tensors: Any) -> Any:
        if not info.batch_size:
            raise ValueError("vmap needs at least one row, from which to find the result's shape")
        pairs = list(zip(tensors, axes[1:], strict=True))
        rows = [
            _Function.apply(layer, *(x if axis is None else x.select(axis, k) for x, axis in pairs))
            for k in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*rows, strict=True))), 0
