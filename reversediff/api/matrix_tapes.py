"""The tapes for Jacobians and Hessians."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from reversediff.api.base_tape import BaseTape
from reversediff.api.one_call import dense_hessian, direction, sparse_hessian, sparse_jacobian
from reversediff.bounds import current_limits
from reversediff.derivatives import products
from reversediff.derivatives.matrices import assembly
from reversediff.engine.calls import Function, array_result, fitted, scalar_result
from reversediff.engine.direct import Route, tries_direct_route
from reversediff.engine.paths import Product
from reversediff.engine.sparse_blocks import boolean_matrix
from reversediff.primitives.core import Shape, Spec

# The share of non-zeros below which sparse factorisations beat dense ones.
_WORTH_SPARSE = 0.05

_MODES = ("auto", "forward", "reverse")
_JACOBIANS = {
    (mode, sparse): partial(assembly.jacobian, mode=mode, sparse=sparse)
    for mode in _MODES
    for sparse in (False, True)
}
_HESSIANS = {sparse: partial(assembly.hessian, sparse=sparse) for sparse in (False, True)}


def _fits_densely(height: int, shapes: list[Shape]) -> bool:
    """Whether a tape may prepare its matrix. If not, it is still good for products."""
    return 8 * height * sum(map(math.prod, shapes)) <= current_limits().dense_bytes


class MatrixTape(BaseTape):
    """What Jacobian and Hessian tapes share."""

    _matrix: ClassVar[type[assembly.Jacobian]]
    _OPTIONS: ClassVar[tuple[str, ...]] = (*BaseTape._OPTIONS, "sparse")
    _sparse: bool

    @property
    def sparsity(self) -> Any:
        """Where the matrix can be non-zero on the latest path, as a boolean `csr_array`.

        Several inputs are laid end to end in it.
        """
        return boolean_matrix(self._matrix(self._path.graph, self._path.count).pattern())

    def _prefer_sparse(self) -> None:
        """Give sparse matrices from now on, if the latest path's has few enough non-zeros."""
        if self._cache.paths and not self._sparse:
            matrix = self._matrix(self._path.graph, self._path.count)
            self._sparse, self._route = matrix.thin_pattern(_WORTH_SPARSE) is not None, None

    def _matrix_alone(
        self, general: Function, product: Product, x: Any, args: tuple[Any, ...], out: Any
    ) -> Any:
        """The last result of `general`. If it can, the next such call takes the direct route."""
        matrix = general(x, *args, out=out)[-1]
        self._route = None if args or self._sparse else self._direct_route(product)
        return matrix


class JacobianTape(MatrixTape):
    """A function with an array result, recorded once so that its Jacobian can be replayed.

    It takes the arguments of `GradientTape`, and:

    Args:
        sparse: Give a `scipy.sparse.csr_array` of shape `(f(x).size, x.size)`, at a cost that
            follows its non-zeros.
        mode: "forward", "reverse", or "auto" to choose from the shapes and the pattern.
    """

    _rule = array_result
    _matrix = assembly.Jacobian
    _OPTIONS = (*MatrixTape._OPTIONS, "mode")

    def __init__(
        self,
        f: Function,
        x: Any,
        args: Any = (),
        *,
        compile: bool | str = "auto",
        verify: bool = False,
        sparse: bool = False,
        mode: str = "auto",
    ) -> None:
        if mode not in _MODES:
            raise ValueError(f"expected mode to be 'auto', 'forward' or 'reverse', got {mode!r}")
        self._mode, self._sparse = mode, bool(sparse)
        super().__init__(f, x, args, compile=compile, verify=verify)

    @property
    def _main_product(self) -> Product:
        if self._sparse or _fits_densely(self._path.graph.outputs[0].size, self._shapes):
            return _JACOBIANS[self._mode, self._sparse]
        return products.value

    def value_and_jacobian(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """`f(x, *args)` and its Jacobian, of shape `f(x).shape + x.shape` for each array in `x`."""

        def shapes(result: Spec) -> list[Shape]:
            return [result.shape + shape for shape in self._shapes]

        call, product = self._call(x, args), _JACOBIANS[self._mode, self._sparse]
        if self._sparse:
            value, *outputs = self._run(product, call)
            return value, sparse_jacobian(call, outputs, out)
        value, *blocks = self._run(product, call, out=out, out_shapes=shapes)
        return value, call.structure.filled_with(blocks) if out is None else out

    @tries_direct_route()
    def jacobian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The Jacobian of `f(x, *args)`."""
        product = _JACOBIANS[self._mode, self._sparse]
        return self._matrix_alone(self.value_and_jacobian, product, x, args, out)

    def jvp(self, x: Any, v: Any, *args: Any) -> tuple[Any, Any]:
        """The value, and the Jacobian times `v`, which has the form of `x`."""
        call = self._call(x, args)
        value, tangent = self._run(products.jvp, call, lambda _: direction(call, v))
        return value, tangent

    def vjp(self, x: Any, v: Any, *args: Any) -> tuple[Any, Any]:
        """The value, and `v` times the Jacobian, where `v` has the shape of the value."""
        call = self._call(x, args)
        value, *found = self._run(products.vjp, call, lambda result: [fitted(v, result, "v")])
        return value, call.structure.filled_with(found)


class HessianTape(MatrixTape):
    """A scalar function, recorded once so that its Hessian can be replayed.

    It takes the arguments of `GradientTape`, and:

    Args:
        sparse: Give a `scipy.sparse.csr_array` of shape `(x.size, x.size)`, at a cost that
            follows its non-zeros.
    """

    _rule = scalar_result
    _matrix = assembly.Hessian
    _SHORT_CUTS = (*MatrixTape._SHORT_CUTS, "_hvp_route")
    _hvp_route: Route | None = None

    def __init__(
        self,
        f: Function,
        x: Any,
        args: Any = (),
        *,
        compile: bool | str = "auto",
        verify: bool = False,
        sparse: bool = False,
    ) -> None:
        self._sparse = bool(sparse)
        super().__init__(f, x, args, compile=compile, verify=verify)

    @property
    def _main_product(self) -> Product:
        if self._sparse or _fits_densely(sum(map(math.prod, self._shapes)), self._shapes):
            return _HESSIANS[self._sparse]
        return products.gradient

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient of `f(x, *args)`."""
        call = self._call(x, args)
        _, *found = self._run(products.gradient, call, out=out, out_shapes=lambda _: self._shapes)
        return call.structure.filled_with(found) if out is None else out

    def value_gradient_and_hessian(
        self, x: Any, *args: Any, out: Any = None
    ) -> tuple[Any, Any, Any]:
        """`f(x, *args)`, its gradient and its Hessian, which fills `out` if given."""
        call, product = self._call(x, args), _HESSIANS[self._sparse]
        if out is not None and call.count == 1 and not self._sparse:
            shapes, hessian = [self._shapes[0] * 2], out
            value, *found = self._run(product, call, out=out, out_shapes=lambda _: shapes)
        else:
            value, *found = self._run(product, call)
            arranged = sparse_hessian if self._sparse else dense_hessian
            hessian = arranged(call, found[call.count :], out)
        return value, call.structure.filled_with(found[: call.count]), hessian

    @tries_direct_route()
    def hessian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The Hessian of `f(x, *args)`, exactly symmetric, in blocks for several inputs."""
        product = _HESSIANS[self._sparse]
        return self._matrix_alone(self.value_gradient_and_hessian, product, x, args, out)

    def hvp(self, x: Any, v: Any, *args: Any) -> Any:
        """The Hessian times `v`, with no matrix formed."""
        route = self._hvp_route
        if route and not args and route.is_open:
            product = np.empty(route.shape, route.dtype)
            if not math.isnan(route.run(product, x, v)):
                return product
        call = self._call(x, args)
        found = self._run(products.hvp, call, lambda _: direction(call, v))
        self._hvp_route = None if args else self._direct_route(products.hvp)
        return call.structure.filled_with(found[1 + call.count :])


def jacobian_(out: Any, tape: JacobianTape, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's Jacobian at `x`, and return it."""
    return tape.jacobian(x, *args, out=out)


def hessian_(out: Any, tape: HessianTape, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's Hessian at `x`, and return it."""
    return tape.hessian(x, *args, out=out)
