"""Paths for code that leaves the tape, such as numba's, and so can test no assumptions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reversediff.derivatives import products
from reversediff.engine.calls import Call
from reversediff.engine.path import Path
from reversediff.engine.programs import Program, optimise
from reversediff.errors import ReverseDiffError
from reversediff.graph.nodes import trace
from reversediff.loading import load_whole
from reversediff.primitives.core import Array
from reversediff.recording.assumptions import Assumptions
from reversediff.tape.contents import same_bits


class Frozen(NamedTuple):
    """Native code for some paths, in which their data are constants.

    Attributes:
        data: For each path, a copy of the inputs that its assumptions found.
    """

    data: dict[Path, list[Array]]
    function: Any

    @staticmethod
    def of(paths: Sequence[Path], latest: Path, known: "Frozen | None") -> "Frozen":
        """For those that take one array and hold now. That is `known`, if nothing has changed."""
        if not (paths := [path for path in paths if _takes_one_array(path)]):
            raise TypeError(
                "expected a tape of one float64 array with at least one axis, and no args or "
                f"Params, got one that reads {', '.join(map(str, latest.graph.input_specs))}"
            )
        found = ((path, path.assumptions.read(())) for path in paths)
        data = {path: [x.copy() for x in leaves] for path, leaves in found if leaves is not None}
        if not data:
            raise _outdated()
        if known and known.data.keys() == data.keys():
            pairs = (
                pair for path in data for pair in zip(data[path], known.data[path], strict=True)
            )
            if all(same_bits(*pair) for pair in pairs):
                return known
        programs = [with_constants(*item).program(products.gradient) for item in data.items()]
        return Frozen(data, _as_numba_function(programs))


def _as_numba_function(gradients: Sequence[Program]) -> Any:
    """`native(x, out)` for numba, over the gradient programs of one function's paths."""
    load_whole("reversediff.native.for_numba")
    from reversediff.native import for_numba

    attempts: list[Any] = [
        executor for program in gradients for executor in program.native_attempts()
    ]
    return for_numba.as_numba_function(attempts)


def as_it_stands(path: Path) -> Path:
    """The path with its data as constants, unless it takes objects in `args` to find them."""
    return with_constants(path, [x.copy() for x in require_current(path)])


def require_current(path: Path) -> list[Array]:
    """Raise if the path is known to be out of date. Else give the inputs that it finds."""
    if (data := [] if path.assumptions.arguments else path.assumptions.read(())) is None:
        raise _outdated()
    return data


def _outdated() -> ReverseDiffError:
    return ReverseDiffError(
        "the function's data have changed since it was recorded; call prepare(x) first"
    )


def _takes_one_array(path: Path) -> bool:
    if path.count != 1 or path.params or not (shape := path.graph.inputs[0].shape):
        return False
    return path.key == Call(np.broadcast_to(0.0, shape), reads_args=True).key


def with_constants(path: Path, data: Sequence[Array]) -> Path:
    """The path with these for the inputs that its assumptions find."""
    if not data:
        return path
    graph = trace(lambda *x: path.graph(*x, *data), path.graph.input_specs[: -len(data)])
    return replace(path, graph=optimise(graph), assumptions=Assumptions())
