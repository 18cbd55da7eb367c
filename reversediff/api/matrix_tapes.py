"""The tapes for Jacobians and Hessians."""

import math
from functools import partial
from typing import Any, ClassVar

from reversediff.api.base_tape import BaseTape, Run
from reversediff.api.one_call import dense_hessian, direction, sparse_hessian, sparse_jacobian
from reversediff.bounds import current_limits
from reversediff.derivatives import products
from reversediff.derivatives.matrices import assembly
from reversediff.engine.calls import Function, array_result, fitted, scalar_result
from reversediff.engine.entries import no_entries
from reversediff.engine.frozen import require_current
from reversediff.engine.path import Product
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

    @property
    def sparsity(self) -> Any:
        """Where the matrix can be non-zero on the latest path, as a boolean `csr_array`.

        Several inputs are laid end to end in it.
        """
        require_current(path := self._path)
        return boolean_matrix(self._matrix(path.graph, path.count).pattern())

    def _prefer_sparse(self) -> None:
        """Give sparse matrices from now on, if the latest path's has few enough non-zeros."""
        if self._cache.paths and not self._sparse:
            matrix = self._matrix(self._path.graph, self._path.count)
            self._sparse = matrix.thin_pattern(_WORTH_SPARSE) is not None
            self._cache.entries = no_entries()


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
        device: str = "cpu",
        sparse: bool = False,
        mode: str = "auto",
    ) -> None:
        if mode not in _MODES:
            raise ValueError(f"expected mode to be 'auto', 'forward' or 'reverse', got {mode!r}")
        self._mode, self._sparse = mode, bool(sparse)
        super().__init__(f, x, args, compile=compile, verify=verify, device=device)

    @property
    def _main_product(self) -> Product:
        if self._sparse or _fits_densely(self._path.graph.outputs[0].size, self._shapes):
            return self._exported_product
        return products.value

    @property
    def _exported_product(self) -> Product:
        return _JACOBIANS[self._mode, self._sparse]

    def value_and_jacobian(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """`f(x, *args)` and its Jacobian, of shape `f(x).shape + x.shape` for each array in `x`."""
        if (found := self._cache.entries["value_and_jacobian"](x, args, out)) is None:
            run, matrix = self._jacobian(x, args, out)
            found = self._answer("value_and_jacobian", run, (run.outputs[0], matrix), out=out)
        return found  # type: ignore[no-any-return]

    def jacobian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The Jacobian of `f(x, *args)`."""
        if (found := self._cache.entries["jacobian"](x, args, out)) is not None:
            return found
        return self._answer("jacobian", *self._jacobian(x, args, out), out=out)

    def jvp(self, x: Any, v: Any, *args: Any) -> tuple[Any, Any]:
        """The value, and the Jacobian times `v`, which has the form of `x`."""
        if (found := self._cache.entries["jvp"](x, args, v)) is None:
            call = self._call(x, args)
            run = self._run(products.jvp, call, lambda _: direction(call, self._on_host(v)))
            found = self._answer("jvp", run, tuple(run.outputs), v=v)
        return found  # type: ignore[no-any-return]

    def vjp(self, x: Any, v: Any, *args: Any) -> tuple[Any, Any]:
        """The value, and `v` times the Jacobian, where `v` has the shape of the value."""
        if (found := self._cache.entries["vjp"](x, args, v)) is None:
            call = self._call(x, args)
            run = self._run(
                products.vjp, call, lambda result: [fitted(self._on_host(v), result, "v")]
            )
            product = call.structure.filled_with_derivatives(run.outputs[1:])
            found = self._answer("vjp", run, (run.outputs[0], product), v=v)
        return found  # type: ignore[no-any-return]

    def _jacobian(self, x: Any, args: tuple[Any, ...], out: Any) -> tuple[Run, Any]:
        def shapes(result: Spec) -> list[Shape]:
            return [result.shape + shape for shape in self._shapes]

        call, product = self._call(x, args), _JACOBIANS[self._mode, self._sparse]
        if self._sparse:
            run = self._run(product, call)
            return run, sparse_jacobian(call, run.outputs[1:], out)
        run = self._run(product, call, out=out, out_shapes=shapes)
        return run, call.structure.filled_with_derivatives(run.outputs[1:]) if out is None else out


class HessianTape(MatrixTape):
    """A scalar function, recorded once so that its Hessian can be replayed.

    It takes the arguments of `GradientTape`, and:

    Args:
        sparse: Give a `scipy.sparse.csr_array` of shape `(x.size, x.size)`, at a cost that
            follows its non-zeros.
    """

    _rule = scalar_result
    _matrix = assembly.Hessian

    def __init__(
        self,
        f: Function,
        x: Any,
        args: Any = (),
        *,
        compile: bool | str = "auto",
        verify: bool = False,
        device: str = "cpu",
        sparse: bool = False,
    ) -> None:
        self._sparse = bool(sparse)
        super().__init__(f, x, args, compile=compile, verify=verify, device=device)

    @property
    def _main_product(self) -> Product:
        if self._sparse or _fits_densely(sum(map(math.prod, self._shapes)), self._shapes):
            return self._exported_product
        return products.gradient

    @property
    def _exported_product(self) -> Product:
        return _HESSIANS[self._sparse]

    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient of `f(x, *args)`."""
        if (found := self._cache.entries["gradient"](x, args, out)) is not None:
            return found
        call = self._call(x, args)
        run = self._run(products.gradient, call, out=out, out_shapes=lambda _: self._shapes)
        gradient = call.structure.filled_with_derivatives(run.outputs[1:]) if out is None else out
        return self._answer("gradient", run, gradient, out=out)

    def value_gradient_and_hessian(
        self, x: Any, *args: Any, out: Any = None
    ) -> tuple[Any, Any, Any]:
        """`f(x, *args)`, its gradient and its Hessian, which fills `out` if given."""
        if (found := self._cache.entries["value_gradient_and_hessian"](x, args, out)) is None:
            run, matrix = self._hessian(x, args, out)
            gradient = run.call.structure.filled_with_derivatives(
                run.outputs[1 : 1 + run.call.count]
            )
            found = run.outputs[0], gradient, matrix
            found = self._answer("value_gradient_and_hessian", run, found, out=out)
        return found  # type: ignore[no-any-return]

    def hessian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The Hessian of `f(x, *args)`, exactly symmetric, in blocks for several inputs."""
        if (found := self._cache.entries["hessian"](x, args, out)) is not None:
            return found
        return self._answer("hessian", *self._hessian(x, args, out), out=out)

    def hvp(self, x: Any, v: Any, *args: Any) -> Any:
        """The Hessian times `v`, with no matrix formed."""
        if (found := self._cache.entries["hvp"](x, args, v)) is not None:
            return found
        call = self._call(x, args)
        run = self._run(products.hvp, call, lambda _: direction(call, self._on_host(v)))
        product = call.structure.filled_with_derivatives(run.outputs[1 + call.count :])
        return self._answer("hvp", run, product, v=v)

    def _hessian(self, x: Any, args: tuple[Any, ...], out: Any) -> tuple[Run, Any]:
        call, product = self._call(x, args), _HESSIANS[self._sparse]
        if out is not None and call.count == 1 and not self._sparse:
            shapes = [self._shapes[0] * 2]
            return self._run(product, call, out=out, out_shapes=lambda _: shapes), out
        run, arranged = self._run(product, call), sparse_hessian if self._sparse else dense_hessian
        return run, arranged(call, run.outputs[1 + call.count :], out)


def jacobian_(out: Any, tape: JacobianTape, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's Jacobian at `x`, and return it."""
    return tape.jacobian(x, *args, out=out)


def hessian_(out: Any, tape: HessianTape, x: Any, *args: Any) -> Any:
    """Fill `out` with the tape's Hessian at `x`, and return it."""
    return tape.hessian(x, *args, out=out)
