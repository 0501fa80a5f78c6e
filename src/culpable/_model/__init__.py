"""The records that every other part reads and writes."""

from culpable._model.cause import Cause, Suspect
from culpable._model.evidence import Check, Gap, Hint, Problem
from culpable._model.record import Json, build, evolve
from culpable._model.run import Edge, Run, Step, new_run_id
from culpable._model.signals import Signal
from culpable._model.verdict import Cost, Verdict

__all__ = [
    "Cause",
    "Check",
    "Cost",
    "Edge",
    "Gap",
    "Hint",
    "Json",
    "Problem",
    "Run",
    "Signal",
    "Step",
    "Suspect",
    "Verdict",
    "build",
    "evolve",
    "new_run_id",
]
