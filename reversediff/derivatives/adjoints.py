"""Adding up the contributions to each value's adjoint."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from reversediff.primitives.core import INDEX, Deposit, Spec, Traced, Value, filled
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import add_window, pack, scatter_add

_FLOAT64 = frozenset({np.float64})


class Adjoints:
    """The adjoints found so far in one sweep. An absent adjoint is zero, and costs nothing.

    Attributes:
        elements: Contributions to single elements, held back so as to be added in one step.
        owned: The keys whose adjoint is a plain array that nothing else refers to.
    """

    def __init__(self) -> None:
        self.whole: dict[Hashable, Any] = {}
        self.elements: dict[Hashable, dict[int, Value]] = {}
        self.owned: set[Hashable] = set()

    def add(self, key: Hashable, contribution: Value, spec: Spec) -> None:
        if type(contribution) is Deposit:
            self._deposit(key, contribution, spec)
            return
        if contribution.dtype is not spec.dtype:
            contribution = as_dtype(contribution, spec.dtype)
        total = self.whole.get(key)
        if total is None:
            self.whole[key] = contribution
        elif key in self.owned and not isinstance(contribution, Traced):
            total += contribution
        else:
            self._set_fresh(key, total + contribution)

    def add_to_element(self, key: Hashable, position: int, contribution: Value) -> None:
        held = self.elements.setdefault(key, {})
        held[position] = held[position] + contribution if position in held else contribution

    def add_to_result(self, key: Hashable, index: int, adjoint: Value, count: int) -> None:
        """Set the adjoint of one result of a primitive that has `count` of them."""
        results = self.whole.setdefault(key, [None] * count)
        results[index] = adjoint if results[index] is None else results[index] + adjoint

    def __contains__(self, key: Hashable) -> bool:
        return key in self.whole or key in self.elements

    def take(self, key: Hashable, spec: Spec) -> Value:
        """Remove and return a finished adjoint, or None if nothing contributed."""
        if held := self.elements.pop(key, None):
            if key in self.owned and _FLOAT64.issuperset(map(type, held.values())):
                flat = self.whole[key].reshape(-1)
                for position, contribution in held.items():
                    flat[position] += contribution
            else:
                self.add(key, _gathered_up(held, spec), spec)
        self.owned.discard(key)
        return self.whole.pop(key, None)

    def _deposit(self, key: Hashable, deposit: Deposit, spec: Spec) -> None:
        update, (where, values), params = deposit
        if update is add_window and not values.shape and not isinstance(where, Traced):
            self.add_to_element(key, int(where), values)
            return
        total = self.whole.get(key)
        is_traced = isinstance(values, Traced) or isinstance(where, Traced)
        if is_traced or isinstance(total, Traced) or not spec.shape:
            base = filled(spec.shape, 0, spec.dtype) if total is None else total
            self._set_fresh(key, update(base, where, values, **params))
            return
        if key not in self.owned:
            total = np.zeros(*spec) if total is None else np.array(total, order="C")
            self._set_fresh(key, total)
        update.in_place(total, where, values, **params)

    def _set_fresh(self, key: Hashable, total: Value) -> None:
        self.whole[key] = total
        if type(total) is np.ndarray and total.flags.c_contiguous:
            self.owned.add(key)
        else:
            self.owned.discard(key)


def _gathered_up(held: dict[int, Value], spec: Spec) -> Value:
    def packed(parts: list[Value], shape: tuple[int, ...]) -> Value:
        if _FLOAT64.issuperset(map(type, parts)):
            return np.array(parts, spec.dtype).reshape(shape)[()]
        return pack(*(as_dtype(part, spec.dtype) for part in parts), shape=shape)

    if spec.size <= max(16, 2 * len(held)):
        zero = spec.dtype.type(0)
        return packed([held.get(position, zero) for position in range(spec.size)], spec.shape)
    positions = sorted(held)
    values = packed([held[position] for position in positions], (len(held),))
    if positions[-1] - positions[0] == len(held) - 1:
        return Deposit(add_window, (INDEX.type(positions[0]), values), {"strides": (1,)})
    return Deposit(scatter_add, (np.array(positions, INDEX), values), {})


def dense(contribution: Value, spec: Spec) -> Value:
    """Any contribution, even an absent one, as a value with this Spec."""
    if contribution is None:
        return filled(spec.shape, 0, spec.dtype)
    if type(contribution) is not Deposit:
        return as_dtype(contribution, spec.dtype)
    adjoints = Adjoints()
    adjoints.add(0, contribution, spec)
    return adjoints.take(0, spec)
