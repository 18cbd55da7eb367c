"""Noticing when a function changes path so often that keeping its paths does not pay."""

from collections.abc import Hashable

from reversediff.bounds import current_limits
from reversediff.primitives.guards import guard
from reversediff.tape.columns import Tape

# How many replays make up for building one path.
_REPLAYS_PER_MISS = 8

# How many calls in a row must repeat a recent path before the first trial.
_FIRST_WAIT = 3

# A trial opens with this debt, so that passing it takes a run of replays.
_TRIAL_DEBT = 2


class Churn:
    """Decides, by counting, between replaying paths and differentiating each call afresh.

    Each path built adds one to a debt that replays pay off. When the debt exceeds the size of the
    cache, the tape is *unsettled* and builds nothing. Once its calls repeat their paths, it builds
    them again *on trial*. Each failed trial makes the wait for the next four times as long.
    """

    def __init__(self) -> None:
        self.is_unsettled = False
        self.debt = 0.0
        self._trial_limit: int | None = None
        self._wait = _FIRST_WAIT
        self._recent: list[Hashable] = []
        self._repeats = 0
        self._repeated: set[Hashable] = set()

    @property
    def is_on_trial(self) -> bool:
        return self._trial_limit is not None

    def replayed(self, count: int) -> None:
        self.debt = max(self.debt - count / _REPLAYS_PER_MISS, 0)
        if not self.debt:
            self._trial_limit, self._wait = None, _FIRST_WAIT

    def missed(self) -> None:
        self.debt += 1
        if self.debt > (self._trial_limit or current_limits().paths):
            self.is_unsettled, self._recent = True, []

    def took(self, route: Hashable) -> None:
        """Count a call that was differentiated afresh while unsettled."""
        others = [other for other in self._recent if other != route]
        if len(others) < len(self._recent):
            self._repeats, self._repeated = self._repeats + 1, {route, *self._repeated}
        else:
            self._repeats, self._repeated = 0, set()
        self._recent = [route, *others][: current_limits().paths]
        if self._repeats >= self._wait:
            self.is_unsettled, self._wait = False, 4 * self._wait
            self.debt, self._trial_limit = _TRIAL_DEBT, _TRIAL_DEBT + len(self._repeated)


def route_of(tape: Tape) -> Hashable:
    """What tells most paths apart, for far less than building them: lengths and branches."""
    branches = bytes([kind.params["expected"] for kind in tape.kinds if kind.primitive is guard])
    return len(tape), branches, sum(kind.bytes for kind in set(tape.kinds))
