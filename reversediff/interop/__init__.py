"""A NumPy function as a differentiable function of another library's arrays.

Each library is an optional extra, which is imported when it is first asked for.
"""

import functools
from importlib.util import find_spec
from typing import Any

from reversediff.engine.calls import Function
from reversediff.interop.layers import Model
from reversediff.loading import load_whole

__all__ = ["to_jax", "to_pytensor", "to_torch"]


def to_torch(f: Function) -> Function:
    """`f` on PyTorch's tensors, for autograd and `torch.func`. It is replayed on the CPU."""
    return _Foreign(f, "torch")


def to_jax(f: Function) -> Function:
    """`f` on JAX's arrays, under `grad`, `jvp`, `jit` and `vmap`. It is replayed on the CPU."""
    return _Foreign(f, "jax")


def to_pytensor(f: Function) -> Function:
    """`f` on PyTensor's variables, as for a likelihood in PyMC. It is replayed on the CPU."""
    return _Foreign(f, "pytensor")


class _Foreign:
    def __init__(self, f: Function, library: str) -> None:
        if not callable(f):
            raise TypeError(f"expected a function of NumPy's arrays, got a {type(f).__name__}")
        if find_spec(library) is None:
            message = f"to_{library} needs the package {library}, which is not installed"
            raise ModuleNotFoundError(message, name=library)
        functools.update_wrapper(self, f, updated=())
        self._model, self._library = Model(f), library
        self._call = load_whole(f"{__name__}.for_{library}").call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._model, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only public names."""
        return globals()[f"to_{self._library}"], (self._model.f,)
