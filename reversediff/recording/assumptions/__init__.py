"""What a recording took for granted about everything that its function read."""

from reversediff.recording.assumptions.claims import Assumptions, Place
from reversediff.recording.assumptions.copies import NotACopy
from reversediff.recording.assumptions.following import Observer
from reversediff.recording.assumptions.footprints import Footprint
from reversediff.recording.assumptions.snapshots import Snapshot

__all__ = ["Assumptions", "Footprint", "NotACopy", "Observer", "Place", "Snapshot"]
