"""Layers as one primitive of JAX's, which calls back to the host where it is compiled."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from reversediff.interop.layers import Layer, Model

_primitive = Primitive("reversediff")
_primitive.multiple_results = True


def call(model: Model, args: Any, kwargs: Any) -> Any:
    layer, arrays = model.layer(args, kwargs, jax.Array)
    outputs = _primitive.bind(*arrays, layer=layer)
    return layer.form.filled_with(outputs)


def _evaluated(*arrays: Any, layer: Layer) -> list[Any]:
    return list(map(jnp.asarray, layer.run(list(map(np.asarray, arrays)))))


def _types(*arrays: Any, layer: Layer) -> list[Any]:
    specs, available = layer.output_specs(arrays), jax.dtypes.canonicalize_dtype
    return [jax.core.ShapedArray(shape, available(dtype)) for shape, dtype in specs]


def _on_the_host(*arrays: Any, layer: Layer) -> Any:
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in _types(*arrays, layer=layer)]

    def run(*values: Any) -> list[Any]:
        outputs = layer.run_as(types, list(map(np.asarray, values)))
        return [y.astype(like.dtype, copy=False) for y, like in zip(outputs, types, strict=True)]

    return jax.pure_callback(run, types, *arrays)


def _pushed_forward(arrays: Sequence[Any], tangents: Sequence[Any], *, layer: Layer) -> Any:
    outputs = _primitive.bind(*arrays, layer=layer)
    moving = [type(x) is not ad.Zero and x.dtype != jax.dtypes.float0 for x in tangents]
    if not any(moving):
        return outputs, list(map(jnp.zeros_like, outputs))
    seeds, derivative = compress(tangents, moving), layer.derivative(moving, is_reverse=False)
    return outputs, _primitive.bind(*arrays, *outputs, *seeds, layer=derivative)


def _transposed(adjoints: Sequence[Any], *operands: Any, layer: Layer) -> list[Any]:
    inputs, outputs, seeds = layer.steps[-1].split(operands)
    given = *inputs, *outputs
    found = _primitive.bind(*given, *map(ad.instantiate_zeros, adjoints), layer=layer.transposed())
    wanted = [y if ad.is_undefined_primal(x) else None for x, y in zip(seeds, found, strict=True)]
    return [None] * len(given) + wanted


def _row_by_row(arrays: Sequence[Any], axes: Sequence[int | None], *, layer: Layer) -> Any:
    def one(row: dict[int, Any]) -> Any:
        return _primitive.bind(*(row.get(k, x) for k, x in enumerate(arrays)), layer=layer)

    rows = {k: jnp.moveaxis(arrays[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    outputs = jax.lax.map(one, rows)
    return outputs, [0] * len(outputs)


_primitive.def_impl(_evaluated)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_on_the_host, multiple_results=True))
ad.primitive_jvps[_primitive] = _pushed_forward
ad.primitive_transposes[_primitive] = _transposed
batching.primitive_batchers[_primitive] = _row_by_row
