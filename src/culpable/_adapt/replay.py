"""What an adapter needs to take part in a replay."""

from culpable._recording.recording import Call
from culpable._replay.overrides import CallOverrides, is_async, overlaid, returning
from culpable._replay.rebuild import Unusable, hints_of, rebuilt, supplied

__all__ = [
    "Call",
    "CallOverrides",
    "Unusable",
    "hints_of",
    "is_async",
    "overlaid",
    "rebuilt",
    "returning",
    "supplied",
]
