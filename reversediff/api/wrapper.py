"""What `grad`, `compile` and every other decorator return."""

import functools
import operator
import sys
from types import FrameType, MethodType
from typing import Any, SupportsIndex

from reversediff.engine.calls import Function
from reversediff.pickles import Fields, added_attributes, read_state, state_of
from reversediff.recording.interception.hooks import Unhooked

_NAMES = "__module__", "__name__", "__qualname__", "__doc__"


class Wrapper(Unhooked):
    """An object that passes for the function that it wraps, as a method and in a pickle too."""

    _WRAPPED = ("_function", "_rules")

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, got a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}>"

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def _decorator(self) -> str:
        """The public function that makes one of these."""
        raise NotImplementedError

    def _arguments(self) -> Fields:
        """Those of `__init__`. A pickle holds them, so their names are kept for good."""
        return {"function": self._function}

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # As a decorator it has taken the function's name, by which alone that could be pickled.
        if self._is_found_by_name() and self.__module__ not in _sent_whole(sys._getframe().f_back):
            return vars(self)["__qualname__"]
        decorator = getattr(sys.modules["reversediff"], self._decorator())
        attributes = {name: vars(self)[name] for name in _NAMES if name in vars(self)}
        attributes |= added_attributes(self, decorator(self._function))
        # In a cycle the function may not exist yet, so the state brings it. Any will do till then.
        return decorator, (abs,), state_of(self._arguments(), attributes)

    def __setstate__(self, state: Fields) -> None:
        arguments, attributes = read_state(state)
        vars(self).clear()
        type(self).__init__(self, **arguments)
        vars(self).update(attributes)

    def _is_found_by_name(self) -> bool:
        try:
            module, name = sys.modules[self.__module__], vars(self)["__qualname__"]
            return operator.attrgetter(name)(module) is self
        except (AttributeError, KeyError):
            return False


def _sent_whole(caller: FrameType | None) -> set[str]:
    """The modules whose functions the calling pickler writes out, where `pickle` names them.

    A reduction is not told its pickler, and no one form serves both sorts.
    """
    pickler = caller.f_locals.get("self") if caller else None
    for kind in type(pickler).__mro__:
        if {"cloudpickle", "dill"} & {*kind.__module__.split(".")}:
            module = sys.modules[kind.__module__]
            return {"__main__", *getattr(module, "list_registry_pickle_by_value", set)()}
    return set()
