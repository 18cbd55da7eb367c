"""What our objects put in a pickle: public names, a format and their constructors' arguments.

No private name or field goes in, so those may change freely.
"""

import sys
from typing import Any

from reversediff.errors import ReverseDiffError
from reversediff.migration import from_format_1

FORMAT = 2

Fields = dict[str, Any]


def state_of(arguments: Fields, attributes: Fields) -> Fields:
    """The state of an object, from its constructor's arguments and what the user has added."""
    # Release 0.1 reads the first item of the version, to say that it cannot open this.
    version = (sys.modules["reversediff"].__version__,)
    return {"format": FORMAT, "version": version, "arguments": arguments, "attributes": attributes}


def read_state(state: Fields) -> tuple[Fields, Fields]:
    """The arguments and the attributes in a state of any format up to the present one."""
    written = state.get("format", 1)
    if written == 1 or "version" not in state:
        return from_format_1(state)
    if written > FORMAT:
        raise ReverseDiffError(
            f"this was pickled by reversediff {state['version'][0]}, in a later format than this "
            "version reads; upgrade to open it"
        )
    return dict(state["arguments"]), state["attributes"]


def added_attributes(item: Any, fresh: Any) -> Fields:
    """What the user has set on `item`: the attributes that a `fresh` one of ours does not know."""
    return {
        name: value
        for name, value in vars(item).items()
        if name not in vars(fresh) and not hasattr(type(fresh), name)
    }


def publish(item: Any) -> None:
    """Have a class or function that `reversediff` exports pickle under its name there."""
    home, item.__module__ = item.__module__, "reversediff"
    # cloudpickle names the function behind a bound method.
    for member in vars(item).values() if isinstance(item, type) else ():
        is_defined_here = getattr(member, "__qualname__", "").startswith(f"{item.__name__}.")
        if is_defined_here and callable(member) and getattr(member, "__module__", None) == home:
            member.__module__ = "reversediff"
