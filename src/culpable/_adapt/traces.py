"""What an adapter needs to give verdicts on the spans of its own process."""

# mypy: implicit-reexport
# ruff: noqa: F401

from culpable._monitor.traces import SHED, EndedTrace, TraceVerdicts
from culpable._recording.outside import run_listeners
