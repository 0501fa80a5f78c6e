"""A verdict as HTML for a notebook. Styles are inline: notebooks strip or leak style sheets."""

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

from culpable._text import one_line, quoted, shortened

if TYPE_CHECKING:
    from culpable._model.verdict import Cause, Verdict

_MOST_STEPS = 30
# Tints over the notebook's own colours, so that light and dark themes both work.
_RED, _AMBER, _GREEN, _GREY = "225,60,60", "215,145,20", "35,160,100", "128,128,128"
_STATUS = {"attributed": _RED, "unexplained": _AMBER, "passed": _GREEN}
_CELL = (
    "text-align:left;vertical-align:baseline;padding:3px 14px 3px 0;border:0;overflow-wrap:anywhere"
)


def html_of(verdict: "Verdict") -> str:
    """What `str(verdict)` says, with the run's steps and the offending fields."""
    tint = _STATUS.get(verdict.status, _GREY)
    rows = [(row[:13].strip(), _text(row[13:])) for row in str(verdict).split("\n")[1:]]
    if verdict.cause and verdict.cause.problems:
        after = next(number for number, (label, _) in enumerate(rows, 1) if label == "cause")
        rows[after:after] = _fields(verdict.cause)
    table = "".join(
        f'<tr style="background:none"><td style="{_CELL};opacity:.7;white-space:nowrap">{label}'
        f'</td><td style="{_CELL}">{content}</td></tr>'
        for label, content in rows
    )
    # The two classes keep MathJax from reading a pair of prices as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px/1.5 system-ui,sans-serif;'
        f"max-width:860px;padding:12px 16px;border:1px solid rgba({_GREY},.35);"
        f'border-left:4px solid rgb({tint});border-radius:8px">'
        f"<div>{_chip(f'<b>{verdict.status}</b>', tint)} <b>{_text(verdict.run.name)}</b> "
        f'<span style="opacity:.7">run {_text(verdict.run.id)}</span></div>'
        f'<div style="margin:6px 0">{" ".join(_steps(verdict))}</div>'
        f'<table style="margin:0;border:0;font:inherit;color:inherit;table-layout:auto">{table}'
        "</table></div>"
    )


def _fields(cause: "Cause") -> Iterator[tuple[str, str]]:
    for problem in cause.problems[:5]:
        got = "missing" if problem.missing else quoted(problem.got)
        field = _chip(f"<code>{_text(problem.path or 'the value')}: {_text(got)}</code>", _RED)
        yield "field", f"{field} expected {_text(problem.expected)}"


def _steps(verdict: "Verdict") -> Iterator[str]:
    said = {each.step: ("bystander", _GREY) for each in verdict.bystanders}
    said |= {each.step: ("secondary", _AMBER) for each in verdict.secondary}
    if verdict.cause:
        said[verdict.cause.step] = ("cause", _RED)
    steps = [step for step in verdict.run.steps if step.parent is None or step.index in said]
    if len(steps) < 3:
        steps = list(verdict.run.steps)
    cause = verdict.cause and verdict.cause.step
    left_out = False
    for number, step in enumerate(steps):
        if number < _MOST_STEPS or step.index == cause:
            label, tint = said.get(step.index, ("", _GREY))
            name = f"{step.index} {_text(shortened(step.agent, 60))}"
            yield _chip(name + (label and f" <b>{label}</b>"), tint)
            left_out = False
        elif not left_out:
            yield "..."
            left_out = True


def _chip(content: str, tint: str) -> str:
    return (
        '<span style="display:inline-block;margin:2px 0;padding:0 8px;border-radius:6px;'
        f'background:rgba({tint},.16);border:1px solid rgba({tint},.4)">{content}</span>'
    )


def _text(text: str) -> str:
    return html.escape(one_line(shortened(text, 600)))
