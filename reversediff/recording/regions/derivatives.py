"""Recording a function that is differentiated inside a region.

It gets no tape of its own. It runs in the region like any other code, but on new variables, and its
derivatives are further variables. They are worked out when the region becomes a graph:

    g = gradient(lambda z: z * z * x, x)        z = ?       opening: z stands for x
                                                y = z * z * x
                                                g = ?       closing: g is dy / dz

Since `z` is not `x`, the two are not confused, at any depth.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.graph.nodes import Graph, trace
from reversediff.primitives.core import Spec, Value, is_float, spec_of
from reversediff.recording.regions.sandbox import current_sandbox
from reversediff.recording.regions.speculation import Closing, Opening, Speculation
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import current_tape, peek, present
from reversediff.tracked.real import as_python_number, is_python, may_be_int


def vetted(value: Any) -> Any:
    """What is about to be taken apart, which in a region must run none of the user's code."""
    is_in_region = (tape := current_tape.get()) is not None and tape.speculation is not None
    return current_sandbox.get().inert(value) if is_in_region else value


def opened(region: Speculation, leaves: Sequence[Value]) -> list[Value]:
    """The arguments for a function that is to be differentiated at these leaves."""
    point = list(map(region.recorded, leaves))
    variables = list(map(region.variable, point))
    region.events.append(Opening(len(region.tape), point, variables))
    return [
        as_tracked_array(variable)
        if isinstance(leaf, np.ndarray | TrackedArray)
        else present(variable)
        for leaf, variable in zip(leaves, variables, strict=True)
    ]


def closed(
    region: Speculation,
    specs: Sequence[Spec],
    results: Sequence[Value],
    product: Callable[[Graph, int], Graph],
    vectors: Sequence[Value],
) -> list[Value]:
    """The outputs of a product, given the Specs of the function's arguments and its results."""
    # The aux follows the first result. Python's ints and truth values in it keep their types.
    if any(map(may_be_int, results[1:])):
        raise NoRegion("gives an aux that may be an int or a float")
    whole = {k for k, x in enumerate(results) if is_python(x) and not is_float(x)}
    results, vectors = (list(map(region.recorded, x)) for x in (results, vectors))
    blank = trace(lambda *_: [np.zeros(*spec_of(x)) for x in results], specs)
    derivatives = product(blank, len(specs)).outputs[len(results) :]
    examples = [*map(peek, results), *(np.ones(*node.spec)[()] for node in derivatives)]
    outputs = list(map(region.variable, examples))
    region.events.append(Closing(len(region.tape), results, product, vectors, outputs))
    found = [present(output).copy() for output in outputs]
    return [as_python_number(x) if k in whole else x for k, x in enumerate(found)]
