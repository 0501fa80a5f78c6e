"""What an adapter needs to record a run. Like all of `_adapt`, it can change in any release."""

from culpable._adapt.monitors import begin, is_enabled, is_strict, look_up_paused
from culpable._model.errors import is_failure
from culpable._monitor.live import LiveRun, attach
from culpable._recording.lanes import Lane, lane_owner
from culpable._recording.outside import note_outside_call
from culpable._recording.recording import Recording, guarded
from culpable._recording.step import OpenStep, Position, current, position, standing_at, start_of
from culpable._runtime.forks import new_lock, reset_in_child
from culpable._runtime.logs import log_fault
from culpable._runtime.plans import is_own_work

__all__ = [
    "Lane",
    "LiveRun",
    "OpenStep",
    "Position",
    "Recording",
    "attach",
    "begin",
    "current",
    "guarded",
    "is_enabled",
    "is_failure",
    "is_own_work",
    "is_strict",
    "lane_owner",
    "log_fault",
    "look_up_paused",
    "new_lock",
    "note_outside_call",
    "position",
    "reset_in_child",
    "standing_at",
    "start_of",
]
