"""A gradient at many points: in native code for the rows that share a path."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.api.base_tape import BaseTape
from reversediff.bounds import current_limits
from reversediff.derivatives import products
from reversediff.engine.calls import Call
from reversediff.engine.examples import ARRAY, container_of
from reversediff.engine.path import Path
from reversediff.engine.paths import Request
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import Array, Value


class Batch:
    """One call of `GradientTape.batch`.

    The first row not yet done goes the way of a single call, which finds or records its path and
    raises what the function would. That path's program then tries all the other rows at once.
    """

    def __init__(self, tape: BaseTape, xs: Any, args: tuple[Any, ...]) -> None:
        is_listed = isinstance(xs, list | tuple) and tape._container == ARRAY
        self._points = Call(as_array(xs) if is_listed else xs)
        self._tape, self._args = tape, args
        self._length = self._checked_length()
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

    def run(self) -> tuple[Value, Any]:
        leaves = self._points.leaves
        if not self._length:
            self._stacks = [np.empty(0, np.result_type(*leaves)), *map(np.empty_like, leaves)]
        singles: dict[int, list[Value]] = {}
        tried: set[tuple[Path, bool]] = set()
        pending = np.arange(self._length)
        while pending.size:
            row = int(pending[0])
            x = self._points.structure.filled_with([leaf[row] for leaf in leaves])
            call = self._tape._call(x, self._args)
            singles[row], _, path, inputs, writes = self._tape._evaluate(
                call, Request(products.gradient)
            )
            is_alone = self._tape._verify or writes is not None
            if path is not None and not is_alone and len(tried) < current_limits().paths:
                # A program that has met a NaN has become NaN-safe, and may now serve more rows.
                attempt = path, path.program(products.gradient).is_unchecked
                if attempt not in tried:
                    tried.add(attempt)
                    pending = self._run_together(path, inputs[call.count :], pending)
            pending = pending[1:] if pending.size and pending[0] == row else pending
        values, *gradients = self._with(singles)
        return values, self._points.structure.filled_with(gradients)

    def _run_together(self, path: Path, shared: Sequence[Value], rows: Array) -> Array:
        """Try these rows on one path, and return those that are left."""
        is_all = len(rows) == self._length
        batched = [leaf if is_all else leaf[rows] for leaf in self._points.leaves]
        found = path.program(products.gradient).run_rows(batched, shared)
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
