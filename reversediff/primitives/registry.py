"""Which implementation stands in for each NumPy, SciPy or `math` function."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from reversediff.errors import HOW_TO_GIVE_A_RULE, MissingRuleError, at_user_line
from reversediff.loading import load_whole
from reversediff.primitives.core import R, Rule, Value
from reversediff.sites import shortest_name

IMPLEMENTATIONS: dict[Any, Rule] = {}

# By the name of a function that calls back: its package, and the module that has its stand-in.
SOLVERS: dict[str, tuple[str, str]] = {}

# Our modules that wait for the user to import the library they cover, since SciPy loads slowly.
_waiting: dict[tuple[str, str], None] = {}


def implements(*functions: Any) -> Callable[[R], R]:
    """Register the decorated function as what `functions` do when given a traced value."""

    def register(implementation: R) -> R:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def load_after(library: str, module: str) -> None:
    """Import `module`, which registers implementations, once `library` has been imported."""
    _waiting[library, module] = None


def load_waiting(everything: bool = False) -> None:
    _load(lambda library: library in sys.modules or (everything and _is_installed(library)))


def load_covering(kind: type) -> None:
    """Load only what waits for the library of this class, or of one of its bases."""
    modules = tuple(f"{base.__module__}." for base in kind.__mro__)
    _load(lambda library: any(module.startswith(f"{library}.") for module in modules))


def _is_installed(library: str) -> bool:
    return importlib.util.find_spec(library.partition(".")[0]) is not None


def _load(is_due: Callable[[str], bool]) -> None:
    # An entry goes only when its module is whole. Until then, other threads wait in the import.
    for entry in tuple(_waiting):
        library, module = entry
        if is_due(library):
            load_whole(module)
            _waiting.pop(entry, None)


def find_implementation(function: Any) -> Rule | None:
    if function not in IMPLEMENTATIONS:
        load_waiting()
    return IMPLEMENTATIONS.get(function)


def solver_module(function: Any) -> str | None:
    """Where the stand-in for `function` is, if it is a solver. It has the same name there."""
    if type(function) is not FunctionType or function.__qualname__ not in SOLVERS:
        return None
    package, module = SOLVERS[function.__qualname__]
    return module if str(function.__module__).startswith(package) else None


def call_implementation(
    function: Any, args: Sequence[Value], kwargs: Mapping[str, Value], name: str | None = None
) -> Value:
    """Call the stand-in for `function`, refusing any argument that it does not honour."""
    implementation = find_implementation(function)
    if implementation is None:
        raise missing_rule(name or public_name(function))
    try:
        return implementation(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise unsupported(name or public_name(function), str(mismatch)) from None
        raise


def public_name(function: Any) -> str:
    """A function as the user would write it, such as `numpy.linalg.solve`."""
    module = getattr(function, "__module__", None) or ""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))
    # SciPy's ufuncs do not know their module.
    if getattr(sys.modules.get("scipy.special"), "__dict__", {}).get(name) is function:
        module = "scipy.special"
    return shortest_name(module, name)


def unsupported(name: str, what: str) -> MissingRuleError:
    """The error for a function that has a rule, but not for the way it was called."""
    return MissingRuleError(
        at_user_line(
            f"{name} cannot be differentiated as it is called here: {what}.",
            "Write the call without that, or wrap it in reversediff.primitive and give it a rule.",
        )
    )


def missing_rule(name: str) -> MissingRuleError:
    return MissingRuleError(at_user_line(f"{name} has no derivative rule.", HOW_TO_GIVE_A_RULE))
