"""The tape for gradients of a scalar function."""

from typing import Any

from reversediff.api.base_tape import BaseTape
from reversediff.api.calls import scalar_result
from reversediff.api.paths import Product
from reversediff.derivatives import products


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

    @property
    def _main_product(self) -> Product:
        return products.gradient

    def value_and_gradient(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """`f(x, *args)` and its gradient, which has the form of `x` and fills `out` if given."""
        call = self._call(x, args)
        value, *found = self._run(
            products.gradient, call, out=out, out_shapes=lambda _: self._shapes
        )
        return value, call.structure.filled_with(found) if out is None else out

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient of `f(x, *args)`, which has the form of `x` and fills `out` if given."""
        return self.value_and_gradient(x, *args, out=out)[1]


def gradient_(out: Any, tape: Any, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's gradient at `x`, and return it."""
    return tape.gradient(x, *args, out=out)
