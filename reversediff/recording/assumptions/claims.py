"""Assumptions as steps: look something up, test it, or take it as an input.

For `lambda x: model.rate * x`, with `model` a global, they come to:

    v0 = globals["model"];  type(v0) is Model
    v1 = v0.rate;           same_atom(v1, 0.5)

Each step starts from the function or its arguments, so another Model with the same rate passes.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from reversediff.errors import raise_if_from_signal
from reversediff.primitives.core import Value
from reversediff.recording.assumptions.contents import parts_of, same, tracked_state
from reversediff.recording.interception.operators import class_attribute
from reversediff.recording.structures.atoms import same_atom
from reversediff.recording.structures.generated import FunctionText, as_tuple
from reversediff.recording.structures.leaves import argument_leaf
from reversediff.recording.structures.reach import attributes_of
from reversediff.recording.structures.trees import Structure, flatten

# What the expressions may call. Native code has a quicker `quickly_same`, which may give up.
VOCABULARY: dict[str, Any] = {
    "asarray": np.asarray,
    "attributes_of": attributes_of,
    "class_attribute": class_attribute,
    "decimal_settings": operator.attrgetter("prec", "rounding", "Emin", "Emax", "clamp"),
    "is_": operator.is_,
    "parts_of": parts_of,
    "quickly_same": lambda value, copy: False,
    "same": same,
    "same_atom": same_atom,
    "tracked_state": tracked_state,
}

# The commonest tests.
IDENTICAL = "{0} is {1}"
SAME_ATOM = "{0} is {1} or same_atom({0}, {1})"
SAME = "quickly_same({0}, {1}) or same({0}, {1})"


class Place:
    """Where a value was found: an expression in earlier places and in constants.

    Attributes:
        expression: With `{0}`, `{1}` and so on for the operands. None for an argument.
        route: A hash that is the same for this place in the function's next recording.
        variable: The route of the nearest place, on the way here, that could become an input.
        is_lasting: False if a call on the way here makes a new object each time.
    """

    __slots__ = ("expression", "is_lasting", "operands", "route", "variable")

    def __init__(
        self, expression: str | None, operands: tuple[Any, ...], route: int, variable: int | None
    ) -> None:
        self.expression, self.operands = expression, operands
        self.route, self.variable = route, variable
        self.is_lasting = True

    @property
    def is_root(self) -> bool:
        return self.expression == "{0}"


class Test(NamedTuple):
    """An expression that must be true. Its first operand is the place that it is about."""

    expression: str
    operands: tuple[Any, ...]


class Input(NamedTuple):
    """A place whose arrays and floats are inputs of the recording."""

    place: Place
    structure: Structure


@lru_cache(maxsize=4096)
def _function_of(expression: str, count: int) -> Callable[..., Any]:
    names = [f"v{index}" for index in range(count)]
    function: Callable[..., Any] = eval(
        f"lambda {', '.join(names)}: {expression.format(*names)}", dict(VOCABULARY)
    )
    return function


def evaluate(expression: str, *operands: Any) -> Any:
    return _function_of(expression, len(operands))(*operands)


class Assumptions:
    """All that must be as it was for a recording to stand for its function.

    Attributes:
        arguments: The places of the objects that each call passes in.
    """

    def __init__(self) -> None:
        self.arguments: list[Place] = []
        self.steps: list[Place | Test] = []
        self.inputs: list[Input] = []

    @cached_property
    def indices(self) -> set[Place]:
        """The places of the arrays of integers or truth values that it compares."""
        tests = (step.operands for step in self.steps if type(step) is Test)
        return {x[0] for x in tests if type(x[-1]) is np.ndarray and x[-1].dtype.kind in "iub"}

    def part(self, steps: Sequence[Place | Test], inputs: list[Input]) -> "Assumptions":
        """These of its steps and inputs, with the places that they start from."""
        needed = {id(x) for x in (*steps, *(place for place, _ in inputs))}
        for step in reversed(self.steps):
            if id(step) in needed:
                needed.update(id(x) for x in step.operands if type(x) is Place)
        found = Assumptions()
        found.steps, found.inputs = [step for step in self.steps if id(step) in needed], inputs
        return found

    def holds(self, objects: Sequence[Any] = ()) -> bool:
        return self._check(objects) is not None

    def read(self, objects: Sequence[Any]) -> list[Value] | None:
        """The leaves of the inputs as they are now, or None if an assumption has failed."""
        if (values := self._check(objects)) is None:
            return None
        leaves: list[Value] = []
        for value, (_, structure) in zip(values, self.inputs, strict=True):
            if (found := as_input(value)) is None:
                return None
            if found[1].key != structure.key or found[1].floats() != structure.floats():
                return None
            leaves += found[0]
        return leaves

    @cached_property
    def _check(self) -> Callable[[Sequence[Any]], tuple[Any, ...] | None]:
        text = FunctionText("objects")
        inputs = self.spell(text, text.unpack("objects", len(self.arguments)))
        return text.finish(f"return {as_tuple(inputs)}")

    def spell(self, text: FunctionText, objects: Sequence[str]) -> list[str]:
        """Write the steps out, and give the names of the inputs."""
        text.define(**VOCABULARY)
        names = dict(zip(self.arguments, objects, strict=True))
        for step in self.steps:
            assert step.expression is not None
            expression = step.expression.format(
                *(names[x] if type(x) is Place else text.constant(x) for x in step.operands)
            )
            if type(step) is Test:
                text.require(expression)
            elif type(step) is Place:
                names[step] = expression if expression.isidentifier() else text.let(expression)
        return [names[place] for place, _ in self.inputs]

    def changes(self, objects: Sequence[Any]) -> tuple[list[Place], list[Any]]:
        """Every place at which a step fails now, and the values at the places of the inputs."""
        values = dict(zip(self.arguments, objects, strict=True))
        failed = []
        for step in self.steps:
            if any(type(x) is Place and x not in values for x in step.operands):
                continue
            assert step.expression is not None
            place = step if type(step) is Place else step.operands[0]
            operands = [values[x] if type(x) is Place else x for x in step.operands]
            try:
                value = evaluate(step.expression, *operands)
                if type(step) is Place:
                    values[place] = value
                if step is place or value:
                    continue
            except Exception as error:
                raise_if_from_signal(error)
            failed.append(place)
            values.pop(place, None)
        return failed, [values.get(place) for place, _ in self.inputs]


# A longer list of floats is better recorded again than passed one number at a time.
_MOST_LEAVES = 256


def as_input(value: Any) -> tuple[list[Value], Structure] | None:
    """A value taken apart, if there are a few arrays or floats in it, and all are plain."""
    try:
        leaves, structure = flatten(value, argument_leaf)
    except Exception as error:  # It is nested too deep, or is an array that we cannot read.
        raise_if_from_signal(error)
        return None
    is_plain = all(type(leaf) is np.ndarray or isinstance(leaf, np.generic) for leaf in leaves)
    return (leaves, structure) if is_plain and 0 < len(leaves) <= _MOST_LEAVES else None
