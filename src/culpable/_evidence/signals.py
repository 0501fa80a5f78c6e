"""Signals that a run's own result gives."""

from collections.abc import Sequence

from culpable._model import Check, Json, Run, Signal
from culpable._model.methods import TOOL_ERROR, TOOL_ERROR_SIGN, traits_of
from culpable._model.run import result_of

ANSWER_FAULTS = ("hallucination", "missing_evidence", "unfinished")
"""The categories of a judged outcome that are signals too."""


def result_signals(run: Run, checks: Sequence[Check]) -> list[Signal]:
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
            kinds.setdefault("tool_error", run.steps[check.step].agent)
        elif check.category in ANSWER_FAULTS and check.source == "model":
            kinds.setdefault(check.category, check.reason)
    return [Signal(kind=kind, value=value) for kind, value in kinds.items()]


def _is_empty(run: Run) -> bool:
    result = result_of(run)
    if run.output_keys and isinstance(result, dict):
        return all(each is None or _is_blank(each) for each in result.values())
    return _is_blank(result)


def _is_blank(value: Json) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return isinstance(value, list | dict) and not value
