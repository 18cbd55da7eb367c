"""The tape for gradients of a scalar function."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import empty

from reversediff.api.base_tape import BaseTape
from reversediff.api.batches import Batch
from reversediff.api.calls import Call, scalar_result
from reversediff.api.paths import Outcome, Path, Product
from reversediff.api.programs import as_numba_function
from reversediff.derivatives import products
from reversediff.errors import ReverseDiffError
from reversediff.primitives.core import Shape
from reversediff.tape.hazards import error_settings, raises_float_errors
from reversediff.tracked.base import current_tape

_recording = current_tape.get


class GradientTape(BaseTape):
    """A scalar function, recorded once so that its gradient can be replayed.

    Args:
        f: A function written in NumPy. Data that it closes over is copied when it is recorded.
        x: An example input, or its shape. With a shape, recording waits for the first call.
        args: Further arguments, which are not differentiated. Arrays and floats among them are
            read afresh at each call, and any other change records again.
        compile: "auto" compiles once the work done says that it pays. True and False force it.
        verify: Also run plain `f` at each call, and raise if its value differs.
    """

    __module__ = "reversediff"  # The name that pickles use, which outlasts this file.
    _rule = scalar_result
    _SHORT_CUTS = (*BaseTape._SHORT_CUTS, "_direct", "_direct_shape", "_error_settings", "_native")

    # The latest path's `Program.direct`, for calls with one bare array of this shape, and NumPy's
    # settings for floating-point errors at a time when they were known to allow it.
    _direct: Callable[[int, int], float] | None = None
    _direct_shape: Shape = ()
    _error_settings: Any = None

    _native: tuple[frozenset[Path], Any] | None = None

    @property
    def _main_product(self) -> Product:
        return products.gradient

    def value(self, x: Any, *args: Any) -> Any:
        """`f(x, *args)`, replayed."""
        return _as_float(super().value(x, *args))

    # A small model takes less time than a Python call, so these two spell the direct route out.
    # The native code makes every check of `x` and `out`, and gives NaN for what it cannot serve.

    def value_and_gradient(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """`f(x, *args)` and its gradient, which has the form of `x` and fills `out` if given."""
        direct = self._direct
        if (
            direct is not None
            and not args
            and _recording() is None
            and (error_settings(None) is self._error_settings or not raises_float_errors())
        ):
            gradient = empty(self._direct_shape) if out is None else out
            value = direct(id(x), id(gradient))
            if value == value:
                return value, gradient
        return self._value_and_gradient(x, args, out)

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient of `f(x, *args)`, which has the form of `x` and fills `out` if given."""
        direct = self._direct
        if (
            direct is not None
            and not args
            and _recording() is None
            and (error_settings(None) is self._error_settings or not raises_float_errors())
        ):
            gradient = empty(self._direct_shape) if out is None else out
            value = direct(id(x), id(gradient))
            if value == value:
                return gradient
        return self._value_and_gradient(x, args, out)[1]

    def batch(self, xs: Any, *args: Any) -> tuple[Any, Any]:
        """The values and the gradients at many points, in native code on all cores.

        Args:
            xs: The points along a first axis. For several inputs, each array has that axis.
            args: The same for every point.
        """
        return Batch(self, xs, args).run()

    @property
    def native(self) -> Any:
        """`value = native(x, out)`, which fills `out` with the gradient, for use in `numba.njit`.

        It serves the paths recorded so far, and raises `PathChangedError` on any other.
        """
        cache, latest = self._cache, self._path
        if cache.obstacle is not None:
            raise ReverseDiffError(f"{cache.obstacle}\nThat rules out native code.")
        if cache.compile is not True and not self.stats.compiled:
            raise ReverseDiffError(
                "only a compiled tape has .native; use reversediff.compile(tape)"
            )
        paths = [path for path in cache.paths if _takes_one_array(path)]
        if not paths or not self._shapes[0]:
            raise TypeError(
                "expected a tape of one float64 array with at least one axis, and no args or "
                f"Params, got one that reads {', '.join(map(str, latest.graph.input_specs))}"
            )
        if (known := self._native) is None or known[0] != frozenset(paths):
            function = as_numba_function([path.program(products.gradient) for path in paths])
            known = self._native = frozenset(paths), function
        return known[1]

    def _value_and_gradient(self, x: Any, args: tuple[Any, ...], out: Any) -> tuple[Any, Any]:
        call = self._call(x, args)
        value, *found = self._run(products.gradient, call, None, out, lambda _: self._shapes)
        if not args:
            self._aim()
        return _as_float(value), call.structure.filled_with(found) if out is None else out

    def _evaluate(self, *args: Any, **kwargs: Any) -> Outcome:
        # Any other route may change which path is the latest, or whether to replay at all.
        self._direct = None
        return super()._evaluate(*args, **kwargs)

    def _build(self) -> None:
        super()._build()
        self._aim()

    def _aim(self) -> None:
        """Open the direct route to the latest path, if that can do without the general one."""
        if (route := self._direct_route(products.gradient)) is None:
            return
        path, direct = route
        if _takes_one_array(path):
            self._direct_shape = path.graph.inputs[0].shape
            self._error_settings, self._direct = error_settings(None), direct


def _takes_one_array(path: Path) -> bool:
    inputs = path.graph.inputs
    return len(inputs) == path.count == 1 and path.key == _key_of_array(inputs[0].shape)


@lru_cache(maxsize=64)
def _key_of_array(shape: Shape) -> Hashable:
    return Call(np.broadcast_to(0.0, shape), reads_args=True).key


def _as_float(value: Any) -> Any:
    """A float64 as the Python float that the direct route gives."""
    return float(value) if type(value) is np.float64 else value


def gradient_(out: Any, tape: Any, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's gradient at `x`, and return it."""
    if not hasattr(tape, "gradient"):
        raise TypeError(f"expected a tape with a gradient, got a {type(tape).__name__}")
    return tape.gradient(x, *args, out=out)
