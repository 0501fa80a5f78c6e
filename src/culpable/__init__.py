"""Tells you which agent, or which handoff, made a multi-agent run go wrong."""

import importlib
from typing import TYPE_CHECKING, Any

from culpable import rubrics
from culpable._attribution.diagnosis.weights import Weights
from culpable._model import Cause, Check, Edge, Run, Signal, Step, Verdict
from culpable._model.errors import HandoffViolation
from culpable._monitor.monitor import Monitor
from culpable._monitor.result import Result, verdict_of
from culpable._recording.decorator import agent
from culpable._recording.threads import in_run

# What a production process may never use is imported when it is first asked for.
_LATER = {
    "Answer": "_evidence.judging.question",
    "Judge": "_evidence.judging.question",
    "Question": "_evidence.judging.question",
    "Repair": "_replay",
    "Scorecard": "_scores",
    "grounded": "_evidence.grounded",
    "mermaid": "_io.present.mermaid",
    "read": "_io.formats",
    "score": "_scores",
    "why": "_model.graph.provenance",
}

if TYPE_CHECKING:
    from culpable._evidence.grounded import grounded
    from culpable._evidence.judging.question import Answer, Judge, Question
    from culpable._io.formats import read
    from culpable._io.present.mermaid import mermaid
    from culpable._model.graph.provenance import why
    from culpable._replay import Repair
    from culpable._scores import Scorecard, score
else:

    def __getattr__(name: str) -> Any:
        if name not in _LATER:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LATER[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Answer",
    "Cause",
    "Check",
    "Edge",
    "HandoffViolation",
    "Judge",
    "Monitor",
    "Question",
    "Repair",
    "Result",
    "Run",
    "Scorecard",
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
    "score",
    "verdict_of",
    "why",
]
