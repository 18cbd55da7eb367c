"""Noticing code that acts on floating-point errors or warnings, which a replay does not raise."""

import dis
import warnings
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from reversediff.sites import user_site
from reversediff.tracked.base import current_tape

# What NumPy and SciPy raise in place of returning infinity or NaN, if they are set to. Handlers
# of FloatingPointError need no search, since NumPy's settings are checked at every call.
_SIGNALS = frozenset(
    {"RuntimeWarning", "Warning", "SpecialFunctionError", "SpecialFunctionWarning", "LinAlgWarning"}
)
_PARTS_OF_A_CLAUSE = ("LOAD_", "BUILD_TUPLE", "EXTENDED_ARG")

# The settings under which more comes of an error than a line on the screen.
_ACTIVE_MODES = frozenset({"raise", "call", "log", "error"})


def note_signal() -> None:
    """Rule out replays of the recording in progress."""
    if (tape := current_tape.get()) is not None:
        tape.note_raising(user_site())


def is_signal(error: BaseException) -> bool:
    return isinstance(error, FloatingPointError) or type(error).__name__ in _SIGNALS


def handles_signals(code: CodeType) -> bool:
    """Whether an `except` clause in `code` names one of them."""
    if not code.co_exceptiontable or _SIGNALS.isdisjoint(code.co_names):
        return False
    is_named = False
    for instruction in dis.get_instructions(code):
        if is_named and instruction.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH"):
            return True
        is_named |= instruction.opcode in dis.hasname and instruction.argval in _SIGNALS
        is_named &= instruction.opname.startswith(_PARTS_OF_A_CLAUSE)
    return False


def is_setter_of_scipy(callee: Any) -> bool:
    """By name, so that `scipy.special` need not be imported for the sake of the question."""
    is_named = getattr(callee, "__name__", None) in ("errstate", "seterr")
    return is_named and str(getattr(callee, "__module__", "")).startswith("scipy.special")


def set_modes(setter: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    settings = (*args, *kwargs.values())
    if _is_about_floats(settings) and (
        kwargs.get("record") or any(type(x) is str and x in _ACTIVE_MODES for x in settings)
    ):
        note_signal()
    return setter(*args, **kwargs)


def _is_about_floats(settings: tuple[Any, ...]) -> bool:
    """False for a filter of some other category of warnings."""
    return all(
        x.__name__ in _SIGNALS for x in settings if isinstance(x, type) and issubclass(x, Warning)
    )


SETTERS = {
    setter: partial(set_modes, setter)
    for setter in (
        *(np.errstate, np.seterr),
        *(warnings.simplefilter, warnings.filterwarnings, warnings.catch_warnings),
    )
}
