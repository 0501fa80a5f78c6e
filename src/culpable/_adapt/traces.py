"""What an adapter needs to give verdicts on the spans of its own process."""

from culpable._monitor.traces import EndedTrace, TraceVerdicts
from culpable._recording.strays import run_listeners

__all__ = ["EndedTrace", "TraceVerdicts", "run_listeners"]
