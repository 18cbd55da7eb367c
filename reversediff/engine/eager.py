"""Derivatives straight from a recording, with no program kept."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from reversediff.derivatives import products
from reversediff.derivatives.eager.sweep import Sweep
from reversediff.engine.calls import Call, Function, ResultRule, as_graph
from reversediff.engine.path import Product
from reversediff.engine.programs import derivative_of, optimise
from reversediff.engine.singular.detection import has_singular_step
from reversediff.engine.singular.resolution import carefully, singular_nodes
from reversediff.engine.ties.function import Subject
from reversediff.engine.ties.guards import order_of
from reversediff.engine.ties.resolution import record_smoothly
from reversediff.graph.nodes import building
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Spec, Value, spec_of
from reversediff.recording.recorder import Nested, Recording
from reversediff.recording.regions.derivatives import closed, opened, vetted
from reversediff.tracked.base import current_tape

# Given the Spec of the function's result, this gives a product's further inputs.
Vectors: TypeAlias = Callable[[Spec], Sequence[Value]]


def one_product(
    call: Call, f: Function, rule: ResultRule, product: Product, vectors: Vectors | None = None
) -> tuple[list[Value], Any]:
    """A product's outputs, and the form of the results. In a region, it joins that region."""
    tape = current_tape.get()
    if tape is None or (region := tape.speculation) is None:
        outputs, recording = evaluate_once(call, f, rule, product, vectors)
        return outputs, recording.form
    results = rule(vetted(call.invoke(f, opened(region, call.leaves))))
    further = vectors(spec_of(results[0])) if vectors else ()
    form = results.form if type(results) is Nested else None
    return closed(region, call.specs, results, product, further), form


def evaluate_once(
    call: Call, f: Function, rule: ResultRule, product: Product, vectors: Vectors | None = None
) -> tuple[list[Value], Recording]:
    """A product's outputs, from a recording of their own, which is returned used up."""
    is_swept = product is products.gradient or product is products.value
    recording = record_smoothly(Subject.of(call, f, rule), order_of(product), keeps_values=is_swept)
    if not is_swept:
        return product_of(recording, product, call.count, vectors), recording
    outputs = [result.copy() for result in recording.results]
    if product is products.gradient:
        outputs += swept(recording, outputs[0].dtype.type(1), consume=True)
    return outputs, recording


def swept(recording: Recording, seed: Value, *, consume: bool) -> list[Value]:
    """The adjoints of a recording's inputs, given that of its first result."""
    if has_singular_step(recording.tape):
        return adjoints_by_graph(recording, seed)
    sweep = Sweep(recording.tape, consume=consume)
    sweep.seed(recording.outputs[0], seed)
    sweep.run()
    return [sweep.adjoint_of_input(reference) for reference in recording.inputs]


def adjoints_by_graph(recording: Recording, seed: Value) -> list[Value]:
    """What a sweep would give, were it not for a singular point."""
    count = len(recording.inputs)
    return product_of(recording, products.vjp, count, lambda _: [seed])[len(recording.outputs) :]


def product_of(
    recording: Recording, product: Product, count: int, vectors: Vectors | None
) -> list[Value]:
    """A product by the recording's first `count` inputs, on plain or tracked values."""
    graph, inputs = as_graph(recording)
    inputs += vectors(graph.outputs[0].spec) if vectors else ()
    primal = optimise(graph)
    derived = simplify(product(primal, count))
    outputs, singular = singular_nodes(derived, inputs)
    if singular and count:
        careful = derivative_of(product, primal, count, False)
        with building(None):
            outputs = carefully(*inputs, derivative=careful)
    return [output.copy() for output in outputs]
