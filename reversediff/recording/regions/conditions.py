"""When an arm runs, as a binary decision diagram over the tests that lead to it.

Equal conditions are one object. So where `a and b`, `a and not b` and `not a` meet again, their
union is plainly `True`, and the code after them needs no mask.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where


class Decision:
    """`yes` if the test holds, or else `no`. Those two use only earlier tests."""

    __slots__ = ("no", "order", "test", "yes")

    def __init__(self, order: int, test: Value, yes: "Condition", no: "Condition") -> None:
        self.order, self.test, self.yes, self.no = order, test, yes, no


Condition: TypeAlias = Decision | bool


class Conditions:
    def __init__(self) -> None:
        self._count = 0
        self._made: dict[tuple[int, Condition, Condition], Decision] = {}
        self._chosen: dict[tuple[Condition, Condition, Condition], Condition] = {}

    def of(self, test: Value) -> Condition:
        self._count += 1
        return self._decision(Decision(self._count, test, True, False), True, False)

    def both(self, a: Condition, b: Condition) -> Condition:
        return self._choice(a, b, False)

    def either(self, a: Condition, b: Condition) -> Condition:
        return self._choice(a, True, b)

    def any(self, conditions: Iterable[Condition]) -> Condition:
        union: Condition = False
        for condition in conditions:
            union = self.either(union, condition)
        return union

    def unless(self, a: Condition, b: Condition) -> Condition:
        """`a and not b`."""
        return self._choice(b, False, a)

    def given(self, a: Condition, known: Condition) -> Condition:
        """A condition that equals `a` wherever `known` holds, and is no more complicated."""
        if isinstance(a, bool) or isinstance(known, bool):
            return a
        if self.unless(known, a) is False or self.both(known, a) is False:
            return self.both(known, a) is not False
        if known.order > a.order:
            return self.given(a, self.either(known.yes, known.no))
        yes, no = _arms(known, a.order)
        if yes is False or no is False:
            return self.given(a.no, no) if yes is False else self.given(a.yes, yes)
        return self._decision(a, self.given(a.yes, yes), self.given(a.no, no))

    def _decision(self, like: Decision, yes: Condition, no: Condition) -> Condition:
        if yes is no:
            return yes
        key = like.order, yes, no
        return self._made.setdefault(key, Decision(like.order, like.test, yes, no))

    def _choice(self, test: Condition, yes: Condition, no: Condition) -> Condition:
        if isinstance(test, bool) or yes is no:
            return yes if test else no
        if (key := (test, yes, no)) not in self._chosen:
            latest = max((x for x in key if isinstance(x, Decision)), key=lambda x: x.order)
            arms = zip(*(_arms(x, latest.order) for x in key), strict=True)
            self._chosen[key] = self._decision(latest, *(self._choice(*arm) for arm in arms))
        return self._chosen[key]


def _arms(condition: Condition, order: int) -> tuple[Condition, Condition]:
    if isinstance(condition, Decision) and condition.order == order:
        return condition.yes, condition.no
    return condition, condition


def as_mask(condition: Decision, value_of: Callable[[Value], Value] = lambda test: test) -> Value:
    """The condition as a truth value, computed from what `value_of` makes of each test."""
    done: dict[Decision, Value] = {}

    def mask(x: Decision) -> Value:
        if x not in done:
            test, yes, no = value_of(x.test), x.yes, x.no
            if isinstance(yes, Decision) and isinstance(no, Decision):
                done[x] = where(test, mask(yes), mask(no))
            elif isinstance(yes, Decision):
                done[x] = ~test | mask(yes) if no else test & mask(yes)
            elif isinstance(no, Decision):
                done[x] = test | mask(no) if yes else ~test & mask(no)
            else:
                done[x] = test if yes else ~test
        return done[x]

    return mask(condition)
