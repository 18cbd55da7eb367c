"""A gradient at many points: in native code for the rows that share a path."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reversediff.api.base_tape import BaseTape
from reversediff.bounds import current_limits
from reversediff.derivatives import products
from reversediff.engine.calls import Call
from reversediff.engine.examples import ARRAY, container_of
from reversediff.engine.path import Path
from reversediff.engine.paths import Request
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.wrappers import adapter_of
from reversediff.primitives.core import Array, Value
from reversediff.recording.structures.leaves import argument_leaf, shape_of_numbers
from reversediff.recording.structures.trees import Structure, flatten

if TYPE_CHECKING:
    from reversediff.engine.offloading import Offload

# When fewer rows than this share are left, they are not worth compiling for on a device.
_SHARE_WORTH_A_DEVICE = 0.25


def batch(tape: BaseTape, xs: Any, args: tuple[Any, ...], per_row: list[int]) -> tuple[Any, Any]:
    if (offload := tape._offload((xs, args))) is None:
        return Batch(tape, xs, args, per_row).run()
    if offload.arrays:
        blanks, blank_args = offload.stand_ins()
        if found := Batch(tape, blanks, blank_args, per_row).in_place(offload):
            return found
    xs, args = offload.fetched()
    values, gradients = offload.returned(Batch(tape, xs, args, per_row).run(offload))
    return values, gradients


class Batch:
    """One call of `GradientTape.batch`.

    The first row not yet done goes the way of a single call, which finds or records its path and
    raises what the function would. That path's program then tries all the other rows at once.
    A device goes first, on the latest path.
    """

    def __init__(
        self, tape: BaseTape, xs: Any, args: tuple[Any, ...], per_row: Iterable[int]
    ) -> None:
        is_listed = isinstance(xs, list | tuple) and tape._container == ARRAY
        self._points = Call(as_array(xs) if is_listed else xs)
        self._tape, self._args = tape, args
        self._length = self._checked_length()
        self._data = {k: self._checked_data(k) for k in _positions(per_row, len(args))}
        self._stacks: list[Value] = []

    def _checked_length(self) -> int:
        tape, shapes = self._tape, [spec.shape for spec in self._points.specs]
        if (container := container_of(self._points)) != tape._container:
            raise TypeError(f"expected xs to be {tape._container}, got {container}")
        length = shapes[0][0] if shapes and shapes[0] else -1
        if shapes != [(length, *shape) for shape in tape._shapes]:
            expected = ", ".join(str(("n", *shape)).replace("'", "") for shape in tape._shapes)
            got = ", ".join(map(str, shapes))
            raise ValueError(f"expected xs of shape {expected}, got shape {got}")
        return length

    def _checked_data(self, position: int) -> tuple[list[Value], Structure]:
        given = self._args[position]
        leaves, structure = flatten(given, _stacked_leaf)
        shapes = [leaf.shape for leaf in leaves]
        if not shapes or any(shape[:1] != (self._length,) for shape in shapes):
            got = f"shape {', '.join(map(str, shapes))}" if shapes else type(given).__name__
            raise ValueError(
                f"expected args[{position}] to have a row for each of the {self._length} points, "
                f"got {got}"
            )
        return leaves, structure

    def _call_at(self, row: int) -> Call:
        x, args = self._points.structure.filled_with(_at(row, self._points.leaves)), [*self._args]
        for position, (leaves, structure) in self._data.items():
            args[position] = structure.filled_with(_at(row, leaves))
        return self._tape._call(x, tuple(args))

    def _stacked_inputs(self, call: Call) -> dict[int, Array] | None:
        """By their places among a path's inputs. None if a row holds a setting, such as an int."""
        stacks, place = dict(enumerate(self._points.leaves)), call.count
        for position, argument in enumerate(call.args):
            count = len(flatten(argument, argument_leaf)[0])
            if position in self._data:
                arrays, structure = self._data[position]
                leaves = flatten(structure.filled_with(arrays), argument_leaf)[0]
                if count != len(leaves):
                    return None
                stacks |= {k: leaf for k, leaf in enumerate(leaves, place) if leaf.shape}
            place += count
        return stacks

    def _on_latest_path(self) -> tuple[Path, Call, list[Value]] | None:
        """The first row's call and inputs, if that path might serve it."""
        tape, cache = self._tape, self._tape._cache
        if not (self._length and cache.paths and cache.is_replaying) or tape._verify:
            return None
        path, call = cache.paths[0], self._call_at(0)
        inputs = None if call.is_tracked or path.writes else path.inputs(call)
        return None if inputs is None else (path, call, inputs)

    def in_place(self, offload: "Offload") -> tuple[Value, Any] | None:
        """Given stand-ins for arrays on the device: the results there, if it can do every row."""
        if (found := self._on_latest_path()) is None or not self._points.structure.is_plain:
            return None
        path, call, inputs = found
        if (stacks := self._stacked_inputs(call)) is None:
            return None
        if (given := offload.in_place([stacks.get(k, x) for k, x in enumerate(inputs)])) is None:
            return None
        program, batched = path.program(products.gradient), {k: given[k] for k in stacks}
        (values, *gradients), is_done = offload.run_rows(program, given, batched, stay=True)
        return (values, self._points.structure.filled_with(gradients)) if is_done.all() else None

    def run(self, offload: "Offload | None" = None) -> tuple[Value, Any]:
        leaves = self._points.leaves
        if not self._length:
            self._stacks = [np.empty(0, np.result_type(*leaves)), *map(np.empty_like, leaves)]
        singles: dict[int, list[Value]] = {}
        tried: set[tuple[Path, bool]] = set()
        pending = np.arange(self._length)
        if offload and (latest := self._on_latest_path()):
            tried.add((latest[0], latest[0].program(products.gradient).is_unchecked))
            pending = self._run_together(*latest, pending, offload)
        while pending.size:
            row = int(pending[0])
            call = self._call_at(row)
            singles[row], _, path, inputs, writes = self._tape._evaluate(
                call, Request(products.gradient)
            )
            is_alone = self._tape._verify or writes is not None
            if path is not None and not is_alone and len(tried) < current_limits().paths:
                # A program that has met a NaN has become NaN-safe, and may now serve more rows.
                attempt = path, path.program(products.gradient).is_unchecked
                if attempt not in tried:
                    tried.add(attempt)
                    pending = self._run_together(path, call, inputs, pending, offload)
            pending = pending[1:] if pending.size and pending[0] == row else pending
        values, *gradients = self._with(singles)
        return values, self._points.structure.filled_with(gradients)

    def _run_together(
        self,
        path: Path,
        call: Call,
        inputs: Sequence[Value],
        rows: Array,
        offload: "Offload | None",
    ) -> Array:
        """Try these rows on one path, and return those that are left."""
        stacks, is_all = self._stacked_inputs(call), len(rows) == self._length
        if stacks is None or contains_traced(stacks):
            return rows
        batched = {place: stack if is_all else stack[rows] for place, stack in stacks.items()}
        program = path.program(products.gradient)
        if offload and len(rows) > _SHARE_WORTH_A_DEVICE * self._length:
            found: tuple[list[Array], Array] | None = offload.run_rows(program, inputs, batched)
        else:
            found = program.run_rows(inputs, batched)
        if found is None:
            return rows
        outputs, is_done = found
        if is_all:
            self._stacks = outputs
        else:
            self._stacks = self._stacks or [
                np.empty((self._length, *output.shape[1:]), output.dtype) for output in outputs
            ]
            for stack, output in zip(self._stacks, outputs, strict=True):
                stack[rows] = output
        self._tape._cache.count_replays(int(np.count_nonzero(is_done)))
        left: Array = rows[~is_done]
        return left

    def _with(self, singles: dict[int, list[Value]]) -> list[Value]:
        """The stacks, completed by the rows that were run singly, which may be tracked."""
        if not self._stacks:
            return [np.stack(column) for column in zip(*singles.values(), strict=True)]
        for row, outputs in singles.items():
            for stack, output in zip(self._stacks, outputs, strict=True):
                stack[row] = output
        return self._stacks


def _positions(per_row: Iterable[int], count: int) -> list[int]:
    positions = list(map(operator.index, per_row))
    if not all(-count <= position < count for position in positions):
        raise ValueError(f"expected per_row to hold positions in {count} args, got {positions}")
    return [position % count for position in positions]


def _stacked_leaf(value: Any, is_named: bool) -> Value:
    """An array with an axis of rows. Single numbers and settings are the same in each row."""
    if type(value) is list and shape_of_numbers(value) is not None:
        value = np.array(value)
    if adapter_of(value) is not None:
        raise TypeError(f"expected plain arrays in per_row, got a {type(value).__name__}")
    is_array = type(value) is np.ndarray or argument_leaf(value, is_named) is not None
    return value if is_array and np.ndim(value) else None


def _at(row: int, leaves: Sequence[Value]) -> list[Value]:
    return [leaf[row] for leaf in leaves]
