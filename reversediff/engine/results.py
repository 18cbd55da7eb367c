"""Results that are nested: taken apart to be recorded, and put together again at each call."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from reversediff.engine.calls import complex_result, scalar_result
from reversediff.operands.coercion import MeetsComplex
from reversediff.primitives.core import FLOAT, Traced, Value
from reversediff.recording.interception.integers import require_floats
from reversediff.recording.recorder import Nested
from reversediff.recording.structures.leaves import result_leaf
from reversediff.recording.structures.reach import reachable
from reversediff.recording.structures.trees import Structure, flatten
from reversediff.tracked.real import TrackedReal


class Form:
    """How a result was nested. It holds none of the recording's values."""

    def __init__(self, skeleton: Any) -> None:
        self._skeleton = skeleton

    @cached_property
    def structure(self) -> Structure:
        return flatten(self._skeleton, result_leaf)[1]

    def filled_with(self, leaves: Sequence[Value]) -> Any:
        return self.structure.filled_with(leaves)


def nested_result(result: Any) -> Nested:
    """A lone number is the function's value, which may come back as a float even if it is whole."""
    return _taken_apart(result, keeps_ints=type(result) is not TrackedReal)


def _taken_apart(result: Any, *, keeps_ints: bool) -> Nested:
    try:
        leaves, structure = flatten(result, result_leaf)
    except MeetsComplex:
        raise complex_result() from None
    for leaf in leaves if keeps_ints else ():
        require_floats([leaf])
    skeleton = structure.filled_with([FLOAT.type(0)] * len(leaves))
    if next(reachable(skeleton, Traced), None) is not None:
        raise TypeError(
            "the function returned tracked values inside an object that cannot be taken apart; "
            "use a tuple, a list, a dict or a dataclass"
        )
    return Nested(leaves, Form(skeleton))


def scalar_and_aux_result(result: Any) -> Nested:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            "with has_aux=True the function must return a pair, (value, aux), "
            f"but returned a {type(result).__name__}"
        )
    aux = _taken_apart(result[1], keeps_ints=True)
    return Nested([*scalar_result(result[0]), *aux], aux.form)
