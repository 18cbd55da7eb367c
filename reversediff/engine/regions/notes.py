"""What a trial reports beside a region's results. Each is the key of one output."""

from dataclasses import dataclass
from enum import Enum, auto

from reversediff.recording.regions.speculation import LoopSpan
from reversediff.sites import Site

DELICATE = "takes a derivative at a tie or a pole"


@dataclass(frozen=True)
class Failure:
    """Whether the region fails to stand for the function, because of this line."""

    site: Site
    reason: str


@dataclass(frozen=True)
class Overflow:
    """Whether a loop needs a greater capacity."""

    span: LoopSpan


@dataclass(frozen=True)
class Trips:
    """The most iterations that a loop makes."""

    span: LoopSpan


class Whole(Enum):
    DECISIONS = auto()  # It depends on whatever any test does. Its value is of no use.
    IDLE_BYTES = auto()  # The size of all that costly arms compute while they are idle.
