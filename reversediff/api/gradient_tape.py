"""The tape for gradients of a scalar function."""

from typing import Any

import numpy as np

from reversediff.api.base_tape import BaseTape
from reversediff.api.batches import Batch
from reversediff.derivatives import products
from reversediff.engine.calls import scalar_result
from reversediff.engine.direct import takes_one_array, tries_direct_route
from reversediff.engine.paths import Outcome, Path, Product
from reversediff.engine.programs import as_numba_function
from reversediff.errors import ReverseDiffError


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

    _rule = scalar_result
    _SHORT_CUTS = (*BaseTape._SHORT_CUTS, "_native")
    _native: tuple[frozenset[Path], Any] | None = None

    @property
    def _main_product(self) -> Product:
        return products.gradient

    def value(self, x: Any, *args: Any) -> Any:
        """`f(x, *args)`, replayed."""
        return _as_float(super().value(x, *args))

    @tries_direct_route(gives_value=True)
    def value_and_gradient(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """`f(x, *args)` and its gradient, which has the form of `x` and fills `out` if given."""
        return self._value_and_gradient(x, args, out)

    @tries_direct_route()
    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient of `f(x, *args)`, which has the form of `x` and fills `out` if given."""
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
        bare = filter(takes_one_array, cache.paths)
        paths = [path for path in bare if path.graph.inputs[0].dtype == np.float64]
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
        self._route = None
        return super()._evaluate(*args, **kwargs)

    def _build(self) -> None:
        super()._build()
        self._aim()

    def _aim(self) -> None:
        """Open the direct route to the latest path, if that can do without the general one."""
        self._route = self._direct_route(products.gradient)


def _as_float(value: Any) -> Any:
    """A float64 as the Python float that the direct route gives."""
    return float(value) if type(value) is np.float64 else value


def gradient_(out: Any, tape: Any, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's gradient at `x`, and return it."""
    if not hasattr(tape, "gradient"):
        raise TypeError(f"expected a tape with a gradient, got a {type(tape).__name__}")
    return tape.gradient(x, *args, out=out)
