"""Catching a function that does not do the same thing twice, by comparing its recordings."""

import numbers
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from reversediff.errors import ImpureFunctionError, at_user_line
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.guards import guard
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind, Tape, same_bits
from reversediff.tape.hazards import Source

ADVICE = (
    "A tape keeps closed-over data as first recorded. Pass what changes in args or a Param,\n"
    "draw random numbers outside the function, or call the tape's reset() after a change."
)


class _Match(Enum):
    SAME = auto()
    # Alike but for a function or a called graph, of which only the identity can be compared.
    OPAQUE = auto()
    DIFFERENT = auto()


class Trail:
    """A recording as far as its last chance to go another way.

    Two recordings of a pure function agree until one of them meets a guard that the other passes
    differently.
    """

    def __init__(self, tape: Tape) -> None:
        forks = {kind for kind in set(tape.kinds) if kind.primitive.raises}
        is_hidden = tape.hazards is not None and tape.hazards.hides_branches
        length = len(tape) if forks and not is_hidden else 0
        while length and tape.kinds[length - 1] not in forks:
            length -= 1
        self.kinds, self.sites = tape.kinds[:length], tape.sites[:length]
        self.operands = tape.operands[: sum(kind.arity for kind in self.kinds)]
        used = ~(min(self.operands, default=0) >> ELEMENT_BITS) + 1
        self.inputs = {number: order for order, number in enumerate(tape.inputs)}
        self.constants = [
            None if ~index in tape.inputs else leaf
            for index, leaf in enumerate(tape.leaves[: max(used, 0)])
        ]

    def fork_from(self, earlier: "Trail") -> int | None:
        """The instruction at which this leaves `earlier` by a guard, if it does.

        Raises:
            ImpureFunctionError: If they differ where no guard accounts for it.
        """
        matches: dict[tuple[Kind, Kind], _Match] = {}
        end = 0
        for number, pair in enumerate(zip(self.kinds, earlier.kinds, strict=False)):
            if (match := matches.get(pair)) is None:
                match = matches[pair] = _compare(*pair)
            if match is not _Match.SAME:
                step = [*self._step_from(number), *earlier._step_from(number)]
                if any(kind.primitive.raises for kind in step):
                    return number
                if match is _Match.DIFFERENT:
                    raise _disagreement(self.sites[number], "This did not happen")
            start, end = end, end + pair[0].arity
            for new, old in zip(self.operands[start:end], earlier.operands[start:end]):  # noqa: B905
                if (new >= 0 and new == old) or self._is_same_leaf(new, earlier, old):
                    continue
                # A guard on a value compares it with a constant, which differs between paths.
                if any(kind.primitive is guard for kind in self._step_from(number)):
                    return number
                raise _disagreement(self.sites[number], "This used other data")
        return None

    def _step_from(self, number: int) -> Iterable[Kind]:
        """The instructions from `number` on that belong to one operation of the user's."""
        site = self.sites[number]
        while number < len(self.kinds) and self.sites[number] is site:
            yield self.kinds[number]
            number += 1

    def _is_same_leaf(self, mine: int, other: "Trail", theirs: int) -> bool:
        if mine >= 0 or theirs >= 0 or (mine ^ theirs) & ELEMENT_MASK:
            return False
        mine, theirs = mine >> ELEMENT_BITS, theirs >> ELEMENT_BITS
        if mine in self.inputs or theirs in other.inputs:
            return self.inputs.get(mine) == other.inputs.get(theirs)
        a, b = self.constants[~mine], other.constants[~theirs]
        return bool(type(a) is np.float64 and a == b) or agree(a, b)


def _compare(new: Kind, old: Kind) -> _Match:
    def outline(kind: Kind) -> Any:
        params = {name: value for name, value in kind.params.items() if is_transparent(value)}
        return kind.primitive.name, repr(params), list(kind.operand_specs)

    if outline(new) != outline(old):
        return _Match.DIFFERENT
    is_same = new.primitive is old.primitive and all(
        is_transparent(value) or value is old.params.get(name) for name, value in new.params.items()
    )
    return _Match.SAME if is_same else _Match.OPAQUE


def is_transparent(value: Any) -> bool:
    """Whether `value` is made of numbers, strings and arrays, with no object to hide others in."""
    if isinstance(value, tuple | list):
        return all(map(is_transparent, value))
    if type(value) is dict:
        return all(map(is_transparent, value.values()))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fiub"
    return value is None or isinstance(value, numbers.Number | str | np.generic | np.dtype | Traced)


def agree(a: Value, b: Value) -> bool:
    """Equality but for rounding, which a threaded BLAS need not repeat."""
    if a.shape != b.shape or same_bits(a, b):
        return bool(a.shape == b.shape)
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return bool(np.array_equal(a, b))
    tolerance = max(np.finfo(a.dtype).eps, np.finfo(b.dtype).eps) ** 0.75
    with np.errstate(all="ignore"):
        size = np.max(np.abs(b), initial=0, where=np.isfinite(b))
        return bool(np.allclose(a, b, rtol=0, atol=tolerance * size, equal_nan=True))


def changed_sources(sources: Mapping[Hashable, Source]) -> dict[Hashable, Source]:
    """The arrays that no longer hold what was copied from them, with what they hold now."""
    contents = ((key, source, source.now()) for key, source in sources.items())
    return {
        key: source._replace(copy=now.copy())
        for key, source, now in contents
        if now is not None and not same_bits(now, source.copy)
    }


def refuse_changed(changed: Mapping[Hashable, Source], used: Mapping[Hashable, Source]) -> None:
    """Raise if a recording `used` an array just as it had been `changed` beforehand.

    One that it wrote before reading is the function's own scratch space.
    """
    for key, source in changed.items():
        use = used.get(key)
        if use and use.owner() is source.owner() and same_bits(use.copy, source.copy):
            raise ImpureFunctionError(
                at_user_line(
                    f"This records the function again, and an array of shape {use.copy.shape} that",
                    "it closes over has changed since the earlier recording.",
                    ADVICE,
                )
            )


def _disagreement(site: Site, what: str) -> ImpureFunctionError:
    return ImpureFunctionError(
        f"{site!r}\n{what} in an earlier recording, which had taken the same branches so far.\n"
        f"{ADVICE}"
    )
