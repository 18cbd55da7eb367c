"""All that functions or other objects could read, found without running them."""

from typing import Any

from reversediff.recording.assumptions.claims import Assumptions
from reversediff.recording.assumptions.outside import Draws
from reversediff.recording.assumptions.reads import Depth, Reads
from reversediff.recording.assumptions.walks import Walks


class Snapshot:
    """Anything that cannot be compared, such as a file, is left out."""

    def __init__(self, *values: Any) -> None:
        self.reads, self.draws = Reads(pins=True), Draws()
        walks = Walks(self.reads, self.draws)
        walks.gives_up = False
        for value in values:
            self.reads.root(value)
            walks.assume(value, Depth.NAMED)
        walks.close()
        self.assumptions: Assumptions = self.reads.finish()
