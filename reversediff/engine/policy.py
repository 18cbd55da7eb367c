"""Noticing when a function changes path so often that keeping its paths does not pay."""

from collections import Counter
from collections.abc import Hashable, Sequence

from reversediff.bounds import current_limits
from reversediff.engine.path import Path
from reversediff.primitives.guards import guard
from reversediff.tape.columns import Tape

# How many replays make up for building one path.
_REPLAYS_PER_MISS = 8

# How many calls in a row must repeat a recent path before the first trial.
_FIRST_WAIT = 3

# A trial opens with this many misses, so that passing it takes a run of replays.
_TRIAL_MISSES = 2

# Past the limit on paths, those for other shapes of data may take this share of that on bytes.
_SHARE_OF_BYTES = 0.25


def worth_keeping(paths: Sequence[Path]) -> tuple[Path, ...]:
    """Of these, the latest first."""
    limits, kept, counts, size = current_limits(), list[Path](), Counter[Hashable](), 0
    for path in paths[: limits.all_paths]:
        counts[shapes := tuple(path.graph.input_specs)] += 1
        size += path.bytes
        has_room = len(kept) < limits.paths or size <= _SHARE_OF_BYTES * limits.dense_bytes
        if has_room and counts[shapes] <= limits.paths:
            kept.append(path)
    return tuple(kept)


class Misses:
    """Decides, by counting, between replaying paths and differentiating each call eagerly.

    A call that no path serves is a miss, which replays then pay for. With more unpaid misses than
    it has room for paths, the cache is thrashing, and builds nothing. Once its calls repeat their
    paths, it builds them again on trial. Each failed trial makes the next wait four times as long.

    With room for 16 paths, a miss at every call thrashes at the 17th, and a miss at every tenth
    call never does. Three calls in a row on known paths then open a trial, which 16 replays pass.
    """

    def __init__(self) -> None:
        self.is_thrashing = False
        self.unpaid = 0.0
        self._trial_limit: int | None = None
        self._wait = _FIRST_WAIT
        self._recent: list[Hashable] = []
        self._repeats = 0
        self._repeated: set[Hashable] = set()

    @property
    def is_on_trial(self) -> bool:
        return self._trial_limit is not None

    def replayed(self, count: int) -> None:
        self.unpaid = max(self.unpaid - count / _REPLAYS_PER_MISS, 0)
        if not self.unpaid:
            self._trial_limit, self._wait = None, _FIRST_WAIT

    def missed(self, *, is_hopeless: bool) -> None:
        self.unpaid += 1
        if is_hopeless or self.unpaid > (self._trial_limit or current_limits().paths):
            self.is_thrashing, self._recent = True, []

    def ran_eagerly(self, outline: Hashable) -> None:
        """Count a call that was made while thrashing."""
        others = [other for other in self._recent if other != outline]
        if len(others) < len(self._recent):
            self._repeats, self._repeated = self._repeats + 1, {outline, *self._repeated}
        else:
            self._repeats, self._repeated = 0, set()
        self._recent = [outline, *others][: current_limits().all_paths]
        if self._repeats >= self._wait:
            self.is_thrashing, self._wait = False, 4 * self._wait
            self.unpaid, self._trial_limit = _TRIAL_MISSES, _TRIAL_MISSES + len(self._repeated)


def outline_of(tape: Tape) -> Hashable:
    """What tells most paths apart, for far less than building them: lengths and branches."""
    branches = bytes([kind.params["expected"] for kind in tape.kinds if kind.primitive is guard])
    return len(tape), branches, sum(kind.bytes for kind in set(tape.kinds))
