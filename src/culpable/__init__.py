"""Tells you which agent, or which handoff, made a multi-agent run go wrong."""

from culpable._judging.question import Answer, Judge, Question
from culpable._model import Cause, Check, Edge, Run, Signal, Step, Verdict

__all__ = [
    "Answer",
    "Cause",
    "Check",
    "Edge",
    "Judge",
    "Question",
    "Run",
    "Signal",
    "Step",
    "Verdict",
]
