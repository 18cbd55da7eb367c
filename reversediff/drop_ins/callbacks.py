"""What the drop-ins for SciPy's solvers share: their signatures, and derivatives as callbacks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from reversediff.api.matrix_tapes import HessianTape, JacobianTape
from reversediff.engine.calls import Function, array_result
from reversediff.primitives.core import Value
from reversediff.recording.interception.callees import intercepted

# The arguments that the caller gave to a solver, by name. Defaults are absent.
Arguments: TypeAlias = dict[str, Any]

# Below this many unknowns a dense factorisation is quick, and SciPy's results keep their type.
LARGE_SYSTEM = 500


def drop_in(solver: Function) -> Callable[[Callable[[Arguments], None]], Function]:
    """Make a function that is called as `solver` is, and lets the decorated one edit the call."""
    signature = inspect.signature(solver)

    def decorate(complete: Callable[[Arguments], None]) -> Function:
        @functools.wraps(complete, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def solve(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            complete(call.arguments)
            return solver(*call.args, **call.kwargs)

        solve.__signature__ = signature  # type: ignore[attr-defined]
        return solve

    return decorate


def as_vector(f: Function, /, *fixed: Any, **keywords: Any) -> Function:
    """`f` with a flat result, and with `fixed` after its other arguments.

    Fixed data is recorded as constant, so an index array among it keeps a Jacobian sparse.
    """

    def vector(*inputs: Any) -> Value:
        return array_result(intercepted(f)(*inputs, *fixed, **keywords))[0].reshape(-1)

    return vector


class MatrixCallback:
    """A tape's matrix, in sparse form if the system is large and has few enough non-zeros.

    That is settled at the first call, so `f` only ever runs at points that the solver visits.
    """

    def __init__(self, tape: JacobianTape | HessianTape, *, may_be_sparse: bool) -> None:
        self.tape = tape
        self._is_settled = not may_be_sparse

    def __call__(self, x: Any, *args: Any) -> Any:
        tape = self.tape
        if not self._is_settled and x.size >= LARGE_SYSTEM:
            tape.value(x, *args)
            tape._prefer_sparse()
        self._is_settled = True
        return tape.jacobian(x, *args) if isinstance(tape, JacobianTape) else tape.hessian(x, *args)
