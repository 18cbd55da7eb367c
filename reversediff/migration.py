"""Opening the pickles of release 0.1, which hold private names and fields.

Only this module knows them. When a class that the table points to moves, edit the table.
"""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

Fields = dict[str, Any]

_INERT = f"{__name__}:Inert"


def _public(names: str) -> dict[str, str]:
    return {name: f"reversediff:{name}" for name in names.split()}


def _now_in(module: str, names: str) -> dict[str, str]:
    return {name: f"reversediff.{module}:{name}" for name in names.split()}


# By module of format 1, what each of its names stands for now.
FORMAT_1_NAMES = {
    "api.base_tape": _public("Stats") | _now_in("api.base_tape", "BaseTape"),
    "api.by_hand": _public("InstructionTape is_tracked track value")
    | _now_in("api.by_hand", "Instruction"),
    "api.compiling": _public("compile")
    | _now_in("api.compiling", "CompiledFunction")
    | dict.fromkeys(("_FunctionTape", "_GradientFunctionTape", "_AuxFunctionTape"), _INERT),
    "api.extending": _public("checkpoint forward primitive skip stop_gradient subtape"),
    "api.extending.checking": _public("check_gradient"),
    "api.extending.scalar_map": _now_in("api.extending.scalar_map", "Forward"),
    "api.extending.subtapes": _now_in("api.extending.subtapes", "Checkpoint Subtape"),
    "api.extending.ufunc_rules": _public("elementwise"),
    "api.extending.user_primitive": _now_in("api.extending.user_primitive", "Opaque UserPrimitive"),
    "api.functional": _public("grad value_and_grad")
    | _now_in("api.functional", "Gradient")
    | {"Rearranged": _INERT},
    "api.gradient_tape": _public("GradientTape gradient_"),
    "api.inspection": _now_in("api.inspection", "Inspectable"),
    "api.inspection.timing": _public("Profile") | {"Line": "reversediff:Profile.Line"},
    "api.matrix_tapes": _public("HessianTape JacobianTape hessian_ jacobian_"),
    "api.one_call": _public("gradient hessian hvp jacobian jvp vjp"),
    "api.parameters": _public("differentiate params zero_grad"),
    "bounds": _public("limits"),
    "errors": _public(
        "ImpureFunctionError LostDerivativeError MissingRuleError PathChangedError "
        "ReverseDiffError ReverseDiffWarning TapeLimitError"
    ),
    "sites": _now_in("sites", "Site"),
    "tape.columns": {"Purpose": _INERT},
    "tracked.array": _public("TrackedArray"),
    "tracked.param": _public("Param"),
    "tracked.real": _public("TrackedReal"),
}


class Inert:
    """Stands for a private class. It only holds the fields, for their owner to read."""

    def __init__(self, *ignored: Any) -> None:
        pass


def answer_to_old_names() -> None:
    """Let `pickle` find each name where it was. None is looked up until a pickle asks for it.

    Every module of the table that still exists must have been imported by now.
    """
    for path, names in FORMAT_1_NAMES.items():
        name = "reversediff"
        for part in path.split("."):
            module = sys.modules.setdefault(name := f"{name}.{part}", ModuleType(name))
        vars(module)["__getattr__"] = partial(_look_up, module.__name__, names)


def _look_up(module: str, names: dict[str, str], name: str) -> Any:
    if names.get(name, here := f"{module}:{name}") == here:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(names[name])


def from_format_1(state: Fields) -> tuple[Fields, Fields]:
    """The constructor's arguments and the user's attributes, as format 2 has them.

    In a cycle, the function or the wrapper that a state holds may still be empty.
    """
    if "paths" in state and "fields" in state:
        names = "f", "verify", "shapes", "container", "sparse", "mode"
        arguments, attributes = _split(state["fields"], {f"_{name}": name for name in names})
        return arguments | {"compile": state["compile"]}, attributes
    if "_array" in state:
        return _split(state, {"_array": "value"}, "shape", "dtype")
    if "_function" in state:
        dropped = "__wrapped__", "_name", "_label"
        return _split(state, {"_function": "function", "_rules": "rules"}, *dropped)
    if "rearranged" in state:
        kept = {"__wrapped__": "function", "with_value": "with_value", "has_aux": "has_aux"}
        arguments, attributes = _split(state, kept, "rearranged")
        return arguments | {"argnums": state["rearranged"].argnums}, attributes
    if "_tape" in state:
        return _split(state, {"__wrapped__": "function"}, "_gradient", "_is_simple", "_tape")
    # An InstructionTape, which could be pickled only before its first instruction.
    return {"inputs": [state["leaves"][~number] for number in state["inputs"]]}, {}


def _split(fields: Fields, renamed: dict[str, str], *dropped: str) -> tuple[Fields, Fields]:
    arguments = {new: fields[old] for old, new in renamed.items() if old in fields}
    ours = {*renamed, *dropped}
    return arguments, {name: value for name, value in fields.items() if name not in ours}
