"""Derivatives straight from a recording, with no program kept."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from reversediff.derivatives.eager.sweep import Sweep
from reversediff.engine.calls import (
    as_graph,
)
from reversediff.engine.paths import Product, without_guards
from reversediff.engine.programs import optimise
from reversediff.graph.nodes import building
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Spec, Value
from reversediff.recording.recorder import Recording

# Given the Spec of the function's result, this gives a product's further inputs.
Vectors: TypeAlias = Callable[[Spec], Sequence[Value]]


def swept(recording: Recording, seed: Value, *, consume: bool) -> list[Value]:
    """The adjoints of a recording's inputs, given that of its first result."""
    sweep = Sweep(recording.tape, consume=consume)
    sweep.seed(recording.outputs[0], seed)
    sweep.run()
    return [sweep.adjoint_of_input(reference) for reference in recording.inputs]


def results_and_gradients(recording: Recording) -> list[Value]:
    """Copies of the results, then the gradients of the first. This uses the recording up."""
    results = [result.copy() for result in recording.results]
    return results + swept(recording, results[0].dtype.type(1), consume=True)


def product_of(
    recording: Recording, product: Product, count: int, vectors: Vectors | None
) -> list[Value]:
    """A product by the recording's first `count` inputs, on plain or tracked values."""
    graph, inputs = as_graph(recording)
    inputs += vectors(graph.outputs[0].spec) if vectors else ()
    derived = simplify(product(optimise(graph), count))
    with building(None), np.errstate(all="ignore"):
        outputs = derived(*inputs, visit=without_guards)
    return [output.copy() for output in outputs]
