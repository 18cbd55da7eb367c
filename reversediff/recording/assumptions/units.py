"""What the libraries of units convert by, which lies in no object that a function reads."""

import sys
from types import FunctionType, ModuleType
from typing import Any

from reversediff.recording.assumptions.sorts import PINT_REGISTRY, names_of_bases

ASTROPY_CORE = "astropy.units.core"
SAME_EQUIVALENCIES = "{0}.get_current_unit_registry()._equivalencies == {1}"

PINT_SETTINGS = (
    "({0}.default_system, {0}.autoconvert_offset_to_baseunit, {0}.auto_reduce_dimensions, "
    "[(context.name, repr(context.defaults)) for context in {0}._active_ctx.contexts])"
)
# A new definition takes the old one's place. Those at the end are prefixed units, added when used.
PINT_DEFINITIONS = "[*{0}._prefixes.values(), *{0}._units.maps[-1].values()]"
SAME_DEFINITIONS = PINT_DEFINITIONS + "[: len({1})] == {1}"


def enabled_equivalencies() -> frozenset[Any]:
    registry = getattr(sys.modules.get(ASTROPY_CORE), "get_current_unit_registry", None)
    return frozenset(registry()._equivalencies if registry else ())


def is_of_astropy(value: Any) -> bool:
    if type(value) is ModuleType:
        return str(vars(value).get("__name__")).partition(".")[0] == "astropy"
    modules = [base.__module__ for base in _class_of(value).__mro__]
    if type(value) is FunctionType:
        modules.append(value.__module__)
    return any(str(name).startswith("astropy.") for name in modules)


def pint_registry_of(value: Any) -> Any:
    """That of a quantity, a unit or the class of either, or a registry itself. Else None."""
    names = names_of_bases(kind := _class_of(value))
    if PINT_REGISTRY in names:
        return None if kind is value else value
    if "pint.ApplicationRegistry" in names and kind is not value:
        registry = value.get()
    elif "pint.SharedRegistryObject" in names:
        registry = getattr(value, "_REGISTRY", None) or sys.modules["pint"].application_registry
    elif value is sys.modules["pint"]:
        registry = value.application_registry
    else:
        return None
    return pint_registry_of(registry)


def _class_of(value: Any) -> type:
    return value if issubclass(type(value), type) else type(value)
