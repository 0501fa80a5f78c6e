"""What an adapter needs to take part in a replay."""

from culpable._adapt.monitors import declared_replayable
from culpable._model.bytecode import names_reached
from culpable._recording.recording import Call
from culpable._replay.declaration import HANDOFF_MODULES
from culpable._replay.overrides import CallOverrides, is_async, overlaid, returning
from culpable._replay.rebuild import Unusable, hints_of, rebuilt, supplied
from culpable._replay.steering import note_missing, note_stand_in, runs_every_step

__all__ = [
    "HANDOFF_MODULES",
    "Call",
    "CallOverrides",
    "Unusable",
    "declared_replayable",
    "hints_of",
    "is_async",
    "names_reached",
    "note_missing",
    "note_stand_in",
    "overlaid",
    "rebuilt",
    "returning",
    "runs_every_step",
    "supplied",
]
