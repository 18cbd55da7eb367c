"""The discrete Fourier transform, as a real linear map.

A complex array has a further, last axis for its two parts, and so lies in memory as NumPy's does.
"""

from typing import Any

import numpy as np

from reversediff.primitives.core import Primitive, Spec, Value


def _as_complex(x: Value) -> Value:
    return np.ascontiguousarray(x).view(np.result_type(x.dtype, np.complex64))[..., 0]


def _as_parts(z: Value) -> Value:
    return np.ascontiguousarray(z)[..., None].view(z.real.dtype)


class Transform(Primitive):
    """One of NumPy's four, along one axis, with no division by the length.

    Its parameters are `axis`, which is negative and skips that of the parts, and the signal's
    `length`. The operand already has the length that the transform needs.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, self._evaluate, self._infer)
        self.takes_complex, self.gives_complex = name != "rfft", name != "irfft"
        self.batch = lambda operands, batched, **params: self(*operands, **params)

    def _evaluate(self, x: Value, *, axis: int, length: int) -> Value:
        norm = "forward" if self.name.startswith("i") else "backward"
        y = getattr(np.fft, self.name)(
            _as_complex(x) if self.takes_complex else x, length, axis, norm
        )
        return _as_parts(y) if self.gives_complex else y

    def _infer(self, x: Spec, *, axis: int, length: int) -> Spec:
        shape = list(x.shape[:-1] if self.takes_complex else x.shape)
        shape[axis] = length if self.takes_complex else length // 2 + 1
        return Spec((*shape, *[2] * self.gives_complex), x.dtype)


fft, ifft, rfft, irfft = map(Transform, ("fft", "ifft", "rfft", "irfft"))


def _counts(half: Value, axis: int, length: int) -> Value:
    """How often each frequency of half a spectrum stands in the whole."""
    counts = np.where(2 * np.arange(length // 2 + 1) % length, 2, 1).astype(half.dtype)
    return counts.reshape(-1, *[1] * -axis)


@fft.define_transpose
def _fft_transpose(adjoint: Value, *_: Any, **params: int) -> tuple[Value]:
    return (ifft(adjoint, **params),)


@ifft.define_transpose
def _ifft_transpose(adjoint: Value, *_: Any, **params: int) -> tuple[Value]:
    return (fft(adjoint, **params),)


@rfft.define_transpose
def _rfft_transpose(adjoint: Value, *_: Any, **params: int) -> tuple[Value]:
    return (irfft(adjoint / _counts(adjoint, **params), **params),)


@irfft.define_transpose
def _irfft_transpose(adjoint: Value, *_: Any, **params: int) -> tuple[Value]:
    return (rfft(adjoint, **params) * _counts(adjoint, **params),)
