"""Tells you which agent, or which handoff, made a multi-agent run go wrong."""

from culpable import rubrics
from culpable._evidence.grounded import grounded
from culpable._formats import read
from culpable._graph.episode import mermaid
from culpable._graph.provenance import why
from culpable._graph.weights import Weights
from culpable._judging.question import Answer, Judge, Question
from culpable._model import Cause, Check, Edge, Run, Signal, Step, Verdict
from culpable._model.errors import HandoffViolation
from culpable._monitor.monitor import Monitor
from culpable._monitor.result import Result, verdict_of
from culpable._recording.decorator import agent
from culpable._recording.threads import in_run

__all__ = [
    "Answer",
    "Cause",
    "Check",
    "Edge",
    "HandoffViolation",
    "Judge",
    "Monitor",
    "Question",
    "Result",
    "Run",
    "Signal",
    "Step",
    "Verdict",
    "Weights",
    "agent",
    "grounded",
    "in_run",
    "mermaid",
    "read",
    "rubrics",
    "verdict_of",
    "why",
]
