"""Signals that a run's own result gives, and the values that a complaint quotes."""

import re
from collections.abc import Iterator, Sequence

from culpable._model import Check, Hint, Json, Run, Signal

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
    output = run.output
    if run.output_keys and isinstance(output, dict):
        return all(_is_blank(output.get(key)) or output.get(key) is None for key in run.output_keys)
    return _is_blank(output)


def _is_blank(value: Json) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return isinstance(value, list | dict) and not value


def quoted_in_complaints(run: Run, signals: Sequence[Signal]) -> Iterator[Hint]:
    """A hint against each step that introduced a value which the user's comment quotes."""
    from culpable._graph.provenance import why

    comments = [each.value for each in signals if each.kind == "comment"]
    text = "\n".join(comment for comment in comments if isinstance(comment, str))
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
