"""Signals that a run's own result gives, and the values that a complaint quotes."""

import re
from collections.abc import Iterator, Sequence

from culpable._model import Check, Hint, Json, Run, Signal
from culpable._model.run import result_of
from culpable._model.signals import comments_in

ANSWER_FAULTS = ("hallucination", "missing_evidence", "unfinished")
"""The categories of a judged outcome that are signals too."""

_QUOTED = re.compile(
    r"""["\u201c]([^"\u201c\u201d]{2,80})["\u201d]|(?<!\w)['\u2018]([^'\u2018\u2019]{2,80})['\u2019](?!\w)"""
)
_FIGURE = re.compile(r"(?<![\w.,])([A-Z]{1,5}-?\d{2,}|\d+(?:[.,]\d+)*)(?:[ -]([a-z]{2,}))?")
_MOST_QUOTES = 8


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
        if check.name == "tool_error" and check.step is not None:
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


def quoted_in_complaints(run: Run, signals: Sequence[Signal]) -> Iterator[Hint]:
    """A hint against each step that introduced a value which the user's comment quotes."""
    from culpable._graph.provenance import why

    text = comments_in(signals)
    quotes = [[one or other] for one, other in _QUOTED.findall(text)]
    # A figure is tried with the word after it, and alone if it is long enough to be telling.
    quotes += [
        [f"{figure} {unit}"] * bool(unit) + [figure] * (len(figure) > 1)
        for figure, unit in _FIGURE.findall(text)
    ]
    for forms in quotes[:_MOST_QUOTES]:
        traced = (why(run, form) for form in forms if re.search(r"[^\W_]", form))
        found = next(filter(None, traced), None)
        if found and found.step is not None and found.in_result:
            reason = f"it introduced {found.value!r}, which the complaint quotes"
            yield Hint(kind="quoted", step=found.step, reason=reason)
