"""What an adapter needs to take part in a replay."""

# mypy: implicit-reexport
# ruff: noqa: F401

from culpable._adapt import declared_replayable
from culpable._model.bytecode import names_reached
from culpable._recording.recording import Call
from culpable._replay.declaration import HANDOFF_MODULES
from culpable._replay.overrides import CallOverrides, is_async, overlaid, returning
from culpable._replay.rebuild import Unusable, hints_of, rebuilt, supplied
from culpable._replay.steering import note_missing, note_stand_in, runs_every_step
