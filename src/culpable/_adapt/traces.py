"""What an adapter needs to give verdicts on the spans of its own process."""

from culpable._monitor.traces import SHED, EndedTrace, TraceVerdicts
from culpable._recording.outside import run_listeners

__all__ = ["SHED", "EndedTrace", "TraceVerdicts", "run_listeners"]
