"""The entries of a tape on a device, by which arrays that are there need never leave it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.engine.calls import Call
from reversediff.engine.entries import Entry, Example, no_entry
from reversediff.engine.offloading import Offload
from reversediff.engine.path import Path
from reversediff.primitives.core import Value
from reversediff.recording.structures.trees import Leaf, flatten
from reversediff.tape.numpy_state import raises_float_errors
from reversediff.tracked.base import current_tape


def resident_entry(
    path: Path, example: Example, device: str, arguments: Callable[[Any, Any], Any]
) -> Entry:
    """For calls like the example. The general way brings their arrays to the host and back.

    Args:
        arguments: Gives `x` and `args`, from the first two things that an entry is given.
    """
    places, wanted = {id(x): k for k, x in enumerate(example.outputs)}, list[tuple[int, bool]]()

    def note(value: Any, is_named: bool) -> Value:
        if id(value) not in places:
            return None
        wanted.append((places[id(value)], type(value) is float))
        return np.asarray(value)

    form, is_one_array = flatten(example.result, note)[1], type(example.call.structure) is Leaf
    has_extra = example.out is not None or example.v is not None
    if has_extra or path.writes or not form.is_plain or form.objects():
        return no_entry
    program = path.program(example.product)

    def entry(x: Any, args: Any, extra: Any) -> Any:
        if extra is not None or current_tape.get() is not None or raises_float_errors():
            return None
        if not (offload := Offload(device, arguments(x, args))).arrays:
            return None
        call = Call(*offload.stand_ins(), reads_args=True, is_one_array=is_one_array)
        inputs = None if call.is_tracked else path.inputs(call)
        inputs = inputs and offload.in_place(inputs)
        if not (outputs := inputs and offload.run(program, inputs, stay=True)):
            return None
        outputs = [x if x.shape else x[()] for x in outputs]
        return form.filled_with([float(outputs[k]) if flag else outputs[k] for k, flag in wanted])

    return entry
