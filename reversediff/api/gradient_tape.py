"""The tape for gradients of a scalar function."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from reversediff.api.base_tape import BaseTape, Run
from reversediff.api.batches import batch
from reversediff.derivatives import products
from reversediff.engine.calls import scalar_result
from reversediff.engine.frozen import Frozen
from reversediff.engine.path import Product
from reversediff.errors import ReverseDiffError


class GradientTape(BaseTape):
    """A scalar function, recorded once so that its gradient can be replayed.

    Args:
        f: A function written in NumPy. Each call sees the data that it reads as they are then.
        x: An example input, or its shape. With a shape, recording waits for the first call.
        args: Further arguments, which are not differentiated. Arrays and floats among them are
            inputs of the recording, and any other change records again.
        compile: "auto" compiles once the work done says that it pays. True and False force it.
        verify: Also run plain `f` at each call, and raise if its value differs.
        device: "opencl" or "cuda" runs it there. Arrays that are on that device stay there.
    """

    _rule = scalar_result
    _frozen: Frozen | None = None

    @property
    def _main_product(self) -> Product:
        return products.gradient

    def value_and_gradient(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """`f(x, *args)` and its gradient, which has the form of `x` and fills `out` if given."""
        if (found := self._cache.entries["value_and_gradient"](x, args, out)) is None:
            run, gradient = self._gradient(x, args, out)
            found = self._answer("value_and_gradient", run, (run.outputs[0], gradient), out=out)
        return found  # type: ignore[no-any-return]

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient of `f(x, *args)`, which has the form of `x` and fills `out` if given."""
        if (found := self._cache.entries["gradient"](x, args, out)) is not None:
            return found
        return self._answer("gradient", *self._gradient(x, args, out), out=out)

    def batch(self, xs: Any, *args: Any, per_row: Iterable[int] = ()) -> tuple[Any, Any]:
        """The values and the gradients at many points, in native code on all cores or on a device.

        Args:
            xs: The points along a first axis. For several inputs, each array has that axis.
            args: The same for every point, apart from those in `per_row`.
            per_row: The positions in `args` of the data that have a row for each point. Each is
                an array, or a dict, tuple or dataclass of arrays.
        """
        return batch(self, xs, args, list(per_row))

    @property
    def native(self) -> Any:
        """`value = native(x, out)`, which fills `out` with the gradient, for use in `numba.njit`.

        It serves the paths recorded so far, and raises `PathChangedError` on any other. As with
        numba's own globals, it holds the function's data as they are when you take it.
        """
        cache, latest = self._cache, self._path
        if cache.obstacle is not None:
            raise ReverseDiffError(f"{cache.obstacle}\nThat rules out native code.")
        if cache.compile is not True and not self.stats.compiled:
            raise ReverseDiffError(
                "only a compiled tape has .native; use reversediff.compile(tape)"
            )
        frozen = self._frozen = Frozen.of(cache.paths, latest, self._frozen)
        return frozen.function

    def _run(self, *args: Any, **kwargs: Any) -> Run:
        run = super()._run(*args, **kwargs)
        if type(run.outputs[0]) is np.float64:
            run.outputs[0] = float(run.outputs[0])
        return run

    def _gradient(self, x: Any, args: tuple[Any, ...], out: Any) -> tuple[Run, Any]:
        run = self._run(products.gradient, self._call(x, args), None, out, lambda _: self._shapes)
        return run, run.call.structure.filled_with_derivatives(
            run.outputs[1:]
        ) if out is None else out


def gradient_(out: Any, tape: Any, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's gradient at `x`, and return it."""
    if not hasattr(tape, "gradient"):
        raise TypeError(f"expected a tape with a gradient, got a {type(tape).__name__}")
    return tape.gradient(x, *args, out=out)
