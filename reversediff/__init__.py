"""Tape-based automatic differentiation of unmodified NumPy code, replayed as native code.

The names exported here are the public interface. Everything in the subpackages is private.
"""

import sys
from types import ModuleType

# Recording rewrites bytecode, and would miss the instructions that another release adds.
if sys.implementation.name != "cpython" or not (3, 11) <= sys.version_info[:2] <= (3, 14):
    raise ImportError(
        "reversediff needs CPython 3.11 to 3.14, because it reads their bytecode. "
        f"This is {sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}."
    )

from reversediff import loading, migration, pickles, solvers  # noqa: F401  (lists the solvers)
from reversediff.api.base_tape import Stats
from reversediff.api.by_hand import InstructionTape, is_tracked, track, value
from reversediff.api.compiling import compile
from reversediff.api.extending import (
    check_gradient,
    checkpoint,
    elementwise,
    forward,
    primitive,
    skip,
    stop_gradient,
    subtape,
)
from reversediff.api.flattening import flatten
from reversediff.api.functional import grad, value_and_grad
from reversediff.api.gradient_tape import GradientTape, gradient_
from reversediff.api.matrix_tapes import HessianTape, JacobianTape, hessian_, jacobian_
from reversediff.api.one_call import gradient, hessian, hvp, jacobian, jvp, vjp
from reversediff.api.parameters import differentiate, params, zero_grad
from reversediff.bounds import limits
from reversediff.engine.inspection.timing import Profile
from reversediff.errors import (
    ConvergenceError,
    ImpureFunctionError,
    LostDerivativeError,
    MissingRuleError,
    PathChangedError,
    ReverseDiffError,
    ReverseDiffWarning,
    TapeLimitError,
)
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.param import Param
from reversediff.tracked.real import TrackedReal

__version__ = "0.2.0"

__all__ = [
    "ConvergenceError",
    "GradientTape",
    "HessianTape",
    "ImpureFunctionError",
    "InstructionTape",
    "JacobianTape",
    "LostDerivativeError",
    "MissingRuleError",
    "Param",
    "PathChangedError",
    "Profile",
    "ReverseDiffError",
    "ReverseDiffWarning",
    "Stats",
    "TapeLimitError",
    "TrackedArray",
    "TrackedReal",
    "check_gradient",
    "checkpoint",
    "compile",
    "differentiate",
    "elementwise",
    "flatten",
    "forward",
    "grad",
    "gradient",
    "gradient_",
    "hessian",
    "hessian_",
    "hvp",
    "is_tracked",
    "jacobian",
    "jacobian_",
    "jvp",
    "limits",
    "params",
    "primitive",
    "skip",
    "stop_gradient",
    "subtape",
    "track",
    "value",
    "value_and_grad",
    "vjp",
    "zero_grad",
]

for _name in __all__:
    pickles.publish(globals()[_name])
migration.answer_to_old_names()


def __getattr__(name: str) -> ModuleType:
    # These serve other libraries, which load slowly, so they wait until they are asked for.
    if name in ("optimize", "integrate", "interop", "distributed"):
        return loading.load_whole(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
