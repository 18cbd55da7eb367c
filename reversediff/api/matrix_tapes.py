"""The tapes for Jacobians and Hessians."""

from functools import partial
from typing import Any

from reversediff.api.base_tape import BaseTape
from reversediff.api.calls import Function, array_result, fitted, scalar_result
from reversediff.api.one_call import as_blocks
from reversediff.api.paths import Product
from reversediff.derivatives import products
from reversediff.primitives.core import Shape, Spec

_JACOBIANS = {
    mode: partial(products.jacobian, mode=mode) for mode in ("auto", "forward", "reverse")
}


class JacobianTape(BaseTape):
    """A function with an array result, recorded once so that its Jacobian can be replayed.

    It takes the arguments of `GradientTape`, and:

    Args:
        mode: "forward", "reverse", or "auto" to choose from the shapes.
    """

    _rule = array_result

    def __init__(
        self,
        f: Function,
        x: Any,
        args: Any = (),
        *,
        compile: bool | str = "auto",
        verify: bool = False,
        mode: str = "auto",
    ) -> None:
        if mode not in _JACOBIANS:
            raise ValueError(f"expected mode to be 'auto', 'forward' or 'reverse', got {mode!r}")
        self._mode = mode
        super().__init__(f, x, args, compile=compile, verify=verify)

    @property
    def _main_product(self) -> Product:
        return _JACOBIANS[self._mode]

    def value_and_jacobian(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """`f(x, *args)` and its Jacobian, of shape `f(x).shape + x.shape` for each array in `x`."""

        def shapes(result: Spec) -> list[Shape]:
            return [result.shape + shape for shape in self._shapes]

        call = self._call(x, args)
        value, *blocks = self._run(self._main_product, call, out=out, out_shapes=shapes)
        return value, call.structure.filled_with(blocks) if out is None else out

    def jacobian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The Jacobian of `f(x, *args)`."""
        return self.value_and_jacobian(x, *args, out=out)[1]

    def jvp(self, x: Any, v: Any, *args: Any) -> tuple[Any, Any]:
        """The value, and the Jacobian times `v`, which has the form of `x`."""
        call = self._call(x, args)
        value, tangent = self._run(products.jvp, call, lambda _: call.like_x(v, "v"))
        return value, tangent

    def vjp(self, x: Any, v: Any, *args: Any) -> tuple[Any, Any]:
        """The value, and `v` times the Jacobian, where `v` has the shape of the value."""
        call = self._call(x, args)
        value, *found = self._run(products.vjp, call, lambda result: [fitted(v, result, "v")])
        return value, call.structure.filled_with(found)


class HessianTape(BaseTape):
    """A scalar function, recorded once so that its Hessian can be replayed.

    It takes the arguments of `GradientTape`.
    """

    _rule = scalar_result

    @property
    def _main_product(self) -> Product:
        return products.hessian

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient of `f(x, *args)`."""
        call = self._call(x, args)
        _, *found = self._run(products.gradient, call, out=out, out_shapes=lambda _: self._shapes)
        return call.structure.filled_with(found) if out is None else out

    def value_gradient_and_hessian(
        self, x: Any, *args: Any, out: Any = None
    ) -> tuple[Any, Any, Any]:
        """`f(x, *args)`, its gradient and its Hessian, which fills `out` if given."""
        call = self._call(x, args)
        shapes = [row + column for row in self._shapes for column in self._shapes]
        value, *found = self._run(self._main_product, call, out=out, out_shapes=lambda _: shapes)
        hessian = as_blocks(call, found[call.count :]) if out is None else out
        return value, call.structure.filled_with(found[: call.count]), hessian

    def hessian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The Hessian of `f(x, *args)`, exactly symmetric, in blocks for several inputs."""
        return self.value_gradient_and_hessian(x, *args, out=out)[2]

    def hvp(self, x: Any, v: Any, *args: Any) -> Any:
        """The Hessian times `v`, with no matrix formed."""
        call = self._call(x, args)
        found = self._run(products.hvp, call, lambda _: call.like_x(v, "v"))
        return call.structure.filled_with(found[1 + call.count :])


def jacobian_(out: Any, tape: JacobianTape, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's Jacobian at `x`, and return it."""
    return tape.jacobian(x, *args, out=out)


def hessian_(out: Any, tape: HessianTape, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's Hessian at `x`, and return it."""
    return tape.hessian(x, *args, out=out)
