"""Signals that a run's own result gives."""

from collections.abc import Sequence

from culpable._model import Check, Json, Run, Signal
from culpable._model.methods import TOOL_ERROR, TOOL_ERROR_SIGN, traits_of
from culpable._model.run import is_tool, result_of
from culpable._model.values.blank import is_blank

ANSWER_FAULTS = ("hallucination", "missing_evidence", "unfinished")
"""The categories of a judged outcome that are signals too."""


def result_signals(run: Run, checks: Sequence[Check]) -> list[Signal]:
    """The signals that nobody had to send: the run is unfinished or empty, or a tool failed."""
    kinds: dict[str, Json] = {}
    if run.ending in ("raised", "cancelled"):
        kinds["unfinished"] = None
    elif _is_empty(run):
        kinds["empty"] = None
    for step in run.steps:
        if step.kind == "tool" and step.error is not None:
            kinds.setdefault("tool_error", step.agent)
    for check in checks:
        if check.status != "fail":
            continue
        if traits_of(check) in (TOOL_ERROR, TOOL_ERROR_SIGN) and check.step is not None:
            if is_tool(run.steps[check.step]):
                kinds.setdefault("tool_error", run.steps[check.step].agent)
        elif check.category in ANSWER_FAULTS and check.source == "model":
            kinds.setdefault(check.category, check.reason)
    return [Signal(kind=kind, value=value) for kind, value in kinds.items()]


def _is_empty(run: Run) -> bool:
    """Whether a run's result is blank. A function that returns `None` may just have no result."""
    result = result_of(run)
    if isinstance(result, dict | list) and not run.output_keys:
        return not result  # `{"errors": []}` is an answer.
    return result is not None and is_blank(result)
